"""The log-likelihood with its constants, and Pearson's χ²."""

import math
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from ..errors import ModelError
from ..formulas import formula_of
from ..runtime.columns import blocks, scope_of
from ..runtime.rereading import unchanged_inputs
from ..runtime.uncertainty import is_estimated, require_likelihood

if TYPE_CHECKING:
    from ..runtime.result import Result


def log_likelihood(fit: Result) -> float:
    signature, terms = fit._source.signature, fit._problem.terms
    require_likelihood(signature)
    if any(term.robust for term in signature.terms):
        raise ModelError("A robust loss is not a likelihood, so it has no loglik, AIC or BIC.")
    if not is_estimated(signature):
        return -fit.value - _total(fit, [term.row.constants for term in terms])
    n = fit.observations
    logs = [[sp.Piecewise((sp.log(w), w > 0), (0, True)) for w in term.row.weights] for term in terms]
    if fit.value == 0 or n == 0:
        return math.inf
    return (_total(fit, logs) - n * (math.log(4 * math.pi * fit.value / n) + 1)) / 2


def _total(fit: Result, of_terms: list[list[sp.Expr]]) -> float:
    """The sum over the rows of each term's expressions, one for each residual or for each column of them."""
    signature, data = fit._source.signature, fit._outcome.inputs.data
    formulas = [(k, formula_of(expr)) for k, exprs in enumerate(of_terms) for expr in exprs if expr != 0]
    if any(formula.names for _, formula in formulas):
        unchanged_inputs(fit._source, fit._outcome)
    total = 0.0
    for k, formula in formulas:
        scope = scope_of(signature, data, k) if formula.names else {}
        parts = (formula(block) for _, block in blocks({name: scope[name] for name in formula.names}))
        sums, sizes = np.sum([(part.sum(), part.size) for part in parts], axis=0)
        total += sums / sizes * data.rows[k] * signature.terms[k].residuals / len(of_terms[k])
    return float(total)


def pearson(fit: Result) -> float:
    from .comparison import compare
    from .observed import observed_of

    if all(term.squares or term.robust for term in fit._source.signature.terms):
        inputs = unchanged_inputs(fit._source, fit._outcome)
        return float((fit._source.rows(inputs, fit.x, "residuals") ** 2).sum())
    total = 0.0
    for k, term in enumerate(fit._problem.terms):
        if not term.predicts or observed_of(term).family is None:
            raise ModelError("χ² needs observations with a variance, which this problem does not state.")
        total += float((compare(fit, k).standardised() ** 2).sum())
    return total
