"""Error bars against certified values, statsmodels, iminuit, dense NumPy and simulation."""

import pickle
import tracemalloc

import numpy as np
import pytest
import reference
import statsmodels.api as sm
import sympy as sp
from iminuit import Minuit
from numpy.testing import assert_allclose
from scipy import optimize, stats

import symopt as so

a, k, c, x, y, s, g, n = sp.symbols("a k c x y s g n")
CURVE = a * sp.exp(-k * x) + c
DECAY = so.Prediction(CURVE, [a, k, c], so.Gaussian(y))
KNOWN = so.Prediction(CURVE, [a, k, c], so.Gaussian(y, sigma=s))
LINE = so.Prediction(a + k * x, [a, k], so.Gaussian(y, weights=s))
COUNTS = so.Prediction(sp.exp(a + k * x), [a, k], so.Poisson(y))
ROBUST = so.Residuals(a + k * x - y, [a, k], so.Huber(0.5))
X = np.linspace(0, 4, 25)
DESIGN = sm.add_constant(X)


def curve(p):
    return p[0] * np.exp(-p[1] * X) + p[2]


def jacobian(p):
    return np.column_stack([np.exp(-p[1] * X), -p[0] * X * np.exp(-p[1] * X), np.ones_like(X)])


def errors(fit):
    return np.hstack(list(fit.stderr.values()))


@pytest.fixture
def decay(rng):
    return {x: X.copy(), y: curve([3, 1.2, 0.5]) + rng.normal(0, 0.2, X.size), s: 0.2}


@pytest.mark.parametrize("name", [name for name in reference.nist_names() if name != "Lanczos1"])
def test_certified_nonlinear_errors(name):
    case = reference.nist(name)
    assert (
        reference.digits(errors(case.problem.solve(case.starts[1], case.data)), case.info["certified_sd"])
        >= 5
    )


@pytest.mark.parametrize(
    "name", [n for n in reference.nist_linear_names() if n not in ("Wampler1", "Wampler2")]
)
def test_certified_linear_errors(name):
    case = reference.nist_linear(name)
    assert (
        reference.digits(errors(case.problem.solve(case.starts[0], case.data)), case.info["certified_sd"])
        >= 5
    )


@pytest.mark.parametrize("name", reference.real_names())
def test_real_data(name):
    case = reference.real(name)
    problem, computed = case.problem, case.info["computed"]
    if "sigma" in case.info:
        problem = so.Prediction(
            case.formula(), case.params, so.Gaussian(y, weights=case.formula("sigma") ** -2)
        )
    elif problem is None:
        problem = so.Objective(-case.formula("loglik_per_row"), case.params, likelihood=True)
    fit = problem.solve(case.starts[0], case.data)
    assert reference.digits(errors(fit), computed["std_errors"]) >= 5
    assert fit.loglik == pytest.approx(computed["loglik"]) if "loglik" in computed else fit.dof > 0


def test_weighted_least_squares_agrees_with_statsmodels(rng):
    weights = rng.uniform(0.5, 3, X.size)
    observed = 1 + 2 * X + rng.normal(0, 1, X.size) * (1 + X)
    fit, peer = LINE.solve([0, 0], {x: X, y: observed, s: weights}), sm.WLS(observed, DESIGN, weights).fit()
    assert_allclose(fit.covariance, peer.cov_params())
    assert_allclose(list(fit.interval(0.9).values()), peer.conf_int(0.1))
    assert_allclose(list(fit.interval(0.9, "profile").values()), peer.conf_int(0.1), rtol=1e-5)
    assert_allclose(fit.with_covariance("sandwich").covariance, peer.cov_HC0)
    assert (fit.dof, fit.chi2, fit.loglik) == pytest.approx((peer.df_resid, peer.ssr, peer.llf))
    # The noise level counts as a parameter, as in R; statsmodels leaves it out.
    assert (fit.aic, fit.bic) == pytest.approx((peer.aic + 2, peer.bic + np.log(X.size)))
    new = peer.get_prediction(np.array([[1, 5.0], [1, 6.0]]), weights=2.0)
    for interval in "confidence", "prediction":
        band = fit.predict({x: [5, 6], s: [2, 2]}, interval)
        assert_allclose(np.column_stack(band[1:]), new.conf_int(obs=interval == "prediction"))


def test_a_weight_of_zero_is_no_observation(decay):
    masked = LINE.solve([0, 0], {**decay, s: 1.0 * (X < 3)})
    dropped = LINE.solve([0, 0], {x: X[X < 3], y: decay[y][X < 3], s: 1})
    assert_allclose([*errors(masked), masked.dof, masked.bic], [*errors(dropped), dropped.dof, dropped.bic])


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
def test_likelihoods_agree_with_statsmodels(family, rng):
    eta = 1 - 0.5 * X
    if family == "poisson":
        problem, observed = COUNTS, rng.poisson(np.exp(eta + 1))
        model = sm.GLM(observed, DESIGN, sm.families.Poisson())
    elif family == "binomial":
        problem = so.Prediction(so.sigmoid(a + k * x), [a, k], so.Binomial(y, n))
        observed = rng.binomial(8, 1 / (1 + np.exp(-eta)))
        model = sm.GLM(np.column_stack([observed, 8 - observed]), DESIGN, sm.families.Binomial())
    else:
        problem, observed = (
            so.Prediction(sp.exp(a + k * x), [a, k], so.Gamma(y, n)),
            rng.gamma(8, np.exp(eta) / 8),
        )
        model = sm.GLM(observed, DESIGN, sm.families.Gamma(sm.families.links.Log()))
    scale = 1 / 8 if family == "gamma" else 1.0
    fit, peer = problem.solve([0, 0], {x: X, y: observed, n: 8}), model.fit(scale=scale, tol=1e-13)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-6)
    assert (fit.loglik, fit.aic, fit.chi2) == pytest.approx((peer.llf, peer.aic, peer.pearson_chi2 / scale))
    assert_allclose(
        errors(fit.with_covariance("sandwich")), model.fit(cov_type="HC0", tol=1e-13).bse, rtol=1e-5
    )
    band = fit.predict(interval="confidence")
    assert_allclose(np.column_stack(band[1:]), peer.get_prediction(which="mean").conf_int(), rtol=1e-6)


def test_a_new_binomial_count_is_predicted_up_to_saturation():
    problem = so.Prediction(so.sigmoid(a + k * x), [a, k], so.Binomial(y, n))
    fit = problem.solve([0, 0], {x: [-1, 1, 2], y: [2e5, 8e5, 0], n: [1e6, 1e6, 0]})
    assert fit.observations == 2
    band = fit.predict({x: [-900, 0, 900], n: 20}, "prediction")
    assert_allclose(20 * np.transpose(band[1:]), [(0, 0), stats.binom.interval(0.95, 20, 0.5), (20, 20)])


def test_a_robust_loss_has_sandwich_errors(decay):
    decay[y][::7] += 2
    fit = ROBUST.solve([0, 0], decay)
    residuals = DESIGN @ fit.x - decay[y]
    inside, scores = DESIGN[abs(residuals) <= 0.5], DESIGN * residuals.clip(-0.5, 0.5)[:, None]
    bread = np.linalg.inv(inside.T @ inside)
    assert_allclose(fit.covariance, bread @ scores.T @ scores @ bread)
    assert_allclose(fit.predict(), DESIGN @ fit.x)
    assert "Sandwich" in str(fit) and fit.chi2 == pytest.approx(residuals @ residuals)
    with pytest.raises(so.ModelError, match="not a likelihood"):
        _ = fit.aic


@pytest.mark.parametrize(("problem", "origin"), [(LINE, 1.7e9), (ROBUST, 1e6), (COUNTS, 1e7)])
@pytest.mark.parametrize("kind", ["sandwich", "hessian"])
def test_a_distant_origin_leaves_the_error_of_a_slope(problem, origin, kind, rng):
    data = {y: rng.poisson(np.exp(1 - X / 4)) + rng.uniform(0, 0.5, X.size), s: 1}
    near, far = (problem.solve([0, 0], {**data, x: X + shift}).with_covariance(kind) for shift in (0, origin))
    assert far.stderr[k] == pytest.approx(near.stderr[k], rel=1e-5) and not far.undetermined


def test_a_robust_fit_sees_through_redundant_parameters(decay):
    plain = ROBUST.solve([0, 0], decay)
    fit = so.Residuals(a + k * c * x - y, [a, k, c], so.Huber(0.5)).solve([1, 1.5, -0.5], decay)
    assert (fit.undetermined, fit.dof) == (("k", "c"), plain.dof)
    assert (fit.stderr[a], fit.derived(k * c).stderr) == pytest.approx(tuple(errors(plain)), rel=1e-5)


def test_the_band_of_a_count_with_an_exposure_agrees_with_statsmodels(rng):
    counts = rng.poisson((1 + X) * np.exp(-X))
    fit = so.Prediction(n * sp.exp(a + k * x), [a, k], so.Poisson(y)).solve(
        [0, 0], {x: X, y: counts, n: 1 + X}
    )
    peer = sm.GLM(counts, DESIGN, sm.families.Poisson(), exposure=1 + X).fit(tol=1e-13)
    ends = np.column_stack(fit.predict(interval="confidence")[1:])
    assert_allclose(ends, peer.get_prediction(DESIGN, exposure=1 + X, which="mean").conf_int(), rtol=1e-6)
    assert fit.predict({x: 1, n: 0}, "confidence") == (0, 0, 0)


def test_profiles_agree_with_minos(decay):
    fit = KNOWN.solve([1, 1, 0], decay)
    peer = Minuit(lambda p: np.sum(((curve(p) - decay[y]) / 0.2) ** 2), fit.x)
    peer.tol, peer.strategy = 1e-6, 2
    peer.migrad().minos(cl=0.95)
    ends = fit.x[:, None] + [(error.lower, error.upper) for error in peer.merrors.values()]
    assert_allclose(list(fit.interval(method="profile").values()), ends, rtol=2e-4)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(decay[y], curve(fit.x), 0.2).sum())


def test_profiles_with_an_estimated_noise_level_follow_the_f_test(decay):
    fit = DECAY.solve([1, 1, 0], decay)
    for end in fit.interval(0.99, "profile", k)[k]:
        rest = optimize.least_squares(lambda p, end=end: curve([p[0], end, p[1]]) - decay[y], [1, 1])
        assert (2 * rest.cost / fit.chi2 - 1) * fit.dof == pytest.approx(
            stats.f.ppf(0.99, 1, fit.dof), rel=1e-4
        )


def test_a_profile_stays_in_its_valley():
    """From a full step down in lrc1, the refit loses the slow exponential and settles higher."""
    case = reference.real("indometh")
    fit, (time, observed) = case.problem.solve(case.starts[0], case.data), case.data.values()
    low = fit.interval(method="profile", params="lrc1")["lrc1"][0]
    rises = (
        optimize.nnls(np.exp(-np.outer(time, [np.exp(low), slow])), observed)[1] ** 2 / fit.chi2 - 1
        for slow in np.linspace(0, 5, 501)
    )
    assert min(rises) * fit.dof == pytest.approx(stats.f.ppf(0.95, 1, fit.dof), rel=1e-3)


def test_a_profile_ends_at_a_bound_or_nowhere():
    saturation = so.Prediction(a * x / (k + x), [a, k], so.Gaussian(y, sigma=s))
    data = {x: [1, 2, 3, 4], y: [1.0, 1.9, 2.7, 3.4], s: 0.3}
    low, high = saturation.solve([10, 10], data, bounds={k: (0, None)}).interval(method="profile")[k]
    assert 0 < low < 10 and high == np.inf
    assert saturation.solve([10, 10], data, bounds={k: (0, 50)}).interval(method="profile")[k][1] == 50


def test_a_level_profile_does_not_end_where_exp_overflows():
    times = np.linspace(0, 4, 9)
    data = {x: times, y: 3 * np.exp(-4 * times) + np.random.default_rng(0).normal(0, 0.4, 9)}
    fit = so.Prediction(CURVE.subs(k, sp.exp(k)), [a, k, c], so.Gaussian(y)).solve([3, 1, 0], data)
    low, high = DECAY.solve([3, 3, 0], data).interval(method="profile")[k]
    assert high == np.inf and fit.interval(method="profile")[k] == pytest.approx((np.log(low), np.inf), 1e-4)


def test_intervals_cover_the_truth_as_often_as_they_claim(rng):
    truth, trials, hits = [3, 1.2, 0.5], 1000, np.zeros(5)
    for _ in range(trials):
        fit = DECAY.solve(truth, {x: X, y: curve(truth) + rng.normal(0, 0.1, X.size)})
        band = fit.predict({x: 0}, "prediction")
        counts = COUNTS.solve([0, 0], {x: X, y: rng.poisson(np.exp(5 - 0.5 * X))})
        claims = [
            (1.2, fit.interval()[k]),
            (1.2, fit.interval(method="profile", params=[k])[k]),
            (rng.normal(3.5, 0.1), band[1:]),
            (-0.5, counts.interval()[k]),
            (rng.poisson(np.exp(5.5)), counts.predict({x: -1}, "prediction")[1:]),
        ]
        hits += [low <= true <= high for true, (low, high) in claims]
    assert_allclose(hits / trials, 0.95, atol=0.022)


def test_fixed_and_bounded_parameters_get_no_error_bar(decay):
    fixed = DECAY.solve([1, 1, 0.1], decay, fixed=[c])
    bounded = DECAY.solve([1, 1, 0], decay, bounds={c: (None, 0.1)})
    free = jacobian(fixed.x)[:, :2]
    expected = np.linalg.inv(free.T @ free) * fixed.chi2 / (X.size - 2)
    assert_allclose(fixed.covariance, np.pad(expected, (0, 1)), rtol=1e-6)
    assert_allclose(errors(bounded), [*np.sqrt(expected.diagonal()), np.nan], rtol=1e-6)
    assert bounded.at_bound == ("c",) and bounded.dof == fixed.dof == X.size - 2
    low, high = bounded.interval(method="profile")[c]
    assert low < high == 0.1 and np.isnan(bounded.derived(a + c).stderr)


def test_no_error_bars_without_convergence_or_spare_observations(decay):
    assert np.isnan(errors(DECAY.solve([1, 1, 0], decay, max_iter=1, strict=False))).all()
    exact = LINE.solve([0, 0], {x: [0, 1], y: [1, 3], s: 1})
    assert np.isnan(errors(exact)).all() and "no degrees of freedom" in str(exact)


def test_sums_have_error_bars_only_where_their_scale_is_known(decay):
    prior = (k - 1) ** 2 / (2 * 0.1**2)
    fit = (KNOWN + so.Objective(prior, [k], likelihood=True)).solve([1, 1, 0], decay)
    information = jacobian(fit.x).T @ jacobian(fit.x) / 0.2**2 + np.diag([0, 100, 0])
    assert_allclose(fit.covariance, np.linalg.inv(information), rtol=1e-6)
    for problem, advice in (KNOWN, "likelihood=True"), (DECAY, "sigma="):
        fit = (problem + so.Objective(prior, [k])).solve([1, 1, 0], decay)
        with pytest.raises(so.ModelError, match=advice):
            _ = fit.stderr
        assert advice in str(fit)


@pytest.mark.parametrize("method", ["newton", "bfgs", "cg"])
def test_error_bars_do_not_depend_on_the_method(method, decay):
    assert_allclose(
        errors(DECAY.solve([2, 1, 0], decay, method=method)), errors(DECAY.solve([2, 1, 0], decay)), 1e-5
    )


def test_derived_quantities(decay):
    fit = DECAY.solve([1, 1, 0], decay)
    gradient = np.array([1 / fit[k], -fit[a] / fit[k] ** 2, 0])
    assert fit.derived(a / k) == pytest.approx(
        (fit[a] / fit[k], np.sqrt(gradient @ fit.covariance @ gradient))
    )
    assert np.isnan(fit.derived(sp.log(-a / k))).all()
    assert_allclose(fit.correlation * np.outer(errors(fit), errors(fit)), fit.covariance)


def test_refilling_a_buffer_changes_no_result(decay):
    fit, twin = (DECAY.solve([1, 1, 0], decay) for _ in range(2))
    report, expected = str(twin), twin.covariance
    decay[y] *= 2
    fit.x[:] = fit.covariance[:] = 0
    assert np.array_equal(fit.covariance, expected) and str(fit) == report
    for rereads in fit.predict, fit.plot, lambda: fit.interval(method="profile"):
        with pytest.raises(so.DataError, match="data has changed"):
            rereads()


@pytest.mark.parametrize(("problem", "method"), [(ROBUST, "auto"), (LINE, "newton"), (LINE, "lbfgs")])
def test_errors_can_be_read_after_a_loop_that_refills_one_buffer(problem, method, rng):
    samples, buffer, fits = 1 + X + rng.normal(0, 0.5, (3, X.size)), np.empty(X.size), []
    solver = type(problem.compile())(problem, method)  # A new one, whose first solve takes no shortcut
    for buffer[:] in samples:
        fits.append(solver.solve([0, 0], {x: X, y: buffer, s: 1}))
    for fit, sample in zip(fits, samples, strict=True):
        assert fit.stderr == solver.solve([0, 0], {x: X, y: sample, s: 1}).stderr


def test_a_pickled_result_leaves_its_data_behind(rng):
    many = np.linspace(0, 4, 50_000)
    fit = COUNTS.solve([0, 0], {x: many, y: rng.poisson(np.exp(1 - many))})
    assert len(pickled := pickle.dumps(fit)) < 20_000
    copy = pickle.loads(pickled)
    assert str(copy) == str(fit) and copy.predict({x: 1}, "confidence") == fit.predict({x: 1}, "confidence")
    with pytest.raises(so.DataError, match="leaves its data behind"):
        copy.interval(method="profile")


A, C = sp.IndexedBase("A"), sp.IndexedBase("C")
GLOBAL = so.Prediction(A[g] * sp.exp(-k * x) + C[g], [A, k, C], so.Gaussian(y))


def global_fit(rng, groups):
    labels, times = np.repeat(np.arange(groups), 6), np.tile(np.linspace(0, 3, 6), groups)
    data = {
        g: 1.0 * labels,
        x: times,
        y: (2 + labels % 3) * np.exp(-times) + rng.normal(0, 0.05, labels.size),
    }
    return GLOBAL.solve([np.ones(groups), 0.8, np.zeros(groups)], data), data


@pytest.mark.parametrize("groups", [4, 80])
def test_grouped_errors_equal_the_dense_ones(groups, rng):
    fit, refilled = global_fit(rng, groups)
    data = {symbol: column.copy() for symbol, column in refilled.items()}
    scatter, sandwich = fit.predict() - data[y], fit.with_covariance("sandwich").covariance
    refilled[y] *= 2
    member, fall = np.eye(groups)[data[g].astype(int)], np.exp(-fit[k] * data[x])
    design = np.column_stack([member * fall[:, None], -member @ fit[A] * data[x] * fall, member])
    bread, scores = np.linalg.inv(design.T @ design), design * scatter[:, None]
    expected = bread * fit.chi2 / (4 * groups - 1)
    assert_allclose(fit.covariance, expected, rtol=1e-6)
    assert_allclose(errors(fit) ** 2, expected.diagonal(), rtol=1e-6)
    assert_allclose(sandwich, bread @ scores.T @ scores @ bread, 1e-6, 1e-12)
    assert_allclose(fit.derived(GLOBAL.y, data).stderr ** 2, ((design @ expected) * design).sum(axis=1), 1e-6)
    assert fit.derived(A[1] - A[0]).stderr ** 2 == pytest.approx(
        expected[0, 0] + expected[1, 1] - 2 * expected[0, 1]
    )


def test_many_groups_need_no_square_matrix(rng):
    fit, data = global_fit(rng, 20_000)
    tracemalloc.start()
    assert np.isfinite(errors(fit)).all() and len(str(fit).splitlines()) < 30
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert np.isfinite(fit.predict(interval="confidence")).all()
    with pytest.raises(so.DataError, match="too large"):
        _ = fit.covariance
    data[g][0] = 1e9
    with pytest.raises(so.DataError, match="data has changed"):
        fit.predict()
