"""A problem's inputs and structure as plain records, and the kernels that go with them."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from .formula import Formula

LARGEST = sys.float_info.max

SIGNS = {
    "positive": (math.ulp(0.0), LARGEST),
    "negative": (-LARGEST, -math.ulp(0.0)),
    "nonnegative": (0.0, LARGEST),
    "nonpositive": (-LARGEST, 0.0),
}
"""The values that each of SymPy's assumptions allows, the stricter ones first."""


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
    low: float = -LARGEST
    high: float = LARGEST
    integer: bool = False
    """Values from `low` to `high`, whole if `integer`, meet all that is asked of this variable alone.

    `check_values` has the last word on other values: it accepts a weight of zero, and counts it.
    """
    must_be_complex: bool = False
    """Whether it is what a complex prediction is compared with, so that real values are a mistake."""


@dataclass(frozen=True)
class Requirement:
    """`low <= formula <= high` in every row, and whole if `integer`."""

    formula: Formula
    text: str
    low: float = -LARGEST
    high: float = LARGEST
    integer: bool = False


@dataclass(frozen=True)
class Loop:
    """The range of a Sum, both ends included."""

    counter: str
    first: Formula
    last: Formula
    outer: tuple[Loop, ...] = ()


@dataclass(frozen=True)
class Subscript:
    """One index of an array, inside the given loops, outermost first."""

    array: str
    axis: int
    index: Formula
    loops: tuple[Loop, ...] = ()
    extent: int | None = None  # The length of the axis; None for a table, whose shape comes with its values.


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
    requirements: tuple[Requirement, ...] = ()
    indexing: tuple[Subscript | Loop, ...] = ()
    """The subscripts and the loops to check, each after those that it relies on."""
    weights: tuple[Formula, ...] = ()
    """The relative weight of each of a row's residuals, if it has any."""
    robust: bool = False
    classifies: bool = False
    squares: bool = False
    """Whether the term is half the sum of its squared residuals."""


@dataclass(frozen=True)
class Signature:
    params: tuple[Variable, ...]
    data: tuple[Variable, ...]
    """In the order of a kernel's columns. Tables' extents are those of `params`, then of `data`."""
    terms: tuple[TermSignature, ...]
    groupings: tuple[tuple[int, ...], ...] = ()
    """Sets of parameter tables whose entries meet, in a Hessian or a natural metric, only by position."""
    jumps: tuple[int, ...] = ()
    """Parameters that enter only through a jump, so that no gradient can move them."""
    layers: tuple[tuple[int, int | None], ...] = ()
    """Each matrix parameter, and the vector parameter that is added to its product, if any."""
    linear: tuple[int, ...] = ()
    """Parameters in which all the outputs are jointly linear, while the others are held."""
    plain: bool = False
    """Whether the variables' `low`, `high` and `integer` are all the checks that values need."""

    @property
    def predicts(self) -> bool:
        return any(term.predicts for term in self.terms)

    @property
    def squares(self) -> bool:
        return all(term.squares for term in self.terms)

    @property
    def robust(self) -> bool:
        return any(term.robust for term in self.terms)


class Kernels(Protocol):
    """A model's compiled passes."""

    signature: Signature

    def prepare(self, passes: Iterable[str]) -> None:
        """Build the passes that are not loaded yet, together, which is quicker than one by one."""

    def offers(self, name: str) -> bool:
        """Whether the model has this pass. Not all have "whitened" or "natural_diagonal"."""

    def addresses(self, name: str) -> tuple[int, ...]:
        """Each term's `Kernel`, built if need be; 0 for a term that has no residuals to write."""
