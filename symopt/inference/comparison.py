"""A term's observations beside its prediction at the answer."""

from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..modelling.losses.distribution import Observed
from ..runtime.results.fit import Fit
from .observed import observed_of
from .prediction import predicted_tables, spread_table
from .propagation import Propagation, own_data, scope_at, table_of


@dataclass(frozen=True)
class Comparison:
    """The arrays are (rows, entries)."""

    observed: Observed
    data: dict[str, np.ndarray]
    is_complex: bool
    observations: np.ndarray
    means: np.ndarray
    variances: np.ndarray  # Less any estimated noise level.

    def standardised(self) -> np.ndarray:
        residuals = self.observations - self.means
        with np.errstate(all="ignore"):
            return np.where(residuals == 0, 0, residuals / np.sqrt(self.variances))


def compare(fit: Fit, term: int) -> Comparison:
    observed = observed_of(fit.problem.terms[term])
    if observed.distribution is None:
        raise ModelError(
            "This loss has no numeric observation to compare with its prediction. Use predict()."
        )
    data = own_data(fit, term)
    propagation = Propagation(fit, observed.mean, data, with_errors=False)
    (means,) = predicted_tables(fit, observed, propagation, data, None, 0)
    spread = spread_table(fit, observed, propagation, data)
    observations = table_of(observed.observation, scope_at(fit.signature, fit.outcome.inputs, fit.x, term))
    if propagation.is_complex:
        observations = np.ascontiguousarray(observations, np.complex128).view(np.float64)
    if observed.distribution.per_trial:
        with np.errstate(invalid="ignore"):
            observations = np.where(spread == 0, means, observations / spread)
    with np.errstate(divide="ignore"):
        tables = np.broadcast_arrays(observations, means, observed.distribution.variance(means, spread))
    return Comparison(observed, data, propagation.is_complex, *tables)
