"""The problems that users write, with all that they can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import sympy as sp

from ..errors import ModelError
from ..expressions.functions import CrossEntropy, Entry
from ..methods import Method
from ..modelling import symbolic
from ..modelling.formulation import ObjectiveTerm, PredictionTerm, ResidualsTerm, SumOfTerms
from ..modelling.metrics import canonical_kind
from .compilable import Compilable
lazy from ..modelling.explicit import Explicit, write_out
lazy from ..modelling.substitution import substitute
lazy from ..runtime.results.batch_result import BatchResult
lazy from ..runtime.results.state import State
lazy from .bound import BoundProblem
lazy from .result import Result
lazy from .solver import Solver


class Problem(Compilable):
    """A function to minimise, written for one row of data and summed over the rows."""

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
        return write_out(self)

    def substitute(self, mapping: Mapping[Any, Any], params: Any) -> Self:
        """The same problem in the parameters `params`; `mapping` gives old symbols in terms of them."""
        return substitute(self, mapping, params)

    @cached_property
    def _solvers(self) -> dict[Any, Solver]:
        return {}

    def bind(self, data: Any = None) -> BoundProblem:
        """Compiled functions of the flat parameter vector, on this data."""
        return BoundProblem(self, data)

    def compile(self, method: str | Method = "auto") -> Solver:
        """A solver that minimises this problem by `method`."""
        try:
            return self._solvers[method]
        except KeyError, TypeError:
            solver = Solver(self, method)
            return self._solvers.setdefault(method, solver)

    def solve(
        self,
        start: Any,
        data: Any = None,
        *,
        method: str | Method = "auto",
        bounds: Any = None,
        fixed: Any = (),
        missing: Literal["raise", "omit"] = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        callback: Callable[[State], Any] | None = None,
        trace: bool = False,
        progress: bool | None = None,
        strict: bool = True,
    ) -> Result:
        """Shorthand for `compile(method).solve(...)`, which describes the options."""
        return self.compile(method).solve(
            start, data, bounds=bounds, fixed=fixed, missing=missing, tol=tol, max_iter=max_iter,
            max_time=max_time, threads=threads, callback=callback, trace=trace, progress=progress,
            strict=strict,
        )  # fmt: skip

    def solve_many(
        self,
        start: Any,
        data: Any = None,
        *,
        method: str | Method = "auto",
        bounds: Any = None,
        fixed: Any = (),
        missing: Literal["raise", "omit"] = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        strict: bool = True,
    ) -> BatchResult[Result]:
        """Shorthand for `compile(method).solve_many(...)`, which describes the options."""
        return self.compile(method).solve_many(
            start, data, bounds=bounds, fixed=fixed, missing=missing, tol=tol, max_iter=max_iter,
            max_time=max_time, threads=threads, progress=progress, strict=strict,
        )  # fmt: skip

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


@dataclass(frozen=True)
class Objective(Problem, ObjectiveTerm):
    """Minimise the sum of `f` over the rows. `likelihood=True` says it is a negative log-likelihood."""


@dataclass(frozen=True)
class Residuals(Problem, ResidualsTerm):
    """Minimise ½Σr² over the rows, or a robust `loss` of r. `r` is one expression, a list or a column."""


@dataclass(frozen=True)
class Prediction(Problem, PredictionTerm):
    """Minimise the `loss` of the prediction `y` over the rows. `y` is one expression, a list or a column."""


@dataclass(frozen=True)
class Combined(Problem, SumOfTerms):
    """A sum of problems, made with `+`."""
