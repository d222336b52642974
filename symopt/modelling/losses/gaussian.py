"""Normal noise."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import Any

import sympy as sp

from ...errors import ModelError
from ...expressions.complexes import is_complex, split
from ...expressions.formulas import expressions_of, map_formula
from ...expressions.symbols import is_data, variables_in
from ..pieces import Condition, Row
from .base import ABOVE_ZERO, Family, Observation, PredictionLoss, align, independent, m, s, y
from .distribution import NORMAL, Observed


@cache
def gaussian() -> Family:
    return Family(s * (m - y) ** 2 / 2, (m,))


@cache
def gaussian_with_sigma() -> Family:
    return Family((m - y) ** 2 / (2 * s**2) + sp.log(s), (m, s), {y: m, y**2: m**2 + s**2})


@dataclass(frozen=True)
class Gaussian(PredictionLoss):
    """Normal noise around the prediction.

    `sigma` is the true standard deviation, and may hold parameters. `weights` are proportional to
    1/σ². Without `sigma`, the noise level is estimated from the residuals.
    """

    obs: Any
    _: KW_ONLY
    sigma: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        if self.sigma is not None and self.weights is not None:
            raise ModelError("Give Gaussian either sigma (the true noise) or weights (relative), not both.")
        super().__post_init__()

    def refuse_complex(self, prediction: Any) -> None:
        if any(map(is_complex, (*expressions_of(self.sigma), *expressions_of(self.weights)))):
            raise ModelError("The sigma and the weights of Gaussian must be real.")

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs", "weights")
        spread = next(value for value in (self.sigma, self.weights, sp.S.One) if value is not None)
        observations, complex_data = [], set()
        for mean, obs, scale in align(prediction, self.obs, spread):
            pairs = [(mean, obs)]
            if is_complex(mean):
                complex_data |= variables_in([obs]) - variables_in([mean, scale])
                pairs = list(zip(split(mean), split(obs), strict=True))
            observations += [self._observation(*pair, scale, params) for pair in pairs]
        row = independent(observations, "estimated" if self.sigma is None else "expected")
        weights = () if self.weights is None else tuple(observed.values[2] for observed in observations)
        return replace(
            row,
            complex_data=frozenset(s for s in complex_data if not s.is_real),
            weights=weights,
            squares=all(observed.family is gaussian() for observed in observations),
        )

    def _observation(self, mean: sp.Expr, obs: sp.Expr, scale: sp.Expr, params: Sequence[Any]) -> Observation:
        if self.sigma is None:
            weights = Condition(scale, "weights must not be negative", low=0)
            residual = (mean - obs) * sp.sqrt(scale)
            return Observation(gaussian(), (mean, obs, scale), residual, conditions=(weights,))
        residual, constant = (mean - obs) / scale, sp.log(2 * sp.pi) / 2
        if not is_data(scale, params):
            return Observation(gaussian_with_sigma(), (mean, obs, scale), residual, constant)
        advice = "sigma must be positive (for counts that can be zero, use a Poisson loss)"
        positive = (Condition(scale, advice, low=ABOVE_ZERO),)
        return Observation(gaussian(), (mean, obs, scale**-2), residual, constant + sp.log(scale), positive)

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        given, power = (self.weights, -1) if self.sigma is None else (self.sigma, 2)
        variance = map_formula(given, lambda e: e.applyfunc(lambda v: v**power) if e.is_Matrix else e**power)
        return Observed(prediction, self.obs, sp.S.One if given is None else variance, NORMAL)
