"""All that is kept of each fit of a batch."""

from typing import Any, NamedTuple

import numpy as np

from ..plan import Plan
from ..signature import Signature
from ..uncertainty import default_matrices

MARKS, ON_BOUND, IS_FIXED = 3, 4, 8
"""The bits of a parameter's flags. The marks are those of the certificate."""

LARGEST_KEPT = 64
"""Beyond this many parameters no matrix is kept, and error bars read the data again."""


class Records(NamedTuple):
    """Arrays whose first axis is the fits, in C order."""

    status: np.ndarray
    x: np.ndarray
    value: np.ndarray
    decrement: np.ndarray
    iterations: np.ndarray
    evaluations: np.ndarray
    flags: np.ndarray
    omitted: np.ndarray
    """Rows, of each term."""
    weightless: np.ndarray
    rooted: np.ndarray
    """Whether `information` is a triangle L with LLᵀ the matrix, rather than the matrix's own."""
    information: np.ndarray
    """The lower triangle, row by row, of the matrix that error bars invert. Empty if it is not kept."""
    filling: np.ndarray
    """The same for the middle of a sandwich covariance."""

    def select(self, fits: Any) -> Records:
        return Records(*(array[fits] for array in self))


def kept_matrices(signature: Signature, plan: Plan) -> tuple[str, ...]:
    """The passes whose matrices are kept from each answer."""
    small = plan.layout.size <= LARGEST_KEPT and plan.stores_metric and not plan.structure.arms
    return default_matrices(signature) if small else ()


def blank_records(signature: Signature, plan: Plan, count: int) -> Records:
    """Zeros, which take no memory until they are written."""
    d, matrices = plan.layout.size, len(kept_matrices(signature, plan))
    return Records(
        status=np.zeros(count, np.uint8),
        x=np.zeros((count, d)),
        value=np.zeros(count),
        decrement=np.zeros(count, np.float32),
        iterations=np.zeros(count, np.int32),
        evaluations=np.zeros(count, np.int32),
        flags=np.zeros((count, d), np.uint8),
        omitted=np.zeros((count, len(signature.terms)), np.intp),
        weightless=np.zeros(count, np.intp),
        rooted=np.zeros(count, bool),
        information=np.zeros((count, d * (d + 1) // 2 if matrices > 0 else 0)),
        filling=np.zeros((count, d * (d + 1) // 2 if matrices > 1 else 0)),
    )
