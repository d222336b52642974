"""An honest status: what is and is not convergence, by every method."""

import numpy as np
import pytest
import sympy as sp
from models import CURVE, DECAY, METHODS, a, c, decay_data, k, t, u, v, y
from numpy.testing import assert_allclose

import symopt as so

BARE = ["newton", "bfgs", "lbfgs", "cg", "newton_cg", "gd"]
MAIN = ["lm", "natural", "newton", "bfgs", "lbfgs"]
DATA = decay_data()
ANSWER = DECAY.solve([1, 1, 0], DATA, tol=1e-15).x
PEAK = so.Prediction(a * sp.exp(-((t - c) ** 2) / (2 * k**2)), [a, c, k], so.Gaussian(y))
LOGISTIC = so.Prediction(so.sigmoid(u + v * t), [u, v], so.Bernoulli(y))
SPELLED_OUT = so.Objective(sp.log(1 + sp.exp(u + v * t)) - y * (u + v * t), [u, v])
SHIFTED = so.Objective(sp.cosh(u - t) + (v - (u - t)) ** 2 + y, [u, v])


@pytest.mark.parametrize("method", ["lm", "gauss_newton", "newton"])
@pytest.mark.parametrize(("height", "time"), [(1e-12, 1e-9), (1e15, 1e-9), (1e-40, 1e30), (1e60, 1e6)])
def test_units_do_not_matter(method, height, time):
    units = np.array([height, 1 / time, height])
    fit = DECAY.solve(units * [2, 1, 0], {t: DATA[t] * time, y: DATA[y] * height}, method=method)
    assert_allclose(fit.x / units, ANSWER, rtol=1e-7)
    assert not fit.undetermined


@pytest.mark.parametrize("method", MAIN)
def test_an_offset_in_a_parameter_does_not_matter(method):
    fit = DECAY.solve([2, 1, 1e9], {t: DATA[t], y: DATA[y] + 1e9}, method=method)
    assert_allclose(fit.x - [0, 0, 1e9], ANSWER, rtol=1e-5)


@pytest.mark.parametrize("method", MAIN)
def test_an_offset_that_cancels_digits_unseen_does_not_matter(method):
    problem = so.Residuals(sp.log(sp.exp(u / 1e9) + CURVE / 1e9) * 1e9 - u - y, [a, k, c])
    assert_allclose(problem.solve([2, 1, 0], {**DATA, u: 0.0}, method=method).x, ANSWER, rtol=1e-3)


@pytest.mark.parametrize("method", BARE)
@pytest.mark.parametrize(("centre", "constant"), [(0, 0), (0, -1), (0, 1e12), (1e8, 0), (1e8, -1e9)])
def test_offsets_and_zero_estimates_of_an_objective_do_not_matter(method, centre, constant):
    for start in ([centre + 2, 1], [centre, 0]):
        fit = SHIFTED.solve(start, {t: centre, y: constant}, method=method)
        assert_allclose(fit.x - [centre, 0], 0, atol=1e-7)
        assert not fit.undetermined


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_an_estimate_of_zero_converges(method, noise):
    data = decay_data(noise=noise)
    data[y] = data[y] - DECAY.solve([1, 1, 0], data, tol=1e-15)[c]
    fit = DECAY.solve([2, 1, 0], data, method=method)
    assert abs(fit[c]) < 1e-8
    assert not fit.undetermined


@pytest.mark.parametrize("method", BARE)
def test_a_minimum_without_curvature_converges(method):
    fit = so.Objective(u**4 + y * (v - t) ** 2, [u, v]).solve([1, 3], {y: 2, t: 0}, method=method)
    assert_allclose(fit.x, 0, atol=1e-6)


@pytest.mark.parametrize("method", MAIN)
@pytest.mark.parametrize("centre", [1.0, 630.0, 640.0])
def test_a_dead_start_is_not_convergence(method, centre):
    x = np.linspace(650, 662, 13)
    data = {t: x, y: 5 * np.exp(-((x - 656.3) ** 2) / 4) + 0.05 * np.sin(7 * x)}
    fit = PEAK.solve([1, centre, 1], data, method=method, strict=False)
    assert not fit.converged or fit[c] == pytest.approx(656.3, abs=0.1)
    if centre == 1:
        assert fit.status == "no_effect"
        assert "a, c and k" in fit.message
        assert not PEAK.solve([1, 1, 1], data, method=method, fixed=[k], strict=False).converged


@pytest.mark.parametrize("method", MAIN)
def test_a_start_that_hides_a_parameter_is_left(method):
    assert_allclose(DECAY.solve([0, 1, 0], DATA, method=method).x, ANSWER, rtol=1e-7)


@pytest.mark.parametrize("method", MAIN)
def test_a_rate_whose_amplitude_is_held_at_zero_is_undetermined(method):
    rising = {t: DATA[t], y: -DATA[y]}
    for options in ({"bounds": {a: (0, None)}}, {"fixed": [a]}):
        fit = DECAY.solve([0, 1, 0], rising, method=method, **options)
        assert fit.undetermined == ("k",)
        assert fit[c] == pytest.approx(rising[y].mean())


@pytest.mark.parametrize("method", BARE)
@pytest.mark.parametrize("start", [[1, 0], [0, 0]])
def test_a_saddle_is_left(method, start):
    fit = so.Objective(u**2 - v**2 + v**4 / 4, [u, v]).solve(start, method=method)
    assert fit.value == pytest.approx(-1)


@pytest.mark.parametrize("method", MAIN)
def test_a_saddle_of_least_squares_on_a_line_of_symmetry_is_left(method):
    x = np.linspace(-6, 6, 61)
    data = {t: x, y: np.exp(-((x - 3) ** 2) / 2) + np.exp(-((x + 3) ** 2) / 2)}
    fit = PEAK.solve([1, 0, 1], data, method=method, fixed=[k])
    assert abs(fit[c]) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("method", BARE)
@pytest.mark.parametrize("shape", range(5))
def test_an_objective_without_a_minimum_does_not_converge(method, shape):
    shapes = [u, u**3, -(u**2), sp.exp(u), 1 + 1 / (1 + u**2)]
    f = sp.Piecewise(*((form, sp.Eq(t, i)) for i, form in enumerate(shapes)), (0, True))
    assert not so.Objective(f + v**2, [u, v]).solve([1, 1], {t: shape}, method=method, strict=False).converged


SEPARATED = {
    "quasi": {t: [0, 0, 0, 0, 0, 1, 1, 1], y: [0, 1, 0, 1, 0, 1, 1, 1]},
    "oblique": {t: [1, 2, 3, 3, 3, 4, 5], y: [0, 0, 0, 1, 1, 1, 1]},
    "complete": {t: [1, 2, 3, 4, 5, 6], y: [0, 0, 0, 1, 1, 1]},
}


@pytest.mark.parametrize("kind", SEPARATED)
@pytest.mark.parametrize("tol", [None, 1e-4, 1e-15])
@pytest.mark.parametrize("method", MAIN)
def test_separation_is_not_convergence(kind, method, tol):
    for problem in [LOGISTIC] + [SPELLED_OUT] * (method in BARE):
        fit = problem.solve([0, 0], SEPARATED[kind], method=method, tol=tol, strict=False)
        assert fit.status == "diverged"
        assert "v" in fit.undetermined


@pytest.mark.parametrize("method", MAIN)
def test_a_limit_of_a_curve_is_not_convergence(method):
    """Saturation cannot fit data that curves upward: it can only approach a straight line."""
    problem = so.Prediction(a * t / (k + t), [a, k], so.Gaussian(y))
    data = {t: DATA[t], y: DATA[t] + 0.01 * DATA[t] ** 2}
    assert not problem.solve([1, 1], data, method=method, bounds={k: (0, None)}, strict=False).converged


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("slope", [a * k, a + k, a / k], ids=str)
def test_redundant_parameters_are_named(method, slope):
    fit = so.Prediction(slope * t + c, [a, k, c], so.Gaussian(y)).solve([1, 1.5, 0.5], DATA, method=method)
    assert fit.undetermined == ("a", "k")
    assert_allclose([float(slope.subs(fit.params)), fit[c]], np.polyfit(DATA[t], DATA[y], 1), rtol=1e-7)


@pytest.mark.parametrize("method", BARE)
def test_a_step_out_of_the_domain_is_rejected(method):
    problem = so.Objective(u - sp.log(u), [u])
    assert problem.solve([5], method=method)[u] == pytest.approx(1)
    with pytest.raises(so.DataError, match="log"):
        problem.solve([-1], method=method)


def test_a_parameter_behind_a_jump_must_be_fixed():
    problem = so.Prediction(a + k * sp.Heaviside(t - c), [a, k, c], so.Gaussian(y))
    assert problem.solve([0, 0, 2], DATA, fixed=[c]).converged
    with pytest.raises(so.ModelError, match="c only through a jump"):
        problem.solve([0, 0, 2], DATA)


def test_a_start_that_is_many_orders_too_large_is_not_mistaken_for_zero():
    fit = DECAY.solve([1, -20, 0], DATA, strict=False)
    assert not fit.converged or np.allclose(fit.x, ANSWER)


@pytest.mark.parametrize("method", MAIN)
@pytest.mark.parametrize(
    "curve", [a * sp.exp(-abs(t - c) * k), a + k * sp.Max(0, t - c)], ids=["cusp", "hinge"]
)
def test_a_minimum_on_a_kink_converges(curve, method, rng):
    problem, x = so.Prediction(curve, [a, k, c], so.Gaussian(y)), np.linspace(-5, 5, 21)
    truth, on_kinks = sp.lambdify(t, curve.subs({a: 4, k: 0.7, c: 0}))(x), 0
    for _ in range(40):
        data = {t: x, y: truth + rng.normal(0, 0.1, x.size)}
        fit, value = problem.solve([3, 1, 0.3], data, method=method), problem.bind(data).value
        assert min(value(fit.x + change) for change in rng.normal(0, 1e-5, (30, 3))) > fit.value
        on_kinks += abs(fit[c]) < 1e-12
    assert on_kinks


@pytest.mark.parametrize("method", ["newton", "bfgs", "lbfgs"])
def test_a_point_on_an_oblique_kink_is_not_taken_for_a_minimum(method):
    problem = so.Objective(5 * abs(u - t * v) + (u - 1) ** 2 + (v - 2) ** 2, [u, v])
    assert_allclose(problem.solve([3, -1], {t: 0}, method=method).x, [0, 2], atol=1e-8)
    fit = problem.solve([3, -1], {t: 1}, method=method, strict=False)
    assert not fit.converged or np.allclose(fit.x, 1.5)


def test_the_edge_of_a_likelihoods_domain_needs_a_bound():
    problem, data = so.Prediction(a + k * t, [a, k], so.Poisson(y)), {t: [0, 0, 1, 2, 3], y: [0, 0, 2, 3, 7]}
    assert problem.solve([1, 1], data, strict=False).status == "edge"
    fit = problem.solve([1, 1], data, bounds={a: (0, None)})
    assert (fit.at_bound, fit[k]) == (("a",), pytest.approx(2))


@pytest.mark.parametrize("method", MAIN)
def test_a_variance_that_collapses_is_not_convergence(method):
    problem = so.Prediction(a, [a, k], so.Gaussian(y, sigma=k))
    assert not problem.solve([0, 1], {y: [2, 2, 2]}, method=method, strict=False).converged


@pytest.mark.parametrize("height", [1e-150, 1e-170])
def test_squares_that_underflow_are_not_convergence(height):
    fit = DECAY.solve([height, 1e9, 0], {t: DATA[t] * 1e-9, y: DATA[y] * height}, strict=False)
    assert not fit.converged or fit[k] == pytest.approx(ANSWER[1] * 1e9)


@pytest.mark.parametrize("method", MAIN)
def test_a_limit_along_a_curved_valley_is_not_taken_for_redundancy(method):
    """The wing of a peak that grows ever taller and narrower is an inverse square."""
    problem = so.Prediction(a / (1 + ((t + 1) / k) ** 2), [a, k], so.Gaussian(y))
    data = {t: DATA[t], y: (DATA[t] + 1) ** -2.2}
    assert not problem.solve([1, 1], data, method=method, strict=False).converged


@pytest.mark.parametrize("slope", [a * k, a + k], ids=str)
def test_redundant_parameters_may_grow(slope):
    problem = so.Prediction(slope * t + c, [a, k, c], so.Gaussian(y))
    assert problem.solve([1, 1.5, 0.5], {t: DATA[t], y: -1e14 * DATA[y]}).undetermined == ("a", "k")


@pytest.mark.parametrize("seed", [4, 16])
def test_an_exponential_that_straightens_into_a_line_is_not_convergence(seed):
    times = np.linspace(0, 4, 9)
    data = {t: times, y: 3 * np.exp(-0.3 * times) + np.random.default_rng(seed).normal(0, 0.4, 9)}
    fit = DECAY.solve([3, 1, 0], data, strict=False)
    assert not fit.converged or fit[k] < -0.01


LINES = {
    "robust": so.Residuals(u + v * t - y, [u, v], so.Huber(0.5)),
    "counts": so.Prediction(sp.exp(u + v * t), [u, v], so.Poisson(y)),
    "penalised": so.Prediction(u + v * t, [u, v], so.Gaussian(y)) + so.Objective(v**2, [v]),
    "bare": so.Objective((u + v * t - y) ** 2, [u, v]),
}


@pytest.mark.parametrize("method", ["auto", "newton", "bfgs"])
@pytest.mark.parametrize("offset", [1e7, 1.7e9])
@pytest.mark.parametrize("line", LINES)
def test_an_offset_in_the_data_is_not_taken_for_redundancy(line, offset, method):
    """Without whitened rows, the normal equations leave only a few digits."""
    fit = LINES[line].solve([0, 0], {t: DATA[t] + offset, y: DATA[y]}, method=method)
    expected = LINES[line].solve([0, 0], DATA)[v]
    assert fit[v] == pytest.approx(expected, rel=1e-3 if line == "bare" else 1e-5)


def test_derivatives_that_underflow_are_not_convergence():
    fit = DECAY.solve([1e-100, 1e80, 0], {t: DATA[t] * 1e-80, y: DATA[y] * 1e-100}, strict=False)
    assert fit.status == "too_small"
