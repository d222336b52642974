"""Terms without rows in a sandwich, against closed forms and dense NumPy."""

import dask.array as da
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symopt as so

a, b, k, t, y = sp.symbols("a b k t y")
LIFETIMES = np.random.default_rng(0).exponential(1, 1000)
X = np.linspace(-1, 1, 50)
HEIGHTS = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.5, 50)
LINE = so.Prediction(a + b * t, [a, b], so.Gaussian(y, sigma=0.5))


def likelihood(f, *params):
    return so.Objective(f, params, likelihood=True)


EXTENDED = likelihood(-sp.log(a * k) + k * t, a, k) + likelihood(a, a)


@pytest.mark.parametrize("wrap", [np.asarray, lambda column: da.from_array(column, 400)])
def test_an_extended_likelihood_has_poisson_errors(wrap):
    fit = EXTENDED.solve([900, 1], {t: wrap(LIFETIMES)}).with_covariance("sandwich")
    assert fit.stderr[a] == pytest.approx(np.sqrt(1000))
    assert fit.stderr[k] == pytest.approx(fit[k] ** 2 * LIFETIMES.std() / np.sqrt(1000))


@pytest.mark.parametrize("count", [sp.exp(a), a / k])
def test_an_expected_count_may_be_curved_and_rows_weighted(count):
    problem = likelihood(y * (k * t - sp.log(count * k)), a, k) + likelihood(count, *count.free_symbols)
    weights = np.random.default_rng(1).uniform(0, 0.2, 1000)
    fit = problem.solve([5, 1], {t: LIFETIMES, y: weights}).with_covariance("sandwich")
    assert fit.derived(count) == pytest.approx((weights.sum(), np.linalg.norm(weights)), 1e-5)


@pytest.mark.parametrize("apart", [True, False])
def test_a_constraint_in_an_extended_likelihood_keeps_its_information(apart):
    rows, constraint = likelihood(-sp.log(a * sp.exp(-t) + b / 8), a, b), (b - 500) ** 2 / 50
    rest = (
        likelihood(a + b, a, b) + likelihood(constraint, b) if apart else likelihood(a + b + constraint, a, b)
    )
    fit = (rows + rest).solve([900, 400], {t: np.r_[LIFETIMES, np.linspace(0, 8, 500)]})
    assert_allclose(fit.with_covariance("sandwich").covariance, fit.covariance, 1e-6)


@pytest.mark.parametrize(
    ("term", "is_drawn"),
    [
        (likelihood((b - 1.9) ** 2 / 0.02, b), True),
        (so.Prediction(b, [b], so.Gaussian(sp.Float(1.9), sigma=0.1)), True),
        (so.Objective((b - 1.9) ** 2 / 0.02, [b]), False),
    ],
)
def test_a_prior_or_a_measurement_scatters_and_a_penalty_does_not(term, is_drawn):
    fit = (LINE + term).solve([0, 0], {t: X, y: HEIGHTS}).with_covariance("sandwich")
    design, own = np.vander(X, 2, True), np.diag([0, 100])
    scores, bread = (
        design.T * (design @ fit.x - HEIGHTS) / 0.25,
        np.linalg.inv(design.T @ design / 0.25 + own),
    )
    assert_allclose(fit.covariance, bread @ (scores @ scores.T + is_drawn * own) @ bread, 1e-6)


def test_residuals_written_out_scatter_as_rows_do():
    written = so.Residuals([a + b * x - h for x, h in zip(X[:8], HEIGHTS[:8], strict=True)], [a, b])
    fits = written.solve([0, 0]), LINE.solve([0, 0], {t: X[:8], y: HEIGHTS[:8]})
    assert_allclose(*(fit.with_covariance("sandwich").covariance for fit in fits), 1e-6)


def test_no_rows_give_no_sandwich():
    fit = likelihood(a, a) + likelihood(-3 * sp.log(a), a)
    fit = fit.solve([1]).with_covariance("sandwich")
    assert np.isnan(fit.stderr[a]) and "scatter of the rows" in str(fit)
