"""Sums of monomials in opaque expressions: a series' coefficients, in a form that shows what cancels."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import sympy as sp

type Monomial = frozenset[tuple[sp.Expr, int]]
type Terms = dict[Monomial, Fraction]

UNIT: Monomial = frozenset()
ONE: Terms = {UNIT: Fraction(1)}
_MOST_TERMS = 64
_MOST_BITS = 4096
_ROUNDING = 2**42
"""A sum this much smaller than its terms is zero: SymPy rounds exp(x + 4.0) to 54.6*exp(x)."""


class NoSeries(Exception):
    """The expression has no power series, or none within the limits on work."""


@lru_cache(4096)
def whole_power(expr: Any) -> tuple[Any, int]:
    """A base and a whole exponent. Of x**(-3*h/2) they are x**(h/2) and −3."""
    if not expr.is_Pow:
        return expr, 1
    factor, rest = expr.exp.as_coeff_Mul()
    factor = as_rational(factor) or factor
    whole = factor.p if factor.is_Rational else -1 if factor < 0 else 1
    exponent = factor / whole * rest
    return expr.base if exponent == 1 else sp.Pow(expr.base, exponent, evaluate=False), whole


def as_rational(exponent: Any) -> sp.Rational | None:
    """A constant exponent, if it is exact or a multiple of 0.5."""
    if exponent.is_Float and (2 * float(exponent)).is_integer():
        return sp.Rational(exponent)
    return exponent if exponent.is_Rational else None


def atom(expr: sp.Expr, exponent: int = 1) -> Terms:
    return {frozenset([(expr, exponent)]) if exponent else UNIT: Fraction(1)}


def number(expr: Any) -> Terms:
    value = expr if expr.is_Number else expr.evalf(20)
    if not (value.is_Rational or (value.is_Float and abs(value._mpf_[2]) < _MOST_BITS)):
        raise NoSeries
    exact = sp.Rational(value)
    return {UNIT: Fraction(exact.p, exact.q)} if exact else {}


def total(summands: Iterable[Terms]) -> Terms:
    found: Terms = {}
    for terms in summands:
        for monomial, factor in terms.items():
            if monomial not in found:
                found[monomial] = factor
            elif abs(both := found[monomial] + factor) * _ROUNDING < abs(factor):
                del found[monomial]
            else:
                found[monomial] = both
    if len(found) > _MOST_TERMS:
        raise NoSeries
    return found


@lru_cache(4096)
def merged(left: Monomial, right: Monomial, power: int = 1) -> Monomial:
    """left·right**power"""
    exponents = dict(left)
    for base, exponent in right:
        exponents[base] = exponents.get(base, 0) + power * exponent
    return frozenset(pair for pair in exponents.items() if pair[1])


def times(left: Terms, right: Terms) -> Terms:
    return total({merged(m, n): a * b for n, b in right.items()} for m, a in left.items())


def scaled(terms: Terms, factor: Fraction | int) -> Terms:
    return {monomial: factor * own for monomial, own in terms.items() if factor}


def raised(terms: Terms, exponent: int) -> Terms:
    if not terms and exponent > 0:
        return {}
    if not terms:
        raise NoSeries
    ((monomial, factor),) = as_one_term(terms).items()
    if abs(exponent) * (max(abs(factor.numerator), factor.denominator).bit_length() - 1) > _MOST_BITS:
        return times({merged(UNIT, monomial, exponent): Fraction(1)}, number(_number(factor) ** exponent))
    return {merged(UNIT, monomial, exponent): factor**exponent}


def as_one_term(terms: Terms) -> Terms:
    """A common factor times an opaque sum, which is the same for all multiples of these terms."""
    if len(terms) < 2:
        return terms
    exponents = [dict(monomial) for monomial in terms]
    least = {base: min(own.get(base, 0) for own in exponents) for own in exponents for base in own}
    common = frozenset(pair for pair in least.items() if pair[1])
    rest = {merged(monomial, common, -1): factor for monomial, factor in terms.items()}
    factors = {as_expr({monomial: Fraction(1)}): factor for monomial, factor in rest.items()}
    first = factors.get(sp.Add.make_args(sp.Add(*factors))[-1], Fraction(1))
    return times({common: first}, atom(as_expr(scaled(rest, 1 / first))))


def simplest(terms: Terms) -> Terms:
    """With its opaque sums multiplied out, if that leaves fewer terms, as in w + (1 − w)."""
    if len(terms) < 2 or not any(base.is_Add and k == 1 for monomial in terms for base, k in monomial):
        return terms
    opened = total(
        reduce(
            times, (_opened(base) if base.is_Add and k == 1 else atom(base, k) for base, k in m), {UNIT: c}
        )
        for m, c in terms.items()
    )
    return min(terms, opened, key=len)


def _opened(expr: sp.Add) -> Terms:
    def factor(part: Any) -> Terms:
        base, exponent = whole_power(part)
        return number(part) if part.is_Number else atom(base, exponent)

    return total(reduce(times, map(factor, sp.Mul.make_args(term))) for term in expr.args)


def as_expr(terms: Terms) -> sp.Expr:
    return sp.Add(*(sp.Mul(_number(c), *(b**k for b, k in monomial)) for monomial, c in terms.items()))


def _number(value: Fraction) -> sp.Expr:
    exact = sp.Rational(value.numerator, value.denominator)
    return exact if max(abs(exact.p), exact.q) < 2**32 else sp.Float(exact, precision=53)
