"""Successes in trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
lazy from scipy import stats

from ...expressions.functions import logit_of, sigmoid, softplus
from ...expressions.intermediates import Let
from ..pieces import Condition, Row
from .base import Family, Observation, PredictionLoss, align, independent, m, s, y
from .distribution import Distribution, Observed, Values


@cache
def binomial() -> Family:
    return Family(-y * sp.log(m) - (s - y) * sp.log(1 - m), (m,), {y: s * m})


@cache
def binomial_of_logit() -> Family:
    # As two one-sided terms, so that a confident and correct prediction keeps its tiny loss and slope.
    return Family(y * softplus(-m) + (s - y) * softplus(m), (m,), {y: s * sigmoid(m)})


def _beta_binomial(probability: float, mean: Values, error: Values, trials: Values) -> Values:
    mean = mean.clip(1e-12, 1 - 1e-12)  # The beta law needs both outcomes to be possible.
    count = np.clip(mean * (1 - mean) / error**2 - 1, 1e-3, 1e7)
    return stats.betabinom.ppf(probability, trials, mean * count, (1 - mean) * count) / trials


PROPORTION = Distribution(lambda p, trials: p * (1 - p) / trials, _beta_binomial, 1.0, per_trial=True)


@dataclass(frozen=True)
class Binomial(PredictionLoss):
    """`obs` successes in `trials`, each with the predicted probability."""

    obs: Any
    trials: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs", "trials")
        entries = align(prediction, self.obs, self.trials)
        row = independent([_binomial(*entry) for entry in entries])
        return replace(row, weights=tuple(trials for *_, trials in entries))

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        return Observed(prediction, self.obs, self.trials, PROPORTION).linked("logit", logit_of)


@dataclass(frozen=True)
class Bernoulli(PredictionLoss):
    """An outcome of 0 or 1, with the predicted probability of 1."""

    obs: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        return independent([_binomial(*entry) for entry in align(prediction, self.obs, sp.S.One)])

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        return Binomial(self.obs, 1).observed(prediction, params)


def _binomial(probability: sp.Expr, obs: sp.Expr, trials: sp.Expr) -> Observation:
    if trials == 1:
        conditions = [Condition(obs, "a Bernoulli observation must lie between 0 and 1", 0, 1)]
        constant = sp.S.Zero
    else:
        conditions = [
            Condition(obs, "a Binomial observation must not be negative", low=0),
            Condition(trials - obs, "a Binomial observation must not exceed its trials", low=0),
        ]
        constant = sp.loggamma(obs + 1) + sp.loggamma(trials - obs + 1) - sp.loggamma(trials + 1)
    logit = logit_of(probability)
    if logit is None:
        logit = _logit_from_tails(probability)
    family = binomial() if logit is None else binomial_of_logit()
    values = (probability if logit is None else logit, obs, trials)
    return Observation(family, values, probability - obs / trials, constant, tuple(conditions))


def _logit_from_tails(probability: sp.Expr) -> sp.Expr | None:
    """The logit of a probit or a complementary log-log, whose 1 − p would round to zero within the data."""
    if isinstance(probability, Let):
        return _logit_from_tails(probability.definition)
    constant, rest = probability.as_coeff_Add()
    coefficient, function = rest.as_coeff_Mul()
    form = type(function), float(constant), float(coefficient)
    if form == (sp.exp, 1, -1) and isinstance(-function.exp, sp.exp):
        return sp.log(sp.exp(-function.exp) - 1)
    if form not in ((sp.erf, 0.5, 0.5), (sp.erf, 0.5, -0.5), (sp.erfc, 0, 0.5), (sp.erfc, 1, -0.5)):
        return None
    z = function.args[0] if (coefficient > 0) == isinstance(function, sp.erf) else -function.args[0]
    return sp.log(sp.erfc(-z, evaluate=False)) - sp.log(sp.erfc(z, evaluate=False))
