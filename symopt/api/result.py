"""A result, with what needs the formulas."""

from typing import Any

import numpy as np

from ..inference.smoothing import RobustSmoothing
from ..runtime.results.base_result import BaseResult
lazy from ..inference import plots, prediction, profile, statistics


class Result(BaseResult):
    """The answer of a solve, why it stopped, and its uncertainty, which is computed when first asked for."""

    _smoothing = RobustSmoothing()

    def derived(self, expr: Any, data: Any = None) -> prediction.Derived:
        """The value and the standard error of a SymPy function of the parameters, or of a list of them."""
        return prediction.derived(self._fit, expr, data)

    def predict(
        self, data: Any = None, interval: str | None = None, level: float = 0.95, *, term: int | None = None
    ) -> Any:
        """The prediction at `data`, by default the fit's own; `term` picks one of a sum.

        With an `interval`, a `Band`: "confidence" covers the true curve, and "prediction" a new observation.
        """
        return prediction.predict(self._fit, data, interval, level, term)

    def plot(self, ax: Any = None, *, x: Any = None, level: float = 0.95, term: int | None = None) -> Any:
        """Draw the data, the curve and its confidence band against `x`, and the residuals below."""
        return plots.plot_fit(self._fit, ax, x, level, term)

    def plot_trace(self, ax: Any = None) -> Any:
        """Draw the convergence of a solve that had `trace=True`."""
        return plots.plot_trace(self._fit, ax)

    def _log_likelihood(self) -> float:
        return statistics.log_likelihood(self._fit)

    def _pearson(self) -> float:
        return statistics.pearson(self._fit)

    def _profile_ends(self, wanted: list[int], quantile: float) -> np.ndarray:
        return profile.profile_ends(self._fit, wanted, quantile, Result)
