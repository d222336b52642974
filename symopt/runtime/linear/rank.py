"""The rank of a positive semidefinite matrix that is too large to factor, from its products."""

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from .inverse import PRODUCT_FLOOR, Product

MOST_NULL = 64
"""Each direction of the null space takes a solve."""
_MOST_PRODUCTS = 20_000
"""For all of those together."""
_RESIDUAL = 1e-13
"""To which each is taken, from a vector of unit length."""
_NOTHING_LEFT = 1e-8
"""A random unit vector has far more than this along any given direction."""


def rank_by_products(times: Product, diagonal: np.ndarray) -> int | None:
    """Over the entries with a positive diagonal. None if it cannot be settled within the limits.

    Conjugate gradient removes from a random vector all that the matrix sees. What is left is null, or nearly.
    """
    size, rng, products = len(diagonal), np.random.default_rng(0), 0
    is_seen = diagonal > 0
    scale = is_seen / np.sqrt(np.where(is_seen, diagonal, 1))

    def scaled(v: np.ndarray) -> np.ndarray:
        nonlocal products
        products += 1
        return np.where(is_seen, times((scale * v)[:, None])[:, 0], 0) * scale

    operator, left = LinearOperator((size, size), scaled, dtype=float), np.empty((0, size))
    while len(left) <= MOST_NULL:
        v = rng.normal(size=size) * is_seen
        for _ in range(2):  # The second time, it is mostly null already, and is made so to full accuracy.
            v /= np.linalg.norm(v) or 1
            seen, unfinished = cg(
                operator, scaled(v), rtol=0, atol=_RESIDUAL, maxiter=max(_MOST_PRODUCTS - products, 1)
            )
            if unfinished:
                return None
            v -= seen
            v -= left @ v @ left
            if np.linalg.norm(v) < _NOTHING_LEFT:
                curvatures = np.linalg.eigvalsh(left @ np.reshape([*map(scaled, left)], left.shape).T)
                return int(is_seen.sum() - np.count_nonzero(curvatures < PRODUCT_FLOOR))
        left = np.vstack([left, v / np.linalg.norm(v)])
    return None
