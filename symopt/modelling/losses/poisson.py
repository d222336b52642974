"""Counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp
lazy from scipy import stats

from ...expressions.formulas import argument_of
from ..pieces import Condition, Row
from .base import Family, Observation, PredictionLoss, align, independent, m, y
from .distribution import Distribution, Observed, Values, gamma_shape, log_of


@cache
def poisson() -> Family:
    return Family(m - y * sp.log(m), (m,), {y: m})


@cache
def poisson_of_log() -> Family:
    return Family(sp.exp(m) - y * m, (m,))


def _negative_binomial(probability: float, mean: Values, error: Values, spread: Values) -> Values:
    shape = gamma_shape(mean, error)
    return np.where(mean == 0, 0, stats.nbinom.ppf(probability, shape, shape / (shape + mean)))


COUNT = Distribution(lambda mean, spread: mean, _negative_binomial, math.inf)


@dataclass(frozen=True)
class Poisson(PredictionLoss):
    """A count with the predicted mean."""

    obs: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        observations = []
        for mean, obs, one in align(prediction, self.obs, sp.S.One):
            log_mean = argument_of(sp.exp, mean)
            family = poisson() if log_mean is None else poisson_of_log()
            counts = (Condition(obs, "a Poisson observation must not be negative", low=0),)
            values = (mean if log_mean is None else log_mean, obs, one)
            observations.append(Observation(family, values, mean - obs, sp.loggamma(obs + 1), counts))
        return independent(observations)

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        return Observed(prediction, self.obs, sp.S.One, COUNT).linked("log", partial(log_of, params=params))
