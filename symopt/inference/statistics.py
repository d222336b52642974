"""The log-likelihood with its constants, and Pearson's χ²."""

import math

import numpy as np
import sympy as sp

from ..errors import ModelError
from ..graph.numpy_lowering import formula_of
from ..runtime.inputs.columns import blocks, scope_of
from ..runtime.results.fit import Fit
from ..runtime.results.uncertainty import is_estimated, require_likelihood
lazy from .comparison import compare
lazy from .observed import observed_of


def log_likelihood(fit: Fit) -> float:
    signature, terms = fit.signature, fit.problem.terms
    require_likelihood(signature)
    if signature.robust:
        raise ModelError("A robust loss is not a likelihood, so it has no loglik, AIC or BIC.")
    if not is_estimated(signature):
        return -fit.value - _total(fit, [term.row.constants for term in terms])
    n = fit.observations
    logs = [[sp.Piecewise((sp.log(w), w > 0), (0, True)) for w in term.row.weights] for term in terms]
    if fit.value == 0 or n == 0:
        return math.inf
    return (_total(fit, logs) - n * (math.log(4 * math.pi * fit.value / n) + 1)) / 2


def _total(fit: Fit, of_terms: list[list[sp.Expr]]) -> float:
    """The sum over the rows of each term's expressions, one for each residual or for each column of them."""
    signature, data = fit.signature, fit.outcome.inputs.data
    formulas = [(k, formula_of(expr)) for k, exprs in enumerate(of_terms) for expr in exprs if expr != 0]
    if any(formula.names for _, formula in formulas):
        fit.outcome.reread()
    total = 0.0
    for k, formula in formulas:
        scope = scope_of(signature, data, k) if formula.names else {}
        parts = (formula(block) for _, block in blocks({name: scope[name] for name in formula.names}))
        sums, sizes = np.sum([(part.sum(), part.size) for part in parts], axis=0)
        total += sums / sizes * data.rows[k] * signature.terms[k].residuals / len(of_terms[k])
    return float(total)


def pearson(fit: Fit) -> float:
    if all(term.squares or term.robust for term in fit.signature.terms):
        program, inputs = fit.outcome.reread()
        return float((program.evaluation(fit.layout).run("residuals", inputs.data, fit.x) ** 2).sum())
    total = 0.0
    for k, term in enumerate(fit.problem.terms):
        if not term.predicts or observed_of(term).distribution is None:
            raise ModelError("χ² needs observations with a variance, which this problem does not state.")
        total += float((compare(fit, k).standardised() ** 2).sum())
    return total
