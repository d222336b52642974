"""A term read as a prediction, what it is compared with, and the noise between them."""

from functools import lru_cache
from typing import Any

import sympy as sp

from ..errors import DataError, ModelError
from ..expressions.intermediates import lets_in
from ..expressions.symbols import data_factor, is_data, variables_in
from ..modelling.formulation import Formulation, PredictionTerm, ResidualsTerm, Term
from ..modelling.losses.distribution import NORMAL, Distribution, Observed


def predicting_terms(problem: Formulation, term: int | None) -> list[int]:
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
    if isinstance(term, PredictionTerm):
        return term.loss.observed(term.y, term.params)
    assert isinstance(term, ResidualsTerm)
    return _of_residuals(term)


def _of_residuals(term: ResidualsTerm) -> Observed:
    parts = [
        _solve_for_observation(r, term.params) for r in (term.r if isinstance(term.r, tuple) else [term.r])
    ]
    mean, observation, spread = zip(*parts, strict=True) if isinstance(term.r, tuple) else parts[0]
    return Observed(mean, observation, spread, NORMAL if term.loss is None else Distribution())


def _solve_for_observation(residual: sp.Expr, params: tuple[Any, ...]) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """Read a residual as (prediction - observation) * scale. Gives the first two, and the variance."""
    if lets_in([residual])[-1:] == [residual]:
        return _solve_for_observation(residual.definition, params)
    scale, summands = sp.S.One, sp.Add.make_args(residual)
    if not residual.is_Matrix:
        sums = [factor for factor in data_factor(residual, params)[1] if factor.is_Add]
        if len(sums) == 1:
            scale, summands = residual / sums[0], sums[0].args
        # Such as model/s - y/s
        shared = set.intersection(*(set(sp.Mul.make_args(part)) for part in summands))
        common = data_factor(sp.Mul(*shared), params)[0]
        scale, summands = scale * common, tuple(part / common for part in summands)
    inputs = variables_in(part for part in summands if not is_data(part, params))
    candidates = [part for part in summands if is_data(part, params) and variables_in([part]) - inputs]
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
