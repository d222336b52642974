"""Every method on array parameters, with dense, arrow-shaped and matrix-free metrics."""

import numpy as np
import pytest
import sympy as sp
from models import METHODS, c, t, y
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.special import expit

import symopt as so

height, rate, z = sp.IndexedBase("height"), sp.IndexedBase("rate"), sp.IndexedBase("z")
g, i, n = sp.symbols("g i n", integer=True)
GLOBAL = so.Prediction(height[g] * sp.exp(-rate[g] * t) + c, [height, c, rate], so.Gaussian(y))
EFFECTS = so.Prediction(so.sigmoid(height[g] + rate[g] * t + c), [height, rate, c], so.Bernoulli(y))
CHAIN = so.Objective(sp.Sum(100 * (z[i + 1] - z[i] ** 2) ** 2 + (1 - z[i]) ** 2, (i, 0, n - 2)), [z])


def curves(count, rng):
    groups, times = np.repeat(np.arange(count), 30), np.tile(np.linspace(0, 5, 30), count)
    signal = rng.uniform(2, 4, count)[groups] * np.exp(-rng.uniform(0.5, 1.5, count)[groups] * times) + 0.3
    return {g: groups, t: times, y: signal + rng.normal(0, 0.03, times.size)}


def ones(count):
    return {height: np.ones(count), rate: np.ones(count), c: 0}


def distance_to_minimum(problem, data, x, free=slice(None)):
    bound = problem.bind(data)
    hessian = bound.hessian(x)[free][:, free]
    assert np.linalg.eigvalsh(hessian)[0] > 0
    return np.abs(np.linalg.solve(hessian, bound.gradient(x)[free])).max()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [4, 60])
def test_a_global_fit(method, count, rng):
    data = curves(count, rng)
    assert distance_to_minimum(GLOBAL, data, GLOBAL.solve(ones(count), data, method=method).x) < 1e-7


@pytest.mark.parametrize("method", ["lm", "newton"])
def test_a_step_by_blocks_is_the_dense_step(method, rng):
    data, x = curves(30, rng), np.r_[np.ones(30), 0, np.ones(30)]
    bound = GLOBAL.bind(data)
    metric = bound.metric("natural", x) * (1 + 1e-3 * np.eye(61)) if method == "lm" else bound.hessian(x)
    expected = x - np.linalg.solve(metric, bound.gradient(x))
    assert_allclose(GLOBAL.compile(method).step(ones(30), data).x, expected, rtol=1e-8)


def test_many_groups_need_no_dense_matrix(rng):
    fit = GLOBAL.solve(ones(20_000), curves(20_000, rng))
    assert fit.evaluations < 15
    assert fit[c] == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("method", ["lm", "newton", "lbfgs"])
def test_groups_with_bounds_and_fixed_entries(method, rng):
    data = curves(60, rng)
    fit = GLOBAL.solve(ones(60), data, method=method, bounds={rate: (0.8, 1.2)}, fixed=["height[3]"])
    free = (fit.x != 0.8) & (fit.x != 1.2) & (np.arange(121) != 3)
    slopes = GLOBAL.bind(data).gradient(fit.x)
    assert fit[height][3] == 1 and len(fit.at_bound) > 10
    assert np.all(slopes[fit.x == 0.8] > 0) and np.all(slopes[fit.x == 1.2] < 0)
    assert distance_to_minimum(GLOBAL, data, fit.x, free) < 1e-7


@pytest.mark.parametrize("method", ["lm", "newton", "lbfgs"])
@pytest.mark.parametrize("count", [4, 60])
def test_a_group_without_rows_is_undetermined(method, count, rng):
    fit = GLOBAL.solve(ones(count + 1), curves(count, rng), method=method)
    assert fit.undetermined == (f"height[{count}]", f"rate[{count}]")


@pytest.mark.parametrize("method", ["lm", "newton", "lbfgs"])
@pytest.mark.parametrize("count", [4, 60])
def test_redundant_and_separated_groups(method, count, rng):
    groups = np.repeat(np.arange(count), 60)
    data = {g: groups, t: rng.normal(size=groups.size), y: rng.integers(0, 2, groups.size)}
    start = {height: np.zeros(count), rate: np.zeros(count), c: 0}
    fit = EFFECTS.solve(start, data, method=method)
    assert fit.undetermined == (*(f"height[{j}]" for j in range(count)), "c")
    data[y][groups == 2] = 1
    for fixed in ([c], []):
        fit = EFFECTS.solve(start, data, method=method, fixed=fixed, strict=False)
        assert fit.status == "diverged"
        assert "height[2]" in fit.undetermined


def regression(size):
    w, row = sp.MatrixSymbol("w", size, 1), sp.MatrixSymbol("row", size, 1)
    fit = so.Prediction(so.sigmoid(so.dot(w, row)), [w], so.Bernoulli(y))
    return fit + so.Objective(c * so.dot(w, w) / 2, [w])


@pytest.mark.parametrize(
    ("size", "method"),
    [(20, method) for method in METHODS]
    + [(450, method) for method in ("auto", "lbfgs")]
    + [(1100, method) for method in ("auto", "natural", "newton_cg", "lbfgs")],
)
def test_a_penalised_logistic_regression(size, method, rng):
    rows = rng.normal(size=(600, size))
    labels = rng.random(600) < expit(rows[:, 0])
    x = regression(size).solve(np.zeros(size), {"row": rows, y: labels, c: 5.0}, method=method).x
    assert_allclose(rows.T @ (labels - expit(rows @ x)), 5 * x, atol=1e-6)


def test_separation_is_seen_without_a_matrix(rng):
    data = {"row": rng.normal(size=(100, 1100)), y: rng.integers(0, 2, 100), c: 0.0}
    for method in ("lm", "lbfgs"):
        assert regression(1100).solve(np.zeros(1100), data, method=method, strict=False).status == "diverged"


@pytest.mark.parametrize("method", ["lm", "gauss_newton", "newton", "lbfgs"])
def test_nonnegative_least_squares(method, rng):
    w, row = sp.MatrixSymbol("w", 50, 1), sp.MatrixSymbol("row", 50, 1)
    rows = rng.random((80, 50)) + np.linspace(0, 3, 80)[:, None]
    observed = rows @ np.maximum(rng.normal(size=50), 0) + rng.normal(size=80)
    problem = so.Prediction(so.dot(w, row), [w], so.Gaussian(y))
    fit = problem.solve(np.zeros(50), {row: rows, y: observed}, method=method, bounds={w: (0, None)})
    assert_allclose(fit.x, lsq_linear(rows, observed, (0, np.inf), "bvls", tol=1e-14).x, atol=1e-7)


@pytest.mark.parametrize(
    ("size", "method"), [(30, "auto"), (30, "bfgs"), (300, "auto"), (300, "cg"), (300, "newton_cg")]
)
def test_chained_rosenbrock(size, method):
    fit = CHAIN.solve(np.zeros(size), {n: size}, method=method)
    assert_allclose(fit.x, 1, rtol=1e-8)
    assert fit.method == {"auto": "newton" if size == 30 else "lbfgs"}.get(method, method)


def test_a_saddle_is_left_without_a_matrix():
    wells = so.Objective(sp.Sum((z[i] ** 2 - 1) ** 2, (i, 0, n - 1)), [z])
    start = np.r_[np.full(297, 2.0), 0, 0, 0]
    assert_allclose(np.abs(wells.solve(start, {n: 300}).x), 1)


def test_conditioning_without_a_matrix():
    bowl = so.Objective(sp.Sum((1 + (i / n) ** 0.5) * z[i] ** 2 / 2, (i, 0, n)), [z])
    found = bowl.bind({n: 2500}).conditioning(np.ones(2501))
    assert_allclose([found.smallest, found.largest], [1, 2], rtol=1e-4)


@pytest.mark.parametrize("method", ["newton", "bfgs"])
def test_a_matrix_too_big_for_memory_is_refused(method):
    with pytest.raises(so.ModelError, match="GB.*lbfgs"):
        CHAIN.solve(np.zeros(2_000_000), {n: 2_000_000}, method=method)


def test_indices_that_change_after_bind_do_not_reach_a_kernel(rng):
    data = curves(4, rng)
    data[g] = data[g].astype(float)
    bound = GLOBAL.bind(data)
    before = bound.value(ones(4))
    data[g][:] = 1e9
    assert bound.value(ones(4)) == before


@pytest.mark.parametrize("offset", [1e6, 1.7e9])
def test_an_offset_in_grouped_data_is_not_taken_for_redundancy(offset, rng):
    lines = so.Prediction(height[g] + rate[g] * t, [height, rate], so.Gaussian(y))
    data, start = curves(30, rng), {height: np.zeros(30), rate: np.zeros(30)}
    fit = lines.solve(start, {**data, t: data[t] + offset}, strict=False)
    assert not fit.converged or fit.value == pytest.approx(lines.solve(start, data).value, rel=1e-4)
