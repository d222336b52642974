"""What a solve returns."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, ModelError, SymoptError
from . import report
from .arrays import ByName, listed
from .columns import Data
from .parameters import Layout
from .rereading import Detached
from .uncertainty import (
    KINDS,
    Uncertainty,
    count_observations,
    default_kind,
    estimate,
    is_cheap,
    is_estimated,
)

_PICKLED = (
    "x value converged status message method iterations evaluations trace at_bound undetermined "
    "information information_kind factor"
)


class Derived(NamedTuple):
    value: Any
    stderr: Any


class Band(NamedTuple):
    value: Any
    low: Any
    high: Any


class Result:
    """The answer of a solve, why it stopped, and its uncertainty, which is computed when first asked for."""

    _kind: str | None = None

    def __init__(self, source: Any, outcome: Any) -> None:
        self._source = source
        self._outcome = outcome

    value = property(lambda self: self._outcome.value, doc="f at the answer.")
    converged = property(lambda self: self._outcome.converged)
    status = property(lambda self: self._outcome.status)
    message = property(lambda self: self._outcome.message)
    method = property(lambda self: self._outcome.method)
    iterations = property(lambda self: self._outcome.iterations)
    evaluations = property(lambda self: self._outcome.evaluations)
    trace = property(lambda self: self._outcome.trace)

    @property
    def x(self) -> np.ndarray:
        """The parameters as one flat vector."""
        return np.array(self._outcome.x)

    @property
    def params(self) -> ByName:
        return self._layout.unflatten(self._outcome.x)

    def __getitem__(self, parameter: Any) -> Any:
        try:
            span, shape = self._layout.locate(parameter, "the result")
        except DataError as error:
            raise KeyError(str(error)) from None
        values = self._outcome.x[span]
        return values.reshape(shape).copy() if shape else values.item()

    __iter__ = None  # Indexing by parameter does not make it a sequence.

    @property
    def at_bound(self) -> tuple[str, ...]:
        return tuple(map(self._layout.label, self._outcome.at_bound))

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The parameters that the data does not determine, alone or apart from others."""
        found = set(self._outcome.undetermined)
        with suppress(SymoptError):
            # The covariance sees the null space more sharply than the solver needs to.
            if self.converged and is_cheap(self._source.signature, self._layout):
                found.update(np.flatnonzero(self._uncertainty.undetermined).tolist())
        return tuple(map(self._layout.label, sorted(found)))

    @property
    def stderr(self) -> ByName:
        """Standard errors: 0 if fixed, infinite if undetermined, NaN on a bound or without convergence."""
        return self._layout.unflatten(self._uncertainty.stderr())

    @property
    def covariance(self) -> np.ndarray:
        """In the order of `x`."""
        return self._uncertainty.covariance()

    @property
    def correlation(self) -> np.ndarray:
        return self._uncertainty.correlation()

    def with_covariance(self, kind: str) -> Result:
        """The same fit with its uncertainty from the "sandwich", the "hessian" or the "natural" metric."""
        if kind not in KINDS:
            raise DataError(f"Unknown covariance {kind!r}. The choices are {listed(map(repr, KINDS))}.")
        other = Result(self._source, self._outcome)
        other._kind = kind
        return other

    @property
    def observations(self) -> int:
        """The residuals or observations that took part."""
        return count_observations(self._source.signature, self._outcome.inputs.data)

    @property
    def dof(self) -> int:
        """The observations, less the independent parameters that are neither fixed nor on a bound."""
        return self._uncertainty.dof

    @cached_property
    def chi2(self) -> float:
        """The weighted sum of squared residuals; Pearson's χ² for other likelihoods."""
        if all(term.squares for term in self._source.signature.terms):
            return 2 * self.value
        return self._inference("statistics").pearson(self)

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood with all its constants, and an unknown noise level at its own maximum."""
        return self._inference("statistics").log_likelihood(self)

    @property
    def aic(self) -> float:
        return 2 * self._estimated_quantities - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.observations or math.nan) * self._estimated_quantities - 2 * self.loglik

    def interval(self, level: float = 0.95, method: str = "wald", params: Any = None) -> ByName:
        """Confidence intervals (low, high) by name, for the listed `params` or for all.

        "wald" is symmetric, from `stderr`. "profile" follows the likelihood, refitting the other parameters.
        """
        layout = self._layout
        if method not in ("wald", "profile"):
            raise DataError(f'method must be "wald" or "profile", not {method!r}.')
        places = layout.select(layout.names if params is None else params, "params")
        quantile = self._uncertainty.quantile(level)
        if method == "wald":
            ends = self.x + np.outer([-quantile, quantile], self._uncertainty.stderr())
        else:
            wanted = [j for span, _ in places.values() for j in range(span.start, span.stop)]
            ends = self._inference("profile").profile_ends(self, wanted, quantile)
        return ByName(
            (name, tuple(end[span].reshape(shape) if shape else end[span].item() for end in ends))
            for name, (span, shape) in places.items()
        )

    def derived(self, expr: Any, data: Any = None) -> Derived:
        """The value and the standard error of a SymPy function of the parameters, or of a list of them."""
        return self._inference("prediction").derived(self, expr, data)

    def predict(
        self, data: Any = None, interval: str | None = None, level: float = 0.95, *, term: int | None = None
    ) -> Any:
        """The prediction at `data`, by default the fit's own; `term` picks one of a sum.

        With an `interval`, a `Band`: "confidence" covers the true curve, and "prediction" a new observation.
        """
        return self._inference("prediction").predict(self, data, interval, level, term)

    def plot(self, ax: Any = None, *, x: Any = None, level: float = 0.95, term: int | None = None) -> Any:
        """Draw the data, the curve and its confidence band against `x`, and the residuals below."""
        return self._inference("plots").plot_fit(self, ax, x, level, term)

    def plot_trace(self, ax: Any = None) -> Any:
        """Draw the convergence of a solve that had `trace=True`."""
        return self._inference("plots").plot_trace(self, ax)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each entry of `x`."""
        return report.frame(self)

    def __str__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        return report.html(self)

    def __repr__(self) -> str:
        shown = listed(
            (f"{self._layout.label(j)}={v:.6g}" for j, v in enumerate(self.x[:8])), 8, self._layout.size
        )
        return f"<Result {self.status}: f={self.value:.6g} at {shown}>"

    def __getstate__(self) -> dict[str, Any]:
        source, outcome = self._source, self._outcome
        if self.converged and is_cheap(source.signature, self._layout):
            for needs_data in "_uncertainty", "loglik":
                with suppress(SymoptError):
                    getattr(self, needs_data)
        data = outcome.inputs.data
        kept = SimpleNamespace(
            inputs=replace(outcome.inputs, data=Data((), (), data.rows, weightless=data.weightless)),
            **{name: getattr(outcome, name) for name in _PICKLED.split()},
        )
        return {**vars(self), "_source": Detached(source.signature, self._problem), "_outcome": kept}

    @cached_property
    def _layout(self) -> Layout:
        return self._outcome.inputs.parameters.layout

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return estimate(self._source, self._outcome, self._kind or default_kind(self._source.signature))

    @property
    def _estimated_quantities(self) -> int:
        return self._uncertainty.inverse.rank + is_estimated(self._source.signature)

    @property
    def _problem(self) -> Any:
        return getattr(self._source, "problem", None)

    def _inference(self, module: str) -> Any:
        if self._problem is None:
            raise ModelError("This needs the model's formulas, which an exported solver leaves behind.")
        return _inference_module(module)


@cache
def _inference_module(name: str) -> Any:
    return import_module(f"..inference.{name}", __package__)
