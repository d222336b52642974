"""Every record of the function table, so that a new one is tested by being there."""

import ctypes
import ctypes.util
import itertools
import re
from functools import cache

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats
from sympy.codegen import cfunctions, numpy_nodes
from sympy.functions.elementary import miscellaneous

import symopt as so
from symopt.codegen import vector_math
from symopt.graph.function_table import COMPOSITES, FUNCTIONS

a, k, t, y, c = sp.symbols("a k t y c")
ROWS, FAULTY_ROW = 5, 3


def sympy_class(name):
    return next(getattr(m, name) for m in (cfunctions, numpy_nodes, sp, miscellaneous) if hasattr(m, name))


# A record without a NumPy form is made only by the lowering, so no formula holds it.
CLASSES = {name: record.sympy for name, record in FUNCTIONS.items() if record.numpy}
CLASSES |= {f"composite {name}": sympy_class(name) for name in COMPOSITES}


def exact(expr, values):
    """By SymPy and mpmath. SymPy evaluates erfcinv and erf2 only once they are rewritten."""
    expr = expr.replace(sp.erfcinv, lambda z: sp.erfinv(1 - z)).replace(
        sp.erf2, lambda u, v: sp.erf(v) - sp.erf(u)
    )
    return np.array([complex(expr.xreplace({t: sp.Float(value, 30)}).doit()) for value in values])


@cache
def example(name):
    """The function of t, values of t at which it is real, and its values there."""
    forms = [(t,), (2, t), (t, sp.Rational(3, 10))]
    for arguments, low in itertools.product(forms, (0.21, 1.21)):
        try:
            expr = CLASSES[name](*arguments)
        except TypeError:
            continue
        values = np.linspace(low, low + 0.5, ROWS)
        if expr != t and expr.has(t) and not (found := exact(expr, values)).imag.any():
            return expr, values, found.real
    raise AssertionError(f"No example of {name}")


@pytest.mark.parametrize("name", CLASSES)
def test_sigma_is_checked_with_the_functions_true_value(name):
    expr, values, expected = example(name)
    problem = so.Prediction(a * t, [a], so.Gaussian(y, sigma=expr - c))
    margin = 1e-11 * (1 + abs(expected))
    problem.bind({t: values, y: values, c: expected - margin})
    margin[FAULTY_ROW] *= -1
    with pytest.raises(so.DataError, match=rf"(?s)(?=.*sigma must be positive)(?=.*row {FAULTY_ROW})"):
        problem.bind({t: values, y: values, c: expected - margin})


j, M, v = sp.Idx("j"), sp.MatrixSymbol("M", 2, 2), sp.MatrixSymbol("v", 2, 1)
MATRIX, VECTOR = np.array([[2.0, 0.5], [0.25, 3.0]]), np.array([0.5, 1.5])
OTHER_FORMS = [
    (sp.Product(t + j, (j, 1, 3)), lambda t: (t + 1) * (t + 2) * (t + 3)),
    (sp.Sum(t**k, (k, 0, 2)), lambda t: 1 + t + t**2),
    (t * sp.Trace(M * M), lambda t: t * np.trace(MATRIX @ MATRIX)),
    (t * so.dot(v, M.inv() * v), lambda t: t * (VECTOR @ np.linalg.solve(MATRIX, VECTOR))),
    (t * so.dot(v, M**2 * v), lambda t: t * (VECTOR @ MATRIX @ MATRIX @ VECTOR)),
    (t * so.dot(v, sp.HadamardPower(v, 2)), lambda t: t * (VECTOR**3).sum()),
    (t * so.dot(v, sp.DiagMatrix(v) * v), lambda t: t * (VECTOR**3).sum()),
    (t * so.softmax(v)[0], lambda t: t * special.softmax(VECTOR)[0]),
    (so.voigt(t, 0.5, 0.25), lambda t: special.voigt_profile(t, 0.5, 0.25)),
    (sp.arg(t + sp.I) + sp.Abs(sp.sin(t + sp.I)), lambda t: np.angle(t + 1j) + abs(np.sin(t + 1j))),
    (sp.Piecewise((t, sp.Xor(t > 0.3, t > 0.6)), (2, True)), lambda t: np.where((t > 0.3) ^ (t > 0.6), t, 2)),
    (sp.Piecewise((t, sp.Contains(t, sp.Interval(0, 0.5))), (2, True)), lambda t: np.where(t <= 0.5, t, 2)),
]


@pytest.mark.parametrize(("sigma", "reference"), OTHER_FORMS, ids=[str(form) for form, _ in OTHER_FORMS])
def test_forms_that_are_no_records_work_in_sigma_too(sigma, reference):
    values = np.linspace(0.21, 0.71, ROWS)
    problem = so.Prediction(a, [a], so.Gaussian(y, sigma=sigma))
    fit = problem.solve([0.0], {t: values, y: values, M: MATRIX, v: VECTOR})
    assert fit.loglik == pytest.approx(stats.norm.logpdf(values, fit[a], reference(values)).sum(), rel=1e-11)


def columns(stem):
    return sp.symbols(f"{stem}:{len(CLASSES)}")


def test_a_fit_with_every_function_in_sigma_is_that_with_their_values(rng):
    examples = [example(name) for name in CLASSES]
    sigmas = [2 + sp.sin(expr.xreplace({t: u})) for (expr, *_), u in zip(examples, columns("t"), strict=True)]
    problem = so.Prediction([a] * len(CLASSES), [a], so.Gaussian(list(columns("y")), sigma=sigmas))
    observed, sigma = rng.normal(size=(len(CLASSES), ROWS)), 2 + np.sin([found for *_, found in examples])
    data = dict(
        zip(columns("t") + columns("y"), [*(values for _, values, _ in examples), *observed], strict=True)
    )
    fit = problem.solve([0.0], data)
    mean = np.average(observed, weights=sigma**-2)
    assert fit[a] == pytest.approx(mean, rel=1e-9)
    assert fit.stderr[a] == pytest.approx((sigma**-2).sum() ** -0.5, rel=1e-9)
    densities = -(((observed - mean) / sigma) ** 2) / 2 - np.log(sigma * np.sqrt(2 * np.pi))
    assert fit.loglik == pytest.approx(densities.sum(), rel=1e-10)


@cache
def with_every_function():
    """asin(k + 0·Σ log(f(a·t) − c)), and data for which each log is 1."""
    logs, data = [], {"y": 0.0}
    for name, u, offset in zip(CLASSES, columns("t"), columns("c"), strict=True):
        expr, data[u.name], found = example(name)
        logs.append(sp.log(expr.xreplace({t: a * u}) - offset))
        data[offset.name] = found - np.e
    return so.Objective(sp.asin(k + y * sum(logs)) + a**2, [a, k]), data


@pytest.mark.parametrize("name", CLASSES)
def test_a_diagnosis_shows_the_functions_true_value(name):
    problem, data = with_every_function()
    column = f"c{list(CLASSES).index(name)}"
    offsets = data[column].copy()
    offsets[FAULTY_ROW] += np.e + 0.25
    message = rf"in row {FAULTY_ROW}: log\(.*\b{column}\b.*\) is NaN, where .* = -0.25,"
    with pytest.raises(so.DataError, match=message):
        problem.solve([1.0, 1.0], data | {column: offsets}, method="bfgs")


def test_a_diagnosis_of_the_gradient_passes_through_every_function():
    problem, data = with_every_function()
    with pytest.raises(
        so.DataError, match=r"The gradient .* in row 0: asin\(k \+ .* has no finite derivative"
    ):
        problem.solve([1.0, 1.0], data, method="bfgs")


@pytest.mark.parametrize("function", [sp.LambertW, sp.sinc, sp.Si, lambda z: z ** (2 * a)])
def test_a_derivative_that_sympy_writes_as_zero_over_zero_is_not_blamed(function):
    problem = so.Objective(sp.asin(k + y * function(a * t)) + a**2, [a, k])
    with pytest.raises(so.DataError, match=r"row 0: asin\(k \+ .* has no finite derivative"):
        problem.solve([1.0, 1.0], {t: [0.0, 1.0], y: 0.0}, method="bfgs")


@pytest.mark.parametrize("root", [sp.sqrt(a * t), sp.sqrt(t + 1 - a), sp.sqrt(so.let(a * t))])
def test_an_infinite_slope_that_the_kernels_drop_is_not_blamed(root):
    problem = so.Objective(sp.asin(k + y * root) + a**2, [a, k])
    with pytest.raises(so.DataError, match=r"row 0: asin\(k \+ .* has no finite derivative"):
        problem.solve([1.0, 1.0], {t: [0.0, 1.0], y: 0.0}, method="bfgs")


def test_an_infinite_slope_in_a_tables_entry_is_blamed():
    table, g = sp.IndexedBase("table"), sp.Symbol("g", integer=True)
    with pytest.raises(so.DataError, match=r"row 1: sqrt\(table\[g\]\) has no finite derivative"):
        so.Residuals(sp.sqrt(table[g]) - y, [table]).solve({table: [1.0, 0.0]}, {g: [0, 1], y: 1.0})


@pytest.mark.parametrize("name", [name for name, record in FUNCTIONS.items() if record.c])
def test_the_c_form_is_the_same_function(name):
    expr, values, expected = example(name)
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), FUNCTIONS[name].c)
    first = [2.0] * (name in ("atan2", "hypot"))
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * (len(first) + 1)
    np.testing.assert_allclose([function(*first, value) for value in values], expected, rtol=1e-13)


def test_each_simd_routine_brings_all_that_it_uses():
    library = vector_math.library()
    for name, routine in library.items():
        support = vector_math.support([name])
        code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", routine.text)
        used = set(re.findall(r"(?<![.\w])(\w+)[(.]|\b([A-Z_0-9]+)\b", code))
        for other in {word for pair in used for word in pair} & set(library):
            assert library[other].text in support, f"{name} uses {other}"
