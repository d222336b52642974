"""Positive observations whose noise is in proportion to their mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sympy as sp
lazy from scipy import stats

from ...expressions.symbols import is_data
from ..pieces import Condition, Row
from .base import ABOVE_ZERO, Family, Observation, PredictionLoss, align, independent, m, s, y
from .distribution import Distribution, Observed, Values, gamma_shape, log_of


@cache
def gamma() -> Family:
    return Family(s * (y / m + sp.log(m)), (m,), {y: m})


@cache
def gamma_with_shape() -> Family:
    return Family(gamma().loss + gamma_shape_terms(), (m, s), {y: m})


def gamma_shape_terms() -> sp.Expr:
    return sp.loggamma(s) - s * sp.log(s) - (s - 1) * sp.log(y)


def _scaled_f(probability: float, mean: Values, error: Values, shape: Values) -> Values:
    return mean * stats.f.ppf(probability, 2 * shape, 2 * gamma_shape(mean, error))


GAMMA = Distribution(lambda mean, shape: mean**2 / shape, _scaled_f, math.inf)


@dataclass(frozen=True)
class Gamma(PredictionLoss):
    """A positive observation with the predicted mean, and variance mean²/shape."""

    obs: Any
    shape: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        observations = []
        for mean, obs, shape in align(prediction, self.obs, self.shape):
            conditions = [Condition(obs, "a Gamma observation must be positive", low=ABOVE_ZERO)]
            family, constant = gamma_with_shape(), sp.S.Zero
            if is_data(shape, params):
                conditions.append(Condition(shape, "a Gamma shape must be positive", low=ABOVE_ZERO))
                family = gamma()
                constant = gamma_shape_terms().xreplace({y: obs, s: shape})
            observations.append(Observation(family, (mean, obs, shape), mean - obs, constant, (*conditions,)))
        return independent(observations)

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        return Observed(prediction, self.obs, self.shape, GAMMA).linked("log", partial(log_of, params=params))
