"""Problems, solvers and results in other processes and threads."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symopt as so
from symopt.runtime.machine import default_threads

a, k, c, t, y = sp.symbols("a k c t y")
DECAY = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], so.Gaussian(y))
START = [1, 1, 0]


def sample(seed, rows=200):
    times = np.linspace(0, 10, rows)
    return {t: times, y: 5 * np.exp(-0.7 * times) + 1 + np.random.default_rng(seed).normal(0, 0.05, rows)}


def fit_with(solver, seed, rows):
    return solver.solve(START, sample(seed, rows), threads=2)


def traced_fit(seed):
    return so.curve_fit(lambda x, a, k, c: a * np.exp(-k * x) + c, *sample(seed).values())[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["spawn", "fork"])
def test_workers_take_problems_and_solvers_and_return_results(kind):
    jobs = [(DECAY, 0, 200), (DECAY.compile("bfgs"), 1, 200), (DECAY.compile(), 2, 300_000)]
    expected = [fit_with(*job) for job in jobs]  # So that a fork follows a threaded solve.
    with ProcessPoolExecutor(2, multiprocessing.get_context(kind)) as pool:
        fits = list(pool.map(fit_with, *zip(*jobs, strict=True), timeout=120))
        failure = pool.submit(DECAY.solve, START, sample(0), max_iter=1).exception(timeout=120)
        np.testing.assert_array_equal(pool.submit(traced_fit, 0).result(timeout=120), traced_fit(0))
    for fit, own in zip(fits, expected, strict=True):
        np.testing.assert_array_equal(fit.x, own.x)
        np.testing.assert_array_equal(fit.covariance, own.covariance)
        assert str(fit) == str(own)
    assert isinstance(failure, so.ConvergenceError)
    assert failure.result.iterations == 1


def test_threads_share_a_solver_from_its_first_use():
    solver = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], so.Gaussian(y)).compile()
    sizes = [50, 200, 100_000] * 16
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(fit_with, [solver] * len(sizes), range(len(sizes)), sizes))
        traced = list(pool.map(traced_fit, range(32)))
    for seed, (fit, rows) in enumerate(zip(fits, sizes, strict=True)):
        np.testing.assert_array_equal(fit.x, fit_with(solver, seed, rows).x)
    np.testing.assert_array_equal(traced, [traced_fit(seed) for seed in range(32)])


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_default_threads_respect_affinity_and_the_environment(monkeypatch):
    allowed = os.sched_getaffinity(0)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert default_threads() == 1
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert default_threads() == len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert default_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_new_process_with_a_warm_cache_imports_nothing_heavy():
    heavy = {"Cython", "jinja2", "scipy", "setuptools", "symopt.build.building", "tqdm"}
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print(*sys.modules)"
    example = Path(__file__).absolute().parents[2] / "examples" / "fit_curve.py"
    for _ in ("perhaps cold", "warm"):
        printed = subprocess.check_output([sys.executable, "-c", script, example], text=True).split()
    assert "symopt.api.solver" in printed
    assert not heavy.intersection(printed)
