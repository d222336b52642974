"""Each fit of a batch against the single solve of the same inputs."""

import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import sympy as sp

import symopt as so

a, k, c, t, y, w = sp.symbols("a k c t y w")
CURVE = a * sp.exp(-k * t) + c
DECAY = so.Prediction(CURVE, [a, k, c], so.Gaussian(y))
COUNTS = so.Prediction(CURVE, [a, k, c], so.Poisson(y))
WEIGHTED = so.Prediction(CURVE, [a, k, c], so.Gaussian(y, weights=w))
ROBUST = so.Residuals(CURVE - y, [a, k, c], so.SoftL1(3))
WELLS = so.Objective((a**2 - 1) ** 2 + a / 4 + (k - a) ** 2, [a, k])
START = {a: 40, k: 1, c: 5}
TIMES = np.linspace(0, 5, 37)
pytestmark = pytest.mark.filterwarnings("error::symopt.ConvergenceWarning")


def counts(*shape):
    rng = np.random.default_rng(0)
    return rng.poisson(rng.uniform(40, 60, (*shape, 1)) * np.exp(-1.3 * TIMES) + 8).astype(float)


def assert_same(fits, index, single):
    np.testing.assert_array_equal(fits.x[index], single.x)
    for member in ("value", "status", "iterations", "evaluations", "at_bound", "undetermined", "dof"):
        assert getattr(fits, member)[index] == getattr(single, member), member
    for found in fits.at(index).stderr, {name: errors[index] for name, errors in fits.stderr.items()}:
        for name, error in single.stderr.items():
            np.testing.assert_allclose(found[name], error, rtol=1e-5)
    scale = np.nanmax(np.abs(np.where(np.isfinite(single.covariance), single.covariance, 0)))
    np.testing.assert_allclose(fits.covariance[index], single.covariance, rtol=1e-5, atol=1e-6 * scale)


@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "gd",
        "newton",
        "gauss_newton",
        "lm",
        "outer_product",
        "natural",
        "covariance_natural",
        "bfgs",
        "lbfgs",
        "cg",
        "newton_cg",
    ],
)
def test_every_method_equals_its_single_solve(method):
    observed = counts(2, 2)
    fits = COUNTS.solve_many(START, {t: TIMES, y: observed}, method=method)
    for index in np.ndindex(2, 2):
        single = COUNTS.solve(START, {t: TIMES, y: observed[index]}, method=method)
        assert fits.method == single.method
        assert_same(fits, index, single)


@pytest.mark.parametrize(
    "problem",
    [
        DECAY,
        ROBUST,
        so.Objective(CURVE - y * sp.log(CURVE), [a, k, c], likelihood=True),
        COUNTS + so.Objective((k - 1) ** 2 / 0.02, [k], likelihood=True),
    ],
    ids=["estimated noise", "sandwich", "observed information", "prior"],
)
def test_each_kind_of_covariance(problem):
    observed = counts(3)
    fits = problem.solve_many(START, {t: TIMES, y: observed})
    for i in range(3):
        assert_same(fits, i, problem.solve(START, {t: TIMES, y: observed[i]}))


def test_results_do_not_depend_on_threads_or_order():
    observed = counts(6000)
    observed[::7] = 8 + observed[::7] % 3  # Hard fits, whose leftovers must not reach the next.
    options = {"strict": False, "max_iter": 50}
    first = DECAY.solve_many(START, {t: TIMES, y: observed}, threads=1, **options)
    for threads, order in (2, slice(None)), (5, slice(None, None, -1)):
        other = DECAY.solve_many(START, {t: TIMES, y: observed[order]}, threads=threads, **options)
        for member in ("x", "value", "status", "evaluations", "covariance"):
            np.testing.assert_array_equal(getattr(other, member)[order], getattr(first, member))


def test_inputs_broadcast_and_are_never_squeezed():
    observed, weights, rates = counts(3, 1), np.array([[1.0], [4.0]]), np.array([0.8, 1.5])
    fits = WEIGHTED.solve_many({**START, k: rates}, {t: TIMES, y: observed, w: weights})
    assert fits.x.shape == (3, 2, 3)
    assert fits[k].shape == fits.params["k"].shape == fits.converged.shape == (3, 2)
    for i, j in np.ndindex(3, 2):
        data = {t: TIMES, y: observed[i, 0], w: weights[j, 0]}
        assert_same(fits, (i, j), WEIGHTED.solve({**START, k: rates[j]}, data))
    assert DECAY.solve_many(START, {t: TIMES, y: observed[:1]}).x.shape == (1, 1, 3)
    assert DECAY.solve_many(START, {t: TIMES, y: observed[0, 0]}).best().converged
    assert DECAY.solve_many(START, {t: TIMES, y: observed[:0, 0]}).stderr[k].shape == (0,)


def test_bounds_and_fixed_parameters_for_each_fit():
    observed, highs, lows = counts(3), np.array([1.05, 9.0, 1.0]), np.array([0.0, 0.0, 1.0])
    fits = DECAY.solve_many(
        START, {t: TIMES, y: observed}, bounds={k: (lows, highs), a: (0, None)}, fixed=[c]
    )
    assert list(fits.at_bound) == [("k",), (), ()]
    for i in range(3):
        bounds = {k: (lows[i], highs[i]), a: (0, None)}
        assert_same(fits, i, DECAY.solve(START, {t: TIMES, y: observed[i]}, bounds=bounds, fixed=[c]))


def test_undetermined_parameters_get_no_error_bar():
    observed = np.stack([counts(), 10 - counts() / 50, counts()])
    times = np.stack([TIMES, TIMES, 1.0 * (TIMES > 2)])  # Two distinct times cannot fix three parameters.
    fits = DECAY.solve_many(START, {t: times, y: observed}, bounds={a: (0, None)}, strict=False)
    assert np.isinf(fits.stderr[k][2])
    for i in np.flatnonzero(fits.converged):
        assert_same(fits, i, DECAY.solve(START, {t: times[i], y: observed[i]}, bounds={a: (0, None)}))


def test_missing_rows_and_zero_weights_are_each_fits_own():
    observed, times, weights = counts(4), TIMES.copy(), np.ones((4, TIMES.size))
    observed[0, 3:9] = observed[1, -1] = observed[3] = times[20] = np.nan
    weights[0, 5], weights[1, :4] = -1, 0  # The negative weight is in a row that is left out.
    with pytest.warns(so.ConvergenceWarning, match="1 of 4 fits failed: 1 invalid_data"):
        fits = WEIGHTED.solve_many(START, {t: times, y: observed, w: weights}, missing="omit")
    assert list(fits.observations[:3]) == [30, 31, 36]
    for i in range(3):
        assert_same(fits, i, WEIGHTED.solve(START, {t: times, y: observed[i], w: weights[i]}, missing="omit"))


def test_bad_fits_stop_no_others_and_warn_once():
    observed, heights = counts(6), np.full(6, 40.0)
    observed[1, 5], observed[2, 0], heights[3], heights[4] = np.nan, -1, np.nan, -100
    with pytest.warns(
        so.ConvergenceWarning, match=r"4 of 6 fits failed.*fit \[1\]: y is NaN.* row 5"
    ) as caught:
        fits = COUNTS.solve_many({**START, a: heights}, {t: TIMES, y: observed})
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert list(fits.status[1:5]) == ["invalid_data", "invalid_data", "invalid_start", "not_finite"]
    assert np.isnan(fits.x[1:5]).all()
    assert np.isnan(fits.stderr[a][1:5]).all()
    assert "start" in fits.message[3]
    assert_same(fits, 5, COUNTS.solve(START, {t: TIMES, y: observed[5]}))


def test_limits_and_the_last_state():
    data = {t: TIMES, y: counts(50)}
    fits = DECAY.solve_many(START, data, max_iter=1, strict=False)
    single = DECAY.solve(START, {t: TIMES, y: data[y][7]}, max_iter=1, strict=False)
    assert (fits.status[7], fits.message[7]) == ("max_iter", single.message)
    np.testing.assert_array_equal(fits.x[7], single.x)
    with pytest.warns(so.ConvergenceWarning, match="50 max_time"):
        late = DECAY.solve_many(START, data, max_time=0)
    with pytest.raises(so.ConvergenceError, match="No fit converged"):
        late.best()


@pytest.mark.parametrize(
    ("start", "changes", "options", "message"),
    [
        (START, {t: np.where(TIMES > 4.9, np.nan, TIMES)}, {}, "t is NaN or missing in row 36"),
        (START, {t: TIMES[:-1]}, {}, "t has 36 and y has 37"),
        (START, {t: np.ones(3)}, {}, r"one value for each fit has shape \(batch…, 1\)"),
        (START, {y: np.full((3, 37), "1")}, {}, "holds text"),
        ({**START, a: np.ones(4)}, {}, {}, r"the start of a has \(4,\) and the data for y has \(3,\)"),
        ({**START, a: np.ones(3), k: np.nan}, {}, {}, "The start of k is nan"),
        (np.ones((5, 3)), {}, {}, "map each parameter to an array over the batch"),
        ([[40, 1, 5]] * 3, {}, {}, "could be 3 starts"),
        (START, {}, {"bounds": {k: (2, None)}}, "below its lower bound 2"),
        (START, {}, {"missing": "drop"}, "missing must be"),
    ],
)
def test_faults_that_all_fits_share_raise(start, changes, options, message):
    with pytest.raises(so.DataError, match=message):
        DECAY.solve_many(start, {t: TIMES, y: counts(3), **changes}, **options)


def test_stochastic_methods_are_refused():
    with pytest.raises(so.ModelError, match="sgd is stochastic"):
        DECAY.solve_many(START, {t: TIMES, y: counts(3)}, method="sgd")


def test_any_dtype_layout_or_mask(tmp_path):
    observed = counts(4, 5)
    expected = DECAY.solve_many(START, {t: TIMES, y: observed}).x
    np.save(tmp_path / "frames.npy", np.moveaxis(observed, -1, 0).astype(np.uint16, order="C"))
    frames = np.moveaxis(np.load(tmp_path / "frames.npy", mmap_mode="r"), 0, -1)
    for given in frames, observed.astype(">f4"), np.asfortranarray(observed), observed.tolist():
        np.testing.assert_array_equal(DECAY.solve_many(START, {t: TIMES, y: given}).x, expected)
    masked = np.ma.masked_greater(observed.astype(int), 50)
    with_nan = np.where(masked.mask, np.nan, observed)
    first, second = (DECAY.solve_many(START, {t: TIMES, y: v}, missing="omit").x for v in (masked, with_nan))
    np.testing.assert_array_equal(first, second)


def test_input_is_converted_in_chunks():
    times = np.linspace(0, 5, 2000)
    observed = np.tile(np.random.default_rng(0).poisson(50 * np.exp(-times) + 8).astype(np.uint8), (4000, 1))
    DECAY.solve_many(START, {t: times, y: observed[:2]})
    tracemalloc.start()
    DECAY.solve_many(START, {t: times, y: observed}, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < observed.size * 8 / 5


def test_array_parameters_and_indices_for_each_fit():
    level, g = sp.IndexedBase("level"), sp.Symbol("g", integer=True)
    beta, x = sp.MatrixSymbol("beta", 2, 1), sp.MatrixSymbol("x", 2, 1)
    problem = so.Prediction(level[g] + so.dot(beta, x), [level, beta], so.Gaussian(y))
    rng = np.random.default_rng(1)
    for groups in 3, 70:  # The second has too many parameters for its matrices to be kept.
        labels = rng.permuted(np.tile(np.arange(4 * groups) % groups, (3, 1)), axis=1)
        data = {g: labels, x: rng.normal(size=(3, 4 * groups, 2)), y: rng.normal(size=4 * groups)}
        labels[1, 2] = groups
        start = {level: np.zeros(groups), beta: rng.normal(size=(3, 2))}
        with pytest.warns(so.ConvergenceWarning, match=f"g of level is {groups} in row 2"):
            fits = problem.solve_many(start, data)
        assert fits[level].shape == (3, groups)
        one = {g: labels[2], x: data[x][2], y: data[y]}
        assert_same(fits, 2, problem.solve({**start, beta: start[beta][2]}, one))
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(fits)).stderr[level], fits.stderr[level])
    start[level] = np.zeros(10**6)
    with pytest.raises(so.ModelError, match="GB.*stderr"):
        _ = problem.solve_many(start, one, max_iter=0, strict=False).covariance


def test_only_the_indices_in_a_fits_own_rows_count():
    level, g = sp.IndexedBase("level"), sp.Symbol("g", integer=True)
    beta, x = sp.MatrixSymbol("beta", 2, 1), sp.MatrixSymbol("x", 2, 1)
    problem = so.Prediction(level[g] + so.dot(beta, x), [level, beta], so.Gaussian(y))
    start, labels, observed = {level: [0, 0], beta: [0, 0]}, np.arange(37) % 2, counts(3)
    labels[5], observed[:2, 5] = 10**9, np.nan
    data = {x: np.c_[TIMES, TIMES**2], y: observed}
    fits = problem.solve_many(start, {**data, g: np.tile(labels, (3, 1))}, missing="omit", strict=False)
    assert list(fits.status) == ["converged", "converged", "invalid_data"]
    shared = problem.solve_many(start, {**data, g: labels, y: observed[:2]}, missing="omit")
    np.testing.assert_array_equal(shared.x, fits.x[:2])
    with pytest.raises(so.DataError, match="row 5"):
        problem.solve_many(start, {**data, g: labels}, missing="omit")


def test_complex_data_tables_and_terms_with_rows_of_their_own():
    table, g, z = sp.IndexedBase("table"), sp.Symbol("g", integer=True), sp.Symbol("z")
    problem = so.Prediction(a / (1 + sp.I * k * t), [a, k], so.Gaussian(z))
    problem += so.Prediction(a * table[g], [a], so.Gaussian(y))
    rng = np.random.default_rng(2)
    spectra = (2 / (1 + 0.7j * TIMES) + rng.normal(0, 0.01, (3, TIMES.size))).astype(np.complex64)
    spectra[1, 4] = np.nan
    tables, labels = rng.normal(size=(3, 5)), np.arange(9) % 5
    own = {z: spectra, table: tables, y: rng.normal(2 * tables[:, labels], 0.01)}
    fits = problem.solve_many([1, 1], {t: TIMES, g: labels, **own}, missing="omit")
    for i in range(3):
        data = {t: TIMES, g: labels, **{name: values[i] for name, values in own.items()}}
        assert_same(fits, i, problem.solve([1, 1], data, missing="omit"))


def test_best_of_many_starts():
    fits = WELLS.solve_many({a: np.array([[2.0, -2.0, 1.5], [1.0, 3.0, 2.0]]), k: 0})
    roots = np.sort(np.roots([4, 0, -4, 0.25]))
    assert fits.best()[a] == pytest.approx(roots[0])
    assert fits.best(axis=1)[a] == pytest.approx([roots[0], fits[a][1, fits.value[1].argmin()]])
    assert fits.best(axis=(0, -1))[a] == fits.best()[a]
    with pytest.raises(IndexError, match=r"\(2, 3\) has no fit \[2, 0\]"):
        fits.at(2, 0)
    with pytest.raises(so.ModelError, match="no error bars"):
        _ = fits.stderr


def test_refilling_the_bounds_changes_no_result():
    lows = np.array([1.0, 0.0])
    fits = DECAY.solve_many(START, {t: TIMES, y: counts(2)}, bounds={k: (lows, None)})
    lows[:] = 0
    assert_same(fits, 0, fits.at(0))
    assert fits.at(0).at_bound == ("k",)


def test_results_outlive_their_data():
    observed = counts(3)
    expected = ROBUST.solve_many(START, {t: TIMES, y: observed}).stderr[k]
    fits = ROBUST.solve_many(START, {t: TIMES, y: observed})
    assert fits.at(0).predict().shape == TIMES.shape
    observed[:] = np.nan
    for kept in fits, pickle.loads(pickle.dumps(fits)):
        np.testing.assert_array_equal(kept.stderr[k], expected)
        assert kept.best().value == fits.value.min()
    assert list(fits.to_frame()["k stderr"]) == list(expected)


def test_progress_bar(capsys):
    DECAY.solve_many(START, {t: TIMES, y: counts(20)})
    assert not capsys.readouterr().err
    DECAY.solve_many(START, {t: TIMES, y: counts(20)}, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_every_thread(threads):
    crawl = so.methods.GradientDescent(eta=1e-15)
    WELLS.solve_many({a: [2.0], k: 0}, method=crawl, max_iter=1, strict=False)
    before, timer = threading.active_count(), threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        WELLS.solve_many(
            {a: np.full(5000, 2.0), k: 0}, method=crawl, max_iter=10**12, max_time=60, threads=threads
        )
        time.sleep(1)
    timer.join()
    assert threading.active_count() == before
