"""What the losses of a prediction share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import sympy as sp

from ...errors import ModelError
from ...expressions.complexes import is_complex
from ...expressions.formulas import as_formula, expressions_of, map_formula, scalars_of
from ...expressions.symbols import variables_in
from ..pieces import Condition, Noise, Piece, Row, new_slots
from .distribution import Observed

ABOVE_ZERO = math.ulp(0.0)
# The prediction, the observation, and the family's other quantity: weight, sigma, trials or shape.
m, y, s = (sp.Dummy(name, real=True) for name in "mys")


@dataclass(frozen=True)
class Family:
    """A family of distributions. It states its loss and moments; its Fisher matrix is derived."""

    loss: sp.Expr
    coordinates: tuple[sp.Dummy, ...]
    """Which of m and s hold parameters."""
    moments: Mapping[sp.Expr, sp.Expr] = field(default_factory=dict)
    """The expectations of the powers of y that the loss's Hessian holds."""

    @cached_property
    def fisher(self) -> sp.ImmutableMatrix:
        """The expected Hessian of the loss."""
        return sp.ImmutableMatrix(
            [[self._expected(self.loss.diff(a).diff(b)) for a in self.coordinates] for b in self.coordinates]
        )

    def _expected(self, expr: sp.Expr) -> sp.Expr:
        if not expr.has(y):
            return expr
        return sp.factor(sp.expand(expr).xreplace(self.moments))


def _length(formula: Any) -> int:
    return len(formula) if isinstance(formula, tuple) else formula.shape[0] if formula.is_Matrix else 1


def align(prediction: Any, obs: Any, other: Any) -> list[tuple[sp.Expr, ...]]:
    """Pair each predicted entry with its observation; a scalar `other` serves them all."""
    count = _length(prediction)
    if _length(obs) != count or _length(other) not in (1, count):
        raise ModelError(
            f"The prediction has {count} entries, but the loss was given "
            f"{_length(obs) if _length(obs) != count else _length(other)}. Give one for each. A problem "
            "is written for one row, in symbols: arrays of data go to solve."
        )
    columns = [prediction, obs, other]
    if any(isinstance(column, tuple) for column in columns):
        columns = [tuple(c.as_explicit()) if getattr(c, "is_Matrix", False) else c for c in columns]
    entries = [scalars_of(column) for column in columns]
    width = max(map(len, entries))
    return list(zip(*(entry * (width // len(entry)) for entry in entries), strict=True))


@dataclass(frozen=True)
class PredictionLoss:
    """Base class of the losses that `Prediction` takes."""

    def __post_init__(self) -> None:
        for f in fields(self):
            if (value := getattr(self, f.name)) is not None or f.default is not None:
                object.__setattr__(self, f.name, as_formula(value, f"The {f.name} of {type(self).__name__}"))

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return tuple(expr for f in fields(self) for expr in expressions_of(getattr(self, f.name)))

    def mapped(self, rewrite: Callable[[Any], Any]) -> Self:
        return replace(self, **{f.name: map_formula(getattr(self, f.name), rewrite) for f in fields(self)})

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        raise NotImplementedError

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        return Observed(prediction)

    def refuse_complex(self, prediction: Any) -> None:
        if any(map(is_complex, (*expressions_of(prediction), *self.expressions))):
            raise ModelError(
                f"A {type(self).__name__} loss needs real values. Take the Abs or the re of a complex one."
            )

    def _refuse_parameters(self, params: Sequence[Any], *names: str) -> None:
        for name in names:
            if held := variables_in(expressions_of(getattr(self, name))).intersection(params):
                raise ModelError(
                    f"The {name} of {type(self).__name__} holds the parameter "
                    f"{', '.join(sorted(param.name for param in held))}, but must be data. "
                    "Move the parameter into the prediction, or write the likelihood as an Objective."
                )


@dataclass(frozen=True)
class Observation:
    """One observation: its family, and what the family's m, y and s stand for."""

    family: Family
    values: tuple[sp.Expr, sp.Expr, sp.Expr]
    residual: sp.Expr
    constant: sp.Expr = sp.S.Zero
    conditions: tuple[Condition, ...] = ()


def independent(observations: Sequence[Observation], noise: Noise = "expected") -> Row:
    """The row of independent observations: their losses add, and their Fisher matrices are blocks."""
    outputs: list[sp.Expr] = []
    slots: list[sp.Dummy] = []
    losses, blocks = [], []
    for observed in observations:
        family = observed.family
        values = dict(zip((m, y, s), observed.values, strict=True))
        own = new_slots(len(family.coordinates))
        outputs += [values[coordinate] for coordinate in family.coordinates]
        slots += own
        values.update(zip(family.coordinates, own, strict=True))
        losses.append(family.loss.xreplace(values))
        blocks.append(family.fisher.xreplace(values))
    return Row(
        (Piece(tuple(outputs), tuple(slots), sp.Add(*losses), sp.ImmutableMatrix(sp.diag(*blocks))),),
        noise,
        tuple(observed.residual for observed in observations),
        tuple(observed.constant for observed in observations),
        tuple(condition for observed in observations for condition in observed.conditions),
    )
