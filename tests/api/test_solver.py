"""The options of `solve`, and running where users run."""

import inspect
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from models import COUNTS, CURVE, DECAY, METHODS, ROSENBROCK, a, c, decay_data, k, t, u, v, y
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares, minimize

import symopt as so
from symopt import methods
from symopt.build import cache
from symopt.runtime.machine import default_threads

DATA = decay_data()
LARGE = decay_data(300_001)
START = [1.0, 1.0, 0.0]
ENDLESS = methods.GradientDescent(1e-12)


def scipy_fit(**options):
    def residuals(x):
        return x[0] * np.exp(-x[1] * DATA[t]) + x[2] - DATA[y]

    return least_squares(residuals, [2, 1, 0.6], "cs", xtol=1e-15, ftol=1e-15, gtol=1e-15, **options).x


OTHERS = [
    methods.LevenbergMarquardt(scaling="identity"),
    methods.CovarianceNatural(1.0),
    methods.ConjugateGradient("fletcher_reeves"),
    methods.ConjugateGradient("hager_zhang"),
    methods.LBFGS(1),
    methods.Metric(lambda term: term.metric("natural") + sp.eye(3)),
]


@pytest.mark.parametrize("method", METHODS + OTHERS, ids=lambda m: getattr(m, "name", m))
class TestEveryMethod:
    def test_without_bounds(self, method):
        fit = DECAY.solve(START, DATA, method=method)
        assert_allclose(fit.x, scipy_fit(), rtol=1e-7)
        assert fit.value == pytest.approx(DECAY.bind(DATA).value(fit.x), rel=1e-12)

    @pytest.mark.parametrize("start", [[2, 1, 0.6], [2, 0.7, 0.9], [2.5, 2, 0.7]])
    def test_with_bounds(self, method, start):
        bounds = {a: (None, 2.5), k: (0.7, 2), c: (0.6, None)}
        fit = DECAY.solve(start, DATA, method=method, bounds=bounds, trace=True)
        assert_allclose(fit.x, scipy_fit(bounds=([-np.inf, 0.7, 0.6], [2.5, 2, np.inf])), rtol=1e-7)
        assert fit.at_bound == ("a",)
        assert np.all(fit.trace.x >= [-np.inf, 0.7, 0.6]) and np.all(fit.trace.x <= [2.5, 2, np.inf])

    def test_with_a_fixed_parameter(self, method):
        fit = DECAY.solve(START, DATA, method=method, fixed=[k])
        design = np.column_stack([np.exp(-DATA[t]), np.ones(len(DATA[t]))])
        assert fit[k] == 1
        assert_allclose([fit[a], fit[c]], np.linalg.lstsq(design, DATA[y])[0], rtol=1e-7)

    def test_with_everything_fixed(self, method):
        assert_array_equal(DECAY.solve(START, DATA, method=method, fixed=[a, k, c]).x, START)


@pytest.mark.parametrize("method", ["lm", "natural", "newton", "bfgs", "lbfgs", "cg"])
def test_random_boxes_end_where_the_optimality_conditions_hold(method, rng):
    bound = DECAY.bind(DATA)
    for _ in range(100):
        low, high = np.sort(rng.uniform([0.5, 0.1, -1], [5, 2, 2], (2, 3)), axis=0)
        start = np.clip(rng.uniform(low - 0.2, high + 0.2), low, high)
        bounds = dict(zip([a, k, c], zip(low, high, strict=True), strict=True))
        x = DECAY.solve(start, DATA, method=method, bounds=bounds).x
        assert_allclose(np.clip(x - bound.gradient(x), low, high), x, atol=1e-6)


def test_a_positive_parameter_stays_positive():
    offset = sp.Symbol("c", positive=True)
    problem = so.Prediction(CURVE.subs(c, offset), [a, k, offset], so.Gaussian(y))
    for _ in range(2):
        fit = problem.solve([1, 1, 1], decay_data(offset=-0.5))
        assert 0 < fit["c"] < 1e-100
        assert fit.at_bound == ("c",)


@pytest.mark.parametrize("loss", [so.Huber(0.03), so.SoftL1(0.03), so.Cauchy(0.03)], ids=repr)
def test_robust_losses_match_scipy(loss):
    name = {so.Huber: "huber", so.SoftL1: "soft_l1", so.Cauchy: "cauchy"}[type(loss)]
    fit = so.Residuals(CURVE - y, [a, k, c], loss).solve(START, DATA)
    assert_allclose(fit.x, scipy_fit(loss=name, f_scale=0.03), rtol=1e-6)


def test_auto_chooses_by_form():
    assert DECAY.solve(START, DATA).method == COUNTS.solve([1, 1, 1], DATA).method == "lm"
    assert ROSENBROCK.solve([-1.2, 1]).method == "newton"


def test_a_method_that_cannot_apply_names_one_that_can():
    for method in ("gauss_newton", "lm", "natural", "outer_product", "covariance_natural"):
        with pytest.raises(so.ModelError, match='"newton" or "bfgs"'):
            ROSENBROCK.solve([0, 0], method=method)


def test_a_method_compiles_only_what_it_needs():
    problem = so.Prediction(CURVE, [a, k, c], so.Gaussian(y))
    problem.solve(START, DATA)
    assert list(problem.model._addresses) == ["natural"]


def test_max_iter():
    with pytest.raises(so.ConvergenceError, match="limit of 3 iterations") as caught:
        ROSENBROCK.solve([-1.2, 1], max_iter=3)
    fit = ROSENBROCK.solve([-1.2, 1], max_iter=3, strict=False)
    assert (fit.status, fit.iterations, fit.converged) == ("max_iter", 3, False)
    assert_array_equal(caught.value.result.x, fit.x)
    assert_array_equal(ROSENBROCK.solve([-1.2, 1], max_iter=0, strict=False).x, [-1.2, 1])
    assert ROSENBROCK.solve([1, 1], max_iter=0).converged


def test_max_time():
    DECAY.solve(START, DATA, method=ENDLESS, max_iter=1, strict=False)
    fit = DECAY.solve(START, LARGE, method=ENDLESS, max_time=0.02, strict=False)
    assert fit.status == "max_time"
    assert np.isfinite(fit.value)


def test_a_looser_tolerance_takes_fewer_passes():
    loose, tight = (DECAY.solve(START, DATA, tol=tol) for tol in (1e-3, 1e-12))
    assert loose.evaluations < tight.evaluations
    assert_allclose(loose.x, tight.x, rtol=1e-3)
    assert loose.value == pytest.approx(DECAY.bind(DATA).value(loose.x), rel=1e-12)


@pytest.mark.parametrize("method", ["lm", "bfgs"])
def test_callback_and_trace_see_every_iteration(method):
    seen = []
    fit = DECAY.solve(START, DATA, method=method, callback=seen.append, trace=True)
    assert [state.iteration for state in seen] == list(range(1, fit.iterations + 1))
    assert_array_equal(fit.trace.x, [START, *(state.x for state in seen)])
    assert seen[-1][k] == fit[k]
    assert_allclose(fit.trace.value, list(map(DECAY.bind(DATA).value, fit.trace.x)), rtol=1e-11)
    assert_array_equal(fit.x, DECAY.solve(START, DATA, method=method).x)


def test_a_callback_can_stop_raise_and_solve():
    fit = DECAY.solve(START, DATA, callback=lambda state: state.iteration == 2, strict=False)
    assert (fit.status, fit.iterations) == ("stopped", 2)
    with pytest.raises(ZeroDivisionError):
        DECAY.solve(START, DATA, callback=lambda state: 1 / 0)
    nested = DECAY.solve(START, DATA, callback=lambda state: DECAY.solve([5, 2, 1], decay_data(9)))
    assert_array_equal(nested.x, DECAY.solve(START, DATA).x)


def test_progress_shows_a_bar(capsys):
    DECAY.solve(START, DATA, progress=True)
    assert "f = " in capsys.readouterr().err


@pytest.mark.parametrize(
    "option",
    [{"tol": -1}, {"tol": np.nan}, {"max_iter": 1.5}, {"max_time": "1"}, {"threads": 0}, {"callback": 3}],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(so.DataError, match=next(iter(option))):
        DECAY.solve(START, DATA, **option)


SPELLINGS = [
    ({a: 1, "k": 1.0, c: np.float64(0)}, {"t": DATA[t], y: DATA[y], "spare": None}, {}),
    (np.array([0.0, 1, 1])[::-1], {t: DATA[t][::-1], y: DATA[y][::-1]}, {}),
    ((1, 1, 0), {t: DATA[t].astype(">f8"), y: DATA[y].tolist()}, {}),
    (START, {t: DATA[t], y: np.ma.masked_less(DATA[y], 0.6)}, {"missing": "omit"}),
    (START, DATA, {"bounds": {c: (None, 0.2), "k": (0, 5)}, "fixed": [a]}),
    (START, DATA, {"bounds": {c: (0, 0)}}),
    (START, {t: DATA[t].astype("f4"), y: (20 * DATA[y]).astype(int)}, {}),
    (START, {t: DATA[t], y: 2}, {"fixed": "k"}),
]


@pytest.mark.parametrize(("start", "data", "options"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_repeated_solve_reads_its_inputs_as_the_first_did(start, data, options):
    """The first goes through the Python gate, and later ones may not."""
    solver = so.Solver(DECAY)
    first, second = (solver.solve(start, data, **options) for _ in range(2))
    assert_array_equal(first.x, second.x)
    assert (first.at_bound, first.value) == (second.at_bound, second.value)
    assert_array_equal(first.covariance, second.covariance)


BAD = [
    ([1, np.nan, 0], DATA, {}),
    ([1, 1], DATA, {}),
    ({a: 1, "a": 1, k: 1}, DATA, {}),
    ({a: 1, k: 1, u: 0}, DATA, {}),
    (START, {t: DATA[t]}, {}),
    (START, {**DATA, "t": DATA[t]}, {}),
    (START, {t: DATA[t], y: DATA[y][1:]}, {}),
    (START, {t: DATA[t], y: DATA[y][:1]}, {}),
    (START, {t: DATA[t][:0], y: DATA[y][:0]}, {}),
    (START, {t: DATA[t], y: np.append(DATA[y][1:], np.inf)}, {}),
    (START, {t: DATA[t], y: np.ma.masked_less(DATA[y], 0.6)}, {}),
    (START, None, {}),
    (START, {t: np.ones(10**6), y: np.append(np.ones(10**6 - 1), np.nan)}, {}),
    (START, DATA, {"bounds": {k: (2, 3)}}),
    (START, DATA, {"bounds": {k: (np.nan, 3)}}),
    (START, DATA, {"fixed": [u]}),
    (START, DATA, {"missing": "skip"}),
]


@pytest.mark.parametrize(("start", "data", "options"), BAD, ids=range(len(BAD)))
def test_a_repeated_solve_still_refuses_bad_input(start, data, options):
    DECAY.solve(START, DATA)
    with pytest.raises(so.DataError):
        DECAY.solve(start, data, **options)
    if not options:
        with pytest.raises(so.DataError):
            DECAY.compile().step(start, data)


def test_results_do_not_depend_on_the_threads():
    fits = [DECAY.solve(START, LARGE, threads=threads) for threads in (1, 2, 3, 8)]
    assert len({(fit.x.tobytes(), fit.value) for fit in fits}) == 1
    residuals = fits[0][a] * np.exp(-fits[0][k] * LARGE[t]) + fits[0][c] - LARGE[y]
    assert fits[0].value == pytest.approx(residuals @ residuals / 2, rel=1e-12)


def test_an_ill_conditioned_fit_does_not_depend_on_the_threads():
    problem = so.Prediction(a + k * t + c * t**2, [a, k, c], so.Gaussian(y))
    data = {t: LARGE[t] + 3e3, y: LARGE[y]}
    one, many = (problem.solve([0, 0, 0], data, threads=threads) for threads in (1, 3))
    assert_array_equal(one.x, many.x)
    assert one[c] == pytest.approx(np.polyfit(LARGE[t], LARGE[y], 2)[0], rel=1e-7)


def test_default_threads_follow_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert default_threads() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "9999")
    assert 1 <= default_threads() <= os.cpu_count()


def test_python_threads_can_share_a_solver():
    sets = [decay_data(rows) for rows in range(2000, 2200)]
    alone = [DECAY.solve(START, data).x for data in sets]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda data: DECAY.solve(START, data).x, sets)), alone)


def solve_large():
    return DECAY.solve(START, LARGE, threads=2).x


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_a_threaded_solve_can_solve():
    expected = solve_large()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(solve_large).get(timeout=60), expected)


@pytest.mark.parametrize("data", [DATA, LARGE], ids=["many passes", "long passes"])
def test_ctrl_c_interrupts_a_solve(data):
    DECAY.solve(START, data, method=ENDLESS, max_iter=1, strict=False)
    timer, began = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]), time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        DECAY.solve(START, data, method=ENDLESS, max_iter=10**12, max_time=60, threads=2)
    assert time.monotonic() - began < 60
    assert DECAY.solve(START, data).converged


def test_solvers_and_bound_problems_pickle():
    solver = pickle.loads(pickle.dumps(DECAY.compile(methods.LBFGS(3))))
    assert_array_equal(solver.solve(START, DATA).x, DECAY.solve(START, DATA, method=methods.LBFGS(3)).x)
    assert pickle.loads(pickle.dumps(DECAY.bind(DATA))).value(START) == DECAY.bind(DATA).value(START)


def test_the_source_is_one_module_with_only_its_method():
    source = DECAY.compile("lm").source
    assert "lm_step" in source and "bfgs" not in source
    module = cache.load(source, lambda: source)
    assert "natural" in module.kernels and module.Workspace


def test_bound_functions_serve_as_scipys_callbacks():
    bound = DECAY.bind(DATA)
    assert_allclose(least_squares(bound.residuals, START, bound.jacobian).x, scipy_fit(), rtol=1e-6)
    for second in ({"hess": bound.hessian}, {"hessp": bound.hvp}):
        found = minimize(bound.value, [2, 1, 0], jac=bound.gradient, method="trust-ncg", tol=1e-7, **second)
        assert_allclose(found.x, scipy_fit(), rtol=1e-6)


def test_bound_functions_on_many_rows():
    bound, fall = DECAY.bind(LARGE), np.exp(-LARGE[t])
    jacobian = np.column_stack([fall, -LARGE[t] * fall, np.ones_like(fall)])
    assert_allclose(bound.residuals(START), fall - LARGE[y], atol=1e-14)
    assert_allclose(bound.jacobian({a: 1, k: 1, c: 0}), jacobian, atol=1e-14)
    assert_allclose(bound.metric("gauss_newton", START), jacobian.T @ jacobian, rtol=1e-11)


def test_bound_functions_refuse_what_does_not_fit():
    with pytest.raises(so.DataError, match="3 are needed"):
        DECAY.bind(DATA).value(np.zeros(2))
    with pytest.raises(so.ModelError, match="no residuals"):
        ROSENBROCK.bind().jacobian({u: 0, v: 0})


def test_a_solver_shows_only_what_the_manual_names():
    public = {name for name in dir(DECAY.compile()) if not name.startswith("_")}
    assert public == {"export", "method", "problem", "solve", "solve_many", "source", "step"}


@pytest.mark.parametrize("verb", ["solve", "solve_many"])
def test_a_problem_spells_out_the_solvers_options(verb):
    own = dict(inspect.signature(getattr(so.Problem, verb)).parameters)
    assert own.pop("method").default == "auto"
    assert own == dict(inspect.signature(getattr(so.Solver, verb)).parameters)


def test_solve_says_what_it_returns():
    assert inspect.signature(so.Problem.solve).return_annotation is so.Result
