"""A drop-in for `scipy.optimize.curve_fit`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.optimize import OptimizeWarning

from .arguments import NO_BOUNDS, BadCall, check_observations, check_options, check_start
from .fitting import TracedFit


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
    given = check_observations(xdata, ydata, sigma, check_finite, nan_policy)
    is_minpack = method == "lm" or (method is None and limits is None)
    if is_minpack and start.size > given.y.size > 1:
        raise BadCall(
            f"The number of func parameters={start.size} must not exceed the number of data points="
            f"{given.y.size}"
        )

    fit = TracedFit(f, given, start, limits, options)
    popt, answer, used, rows = fit.popt, fit.answer, fit.used, fit.y.size
    pcov = answer.covariance() if len(used) == start.size else None
    if pcov is None or (not absolute_sigma and rows <= start.size):
        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, stacklevel=2)
        pcov = np.full((start.size, start.size), np.inf)
    elif not (absolute_sigma or answer.is_sandwich):
        pcov *= 2 * answer.value / (rows - start.size)
    if full_output:
        return popt, pcov, answer.details(used, start.size, is_minpack), answer.describe(), 1
    return popt, pcov
