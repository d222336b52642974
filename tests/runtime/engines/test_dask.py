"""Dask arrays give the results of the same data in memory."""

import os
import pickle
import signal

import numpy as np
import pytest
import sympy as sp

import symopt as so

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

a, k, c, t, y = sp.symbols("a k c t y")
CURVE = a * sp.exp(-k * t) + c
DECAY = so.Prediction(CURVE, [a, k, c], so.Gaussian(y))
COUNTS = so.Prediction(CURVE, [a, k, c], so.Poisson(y))
START = {a: 40, k: 1, c: 5}


def decays(*shape):
    times = np.linspace(0, 5, shape[-1])
    return times, np.random.default_rng(0).poisson(50 * np.exp(-1.3 * times) + 8, shape).astype(float)


def assert_close(found, expected):
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-7)
    np.testing.assert_allclose(found.covariance, expected.covariance, rtol=1e-5, atol=1e-12)
    assert found.dof == expected.dof


@pytest.mark.parametrize("chunks", [(2, 3, -1), (5, 7, 10)])
def test_batches_equal_those_in_memory(chunks):
    times, observed = decays(5, 7, 30)
    observed[1, 2, 3] = observed[4, 6] = np.nan
    rates, highs = np.linspace(0.8, 1.2, 7), np.linspace(1.25, 2, 5)[:, None]
    results = []
    for lazy in (lambda array, chunks: array), da.from_array:
        with pytest.warns(so.ConvergenceWarning, match="1 of 35") as caught:
            start, data = {**START, k: lazy(rates, 4)}, {t: lazy(times, 9), y: lazy(observed, chunks)}
            results.append(DECAY.solve_many(start, data, bounds={k: (0, highs)}, missing="omit"))
        assert len(caught) == 1
    for member in "x", "status", "covariance", "at_bound", "dof":
        np.testing.assert_array_equal(*(getattr(fits, member) for fits in results))
    assert results[0].best().value == results[1].best().value


@pytest.mark.parametrize("method", ["auto", "newton", "lbfgs", "newton_cg"])
def test_rows_equal_those_in_memory(method):
    times, observed = decays(1000)
    observed[100:400] = np.nan  # Among them a whole chunk
    problem, options = COUNTS, {"method": method, "missing": "omit", "bounds": {c: (0, 7.5)}}
    fit = problem.solve(START, {t: times, y: da.from_array(observed.astype("f4"), 150)}, **options)
    assert_close(fit, problem.solve(START, {t: times, y: observed}, **options))
    assert fit.at_bound == ("c",)
    assert pickle.loads(pickle.dumps(fit)).stderr[k] == fit.stderr[k]
    assert "converged" in str(fit).lower()


def test_a_term_without_rows_counts_once():
    problem = COUNTS + so.Objective((k - 1) ** 2 / 0.02, [k], likelihood=True)
    times, observed = decays(200)
    lazy = {t: da.from_array(times, 70), y: da.from_array(observed, 30)}
    assert_close(problem.solve(START, lazy), problem.solve(START, {t: times, y: observed}))


def test_ill_conditioned_rows_are_factored_chunk_by_chunk():
    times = np.linspace(3000, 3001, 300)
    problem = so.Prediction(a + k * t + c * t**2, [a, k, c], so.Gaussian(y))
    observed = np.random.default_rng(0).normal((times - 3000) ** 2, 0.01)
    fit = problem.solve([0, 0, 0], {t: times, y: da.from_array(observed, 64)})
    exact = np.polynomial.Polynomial.fit(times, observed, 2).convert().coef
    np.testing.assert_allclose(fit.x, exact, rtol=1e-6)


def test_groups_may_span_chunks():
    level, g = sp.IndexedBase("level"), sp.Symbol("g", integer=True)
    problem = so.Prediction(level[g] * sp.exp(-k * t), [level, k], so.Gaussian(y))
    times, observed = decays(1200)
    start, data = {level: np.full(120, 40.0), k: 1}, {t: times, y: observed, g: np.arange(1200) % 120}
    lazy = {name: da.from_array(column, 500) for name, column in data.items()}
    assert_close(problem.solve(start, lazy), problem.solve(start, data))


def test_errors_name_the_row_in_the_whole_data():
    times, observed = decays(100)
    with pytest.raises(so.DataError, match="not finite at the start in row 42"):
        COUNTS.solve({**START, c: -5}, {t: times, y: da.from_array(observed, 30)})
    with pytest.raises(so.DataError, match="t has 99 and y has 100"):
        COUNTS.solve(START, {t: times[1:], y: da.from_array(observed, 30)})
    observed[77] = -1
    with pytest.raises(so.DataError, match="in row 77"):
        COUNTS.solve(START, {t: times, y: da.from_array(observed, 30)})


def test_a_frame_whose_chunks_have_unknown_lengths():
    import dask.dataframe
    import pandas as pd

    frame = pd.DataFrame(dict(zip("ty", decays(300), strict=True)))
    lazy = dask.dataframe.from_pandas(frame, npartitions=4)
    assert_close(DECAY.solve(START, lazy[lazy.y > 6]), DECAY.solve(START, frame[frame.y > 6]))


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as local,
        distributed.Client(local) as client,
    ):
        yield client


def test_a_cluster_survives_losing_a_worker(cluster, tmp_path):
    times, observed = decays(40, 30)

    def die_once(block, block_id=None):
        if block_id[0] == 4 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    lazy = da.from_array(observed, (5, -1)).map_blocks(die_once, meta=observed)
    fits = DECAY.solve_many(START, {t: times, y: lazy})
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(fits.x, DECAY.solve_many(START, {t: times, y: observed}).x)

    def kill_a_worker_with_data(state):
        if state.iteration == 2:
            held = {address: len(keys) for address, keys in cluster.has_what().items()}
            killed.append(cluster.run(os.getpid)[max(held, key=held.get)])
            os.kill(killed[0], signal.SIGKILL)

    cluster.wait_for_workers(2)
    times, observed = decays(2000)
    killed, lazy = [], {t: da.from_array(times, 250), y: da.from_array(observed, 250)}
    fit = DECAY.solve(START, lazy, callback=kill_a_worker_with_data)
    assert killed
    assert_close(fit, DECAY.solve(START, {t: times, y: observed}))
    np.testing.assert_array_equal(fit.x, DECAY.solve(START, lazy).x)
