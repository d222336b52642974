"""A traced formula, evaluated by SymPy, has the function's own values. Nothing here is compiled."""

import math

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import special, stats

import symopt as so
from symopt.expressions.intermediates import expand_lets
from symopt.scipy_compat import operations
from symopt.scipy_compat.curves import OBSERVED, curve_for
from symopt.scipy_compat.trace import trace

X = np.array([0.15, 0.4, 0.55, 0.7, 0.85, 0.9])
P = np.array([0.6, 0.35])
GROUP = np.array([0, 1, 1, 0, 1, 0])


def assert_traced(function, x=X):
    result = trace(function, x, P)
    expected = np.atleast_1d(function(x, *P))
    curve = curve_for(function, result, P.size, False, None)
    assert curve.problem.model  # It can be lowered.
    data, _ = curve.data(result, expected.size, None)
    formula = expand_lets(curve.problem.terms[0].row.residuals[0])
    for i, value in enumerate(expected):
        row = {name: np.broadcast_to(column, expected.size)[i] for name, column in data.items()}
        row |= {OBSERVED: 0} | {p.name: P[j] for p, j in zip(curve.problem.params, curve.used, strict=True)}
        numbers = {sp.Symbol(name): sp.Float(number, 30) for name, number in row.items()}
        assert complex(
            formula.xreplace(numbers).doit().rewrite(sp.erfcinv, sp.erfinv).evalf()
        ) == pytest.approx(value, rel=1e-12, abs=1e-15)


UFUNCS = {
    ufunc.__name__: ufunc
    for module in (special, np)
    for ufunc in vars(module).values()
    if isinstance(ufunc, np.ufunc) and ufunc.__name__ in operations.OPERATIONS
}


def test_every_operation_is_a_function_of_numpy_or_scipy():
    others = {"where", "real", "imag", "angle", "sinc", "imaginary_unit"}
    assert operations.OPERATIONS - set(UFUNCS) == others


@pytest.mark.parametrize("name", sorted(UFUNCS))
def test_ufunc(name):
    ufunc = UFUNCS[name]

    def function(x, a, b):
        operands = [a * x + (name == "arccosh"), b + x, a][: ufunc.nin]
        if name in operations.LOGIC:
            operands = [a < x, x < 2 * b + 0.1][: ufunc.nin]
        elif name in ("yn", "kn"):
            operands[0] = 2
        return b * np.real(ufunc(*operands))

    assert_traced(function)


def accumulates(x, a, b):
    y = np.zeros_like(x)
    for power, coefficient in enumerate([a, b]):
        y += coefficient * x**power
    return y


def reuses_a_buffer(x, a, b):
    buffer = x.copy()
    first = a * buffer
    buffer **= 2
    return first + b * buffer


def assigns(x, a, b):
    y = a * x
    alias = y
    y[x > 0.8] = b * x[x > 0.8] ** 2
    y[y < 0.2] = 0.125
    y[:2] *= 3
    return alias


def fills_by_masks(x, a, b):
    y = np.empty_like(2 * x)
    alias, low = y, x < 0.5
    y[low] = a * x[low]
    y[~low] = 0.25
    y[:3] += b
    y[x > 5] = b * x[x > 5]
    return np.where(x > 0.87, x, alias) * 2 + alias.copy()[::-1]


def peaks_from_a_table(x, *p):
    table = np.reshape([*p, *p[::-1]], (-1, 2))
    return np.sum(table[:, 0] * np.exp(-((x[:, None] - table[:, 1]) ** 2)), axis=1)


def shifts_its_data(x, a, b):
    x = x.copy()
    x -= b
    return a * x


def writes_out(x, a, b):
    y = np.ones_like(x)
    np.divide(a, x + b, out=y, where=x > 0.5)
    return y


def recurs(x, a, b):
    for _ in range(4):
        x = x + 0.1 * a * x * (1 - b * x)
    return x


def on_a_grid(x, a, b):
    u, v = np.meshgrid(x, x[:2])
    return np.exp(-a * u - b * v**2).ravel() + np.arange(12) * a


IDIOMS = {
    "operators": lambda x, a, b: (
        -a / x + 2**b - (+a) ** 2.5 + abs(b - x) + x % a + x // b + np.float32(2) * a
    ),
    "data alone": lambda x, a, b: a * (x - x.mean()) / x.sum() + b * np.interp(x, [0, 1], [3, 5]) * x[0],
    "where": lambda x, a, b: np.where((x > a) & ~(x > 0.87), a * x, b),
    "masks": lambda x, a, b: (x > a) * b + a * (x < 0.5) + b * ((x > a) + (x > b)),
    "nested where": lambda x, a, b: np.where(np.where(x > a, b, x) > 0.38, a, b * x),
    "select": lambda x, a, b: np.select([x < b, x < a], [a * x, b], a * b),
    "piecewise": lambda x, a, b: np.piecewise(x, [x < a, x < b], [lambda u: a * u, b, lambda u: u + b]),
    "fixed pieces": lambda x, a, b: (
        np.piecewise(x, [x < 0.5], [lambda u: a * u, lambda u: b]) + np.piecewise(x, [x < 0.6], [b, a])
    ),
    "products": lambda x, *p: (
        np.column_stack([x, x**2]) @ p + np.dot(p, np.stack([x**3, 1 / x])) + np.outer(x, p).dot([1, 3])
    ),
    "matrix and stack": lambda x, a, b: np.array([2.0, 3]) @ np.stack([a * x, np.sin(b * x)]),
    "polynomials": lambda x, *p: np.polynomial.polynomial.polyval(x, p) * np.polynomial.legendre.legval(x, p),
    "filled": lambda x, a, b: np.full_like(x, a) * x + b,
    "clip": lambda x, a, b: np.clip(a * x, 0.2, None) + (b * x).clip(0.1, 0.25) + np.clip(x, b, a),
    "polyval": lambda x, *p: np.polyval(p, x) + np.polyval([1, 2, 3], x - p[0]),
    "parameter array": lambda x, *p: np.exp(np.array(p))[1] * x + np.array(p)[GROUP],
    "sum of a list": lambda x, *p: np.sum([np.exp(-k * x) for k in p], axis=0),
    "sum of components": lambda x, a, b: (a * np.exp(-b * x[:, None] * np.array([1.0, 3.0]))).sum(axis=1),
    "stack": lambda x, a, b: np.stack([a * x, b + x]).sum(axis=0),
    "joint fit": lambda x, a, b: np.append(np.concatenate([a * x[:2], np.exp(b * x[2:])]), a),
    "constant": lambda x, a, b: np.full_like(x, a) * b + np.full(len(x), b) * 2,
    "scalar": lambda x, a, b: a * b,
    "like": lambda x, a, b: np.ones_like(a * x) * b + np.sinc(a * x) + np.i0(a),
    "complex": lambda x, a, b: abs(1 / (1 + 1j * x * a)) + np.angle(b + 2j * x) + (a / (x + 1j)).imag,
    "voigt": lambda x, a, b: special.wofz((x + 1j * b) / a).real,
    "series": lambda x, a, b: pd.Series(x) * a + np.exp(b * pd.Series(x)).values,
    **{
        f.__name__: f
        for f in (accumulates, reuses_a_buffer, assigns, shifts_its_data, writes_out, recurs, on_a_grid)
        + (fills_by_masks, peaks_from_a_table)
    },
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    assert_traced(IDIOMS[name])


def assigns_into_numbers(x, a, b):
    y = np.zeros(len(x))
    y[x > 0.5] = a * x[x > 0.5] + b
    return y


def assigns_each_row(x, a, b):
    y = np.zeros_like(x, shape=1000)
    for i in range(len(y)):
        y[i] = a * i + b
    return y


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x, a, b: a * x if a > b else b * x, "np.where"),
        (lambda x, a, b: max(a, b) * x, "np.maximum"),
        (lambda x, a, b: math.exp(a) * x + b, "np.exp"),
        (lambda x, a, b: x**a / np.sum(x**a) + b, "own data alone"),
        (lambda x, a, b: np.cumsum(a * x) + b, "own data alone"),
        (lambda x, a, b: a * x - (b * x).mean(), "own data alone"),
        (lambda x, a, b: np.add.reduce(a * x) + b, "own data alone"),
        (lambda x, a, b: np.convolve(a * x, [b, 1], "same"), "convolve"),
        (lambda x, a, b: special.zeta(2 + a * x, b), "zeta"),
        (lambda x, a, b: stats.norm.pdf(x, a, b), "pdf of scipy.stats.*formula"),
        (lambda x, a, b: [a * value + b for value in np.arange(10**5)], "whole arrays"),
        (lambda x, a, b: np.poly1d([a, b])(x), "poly1d"),
        (assigns_into_numbers, "np.zeros_like"),
        (assigns_each_row, "whole arrays"),
        (lambda x, a, b: b * x[x > a], "np.where"),
        (lambda x, a, b: (a * x) @ x + b, "own data alone"),
        (lambda x, a, b: None, "return"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(so.ModelError, match=advice):
        so.curve_fit(function, X, X, P)


def test_a_fault_of_the_function_itself_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        so.curve_fit(lambda x, a: a * x + 1 // 0, X, X)
