"""A fit's covariance: which matrix it comes from, how it is scaled, and who gets none."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import DataError, ModelError
from .columns import Data
from .covariance import (
    ILL_CONDITIONED,
    Arrow,
    Factored,
    Inverse,
    Product,
    invert,
    invert_dense,
    invert_factor,
)
from .gate import Inputs
from .parameters import Layout
from .rereading import unchanged_inputs
from .signature import Signature
from .structure import group_indices

KINDS = ("natural", "hessian", "sandwich")
LARGEST_MATRIX = 8000
"""The most parameters for which a d×d matrix is formed."""
_LARGEST_CHEAP = 500


@dataclass(frozen=True)
class Uncertainty:
    kind: str
    inverse: Inverse
    scaled: Factored
    """The covariance in the units of `inverse`, less `multiplier`."""
    multiplier: float
    """s² where it scales the covariance, NaN where nothing can be said, and otherwise 1."""
    noise_variance: float | None
    """s², if the noise level is estimated."""
    dof: int
    at_bound: np.ndarray
    undetermined: np.ndarray

    def stderr(self) -> np.ndarray:
        errors = self.inverse.scale * np.sqrt(np.maximum(self.scaled.diagonal(), 0) * self.multiplier)
        errors[self.inverse.scale == 0] = 0
        errors[self.undetermined], errors[self.at_bound] = np.inf, np.nan
        return errors

    def correlation(self) -> np.ndarray:
        if (size := len(self.at_bound)) > LARGEST_MATRIX:
            raise DataError(f"A matrix for {size} parameters is too large to form. Use stderr or derived().")
        matrix = self.scaled.dense()
        spread = np.sqrt(np.maximum(matrix.diagonal(), 0))
        spread[(spread == 0) | self.undetermined | math.isnan(self.multiplier)] = np.nan
        matrix /= spread * spread[:, None]
        np.fill_diagonal(matrix, spread / spread)
        return matrix.clip(-1, 1, out=matrix)

    def covariance(self) -> np.ndarray:
        errors, matrix = self.stderr(), self.correlation()
        finite = np.where(np.isinf(errors), np.nan, errors)
        matrix *= finite * finite[:, None]
        matrix[errors == 0] = matrix[:, errors == 0] = 0
        np.fill_diagonal(matrix, errors**2)
        return matrix

    def stderr_along(self, gradients: Any) -> np.ndarray:
        """The standard errors of functions with these gradients, which are dense or sparse rows."""
        errors = np.sqrt(np.maximum(self._unscaled.along(gradients), 0) * self.multiplier)
        errors[self.inverse.undetermined_along(gradients)] = np.inf
        return errors

    @cached_property
    def _unscaled(self) -> Factored:
        return self.scaled.scaled(self.inverse.scale)

    def quantile(self, level: float) -> float:
        """Half an interval in standard errors: Student's t if the noise is estimated, else the normal's."""
        from scipy import special

        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise DataError(f"level must be a probability between 0 and 1, such as 0.95, not {level!r}.")
        tail = (1 - float(level)) / 2
        return -float(special.ndtri(tail) if self.noise_variance is None else special.stdtrit(self.dof, tail))


def is_estimated(signature: Signature) -> bool:
    """Whether the noise level comes from the residuals."""
    return all(term.noise == "estimated" for term in signature.terms)


def require_likelihood(signature: Signature) -> None:
    noises = {term.noise for term in signature.terms}
    if "estimated" in noises and len(noises) > 1:
        raise ModelError(
            "This sum has no error bars: one term's noise level is unknown, so its weight against the others "
            "is arbitrary. State the noise with so.Gaussian(y, sigma=...), and mark a penalty that is a "
            "negative log-prior with likelihood=True."
        )
    if None in noises:
        raise ModelError(
            "A plain Objective has no error bars, since its scale is arbitrary. If it is a negative "
            "log-likelihood or log-prior, say so with Objective(..., likelihood=True)."
        )


def default_kind(signature: Signature) -> str:
    require_likelihood(signature)
    if any(term.robust for term in signature.terms):
        return "sandwich"
    return "natural" if any(term.predicts for term in signature.terms) else "hessian"


def _inverted_metric(signature: Signature, kind: str) -> str:
    if kind == "sandwich":  # As is usual, least squares leaves the residuals' curvature out.
        kind = "natural" if all(term.squares for term in signature.terms) else "hessian"
    return kind if any(term.predicts for term in signature.terms) else "hessian"


def default_matrices(signature: Signature) -> tuple[str, ...]:
    """The passes that the default covariance reads: the one that it inverts, then any filling."""
    try:
        kind = default_kind(signature)
    except ModelError:
        return ()
    return (_inverted_metric(signature, kind), *(["row_outer_product"] if kind == "sandwich" else []))


def count_observations(signature: Signature, data: Data) -> int:
    return count_rows(signature, data.rows) - data.weightless


def count_rows(signature: Signature, rows: Any) -> Any:
    """The residuals or observations in these rows. An Objective without rows is a prior, and has none."""
    pairs = zip(signature.terms, rows, strict=True)
    return sum(n * max(term.residuals, 1) * (term.predicts | (n > 1)) for term, n in pairs)


def is_cheap(signature: Signature, layout: Layout) -> bool:
    """Whether error bars may be computed without being asked for."""
    return layout.size - group_indices(signature, layout).size <= _LARGEST_CHEAP


def estimate(source: Any, outcome: Any, kind: str) -> Uncertainty:
    signature, parameters = source.signature, outcome.inputs.parameters
    at_bound = np.zeros(parameters.layout.size, bool)
    if indices := outcome.at_bound:
        at_bound[indices] = True
    free = ~(parameters.fixed | at_bound)

    if kind != "sandwich":
        require_likelihood(signature)
    matrices = _Matrices(source, outcome)
    inverse = matrices.inverse(_inverted_metric(signature, kind), free)

    dof = count_observations(signature, outcome.inputs.data) - inverse.rank
    noise_variance = (2 * outcome.value / dof if dof > 0 else math.nan) if is_estimated(signature) else None
    if kind == "sandwich":
        scaled, multiplier = matrices.sandwich(inverse), 1 if dof > 0 else math.nan
    else:
        scaled, multiplier = inverse.covariance, 1 if noise_variance is None else noise_variance
    if not outcome.converged:
        multiplier = math.nan
    undetermined = inverse.undetermined()
    if indices := outcome.undetermined:
        undetermined[indices] |= free[indices]
    return Uncertainty(kind, inverse, scaled, multiplier, noise_variance, dof, at_bound, undetermined)


class _Matrices:
    """The matrices at the answer: those that the solver kept, or else from the data."""

    def __init__(self, source: Any, outcome: Any) -> None:
        self.source, self.outcome = source, outcome
        layout = outcome.inputs.parameters.layout
        self.groups = group_indices(source.signature, layout)
        if (shared := layout.size - self.groups.size) > LARGEST_MATRIX:
            raise DataError(
                f"Error bars for {shared} parameters need a {shared}×{shared} matrix, and the limit is "
                f"{LARGEST_MATRIX}. Products with it are available from problem.bind(data).hvp."
            )
        self.is_dense = not self.groups.size or layout.size <= _LARGEST_CHEAP // 5

    @cached_property
    def _inputs(self) -> Inputs:
        return unchanged_inputs(self.source, self.outcome)

    def _evaluate(self, name: str) -> Arrow:
        inputs = self._inputs
        matrix = self.source.evaluate(inputs, self.outcome.x, name, blocks=not self.is_dense)[2]
        return Arrow.dense(matrix) if self.is_dense else Arrow.packed(matrix, self.groups)

    def _times(self, name: str) -> Product:
        inputs = self._inputs
        run = self.source.evaluation(inputs.parameters.layout).run
        return lambda v: run(f"{name}_times", inputs.data, self.outcome.x, v)

    def inverse(self, metric: str, free: np.ndarray) -> Inverse:
        outcome = self.outcome
        if not self.is_dense:
            return invert(self._evaluate(metric), free)
        if metric == "natural" and (factor := outcome.factor) is not None:
            return invert_factor(factor, free)
        kept = outcome.information_kind == metric
        inverse = invert_dense(outcome.information if kept else self._evaluate(metric).corner, free)
        # A Hessian is singular only on the very floor of a curved valley, the natural metric also near it.
        is_doubtful = inverse.condition > ILL_CONDITIONED or outcome.undetermined
        if is_doubtful and self.source.signature.terms[0].whitened:
            with suppress(DataError):  # If the data is gone, the kept matrix still gives several digits.
                factor = self.source.factor(self._inputs, outcome.x)
                if not np.isfinite(factor).all():  # A penalty curves downward.
                    return inverse
                natural = invert_factor(factor, free)
                return natural if metric == "natural" else natural.of_similar(self._times(metric)) or inverse
        return inverse

    def sandwich(self, inverse: Inverse) -> Factored:
        if self.is_dense and inverse.rank and inverse.condition > ILL_CONDITIONED:
            return inverse.sandwich_by_products(self._times("row_outer_product"))
        return inverse.sandwich(self._evaluate("row_outer_product"))
