"""Losses and bounds.

A decay of three parameters by `method="auto"`. A likelihood's peer is the fastest of SciPy, iminuit and a
NumPy loop of Fisher scoring, all with hand-written derivatives.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
import sympy as sp

import symopt as so

from ..curves import X, Y, decay
from ..harness import Case, Row, compare, size
from ..likelihoods import LIKELIHOODS
from ..peers import minimisers, scipy_fits

ROBUST = {"Huber": "huber", "SoftL1": "soft_l1", "Cauchy": "cauchy"}


def likelihood(name: str, rows: int) -> Row:
    family = LIKELIHOODS[name]
    data = family.data(rows)
    evaluate = partial(family.evaluate, **data)
    peers = {
        "NumPy scoring": lambda: minimisers.descend(partial(evaluate, metric="natural"), decay.start),
        "iminuit": lambda: minimisers.minuit(evaluate, decay.start),
        **minimisers.scipy_minimisers(evaluate, decay.start, "BFGS"),
    }
    return compare(lambda: family.problem.solve(decay.start, data).x, peers, digits=4)


def least_squares(data: dict[str, np.ndarray], **options: Any) -> dict[str, Any]:
    x, y = data["x"], data["y"]
    return {
        "SciPy `least_squares`": lambda: (
            scipy.optimize.least_squares(
                lambda p: decay.numpy(x, *p) - y, decay.start, lambda p: scipy_fits.decay(x, *p).T, **options
            ).x
        )
    }


@cache
def robust_problem(name: str) -> so.Problem:
    return so.Residuals(decay.expression - Y, decay.params, getattr(so, name)(0.1))


def robust(name: str, rows: int) -> Row:
    data, problem = decay.data(rows), robust_problem(name)
    data["y"][::17] += 2
    peer = least_squares(data, loss=ROBUST[name], f_scale=0.1)
    return compare(lambda: problem.solve(decay.start, data).x, peer)


def bounded(rows: int) -> Row:
    data, bounds = decay.data(rows), {"k": (0, 1.2), "c": (0, None)}
    peer = least_squares(data, bounds=([-np.inf, 0, 0], [np.inf, 1.2, np.inf]), method="dogbox")
    return compare(lambda: decay.problem.solve(decay.start, data, bounds=bounds).x, peer)


def known_noise(rows: int) -> Row:
    data = decay.data(rows)
    x, y, sigma = data["x"], data["y"], data.setdefault("sigma", 0.05 + 0.01 * data["x"])
    problem = so.Prediction(decay.expression, decay.params, so.Gaussian(Y, sigma=sp.Symbol("sigma")))
    peer = {
        "SciPy `leastsq`": lambda: scipy.optimize.leastsq(
            lambda p: (decay.numpy(x, *p) - y) / sigma,
            decay.start,
            Dfun=lambda p: scipy_fits.decay(x, *p) / sigma,
            col_deriv=True,
        )[0]
    }
    return compare(lambda: problem.solve(decay.start, data).x, peer)


def categorical(rows: int) -> Row:
    from sklearn.linear_model import LogisticRegression

    a, b, c, d = params = sp.symbols("a b c d")
    problem = so.Prediction(so.softmax([0, a + b * X, c + d * X]), params, so.Categorical(Y))
    rng = np.random.default_rng(rows)
    x = rng.normal(size=rows)
    labels = np.argmax(np.stack([0 * x, 0.5 + x, -0.5 - 1.5 * x]) + rng.gumbel(size=(3, rows)), axis=0)

    def scikit_learn(solver: str) -> np.ndarray:
        fit = LogisticRegression(C=np.inf, solver=solver, tol=1e-7).fit(x[:, None], labels)
        by_class = np.column_stack([fit.intercept_, fit.coef_])
        return by_class[1:] - by_class[0]

    peers = {f"scikit-learn `{name}`": partial(scikit_learn, name) for name in ("newton-cholesky", "lbfgs")}
    return compare(lambda: problem.solve([0, 0, 0, 0], {"x": x, "y": labels}).x, peers)


def cases() -> Iterator[Case]:
    for label, rows in (("500", 501), ("10⁵", size(100_003))):
        for name in LIKELIHOODS:
            yield Case(f"`{name}`, {label} rows", likelihood, name, rows)
        yield Case(f"`Categorical`, three classes, {label} rows", categorical, rows)
        yield Case(f"`Gaussian` with `sigma`, {label} rows", known_noise, rows)
        for name in ROBUST:
            yield Case(f"`{name}`, {label} rows", robust, name, rows)
        yield Case(f"An active bound, {label} rows", bounded, rows)
