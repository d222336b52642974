"""What a solve returns."""

import math
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np

from ...errors import DataError, ModelError, SymoptError
from ..inputs.containers import ByName, listed
from . import report
from .fit import Fit, Smoothing
from .outcome import Outcome
from .state import Trace
from .uncertainty import KINDS, is_estimated


def _from_outcome(path: str, doc: str = "") -> Any:
    return property(attrgetter(f"_outcome.{path}"), doc=doc)


class BaseResult:
    """A result without what needs the formulas, as an exported solver gives it."""

    _smoothing: Smoothing | None = None

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self._outcome, None, self._smoothing)

    value: float = _from_outcome("answer.value", "f at the answer.")
    converged: bool = _from_outcome("converged")
    status: str = _from_outcome("status")
    message: str = _from_outcome("message")
    method: str = _from_outcome("method")
    iterations: int = _from_outcome("answer.iterations")
    evaluations: int = _from_outcome("answer.evaluations", "The passes over the data.")
    trace: Trace | None = _from_outcome("trace")

    @property
    def x(self) -> np.ndarray:
        """The parameters as one flat vector."""
        return np.frombuffer(bytearray(self._outcome.answer.x))

    @property
    def params(self) -> ByName:
        return self._outcome.layout.unflatten(self._outcome.x)

    def __getitem__(self, parameter: Any) -> Any:
        try:
            span, shape = self._outcome.layout.locate(parameter, "the result")
        except DataError as error:
            raise KeyError(str(error)) from None
        values = self._outcome.x[span]
        return values.reshape(shape).copy() if shape else values.item()

    __iter__ = None  # Indexing by parameter does not make it a sequence.

    @property
    def at_bound(self) -> tuple[str, ...]:
        return tuple(map(self._outcome.layout.label, np.flatnonzero(self._outcome.at_bound)))

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The parameters that the data does not determine, alone or apart from others."""
        found = set(self._outcome.undetermined)
        with suppress(SymoptError):
            # The covariance sees the null space more sharply than the solver needs to.
            if self._fit.has_cheap_errors:
                found.update(np.flatnonzero(self._fit.uncertainty.undetermined).tolist())
        return tuple(map(self._outcome.layout.label, sorted(found)))

    @property
    def stderr(self) -> ByName:
        """0 if fixed, infinite if undetermined, NaN on a bound. All NaN if the report gives none."""
        return self._outcome.layout.unflatten(self._fit.uncertainty.stderr())

    @property
    def covariance(self) -> np.ndarray:
        """In the order of `x`."""
        return self._fit.uncertainty.covariance()

    @property
    def correlation(self) -> np.ndarray:
        return self._fit.uncertainty.correlation()

    def with_covariance(self, kind: str) -> Self:
        """The same fit with its uncertainty from the "sandwich", the "hessian" or the "natural" metric."""
        if kind not in KINDS:
            raise DataError(f"Unknown covariance {kind!r}. The choices are {listed(map(repr, KINDS))}.")
        other = type(self)(self._outcome)
        other._fit = Fit(self._outcome, kind, self._smoothing)
        return other

    @property
    def observations(self) -> int:
        """The residuals or observations that took part."""
        return self._fit.observations

    @property
    def dof(self) -> int:
        """The observations, less the independent parameters that are neither fixed nor on a bound."""
        return self._fit.dof

    @cached_property
    def chi2(self) -> float:
        """The weighted sum of squared residuals; Pearson's χ² for other likelihoods."""
        if self._fit.signature.squares:
            return 2 * self.value
        return self._pearson()

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood with all its constants, and an unknown noise level at its own maximum."""
        return self._log_likelihood()

    @property
    def aic(self) -> float:
        return 2 * self._estimated_quantities - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.observations or math.nan) * self._estimated_quantities - 2 * self.loglik

    def interval(
        self, level: float = 0.95, method: Literal["wald", "profile"] = "wald", params: Any = None
    ) -> ByName:
        """Confidence intervals (low, high) by name, for the listed `params` or for all.

        "wald" is symmetric, from `stderr`. "profile" follows the likelihood, refitting the other parameters.
        """
        layout = self._outcome.layout
        if method not in ("wald", "profile"):
            raise DataError(f'method must be "wald" or "profile", not {method!r}.')
        places = layout.select(layout.names if params is None else params, "params")
        quantile = self._fit.uncertainty.quantile(level)
        if method == "wald":
            ends = self.x + np.outer([-quantile, quantile], self._fit.uncertainty.stderr())
        else:
            wanted = [j for span, _ in places.values() for j in range(span.start, span.stop)]
            ends = self._profile_ends(wanted, quantile)
        return ByName(
            (name, tuple(end[span].reshape(shape) if shape else end[span].item() for end in ends))
            for name, (span, shape) in places.items()
        )

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each entry of `x`."""
        return report.frame(self._fit)

    def __str__(self) -> str:
        return report.text(self._fit, self)

    def _repr_html_(self) -> str:
        return report.html(self._fit, self)

    def __repr__(self) -> str:
        layout = self._outcome.layout
        shown = listed((f"{layout.label(j)}={v:.6g}" for j, v in enumerate(self.x[:8])), 8, layout.size)
        return f"<Result {self.status}: f={self.value:.6g} at {shown}>"

    def __getstate__(self) -> dict[str, Any]:
        if self._fit.has_cheap_errors:  # These need the data, which is left behind.
            with suppress(SymoptError):
                self._fit.uncertainty, self.loglik  # noqa: B018
        return vars(self)

    def _needs_formulas(self, *args: Any, **options: Any) -> Any:
        raise ModelError("This needs the model's formulas, which an exported solver leaves behind.")

    derived = predict = plot = plot_trace = _log_likelihood = _pearson = _profile_ends = _needs_formulas

    @property
    def _estimated_quantities(self) -> int:
        return self._fit.rank + is_estimated(self._fit.signature)


def outcome_of(result: BaseResult) -> Outcome:
    return result._outcome
