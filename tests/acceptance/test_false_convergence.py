"""Starts and data on which a solver is easily fooled, against SciPy and closed forms."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.spatial.distance import pdist

import symopt as so

a, b, c, k, s, t, y = sp.symbols("a b c k s t y")


def noise(size, sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, size)


# A derivative that is only rounding error moves nothing.


def test_round_start_of_a_turned_gaussian():
    def spot(xy, height, x0, y0, sx, sy, angle, floor):
        u = (xy[0] - x0) * np.cos(angle) + (xy[1] - y0) * np.sin(angle)
        v = (xy[1] - y0) * np.cos(angle) - (xy[0] - x0) * np.sin(angle)
        return height * np.exp(-((u / sx) ** 2) / 2 - (v / sy) ** 2 / 2) + floor

    xy, truth = np.mgrid[:31, :31].reshape(2, -1).astype(float), [500, 15.3, 14.6, 3, 1.8, 0.5, 20]
    image = np.random.default_rng(0).poisson(spot(xy, *truth))
    best = optimize.curve_fit(spot, xy, image, truth)[0]
    found = so.curve_fit(spot, xy, image, [400, 15, 15, 2, 2, 0, 10])[0]
    np.testing.assert_allclose(spot(xy, *found), spot(xy, *best), rtol=1e-5)
    assert abs(found[5]) < 2 * np.pi


def test_polariser_from_equal_amplitudes():
    angles = np.linspace(0, np.pi, 60)
    power = 5 * np.cos(angles - 0.4) ** 2 + 2 * np.sin(angles - 0.4) ** 2
    problem = so.Prediction(a * sp.cos(t - c) ** 2 + b * sp.sin(t - c) ** 2, [a, b, c], so.Gaussian(y))
    fit = problem.solve([3, 3, 0], {t: angles, y: power})
    assert fit.chi2 < 1e-20 and abs(fit[c]) < 2 * np.pi


def test_quaternion_from_the_identity():
    q, point = sp.Quaternion(*sp.symbols("q0:4")), sp.Matrix(sp.symbols("X Y Z"))
    seen = q.to_rotation_matrix() * point + sp.Matrix([a, b, c])
    problem = so.Residuals([800 * seen[0] / seen[2] - s, 800 * seen[1] / seen[2] - y], [*q.args, a, b, c])
    points = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    turned = points @ np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]]) + [0.1, -0.2, 5]
    pixels = 800 * turned[:, :2] / turned[:, 2:] + noise((40, 2), 0.5)
    fit = problem.solve([1, 0, 0, 0, 0, 0, 4], dict(zip([*point, s, y], [*points.T, *pixels.T], strict=True)))
    assert fit.value < 15 and np.linalg.norm(fit.x[:4]) < 10 and "q0" in fit.undetermined


# A stationary point need not be a minimum.


def test_skew_normal_inflection():
    z = (t - a) / s
    problem = so.Objective(
        sp.log(s) + z**2 / 2 - sp.log(sp.erfc(-c * z / sp.sqrt(2))), [c, a, s], likelihood=True
    )
    sample = stats.skewnorm.rvs(4, size=200, random_state=np.random.default_rng(0))
    np.testing.assert_allclose(problem.solve([0, 1, 1], {t: sample}).x, stats.skewnorm.fit(sample), atol=1e-3)


def test_saddles_of_higher_order():
    assert not so.Objective((b - a**2) * (b - 2 * a**2), [a, b]).solve([0, 0], strict=False).converged
    quartic = so.Objective(a**4 + b**4 - 3 * a**2 * b**2 + (a**2 + b**2) ** 3, [a, b])
    assert quartic.solve([0, 0]).value == pytest.approx(-1 / 432)


@pytest.mark.parametrize(("quantile", "seed"), [(0.5, 59), (0.9, 5)])
def test_the_minimum_where_kinks_meet(quantile, seed):
    x = np.arange(1.0, 21)
    heights, eye = 1 + 2 * x + noise(20, 1, seed), np.eye(20)
    costs = np.r_[0, 0, np.full(20, quantile), np.full(20, 1 - quantile)]
    least = optimize.linprog(
        costs, A_eq=np.c_[x**0, x, eye, -eye], b_eq=heights, bounds=[(None, None)] * 2 + [(0, None)] * 40
    ).fun
    r = y - a - b * t
    problem = so.Objective(sp.Abs(r) / 2 + (quantile - 0.5) * r, [a, b])
    fit = problem.solve([0, 0], {t: x, y: heights})
    assert fit.value == pytest.approx(least, rel=1e-10)


# A minimum is recognised, and reached.


def test_scale_free_objective_has_not_diverged():
    w, m, C = sp.MatrixSymbol("w", 5, 1), sp.MatrixSymbol("m", 5, 1), sp.MatrixSymbol("C", 5, 5)
    factors, means = noise((5, 2), 0.1), np.linspace(0.05, 0.15, 5)
    covariance = factors @ factors.T + 0.03 * np.eye(5)
    sharpe = so.Objective(-so.dot(m, w) / sp.sqrt(so.dot(w, C * w)), [w])
    fit = sharpe.solve({w: np.full(5, 0.2)}, {C: covariance, m: means})
    assert fit.value == pytest.approx(-np.sqrt(means @ np.linalg.solve(covariance, means)))


def test_a_root_between_two_floats():
    rng = np.random.default_rng(0)
    anomaly, eccentricity = rng.uniform(0, 6.28, (20_000, 1)), rng.uniform(0, 0.99, (20_000, 1))
    kepler = so.Residuals(a - s * sp.sin(a) - t, [a])
    assert kepler.solve_many({a: anomaly[:, 0]}, {t: anomaly, s: eccentricity}, strict=False).converged.all()


def test_critical_exponent():
    def order(x, height, critical, power):
        return height * np.maximum(1 - x / critical, 0) ** power

    x = np.linspace(0, 10, 50)
    for seed in range(50):  # SciPy fits all
        found = so.curve_fit(order, x, order(x, 2, 6.3, 0.35) + noise(50, 0.03, seed), [1, 7, 0.5])[0]
        assert abs(found[1] - 6.3) < 0.3


def bump_hunt(seed):
    signal, background, mean, width, slope = params = sp.symbols("signal background mean width slope")
    density = signal * sp.exp(-(((t - mean) / width) ** 2) / 2) / (width * sp.sqrt(2 * sp.pi))
    density += background * sp.exp(-(t - 100) / slope) / slope / (1 - sp.exp(-60 / slope))
    problem = so.Objective(-sp.log(density), params, likelihood=True)
    problem += so.Objective(signal + background, [signal, background], likelihood=True)
    rng = np.random.default_rng(seed)
    masses = np.r_[stats.truncexpon(2.4, 100, 25).rvs(5000, random_state=rng), rng.normal(125, 1.8, 200)]
    bounds = {signal: (0, None), background: (0, None), width: (0.1, None)}
    return problem.solve([100, 4000, 124, 2, 20], {t: masses}, bounds=bounds, strict=False)


def test_first_newton_step_keeps_to_the_valley():
    fits = [bump_hunt(seed) for seed in range(1, 31)]  # MIGRAD and BFGS find the peak in all 30
    assert all(fit.converged and abs(fit["mean"] - 125) < 2 and fit["signal"] > 80 for fit in fits)


def test_a_power_law_crosses_an_exponent_of_zero():
    """The answer is by variable projection in mpmath."""
    x = np.array([0.00010851, 0.00021701, 0.00043403, 0.00086806, 0.00173611, 0.00347222])
    heights = [29.56241016, 29.82245508, 25.33930469, 19.97075977, 12.61276074, 7.12695312]
    found = so.curve_fit(lambda x, a, b, c: a + b * x**c, x, heights, [1, -1, -0.5])[0]
    assert_allclose(found, [40.1255605261, -282.943107779, 0.375550005455], rtol=1e-6)


WEIBULL = so.Objective(
    -sp.log(k / s * ((t - c) / s) ** (k - 1) * sp.exp(-(((t - c) / s) ** k))), [k, c, s], likelihood=True
)


def test_the_edge_of_a_support_does_not_hold_up_the_other_parameters():
    """The answer is by Nelder-Mead on SciPy's density."""
    sample = stats.weibull_min.rvs(7.5, 350, 150, 100, random_state=0)
    fit = WEIBULL.solve([1, 1, 1], {t: sample}, bounds=dict.fromkeys([k, c, s], (1, None)))
    assert_allclose(fit.x, [6.277553, 369.0749, 128.72605], rtol=1e-5)


def test_a_stop_at_the_edge_of_a_support_names_the_parameter_and_the_row():
    sample = stats.weibull_min.rvs(0.8, 5, 2, 40, random_state=0)
    for bounds in None, {k: (1, None)}:
        fit = WEIBULL.solve([1, 1, 1], {t: sample}, bounds=bounds, strict=False)
        assert fit.status == "edge"
        assert f"which c reached (c = {sample.min():.6g})" in fit.message
        assert f"row {sample.argmin()}:" in fit.message


@pytest.mark.parametrize("start", ["scattered", "lattice"])
def test_a_cluster_of_atoms_takes_no_more_passes_than_lbfgs_would(start, rng):
    atoms, (i, j) = sp.IndexedBase("atoms"), sp.symbols("i j", integer=True)
    squared = sum((atoms[i, axis] - atoms[j, axis]) ** 2 for axis in range(3))
    problem = so.Objective(4 * (squared**-6 - squared**-3), [atoms])
    pairs = dict(zip((i, j), np.triu_indices(38, 1), strict=True))
    lattice = 1.1 * np.indices((4, 4, 4)).reshape(3, -1).T[:38] + rng.normal(0, 0.1, (38, 3))
    x = lattice if start == "lattice" else rng.uniform(-1.9, 1.9, (38, 3))
    fit = problem.solve({atoms: x}, pairs)
    assert fit.evaluations < 2 * problem.solve({atoms: x}, pairs, method="lbfgs").evaluations

    def energy(flat):
        inverse = pdist(flat.reshape(-1, 3)) ** -6
        return 4 * (inverse * (inverse - 1)).sum()

    assert fit.value == pytest.approx(energy(fit.x), rel=1e-12)
    assert optimize.minimize(energy, fit.x + rng.normal(0, 1e-3, 114)).fun > fit.value - 1e-7


def test_a_robot_arm_with_a_spare_joint_reaches_its_target(rng):
    angles = [a, a + b, a + b + c]
    arm = so.Residuals([sum(map(sp.cos, angles)) - s, sum(map(sp.sin, angles)) - y], [a, b, c])
    for radius, bearing in rng.uniform([0.2, -3], [2.95, 3], (50, 2)):
        target = {s: radius * np.cos(bearing), y: radius * np.sin(bearing)}
        for start in [0, 0, 0], [0.1, 0.1, 0.1], [1, 1, 1]:
            assert arm.solve(start, target).value < 1e-25
    assert arm.solve([0.1, 0.1, 0.1], {s: 3, y: 4}).value == pytest.approx(2)


@pytest.mark.parametrize("method", ["lm", "newton", "bfgs"])
def test_redundancy_that_a_bound_ends_has_not_diverged(method):
    x = np.linspace(0, 1, 30)
    problem = so.Prediction(a * k * t + c, [a, k, c], so.Gaussian(y))
    fit = problem.solve([1, 0.5, 0], {t: x, y: 40 * x + noise(30, 0.1)}, bounds={k: (0, 1)}, method=method)
    assert fit[a] * fit[k] == pytest.approx(np.polyfit(x, 40 * x + noise(30, 0.1), 1)[0])


def test_a_limit_that_a_bound_cuts_off_is_a_minimum_on_that_bound():
    x = np.linspace(0, 5, 30)
    problem = so.Prediction(a * t / (k + t), [a, k], so.Gaussian(y))
    for most in 1e3, 1e9:
        fit = problem.solve([1, 1], {t: x, y: x + 0.01 * x**2}, bounds={k: (0, most)})
        assert fit.at_bound == ("k",) and fit[k] == most


@pytest.mark.parametrize("offset", [0, 2000])
@pytest.mark.parametrize("seed", range(5))
def test_least_absolute_deviations_agree_with_a_linear_programme(offset, seed):
    rng = np.random.default_rng(seed)
    columns = np.c_[np.ones(60), offset + rng.uniform(0, 20, 60), rng.normal(size=60)]
    heights, eye = columns @ [1, 2, 3] + rng.standard_t(2, 60), np.eye(60)
    limits = [(None, None)] * 3 + [(0, None)] * 120
    least = optimize.linprog(
        np.r_[0, 0, 0, np.ones(120)], A_eq=np.c_[columns, eye, -eye], b_eq=heights, bounds=limits
    )
    data = {t: columns[:, 1], s: columns[:, 2], y: heights}
    problem = so.Objective(abs(y - a - b * t - c * s), [a, b, c])
    fit = problem.solve([0, 0, 0], data)
    assert fit.value == pytest.approx(least.fun, rel=1e-9)
    assert problem.solve(fit.x, data).value == pytest.approx(least.fun, rel=1e-9)


def test_a_mixture_does_not_stop_with_a_weight_on_its_bound():
    sample = np.r_[noise(40, 0.7) - 1, noise(60, 1.2, 1) + 3]
    density = k * sp.exp(-((t - a) ** 2) / 2) + (1 - k) * sp.exp(-((t - b) ** 2) / 2)
    problem = so.Objective(-sp.log(density), [k, a, b], likelihood=True)
    best = problem.solve([0.4, -1, 3], {t: sample}).value
    assert problem.solve([1, 1, 1], {t: sample}, bounds={k: (0, 1)}).value == pytest.approx(best)


def test_rounding_excuses_no_fall_that_matters():
    """The position can take only every 256th whole number, and the best one lies between two."""
    problem = so.Prediction(a + (t - c), [c], so.Gaussian(y, sigma=1))
    fit = problem.solve([2.0**60], {t: np.full(10, 2.0**60), a: 0, y: 100 + noise(10, 1)}, strict=False)
    assert fit.status == "imprecise" and "Precision ran out" in fit.message


def test_messages_speak_of_the_problem_in_hand():
    fading = so.Objective(sp.exp(a), [a]).solve([1], strict=False)
    assert fading.status == "diverged" and "a = -" in fading.message and "classes" not in fading.message
    logistic = so.Prediction(so.sigmoid(a + b * t), [a, b], so.Bernoulli(y))
    assert "classes" in logistic.solve([0, 0], {t: [1, 2, 3, 4], y: [0, 0, 1, 1]}, strict=False).message
    plateau = so.Objective(-sp.exp(-((a - 50) ** 2)), [a]).solve([1], strict=False)
    assert plateau.status == "no_effect" and "does not respond to a" in plateau.message
    line = so.Prediction(a + b * t, [a, b], so.Gaussian(y)).solve([0, 0], {t: [1, 2, 3], y: [1, 3, 4]})
    assert f"tolerance of {1e-16 * line.value:.1e}" in line.message


@pytest.mark.parametrize("width", [0.003, 0.01, 3, 20])
def test_a_width_without_effect_is_not_taken_for_a_kink(width):
    x = np.linspace(0, 2, 20)
    problem = so.Prediction(sp.exp(-((t / s) ** 2)), [s], so.Gaussian(y))
    fit = problem.solve([width], {t: x, y: np.exp(-((x / 0.3) ** 2))}, strict=False)
    assert abs(fit[s]) == pytest.approx(0.3) if width > 0.003 else fit.status == "no_effect"


@pytest.mark.parametrize("method", ["newton", "bfgs"])
def test_an_inflection_far_from_zero_is_passed(method):
    fit = so.Objective((a - 100) ** 3 + (a - 100) ** 4 + b**2, [a, b]).solve([101, 1], method=method)
    assert fit.value == pytest.approx(-27 / 256)


def test_a_ring_of_minima_is_converged_where_it_runs_along_an_axis():
    fit = so.Objective((a**2 + b**2 - 1) ** 2, [a, b]).solve([0, 0])
    assert fit.value < 1e-25 and fit.undetermined


@pytest.mark.parametrize("floats", [-2, -1, 1, 2])
@pytest.mark.parametrize("method", ["lm", "newton"])
def test_a_start_beside_a_pole_is_no_perfect_fit(method, floats):
    x = np.linspace(1, 10, 10)
    problem = so.Prediction(a + b / (t - c), [a, b, c], so.Gaussian(y))
    start = [1, 1, 7 + floats * np.spacing(7.0)]
    fit = problem.solve(start, {t: x, y: 1 + 2 / (x + 1)}, method=method, strict=False)
    assert not fit.converged or fit.value < np.sum((2 / (x + 1)) ** 2)


def test_redundancy_whose_valley_ends_at_a_zero_amplitude_converges(rng):
    x = np.linspace(0, 1, 30)
    problem = so.Prediction(a * sp.exp(k + c * t), [a, k, c], so.Gaussian(y))
    for start in rng.uniform(0.2, 0.9, (10, 3)):
        assert problem.solve(start, {t: x, y: 1 + 5 * x + noise(30, 0.1)}).undetermined == ("a", "k")
