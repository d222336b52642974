"""Functions of the parameters and predictions at new data, with errors by the delta method."""

from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import special

from ..errors import DataError, ModelError
from ..expressions.formulas import as_formula, expressions_of
from ..expressions.symbols import variables_in
from ..modelling.losses.distribution import NORMAL, Distribution, Observed
from ..runtime.inputs.columns import as_rows
from ..runtime.inputs.containers import as_numbers, keys_of, listed, name_of, pick
from ..runtime.inputs.entries import check_consistent, check_entries
from ..runtime.inputs.validation import check_alignment
from ..runtime.results.fit import Fit
from .observed import observed_of, predicting_terms
from .propagation import Propagation, own_data, plain_table

_MEANS = {None: np.asarray, "log": np.exp, "logit": special.expit, "softmax": special.expit}


class Derived(NamedTuple):
    value: Any
    stderr: Any


class Band(NamedTuple):
    value: Any
    low: Any
    high: Any


def derived(fit: Fit, expr: Any, data: Any) -> Derived:
    formula = as_formula(expr, "The argument of derived")
    propagation = Propagation(fit, formula, data, with_errors=True)
    _check_labels(fit, data)
    values, errors = propagation.values(), propagation.stderr()
    errors[np.isnan(values)] = np.nan
    if (on_bound := fit.uncertainty.at_bound).any():
        for rows, slopes, places in propagation.gradients():
            errors[rows][((slopes != 0) & on_bound[places]).any(axis=-1)] = np.nan
    shaped = [propagation.shaped(table, formula) for table in (values, errors)]
    if isinstance(expr, sp.MatrixBase) and min(expr.shape) > 1:
        shaped = [table.reshape(*table.shape[:-1], *expr.shape) for table in shaped]
    return Derived(*shaped)


def predict(fit: Fit, data: Any, interval: str | None, level: float, term: int | None) -> Any:
    if interval not in (None, "confidence", "prediction"):
        raise DataError(f'interval must be "confidence" or "prediction", not {interval!r}.')
    term = _chosen_term(fit, data, term)
    observed = observed_of(fit.problem.terms[term])
    given = own_data(fit, term) if data is None else data
    propagation = Propagation(fit, observed.mean, given, with_errors=interval is not None)
    _check_labels(fit, data)
    if interval == "prediction" and data is not None:
        _check_spread_rows(fit, observed, data)
    tables = predicted_tables(fit, observed, propagation, given, interval, level)
    if data is None and (rows := fit.outcome.inputs.data.rows[term]) > len(tables[0]):
        tables = [table.repeat(rows, axis=0) for table in tables]  # A prediction that no column enters
    shaped = [propagation.shaped(table, observed.mean) for table in tables]
    return Band(*shaped) if interval else shaped[0]


def _check_labels(fit: Fit, data: Any) -> None:
    if entries := check_entries(fit.signature, data=data):
        check_consistent(entries, fit.outcome.inputs.entries, "the fit")


def _check_spread_rows(fit: Fit, observed: Observed, data: Any) -> None:
    """The mean and the spread read the data apart, but their rows are paired."""
    read = {v.name for v in variables_in([*expressions_of(observed.mean), *expressions_of(observed.spread)])}
    variables = [v for v in fit.signature.data if v.name in read and not v.rank]
    values = pick(data, (v.name for v in variables), "The data")
    arrays = (as_rows(v, as_numbers(value, v.name)) for v, value in zip(variables, values, strict=True))
    columns = zip(variables, values, arrays, strict=True)
    check_alignment({v.name: (value, array) for v, value, array in columns if array.ndim > len(v.shape)})


def _chosen_term(fit: Fit, data: Any, term: int | None) -> int:
    """The given term, or else the only one that the data can serve."""
    terms = served = predicting_terms(fit.problem, term)
    if len(terms) > 1 and (keys := keys_of(data)) is not None:
        given, params = set(map(name_of, keys)), fit.layout.names
        means = (expressions_of(observed_of(fit.problem.terms[k]).mean) for k in terms)
        needs = ({variable.name for variable in variables_in(mean)}.difference(params) for mean in means)
        served = [k for k, names in zip(terms, needs, strict=True) if names and names <= given]
    if len(served) != 1:
        raise DataError(f"This sum has several predictions. Choose one with term=, from {listed(terms)}.")
    return served[0]


def predicted_tables(
    fit: Fit, observed: Observed, propagation: Propagation, data: Any, interval: str | None, level: float
) -> list[np.ndarray]:
    """The prediction and any interval's ends, each as (rows, entries)."""
    linear, mean_of = propagation.values(), _MEANS[observed.link]
    mean = special.softmax(linear, axis=1) if observed.link == "softmax" else mean_of(linear)
    if interval is None:
        return [mean]
    law = observed.distribution or Distribution()
    if interval == "prediction" and law is not NORMAL and law.predictive_quantile is None:
        raise ModelError('This loss does not say how a new observation scatters. Use interval="confidence".')
    quantile = fit.uncertainty.quantile(level)
    if observed.link == "softmax":
        linear, error = _each_against_the_rest(propagation, linear)
    else:
        error = propagation.stderr()
    if interval == "confidence":
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = mean_of(linear - quantile * error), mean_of(linear + quantile * error)
        if law.highest_mean is not None:  # A mean that is itself out of range stays inside its band.
            low = np.maximum(low, np.minimum(mean, 0))
            high = np.minimum(high, np.maximum(mean, law.highest_mean))
        return [mean, low, high]
    spread = spread_table(fit, observed, propagation, data)
    if law.predictive_quantile is None:
        noise = fit.uncertainty.noise_variance
        half = quantile * np.sqrt(error**2 + spread * (1 if noise is None else noise))
        return list(np.broadcast_arrays(mean, mean - half, mean + half))
    error = error * {None: 1, "log": mean, "logit": mean * (1 - mean)}[observed.link]
    with np.errstate(all="ignore"):
        ends = [law.predictive_quantile((1 + sign * level) / 2, mean, error, spread) for sign in (-1, 1)]
    return list(np.broadcast_arrays(mean, *ends))


def _each_against_the_rest(propagation: Propagation, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of each class of a softmax, and their standard errors."""
    odds, errors, own = np.empty_like(logits), np.empty_like(logits), np.eye(logits.shape[1], dtype=bool)
    for rows, slopes, places in propagation.gradients():
        rest = np.where(own, -np.inf, logits[rows, None, :])
        odds[rows] = logits[rows] - special.logsumexp(rest, axis=2)
        errors[rows] = propagation.stderr_of(slopes - special.softmax(rest, axis=2) @ slopes, places)
    return odds, errors


def spread_table(fit: Fit, observed: Observed, propagation: Propagation, data: Any) -> np.ndarray:
    table = plain_table(fit, observed.spread, data)
    return np.repeat(table, 2, axis=1) if propagation.is_complex and table.shape[1] > 1 else table
