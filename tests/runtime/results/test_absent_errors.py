"""Where error bars would mean nothing, all that follows from them is NaN."""

import numpy as np
import pytest
import sympy as sp

import symopt as so

a, b, c, k, t, y = sp.symbols("a b c k t y")
X = np.linspace(0, 3, 31)
COUNTS = np.random.default_rng(0).poisson(30 * np.exp(-X) + 1)
CURVE = (a + b) * sp.exp(-k * t) + c


def assert_all_nan(fit):
    ends = [fit.interval(method=method)[name] for method in ("wald", "profile") for name in fit.params]
    for values in [*fit.stderr.values()], fit.covariance, fit.correlation, ends, fit.to_frame()["stderr"]:
        assert np.isnan(values).all()
    assert np.isnan([fit.derived(sp.Symbol(name)).stderr for name in fit.params]).all()


@pytest.mark.parametrize("loss", [so.Gaussian(y), so.Poisson(y)], ids=repr)
def test_a_failed_solve(loss):
    problem, options = (
        so.Prediction(CURVE, [a, b, k, c], loss),
        {"fixed": [c], "max_iter": 1, "strict": False},
    )
    fit = problem.solve([1, 1, 3, 1], {t: X, y: COUNTS}, **options)
    fits = problem.solve_many([1, 1, 3, 1], {t: X, y: [COUNTS, COUNTS * np.nan]}, **options)
    for one in fit, fit.with_covariance("hessian"), fits.at(0):
        assert_all_nan(one)
        assert np.isnan([one.predict({t: 1}, band)[1:] for band in ("confidence", "prediction")]).all()
    assert_all_nan(fits.at(1))
    for values in [*fits.stderr.values()], fits.covariance, fits.correlation, fits.to_frame()["c stderr"]:
        assert np.isnan(values).all()
    assert fits.dof[0] == fit.dof


@pytest.mark.parametrize(
    "f", [sp.Abs(y - a) * sp.sqrt(2), sp.Abs(y - a) * sp.sqrt(2) + a**2 / 1e3], ids=["alone", "prior"]
)
def test_a_minimum_that_kinks_hold(f, rng):
    problem, sample = so.Objective(f, [a], likelihood=True), rng.normal(1, 1, (3, 31))
    fit, fits = problem.solve([0], {y: sample[0]}), problem.solve_many([0], {y: sample})
    assert fit[a] == pytest.approx(np.median(sample[0])) and "kink" in str(fit) and fit.dof == 30
    assert np.isnan([fit.stderr[a], fit.with_covariance("sandwich").stderr[a], *fits.stderr[a]]).all()


def test_a_slight_kink_leaves_the_hessian_its_say():
    problem = so.Objective((y - a) ** 2 / 2 + sp.Abs(a) / 100, [a], likelihood=True)
    fit = problem.solve([1], {y: X - X.mean() + 1e-3})
    assert abs(fit[a]) < 1e-8 and fit.stderr[a] == pytest.approx(31**-0.5)


def test_kinks_that_are_barely_rounded(rng):
    problem = so.Objective(sp.sqrt(2 * (y - a) ** 2 + 1e-8), [a], likelihood=True)
    sample = rng.normal(1, 1, (3, 31))
    fit, fits = problem.solve([0], {y: sample[0]}), problem.solve_many([0], {y: sample})
    assert np.isnan([fit.stderr[a], *fits.stderr[a]]).all() and "kink" in str(fit)


def test_a_constant_in_f_leaves_its_sandwich(rng):
    sample = rng.normal(1, 1, 31)
    fit = so.Objective(sp.log(sp.cosh(y - a)) + 1e4, [a]).solve([9], {y: sample}).with_covariance("sandwich")
    slopes = np.tanh(sample - fit[a])
    assert fit.stderr[a] == pytest.approx(np.linalg.norm(slopes) / np.sum(1 - slopes**2), 1e-5)
