"""The forms in which a problem is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sympy as sp

from . import symbolic
from .complexes import complex_parts, is_complex, observed_symbols, split
from .errors import ModelError
from .faddeeva import restore_faddeeva
from .functions import CrossEntropy, Entry
from .intermediates import as_expression
from .losses import ABOVE_ZERO, PredictionLoss, as_formula, expressions_of, map_formula, scalars_of
from .metrics import canonical_kind
from .pieces import Condition, Piece, Row, new_slots
from .robust import RobustLoss
from .symbols import as_parameters, check_scalars, check_variables, variables_in

if TYPE_CHECKING:
    from .bound import BoundProblem
    from .explicit import Explicit
    from .methods import Method
    from .model import Model
    from .solver import Solver


class Problem:
    """A function to minimise, written for one row of data and summed over the rows."""

    params: tuple[Any, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms of a sum, each in all the sum's parameters; otherwise the problem alone."""
        raise NotImplementedError

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Problem:
        """The problem with each of its expressions rewritten, in the given parameters, unchecked."""
        raise NotImplementedError

    @cached_property
    def variables(self) -> frozenset[Any]:
        """The parameters and data symbols that the formulas use."""
        return frozenset().union(*(term.variables for term in self.terms))

    @property
    def predicts(self) -> bool:
        """Whether any term has residuals or a prediction, and so a natural metric."""
        return not all(isinstance(term, Objective) for term in self.terms)

    def __add__(self, other: Problem) -> Problem:
        if not isinstance(other, Problem):
            raise ModelError(
                f"Only problems can be added to a problem, not a {type(other).__name__}. "
                "Write a penalty as so.Objective(expression, params)."
            )
        params = tuple(dict.fromkeys(self.params + other.params))
        total = Combined(tuple(term.mapped(lambda e: e, params) for term in self.terms + other.terms))
        total.check()
        return total

    def __radd__(self, other: Any) -> Problem:
        return self if isinstance(other, int) and other == 0 else self + other  # For the builtin sum.

    def check(self) -> None:
        """Raise ModelError if the symbols do not fit together."""
        check_variables(self.params, set(self.variables))

    def gradient(self) -> sp.Matrix:
        """One row's gradient, as a column."""
        return self._symbolic(symbolic.gradient)

    def hessian(self) -> sp.Matrix:
        """One row's Hessian."""
        return self.metric("hessian")

    def jacobian(self) -> sp.Matrix:
        """The derivative of one row's residuals."""
        self.require_prediction("a Jacobian", "gradient()")
        return self._symbolic(symbolic.jacobian)

    def metric(self, kind: str) -> sp.Matrix:
        """One row's "hessian", "gauss_newton", "outer_product" or "natural" metric."""
        return self._symbolic(symbolic.metric, canonical_kind(kind))

    def require_prediction(self, what: str, alternative: str) -> None:
        if not self.predicts:
            raise ModelError(
                f"A bare Objective has no residuals or prediction, and {what} needs them. "
                f"Use {alternative}, or write the problem as Residuals or a Prediction."
            )

    def _symbolic(self, derive: Callable[..., sp.Matrix], *args: Any) -> sp.Matrix:
        if len(self.terms) > 1:
            raise ModelError(
                "The terms of a sum have rows of their own, so the sum has no derivative for one row. "
                "Read it from each of problem.terms."
            )
        explicit = self.explicit()
        return explicit.restore(derive(explicit.problem.terms[0].row, explicit.params, *args))

    def explicit(self) -> Explicit:
        """The problem with its arrays written out in scalars."""
        from .explicit import write_out

        return write_out(self)

    def substitute(self, mapping: Mapping[Any, Any], params: Any) -> Problem:
        """The same problem in the parameters `params`; `mapping` gives old symbols in terms of them."""
        from .substitution import substitute

        return substitute(self, mapping, params)

    @cached_property
    def model(self) -> Model:
        """The lowered problem and its compiled kernels, shared by its solvers."""
        from .model import Model

        return Model(self)

    @cached_property
    def _solvers(self) -> dict[Any, Solver]:
        return {}

    def bind(self, data: Any = None) -> BoundProblem:
        """Compiled functions of the flat parameter vector, on this data."""
        from .bound import BoundProblem

        return BoundProblem(self, data)

    def compile(self, method: str | Method = "auto") -> Solver:
        """A solver that minimises this problem by `method`."""
        try:
            return self._solvers[method]
        except KeyError, TypeError:
            from .solver import Solver

            solver = Solver(self, method)
            return self._solvers.setdefault(method, solver)

    def solve(self, start: Any, data: Any = None, *, method: str | Method = "auto", **options: Any) -> Any:
        """Shorthand for `compile(method).solve(...)`."""
        return self.compile(method).solve(start, data, **options)

    def solve_many(
        self, start: Any, data: Any = None, *, method: str | Method = "auto", **options: Any
    ) -> Any:
        """Shorthand for `compile(method).solve_many(...)`."""
        return self.compile(method).solve_many(start, data, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def _repr_latex_(self) -> str:
        total = " + ".join(
            (r"\sum_{\text{rows}} " if term.variables - set(self.params) else "")
            + (r"\sum_{j} " if _runs_along_a_column(term.row.value) else "")
            + rf"\left[{sp.latex(symbolic.readable(sp.Matrix([term.row.value]))[0])}\right]"
            for term in self.terms
        )
        return rf"$\displaystyle \min_{{{', '.join(map(sp.latex, self.params))}}} {total}$"


def _runs_along_a_column(value: sp.Expr) -> bool:
    return value.has(Entry) and not value.has(CrossEntropy)


class Term(Problem):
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

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Term:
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
class Objective(Term):
    """Minimise the sum of `f` over the rows. `likelihood=True` says it is a negative log-likelihood."""

    f: Any
    params: Any
    likelihood: bool = False

    def __post_init__(self) -> None:
        f = restore_faddeeva(as_expression(self.f, "The objective"))
        if f.is_Matrix and f.shape != (1, 1):
            raise ModelError(f"The objective must be a scalar, not shape {f.shape}. Use Residuals or so.dot.")
        if is_complex(f):
            raise ModelError("The objective is complex. Minimise its Abs, or fit it as Residuals.")
        if self.likelihood not in (True, False):
            raise ModelError(f"likelihood must be True or False, not {self.likelihood!r}.")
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
        f = rewrite(self.f)
        return {"f": f[0, 0] if isinstance(f, sp.MatrixBase) else f}


@dataclass(frozen=True)
class Residuals(Term):
    """Minimise ½Σr² over the rows, or a robust `loss` of r. `r` is one expression, a list or a column."""

    r: Any
    params: Any
    loss: RobustLoss | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.loss, RobustLoss | None):
            raise ModelError(
                f"The loss of Residuals must be so.Huber(scale), so.SoftL1(scale) or so.Cauchy(scale), "
                f"not {self.loss!r}. For a likelihood, use Prediction."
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
class Prediction(Term):
    """Minimise the `loss` of the prediction `y` over the rows. `y` is one expression, a list or a column."""

    y: Any
    params: Any
    loss: PredictionLoss

    def __post_init__(self) -> None:
        if not isinstance(self.loss, PredictionLoss):
            raise ModelError(
                f"The loss of a Prediction must be one such as so.Gaussian(y) or so.Poisson(y), not "
                f"{self.loss!r}. For a robust loss, use Residuals(prediction - y, params, loss)."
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
class Combined(Problem):
    """A sum of problems, made with `+`."""

    parts: tuple[Term, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.parts

    @property
    def params(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.parts[0].params

    def mapped(self, rewrite: Callable[[Any], Any], params: tuple[Any, ...]) -> Combined:
        return Combined(tuple(term.mapped(rewrite, params) for term in self.parts))
