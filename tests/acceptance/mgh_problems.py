"""The 17 problems of Moré, Garbow and Hillstrom (ACM TOMS 7(1), 1981) that the reference data leaves out.

Each gives its residuals, its start, its minima as plain sums of squares, and any data.
"""

from dataclasses import dataclass, field

import numpy as np
import sympy as sp

x = sp.symbols("x1:13")
x1, x2, x3, x4, x5, x6 = x[:6]
t, y = sp.symbols("t y")


@dataclass(frozen=True)
class Definition:
    residuals: list
    start: list
    minima: list
    data: dict = field(default_factory=dict)


def freudenstein_roth():
    residuals = [-13 + x1 + ((5 - x2) * x2 - 2) * x2, -29 + x1 + ((x2 + 1) * x2 - 14) * x2]
    return Definition(residuals, [0.5, -2], [0, 48.9842])


def brown_badly_scaled():
    return Definition([x1 - 1e6, x2 - 2e-6, x1 * x2 - 2], [1, 1], [0])


def jennrich_sampson():
    residual = 2 + 2 * t - sp.exp(t * x1) - sp.exp(t * x2)
    return Definition([residual], [0.3, 0.4], [124.362], {"t": np.arange(1.0, 11)})


def bard():
    observed = [0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39]
    residual = y - x1 - t / ((16 - t) * x2 + sp.Min(t, 16 - t) * x3)
    return Definition([residual], [1, 1, 1], [8.21487e-3], {"t": np.arange(1.0, 16), "y": observed})


def meyer():
    observed = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744]
    observed += [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
    data = {"t": 45 + 5 * np.arange(1.0, 17), "y": observed}
    return Definition([x1 * sp.exp(x2 / (t + x3)) - y], [0.02, 4000, 250], [87.9458], data)


def box_3d():
    residual = sp.exp(-t * x1) - sp.exp(-t * x2) - x3 * (sp.exp(-t) - sp.exp(-10 * t))
    return Definition([residual], [0, 10, 20], [0], {"t": np.arange(1, 11) / 10})


def wood():
    residuals = [10 * (x2 - x1**2), 1 - x1, sp.sqrt(90) * (x4 - x3**2), 1 - x3]
    residuals += [sp.sqrt(10) * (x2 + x4 - 2), (x2 - x4) / sp.sqrt(10)]
    return Definition(residuals, [-3, -1, -3, -1], [0])


def brown_dennis():
    residual = (x1 + t * x2 - sp.exp(t)) ** 2 + (x3 + x4 * sp.sin(t) - sp.cos(t)) ** 2
    return Definition([residual], [25, 5, -5, -1], [85822.2], {"t": np.arange(1, 21) / 5})


def biggs_exp6():
    """The value 5.65565e-3 that is often listed belongs to a saddle."""
    times = np.arange(1, 14) / 10
    data = {"t": times, "y": np.exp(-times) - 5 * np.exp(-10 * times) + 3 * np.exp(-4 * times)}
    residual = x3 * sp.exp(-t * x1) - x4 * sp.exp(-t * x2) + x6 * sp.exp(-t * x5) - y
    return Definition([residual], [1, 2, 1, 1, 1, 1], [0], data)


def watson(n=9):
    """y marks the one row that also holds the last two residuals."""
    polynomial = sum(x[j] * t**j for j in range(n))
    residuals = [polynomial.diff(t) - polynomial**2 - 1, y * x1, y * (x2 - x1**2 - 1)]
    return Definition(residuals, [0] * n, [1.39976e-6], {"t": np.arange(1, 30) / 29, "y": np.eye(29)[0]})


def extended_powell_singular(n=8):
    residuals = []
    for a, b, c, d in zip(*(x[k:n:4] for k in range(4)), strict=True):
        residuals += [a + 10 * b, sp.sqrt(5) * (c - d), (b - 2 * c) ** 2, sp.sqrt(10) * (a - d) ** 2]
    return Definition(residuals, [3, -1, 0, 1] * (n // 4), [0])


def penalty_2(n=10):
    root, grown = 1e-5**0.5, [sp.exp(value / 10) for value in x[:n]]
    residuals = [x1 - 0.2, sum((n - j) * x[j] ** 2 for j in range(n)) - 1]
    for i in range(1, n):
        residuals.append(root * (grown[i] + grown[i - 1] - np.exp((i + 1) / 10) - np.exp(i / 10)))
        residuals.append(root * (grown[i] - np.exp(-0.1)))
    return Definition(residuals, [0.5] * n, [2.93660e-4])


def trigonometric(n=10):
    common = n - sum(sp.cos(value) for value in x[:n])
    residuals = [common + (i + 1) * (1 - sp.cos(x[i])) - sp.sin(x[i]) for i in range(n)]
    return Definition(residuals, [1 / n] * n, [0, 2.79506e-5])


def discrete_boundary_value(n=10):
    h, u = 1 / (n + 1), [0, *x[:n], 0]
    residuals = [2 * u[i] - u[i - 1] - u[i + 1] + h**2 * (u[i] + i * h + 1) ** 3 / 2 for i in range(1, n + 1)]
    return Definition(residuals, [i * h * (i * h - 1) for i in range(1, n + 1)], [0])


def broyden_tridiagonal(n=10):
    u = [0, *x[:n], 0]
    residuals = [(3 - 2 * u[i]) * u[i] - u[i - 1] - 2 * u[i + 1] + 1 for i in range(1, n + 1)]
    return Definition(residuals, [-1] * n, [0])


def linear_full_rank(n=5, m=10):
    common = -2 * sum(x[:n]) / m - 1
    return Definition([common + (x[i] if i < n else 0) for i in range(m)], [1] * n, [m - n])


def linear_rank_1_with_zeros(n=5, m=10):
    """Its first and last parameters appear in no residual, and are left out."""
    residual = t * sum((j + 2) * x[j] for j in range(n - 2)) - 1
    lowest = (m**2 + 3 * m - 6) / (2 * (2 * m - 3))
    return Definition([residual], [1] * (n - 2), [lowest], {"t": np.array([*range(m - 1), 0.0])})


DEFINITIONS = {
    define.__name__: define
    for define in (
        freudenstein_roth, brown_badly_scaled, jennrich_sampson, bard, meyer, box_3d, wood, brown_dennis,
        biggs_exp6, watson, extended_powell_singular, penalty_2, trigonometric, discrete_boundary_value,
        broyden_tridiagonal, linear_full_rank, linear_rank_1_with_zeros,
    )
}  # fmt: skip
