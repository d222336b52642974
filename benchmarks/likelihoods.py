"""The decay curve under each loss, for symopt and in hand-written NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

import symopt as so

from .curves import Y, decay, unaligned
from .peers import scipy_fits


@dataclass(frozen=True)
class Likelihood:
    loss: Any
    draw: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    """Observations with the given means."""
    terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    """Each row's loss and its derivative in the mean, from the means and the observations."""
    weight: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """The loss's metric."""
    scale: float = 1.0
    """The mean is the curve times this, so that it can be a probability."""

    @cached_property
    def problem(self) -> so.Prediction:
        return so.Prediction(sp.nsimplify(self.scale) * decay.expression, decay.params, self.loss)

    def data(self, rows: int) -> dict[str, np.ndarray]:
        x = np.linspace(*decay.span, rows)
        y = self.draw(np.random.default_rng(rows), self.scale * decay.numpy(x, *decay.truth))
        return {"x": unaligned(x), "y": unaligned(y)}

    def evaluate(self, p: np.ndarray, x: np.ndarray, y: np.ndarray, metric: str = "") -> tuple[Any, ...]:
        """The means over the rows of f, g and, if one is named, a metric."""
        d = scipy_fits.decay(x, *p)
        if self.scale != 1:
            d *= self.scale
        mean = p[0] * d[0] + self.scale * p[2]
        with np.errstate(all="ignore"):
            losses, slopes = self.terms(mean, y)
        f, g = losses.sum() / x.size, d @ slopes / x.size
        if not np.isfinite(f):
            f = 1e6  # SciPy's line searches back away from a large value, but not from NaN.
        if not metric:
            return f, g
        weights = slopes * slopes if metric == "outer_product" else self.weight(mean, y)
        return f, g, (d * weights) @ d.T / x.size


def _binomial(loss: Any, n: int) -> Likelihood:
    return Likelihood(
        loss,
        lambda rng, m: rng.binomial(n, m),
        lambda m, y: (-y * np.log(m) - (n - y) * np.log(1 - m), (n * m - y) / (m * (1 - m))),
        lambda m, y: n / (m * (1 - m)),
        scale=0.2,
    )


_M = sp.Symbol("m")
LIKELIHOODS = {
    "Poisson": Likelihood(
        so.Poisson(Y),
        lambda rng, m: rng.poisson(m),
        lambda m, y: (m - y * np.log(m), 1 - y / m),
        lambda m, y: 1 / m,
    ),
    "Gamma": Likelihood(
        so.Gamma(Y, 4),
        lambda rng, m: rng.gamma(4, m / 4),
        lambda m, y: (4 * (y / m + np.log(m)), 4 * (m - y) / (m * m)),
        lambda m, y: 4 / (m * m),
    ),
    "Bernoulli": _binomial(so.Bernoulli(Y), 1),
    "Binomial": _binomial(so.Binomial(Y, 10), 10),
    "Loss": Likelihood(
        so.Loss(sp.log(sp.cosh(_M - Y)), [_M]),
        lambda rng, m: rng.laplace(m, 0.2),
        lambda m, y: (np.log(np.cosh(m - y)), np.tanh(m - y)),
        lambda m, y: 1 - np.tanh(m - y) ** 2,
    ),
}
