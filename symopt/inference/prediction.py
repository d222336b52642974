"""Functions of the parameters and predictions at new data, with errors by the delta method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ..errors import DataError, ModelError
from ..losses import as_formula
from ..runtime.arrays import listed
from ..runtime.result import Band, Derived
from .evaluation import Evaluation, own_data, plain_table, stderr_of
from .observed import Observed, observed_of, predicting_terms, predictive_quantile

if TYPE_CHECKING:
    from ..runtime.result import Result

_MEANS = {None: np.asarray, "log": np.exp, "logit": special.expit, "softmax": special.expit}


def derived(fit: Result, expr: Any, data: Any) -> Derived:
    formula = as_formula(expr, "The argument of derived")
    evaluation = Evaluation(fit, formula, data, with_errors=True)
    values, errors = evaluation.values(), evaluation.stderr()
    if (on_bound := fit._uncertainty.at_bound).any():
        for rows, gradients in evaluation.gradients():
            errors[rows][gradients[..., on_bound].any(axis=-1)] = np.nan
    return Derived(evaluation.shaped(values, formula), evaluation.shaped(errors, formula))


def predict(fit: Result, data: Any, interval: str | None, level: float, term: int | None) -> Any:
    if interval not in (None, "confidence", "prediction"):
        raise DataError(f'interval must be "confidence" or "prediction", not {interval!r}.')
    term, *others = predicting_terms(fit._problem, term)
    if others:
        raise DataError(
            f"This sum has several predictions. Choose one with term=, from {listed([term, *others])}."
        )
    observed = observed_of(fit._problem.terms[term])
    data = own_data(fit, term) if data is None else data
    evaluation = Evaluation(fit, observed.mean, data, with_errors=interval is not None)
    tables = predicted_tables(fit, observed, evaluation, data, interval, level)
    shaped = [evaluation.shaped(table, observed.mean) for table in tables]
    return Band(*shaped) if interval else shaped[0]


def predicted_tables(
    fit: Result, observed: Observed, evaluation: Evaluation, data: Any, interval: str | None, level: float
) -> list[np.ndarray]:
    """The prediction and any interval's ends, each as (rows, entries)."""
    linear, mean_of = evaluation.values(), _MEANS[observed.link]
    mean = special.softmax(linear, axis=1) if observed.link == "softmax" else mean_of(linear)
    if interval is None:
        return [mean]
    if interval == "prediction" and observed.family in (None, "robust"):
        raise ModelError('This loss does not say how a new observation scatters. Use interval="confidence".')
    quantile = fit._uncertainty.quantile(level)
    if observed.link == "softmax":
        linear, error = _each_against_the_rest(fit, evaluation, linear)
    else:
        error = evaluation.stderr()
    if interval == "confidence":
        with np.errstate(over="ignore"):
            return [mean, mean_of(linear - quantile * error), mean_of(linear + quantile * error)]
    spread = spread_table(fit, observed, evaluation, data)
    if observed.family == "gaussian":
        noise = fit._uncertainty.noise_variance
        half = quantile * np.sqrt(error**2 + spread * (1 if noise is None else noise))
        return list(np.broadcast_arrays(mean, mean - half, mean + half))
    error = error * {None: 1, "log": mean, "logit": mean * (1 - mean)}[observed.link]
    ends = (
        predictive_quantile(str(observed.family), mean, error, spread, (1 + sign * level) / 2)
        for sign in (-1, 1)
    )
    return list(np.broadcast_arrays(mean, *ends))


def _each_against_the_rest(
    fit: Result, evaluation: Evaluation, logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of each class of a softmax, and their standard errors."""
    odds, errors, own = np.empty_like(logits), np.empty_like(logits), np.eye(logits.shape[1], dtype=bool)
    for rows, gradients in evaluation.gradients():
        rest = np.where(own, -np.inf, logits[rows, None, :])
        odds[rows] = logits[rows] - special.logsumexp(rest, axis=2)
        errors[rows] = stderr_of(fit, gradients - special.softmax(rest, axis=2) @ gradients)
    return odds, errors


def spread_table(fit: Result, observed: Observed, evaluation: Evaluation, data: Any) -> np.ndarray:
    table = plain_table(fit, observed.spread, data)
    return np.repeat(table, 2, axis=1) if evaluation.is_complex and table.shape[1] > 1 else table
