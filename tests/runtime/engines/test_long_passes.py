"""`max_time` and Ctrl-C act within a pass. Some here would take hours, and hang if they do not."""

import signal
import threading

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symopt as so

a, t, y = sp.symbols("a t y")
i, j, m, n = sp.symbols("i j m n", integer=True)
SERIES = so.Residuals(sp.Sum(sp.sin(a * t * i), (i, 1, n)) - y, [a])
PAIRS = so.Objective(sp.Sum(sp.cos(a * i + j), (j, 1, m), (i, 1, n)), [a])


def series_data(rows, terms):
    return {t: np.linspace(0.1, 1, rows), y: np.ones(rows), n: terms}


CASES = {
    "one thread": (SERIES, series_data(4, 3), series_data(250, 10**7)),
    "threads": (SERIES, series_data(4, 3), series_data(100_000, 10**7)),
    "no rows": (PAIRS, {m: 3, n: 3}, {m: 10**7, n: 10**7}),
}


@pytest.fixture(params=CASES)
def case(request):
    problem, small, endless = CASES[request.param]
    before = problem.solve([1], small)
    problem.bind(small).gradient([1])
    yield problem, endless
    assert_array_equal(problem.solve([1], small).x, before.x)


def interrupt(run):
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        run()


def test_max_time_ends_the_first_pass(case):
    problem, endless = case
    fit = problem.solve([1], endless, max_time=0.01, threads=2, strict=False)
    assert (fit.status, fit.iterations, fit.x[0], np.isnan(fit.value)) == ("max_time", 0, 1, True)
    fits = problem.solve_many({a: [1, 2, 3]}, endless, max_time=0.01, threads=2, strict=False)
    assert list(fits.status) == ["max_time"] * 3
    assert_array_equal([fits[a], fits.value], [[1, 2, 3], [np.nan] * 3])


def test_ctrl_c_ends_a_pass(case):
    problem, endless = case
    interrupt(lambda: problem.solve([1], endless, threads=2))
    interrupt(lambda: problem.solve_many({a: [1, 2, 3]}, endless, threads=2))
    interrupt(lambda: problem.bind(endless).gradient([1]))


def test_ctrl_c_ends_a_minibatch():
    SERIES.solve([1], series_data(4, 3), method="sgd", max_iter=1, strict=False)
    interrupt(lambda: SERIES.solve([1], series_data(250, 10**7), method="sgd"))


@pytest.mark.parametrize("terms", [1, 1023, 1024, 1025, 5000])
def test_a_loop_in_strips_has_all_its_terms(terms):
    data = series_data(40, terms)
    expected = np.sin(0.7 * np.outer(data[t], np.arange(1, terms + 1))).sum(axis=1) - 1
    assert_allclose(SERIES.bind(data).residuals([0.7]), expected, atol=1e-9)


def test_only_kernels_that_may_be_long_hold_checks():
    def checks(model, params):
        return "must_stop(call" in so.Residuals(model - y, params).model.source(["gradient"])

    def layer(size):
        w, x, matrix = (
            sp.MatrixSymbol(*args) for args in [("w", size, 1), ("x", size, 1), ("W", size, size)]
        )
        return so.dot(w, (matrix * x).applyfunc(sp.tanh)), [w, matrix]

    assert not checks(sp.exp(-a * t), [a])
    assert not checks(*layer(10))
    assert checks(*layer(100))
    assert checks(sp.besselk(1, a * t), [a])
