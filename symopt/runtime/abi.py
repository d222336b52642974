"""What Python and compiled code agree on. The templates generate their side from these tables."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np

from .status import STATUSES as STATUSES

SUMS_HEAD = 8
"""A pass's sums start with f and Σ|fᵢ|, padded to a cache line."""
MOST_THREADS = 256
LARGEST_COPIED = 1 << 17
"""The most values of data that a result copies, so that refilling the arrays cannot change its error bars."""

UNMARKED, UNDETERMINED, RUNS_OFF, WITHOUT_EFFECT, AT_EDGE = range(5)
"""What the certificate found about a parameter."""
MARKS, ON_BOUND, IS_FIXED = 7, 8, 16
"""The bits of a parameter's flags in a batch."""

STEEP = 1e-6
"""Of the curvature: a squared slope that no smooth minimum leaves."""
FEW_FAILURES = 3
"""Passes that led to no step. A solve that meets a kink takes more."""

CONSTANTS = {name: value for name, value in globals().copy().items() if name.isupper() and type(value) is int}

type Output = Literal["value", "gradient", "metric", "product", "diagonal", "residuals", "jacobian", "qr"]
OUTPUTS = get_args(Output.__value__)


class Pass(NamedTuple):
    """What a kernel computes in one pass over the rows."""

    output: Output
    purpose: str
    times: str | None = None  # The pass that multiplies this metric by a vector.
    has_blocks: bool = False  # Whether grouped parameters keep apart in this metric.


PASSES = {
    "value": Pass("value", "f"),
    "gradient": Pass("gradient", "f and g"),
    "natural": Pass("metric", "f, g and the natural metric", "natural_times", has_blocks=True),
    "hessian": Pass("metric", "f, g and the Hessian", "hessian_times", has_blocks=True),
    "outer_product": Pass(
        "metric", "f, g and the sum of the outer products of the terms' gradients", "outer_product_times"
    ),
    "row_outer_product": Pass(
        "metric", "f, g and the sum of the outer products of whole rows' gradients", "row_outer_product_times"
    ),
    "custom": Pass("metric", "f, g and the user's own metric"),
    "natural_times": Pass("product", "the natural metric times v"),
    "hessian_times": Pass("product", "the Hessian times v"),
    "row_outer_product_times": Pass("product", "the outer-product metric of whole rows times v"),
    "outer_product_times": Pass("product", "the outer-product metric times v"),
    "natural_diagonal": Pass("diagonal", "the natural metric's diagonal"),
    "residuals": Pass("residuals", "the residuals, as rows of one entry"),
    "jacobian": Pass("jacobian", "the residuals' derivatives, as rows of d entries"),
    "whitened": Pass("qr", "rows [J r] of d + 1 entries, such that JᵀJ is the natural metric and Jᵀr is g"),
}


@dataclass(slots=True)  # It is made more quickly than a named tuple.
class Limits:
    """The numeric options of a solve. None, or no threads, means the default."""

    tol: float | None = None
    max_iter: int | None = None
    max_time: float = math.inf
    threads: int = 0


class Answer(NamedTuple):
    """Where a solve ended. Arrays are bytes, which are quicker to make."""

    status: int
    x: bytes
    value: float
    iterations: int
    evaluations: int
    decrement: float = math.nan
    limit: float = math.nan
    """What the decrement was held to; or the seconds allowed, if those ran out."""
    marks: bytes = b""
    metric: str | None = None
    matrix: bytes | None = None
    """That metric at the answer, if it is kept: d×d, and zero above the diagonal."""
    qr: bytes | None = None
    """The triangle [R z] of the whitened rows, of d + 1 rows and columns, if it was used."""


class Request(NamedTuple):
    """The inputs of a solve that compiled code has checked itself."""

    plan: Any
    columns: list[Any]
    start: bytes
    low: bytes
    high: bytes
    fixed: bytes


class MinibatchTerm(NamedTuple):
    gradient: int
    value: int  # The addresses of its kernels.
    cost: int
    rows: int  # 0 for a penalty.
    columns: tuple[np.ndarray, ...]
    strides: tuple[int, ...]
    widths: list[int]  # The doubles in a row of each column.
    spread: bool = False  # Whether every minibatch takes a share of the whole term.


class PerFit(NamedTuple):
    c_type: str
    length: str | None = None  # What the length of each fit's row is; None for one number.


DTYPES = {"double": "d", "float": "f", "int": "i", "Py_ssize_t": "n", "unsigned char": "B", "char": "?"}


class Records(NamedTuple):
    """All that is kept of a batch: arrays whose first axis is the fits, in C order."""

    status: Annotated[np.ndarray, PerFit("unsigned char")]
    x: Annotated[np.ndarray, PerFit("double", "parameters")]
    value: Annotated[np.ndarray, PerFit("double")]
    decrement: Annotated[np.ndarray, PerFit("double")]
    limit: Annotated[np.ndarray, PerFit("double")]
    iterations: Annotated[np.ndarray, PerFit("int")]
    evaluations: Annotated[np.ndarray, PerFit("int")]
    flags: Annotated[np.ndarray, PerFit("unsigned char", "parameters")]
    omitted: Annotated[np.ndarray, PerFit("Py_ssize_t", "terms")]
    zero_weights: Annotated[np.ndarray, PerFit("Py_ssize_t")]
    is_factor: Annotated[np.ndarray, PerFit("char")]
    """Whether `information` is a triangle L with LLᵀ the matrix, rather than the matrix's own."""
    information: Annotated[np.ndarray, PerFit("double", "information")]
    """The lower triangle, row by row, of the matrix that error bars invert. Empty if it is not kept."""
    meat: Annotated[np.ndarray, PerFit("double", "meat")]
    """The same for the middle of a sandwich covariance."""

    def select(self, fits: Any) -> Records:
        return Records(*(array[fits] for array in self))


@cache
def record_arrays() -> dict[str, PerFit]:
    return {name: hint.__metadata__[0] for name, hint in Records.__annotations__.items()}


def blank_records(count: int, **lengths: int) -> Records:
    """Zeros, which take no memory until they are written."""
    arrays = record_arrays().values()
    return Records(
        *(np.zeros((count, lengths[a.length]) if a.length else count, DTYPES[a.c_type]) for a in arrays)
    )
