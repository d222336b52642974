"""A drop-in for `scipy.optimize.curve_fit`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.optimize import OptimizeWarning

from ..errors import DataError
from .answers import CorrelatedMinimum, Minimum
from .arguments import NO_BOUNDS, BadCall, check_observations, check_options, check_start, require
from .curves import OBSERVED, SCALE, WEIGHT, curve_for
from .tape import TraceError
from .trace import evaluate, trace

NOT_FINITE = "The function's values are not finite"


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = NO_BOUNDS,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *params)` to `ydata` by least squares, as `scipy.optimize.curve_fit` does.

    Returns `popt` and `pcov`, and with `full_output` also `infodict`, `mesg` and `ier`.

    `f` is traced into a formula and compiled. To its parameters it may apply operators, NumPy's and
    scipy.special's ufuncs and `np.where`; to the data alone, anything. Derivatives are exact, so `jac` is
    never called, and every `method` is served by one trust-region solver. `kwargs` may hold `ftol`, `xtol`,
    `gtol`, `maxfev`, `max_nfev`, `loss`, `f_scale` and `col_deriv`.
    """
    start, limits = check_start(f, p0, bounds, method)
    options = check_options(jac, kwargs)
    x, y, weights, root, is_finite = check_observations(xdata, ydata, sigma, check_finite, nan_policy)
    is_minpack = method == "lm" or (method is None and limits is None)
    if is_minpack and start.size > y.size > 1:
        raise BadCall(
            f"The number of func parameters={start.size} must not exceed the number of data points={y.size}"
        )

    result = trace(f, x, start)
    if result.shape != y.shape or not y.shape:
        y = np.broadcast_to(y, _rows(result.shape, y.size))
    curve = curve_for(f, result, start.size, weights is not None, options.loss)
    data, is_exact = curve.data(result, y.size, x if is_finite else None)
    if not is_exact:
        require(np.isfinite(evaluate(f, x, start)), "f(xdata, *p0)", f"{NOT_FINITE} at the start")
    data[OBSERVED], data[WEIGHT], data[SCALE] = y, weights, options.scale

    problem, used = curve.problem, curve.used
    answer = (
        Minimum(problem, data, options) if root is None else CorrelatedMinimum(problem, data, options, root)
    )
    popt = start.copy()
    answer.find(start[used], None if limits is None else limits[used])
    popt[used] = answer.x
    if not (curve.is_trusted(result.tape) and is_exact):
        curve.is_verified |= _verify(
            answer, evaluate(f, x, popt), y, 1 if weights is None else weights, is_exact
        )

    pcov = answer.covariance() if len(used) == start.size else None
    if pcov is None or (not absolute_sigma and y.size <= start.size):
        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, stacklevel=2)
        pcov = np.full((start.size, start.size), np.inf)
    elif not absolute_sigma:
        pcov *= 2 * answer.value / (y.size - start.size)
    if full_output:
        return popt, pcov, answer.details(used, start.size, is_minpack), answer.describe(), 1
    return popt, pcov


def _rows(shape: tuple[int, ...], observed: int) -> int:
    """The number of residuals, where the function's result or ydata is a single value."""
    if shape in ((), (1,)):
        return observed
    if len(shape) > 1 or observed != 1:
        raise DataError(f"The function's result has shape {shape}, but ydata has shape ({observed},).")
    return shape[0]


def _verify(answer: Minimum, values: np.ndarray, y: np.ndarray, weights: Any, is_exact: bool) -> bool:
    """Check the formula's misfit against that of the function's own values, if they allow it.

    Tracing cannot see everything: a caught exception, a test of a type, or a write through an array's view.
    """
    if not is_exact:
        require(np.isfinite(values), "f(xdata, *popt)", f"{NOT_FINITE} at the answer")
    elif not np.isfinite(values).all():
        return False  # NumPy overflowed where the compiled formula is stable.
    own, size = (np.linalg.norm(answer.whiten(array * weights)) for array in (values - y, y))
    if abs(own - answer.misfit()) > 1e-4 * own + 1e-7 * (size or 1):
        raise TraceError(
            "its values for numbers differ from those of its traced formula. Make it depend only on its "
            "arguments' values: no random numbers, `try`, `isinstance`, writing into an array's view, or "
            "pandas objects whose indices differ."
        )
    return True
