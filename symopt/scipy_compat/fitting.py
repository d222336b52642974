"""Fitting a traced function, and holding the answer to the function's own values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DataError, ModelError
from ..runtime.inputs.containers import listed, magnitudes
from ..runtime.inputs.labels import agreed, axes_of
from ..runtime.inputs.units import unit_of
from .answers import CorrelatedMinimum, FitNotFound, Minimum
from .arguments import Observations, Options, require
from .curves import OBSERVED, SCALE, WEIGHT, Curve, curve_for, parameter_names
from .holders import observed
from .tape import TraceError
from .trace import evaluate, trace
from .wording import reworded, with_own_names

MISFIT_SHARE, DATA_SHARE = 1e-4, 1e-7
"""The function's misfit may differ from the formula's by these shares of itself and of the data's length."""
ROUNDING_MARGIN = 100
"""The noise is one random draw, which may fall short."""


class TracedFit:
    """`popt` are parameters at which the function is finite, and equals the formula that was fitted."""

    popt: np.ndarray
    used: np.ndarray
    answer: Minimum

    def __init__(
        self,
        function: Callable[..., Any],
        given: Observations,
        start: np.ndarray,
        limits: np.ndarray | None,
        options: Options,
    ) -> None:
        self.function, self.given, self.options = function, given, options
        self.start, self.limits = start, limits
        self.x = given.x if type(given.x) is np.ndarray else _readable(function, given.x, start)
        self.result = result = trace(function, self.x, start)
        self.y = y = given.y
        if result.shape != y.shape or not y.shape:
            self.y = np.broadcast_to(y, _rows(result.shape, y.size))
        try:
            self._fit(curve_for(function, result, start.size, given.weights is not None, options.loss))
        except (DataError, ModelError, FitNotFound) as error:
            message = reworded(error.args[0], parameter_names(function, start.size))
            error.args = (with_own_names(message, function, self.x, result.tape),)
            raise

    def _fit(self, curve: Curve) -> None:
        try:
            if self._solve(curve):
                return
        except FitNotFound:
            if np.isfinite(self._values(self.popt)).all():
                raise
        self._require_finite_start()
        # The formula led outside the function's domain, which may still hold a minimum.
        pairs = zip(parameter_names(self.function, self.start.size), self.popt, strict=True)
        row = np.isfinite(self._values(self.popt)).argmin()
        outside = (
            f"The data lead to {listed((f'{name} = {value:.6g}' for name, value in pairs), 8)}, where the "
            f"function is not finite in row {row}. Give bounds or another p0, or write the function so that "
            "it is finite there."
        )
        try:
            if self._solve(curve.verbatim(self.result)):
                return
        except FitNotFound as error:
            raise FitNotFound(outside, error.result) from None
        raise FitNotFound(outside)

    def _solve(self, curve: Curve) -> bool:
        """Whether the function is finite at the answer."""
        given, options, limits, used = self.given, self.options, self.limits, curve.used
        data, is_exact = curve.data(self.result, self.y.size, self.x if given.is_finite else None)
        if not is_exact or given.root is not None:
            self._require_finite_start()
        data[OBSERVED], data[WEIGHT], data[SCALE] = self.y, given.weights, options.scale
        if given.root is None:
            self.answer = answer = Minimum(curve.problem, data, options)
        else:
            self.answer = answer = CorrelatedMinimum(curve.problem, data, options, given.root)
        self.used, self.popt = used, self.start.copy()
        try:
            answer.find(self.start[used], None if limits is None else limits[used])
        except FitNotFound:
            self.popt[used] = answer.x
            raise
        self.popt[used] = answer.x
        # A bound is where a parameter is exactly 0, say, so that a*b/a is not b.
        is_inside = limits is None or not np.count_nonzero(self.popt == limits.T)
        is_trusted = is_exact and is_inside and curve.is_trusted(self.result.tape)
        if is_trusted and curve.is_faithful:
            return True
        if not (is_finite := np.isfinite(values := self._values(self.popt))).all():
            return given.root is None and self._has_limits(~is_finite)
        if not is_trusted:
            self._compare(values)
            curve.is_verified = True
        return True

    def _has_limits(self, rows: np.ndarray) -> bool:
        """Whether these rows are 0/0 by their data, as sin(kx)/x is at 0. The formula has the limit."""
        inside = self.result.tape.stays_in_domain(self.result.position, self.popt)
        return not rows.all() and bool((inside & ~np.isfinite(self._values(self.start)))[rows].all())

    def _values(self, parameters: np.ndarray) -> np.ndarray:
        values = evaluate(self.function, self.x, parameters)
        if type(values) is np.ndarray and values.dtype == float:
            return values
        if self.given.labels and len(axes := axes_of(values, "f(xdata)")) == 1:
            agreed([("ydata", self.given.labels), ("the function's values", axes[0])], "rows")
        return magnitudes(values, "The function's result")

    def _require_finite_start(self) -> None:
        is_finite = np.isfinite(self._values(self.start))
        require(is_finite, "f(xdata, *p0)", "The function's values are not finite at p0")

    def _compare(self, values: np.ndarray) -> None:
        """Tracing cannot see everything: a caught exception, a test of a type, or a write through a view."""
        answer, weights = self.answer, self.given.weights
        own, size = (
            np.linalg.norm(answer.whiten(array if weights is None else array * weights))
            for array in (values - self.y, self.y)
        )
        if (gap := abs(own - answer.misfit())) <= MISFIT_SHARE * own + DATA_SHARE * (size or 1):
            return
        # Where the function's digits cancel, the formula's series is the more accurate.
        noise = np.broadcast_to(self.result.tape.rounding(self.result.position, self.popt), self.y.shape)
        if gap > ROUNDING_MARGIN * np.linalg.norm(
            answer.whiten(noise if weights is None else noise * weights)
        ):
            raise TraceError(
                "its values for numbers differ from those of its traced formula. Make it depend only on its "
                "arguments' values: no random numbers, `try`, `isinstance`, writing into an array's view, "
                "arithmetic on quantities or on objects whose indices differ, or tests of NaN."
            )


def _readable(function: Callable[..., Any], xdata: Any, start: np.ndarray) -> Any:
    """SciPy strips the unit from astropy's quantities, but not from pint's, which the function may expect."""
    if unit_of(xdata) is not None:
        try:
            evaluate(function, xdata, start)
        except TypeError, ValueError:
            return observed(xdata, "xdata")
    return xdata


def _rows(shape: tuple[int, ...], observed: int) -> int:
    """The number of residuals, where the function's result or ydata is a single value."""
    if shape in ((), (1,)):
        return observed
    if len(shape) > 1 or observed != 1:
        raise DataError(f"The function's result has shape {shape}, but ydata has shape ({observed},).")
    return shape[0]
