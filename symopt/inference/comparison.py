"""A term's observations beside its prediction at the answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ModelError
from .evaluation import Evaluation, own_data, scope_at, table_of
from .observed import Observed, observed_of, variance
from .prediction import predicted_tables, spread_table

if TYPE_CHECKING:
    from ..runtime.result import Result


@dataclass(frozen=True)
class Comparison:
    """The arrays are (rows, entries)."""

    observed: Observed
    data: dict[str, np.ndarray]
    is_complex: bool
    observations: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    """Less any estimated noise level."""

    def standardised(self) -> np.ndarray:
        residuals = self.observations - self.means
        with np.errstate(all="ignore"):
            return np.where(residuals == 0, 0, residuals / np.sqrt(self.variances))


def compare(fit: Result, term: int) -> Comparison:
    observed = observed_of(fit._problem.terms[term])
    if observed.observation is None:
        raise ModelError(
            "This loss has no numeric observation to compare with its prediction. Use predict()."
        )
    data = own_data(fit, term)
    evaluation = Evaluation(fit, observed.mean, data, with_errors=False)
    (means,) = predicted_tables(fit, observed, evaluation, data, None, 0)
    spread = spread_table(fit, observed, evaluation, data)
    observations = table_of(
        observed.observation, scope_at(fit._source.signature, fit._outcome.inputs, fit.x, term)
    )
    if evaluation.is_complex:
        observations = np.ascontiguousarray(observations, np.complex128).view(np.float64)
    if observed.family == "binomial":
        with np.errstate(invalid="ignore"):
            observations = np.where(spread == 0, means, observations / spread)
    with np.errstate(divide="ignore"):
        tables = np.broadcast_arrays(observations, means, variance(observed.family, means, spread))
    return Comparison(observed, data, evaluation.is_complex, *tables)
