"""The form that every problem takes inside: a loss of a few outputs."""

from dataclasses import dataclass
from typing import Literal

import sympy as sp

from ..expressions.intermediates import replace_through_lets

Noise = Literal["estimated", "expected", "observed"] | None
"""Where error bars come from: the residuals' spread, the Fisher matrix, the Hessian, or nowhere."""


@dataclass(frozen=True)
class Piece:
    """One fᵢ of a row: `loss`, written in `slots`, which stand for `outputs`.

    An output that holds an `Entry` runs over a column, and the loss is summed along it.
    """

    outputs: tuple[sp.Expr, ...]
    slots: tuple[sp.Dummy, ...]
    loss: sp.Expr
    metric: sp.ImmutableMatrix | Literal["hessian"] | None
    """M_Y in the slots; "hessian" for the loss's own; None where nothing is predicted."""
    entries_are_terms: bool = False
    """Whether each entry of a column counts as an fᵢ of its own."""

    @property
    def value(self) -> sp.Expr:
        return replace_through_lets(self.loss, dict(zip(self.slots, self.outputs, strict=True)))


@dataclass(frozen=True)
class Condition:
    """A requirement on the data: `low <= expr <= high` in every row, and whole if `integer`."""

    expr: sp.Expr
    requirement: str
    low: float = -float("inf")
    high: float = float("inf")
    integer: bool = False


@dataclass(frozen=True)
class Row:
    """All that is known of one row of one term."""

    pieces: tuple[Piece, ...]
    noise: Noise
    residuals: tuple[sp.Expr, ...] = ()
    constants: tuple[sp.Expr, ...] = ()
    """For each residual, what the negative log-likelihood has beyond the pieces' losses."""
    conditions: tuple[Condition, ...] = ()
    complex_data: frozenset[sp.Symbol] = frozenset()
    weights: tuple[sp.Expr, ...] = ()
    """Each residual's relative weight or its trials, where the user gave any. Zero means no observation."""
    robust: bool = False
    squares: bool = False
    """Whether the value is half the sum of the squared residuals."""

    @property
    def value(self) -> sp.Expr:
        return sp.Add(*(piece.value for piece in self.pieces))


def new_slots(count: int) -> tuple[sp.Dummy, ...]:
    return tuple(sp.Dummy(f"m{k}", real=True) for k in range(count))
