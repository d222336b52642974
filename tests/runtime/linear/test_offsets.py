"""Huge offsets where there is no QR factor, against NumPy on centred data."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import linalg, special

import symopt as so

a, b, c, d, s, t, y = sp.symbols("a b c d s t y")
A, B, g = sp.IndexedBase("A"), sp.IndexedBase("B"), sp.Symbol("g", integer=True)
JULIAN, UNIX, MILLISECONDS = 2.46e6, 1.7e9, 1.7e12
SECONDS = np.arange(1200) / 8
NOISE = np.random.default_rng(0).normal(0, 0.1, SECONDS.size)
HEIGHTS = 0.01 * SECONDS + NOISE
LINE = np.column_stack([SECONDS**0, SECONDS])


def squares(model, params):
    return so.Objective((model - y) ** 2 / 0.02, params, likelihood=True)


PLANE = squares(a + b * t + c * s, [a, b, c])
LEVELS = so.Prediction(A[g] + b * t, [A, b], so.Gaussian(y, sigma=0.1))


def least_squares(design, heights):
    """The estimates, and their plain and sandwich covariances."""
    pseudo = np.linalg.pinv(design)
    scores = pseudo * (heights - design @ pseudo @ heights)
    return pseudo @ heights, 0.01 * pseudo @ pseudo.T, scores @ scores.T


def check(problem, start, data, name, place, expected, rtol=1e-5, **options):
    """One fit and a batch, in a parameter that the offset leaves alone."""
    best, plain, sandwich = expected
    errors = np.sqrt([plain.diagonal()[place], sandwich.diagonal()[place]])
    fit = problem.solve(start, data, **options)
    fits = problem.solve_many(start, {**data, y: data[y][None]}, **options)
    assert not fit.undetermined and fits.undetermined[0] == ()
    assert_allclose(fit[name], best[place], rtol=0, atol=100 * rtol * errors.min())
    for found in fit.stderr, fit.with_covariance("hessian").stderr, fits.at(0).stderr:
        assert_allclose(found[name], errors[0], rtol)
    assert_allclose(fits.stderr[name][0], errors[0], rtol)
    assert_allclose(fit.with_covariance("sandwich").stderr[name], errors[1], 10 * rtol)
    return fit


@pytest.mark.parametrize("origin", [JULIAN, UNIX, MILLISECONDS])
def test_an_objective(origin):
    data = {t: origin + SECONDS, s: 0, y: HEIGHTS}
    check(PLANE, [0, 0, 0], data, b, 1, least_squares(LINE, HEIGHTS), fixed=[c])


@pytest.mark.parametrize("groups", [40, 150])
@pytest.mark.parametrize("origin", [JULIAN, UNIX, MILLISECONDS])
def test_a_slope_that_groups_share(origin, groups):
    labels = np.arange(SECONDS.size) % groups
    expected = least_squares(np.column_stack([np.eye(groups)[labels], SECONDS]), HEIGHTS)
    check(LEVELS, [np.zeros(groups), 0], {g: labels, t: origin + SECONDS, y: HEIGHTS}, b, groups, expected)


def test_a_slope_for_each_group():
    problem, labels = so.Prediction(A[g] + B[g] * t, [A, B], so.Gaussian(y, sigma=0.1)), np.arange(1200) % 60
    design = np.hstack([np.eye(60)[labels], np.eye(60)[labels] * SECONDS[:, None]])
    expected, data = least_squares(design, HEIGHTS), {g: labels, t: UNIX + SECONDS, y: HEIGHTS}
    fit = check(problem, [np.zeros(60)] * 2, data, B, slice(60, None), expected)
    for kind, covariance in zip(("natural", "sandwich"), expected[1:], strict=True):
        found = fit.with_covariance(kind).derived(problem.y, data).stderr
        assert_allclose(found**2, np.vecdot(design @ covariance, design), 1e-5)


def test_a_cubic_in_calendar_years():
    years = np.arange(1200) % 31 - 15.0
    heights, problem = np.sin(years / 8) + NOISE, squares(a + b * t + c * t**2 + d * t**3, [a, b, c, d])
    check(
        problem,
        [0] * 4,
        {t: 2005 + years, y: heights},
        d,
        3,
        least_squares(np.vander(years, 4, True), heights),
    )


def test_a_logistic_likelihood():
    outcomes = 1.0 * (np.random.default_rng(0).random(1200) < special.expit(SECONDS / 40 - 2))
    best = np.zeros(2)
    for _ in range(10):
        p = special.expit(LINE @ best)
        plain, scores = linalg.inv(LINE.T * p * (1 - p) @ LINE), LINE.T * (outcomes - p)
        best += plain @ scores.sum(axis=1)
    problem = so.Objective(sp.log(1 + sp.exp(a + b * t)) - y * (a + b * t), [a, b], likelihood=True)
    expected = best, plain, plain @ scores @ scores.T @ plain
    check(problem, [0, 0], {t: UNIX + SECONDS, y: outcomes}, b, 1, expected)


def test_a_batch_of_robust_fits():
    problem, data = so.Residuals(a + b * t - y, [a, b], so.Huber(0.1)), {t: UNIX + SECONDS, y: HEIGHTS[None]}
    fits = pickle.loads(pickle.dumps(problem.solve_many([0, 0], data)))
    residuals = fits[a] + fits[b] * UNIX + fits[b] * SECONDS - HEIGHTS
    inside = LINE[abs(residuals) <= 0.1]
    scores = linalg.solve(inside.T @ inside, LINE.T * residuals.clip(-0.1, 0.1))
    assert_allclose(fits.stderr[b], linalg.norm(scores[1]), 1e-5)


@pytest.mark.parametrize("origin", [0, UNIX])
def test_what_is_redundant_stays_undetermined(origin):
    data = {t: origin + SECONDS, s: SECONDS, y: HEIGHTS}
    fit, fits = PLANE.solve([1, 1, 1], data), PLANE.solve_many([1, 1, 1], {**data, y: HEIGHTS[None]})
    assert fit.dof == fits.dof[0] == 1198
    assert np.isinf([fit.stderr[b], fit.stderr[c], *fits.stderr[b], *fits.stderr[c]]).all()
    assert fit.derived(b + c).stderr ** 2 == pytest.approx(least_squares(LINE, HEIGHTS)[1][1, 1], 1e-4)


def test_the_rounding_of_a_bent_valley_is_no_curvature(rng):
    problem, error = squares(a * c * t + b, [a, b, c]), np.sqrt(least_squares(LINE, HEIGHTS)[1][0, 0])
    fits = problem.solve_many([*rng.uniform(0.05, 0.2, (3, 100))], {t: SECONDS, y: HEIGHTS})
    assert np.isinf([fits.stderr[a], fits.stderr[c]]).all()
    assert_allclose(fits.stderr[b], error, 1e-6)


def test_a_group_of_one_row_is_alone_undetermined():
    problem, labels = so.Prediction(A[g] + B[g] * t, [A, B], so.Gaussian(y, sigma=0.1)), np.arange(1200) % 60
    labels[0] = 60
    fit = problem.solve([np.zeros(61)] * 2, {g: labels, t: UNIX + SECONDS, y: HEIGHTS})
    assert fit.undetermined == ("A[60]", "B[60]") and fit.dof == 1200 - 121
