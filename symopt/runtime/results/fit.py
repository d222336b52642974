"""One fit with its uncertainty: what a result shows, and what inference works from."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from ...errors import DataError
from ..inputs.containers import ByName
from ..linear.inverse import Arrow, Factored, Inverse, Product
from .information import Information
from .meat import whitened_meat
from .outcome import Outcome
from .uncertainty import (
    TOO_FEW_WITHIN,
    NoErrorBars,
    Uncertainty,
    count_observations,
    default_kind,
    inverted_metric,
    is_cheap,
    is_estimated,
    require_likelihood,
)

_REACH, _LEAST_RISE = 2.0, 0.8
"""A robust loss owes its curvature to too few residuals if, over so many standard errors, it rises by less
than this share of the Hessian's forecast."""


class Smoothing(Protocol):
    """A robust loss's mean curvature, for a scale that holds too few residuals. It needs the formulas."""

    def is_needless(self, problem: Any, value: Any, observations: Any, rank: Any, dispersion: Any) -> Any:
        """Whether these figures, of one fit or many, show that the scale holds enough."""

    def curvature(self, fit: Fit, information: Information, rank: int) -> Product | None:
        """In place of the Hessian. None if the residuals show that the scale holds enough."""


class Fit:
    def __init__(self, outcome: Outcome, kind: str | None = None, smoothing: Smoothing | None = None) -> None:
        """`kind` is that of the covariance, or None for the default."""
        self.outcome, self.kind, self._smoothing = outcome, kind, smoothing
        self.signature, self.problem = outcome.origin.signature, outcome.origin.problem
        self.layout, self.x, self.value = outcome.layout, outcome.x, outcome.answer.value

    @property
    def params(self) -> ByName:
        return self.layout.unflatten(self.x)

    @property
    def observations(self) -> int:
        return count_observations(self.signature, self.outcome.inputs.data)

    @property
    def has_cheap_errors(self) -> bool:
        """Whether error bars may be computed without being asked for."""
        return self.outcome.converged and is_cheap(self.signature, self.layout)

    @cached_property
    def rank(self) -> int:
        """The independent parameters that are neither fixed nor on a bound."""
        is_costly = self.outcome.converged and not (self.has_cheap_errors or "uncertainty" in vars(self))
        rank = Information(self.outcome).rank_by_products() if is_costly else None
        return self.uncertainty.inverse.rank if rank is None else rank

    @property
    def dof(self) -> int:
        return self.observations - self.rank

    @cached_property
    def uncertainty(self) -> Uncertainty:
        signature, outcome, kind = self.signature, self.outcome, self.kind or default_kind(self.signature)
        if kind != "sandwich":
            require_likelihood(signature)
        information, inverse, scaled, absence = Information(outcome), None, None, ""
        if outcome.converged:
            try:
                inverse, scaled = self._covariance(information, kind)
            except NoErrorBars as reason:
                absence, inverse = str(reason), information.inverse("natural") if signature.predicts else None
        inverse, at_bound = inverse or Inverse.unknown(information.free), information.at_bound
        undetermined = inverse.undetermined()
        if marked := outcome.undetermined:
            undetermined[marked] |= information.free[marked]
        facts = is_estimated(signature), self.value, self.observations, outcome.converged, at_bound
        return Uncertainty(kind, inverse, scaled or inverse.covariance, *facts, undetermined, absence)

    def _covariance(self, information: Information, kind: str) -> tuple[Inverse, Factored]:
        signature, metric = self.signature, inverted_metric(self.signature, kind)
        if signature.robust:
            hessian = information.inverse("hessian")
            meat = whitened_meat(information, hessian)
            inverse = self._smoothed_inverse(information, hessian, meat) or information.inverse(metric)
            if kind == "sandwich":
                return inverse, inverse.sandwich(
                    meat if inverse is hessian else whitened_meat(information, inverse)
                )
            return inverse, inverse.covariance
        inverse = information.inverse(metric)
        scatter = whitened_meat(information, inverse) if kind == "sandwich" else None
        if metric == "hessian" and information.may_be_on_kinks(inverse):
            unit = 2 * self.value / max(self.observations, 1) if is_estimated(signature) else 1.0
            with suppress(DataError):  # The data is gone.
                information.refuse_kinks(inverse, _dispersion(scatter, inverse) if scatter else unit)
        return inverse, inverse.sandwich(scatter) if scatter else inverse.covariance

    def _smoothed_inverse(self, information: Information, hessian: Inverse, meat: Arrow) -> Inverse | None:
        """None if the robust loss's scale holds enough residuals for its Hessian to serve."""
        smoothing, dispersion = self._smoothing, _dispersion(meat, hessian)
        facts = self.problem, self.value, self.observations, hessian.rank, dispersion
        if smoothing and hessian.null is None and smoothing.is_needless(*facts):
            return None
        if smoothing is None or self.outcome.inputs.data.is_remote:
            if dispersion and (information.rises(hessian, _REACH**2 * dispersion) < _LEAST_RISE).any():
                raise NoErrorBars(TOO_FEW_WITHIN)
            return None
        natural = information.inverse("natural")
        if (times := smoothing.curvature(self, information, natural.rank)) is None:
            return None
        if (smoothed := natural.of_similar(times)) is None:
            raise NoErrorBars(TOO_FEW_WITHIN)
        return smoothed


def _dispersion(meat: Arrow, inverse: Inverse) -> float:
    """The mean ratio of a sandwich to the inverse that it is made with."""
    return float(meat.diagonal().sum()) / max(inverse.rank, 1)
