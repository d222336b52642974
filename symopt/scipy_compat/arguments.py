"""SciPy's arguments to `curve_fit`, checked by SciPy's rules and put in symopt's terms."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from ..modelling.losses.robust import Cauchy, Huber, RobustLoss, SoftL1
from ..runtime.inputs.labels import Axis
from ..runtime.inputs.parameters import sides_of
from ..runtime.inputs.units import refuse_units
from .curves import argument_names
from .holders import by_parameter, in_unit_of, observed, rows_of

NO_BOUNDS = (-np.inf, np.inf)
LOSSES = {"linear": None, "huber": Huber, "soft_l1": SoftL1, "cauchy": Cauchy}
TOLERANCES = ("ftol", "xtol", "gtol")
TIGHTEST, LOOSEST = 1e-15, 0.1
SMALL = 1000
"""Rows. BLAS might start threads for more."""
SUPPORTED = (*TOLERANCES, "maxfev", "max_nfev", "loss", "f_scale", "col_deriv")


class Observations(NamedTuple):
    x: Any
    y: np.ndarray
    weights: np.ndarray | None  # 1/σ, as a scalar or for each row.
    root: np.ndarray | None  # Instead, the Cholesky factor of a covariance matrix that is not diagonal.
    is_finite: bool  # Whether x is known to be.
    labels: Axis  # Of the rows.


class Options(NamedTuple):
    solve: dict[str, Any]  # For `Solver.solve`.
    loss: type[RobustLoss] | None
    scale: float
    limit: tuple[str, int | None] = ("maxfev", None)  # On evaluations, under the name that it was given.


class BadCall(DataError, TypeError):
    """Where SciPy raises a TypeError."""


def check_start(
    function: Callable[..., Any], p0: Any, bounds: Any, method: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The start, and the limits as rows (low, high), or None if there are none."""
    if p0 is None:
        start = np.array([1.0] * len(argument_names(function)))
        if not start.size:
            raise DataError("Unable to determine number of fit parameters. Give p0.")
    else:
        start = by_parameter(p0, "p0", function).ravel()
    if method not in (None, "lm", "trf", "dogbox"):
        raise DataError("`method` must be 'trf', 'dogbox' or 'lm'.")
    limits = None if bounds is NO_BOUNDS else _limits(bounds, start.size, function)
    if limits is None:
        return start, None
    if method == "lm":
        raise DataError("Method 'lm' only works for unconstrained problems. Use 'trf' or 'dogbox' instead.")
    if p0 is None:
        return np.array([_inside(*pair) for pair in limits]), limits
    if (outside := ((start < limits[:, 0]) | (start > limits[:, 1])).nonzero()[0]).size:
        raise DataError(
            f"Initial guess is outside of provided bounds: p0[{outside[0]}] is {start[outside[0]]}."
        )
    return start, limits


def _limits(bounds: Any, count: int, function: Callable[..., Any]) -> np.ndarray | None:
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if not hasattr(sides, "__len__") or len(sides) != 2:
        raise DataError("`bounds` must contain 2 elements: the lower bounds, then the upper.")
    limits = np.empty((count, 2))
    for k, side in enumerate(
        by_parameter(side, "bounds", function) for side in sides_of(sides, "the parameters")
    ):
        if side.shape not in ((), (1,), (count,)):
            raise DataError(f"Inconsistent shapes between bounds and `p0`, which has {count} entries.")
        limits[:, k] = side
    if np.count_nonzero(limits[:, 0] < limits[:, 1]) < count:
        raise DataError("Each lower bound must be strictly less than each upper bound.")
    return limits if np.count_nonzero(np.isfinite(limits)) else None


def _inside(low: float, high: float) -> float:
    if math.isinf(low):
        return 1.0 if math.isinf(high) else high - 1
    return low + 1 if math.isinf(high) else (low + high) / 2


def check_observations(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> Observations:
    if nan_policy not in (None, "raise", "omit"):
        raise DataError(
            f"nan_policy must be one of {{None, 'raise', 'omit'}}: {nan_policy!r} is not supported."
        )
    y = observed(ydata, "ydata")
    if not y.size:
        raise DataError("`ydata` must not be empty!")
    if y.ndim > 1:
        raise DataError(f"`ydata` has shape {y.shape}. Flatten it, and the function's result, with ravel().")
    is_array = isinstance(xdata, (np.ndarray, list, tuple))
    x = observed(xdata, "xdata") if is_array else xdata
    is_bare = type(xdata) is type(ydata) is np.ndarray and (sigma is None or type(sigma) is np.ndarray)
    labels = {} if is_bare else rows_of(xdata, ydata, sigma, y.size)
    if sigma is not None:
        sigma = _check_sigma(in_unit_of(ydata, sigma), y.size)

    is_checked = nan_policy is None if check_finite is None else check_finite
    if is_checked:
        # One product vouches for both arrays at once, which matters in a small fit.
        if not (is_array and x.shape == y.shape and y.size < SMALL and math.isfinite(np.vdot(x, y))):
            require(np.isfinite(y), "ydata", "array must not contain infs or NaNs")
            if is_array:
                require(np.isfinite(x), "xdata", "array must not contain infs or NaNs")
    elif nan_policy == "raise":
        require(~np.isnan(y), "ydata", "The input contains nan values")
        require(~np.isnan(observed(x, "xdata")), "xdata", "The input contains nan values")
    elif nan_policy == "omit":
        x, y, sigma = _without_nan(observed(x, "xdata"), y, sigma)
    if isinstance(x, np.ndarray):
        x = x.view()
        x.setflags(write=False)
    return Observations(x, y, *_weights_or_root(sigma), is_checked and is_array, labels)


def require(is_good: np.ndarray, name: str, message: str) -> None:
    if np.count_nonzero(is_good) < is_good.size:  # Quicker than all(), which matters in a small fit.
        raise DataError(f"{message}: see {name}{np.argwhere(np.atleast_1d(~is_good))[0].tolist()}.")


def _check_sigma(sigma: np.ndarray, rows: int) -> np.ndarray:
    if sigma.size == 1:
        return sigma.reshape(())
    if sigma.shape == (rows,):
        return sigma
    if sigma.shape != (rows, rows):
        raise DataError(f"`sigma` has incorrect shape: {sigma.shape}, for {rows} values of ydata.")
    if (sigma.diagonal() <= 0).any():
        raise DataError("`sigma` must be positive definite.")
    return np.sqrt(sigma.diagonal()) if np.count_nonzero(sigma) == rows else sigma


def _without_nan(x: np.ndarray, y: np.ndarray, sigma: np.ndarray | None) -> tuple[Any, Any, Any]:
    if not (np.isnan(x).any() or np.isnan(y).any()):
        return x, y, sigma
    if x.shape[-1:] != y.shape:
        raise DataError(f"To omit rows, xdata's last axis must match ydata, not {x.shape} and {y.shape}.")
    kept = ~(np.isnan(x).reshape(-1, y.size).any(axis=0) | np.isnan(y))
    if not kept.any():
        raise DataError("Every row of xdata or ydata holds NaN.")
    if sigma is not None and sigma.ndim:
        sigma = sigma[np.ix_(*[kept] * sigma.ndim)]
    return x[..., kept], y[kept], sigma


def _weights_or_root(sigma: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    if sigma is None:
        return None, None
    if sigma.ndim < 2:
        require(np.abs(sigma) > 0, "sigma", "`sigma` must be neither zero nor NaN")
        return 1 / sigma, None  # As in SciPy, an infinite σ leaves its row out of the sum.
    require(np.isfinite(sigma), "sigma", "array must not contain infs or NaNs")
    try:
        return None, np.linalg.cholesky(sigma)
    except np.linalg.LinAlgError as error:
        raise DataError("`sigma` must be positive definite.") from error


def check_options(jac: Any, options: dict[str, Any]) -> Options:
    if not (jac is None or callable(jac) or jac in ("2-point", "3-point", "cs")):
        raise DataError("`jac` must be '2-point', '3-point', 'cs' or callable.")
    if not options:
        return Options({}, None, 1.0)
    if "args" in options:
        raise DataError("'args' is not a supported keyword argument.")
    for name, value in options.items():
        if name not in SUPPORTED and (name, str(value)) != ("verbose", "0"):
            raise BadCall(
                f"curve_fit does not support the option {name!r}. Leave it out: derivatives are exact and "
                f"parameters are scaled automatically. The options are {', '.join(SUPPORTED)}."
            )
    refuse_units(options.get("f_scale"), "`f_scale`")
    loss, scale = options.get("loss", "linear"), float(options.get("f_scale", 1))
    if not isinstance(loss, str) or loss not in LOSSES:
        raise BadCall(f"curve_fit does not support the loss {loss!r}, only {', '.join(LOSSES)}.")
    if not 0 < scale < math.inf:
        raise DataError(f"`f_scale` must be positive and finite, not {scale}.")

    solve: dict[str, Any] = {}
    if tolerances := [options[name] for name in TOLERANCES if options.get(name)]:
        if min(tolerances) < 0:
            raise DataError("`ftol`, `xtol` and `gtol` must not be negative.")
        solve["tol"] = min(max(min(tolerances), TIGHTEST), LOOSEST)
    option = "max_nfev" if options.get("max_nfev") else "maxfev"
    if evaluations := options.get(option):
        if evaluations < 0:
            raise DataError("`maxfev` and `max_nfev` must be positive.")
        solve["max_iter"] = max(int(evaluations) - 1, 1)  # The start takes one evaluation.
    return Options(solve, LOSSES[loss], scale, (option, evaluations))
