"""Stochastic methods.

The networks have one tanh layer and learn the USPS digits. SGD's grid is batch sizes 8, 32 and 128, each at
rates of 0.2, 0.4 and 0.8 per 32 rows. TONGA uses batch 128, η = 8 and λ = 0.005.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from symopt.methods import SGD, Stochastic, Tonga

from ..harness import Case, Row, Slow, compare, extra_memory, measure, size
from ..networks import classifier, digits, error_rate, initial_weights

GOAL = 0.01
RATE = 0.005
"""For each row of a minibatch, in the timed epochs."""


def tonga_against_sgd() -> Iterator[Row]:
    (pixels, labels), test = digits("usps")
    network = classifier(256, 50, 10)
    train = partial(network.solve, initial_weights(network), {"x": pixels, "y": labels}, strict=False)

    def to_goal(kind: Any) -> tuple[int, Stochastic] | None:
        reached = np.flatnonzero(train(method=kind(epochs=20), trace=True).trace.value <= GOAL * len(labels))
        return (int(reached[0]), kind(epochs=int(reached[0]))) if reached.size else None

    def seconds(method: Stochastic) -> float:
        return measure(partial(train, method=method)).seconds

    grid = [partial(SGD, eta * n / 32, batch_size=n) for n in (8, 32, 128) for eta in (0.2, 0.4, 0.8)]
    sgd = [found for found in map(to_goal, grid) if found]
    ours = to_goal(partial(Tonga, 8, batch_size=128, damping=0.005))
    if not (ours and sgd):
        raise ValueError(f"a method did not reach a loss of {GOAL} in 20 epochs")
    epochs, tonga = ours
    yield Row(epochs, unit="epochs", target=6)
    yield Row(
        epochs, "symopt's best SGD", min(n for n, _ in sgd), 1 / 0.7, unit="epochs", detail="against SGD"
    )
    yield Row(
        seconds(tonga), "symopt's best SGD", min(seconds(method) for _, method in sgd), 1, detail="time"
    )
    yield Row(100 * error_rate(train(method=tonga).params, *test), unit="%", target=7.5, detail="test error")


def epoch(batch: int) -> Iterator[Row]:
    from sklearn.neural_network import MLPClassifier

    from ..peers.jax_setup import jax, jitted, jnp

    pixels, labels = (part[: size(7264, 320)] for part in digits("usps")[0])  # Whole minibatches
    network = classifier(256, 100, 10)
    start, eta = initial_weights(network), RATE * batch
    method = SGD(eta, batch_size=batch, epochs=1)
    ours = measure(lambda: network.solve(start, {"x": pixels, "y": labels}, method=method).x)

    def loss(p: Any, x: Any, y: Any) -> Any:
        logits = jnp.tanh(x @ p["W"] + p["b"]) @ p["V"] + p["c"]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1).mean()

    def scanned(p: Any, x: Any, y: Any, order: Any) -> Any:
        def step(p: Any, rows: Any) -> Any:
            return jax.tree.map(
                lambda value, g: value - eta * g, p, jax.grad(loss)(p, x[rows], y[rows])
            ), None

        return jax.lax.scan(step, p, order)[0]["W"]

    def scikit_learn() -> None:
        options = {"solver": "sgd", "alpha": 0, "momentum": 0, "batch_size": batch, "max_iter": 1}
        with warnings.catch_warnings(action="ignore"):  # That one epoch does not converge
            MLPClassifier((100,), "tanh", learning_rate_init=eta, **options).fit(pixels, labels)

    order = np.random.default_rng(0).permutation(len(labels)).reshape(-1, batch)
    peer = jitted(
        scanned, {name: value.T for name, value in start.items()}, pixels, labels.astype(int), order
    )
    yield compare(ours, {"JAX, `jit` and `scan`": peer}, 1, digits=None)
    peer = Slow(scikit_learn) if batch == 1 else scikit_learn
    yield compare(ours, {"scikit-learn `MLPClassifier`": peer}, 20 if batch == 1 else 3, digits=None)


def tonga_scaling() -> Iterator[Row]:
    rng, runs = np.random.default_rng(0), []
    data = {"x": rng.standard_normal((size(640, 64), 989)), "y": rng.integers(0, 10, size(640, 64))}
    for hidden in size(250, 10), size(1000, 40):
        network = classifier(989, hidden, 10)
        method = Tonga(0.1, batch_size=16, epochs=1)
        runs.append(partial(network.solve, initial_weights(network), data, method=method))
    fewer, more = runs
    growth = measure(more).seconds / measure(fewer).seconds
    yield Row(growth, unit="×", target=5, detail="time over that of a quarter as many")
    growth = extra_memory(more) / max(extra_memory(fewer), 1e6)
    yield Row(growth, unit="×", target=5, detail="memory over that of a quarter as many")


def cases() -> Iterator[Case]:
    yield Case(f"Block TONGA, 256-50-10, to a mean loss of {GOAL}", tonga_against_sgd)
    for batch in 1, 32:
        yield Case(f"An SGD epoch, 256-100-10, batch {batch}", epoch, batch)
    yield Case("TONGA, 10⁶ parameters", tonga_scaling)
