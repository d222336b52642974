"""A term read as a prediction, what it is compared with, and the noise between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ..errors import DataError, ModelError
from ..functions import Softmax, logit_of
from ..intermediates import lets_in
from ..losses import Bernoulli, Binomial, Categorical, Gamma, Gaussian, Poisson, argument_of, map_formula
from ..problems import Prediction, Problem, Residuals, Term
from ..symbols import variables_in

Values = np.ndarray


@dataclass(frozen=True)
class Observed:
    mean: Any
    """The prediction, as one expression, a tuple or a column; so are the next two."""
    observation: Any = None
    spread: Any = sp.S.One
    """The family's other quantity: the variance less any estimated level, the trials or the shape."""
    family: str | None = None
    link: str | None = None
    """If given, `mean` is the prediction's log or logit, or a softmax's logits, in which bands are formed."""


def predicting_terms(problem: Problem, term: int | None) -> list[int]:
    """The given term, or else those that predict data."""
    terms = problem.terms
    if term is not None and (not isinstance(term, int) or not 0 <= term < len(terms)):
        raise DataError(f"term must be a number from 0 to {len(terms) - 1}, not {term!r}.")
    found = [k for k in (range(len(terms)) if term is None else [term]) if terms[k].predicts]
    if not found:
        raise ModelError("An Objective predicts nothing. Evaluate an expression with derived(expr, data).")
    if len(found) == 1:
        return found
    return [k for k in found if terms[k].variables.difference(problem.params)] or found


@lru_cache(maxsize=64)
def observed_of(term: Term) -> Observed:
    if isinstance(term, Residuals):
        return _of_residuals(term)
    assert isinstance(term, Prediction)
    loss, mean = term.loss, term.y
    if isinstance(loss, Gaussian):
        if loss.sigma is not None:
            return Observed(mean, loss.obs, _power(loss.sigma, 2), "gaussian")
        return Observed(
            mean, loss.obs, sp.S.One if loss.weights is None else _power(loss.weights, -1), "gaussian"
        )
    if isinstance(loss, Bernoulli | Binomial):
        trials = loss.trials if isinstance(loss, Binomial) else sp.S.One
        return _linked(Observed(mean, loss.obs, trials, "binomial"), "logit", logit_of)
    if isinstance(loss, Poisson | Gamma):
        family, spread = ("gamma", loss.shape) if isinstance(loss, Gamma) else ("poisson", sp.S.One)
        return _linked(Observed(mean, loss.obs, spread, family), "log", lambda e: _log_of(e, term.params))
    if isinstance(loss, Categorical) and isinstance(mean, Softmax):
        logits = mean.args[0]
        return Observed(tuple(logits) if isinstance(logits, sp.MatrixBase) else logits, link="softmax")
    return Observed(mean)


def _power(formula: Any, exponent: int) -> Any:
    return map_formula(formula, lambda e: e.applyfunc(lambda v: v**exponent) if e.is_Matrix else e**exponent)


def _linked(plain: Observed, link: str, inner: Callable[[sp.Expr], sp.Expr | None]) -> Observed:
    linear = map_formula(plain.mean, inner)
    if linear is None or (isinstance(linear, tuple) and None in linear):
        return plain
    return Observed(linear, plain.observation, plain.spread, plain.family, link)


def _log_of(mean: sp.Expr, params: tuple[Any, ...]) -> sp.Expr | None:
    """The log of exponentials times an exposure, which holds no parameter."""
    if mean.is_Matrix:
        return argument_of(sp.exp, mean)
    exposure, factors = _data_factor(mean, params)
    logs = [argument_of(sp.exp, factor) for factor in factors]
    return None if None in logs else sp.Add(sp.log(exposure), *logs)


def _is_data(expr: sp.Expr, params: tuple[Any, ...]) -> bool:
    return variables_in([expr]).isdisjoint(params)


def _data_factor(expr: sp.Expr, params: tuple[Any, ...]) -> tuple[sp.Expr, list[sp.Expr]]:
    """The product of the factors that hold no parameter, and the other factors."""
    data, others = sp.sift(sp.Mul.make_args(expr), lambda factor: _is_data(factor, params), binary=True)
    return sp.Mul(*data), others


def _of_residuals(term: Residuals) -> Observed:
    parts = [
        _solve_for_observation(r, term.params) for r in (term.r if isinstance(term.r, tuple) else [term.r])
    ]
    mean, observation, spread = zip(*parts, strict=True) if isinstance(term.r, tuple) else parts[0]
    return Observed(mean, observation, spread, "gaussian" if term.loss is None else "robust")


def _solve_for_observation(residual: sp.Expr, params: tuple[Any, ...]) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """Read a residual as (prediction - observation) * scale. Gives the first two, and the variance."""
    if lets_in([residual])[-1:] == [residual]:
        return _solve_for_observation(residual.definition, params)
    scale, summands = sp.S.One, sp.Add.make_args(residual)
    if not residual.is_Matrix:
        sums = [factor for factor in _data_factor(residual, params)[1] if factor.is_Add]
        if len(sums) == 1:
            scale, summands = residual / sums[0], sums[0].args
        # Such as model/s - y/s
        shared = set.intersection(*(set(sp.Mul.make_args(part)) for part in summands))
        common = _data_factor(sp.Mul(*shared), params)[0]
        scale, summands = scale * common, tuple(part / common for part in summands)
    inputs = variables_in(part for part in summands if not _is_data(part, params))
    candidates = [part for part in summands if _is_data(part, params) and variables_in([part]) - inputs]
    if len(candidates) != 1 or not inputs:
        raise ModelError(
            "Which part of this residual is the observation cannot be told. Write the problem as a "
            "Prediction, or evaluate the model with derived(expr, data)."
        )
    rest = [part for part in summands if part != candidates[0]]
    mean, observation = sum(rest[1:], rest[0]), -candidates[0]
    # A number in front is a weight that SymPy has multiplied out.
    weight, observation = observation.as_coeff_mmul() if observation.is_Matrix else observation.as_coeff_Mul()
    return mean / weight, observation.doit(deep=False), (scale * weight) ** -2


def variance(family: str | None, mean: Values, spread: Values) -> Values:
    """Of one observation, a Binomial's as a proportion, less any estimated noise level."""
    if family == "binomial":
        return mean * (1 - mean) / spread
    return mean if family == "poisson" else mean**2 / spread if family == "gamma" else spread


def predictive_quantile(
    family: str, mean: Values, error: Values, spread: Values, probability: float
) -> Values:
    """Of a new observation, taking its uncertain mean from the conjugate law with that standard error."""
    from scipy import stats

    with np.errstate(all="ignore"):
        precision = np.minimum((mean / error) ** 2, 1e12)
        if family == "poisson":
            return np.where(
                mean == 0, 0, stats.nbinom.ppf(probability, precision, precision / (precision + mean))
            )
        if family == "gamma":
            return mean * stats.f.ppf(probability, 2 * spread, 2 * precision)
        mean = mean.clip(1e-12, 1 - 1e-12)  # The beta law needs both outcomes to be possible.
        count = np.clip(mean * (1 - mean) / error**2 - 1, 1e-3, 1e7)
        return stats.betabinom.ppf(probability, spread, mean * count, (1 - mean) * count) / spread
