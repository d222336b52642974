"""Batch methods.

Peers have exact, hand-written derivatives. On the Poisson decay each method meets the same method in SciPy,
or in a NumPy loop where SciPy has none.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

import symopt as so

from ..curves import X, decay
from ..harness import Case, Row, Slow, compare, measure, size
from ..likelihoods import LIKELIHOODS
from ..peers import minimisers, scipy_fits

IN_SCIPY = {
    "bfgs": ("BFGS",),
    "lbfgs": ("L-BFGS-B",),
    "cg": ("CG",),
    "newton": ("trust-exact", "Newton-CG"),
    "newton_cg": ("Newton-CG", "trust-ncg"),
}
LOOP_METRICS = {
    "gd": "",
    "natural": "natural",
    "gauss_newton": "natural",
    "lm": "natural",
    "outer_product": "outer_product",
    "covariance_natural": "outer_product",
}


def valley(x: Any, y: Any) -> Any:
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


@cache
def valley_problem() -> so.Problem:
    params = sp.symbols("x y")
    return so.Objective(valley(*params), params)


def rosenbrock(method: str) -> Iterator[Row]:
    def evaluate(p: np.ndarray) -> tuple[float, np.ndarray]:
        x, y = p.tolist()
        return valley(x, y), np.array([2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x)])

    def hessian(p: np.ndarray) -> np.ndarray:
        x, y = p.tolist()
        return np.array([[2 - 400 * y + 1200 * x * x, -400 * x], [-400 * x, 200]])

    problem, start = valley_problem(), (-1.2, 1.0)
    ours = measure(lambda: problem.solve(start, method=method).x)
    options = {"hess": hessian} if method == "newton" else {}
    with minimisers.one_blas_thread():
        yield compare(ours, minimisers.scipy_minimisers(evaluate, start, *IN_SCIPY[method], **options), 100)
    if method == "bfgs":
        import optimistix

        from ..peers.jax_setup import jitted

        def minimise(p: Any) -> Any:
            return optimistix.minimise(
                lambda q, _: valley(*q), optimistix.BFGS(1e-7, 1e-7), p, throw=False
            ).value

        yield compare(ours, {"Optimistix BFGS": jitted(minimise, np.array(start))})


def mixture() -> Row:
    w, m1, s1, m2, s2 = params = sp.symbols("w m1 s1 m2 s2")
    density = w / s1 * sp.exp(-(((X - m1) / s1) ** 2) / 2) + (1 - w) / s2 * sp.exp(
        -(((X - m2) / s2) ** 2) / 2
    )
    problem = so.Objective(-sp.log(density), params, likelihood=True)
    rng, rows, start = np.random.default_rng(0), size(10**6), (0.5, -0.5, 1.0, 2.5, 1.0)
    x = np.where(rng.random(rows) < 0.35, rng.normal(-1, 0.7, rows), rng.normal(2, 1.2, rows))

    def evaluate(p: np.ndarray) -> tuple[float, np.ndarray]:
        w, m1, s1, m2, s2 = p
        if not (0 < w < 1 and s1 > 0 and s2 > 0):
            return 1e3, np.zeros(5)
        u, v = (x - m1) / s1, (x - m2) / s2
        first = w / s1 * np.exp(-0.5 * u * u)
        total = first + (1 - w) / s2 * np.exp(-0.5 * v * v)
        share = first / total
        held, pull, other_pull = share.sum(), share * u, (1 - share) * v
        ascent = [
            held / w - (rows - held) / (1 - w),
            pull.sum() / s1,
            (pull @ u - held) / s1,
            other_pull.sum() / s2,
            (other_pull @ v - (rows - held)) / s2,
        ]
        return -np.log(total).mean(), np.array(ascent) / -rows

    minimisers.minuit(lambda p: (p @ p, 2 * p), [1.0])  # Imports it.
    peers = minimisers.scipy_minimisers(evaluate, start, "BFGS", "L-BFGS-B")
    peers["iminuit"] = lambda: minimisers.minuit(evaluate, start)
    return compare(lambda: problem.solve(start, {"x": x}).x, {k: Slow(call) for k, call in peers.items()}, 10)


def poisson_decay(method: str, rows: int) -> Row:
    family = LIKELIHOODS["Poisson"]
    data = family.data(rows)
    x, y, evaluate = data["x"], data["y"], partial(family.evaluate, **data)

    def hessian(p: np.ndarray) -> np.ndarray:
        d = scipy_fits.decay(x, *p)
        mean = p[0] * d[0] + p[2]
        matrix, pull = (d * (y / (mean * mean))) @ d.T, (1 - y / mean) * x
        cross = -(pull @ d[0])
        matrix[:2, :2] += [[0, cross], [cross, -(pull @ d[1])]]
        return matrix / rows

    if method in IN_SCIPY:
        options = {"hess": hessian} if method.startswith("newton") else {}
        peers = minimisers.scipy_minimisers(evaluate, decay.start, *IN_SCIPY[method], **options)
    else:
        with_metric = partial(evaluate, metric=LOOP_METRICS[method])
        peers = {"NumPy loop": lambda: minimisers.descend(with_metric, decay.start)}
    return compare(lambda: family.problem.solve(decay.start, data, method=method).x, peers, digits=4)


def cases() -> Iterator[Case]:
    for method in ("bfgs", "lbfgs", "cg", "newton"):
        yield Case(f"Rosenbrock, `{method}`", rosenbrock, method)
    yield Case("Mixture of two normals, 10⁶ rows, `auto`", mixture)
    for label, rows in (("500", 501), ("10⁵", size(100_003))):
        for method in (*LOOP_METRICS, *IN_SCIPY):
            yield Case(f"Poisson decay, {label} rows, `{method}`", poisson_decay, method, rows)
