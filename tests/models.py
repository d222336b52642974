"""Problems that the tests of the solvers share, so that each is compiled once."""

import numpy as np
import sympy as sp

import symopt as so

a, k, c, t, y, u, v = sp.symbols("a k c t y u v")
CURVE = a * sp.exp(-k * t) + c
DECAY = so.Prediction(CURVE, [a, k, c], so.Gaussian(y))
COUNTS = so.Prediction(CURVE, [a, k, c], so.Poisson(y))
ROSENBROCK = so.Objective(100 * (v - u**2) ** 2 + (1 - u) ** 2, [u, v])

# The Hessian of a quadratic is the sum of the outer products of its rows.
w, row = sp.MatrixSymbol("w", 6, 1), sp.MatrixSymbol("row", 6, 1)
QUADRATIC = so.Objective((so.dot(w, row) - y) ** 2 / 2, [w])

METHODS = [
    "gd", "newton", "gauss_newton", "lm", "outer_product", "natural", "covariance_natural", "bfgs", "lbfgs",
    "cg", "newton_cg",
]  # fmt: skip


def decay_data(rows=40, noise=0.05, offset=0.5):
    times = np.linspace(0, 5, rows)
    return {t: times, y: 3 * np.exp(-0.8 * times) + offset + np.random.default_rng(1).normal(0, noise, rows)}


def quadratic_data(eigenvalues):
    """Data for QUADRATIC whose Hessian has these eigenvalues and whose minimum is at ones."""
    rotation = np.linalg.qr(np.random.default_rng(2).normal(size=(6, 6)))[0]
    rows = np.sqrt(eigenvalues)[:, None] * rotation
    return {row: np.vstack([rows, np.zeros(6)]), y: np.append(rows.sum(axis=1), 1.0)}
