"""Arrays mixed with scalars and tables, through the public calls, against NumPy and SciPy."""

import numpy as np
import pytest
import sympy as sp
from models import METHODS, t, y
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import symopt as so

g, h = sp.symbols("g h", integer=True)
k = sp.Symbol("k")
height, gain = sp.IndexedBase("height"), sp.IndexedBase("gain")
w, x = sp.MatrixSymbol("w", 3, 1), sp.MatrixSymbol("x", 3, 1)
MIXED = so.Prediction(height[g] * gain[h] * sp.exp(-k * t) + so.dot(w, x), [k, height, w], so.Gaussian(y))
CROSSED = so.Residuals(height[g] * gain[h] - y, [height, gain])
START = {k: 0.7, height: np.full(5, 1.3), w: np.full((3, 1), 0.1)}
FLAT = np.concatenate([*START.values()], axis=None)

_rng = np.random.default_rng(0)
DATA = {g: np.arange(83) % 5, h: np.arange(83) % 3, t: _rng.uniform(0, 2, 83), x: _rng.normal(size=(83, 3))}
DATA[gain] = np.array([1.0, 1.2, 1.7])


def predicted(p):
    return p[1:6][DATA[g]] * DATA[gain][DATA[h]] * np.exp(-p[0] * DATA[t]) + DATA[x] @ p[6:]


DATA[y] = _rng.normal(predicted(np.r_[0.8, 1:2:5j, 0.1, 0.2, 0.3]), 0.02)


def reference(low=-np.inf, high=np.inf):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    return least_squares(lambda p: predicted(p) - DATA[y], FLAT, "cs", (low, high), **tight)


@pytest.mark.parametrize("method", METHODS)
def test_answers_and_errors_come_in_the_shapes_of_the_start(method):
    fit, expected = MIXED.solve(START, DATA, method=method), reference()
    variances = np.linalg.inv(expected.jac.T @ expected.jac).diagonal() * 2 * expected.cost / (83 - 9)
    assert_allclose(fit.x, expected.x, rtol=1e-6)
    assert_allclose(np.concatenate([*fit.stderr.values()], axis=None), np.sqrt(variances), rtol=1e-5)
    assert all(np.shape(fit[p]) == np.shape(fit.stderr[p]) == np.shape(START[p]) for p in START)


@pytest.mark.parametrize("method", METHODS)
def test_whole_arrays_are_bounded_and_fixed(method):
    fit = MIXED.solve(START, DATA, method=method, bounds={height: (1.1, np.full(5, 1.8))}, fixed=[w])
    low, high = np.r_[-np.inf, [1.1] * 5, [0.1] * 3], np.r_[np.inf, [1.8] * 5, [0.1 + 1e-12] * 3]
    assert_allclose(fit.x, reference(low, high).x, rtol=1e-6)
    assert np.array_equal(fit[w], START[w]) and not fit.stderr[w].any()


@pytest.mark.parametrize(("column", "index"), [(g, 5), (g, -1), (g, 0.5), (g, 2**32), (g, np.nan), (h, 3)])
def test_a_bad_index_is_named_after_a_good_call(column, index):
    data, solver = {**DATA, column: DATA[column].astype(float)}, MIXED.compile("lm")
    state = solver.step(solver.solve(START, data).params, data)
    data[column][11] = index
    for call in solver.solve, solver.solve_many, lambda start, data: solver.step(state, data):
        with pytest.raises(so.DataError, match="row 11"):
            call(START, data)


def test_a_flat_vector_is_never_split_at_a_guess(rng):
    def value(heights, gains):
        return pytest.approx(((heights[DATA[g]] * gains[DATA[h]] - DATA[y]) ** 2).sum() / 2)

    bound, flat = CROSSED.bind(DATA), rng.normal(size=10)
    assert bound.value(flat[:8]) == value(flat[:5], flat[5:8])
    for call in bound.value, lambda start: CROSSED.solve(start, DATA):
        with pytest.raises(so.DataError, match="Give a mapping"):
            call(flat)
    assert bound.value({height: flat[:7], gain: flat[7:]}) == value(flat[:7], flat[7:])
    assert bound.value(flat) == value(flat[:7], flat[7:])
