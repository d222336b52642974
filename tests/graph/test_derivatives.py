"""Compiled values and derivatives against SymPy's diff, evaluated in high precision."""

import random

import mpmath
import numpy as np
import pytest
import sympy as sp
from kernel_calls import Kernels
from numpy.testing import assert_allclose
from sympy import I, exp, log, sqrt

import symopt as so

a, b, x = sp.symbols("a b x", real=True)


def compiled(exprs, points):
    """For each point (a, b, x) and each expression: f, then g, then H's lower triangle."""
    # One term for each expression, so that a single module serves them all.
    problem = sum(
        so.Objective(expr, [s for s in (a, b) if expr.doit().has(s)]) for expr in [a + b + x, *exprs]
    )
    problem.model.prepare(["hessian"])
    for point in points:
        kernels = Kernels(problem.model, point[:2], {x: [point[2]]})
        sums = (kernels.sums("hessian", terms=[k + 1]) for k in range(len(exprs)))
        yield [[f, *g, m[0, 0], m[1, 0], m[1, 1]] for f, g, m, _ in sums]


def rising(z, k):
    return sp.gamma(z + k) / sp.gamma(z)


def exact(expr, point, digits=60):
    expr = sp.expand_func(expr.doit()) if expr.has(sp.jn, sp.yn) else expr.doit().replace(sp.rf, rising)
    derivatives = [expr, *(expr.diff(*by) for by in ([a], [b], [a, a], [a, b], [b, b]))]
    derivatives = [d.replace(sp.DiracDelta, lambda *args: sp.S.Zero) for d in derivatives]
    values = {symbol: sp.Float(value, digits) for symbol, value in zip((a, b, x), point, strict=True)}
    return [complex(d.xreplace(values).evalf(30)).real for d in derivatives]


def numeric(function, point):
    """The same by mpmath's differences, for what SymPy cannot differentiate."""
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    with mpmath.workdps(40):
        at_x = lambda p, q: function(p, q, mpmath.mpf(point[2]))  # noqa: E731
        return [float(mpmath.re(mpmath.diff(at_x, point[:2], order))) for order in orders]


def check(found, wanted, expr, tolerance=1e-10):
    assert np.isfinite(wanted).all(), expr
    assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * np.abs(wanted).max(), err_msg=str(expr))


UNARY = [
    *(sp.sin, sp.cos, sp.tanh, sp.atan, sp.erf, sp.erfc, sp.asinh, sp.Abs, so.sigmoid, so.softplus, so.let),
    lambda u: exp(sp.sin(u)),
    lambda u: exp(-(u**2)),
    lambda u: log(1 + u**2),
    lambda u: sqrt(2 + u**2),
    lambda u: u**3,
    lambda u: 1 / (1 + exp(u)),
    lambda u: 1 - exp(-(u**2)),
]
BINARY = [
    *[lambda u, v: u + v, lambda u, v: u * v, lambda u, v: u - v] * 2,
    lambda u, v: u / (1 + v**2),
    lambda u, v: (1 + u**2) ** sp.sin(v),
    lambda u, v: log(exp(u) + 2 * exp(v)),
    lambda u, v: exp(u) / (3 + exp(v)),
    lambda u, v: sp.Piecewise((u, x > a), (v, True)),
    lambda u, v: sp.Piecewise((u, (a < b) & (x > 0)), (v, True)),
]


def random_expression(generator, depth):
    if not depth:
        return generator.choice([a, b, x, a * x, b + x, a - sp.Rational(2, 3), 0.7 * b])
    if generator.random() < 0.4:
        return generator.choice(UNARY)(random_expression(generator, depth - 1))
    operands = (random_expression(generator, depth - 1) for _ in range(2))
    return generator.choice(BINARY)(*operands)


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions(seed):
    generator = random.Random(seed)
    exprs = [random_expression(generator, 3) + a * b for _ in range(12)]
    points = [[generator.uniform(-1.5, 1.5) for _ in range(3)] for _ in range(2)]
    for point, results in zip(points, compiled(exprs, points), strict=True):
        for expr, found in zip(exprs, results, strict=True):
            check(found, exact(expr, point), expr, 1e-9)


def test_functions_mean_what_sympy_means():
    u = a * x + b / 7  # About 0.4
    inside = (
        "sin cos tan cot sec csc asin acos atan acot sinh cosh tanh coth sech csch asinh atanh asech acsch"
    )
    inside += (
        " erf erfc erfi erfinv gamma loggamma digamma trigamma factorial sinc LambertW Ei Si Ci airyai airybi"
    )
    exprs = [getattr(sp, name)(u) for name in inside.split()]
    exprs += [f(-1 / u) for f in (sp.asec, sp.acsc, sp.acoth, sp.acot, sp.gamma)]
    exprs += [f(2, 5 * u) for f in (sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.polygamma)]
    exprs += [sp.jn(1, -u), sp.yn(2, -u), sp.rf(u, x)]
    exprs += [f(x, u) for f in (sp.lowergamma, sp.uppergamma, sp.besselj)]
    exprs += [sp.acosh(1 / u), sp.atan2(a, -b), sp.beta(a, b), so.erfcx(u), sp.cbrt(u), u**-2.5, 3**u, a**b]
    exprs += [
        sp.Max(a, b, x),
        sp.Min(a, b * x),
        sp.binomial(3 + a, b),
        sp.Heaviside(u) * a,
        (-a) ** sp.floor(4 * x),
    ]
    point = (0.3, 1.1, 0.8)
    for expr, found in zip(exprs, next(compiled(exprs, [point])), strict=True):
        check(found, exact(expr, point), expr)


def test_rounding_and_remainders():
    exprs = [
        a * sp.floor(x / 49),
        a * sp.ceiling(x / -7),
        sp.Mod(-a * x, b),
        sp.frac(-a * x),
        sp.sign(-x) * a,
    ]
    exprs += [
        a * sp.floor(x ** sp.Rational(1, 2)),
        a * sp.Heaviside(x / 49 - 1),
        a * sp.KroneckerDelta(x, 49),
    ]
    found = np.array(next(compiled(exprs, [(0.25, 3, 49)])))
    assert_allclose(found[:, 0], [0.25, -1.75, 2.75, 0.75, -0.25, 1.75, 0.125, 0.25])
    assert_allclose(found[:, 1], [1, -7, -49, -49, -1, 7, 0.5, 1])
    assert found[2, 2] == 5


def test_complex_expressions():
    z = a * x + I * b
    functions = [
        exp,
        log,
        sqrt,
        sp.sin,
        sp.cos,
        sp.tan,
        sp.sinh,
        sp.cosh,
        sp.tanh,
        sp.coth,
        sp.erfc,
        lambda v: v**-2,
    ]
    functions += [lambda v: v**a, lambda v: a ** (I * v), lambda v: 1 / (1 + (I * x * a) ** b)]
    exprs = [sp.re(f(z), evaluate=False) + 2 * sp.im(f(z), evaluate=False) for f in functions]
    exprs += [sp.Abs(1 / (1 + z), evaluate=False), sp.arg(z, evaluate=False), so.voigt(x, a, b)]
    point = (0.3, 1.1, 0.8)
    for expr, found in zip(exprs, next(compiled(exprs, [point])), strict=True):
        check(found, numeric(sp.lambdify([a, b, x], expr, "mpmath"), point), expr)


SATURATED = [
    a / (1 + exp((x - b) / a)),
    a * exp(x * b) / (1 + exp(x * b)),
    a * exp(x * b) / (a + 2 * (exp(x * b) - 1)),
    a * exp(x * b) / (exp(x * b) - 1) ** 2,
    (exp(a * x) - exp(-b * x)) / (exp(a * x) + exp(-b * x)),
    a * b * exp(a * x) / (a + b * (exp(a * x) - 1)),
    a * x * sp.Heaviside(x - b) * exp(-(x - b) / a),
    (b * x) ** 2 * exp(b * x) / (exp(b * x) - 1) ** 2,
    sp.tanh(a * x) / x + log(1 + b * x**2) / b,
    a / (1 + 10 ** (b * x)),
    log(1 + exp(a * x + b)),
    log(1 - 1 / (1 + exp(-a * x))) + log(1 / (1 + exp(-b * x))),
    log(a * exp(-((x - b) ** 2)) + exp(-((x - a) ** 2) / 2) / b),
    log(sp.cosh(a * x - b)),
    a / sp.cosh(b * x) ** 2,
    sp.sinh(a * x) / sp.cosh(a * x + b),
    a / (1 + exp((x - 656.3) / 0.5 + b)),
    a / (1 + exp((b - x + 656.3) / 0.5)),
    a * sp.tanh(exp(b * x / 10)),
]


def test_saturation_leaves_derivatives_right():
    points = [(0.3, 1.1, 0.8), (1.3, 1.1, 0.02), (1.3, 1.1, 655.0), (1.3, 1.1, 3000.0), (1.3, 1.1, -3000.0)]
    for point, results in zip(points, compiled(SATURATED, points), strict=True):
        for expr, found in zip(SATURATED, results, strict=True):
            wanted = exact(expr, point, digits=4000)
            assert_allclose(
                found, wanted, rtol=1e-7, atol=1e-7 * max(*np.abs(wanted), 1e-100), err_msg=str(expr)
            )


def test_tails_of_error_and_gamma_functions():
    exprs = [
        log((1 + sp.erf((a - x) / b)) / 2),
        log(sp.erfc(a * x + b)),
        exp(a * x * x) * sp.erfc(x * sqrt(a) + b),
    ]
    exprs += [log(sp.gamma(a * x)), sp.gamma(a + x * 5) / sp.gamma(b + x * 5)]
    exprs += [log(a ** (20 * x) * exp(-a) / sp.factorial(20 * x))]
    points = [(0.3, 1.1, 0.8), (5.3, 1.1, 50.0)]
    for point, results in zip(points, compiled(exprs, points), strict=True):
        for expr, found in zip(exprs, results, strict=True):
            with mpmath.workdps(40):
                reference = expr.replace(
                    sp.erf, lambda v: sp.erfc(-v, evaluate=False) - 1, simultaneous=False
                )
                check(found, numeric(sp.lambdify([a, b, x], reference, "mpmath"), point), expr, 1e-7)


def test_limits_at_zero():
    """At x = 0 each of these has the value, and the derivatives, of the simpler one beside it."""
    cases = {
        a * x**b: 0,
        a * x**b / (a**b + x**b): 0,
        a / (1 + (a / x) ** b): 0,
        a * exp(-((x / a) ** b)): a,
        sqrt(a * x) + b: b,
        (a * x) ** sp.Rational(3, 2) + b: b,
        sqrt(sp.Max(0, x - a)) * b: 0,
        sp.Max(0, x - a) ** b: 0,
        x * log(a * x) + b: b,
        a / (1 + exp(b * (log(x) - log(a)))): a,
        a * exp(-b / x): 0,
        sp.Piecewise((log(a * x) / sqrt(x - b), x > b), (a * b, True)): a * b,
        a * sp.Heaviside(x - b) * (x - b) ** a: 0,
        a * sp.exp(-((log(x) - b) ** 2) / a) / x: 0,
        a * x**3 / (exp(x / b) - 1): 0,
        a * (1 - exp(-b * x)) / x: a * b,
        a * (x + b - 1.5) / (1 - exp(-(x + b - 1.5) / a)): a**2 + a * (b - 1.5) / 2 + (b - 1.5) ** 2 / 12,
        a * (sp.besselj(1, b * x) / (b * x)) ** 2: a / 4,
        a * (1 - sp.cos(b * x)) / x**2: a * b**2 / 2,
        a * sp.sinc(b * x): a,
        a * sp.sin(b * x) / x: a * b,
        a * (sp.sin(b * x) / (b * x)) ** 2: a,
        a * sp.sinc(x + b - 1.5): a * (1 - (b - 1.5) ** 2 / 6),
        a * sqrt(x + b - 1.5): 0,
        a * sp.Abs(x + b - 1.5): 0,
    }
    point = (0.7, 1.5, 0.0)
    for (expr, limit), found in zip(cases.items(), next(compiled(list(cases), [point])), strict=True):
        assert_allclose(found, exact(sp.S(limit), point), atol=1e-14, err_msg=str(expr))


def test_a_parameter_of_zero_where_the_formula_allows_it():
    box_cox = b * log(x) * (1 + a * log(x) / 2 + (a * log(x)) ** 2 / 6)
    cases = {
        sp.Piecewise((exp(b * x / a) + log(a), a > 0), (b**2 + a, True)): b**2 + a,
        sp.Heaviside(a - x) * b / a + a * b: a * b,
        b * (x**a - 1) / a: box_cox,
        log(1 + a * b * x) / a: b * x - a * (b * x) ** 2 / 2 + a**2 * (b * x) ** 3 / 3,
    }
    point = (0.0, 1.5, 2.0)
    for (expr, limit), found in zip(cases.items(), next(compiled(list(cases), [point])), strict=True):
        assert_allclose(found, exact(limit, point), atol=1e-14, err_msg=str(expr))


def test_the_log_of_a_negative_number_is_not_hidden_by_zero():
    assert np.isnan(next(compiled([x * log(a * b)], [(-1, 1, 0)]))[0][0])


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        (sp.zeta(a), "cannot compile zeta"),
        (sp.Function("f")(a), "undefined function"),
        (sp.Integral(exp(-a * x**3), (x, 0, 1)), "cannot compile Integral"),
        (sp.besselj(a, x), "besselj has no known derivative"),
        (sp.Float("1e400") * a, "too large"),
        (sp.Sum(a**x, (x, 0, sp.oo)), "finite"),
        (sp.re(sp.gamma(a + I), evaluate=False), "gamma of a complex argument"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name(expr, words):
    with pytest.raises(so.ModelError, match=words):
        so.Objective(expr, [a]).model.source(["gradient"])
