"""JAX in double precision, and Optimistix's solvers as jitted functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from ..curves import Curve, functions_of

jax.config.update("jax_enable_x64", True)

JAX = functions_of(jnp, erf=jax.scipy.special.erf, where=jnp.where)


def jitted(function: Callable[..., Any], *args: Any) -> Callable[[], np.ndarray]:
    """A warmed call of the compiled function, with its arguments already on the device."""
    compiled, placed = jax.jit(function), jax.device_put(args)
    jax.block_until_ready(compiled(*placed))
    return lambda: np.asarray(compiled(*placed))


def residuals_of(curve: Curve) -> Callable[..., Any]:
    return lambda p, x, y: curve.formula(JAX, x, *p) - y


def least_squares(curve: Curve) -> Callable[..., Any]:
    """Optimistix's Levenberg-Marquardt as a function of the start, x and y."""
    import lineax
    import optimistix

    # Normal equations are several times quicker than its default, QR.
    solver = optimistix.LevenbergMarquardt(1e-6, 1e-6, linear_solver=lineax.Normal(lineax.Cholesky()))
    residuals = residuals_of(curve)
    return lambda start, x, y: (
        optimistix.least_squares(lambda p, _: residuals(p, x, y), solver, start, throw=False).value
    )
