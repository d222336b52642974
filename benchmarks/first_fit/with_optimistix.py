import sys

import jax
import jax.numpy as jnp
import numpy as np
import optimistix

jax.config.update("jax_enable_x64", True)


def residuals(b, data):
    t, observed = data
    peaks = b[2] * jnp.exp(-((t - b[3]) ** 2) / b[4] ** 2) + b[5] * jnp.exp(-((t - b[6]) ** 2) / b[7] ** 2)
    return b[0] * jnp.exp(-b[1] * t) + peaks - observed


start = np.array([97, 0.009, 100, 65, 20, 70, 178, 16.5])
solver = optimistix.LevenbergMarquardt(1e-6, 1e-6)
print(*np.asarray(optimistix.least_squares(residuals, solver, start, tuple(np.load(sys.argv[1]))).value))
