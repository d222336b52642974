"""The curvature of a robust loss whose scale holds few residuals.

The Hessian then comes from the few rows that the fit has drawn to itself, and far overstates how sharp the
minimum is. Its expectation is estimated over a wider window, as in Powell's sandwich for quantiles.
"""

from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..modelling.losses.robust import RobustLoss, Smoothed
from ..runtime.compiled.evaluation import Evaluation
from ..runtime.inputs.parameters import Layout
from ..runtime.inputs.validation import check_data
from ..runtime.linear.inverse import Product, invert_factor
from ..runtime.results.fit import Fit
from ..runtime.results.information import Information
from ..runtime.results.meat import summed
from ..runtime.results.uncertainty import TOO_FEW_WITHIN, NoErrorBars
lazy from ..codegen import core
lazy from ..codegen.model import Model
lazy from .propagation import own_data, scope_at, table_of

_WINDOW = {True: 1.2, False: 1.8}
"""Times (rows per parameter)^⅔, which is Hall and Sheather's rate: the rows per parameter in the window.
A loss that is not convex needs more, since its curvatures partly cancel."""
_WIDEST_SHARE = 0.55
"""Of the spare rows. A wider window would take in the tails, and so the outliers."""
_PLENTY = 50
"""With so many rows per parameter within its scale, a convex loss needs no window."""
_MARGIN = 1.5
"""By which `share_within` may be too high."""
_WIDEST_UNLESS_CONVEX = 3.0
"""In scales. A loss that needs more has many local minima, and the errors of one would mislead."""
_WIDTH = "width of the window"


class Window(NamedTuple):
    width: float  # In scales, to each side.
    factor: float  # Takes out the residuals that the fit itself has made small, as many as its rank.


_NARROW = Window(1e-4, 1.0)
"""Gives a smooth loss's own curvature."""


def _wanted(observations: Any, rank: Any, is_convex: bool) -> Any:
    """The residuals that a window should hold."""
    spare = np.minimum(
        _WINDOW[is_convex] * np.cbrt(rank * observations**2.0), _WIDEST_SHARE * (observations - rank)
    )
    return rank + np.floor(spare)


def window(residuals: np.ndarray, rank: int, is_convex: bool) -> Window | None:
    """For residuals in units of the scale. None if that holds enough of them."""
    sizes = abs(residuals[residuals != 0])  # Exact zeros are rows that a weight has masked.
    if not 0 < rank < (count := int(_wanted(sizes.size, rank, is_convex))):
        return None
    if np.count_nonzero(sizes <= 1) >= (min(count, _PLENTY * rank) if is_convex else count):
        return None
    width = float(np.partition(sizes, count)[count])
    if width > _WIDEST_UNLESS_CONVEX and not is_convex:
        raise NoErrorBars(TOO_FEW_WITHIN)
    return Window(width, (1 - rank / count) * np.sqrt(1 - rank / sizes.size))


def smoothed_sandwich(loss: RobustLoss, residuals: np.ndarray, jacobian: np.ndarray) -> np.ndarray | None:
    """The covariance from rows that are at hand.

    None if the rows that curve upward give a good Hessian by themselves, which is all that SciPy takes.
    """
    size, r, in_scales = jacobian.shape[1], sp.Symbol("r", real=True), residuals / float(loss.scale)
    found = window(in_scales, size, loss.is_convex)
    if found is None and (loss.is_convex or np.median(abs(in_scales)) <= 1):
        return None
    found = found or _NARROW
    both = loss, Smoothed(loss.scale, loss, sp.Symbol(_WIDTH))
    scope = {r.name: residuals, _WIDTH: np.array([found.width])}
    weights, curvatures = table_of(tuple(one.loss_and_weight(r)[1] for one in both), scope).T

    def times(row_weights: np.ndarray) -> Product:
        return lambda columns: jacobian.T @ (row_weights[:, None] * (jacobian @ columns))

    plain = invert_factor(np.asarray(np.linalg.qr(jacobian, mode="r")), np.ones(size, bool))
    if plain.null or not (inverse := plain.of_similar(times(found.factor * curvatures))):
        raise NoErrorBars(TOO_FEW_WITHIN)
    return inverse.sandwich(inverse.whitened(times((weights * residuals) ** 2))).scaled(inverse.scale).dense()


class RobustSmoothing:
    """A `Smoothing`."""

    def is_needless(self, problem: Any, value: Any, observations: Any, rank: Any, dispersion: Any) -> Any:
        if len(problem.terms) > 1 or not (loss := problem.terms[0].loss).scale.is_number:
            return False
        wanted = np.minimum(
            _wanted(observations, rank, loss.is_convex), _PLENTY * rank if loss.is_convex else np.inf
        )
        with np.errstate(divide="ignore"):
            return observations * loss.share_within(value / observations, dispersion) > _MARGIN * wanted

    def curvature(self, fit: Fit, information: Information, rank: int) -> Product | None:
        terms = fit.problem.terms
        robust = [k for k, term in enumerate(fit.signature.terms) if term.robust]
        residuals = np.concatenate([_in_scales(fit, information, k) for k in robust])
        if (found := window(residuals, rank, all(terms[k].loss.is_convex for k in robust))) is None:
            return None
        parts = []
        for k in robust:
            model, evaluation = _smoothed(terms[k], fit.layout)
            data = check_data(model.signature, own_data(fit, k) | {_WIDTH: found.width})
            parts.append((found.factor, evaluation.times("natural", data, fit.x)))
        if others := [k for k in range(len(terms)) if k not in robust]:
            parts.append((1, information.times("natural", others)))
        return summed(parts)


def _in_scales(fit: Fit, information: Information, term: int) -> np.ndarray:
    residuals = information.passes.run("residuals", information.data([term]), fit.x)
    scale = table_of(
        fit.problem.terms[term].loss.scale, scope_at(fit.signature, fit.outcome.inputs, fit.x, term)
    )
    return (residuals.reshape(-1, fit.signature.terms[term].residuals) / scale).ravel()


@lru_cache(maxsize=16)
def _smoothed(term: Any, layout: Layout) -> tuple[Model, Evaluation]:
    loss: RobustLoss = term.loss
    term = copy(term)
    vars(term)["loss"] = Smoothed(loss.scale, loss, sp.Dummy(_WIDTH))
    model = Model(term)
    return model, Evaluation(core.load(), model, layout)
