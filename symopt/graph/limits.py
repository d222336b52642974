"""Products that are 0/0 or 0·∞ as written, at points where they have a plain limit."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import sympy as sp

from .context import Context
from .function_table import arguments

NEAR_ZERO = 1 / 32
_TERMS = 10
"""Of a series within NEAR_ZERO, for full precision in the second derivative too."""
_VANISH_AT_ZERO = (sp.sin, sp.tan, sp.sinh, sp.tanh, sp.asin, sp.atan, sp.asinh, sp.atanh, sp.erf)


def near_zero(expr: sp.Mul) -> tuple[sp.Expr, list[sp.Expr]] | None:
    """For a product such as sin(u)/u or u/(exp(u) − 1): u, and factors that equal it while u is small."""
    exponents = dict(factor.as_base_exp() for factor in expr.args)
    for base, exponent in exponents.items():
        if not exponent.is_Integer or (found := _vanishing(base)) is None:
            continue
        shape, u = found
        parts = [piece for part in sp.Mul.make_args(u) for piece in _in_terms_of(part, exponents)]
        powers = (part.as_base_exp() for part in parts if not part.is_number)
        if any(k.is_positive and (exponents.get(b, sp.S.Zero) * exponent).is_negative for b, k in powers):
            order, series = _series(shape)
            others = (b**k for b, k in exponents.items() if b != base)
            cancelled = sp.Mul(*others, *(part ** (order * exponent) for part in parts))
            return u, [*sp.Mul.make_args(cancelled), series.xreplace({arguments(1)[0]: u}) ** exponent]
    return None


def _in_terms_of(part: sp.Expr, bases: Iterable[sp.Expr]) -> tuple[sp.Expr, ...]:
    """A sum as a multiple of one of the bases, if it is one: SymPy distributes numbers over sums."""
    for base in bases if part.is_Add else ():
        coefficient, term = base.args[-1].as_coeff_Mul() if base.is_Add else (1, base)
        if (ratio := part.as_coefficients_dict()[term] / sp.S(coefficient)) and part - ratio * base == 0:
            return ratio, base
    return (part,)


def _vanishing(expr: Any) -> tuple[sp.Expr, sp.Expr] | None:
    """A function that is zero at zero, written in `arguments(1)`, and what it is applied to here."""
    (z,) = arguments(1)
    if isinstance(expr, _VANISH_AT_ZERO):
        return expr.func(z), expr.args[0]
    if isinstance(expr, sp.besselj) and expr.order.is_Integer and expr.order > 0:
        return sp.besselj(expr.order, z), expr.argument
    if isinstance(expr, sp.log) and expr.args[0].as_coeff_Add()[0] - 1 == 0:
        return sp.log(1 + z), expr.args[0].as_coeff_Add()[1]
    constant, rest = expr.as_coeff_Add()
    coefficient, function = rest.as_coeff_Mul()
    if function.is_Pow and not function.exp.is_number and constant + coefficient == 0:
        return constant + coefficient * sp.exp(z), function.exp * sp.log(function.base)
    if isinstance(function, sp.exp | sp.cos | sp.cosh) and constant + coefficient == 0:
        return constant + coefficient * function.func(z), function.args[0]
    return None


@cache
def _series(shape: sp.Expr) -> tuple[int, sp.Expr]:
    """n and p, such that the function is zⁿ·p(z) near zero."""
    (z,) = arguments(1)
    coefficients: list[sp.Expr] = []
    order = 0
    while len(coefficients) < _TERMS:
        order, shape = order + 1, shape.diff(z)
        if (coefficient := shape.subs(z, 0) / sp.factorial(order)) or coefficients:
            coefficients.append(coefficient)
    polynomial = sp.S.Zero
    for coefficient in reversed(coefficients):
        polynomial = coefficient + z * polynomial
    return order + 1 - _TERMS, polynomial


def is_gate(lower: Context, factor: Any, factors: tuple[Any, ...]) -> bool:
    """Whether the product is zero where this factor is, whatever the others are there."""
    if isinstance(factor, sp.Piecewise):
        return any(value == 0 for value, _ in factor.args)
    if isinstance(factor, sp.exp):  # As in exp(−1/x)/x, or a lognormal density at x = 0.
        divisors = {other.base for other in factors if other.is_Pow and other.exp.is_negative}
        poles = {inner.args[0] for inner in factor.atoms(sp.log)}
        poles |= {inner.base for inner in factor.atoms(sp.Pow) if inner.exp.is_negative}
        return any(not lower(base).active for base in divisors & poles if base.is_Symbol)
    return isinstance(factor, sp.Heaviside | sp.KroneckerDelta)
