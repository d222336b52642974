"""Solving a traced curve, and describing the answer as SciPy does."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.linalg import qr, solve_triangular
lazy from scipy.optimize import least_squares

from ..api.problems import Problem
from ..errors import ConvergenceError, SymoptError
from ..inference.smoothing import smoothed_sandwich
from ..modelling.losses.robust import Cauchy, Huber, SoftL1
from ..runtime.linear.inverse import invert_factor
from ..runtime.results.base_result import outcome_of
from ..runtime.results.uncertainty import NoErrorBars
from .arguments import LOSSES, Options
from .wording import out_of_evaluations, reworded, without_effect

CURVATURES: dict[Any, Callable[[np.ndarray], np.ndarray]] = {
    Huber: lambda z: 1.0 * (z <= 1),
    SoftL1: lambda z: (1 + z) ** -1.5,
    Cauchy: lambda z: (1 - z) / (1 + z) ** 2,
}
"""ρ′ + 2zρ″ at z = (r/f_scale)², with which SciPy weights each row in a robust fit's covariance."""


class FitNotFound(ConvergenceError, RuntimeError):
    """SciPy raises a RuntimeError."""

    def __str__(self) -> str:
        return f"Optimal parameters not found: {super().__str__()}"


class Minimum:
    """The minimum for independent observations."""

    x: np.ndarray
    value: float
    evaluations: int
    is_sandwich = False
    """Whether `covariance` gave one, which needs no noise level."""
    _inverse: np.ndarray | None = None

    def __init__(self, problem: Problem, data: dict[str, Any], options: Options) -> None:
        self.problem, self.data, self.options = problem, data, options

    def find(self, start: np.ndarray, limits: np.ndarray | None) -> None:
        params, solver = self.problem.params, self.problem.compile("lm")
        bounds = None if limits is None else dict(zip(params, map(tuple, limits.tolist()), strict=True))
        fit = solver.solve(start, self.data, bounds=bounds, strict=False, **self.options.solve)
        self.x, self.value, self.evaluations, self._fit = fit.x, fit.value, fit.evaluations, fit
        if not fit.converged:
            if fit.status == "max_iter":
                raise self._exhausted(fit.iterations + 1, fit)
            message = without_effect(fit.undetermined) if fit.status == "no_effect" else self.describe()
            raise FitNotFound(message, fit)
        if not self.options.loss:
            self._inverse = outcome_of(fit).natural_inverse()

    def describe(self) -> str:
        return reworded(self._fit.message, [param.name for param in self.problem.params])

    def _exhausted(self, evaluations: int, result: Any = None) -> FitNotFound:
        option, limit = self.options.limit
        return FitNotFound(out_of_evaluations(limit or evaluations, option), result)

    def whiten(self, residuals: np.ndarray) -> np.ndarray:
        """Undo correlations between rows."""
        return residuals

    @cached_property
    def bound(self) -> Any:
        return self.problem.bind(self.data)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        return self.whiten(self.bound.residuals(x))

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self.whiten(self.bound.jacobian(x))

    def misfit(self) -> float:
        """The length of the residuals."""
        return (
            float(np.linalg.norm(self.residuals(self.x))) if self.options.loss else math.sqrt(2 * self.value)
        )

    def covariance(self) -> np.ndarray | None:
        """(JᵀJ)⁻¹, or None if there is none. As in SciPy, parameters on a bound count like the others."""
        if self._inverse is not None:
            return self._inverse
        jacobian = self.jacobian(self.x)
        if not np.isfinite(jacobian).all():
            return None
        if loss := self.options.loss:
            residuals = self.residuals(self.x)
            try:  # SciPy's formula is far too narrow where f_scale holds few residuals.
                if (sandwich := smoothed_sandwich(loss(self.options.scale), residuals, jacobian)) is not None:
                    self.is_sandwich = True
                    return sandwich
            except NoErrorBars:
                return None
            curvature = CURVATURES[loss]((residuals / self.options.scale) ** 2)
            jacobian = jacobian * np.sqrt(np.maximum(curvature, np.finfo(float).eps))[:, None]
        scaled = invert_factor(np.asarray(np.linalg.qr(jacobian, mode="r")), np.ones(self.x.size, bool))
        return scaled.covariance.scaled(scaled.scale).dense() if scaled.rank == self.x.size else None

    def details(self, used: np.ndarray, count: int, with_factors: bool) -> dict[str, Any]:
        """SciPy's `infodict`. Only the parameters in `used`, of `count`, were fitted."""
        residuals = self.residuals(self.x)
        details = {"nfev": self.evaluations, "fvec": residuals}
        if with_factors:
            jacobian = np.zeros((residuals.size, count))
            jacobian[:, used] = self.jacobian(self.x)
            q, r, order = qr(jacobian, mode="economic", pivoting=True)
            stored = np.zeros((count, residuals.size))
            stored[:, : len(r)] = r.T
            details.update(fjac=stored, ipvt=order, qtf=q.T @ residuals)
        return details


class CorrelatedMinimum(Minimum):
    """The minimum under a full covariance matrix.

    Its rows are coupled, which compiled solvers do not allow. Dense algebra dominates anyway, so SciPy's
    own loop runs on the compiled residuals and Jacobian.
    """

    def __init__(self, problem: Problem, data: dict[str, Any], options: Options, root: np.ndarray) -> None:
        super().__init__(problem, data, options)
        self.root = root

    def whiten(self, residuals: np.ndarray) -> np.ndarray:
        return solve_triangular(self.root, residuals, lower=True, check_finite=False)

    def find(self, start: np.ndarray, limits: np.ndarray | None) -> None:
        tolerance = self.options.solve.get("tol", 1e-13)
        self.x = start
        try:
            fit = least_squares(
                self.residuals,
                start,
                self.jacobian,
                bounds=(-np.inf, np.inf) if limits is None else limits.T,
                ftol=tolerance,
                xtol=tolerance,
                gtol=None,
                x_scale="jac",
                loss=next(name for name, loss in LOSSES.items() if loss is self.options.loss),
                f_scale=self.options.scale,
                max_nfev=self.options.solve.get("max_iter", 200 * start.size) + 1,
            )
        except SymoptError:
            raise
        except ValueError as error:  # SciPy's algebra met NaN.
            raise FitNotFound(
                "The function's derivatives are not finite, as at the edge of its domain. Give bounds or "
                "another p0."
            ) from error
        self.x, self.value, self.evaluations, self._fit = fit.x, fit.cost, fit.nfev, fit
        if not fit.success:
            raise self._exhausted(fit.nfev)
