"""General minimisers, given a function that returns f and its exact gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import threadpoolctl

Evaluate = Callable[[np.ndarray], tuple[Any, ...]]

# The defaults stop short of the five digits that the answers must share. These suit an f of order one.
_OPTIONS: dict[str, dict[str, float]] = {
    "BFGS": {"gtol": 1e-7},
    "CG": {"gtol": 1e-7},
    "L-BFGS-B": {"gtol": 1e-7, "ftol": 1e-15, "maxiter": 10**5, "maxfun": 10**5},
    "Newton-CG": {"xtol": 1e-7},
    "trust-exact": {"gtol": 1e-7},
    "trust-ncg": {"gtol": 1e-7},
}


def one_blas_thread() -> Any:
    """A context for problems so small that L-BFGS-B's threaded BLAS can only slow it."""
    return threadpoolctl.threadpool_limits(1, "blas")


def scipy_minimisers(evaluate: Evaluate, start: Any, *methods: str, **options: Any) -> dict[str, Any]:
    def call(method: str) -> Callable[[], np.ndarray]:
        return lambda: (
            scipy.optimize.minimize(
                evaluate, start, jac=True, method=method, options=_OPTIONS[method], **options
            ).x
        )

    return {f"SciPy {method}": call(method) for method in methods}


def minuit(evaluate: Evaluate, start: Any) -> np.ndarray:
    """MIGRAD at its quickest strategy. It asks for f and g apart, so the last evaluation is kept."""
    from iminuit import Minuit

    last: dict[bytes, tuple[Any, ...]] = {}

    def at(x: np.ndarray) -> tuple[Any, ...]:
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = evaluate(x)
        return last[key]

    minimiser = Minuit(lambda x: at(x)[0], np.array(start, float), grad=lambda x: at(x)[1])
    minimiser.strategy, minimiser.tol = 0, 1e-11
    return np.array(minimiser.migrad(iterate=1).values)


def descend(evaluate: Evaluate, start: Any) -> np.ndarray:
    """The loop that one writes for a method that no library has: x -= rate·M⁻¹g, with backtracking.

    `evaluate` gives f, g and M. Without M it is gradient descent, at a rate that grows while it works.
    """
    x, rate = np.array(start, float), 1.0
    f, g, *metric = evaluate(x)
    while True:
        direction = np.linalg.solve(metric[0], g) if metric else g
        if np.abs(direction).max() < (1e-6 if metric else 1e-7):
            return x - rate * direction
        rate = 1.0 if metric else 2 * rate
        while not (trial := evaluate(x - rate * direction))[0] <= f - 1e-4 * rate * (g @ direction):
            rate /= 2
            if rate < 1e-12:
                return x
        x = x - rate * direction
        f, g, *metric = trial
