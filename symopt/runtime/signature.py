"""A problem's inputs and structure as plain records, and the kernels that go with them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

PASSES = {
    "value": "f",
    "gradient": "f and g",
    "natural": "f, g and the natural metric",
    "hessian": "f, g and the Hessian",
    "outer_product": "f, g and the sum of the outer products of the terms' gradients",
    "row_outer_product": "f, g and the sum of the outer products of whole rows' gradients",
    "custom": "f, g and the user's own metric",
    "natural_times": "the natural metric times v",
    "hessian_times": "the Hessian times v",
    "outer_product_times": "the outer-product metric times v",
    "natural_diagonal": "the natural metric's diagonal",
    "residuals": "the residuals, as rows of one entry",
    "jacobian": "the residuals' derivatives, as rows of d entries",
    "whitened": "rows [J r] of d + 1 entries, such that JᵀJ is the natural metric and Jᵀr is g",
}
"""What each kernel computes in one pass over the rows."""


@dataclass(frozen=True)
class Variable:
    """A parameter or a data symbol."""

    name: str
    shape: tuple[int, ...] = ()
    """Its own shape; (d,) for a column vector."""
    rank: int = 0
    """The number of indices of a table (an IndexedBase), whose shape comes with its values."""
    assumptions: frozenset[str] = frozenset()
    """Those of its symbol's assumptions that values must keep, such as "positive" or "integer"."""
    is_complex: bool = False
    """Whether each value is a pair of doubles."""


@dataclass(frozen=True)
class TermSignature:
    """One term of a sum."""

    columns: tuple[int, ...]
    """The data variables that it reads, and so takes its rows from."""
    noise: Literal["estimated", "expected", "observed"] | None
    predicts: bool
    pieces: int
    """The fᵢ in each row."""
    residuals: int
    """The residuals in each row."""
    whitened: int = 0
    """The rows that the "whitened" pass writes for each row."""
    cost: int = 1
    """Roughly the arithmetic operations in one row's value."""


@dataclass(frozen=True)
class Signature:
    params: tuple[Variable, ...]
    data: tuple[Variable, ...]
    """In the order of a kernel's columns. Tables' extents are those of `params`, then of `data`."""
    terms: tuple[TermSignature, ...]
    grouped: tuple[int, ...] = ()
    """Parameter tables whose entries at different positions never meet in a metric."""
    jumps: tuple[int, ...] = ()
    """Parameters that enter only through a jump, so that no gradient can move them."""
    linear: tuple[int, ...] = ()
    """Scalar parameters in which all the outputs are jointly linear."""


class Kernels(Protocol):
    """A model's compiled passes."""

    signature: Signature

    def prepare(self, passes: Iterable[str]) -> None:
        """Build the passes that are not loaded yet, together, which is quicker than one by one."""

    def offers(self, name: str) -> bool:
        """Whether the model has this pass. Not all have "whitened" or "natural_diagonal"."""

    def addresses(self, name: str) -> tuple[int, ...]:
        """Each term's `Kernel`, built if need be; 0 for a term that has no residuals to write."""
