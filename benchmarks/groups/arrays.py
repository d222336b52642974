"""Array parameters.

A regression's peer is the faster of scikit-learn's `newton-cholesky` and, if it is installed, glum.
"""

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
import sympy as sp
lazy from glum import GeneralizedLinearRegressor

import symopt as so

from ..curves import X, Y
from ..harness import Case, Row, Slow, compare, extra_memory, measure, size
from ..large_models import network
from ..peers import minimisers


def regression(family: str, rows: int, width: int) -> Row:
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    rng, b = np.random.default_rng(0), sp.Symbol("b")
    features = rng.standard_normal((size(rows, 4000), width))
    predictor = features @ rng.normal(0, width**-0.5, width) + 0.3
    w, x = sp.MatrixSymbol("w", width, 1), sp.MatrixSymbol("x", width, 1)
    if family == "binomial":
        y = rng.binomial(1, scipy.special.expit(predictor)).astype(float)
        problem = so.Prediction(so.sigmoid(so.dot(w, x) + b), [w, b], so.Bernoulli(Y))
        scikit_learn = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6)
    else:
        y = rng.poisson(np.exp(predictor)).astype(float)
        problem = so.Prediction(sp.exp(so.dot(w, x) + b), [w, b], so.Poisson(Y))
        scikit_learn = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-6)

    def warmed(estimator: Any) -> Slow:
        estimator.fit(features[:4000], y[:4000])
        return Slow(lambda: np.append(estimator.fit(features, y).coef_, estimator.intercept_))

    peers = {"scikit-learn": warmed(scikit_learn)}
    if find_spec("glum"):
        peers["glum"] = warmed(GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-6))
    start, data = {w: np.zeros(width), b: 0}, {x: features, Y: y}
    return compare(lambda: problem.solve(start, data).x, peers, 5 if width == 20 else 2, digits=4)


def chained_rosenbrock() -> Row:
    z, i, d = sp.IndexedBase("z"), sp.Symbol("i", integer=True), size(1000, 50)
    problem = so.Objective(sp.Sum(100 * (z[i + 1] - z[i] ** 2) ** 2 + (1 - z[i]) ** 2, (i, 0, d - 2)), [z])
    start = np.resize([-1.2, 1.0], d)

    def evaluate(p: np.ndarray) -> tuple[float, np.ndarray]:
        bend, offset, g = p[1:] - p[:-1] ** 2, p[:-1] - 1, np.zeros(d)
        g[:-1] = 2 * offset - 400 * p[:-1] * bend
        g[1:] += 200 * bend
        return 100 * (bend @ bend) + offset @ offset, g

    peer = minimisers.scipy_minimisers(evaluate, start, "L-BFGS-B")
    with minimisers.one_blas_thread():
        return compare(lambda: problem.solve({z: start}, method="lbfgs").x, peer, 6)


@cache
def grouped_problem() -> so.Problem:
    a, c, k, g = sp.IndexedBase("a"), sp.IndexedBase("c"), sp.Symbol("k"), sp.Symbol("g", integer=True)
    return so.Prediction(a[g] * sp.exp(-k * X) + c[g], [a, c, k], so.Gaussian(Y))


def grouped_fit(curves: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A start and data: decays of 50 points that share their rate."""
    rng, g, x = (
        np.random.default_rng(0),
        np.repeat(np.arange(curves), 50),
        np.tile(np.linspace(0, 5, 50), curves),
    )
    y = rng.uniform(2, 4, curves)[g] * np.exp(-1.3 * x) + rng.uniform(1, 2, curves)[g]
    start = {"a": np.ones(curves), "c": np.zeros(curves), "k": 1.0}
    return start, {"g": g, "x": x, "y": rng.normal(y, 0.05)}


def global_fit() -> Row:
    curves = size(2000, 40)
    start, data = grouped_fit(curves)
    g, x, y = data["g"], data["x"], data["y"]
    columns = np.column_stack([g, curves + g, np.full_like(g, 2 * curves)]).ravel().astype(np.int32)
    row_starts = np.arange(0, columns.size + 1, 3, dtype=np.int32)

    def jacobian(p: np.ndarray) -> Any:
        entries = np.ones((x.size, 3))
        entries[:, 0] = np.exp(-p[-1] * x)
        entries[:, 2] = -p[g] * x * entries[:, 0]
        return scipy.sparse.csr_matrix((entries.ravel(), columns, row_starts))

    def peer() -> np.ndarray:
        return scipy.optimize.least_squares(
            lambda p: p[g] * np.exp(-p[-1] * x) + p[curves + g] - y,
            np.hstack([*start.values()]),
            jacobian,
            x_scale="jac",
        ).x

    return compare(
        lambda: grouped_problem().solve(start, data).x, {"SciPy `least_squares`, sparse": peer}, 20
    )


def ten_times_the_groups() -> Iterator[Row]:
    fewer, more = (partial(grouped_problem().solve, *grouped_fit(n * size(2000, 40))) for n in (1, 10))
    yield Row(
        measure(more).seconds / measure(fewer).seconds, unit="×", target=11, detail="time over that of 2,000"
    )
    # Less than a megabyte is lost in the allocator's own habits.
    growth = extra_memory(more) / max(extra_memory(fewer), 1e6)
    yield Row(growth, unit="×", target=11, detail="memory over that of 2,000")


def network_gradient() -> Row:
    from ..peers.jax_setup import jax, jitted, jnp

    rng, rows = np.random.default_rng(0), size(1000, 20)
    weights = [rng.normal(0, 0.03, shape) for shape in ((800, 784), (800,), (10, 800), (10,))]
    images, labels = rng.random((rows, 784)), rng.integers(0, 10, rows)

    def loss(p: Any, images: Any, labels: Any) -> Any:
        logits = jnp.tanh(images @ p[0].T + p[1]) @ p[2].T + p[3]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).sum()

    def gradient(*args: Any) -> Any:
        return jnp.concatenate([part.ravel() for part in jax.grad(loss)(*args)])

    bound, flat = network().bind({"x": images, "y": labels}), np.concatenate([w.ravel() for w in weights])
    return compare(
        lambda: bound.gradient(flat), {"JAX": jitted(gradient, weights, images, labels)}, 1, digits=9
    )


def cases() -> Iterator[Case]:
    for label, rows, width in (("10⁶ × 20", 10**6, 20), ("10⁵ × 200", 10**5, 200)):
        yield Case(f"Logistic regression, {label}", regression, "binomial", rows, width)
        yield Case(f"Poisson regression, {label}", regression, "poisson", rows, width)
    yield Case("Chained Rosenbrock, d = 1,000, `lbfgs`", chained_rosenbrock)
    yield Case("Global fit, 2,000 curves of 50 points", global_fit)
    yield Case("Global fit, 20,000 curves", ten_times_the_groups)
    yield Case("Gradient of a 784-800-10 network, 1,000 rows", network_gradient)
