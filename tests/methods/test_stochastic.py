"""The stochastic methods: each step against NumPy, and whole runs against batch solves."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest
import reference
import sympy as sp
from scipy.special import expit

import symopt as so
from benchmarks.networks import classifier, error_rate, initial_weights
from symopt.methods import BY_NAME
from symopt.methods.stochastic import SGD, OnlineBFGS, OnlineLBFGS, SecondOrderSGD, Tonga

NAMES = ["sgd", "second_order_sgd", "online_bfgs", "online_lbfgs", "tonga"]
D = 50
a, k, c, t, y = sp.symbols("a k c t y")
w, x = sp.MatrixSymbol("w", D, 1), sp.MatrixSymbol("x", D, 1)
LOGISTIC = so.Prediction(so.sigmoid(so.dot(w, x)), [w], so.Bernoulli(y))
DECAY = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], so.Gaussian(y))
LINE = so.Residuals(a * t - y, [a])
# Two terms with rows of their own, and a penalty
JOINT = so.Residuals(a - t, [a]) + so.Residuals(a + c - y, [a, c]) + so.Objective(50 * c**2, [c])
NETWORK = classifier(256, 50, 10)


def logistic_data(rng, rows, span=1.0, scale=1.0):
    white, rotation = rng.standard_normal((rows, D)), np.linalg.qr(rng.standard_normal((D, D)))[0]
    labels = rng.random(rows) < expit(2 * white.sum(axis=1) / np.sqrt(D))
    return {x: scale * white * np.geomspace(1, span**-0.5, D) @ rotation, y: labels}


def decay_data(rng, rows=5000):
    times = rng.uniform(0, 5, rows)
    return {t: times, y: rng.normal(3 * np.exp(-1.3 * times) + 0.5, 0.1)}


def mean_gradient(point, batch):
    return (expit(batch[x] @ point) - batch[y]) @ batch[x] / len(batch[y])


def stream(method, rng, steps=12, rows=200):
    """Each step's minibatch, and its points before and after. States are pickled on the way."""
    solver, state, before = LOGISTIC.compile(method), {w: np.full(D, 0.05)}, np.full(D, 0.05)
    for _ in range(steps):
        batch = logistic_data(rng, rows)
        state = pickle.loads(pickle.dumps(solver.step(state, batch)))
        yield batch, before, state.x
        before = state.x


@pytest.mark.parametrize("momentum", [0, 0.7])
@pytest.mark.parametrize("average", [False, True])
def test_sgd_step(rng, momentum, average):
    velocity, iterates = 0, [np.full(D, 0.05)]
    method = SGD(0.3, decay=0.01, momentum=momentum, average=average)
    for n, (batch, _, after) in enumerate(stream(method, rng)):
        velocity = momentum * velocity + mean_gradient(iterates[-1], batch)
        iterates.append(iterates[-1] - 0.3 / (1 + 0.01 * 200 * n) * velocity)
        np.testing.assert_allclose(after, np.mean(iterates[1:], 0) if average else iterates[-1], atol=1e-13)


@pytest.mark.parametrize("rows", [1, 5, 300])
def test_sgd_step_of_layers(rng, rows):
    # One matrix is used twice, and another multiplies a parameter.
    tied, lone, inner = (sp.MatrixSymbol(name, 8, 8) for name in "ABC")
    v, inputs = sp.MatrixSymbol("v", 8, 1), sp.MatrixSymbol("u", 8, 1)
    hidden = (tied * (lone * inputs + inner * v).applyfunc(sp.tanh)).applyfunc(sp.tanh)
    problem = so.Prediction(so.dot(v, tied * hidden), [v, tied, lone, inner], so.Gaussian(y))
    batch, point = (
        {inputs: rng.standard_normal((rows, 8)), y: rng.standard_normal(rows)},
        rng.normal(0, 0.3, 200),
    )
    fit = problem.solve(point, batch, method=SGD(0.1, batch_size=rows, epochs=3))
    for _ in range(3):
        point = point - 0.1 * problem.bind(batch).gradient(point) / rows
    np.testing.assert_allclose(fit.x, point, atol=1e-13)


def test_second_order_step(rng):
    metrics = []
    for batch, before, after in stream(SecondOrderSGD(0.3), rng):
        p = expit(batch[x] @ before)
        metrics.append(batch[x].T * (p * (1 - p)) @ batch[x] / 200)
        running = np.average(metrics, axis=0, weights=np.arange(len(metrics)) + 1)
        direction = np.linalg.solve(running, mean_gradient(before, batch))
        np.testing.assert_allclose(before - after, 0.3 * direction, atol=1e-12)


def secant_update(inverse, s, change, weight):
    projector = np.eye(D) - np.outer(s, change) / (s @ change)
    return projector @ inverse @ projector.T + weight * np.outer(s, s) / (s @ change)


@pytest.mark.parametrize(
    "method", [OnlineBFGS(0.05, c=0.1, damping=0.2), OnlineLBFGS(0.05, memory=3, damping=0.2)]
)
def test_secant_steps(rng, method):
    pairs, dense = [], isinstance(method, OnlineBFGS)
    weight = method.c if dense else 1
    for batch, before, after in stream(method, rng):
        g, s = mean_gradient(before, batch), after - before
        if pairs:
            used = pairs if dense else pairs[-3:]
            scales = [step @ change / (change @ change) for step, change in used]
            inverse = np.eye(D) * (scales[0] if dense else np.mean(scales))
            for pair in used:
                inverse = secant_update(inverse, *pair, weight)
            np.testing.assert_allclose(s, -0.05 / weight * inverse @ g, atol=1e-7)
        else:
            np.testing.assert_allclose(s / np.linalg.norm(s), -g / np.linalg.norm(g), atol=1e-6)
            assert np.linalg.norm(s) < 1e-6
        pairs.append((s, mean_gradient(after, batch) - g + 0.2 * s))


def test_pairs_of_negative_curvature_are_skipped():
    solver = so.Objective(sp.cos(a) + sp.cos(c), [a, c]).compile(OnlineBFGS(0.1))
    state = solver.step(solver.step([0.1, 0.2]))
    assert state.memory["pairs"] == 0
    assert np.all(state.x > [0.1, 0.2])


class DenseTonga:
    def __init__(self, method, size):
        self.method, self.covariance, self.steps = method, np.zeros((size, size)), 0

    def direction(self, g):
        method = self.method
        self.covariance = method.gamma * self.covariance + np.outer(g, g)
        damping = method.damping * method.gamma ** (self.steps % method.refresh)
        found = np.linalg.solve(np.eye(g.size) + self.covariance / damping, g)
        self.steps += 1
        if self.steps % method.refresh == 0:
            values, vectors = np.linalg.eigh(self.covariance)
            top = vectors[:, -method.rank :]
            self.covariance = top * values[-method.rank :] @ top.T
        return found


@pytest.mark.parametrize(("rank", "refresh"), [(D, 4), (3, 5), (1, 1), (5, 10), (7, 2)])
def test_tonga_step(rng, rank, refresh):
    method = Tonga(0.7, rank=rank, refresh=refresh, gamma=0.9, damping=0.02)
    dense = DenseTonga(method, D)
    for batch, before, after in stream(method, rng, steps=32):
        np.testing.assert_allclose(
            before - after, 0.7 * dense.direction(mean_gradient(before, batch)), atol=1e-11
        )


@pytest.mark.parametrize("blocks", ["auto", None])
def test_tonga_blocks_are_units(rng, blocks):
    # The parameters are out of order, and v has the shape of a bias without being one.
    v, b, weights, inputs = (
        sp.MatrixSymbol(*spec) for spec in [("v", 11, 1), ("b", 11, 1), ("W", 11, 3), ("u", 3, 1)]
    )
    output = so.dot(v, (weights * inputs + b).applyfunc(sp.tanh)) + c
    problem = so.Prediction(output, [v, weights, c, b], so.Gaussian(y))
    units = [[*range(11 + 3 * i, 14 + 3 * i), 45 + i] for i in range(11)] + [[*range(11), 44]]
    method = Tonga(0.1, rank=2, refresh=4, damping=0.3, blocks=blocks)
    references = [(unit, DenseTonga(method, len(unit))) for unit in (units if blocks else [list(range(56))])]
    state = point = rng.normal(0, 0.5, 56)
    for _ in range(14):
        batch = {inputs: rng.standard_normal((5, 3)), y: rng.standard_normal(5)}
        g, state = problem.bind(batch).gradient(point) / 5, problem.compile(method).step(state, batch)
        for unit, dense in references:
            np.testing.assert_allclose((point - state.x)[unit], 0.1 * dense.direction(g[unit]), atol=1e-11)
        point = state.x


@pytest.mark.parametrize("name", NAMES)
def test_a_step_leaves_its_state_alone(rng, name):
    solver, batch = LOGISTIC.compile(name), logistic_data(rng, 200)
    state = solver.step(solver.step({w: np.zeros(D)}, batch), batch)
    assert np.array_equal(solver.step(state, batch).x, solver.step(state, batch).x)


@pytest.mark.parametrize("name", NAMES)
def test_streaming_with_defaults(rng, name):
    data, state = logistic_data(rng, 40_000, span=10), {w: np.zeros(D)}
    best = LOGISTIC.solve(state, data).value
    for rows in np.split(np.arange(40_000), 200):
        state = LOGISTIC.compile(name).step(state, {key: column[rows] for key, column in data.items()})
    assert LOGISTIC.bind(data).value(state.x) - best < 0.03 * 40_000


@pytest.mark.parametrize("name", NAMES[2:])
@pytest.mark.parametrize("rows", [2, 100])
def test_a_short_stream_of_small_minibatches(rng, name, rows):
    data, state = logistic_data(rng, 3000, span=10), {w: np.zeros(D)}
    best, solver = LOGISTIC.solve(state, data).value, LOGISTIC.compile(name)
    for first in range(0, 3000, rows):
        state = solver.step(state, {key: column[first : first + rows] for key, column in data.items()})
    assert LOGISTIC.bind(data).value(state.x) - best < 0.4 * (3000 * np.log(2) - best)


def test_a_long_stream_learns_an_ill_conditioned_metric(rng):
    data, state = logistic_data(rng, 10**5, span=1e4), {w: np.zeros(D)}
    best, solver = LOGISTIC.solve(state, data).value, LOGISTIC.compile("online_bfgs")
    for rows in np.split(np.arange(10**5), 1000):
        state = solver.step(state, {key: column[rows] for key, column in data.items()})
    assert LOGISTIC.bind(data).value(state.x) - best < 3e-3 * 10**5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("batch_size", [1, 2])
def test_defaults_with_tiny_minibatches(rng, name, batch_size):
    data, start = logistic_data(rng, 4000, span=10), {w: np.zeros(D)}
    fit = LOGISTIC.solve(start, data, method=BY_NAME[name](batch_size=batch_size))
    assert fit.value - LOGISTIC.solve(start, data).value < 0.01 * 4000


@pytest.mark.parametrize("method", [SGD(total_rows=500), OnlineBFGS(total_rows=500)])
def test_a_row_may_be_streamed_as_scalars(rng, method):
    solver, bare, listed = (LINE + so.Objective(a**2, [a])).compile(method), [0], [0]
    for time, value in rng.normal(1, 0.3, (40, 2)):
        bare, listed = solver.step(bare, {t: time, y: value}), solver.step(listed, {t: [time], y: [value]})
    np.testing.assert_allclose(bare.x, listed.x)


def line_stream(rng, state, steps, spread):
    """The largest stable rate falls as `spread` grows."""
    for _ in range(steps):
        times = rng.normal(0, spread, 40)
        state = LINE.compile("sgd").step(state, {t: times, y: rng.normal(2 * times, 0.1)})
    return state


def test_a_stream_that_soars_early_starts_again(rng):
    state = line_stream(rng, line_stream(rng, [0], 1, 1), 100, 5)
    assert state.iteration == 101
    assert state[a] == pytest.approx(2, abs=0.01)


def test_a_stream_that_soars_late_raises(rng):
    state = line_stream(rng, [0], 250, 1)
    with pytest.raises(so.ConvergenceError, match="smaller rate") as caught:
        line_stream(rng, state, 10, 30)
    assert np.isfinite(caught.value.result.value)


def test_a_bad_row_in_a_stream_is_not_blamed_on_the_rate(rng):
    solver = DECAY.compile(SGD(0.1))
    with pytest.raises(so.DataError, match="row 1"):
        solver.step(solver.step([1, 1, 0], decay_data(rng, 10)), {t: [1, -1e4], y: [1, 1]})


def test_a_good_start_is_still_improved(rng):
    data = decay_data(rng)
    best = DECAY.solve([1, 1, 0], data)
    start = best.x + np.sqrt(np.diag(best.covariance)) / 2
    fit = DECAY.solve(start, data, method=SecondOrderSGD(batch_size=3))
    assert fit.value - best.value < 0.05 * (DECAY.bind(data).value(start) - best.value)


@pytest.mark.parametrize("name", NAMES)
def test_defaults_with_a_weighty_term_of_two_rows(rng, name):
    data = {t: [-300, -310], y: rng.normal(4, 1, 3000)}
    best, fit = (JOINT.solve([0, 0], data, method=method) for method in ("lm", name))
    assert fit.value == pytest.approx(best.value, rel=1e-5)


def test_a_given_rate_is_used_as_it_is():
    state = JOINT.compile(SGD(5.0, decay=1.0, total_rows=400)).step([0, 1], {t: [1, 2, 3], y: [5]}, eta=0.1)
    np.testing.assert_allclose(state.x, [0.1 * (6 + 4) / 4, 1 - 0.1 * (-4 / 4 + 100 / 400)])


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_an_epoch_visits_every_row_once(rng, batch_size):
    data, eta = {t: rng.random(53), y: rng.random(20)[::-2]}, 1e-9
    fit = JOINT.solve([0, 1e-3], data, method=SGD(eta, batch_size=batch_size, epochs=1))
    steps = np.ceil(63 / batch_size)
    expected = JOINT.bind(data).gradient(np.array([0, 1e-3])) / 63
    np.testing.assert_allclose(([0, 1e-3] - fit.x) / (eta * steps), expected, rtol=1e-6)


def test_shuffling_is_seeded(rng):
    data = decay_data(rng)
    first, other = (DECAY.solve([1, 1, 0], data, method=SGD(seed=seed)) for seed in (1, 2))
    assert np.array_equal(first.x, DECAY.solve([1, 1, 0], data, method=SGD(seed=1), trace=True).x)
    assert not np.array_equal(first.x, other.x)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"bounds": {k: (0, 1)}}, {"fixed": [c]}], ids=str)
def test_defaults_on_a_curve(rng, name, options):
    data = decay_data(rng)
    best, fit = (DECAY.solve([1, 0.5, 0], data, method=method, **options) for method in ("lm", name))
    assert fit.value == pytest.approx(best.value, rel=0.02)
    assert fit.value == pytest.approx(DECAY.bind(data).value(fit.x), rel=1e-12)
    assert (fit.method, fit.status, fit.converged) == (name, "finished", False)
    assert fit.at_bound == best.at_bound
    assert fit[c] == 0 or "fixed" not in options


@pytest.mark.parametrize("name", NAMES)
def test_defaults_on_a_sum_with_missing_rows(rng, name):
    data = {t: np.append(rng.normal(1, 1, 3000), np.nan), y: rng.normal(4, 1, 500)}
    best, fit = (JOINT.solve([0, 0], data, method=method, missing="omit") for method in ("lm", name))
    assert fit.value == pytest.approx(best.value, rel=1e-3)


def test_converged_only_if_the_test_holds():
    rosenbrock = so.Objective(100 * (c - a**2) ** 2 + (1 - a) ** 2, [a, c])
    fit = rosenbrock.solve([-1.2, 1], method="second_order_sgd")
    assert fit.converged
    np.testing.assert_allclose(fit.x, 1)
    assert not rosenbrock.solve([-1.2, 1], method="sgd").converged


@pytest.mark.parametrize(
    ("span", "scale", "names", "excess"),
    [(1e4, 1, NAMES[1:3], 1e-4), (1e4, 100, NAMES[1:3], 1e-4), (10, 1, NAMES, 1e-2), (10, 100, NAMES, 1e-2)],
)
def test_defaults_on_logistic_regression(rng, span, scale, names, excess):
    data, start = logistic_data(rng, 10**5, span, scale), {w: np.zeros(D)}
    best = LOGISTIC.solve(start, data)
    for name in names:
        fit = LOGISTIC.solve(start, data, method=name)
        assert fit.iterations == 10
        assert (fit.value - best.value) / 10**5 < excess, name


def test_block_tonga_beats_sgd_on_usps():
    digits = reference.usps()
    data = {"x": digits["X_train"].reshape(-1, 256).astype(float), "y": digits["y_train"]}

    def train(method):
        fit = NETWORK.solve(initial_weights(NETWORK), data, method=method, trace=True, strict=False)
        reached = np.flatnonzero(fit.trace.value <= 0.01 * len(data["y"]))
        return fit, min(reached, default=np.inf)

    fit, epochs = train(Tonga(8, batch_size=128, damping=0.005, epochs=6))
    assert epochs <= 6
    assert error_rate(fit.params, digits["X_test"].reshape(-1, 256), digits["y_test"]) <= 0.075
    grid = [
        SGD(eta * size / 32, batch_size=size, epochs=9) for size in (8, 32, 128) for eta in (0.2, 0.4, 0.8)
    ]
    assert epochs <= 0.7 * min(10, *(train(method)[1] for method in grid))


def test_trace_callback_and_progress(rng, capsys):
    data, seen = decay_data(rng), []
    fit = DECAY.solve([1, 1, 0], data, method=SGD(epochs=4), trace=True, callback=seen.append, progress=True)
    assert [state.iteration for state in seen] == [1, 2, 3, 4]
    np.testing.assert_allclose(fit.trace.value, [DECAY.bind(data).value(point) for point in fit.trace.x])
    assert len(fit.trace.time) == 5
    assert np.all(np.diff(fit.trace.time) > 0)
    assert "4.0/4 epochs" in capsys.readouterr().err
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).x, fit.x)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_iter": 2}, "max_iter"),
        ({"max_time": 0.01}, "max_time"),
        ({"callback": lambda state: True}, "stopped"),
    ],
)
def test_a_run_that_is_cut_short_raises(rng, options, status):
    with pytest.raises(so.ConvergenceError) as caught:
        DECAY.solve([1, 1, 0], decay_data(rng), method=SGD(epochs=10**9), **options)
    assert caught.value.result.status == status


def test_ctrl_c(rng):
    data = decay_data(rng)
    DECAY.solve([1, 1, 0], data, method="sgd")
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        DECAY.solve([1, 1, 0], data, method=SGD(0.1, epochs=10**9))


def test_divergence_suggests_a_smaller_rate(rng):
    with pytest.raises(so.ConvergenceError, match="smaller rate"):
        DECAY.solve([1, 1, 0], decay_data(rng), method=SGD(50.0))
    with pytest.raises(so.ConvergenceError, match="smaller rate"):  # Its loss stays finite.
        LOGISTIC.solve({w: np.zeros(D)}, logistic_data(rng, 1000), method=SGD(1e4))
    with pytest.raises(so.ConvergenceError, match="smaller rate"):  # Its loss only about triples.
        LOGISTIC.solve({w: np.zeros(D)}, logistic_data(rng, 1000), method=SGD(40.0))
    with pytest.raises(so.ConvergenceError, match="smaller rate"):
        state = [0, 0]
        for _ in range(100):
            state = JOINT.compile("sgd").step(state, {t: [1.0], y: [2.0]}, eta=1e9)


@pytest.mark.parametrize("name", NAMES)
def test_a_bad_start_is_not_blamed_on_the_rate(rng, name):
    with pytest.raises(so.DataError):
        DECAY.solve([1, -1e3, 0], decay_data(rng), method=name)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (SGD, "eta", 0),
        (SGD, "batch_size", 0),
        (SGD, "epochs", 1.5),
        (SGD, "seed", -1),
        (SGD, "momentum", 1),
        (OnlineBFGS, "c", 0),
        (OnlineLBFGS, "damping", -1),
        (Tonga, "gamma", 1.1),
        (Tonga, "rank", 10**9),
        (Tonga, "blocks", "units"),
    ],
)
def test_bad_options_are_refused(method, option, value):
    with pytest.raises(so.ModelError, match=option):
        method(**{option: value})


def test_a_looser_test_gives_error_bars(rng):
    data = decay_data(rng)
    fit = DECAY.solve([1, 1, 0], data, method="second_order_sgd", tol=1e-3)
    assert fit.converged
    np.testing.assert_allclose(fit.covariance, DECAY.solve([1, 1, 0], data).covariance, rtol=0.01)


def test_many_fits_and_dask_arrays_are_refused(rng):
    import dask.array

    data = decay_data(rng)
    with pytest.raises(so.ModelError, match="batch method"):
        DECAY.solve_many([1, 1, 0], {**data, y: [data[y], data[y]]}, method="sgd")
    with pytest.raises(so.DataError, match="step"):
        DECAY.solve([1, 1, 0], {**data, y: dask.array.from_array(data[y])}, method="sgd")


def test_too_many_parameters_to_factorise():
    data = {"x": np.zeros((3, 256)), "y": [0, 1, 2]}
    with pytest.raises(so.ModelError, match="at most 2,000"):
        NETWORK.solve(initial_weights(NETWORK), data, method="second_order_sgd")


def test_source_holds_the_kernels_and_the_method():
    source = DECAY.compile("tonga").source
    assert "class Tonga" in source
    assert "class Sgd" not in source
    assert source.count("cdef struct Call") == 1
