"""Formulas that cancel as written, against mpmath in high precision, at and beside their limits."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from kernel_calls import Kernels
from scipy import optimize, special
from sympy import Rational, besselj, cos, cosh, coth, exp, log, sin, sqrt, tanh

import symopt as so
from symopt.graph import limits
from symopt.graph.problem import LoweredProblem

a, b, t = sp.symbols("a b t")
SIZES = [1e-300, 1e-12, 1e-9, 1e-6, 1e-3, 0.03, 0.045, 0.055, 0.09, 0.11, 0.19, 0.21, 0.39, 0.41, 0.79, 0.81]
"""Times 1.25, these lie on both sides of each switch from a series."""
SIGNED = [0, *SIZES, *(-size for size in SIZES)]


def sphere(u):
    return 3 * (sin(u) - u * cos(u)) / u**3


SHAPES = [
    sphere,
    lambda u: sphere(u) ** 2,
    lambda u: sin(u) / u**3 - cos(u) / u**2,
    lambda u: 2 * (exp(-u) - 1 + u) / u**2,
    lambda u: coth(u) - 1 / u,
    lambda u: Rational(8, 7) * coth(8 * u / 7) - coth(u / 7) / 7,
    lambda u: (1 - cos(u)) / u**2,
    lambda u: u**3 / (exp(u) - 1),
    lambda u: u**2 * exp(u) / (exp(u) - 1) ** 2,
    lambda u: (1 - exp(-u)) / u - exp(-u),
    lambda u: log(1 + u / 3) / u,
    lambda u: (sqrt(1 + u / 3) - 1) / u,
    lambda u: 1 / u - 1 / (exp(u) - 1),
    lambda u: 1 / sin(u) ** 2 - 1 / u**2,
    lambda u: sin(5 * u) / sin(u),
    lambda u: tanh(u) / u,
    lambda u: (2 * besselj(1, u) / u) ** 2,
    lambda u: (1.5 - 1.5 * exp(-0.3 * u)) / (0.7 * u),
    lambda u: ((3 - u**2) * sin(u) - 3 * u * cos(u)) / u**5,
    lambda u: (1 - sp.sinc(u)) / u**2,
    lambda u: log(cosh(u)) / u**2,
    lambda u: (sp.gamma(1 - u / 4) - 1) / u,
]


def small_a(u):
    return u, 0.75, 1.25


def small_t(u):
    return 1.25, 0.75, u


def a_near_b(u):
    return 0.75 + u / 2, 0.75, 2.5


def positive_a(u):
    return small_a(abs(u))


radius = sqrt((t - a) ** 2 + (t - b) ** 2)
OF_ONE_ARGUMENT = [(shape(a * t), small_t) for shape in SHAPES]
OF_ONE_ARGUMENT += [(shape(so.let(a * t)), small_a) for shape in SHAPES[::3]]
# Each formula, with the point (a, b, t) for each small number.
OF_SEVERAL = [
    (b * (t**a - 1) / a, small_a),
    (b * (t ** (1 - a) - 1) / (1 - a), lambda u: small_a(1 + u)),
    ((2 * b + 1) / (2 * b) * coth((2 * b + 1) / (2 * b) * a) - coth(a / (2 * b)) / (2 * b), small_a),
    (a / (a - b) * (exp(-b * (t - 3)) - exp(-a * (t - 3))), a_near_b),
    (exp(-a * t) / (b - a) + exp(-b * t) / (a - b), a_near_b),
    (log((exp(-t / a) - exp(-t / b)) / (a - b)), a_near_b),
    ((a - b) / log(a / b), a_near_b),
    ((cos(a * t) - cos(b * t)) / (b**2 - a**2), a_near_b),
    ((tanh(a * t) - tanh(b * t)) / (a - b), a_near_b),
    (b * (a + 40) / (1 - exp(-(a + 40) / 10)), lambda u: small_a(12.5 * u - 40)),
    ((t - a) / (1 - exp((a - t) / b)), lambda u: small_a(1.25 + u)),
    (a * t * (b - 3 * exp(-a * t)) / (1 - exp(-a * t)), small_t),
    (1 + b * (1 - exp(-t / a)) / (t / a) + 2 * ((1 - exp(-t / a)) / (t / a) - exp(-t / a)), small_t),
    (b * (1 - (1 + a) ** -t) / a, lambda u: (u / 4, 0.75, 30)),
    (b * a / (1 - (1 + a) ** -360), lambda u: small_a(u / 200)),
    (log(b) + (1 + 1 / a) * log(1 + a * t / b) + (1 + a * t / b) ** (-1 / a), lambda u: small_a(u / 3)),
    (-log((1 + a * t / b) ** (-1 / a - 1) / b), lambda u: small_a(u / 3)),
    ((b * t**-a + (1 - b) * 2**-a) ** (-1 / a), small_a),
    ((b + t - sqrt((b + t) ** 2 - 4 * a * t)) / (2 * a), lambda u: small_a(u / 2)),
    (log(1 + a / 3) / (sqrt(a + b**2) - b), lambda u: small_a(u / 2)),
    ((sqrt(a + b**2) - b) / (a * t) * a**2, lambda u: (u / 2 + 0.01, -0.75, 1)),
    (log(1 - exp(-a * t)) - log(a) + a * b, positive_a),
    (tanh(sqrt(a * t)) / sqrt(a * t), positive_a),
    ((besselj(1, 3 * radius) / radius) ** 2, lambda u: (1 + u, 1, 1)),
    ((sin(b * sin(a * t)) / (b * sin(a * t))) ** 2, small_a),
    (sin(a * t) * sin(b * t) / (a * b * t**2), small_t),
    (sin(a * t) * sin(b * t) / (a * b * t**2), small_a),
    (sin(a * t) * (1 - cos(b * t)) / t**3, lambda u: (3, u, 1.25)),
    (sin(4 * a * t) / sin(a * t), lambda u: (np.pi + u, 1, 1)),
    ((sin(t * a) / sin(a)) ** 2, lambda u: (u - 3 * np.pi, 1, 7)),
    (sin(t * a) / sin(a), lambda u: (2 + u, 1, 2.5)),
    (sin(b * a) / sin(a), lambda u: (2 + u, 3, 1)),
]


def large_t(u):
    return 1.25, 0.75, 1 / np.copysign(max(abs(u), 1e-30), u)


def large_a(u):
    return large_t(u)[::-1]


DIFFERENCES = [
    lambda u: 1e18 * (1 - cos(u)),
    lambda u: b * (exp(u) - 1 - u),
    lambda u: b * (cosh(u) - 1),
    lambda u: u - sin(u),
    lambda u: u - log(1 + u / 2) * 2,
    lambda u: 1 - (1 + u) * exp(-u),
    lambda u: b * (1 / sqrt(1 - (u / 2) ** 2) - 1),
    lambda u: 1e18 * (1 - cos(so.let(u))) + b,
]
WITHOUT_DENOMINATOR = [(shape(a * t), small_t) for shape in DIFFERENCES]
WITHOUT_DENOMINATOR += [
    (a - sqrt(a**2 - t**2), small_t),
    (2 - cos(a * t) - cos(b * t), small_t),
    (1 - sqrt(cos(a * t)), small_t),
    (1 - cos(a * sqrt(1 / t)), lambda u: large_t(abs(u))),
    (t - sqrt(t * (t - a / 2)), lambda u: large_t(abs(u))),
    (b * log(1 - cos(a * t)), lambda u: small_t(max(abs(u), 1e-9))),
    (t**2 * (1 - cos(a / t)), large_t),
    (a**2 * (1 - cos(t / a)), large_a),
    (sqrt(t**2 + a) - t, large_t),
    (sqrt(t**2 + a) + t, large_t),
    (sqrt(a**2 + 1) - a, lambda u: large_a(abs(u))),
    ((a**2 + 1) ** 0.5 + a, lambda u: large_a(-abs(u))),
    (sqrt(a + 1) - sqrt(a), lambda u: large_a(abs(u))),
    (sp.cbrt(a**3 + 1) - a, lambda u: large_a(abs(u))),
    (t * (exp(a / t) - 1) - a, large_t),
    (a - a**2 * log(1 + 1 / a), large_a),
    (1 - t / sqrt(t**2 + a**2), large_t),
    (sqrt(t**2 + a**2) - sqrt(t**2 + b**2), large_t),
]
COMPLEX = [
    (sp.re((1 - exp(-sp.I * a * t)) / (a * t) ** 2, evaluate=False), small_t),
    (sp.im((exp(sp.I * a * t) - 1) / (sp.I * a), evaluate=False), small_a),
    (sp.re(b * exp(sp.I * b) * (exp(sp.I * a * t) - 1) / a, evaluate=False), small_a),
]
CASES = OF_ONE_ARGUMENT + OF_SEVERAL + WITHOUT_DENOMINATOR + COMPLEX
CLIPPED = [sp.Max(1 - t / a, 0) ** b, so.let(sp.Max(1 - (t / a) ** 2, 0)) ** b]
ROUNDED = 0.1 * (a + 40) / (1 - exp(-0.1 * (a + 40)))
FORMULAS = list(dict.fromkeys([*(expr for expr, _ in CASES), *CLIPPED, ROUNDED]))


@pytest.fixture(scope="module")
def compiled():
    """f, g and the lower triangle of H, from one module for all the formulas."""
    problem = sum(so.Objective(f, [s for s in (a, b) if f.doit().has(s)]) for f in [a + b + t, *FORMULAS])
    problem.model.prepare(["hessian"])

    def evaluate(expr, point):
        kernels = Kernels(problem.model, point[:2], {t: [point[2]]})
        f, g, m, _ = kernels.sums("hessian", terms=[FORMULAS.index(expr) + 1])
        return np.array([f, *g, m[0, 0], m[1, 0], m[1, 1]])

    return evaluate


def reference(expr):
    if isinstance(expr, sp.re | sp.im):
        z, mirrored = expr.args[0], expr.args[0].xreplace({sp.I: -sp.I})
        expr = (z + mirrored) / 2 if isinstance(expr, sp.re) else (z - mirrored) / (2 * sp.I)
    expr = expr.doit().replace(sp.sinc, lambda z: sin(z) / z)
    expr = expr.xreplace({number: Rational(number) for number in expr.atoms(sp.Float)})
    da, db = expr.diff(a), expr.diff(b)
    function = sp.lambdify([a, b, t], [expr, da, db, da.diff(a), da.diff(b), db.diff(b)], "mpmath", cse=True)

    def evaluate(point):
        with mp.workdps(400):  # Just beside the point, where it is not 0/0
            beside = (mp.mpf(x) + (not k or abs(x) < 1e-50) * mp.mpf(10) ** -50 for k, x in enumerate(point))
            return np.array([float(value.real) for value in function(*beside)])

    return evaluate


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0].doit())[:70])
def test_values_and_derivatives(compiled, case):
    (expr, place), exact = case, reference(case[0])
    for point in map(place, SIGNED):
        wanted = exact(point)
        floor = 1e-14 * abs(wanted).max() if case in OF_SEVERAL + COMPLEX else 1e-45
        np.testing.assert_allclose(compiled(expr, point), wanted, rtol=1e-10, atol=floor, err_msg=str(point))


def test_three_rates_that_meet():
    rates = c, d, e = sp.symbols("c d e")
    chain = c * d * sum(exp(-x * t) / sp.prod(y - x for y in rates if y != x) for x in rates)
    derivatives = [chain, *map(chain.diff, rates), *(chain.diff(x, y) for x in rates for y in rates)]
    exact = sp.lambdify([rates, t], derivatives, "mpmath", cse=True)
    model = so.Objective(chain, rates).model
    model.prepare(["hessian"])
    gaps = [0, 1e-9, -1e-4, 0.013, 0.06, -0.11, -0.199, 0.199, 0.201, 0.5]
    for first, second, time in itertools.product(gaps, gaps, [1e-6, 2.5]):
        point = 0.75, 0.75 + first, 0.75 + second
        f, g, m, _ = Kernels(model, point, {t: [time]}).sums("hessian")
        with mp.workdps(300):
            beside = [mp.mpf(x) + k * mp.mpf(10) ** -40 for k, x in enumerate(point)]
            wanted = np.array(exact(beside, mp.mpf(time)), float)
        found = [f, *g, *(np.tril(m) + np.tril(m, -1).T).flat]
        np.testing.assert_allclose(found, wanted, atol=1e-9 * abs(wanted).max(), err_msg=str(point))


def test_a_number_that_sympy_has_rounded_out_of_an_exponent(compiled):
    exact = reference((a + 40) / 10 / (1 - exp(-(a + 40) / 10)))
    for point in ((12.5 * u - 40, 1, 1) for u in SIGNED):
        np.testing.assert_allclose(compiled(ROUNDED, point), exact(point), rtol=1e-10)


@pytest.mark.parametrize("expr", CLIPPED)
def test_a_clipped_power_at_and_beyond_its_edge(compiled, expr):
    for edge in (6.3, 7.0, 49.0):
        assert not compiled(expr, (edge, 0.35, edge)).any()
        assert np.isfinite(compiled(expr, (edge, 1.0, edge))).all()
        assert not any(compiled(expr, (edge, power, edge + 1)).any() for power in (0.35, 1.0, 2.0))


def test_ordinary_models_get_no_series():
    state = b
    for _ in range(30):
        state = so.let(state + t * state * (1 - state / a))
    models = [a * t / (b + t), 1 / (b * (1 + ((t - a) / b) ** 2)), (b + t) ** (-1 / a)]
    models += [log(a) - log(b), a * exp(b * t) / (a + exp(b * t) - 1), state.definition]
    models += [1 - exp(-a * t), a * exp(-b * t) + b - t, 1 - exp(-((t / a) ** 2)), 1 - 1 / (1 + (t / a) ** 2)]
    models += [exp(-a * t) - exp(-b * t), sp.erf(t - a) - sp.erf(t - b), 1 - tanh(a * t), 2 - cos(a * t)]
    assert not any(map(limits.with_series, models))


def test_a_difference_gets_no_second_series_within_a_quotient():
    *_, joined = limits.with_series(sphere(a * t) ** 2)
    assert joined.args[0].has(limits.NearZero(3 * sin(a * t) - 3 * a * t * cos(a * t)))


def test_code_does_not_grow_exponentially_with_overlapping_limits():
    sizes = sp.symbols("size:10")
    problem = so.Residuals(sp.Mul(*((1 - cos(size * t)) / (size * t) ** 2 for size in sizes)), sizes)
    assert LoweredProblem(problem, problem.model.signature).operations < 1500


def test_curve_fit_from_a_start_that_is_zero_over_zero(rng):
    x = np.linspace(0.5, 9, 30)
    y = 2 * special.boxcox(x, 0.02) + rng.normal(0, 0.01, x.size)
    found = so.curve_fit(lambda x, height, power: height * (x**power - 1) / power, x, y, [1, 0])
    best = optimize.curve_fit(lambda x, height, power: height * special.boxcox(x, power), x, y, [1, 0])
    np.testing.assert_allclose(found[0], best[0], rtol=1e-6)
    np.testing.assert_allclose(found[1], best[1], rtol=1e-4)
