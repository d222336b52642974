"""The forms in which a problem is written: its formulas, without the verbs that compile them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import sympy as sp

from ..errors import ModelError
from ..expressions.complexes import complex_parts, is_complex, observed_symbols, split
from ..expressions.formulas import as_formula, as_one_formula, expressions_of, map_formula, scalars_of
from ..expressions.intermediates import shown
from ..expressions.symbols import as_parameters, check_scalars, check_variables, variables_in
from .losses.base import ABOVE_ZERO, PredictionLoss
from .losses.robust import RobustLoss
from .pieces import Condition, Piece, Row, new_slots


class Formulation:
    """A function to minimise, written for one row of data and summed over the rows."""

    params: tuple[Any, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms of a sum, each in all the sum's parameters; otherwise the problem alone."""
        raise NotImplementedError

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Self:
        """The problem with each of its expressions rewritten, in the given parameters, unchecked."""
        raise NotImplementedError

    @cached_property
    def variables(self) -> frozenset[Any]:
        """The parameters and data symbols that the formulas use."""
        return frozenset().union(*(term.variables for term in self.terms))

    @property
    def predicts(self) -> bool:
        """Whether any term has residuals or a prediction, and so a natural metric."""
        return not all(isinstance(term, ObjectiveTerm) for term in self.terms)

    def check(self) -> None:
        """Raise ModelError if the symbols do not fit together."""
        check_variables(self.params, set(self.variables))

    def require_prediction(self, what: str, alternative: str) -> None:
        if not self.predicts:
            raise ModelError(
                f"A bare Objective has no residuals or prediction, and {what} needs them. "
                f"Use {alternative}, or write the problem as Residuals or a Prediction."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class Term(Formulation):
    """A problem that is not a sum."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self,)

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        """The formulas as the user gave them."""
        raise NotImplementedError

    @cached_property
    def row(self) -> Row:
        raise NotImplementedError

    @cached_property
    def variables(self) -> frozenset[Any]:
        exprs = [condition.expr for condition in self.row.conditions]
        for piece in self.row.pieces:
            exprs += [*piece.outputs, piece.loss]
            exprs += piece.metric if isinstance(piece.metric, sp.MatrixBase) else ()
        return frozenset(variables_in(exprs).difference(*(piece.slots for piece in self.row.pieces)))

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Self:
        term = object.__new__(type(self))
        vars(term).update(self.__getstate__(), params=params, **self._rewritten(rewrite))
        return term

    def _rewritten(self, rewrite: Callable[[Any], Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _normalise(self, **values: Any) -> None:
        vars(self).update(values, params=as_parameters(self.params))
        check_scalars(self.expressions)
        self.check()


@dataclass(frozen=True)
class ObjectiveTerm(Term):
    f: Any
    params: Any
    likelihood: bool = False

    def __post_init__(self) -> None:
        f = as_one_formula(self.f, "The objective")
        if f.is_Matrix and f.shape != (1, 1):
            raise ModelError(f"The objective must be a scalar, not shape {f.shape}. Use Residuals or so.dot.")
        if is_complex(f):
            raise ModelError("The objective is complex. Minimise its Abs, or fit it as Residuals.")
        if self.likelihood not in (True, False):
            raise ModelError(f"likelihood must be True or False, not {shown(self.likelihood)}.")
        self._normalise(f=f[0, 0] if isinstance(f, sp.MatrixBase) else f)

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return (self.f,)

    @cached_property
    def row(self) -> Row:
        slots = new_slots(1)
        return Row(
            (Piece(scalars_of(self.f), slots, slots[0], None),), "observed" if self.likelihood else None
        )

    def _rewritten(self, rewrite: Callable[[Any], Any]) -> dict[str, Any]:
        f = as_one_formula(rewrite(self.f), "The objective")
        return {"f": f[0, 0] if isinstance(f, sp.MatrixBase) else f}


@dataclass(frozen=True)
class ResidualsTerm(Term):
    r: Any
    params: Any
    loss: RobustLoss | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.loss, RobustLoss | None):
            raise ModelError(
                f"The loss of Residuals must be so.Huber(scale), so.SoftL1(scale) or so.Cauchy(scale), "
                f"not {shown(self.loss)}. For a likelihood, use Prediction."
            )
        self._normalise(r=as_formula(self.r, "A residual"))

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return expressions_of(self.r) + (() if self.loss is None else (self.loss.scale,))

    @cached_property
    def row(self) -> Row:
        given = scalars_of(self.r)
        complex_ones = complex_parts(given).intersection(given)
        residuals = tuple(part for r in given for part in (split(r) if r in complex_ones else [r]))
        slots = new_slots(1)
        loss, weight, conditions = slots[0] ** 2 / 2, sp.S.One, []
        if self.loss is not None:
            if variables_in([self.loss.scale]).intersection(self.params):
                raise ModelError("The scale of a robust loss must be a number or data, not a parameter.")
            loss, weight = self.loss.loss_and_weight(slots[0])
            conditions = [Condition(self.loss.scale, "a robust loss's scale must be positive", ABOVE_ZERO)]
        metric = sp.ImmutableMatrix([weight])
        real_ones = variables_in(set(given) - complex_ones).union(self.params)
        return Row(
            tuple(Piece((r,), slots, loss, metric, entries_are_terms=True) for r in residuals),
            "estimated",
            residuals,
            conditions=tuple(conditions),
            complex_data=observed_symbols(complex_ones) - real_ones,
            robust=self.loss is not None,
            squares=self.loss is None,
        )

    def _rewritten(self, rewrite: Callable[[Any], Any]) -> dict[str, Any]:
        loss = None if self.loss is None else type(self.loss)(rewrite(self.loss.scale))
        return {"r": as_formula(map_formula(self.r, rewrite), "A residual"), "loss": loss}


@dataclass(frozen=True)
class PredictionTerm(Term):
    y: Any
    params: Any
    loss: PredictionLoss

    def __post_init__(self) -> None:
        if not isinstance(self.loss, PredictionLoss):
            raise ModelError(
                f"The loss of a Prediction must be one such as so.Gaussian(y) or so.Poisson(y), not "
                f"{shown(self.loss)}. For a robust loss, use Residuals(prediction - y, params, loss)."
            )
        self._normalise(y=as_formula(self.y, "The prediction"))
        self.loss.refuse_complex(self.y)

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return expressions_of(self.y) + self.loss.expressions

    @cached_property
    def row(self) -> Row:
        return self.loss.row(self.y, self.params)

    def _rewritten(self, rewrite: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            "y": as_formula(map_formula(self.y, rewrite), "The prediction"),
            "loss": self.loss.mapped(rewrite),
        }


@dataclass(frozen=True)
class SumOfTerms(Formulation):
    parts: tuple[Term, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.parts

    @property
    def params(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.parts[0].params

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Self:
        return type(self)(tuple(term.mapped(rewrite, params) for term in self.parts))
