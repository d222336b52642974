"""A family of distributions. It states its loss and moments; its Fisher matrix is derived."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import sympy as sp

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
