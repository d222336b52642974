"""The rank of a positive semidefinite matrix that is too large to factor, from its products."""

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from .inverse import PRODUCT_FLOOR, Product

_MOST_NULL = 64
"""Each direction of the null space takes a solve."""
_PRODUCTS_PER_ENTRY = 5
"""For all of those together. A chain of levels, which is the slowest to converge, takes about three."""
_REDUCTIONS = 1e-12, 1e-6
"""Of the residual. After the first solve a vector is nearly null, and the second shows what else it holds."""
_NOTHING_LEFT = 1e-8
"""A random unit vector has far more than this along any given direction."""


def rank_by_products(times: Product, diagonal: np.ndarray) -> int | None:
    """Over the entries with a positive diagonal. None if it cannot be settled within the limits.

    Conjugate gradient removes from a random vector all that the matrix sees. What is left must prove null.
    """
    size, rng, is_seen = len(diagonal), np.random.default_rng(0), diagonal > 0
    scale, spare = is_seen / np.sqrt(np.where(is_seen, diagonal, 1)), _PRODUCTS_PER_ENTRY * size

    def scaled(v: np.ndarray) -> np.ndarray:
        nonlocal spare
        spare -= 1
        return np.where(is_seen, times((scale * v)[:, None])[:, 0], 0) * scale

    operator, null = LinearOperator((size, size), scaled, dtype=float), np.empty((0, size))
    while len(null) <= _MOST_NULL:
        v = rng.normal(size=size) * is_seen / np.sqrt(size)
        for reduction in _REDUCTIONS:
            seen, unfinished = cg(operator, scaled(v), rtol=reduction, maxiter=max(spare, 1))
            if unfinished:
                return None
            v -= seen
            v -= null @ v @ null
            if (length := np.linalg.norm(v)) < _NOTHING_LEFT:
                return int(is_seen.sum()) - len(null)
        v /= length
        if not abs(v @ scaled(v)) < PRODUCT_FLOOR:
            return None
        null = np.vstack([null, v])
    return None
