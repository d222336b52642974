"""The middle of a sandwich: how much the gradient would scatter if the data were drawn again.

| A term | Adds |
|---|---|
| With rows | The outer products of its rows' gradients; of its residuals', if there are too few rows |
| Without: a prior, or one measurement | Its information, since one value shows no scatter |
| Without: a penalty, or an extended likelihood's expected count | Nothing, since nothing in it is drawn |
"""

import numpy as np

from ..linear.inverse import EIGENVALUE_FLOOR, ILL_CONDITIONED, Arrow, Inverse, Product
from .information import Information
from .uncertainty import NoErrorBars, count_observations

_EXTENDED = 0.25
"""Rows pull in random directions, which cancel. If this share of their scatter is a common pull, their
number is itself an observation."""
_BEYOND_CHANCE = 25.0
"""The square of a pull, in standard errors, that no prior exerts."""


def whitened_meat(information: Information, inverse: Inverse) -> Arrow:
    terms, data = information.signature.terms, information.outcome.inputs.data
    by_entry = [
        k for k, (term, rows) in enumerate(zip(terms, data.rows, strict=True))
        if rows <= inverse.rank < rows * term.pieces
    ]  # fmt: skip
    by_row = tuple(k for k, rows in enumerate(data.rows) if rows > 1 and k not in by_entry)
    if not (by_row or by_entry):
        raise NoErrorBars("a sandwich comes from the scatter of the rows, and this problem has none.")
    parts: list[tuple[float, Product]] = []
    if by_row and inverse.condition > ILL_CONDITIONED:
        parts.append((1, information.times("row_outer_product", by_row)))
    elif by_row:
        matrix = information.matrix("row_outer_product", None if len(by_row) == len(terms) else by_row)
        parts.append((1, matrix.scaled(1.0 * information.free).__matmul__))
    if by_entry:
        parts.append((1, information.times("outer_product", by_entry)))
    scatter = summed(parts.copy())
    for k, term in enumerate(terms):
        if k in by_row or k in by_entry or term.noise is None:
            continue
        if term.predicts:
            dof = max(count_observations(information.signature, data) - inverse.rank, 1)
            variance = 2 * information.outcome.answer.value / dof if term.noise == "estimated" else 1
            parts.append((variance, information.times("natural", [k])))
        elif not _curves_as_a_count(information, inverse, scatter, by_row, k):
            parts.append((1, information.times("hessian", [k])))
    return inverse.whitened(summed(parts))


def summed(parts: list[tuple[float, Product]]) -> Product:
    return lambda columns: np.sum([factor * times(columns) for factor, times in parts], axis=0)


def _curves_as_a_count(
    information: Information, inverse: Inverse, scatter: Product, by_row: tuple[int, ...], term: int
) -> bool:
    """Whether a likelihood's term without rows has the curvature of an expected count, and not of a prior."""
    gradients = np.array([information.gradient("hessian", terms) for terms in (by_row, [term])])
    common, own = inverse.of_other(scatter).covariance.along(gradients * inverse.scale)
    least = _EXTENDED * sum(information.outcome.inputs.data.rows[k] for k in by_row)
    if not (common > least and own > min(least, _BEYOND_CHANCE)):
        return False
    # Where the counts are parameters themselves, upward curvature comes from constraints written beside them.
    times = information.times("hessian", [term])
    is_count = times(np.random.default_rng(0).uniform(1, 2, (len(inverse.scale), 1)))[:, 0] == 0
    lowest = np.linalg.eigvalsh(inverse.whitened(times).corner).min(initial=0)
    return not (gradients[1][is_count].any() and lowest > -np.sqrt(EIGENVALUE_FLOOR))
