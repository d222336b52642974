"""Distributions of one observation. Each states its loss and moments; its Fisher matrix is derived."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import sympy as sp

from .functions import sigmoid, softplus

# The prediction, the observation, and the family's other quantity: weight, sigma, trials or shape.
m, y, s = (sp.Dummy(name, real=True) for name in "mys")


@dataclass(frozen=True)
class Family:
    loss: sp.Expr
    coordinates: tuple[sp.Dummy, ...]
    """Which of m and s hold parameters."""
    moments: Mapping[sp.Expr, sp.Expr] = field(default_factory=dict)
    """The expectations of the powers of y that the loss's Hessian holds."""

    @cached_property
    def fisher(self) -> sp.ImmutableMatrix:
        """The expected Hessian of the loss."""
        return sp.ImmutableMatrix(
            [[self._expected(self.loss.diff(a).diff(b)) for a in self.coordinates] for b in self.coordinates]
        )

    def _expected(self, expr: sp.Expr) -> sp.Expr:
        if not expr.has(y):
            return expr
        return sp.factor(sp.expand(expr).xreplace(self.moments))


@cache
def gaussian() -> Family:
    return Family(s * (m - y) ** 2 / 2, (m,))


@cache
def gaussian_with_sigma() -> Family:
    return Family((m - y) ** 2 / (2 * s**2) + sp.log(s), (m, s), {y: m, y**2: m**2 + s**2})


@cache
def binomial() -> Family:
    return Family(-y * sp.log(m) - (s - y) * sp.log(1 - m), (m,), {y: s * m})


@cache
def binomial_of_logit() -> Family:
    # As two one-sided terms, so that a confident and correct prediction keeps its tiny loss and slope.
    return Family(y * softplus(-m) + (s - y) * softplus(m), (m,), {y: s * sigmoid(m)})


@cache
def poisson() -> Family:
    return Family(m - y * sp.log(m), (m,), {y: m})


@cache
def poisson_of_log() -> Family:
    return Family(sp.exp(m) - y * m, (m,))


@cache
def gamma() -> Family:
    return Family(s * (y / m + sp.log(m)), (m,), {y: m})


@cache
def gamma_with_shape() -> Family:
    return Family(gamma().loss + gamma_shape_terms(), (m, s), {y: m})


def gamma_shape_terms() -> sp.Expr:
    return sp.loggamma(s) - s * sp.log(s) - (s - 1) * sp.log(y)
