"""Gamma and Bessel functions and huge constants, where they overflow or have poles, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from kernel_calls import Kernels
from sympy import besseli, besselk, binomial, exp, factorial, gamma, log, loggamma, lowergamma, uppergamma

import symopt as so

a, n = sp.symbols("a n")
TAILS = [
    (500, -5.5),
    (60, -15),
    (1000, 200),
    (0.3, -1e-9),
    (1e-3, -2.000001),
    (0.5, -3),
    (0.01, -30.5),
    (2, 0),
    (3, 2.5),
]
LARGE = [(800, 0), (1e-9, 0), (3, 0), (49, 0), (53, 0), (1e5, 0), (1e12, 0), (-800, 0)]

# Each formula in the parameter a and the datum n, with the points (a, n) at which it is tried.
CASES = {
    exp(-a) * a**200 / factorial(200): [(210, 0), (0, 0), (-3, 0)],
    a**200 / factorial(200): [(100, 0)],
    a**2 / sp.Integer(10) ** 400: [(1e150, 0)],
    10**400 * exp(-a): [(900, 0)],
    exp(800) / (1 + exp(a)): [(790, 0)],
    log(10**400 * a): [(2, 0)],
    (sp.Integer(10) ** 400) ** a: [(0.5, 0)],
    binomial(2000, 900) * a**900 * (1 - a) ** 1100: [(0.44, 0)],
    a**200 * exp(-a): [(2000, 0)],
    exp(-a) * a**n / factorial(n): [(310, 300), (0, 0), (0, 1), (0, 2), (2.5, 3)],
    binomial(1200, n) * a**n * (1 - a) ** (1200 - n): [(0.48, 590)],
    n ** (a - 1) * exp(-n) / gamma(a): [(300, 290), (2.5, 1)],
    1 / gamma(a): [(-1, 0), (0, 0), (1e-9, 0), (-30, 0), (-2.5, 0), (0.5, 0), (160, 0), (-4 + 1e-9, 0)],
    a / factorial(a) ** 2: [(-2, 0), (3, 0)],
    binomial(a, n): [
        (3, 5),
        (-3, 2),
        (-1, 3),
        (0, 0),
        (2.5, 7),
        (1e12, 2),
        (-0.5, 300),
        (4, 1.5),
        (1020, 510),
    ],
    binomial(n, a): [(5, 3), (-2, 4), (1.5, 4), (1e9 - 2, 1e9)],
    sp.rf(a, n): [(-3, 2), (-3, 5), (0, 3), (1e10, 0.5), (-200.5, 3), (4, -2)],
    sp.ff(a, n): [(3, 5), (-2, 3), (500, 4)],
    sp.beta(a, n): [(1e10, 2), (2.5, 1e9), (300, 400), (-3, 2), (-0.5, 0.5), (2, 2)],
    gamma(a + n) / gamma(a): [(-3, 2), (1e10, 0.5), (1001, 2), (0.7, 1.5)],
    loggamma(a + n) - loggamma(a) - loggamma(n + 1): [(1e12, 3), (1001, 3), (999, 3), (2.5, 3), (2e3, 1e6)],
    log(abs(gamma(a))): [(-200.5, 0), (-0.3, 0), (1e5, 0)],
    sp.polygamma(1, a): [(-3.5, 0), (-2 + 1e-6, 0), (1e10, 0)],
    uppergamma(n, a): TAILS,
    log(uppergamma(n, a)): [*TAILS, (2000, 3), (350, 300), (1e-5, -100)],
    uppergamma(n, a) / gamma(n): [(310, 300), (2, 3), (0, 1), (0, 2)],
    lowergamma(n, a): [(10, 200), (2, -1.5), (40, -2.5), (0.01, -7.3), (3, 2), (0, 1), (0, 2)],
    log(lowergamma(n, a) / gamma(n)): [(10, 400), (290, 300), (1, 2)],
    sp.expint(n, a): [(0.5, 1), (30, 1), (0, 4), (2, -2.5), (0.2, 2.5), (600, 40), (0.1, 0)],
    exp(a) * uppergamma(0, a): [(1e-3, 0), (900, 0)],
    exp(-a) * besseli(0, a): LARGE[:-2],
    besseli(1, a) / besseli(0, a): [*LARGE[:-2], (-800, 0), (0, 0)],
    log(besseli(0, a)): [point for point in LARGE if point[0] != 1e-9],
    besseli(1, a) / (a * besseli(0, a)): [(1e-9, 0), (900, 0)],
    log(besseli(n, a)): [(50, 499), (2000, 100.5), (3000, 5000), (1e5, 3), (2, -0.5)],
    besseli(n + 1, a) / besseli(n, a): [(300, 400), (-900, 2)],
    exp(-(a**2 + n**2) / 2) * besseli(0, a * n): [(40, 42), (0, 1)],
    besselk(1, a) / besselk(2, a): [(900, 0), (0.01, 0), (30, 0)],
    log(besselk(n, a)): [(1e4, 0.5), (2, 300.25), (3, 1)],
}
TOLERANCES = np.array([1e-11, 1e-10, 1e-6])
"""Of the value and each derivative. In a tail, a log's curvature is a small difference of large terms."""
NAMES = {
    "RisingFactorial": mp.rf,
    "FallingFactorial": mp.ff,
    "besseli": lambda order, z: mp.besseli(order, z, maxterms=10**5),
}


@pytest.fixture(scope="module")
def model():
    problem = sum(so.Objective(expr, [a]) for expr in [a + n, *CASES])
    problem.model.prepare(["hessian"])
    return problem.model


@pytest.mark.parametrize("expr", CASES, ids=lambda expr: str(expr.evalf(3))[:50])
def test_values_and_derivatives(model, expr):
    function = sp.lambdify([a, n], expr, [NAMES, "mpmath"])
    for value, datum in CASES[expr]:
        f, g, m, _ = Kernels(model, [value], {n: [datum]}).sums(
            "hessian", terms=[list(CASES).index(expr) + 1]
        )
        with mp.workdps(150):  # Just beside the point, since mpmath too stops at poles.
            step = mp.mpf(10) ** -40 * max(1, abs(value))
            low, middle, high = (function(value + k * step, mp.mpf(datum)).real for k in (1, 2, 3))
            exact = np.array([middle, (high - low) / (2 * step), (high - 2 * middle + low) / step**2], float)
        floor = 1e-14 * abs(exact).max() if abs(value) < 100 else 0
        errors = abs([f, g[0], m[0, 0]] - exact)
        assert all(errors <= TOLERANCES * abs(exact) + floor), (value, datum, errors, exact)


@pytest.mark.parametrize("function", [besseli, besselk, uppergamma, lowergamma, sp.expint])
def test_an_order_that_holds_a_parameter_is_refused_in_scaled_forms_too(function):
    for expr in (function(a, n), log(function(a, n))):
        with pytest.raises(so.ModelError, match=f"{function.__name__} has no known derivative in argument 1"):
            so.Objective(expr, [a]).model.source(["gradient"])
