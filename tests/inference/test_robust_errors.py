"""Error bars of robust losses at any scale, against simulation and the theory of the median."""

import pickle

import dask.array as da
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symopt as so
from symopt.inference.smoothing import smoothed_sandwich

a, b, c, t, y = sp.symbols("a b c t y")
A, g = sp.IndexedBase("A"), sp.Symbol("g", integer=True)
X = np.linspace(0, 1, 100)
TINY = so.Residuals(a + b * t - y, [a, b], so.Huber(1e-3))
MEDIAN = np.sqrt(np.pi / 2)
"""The error of a median in normal noise, as a multiple of the mean's."""


@pytest.mark.parametrize("scale", [1e-3, 0.1, 0.3, 1, 10])
@pytest.mark.parametrize("loss", [so.Huber, so.SoftL1, so.Cauchy])
def test_errors_cover_the_truth(loss, scale, rng):
    noise = rng.normal(0, 1, (200, 100)) + (rng.random((200, 100)) < 0.05) * 30 * (-1) ** np.arange(100)
    fits = so.Residuals(a + b * t - y, [a, b], loss(c)).solve_many(
        [0, 2], {t: X, y: 2 * X + noise, c: scale}, strict=False
    )
    errors = fits.stderr[b][fits.converged]
    if loss is so.Cauchy and scale < 0.3:
        assert np.isnan(errors).all() and "too few residuals" in str(fits.at(fits.converged.argmax()))
        return
    given, misses = np.isfinite(errors), fits[b][fits.converged] - 2
    assert given.mean() > 0.9 and np.mean(abs(misses[given]) < 1.96 * errors[given]) > 0.89
    assert np.median(errors[given]) < 1.35 * misses.std()


@pytest.mark.parametrize("scale", [1e-3, 0.4])
def test_one_fit_and_many_agree_even_when_pickled(scale, rng):
    problem, heights = so.Residuals(a + b * t - y, [a, b], so.Huber(scale)), rng.normal(0, 1, (20, 100))
    fits = pickle.loads(pickle.dumps(problem.solve_many([0, 0], {t: X, y: heights})))
    singles = [pickle.loads(pickle.dumps(problem.solve([0, 0], {t: X, y: row}))) for row in heights]
    assert_allclose(fits.covariance, [fit.covariance for fit in singles], 1e-6)
    assert (fits.dof == 98).all()


@pytest.mark.parametrize("origin", [0, 1e8])
@pytest.mark.parametrize("kind", ["sandwich", "hessian", "natural"])
def test_a_tiny_scale_gives_the_errors_of_a_median(kind, origin, rng):
    x = np.linspace(0, 100, 4000)
    fit = TINY.solve([0, 0], {t: origin + x, y: rng.normal(0, 1, x.size)}).with_covariance(kind)
    assert fit.stderr[b] == pytest.approx(MEDIAN / np.linalg.norm(x - x.mean()), rel=0.2)


def test_groups(rng):
    labels, x = np.arange(6000) % 120, rng.normal(0, 1, 6000)
    problem = so.Residuals(A[g] + b * t - y, [A, b], so.SoftL1(0.01))
    fit = problem.solve([np.zeros(120), 0], {g: labels, t: x, y: rng.normal(0, 1, 6000)})
    assert fit.stderr[b] == pytest.approx(MEDIAN / np.sqrt(6000), rel=0.2)
    assert np.median(fit.stderr[A]) == pytest.approx(MEDIAN / np.sqrt(50), rel=0.2)


def test_a_column_of_residuals_is_like_rows(rng):
    ts, ys, heights = sp.MatrixSymbol("t", 100, 1), sp.MatrixSymbol("y", 100, 1), rng.normal(0, 1, 100)
    column = so.Residuals(b * ts - ys, [b], so.Huber(1e-3)).solve([0], {ts: X, ys: heights})
    rows = TINY.solve([0, 0], {t: X, y: heights}, fixed=[a])
    assert column.stderr[b] == pytest.approx(rows.stderr[b], rel=1e-4)


def test_rows_that_stay_on_dask_give_errors_only_at_a_wide_scale(rng):
    data = {t: X, y: rng.normal(0, 1, 100)}
    lazy = {symbol: da.from_array(column, 50) for symbol, column in data.items()}
    wide = so.Residuals(a + b * t - y, [a, b], so.Huber(c))
    assert_allclose(*(wide.solve([0, 0], {**given, c: 1.5}).covariance for given in (data, lazy)), 1e-6)
    fit = wide.solve([0, 0], {**lazy, c: 0.01})
    assert np.isnan(fit.covariance).all() and "too few residuals" in str(fit)


def test_rows_at_hand_give_the_same_sandwich(rng):
    design, heights = np.vander(X, 2, True), rng.normal(0, 1, 100)
    fit = TINY.solve([0, 0], {t: X, y: heights})
    assert_allclose(smoothed_sandwich(TINY.loss, design @ fit.x - heights, design), fit.covariance, 1e-6)
    assert smoothed_sandwich(so.Huber(1), heights, design) is None
