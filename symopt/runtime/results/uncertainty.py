"""A fit's covariance: which matrix it comes from, how it is scaled, and who gets none."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import special

from ...errors import DataError, ModelError
from ..inputs.columns import Data
from ..inputs.parameters import Layout
from ..linear.blocks import group_indices
from ..linear.inverse import Factored, Inverse
from ..signature import Signature

KINDS = ("natural", "hessian", "sandwich")
LARGEST_MATRIX = 8000
"""The most parameters for which a d×d matrix is formed."""
LARGEST_CHEAP = 500
TOO_FEW_WITHIN = (
    "too few residuals lie within the robust loss's scale to tell how sharp the minimum is. "
    "Use a scale near the noise level."
)


class NoErrorBars(Exception):
    """Its message says why a converged fit has none."""


@dataclass(frozen=True)
class Uncertainty:
    """Of one fit. For many, every member has a first axis, and `stderr` and the matrices still apply."""

    kind: str
    inverse: Inverse
    scaled: Factored  # The covariance in the units of `inverse`, less `multiplier`.
    is_estimated: bool  # Whether the noise level comes from the residuals.
    value: Any
    observations: Any
    converged: Any
    at_bound: np.ndarray
    undetermined: np.ndarray
    absence: str = ""  # Why there are no error bars, though the fit converged.

    @property
    def dof(self) -> Any:
        return self.observations - self.inverse.rank

    @cached_property
    def noise_variance(self) -> Any:
        """s², if the noise level is estimated."""
        return 2 * self.value / np.where(self.dof > 0, self.dof, np.nan)[()] if self.is_estimated else None

    @cached_property
    def multiplier(self) -> Any:
        """s² where it scales the covariance, NaN where nothing can be said, and otherwise 1."""
        is_given = self.converged & (not self.absence)
        if self.kind == "sandwich":
            return np.where(is_given & (self.dof > 0), 1.0, np.nan)[()]
        return np.where(is_given, self.noise_variance if self.is_estimated else 1.0, np.nan)[()]

    def stderr(self) -> np.ndarray:
        variances = np.maximum(self.scaled.diagonal(), 0) * self.multiplier[..., None]
        errors = self.inverse.scale * np.sqrt(variances)
        errors[self.inverse.scale == 0], errors[self.undetermined] = 0, np.inf
        errors[self.at_bound | np.isnan(self.multiplier)[..., None]] = np.nan
        return errors

    def correlation(self) -> np.ndarray:
        matrix = self._dense()
        spread = np.sqrt(np.maximum(np.linalg.diagonal(matrix), 0))
        spread[(spread == 0) | self.undetermined | np.isnan(self.multiplier)[..., None]] = np.nan
        matrix /= spread[..., None] * spread[..., None, :]
        return _with_diagonal(matrix, spread / spread).clip(-1, 1, out=matrix)

    def covariance(self) -> np.ndarray:
        errors, matrix = self.stderr(), self._dense()
        units = self.inverse.scale * np.sqrt(self.multiplier)[..., None]
        units[~np.isfinite(errors)] = np.nan
        matrix *= units[..., None] * units[..., None, :]
        matrix[errors == 0] = matrix.mT[errors == 0] = 0
        return _with_diagonal(matrix, errors**2)

    def _dense(self) -> np.ndarray:
        if (size := self.at_bound.shape[-1]) > LARGEST_MATRIX:
            raise DataError(f"A matrix for {size} parameters is too large to form. Use stderr or derived().")
        return self.scaled.dense()

    def stderr_along(self, gradients: Any) -> np.ndarray:
        """The standard errors of functions with these gradients, which are dense or sparse rows."""
        errors = np.sqrt(np.maximum(self._unscaled.along(gradients), 0) * self.multiplier)
        errors[self.inverse.undetermined_along(gradients) & ~np.isnan(self.multiplier)] = np.inf
        return errors

    @cached_property
    def _unscaled(self) -> Factored:
        return self.scaled.scaled(self.inverse.scale)

    def quantile(self, level: float) -> float:
        """Half an interval in standard errors: Student's t if the noise is estimated, else the normal's."""
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise DataError(f"level must be a probability between 0 and 1, such as 0.95, not {level!r}.")
        tail = (1 - float(level)) / 2
        return -float(special.stdtrit(self.dof, tail) if self.is_estimated else special.ndtri(tail))


def _with_diagonal(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    np.einsum("...ii->...i", matrix)[...] = diagonal
    return matrix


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
    if signature.robust:
        return "sandwich"
    return "natural" if signature.predicts else "hessian"


def inverted_metric(signature: Signature, kind: str) -> str:
    if kind == "sandwich":  # As is usual, least squares leaves the residuals' curvature out.
        kind = "natural" if signature.squares else "hessian"
    return kind if signature.predicts else "hessian"


def default_matrices(signature: Signature) -> tuple[str, ...]:
    """The passes that the default covariance reads: the one that it inverts, then any meat."""
    try:
        kind = default_kind(signature)
    except ModelError:
        return ()
    return (inverted_metric(signature, kind), *(["row_outer_product"] if kind == "sandwich" else []))


def count_observations(signature: Signature, data: Data) -> int:
    return count_rows(signature, data.rows) - data.zero_weights


def count_rows(signature: Signature, rows: Any) -> Any:
    """The residuals or observations in these rows. An Objective without rows is a prior, and has none."""
    pairs = zip(signature.terms, rows, strict=True)
    return sum(n * max(term.residuals, 1) * (term.predicts | (n > 1)) for term, n in pairs)


def is_cheap(signature: Signature, layout: Layout) -> bool:
    """Whether error bars may be computed without being asked for."""
    return layout.size - group_indices(signature, layout).size <= LARGEST_CHEAP
