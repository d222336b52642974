"""A formula's series about the zero of one of its subexpressions.

Whatever has no series, or lies too deep, is carried along as an opaque factor. That may hide a cancellation,
but never makes a series wrong.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ..expressions.functions import sigmoid, softplus
from ..expressions.intermediates import Let, let
from .function_table import NAME_OF, Composite, arguments, record_of, slope_rule
from .monomials import (
    ONE,
    UNIT,
    NoSeries,
    Terms,
    as_expr,
    as_one_term,
    as_rational,
    atom,
    number,
    raised,
    scaled,
    times,
    whole_power,
)
from .polynomials import Taylor, Truncation
from .series import Applied, Change, Closed, Series, Term, add, change_of, grouped, product

_MOST_PARTS = 80
"""Of one factor or term, the nearest first."""
_LARGEST_LET = 120
_MOST_MULTIPLIED_OUT = 4
_ROUGH = (sp.Abs, sp.Max, sp.Min, sp.atan2)
_MOST_DERIVATIVES = 4
_SMOOTH_THROUGHOUT = (sp.tanh, sp.atan, sp.asinh, sp.erf, sp.erfc, sigmoid, softplus)
"""No singularity of these is within 1 of the real axis."""
_ADDITION_THEOREMS = {
    sp.sin: (sp.cos, sp.cos, sp.sin, 1),
    sp.cos: (sp.cos, sp.sin, sp.sin, -1),
    sp.sinh: (sp.cosh, sp.cosh, sp.sinh, 1),
    sp.cosh: (sp.cosh, sp.sinh, sp.sinh, 1),
}
"""g, h, k and the sign, in f(a + b) = f(a)·g(b) ± h(a)·k(b)."""


@lru_cache(4096)
def spelled_out(expr: Any) -> Any:
    """What a let or a composite function stands for, or else the expression itself."""
    if isinstance(expr, Let):
        return expr.definition if _is_small(expr) else expr
    if not expr.is_Function or not isinstance(record := record_of(expr), Composite):
        return expr
    *_, z = names = arguments(len(expr.args))
    if isinstance(expr, sp.sinc):
        return sp.sin(expr.args[0], evaluate=False) / expr.args[0]
    if isinstance(expr, sp.jn) and expr.order.is_Integer and 0 <= expr.order <= _MOST_MULTIPLIED_OUT:
        return sp.expand_func(sp.jn(expr.order, z)).xreplace({z: expr.argument})
    return expr if record.jumps or len(names) > 1 else sp.S(record.definition(*expr.args))


def plain(expr: Any) -> Any:
    while (inner := spelled_out(expr)) != expr:
        expr = inner
    return expr


def _is_small(named: Let) -> bool:
    """Whether it is worth looking into, as the state of a recurrence is not."""
    found = [named.definition]
    for expr in found:
        found += [expr.definition] if isinstance(expr, Let) else expr.args
        if len(found) > _LARGEST_LET:
            return False
    return True


def smooth_parts(expr: Any) -> tuple[Any, ...]:
    """The parts in which it may have a series."""
    if expr.is_Add or expr.is_Mul:
        return expr.args
    if expr.is_Pow:
        base, whole = whole_power(expr)
        return expr.args if whole == 1 else (base,)
    if (inner := spelled_out(expr)) != expr:
        return (inner,)
    if type(expr) not in NAME_OF or isinstance(expr, _ROUGH) or (record := record_of(expr)) is None:
        return ()
    return () if record.jumps or not all(arg.is_Number for arg in expr.args[:-1]) else expr.args[-1:]


@lru_cache(4096)
def nearby(expr: sp.Expr) -> frozenset[sp.Expr]:
    """The subexpressions that an expansion looks at."""
    found, seen = [expr], {expr}
    for inner in found:
        if len(found) > _MOST_PARTS:
            break
        found += (new := [part for part in smooth_parts(inner) if part not in seen and not part.is_Number])
        seen.update(new)
    return frozenset(seen)


class Expansion:
    """The series of some expressions, and of their parts, in a `root` that tends to zero.

    √(b²) is taken to be `side`·b.
    """

    def __init__(self, root: sp.Expr, exprs: Iterable[sp.Expr], side: int = 1) -> None:
        self.root, self._side = root, side
        self._visible = frozenset[sp.Expr]().union(*map(nearby, [root, *exprs]))
        self._known: dict[sp.Expr, Series] = {root: Term(ONE, 1)}
        self.positive: list[sp.Expr] = []
        """What the series take to be positive."""
        zero, order = _as_power(root)
        self._known[zero] = Term(ONE, order)
        # SymPy multiplies numbers into sums and powers into products, so the root may not appear whole.
        if (pivot := pivot_of(zero)) != zero:
            (own,) = (term for term in sp.Add.make_args(zero) if pivot in sp.Mul.make_args(term))
            others = (product(Term(number(-sp.S.One)), self(t)) for t in sp.Add.make_args(zero) if t != own)
            divisors = (_whole_power(self(factor), -1) for factor in sp.Mul.make_args(own) if factor != pivot)
            self._known[pivot] = product(add(Term(ONE, order), *others), *divisors)

    def __call__(self, expr: Any) -> Series:
        if expr not in self._known:
            self._known[expr] = self._expanded(expr)
        return self._known[expr]

    def _expanded(self, expr: Any) -> Series:
        if expr.is_number:
            return Term(number(expr))
        parts = smooth_parts(expr)
        if not parts or not all(part.is_Number or part in self._visible for part in parts):
            return Term(atom(expr))
        if expr.is_Add:
            return add(*map(self, parts))
        if expr.is_Mul:
            is_multiple = len(parts) == 2 and parts[0].is_Number
            return product(*map(self if is_multiple else self.factor, parts))
        if expr.is_Pow and len(parts) == 1:
            return _whole_power(self.factor(parts[0]), whole_power(expr)[1])
        if spelled_out(expr) != expr:
            return self(parts[0])
        series = self._power(expr) if expr.is_Pow else _function(expr, self(parts[0]))
        if series is None:
            return Term(atom(expr))
        if isinstance(series, Term):
            return series
        is_logarithm = isinstance(expr, sp.log) and not series[0]
        lost = series.order if is_logarithm else 0
        return Closed(series, lambda cut: times(cut.root(-series.start), atom(expr)), lost)

    def factor(self, expr: sp.Expr) -> Series:
        return grouped(self(expr))

    def _power(self, expr: sp.Pow) -> Series | None:
        base, exponent = self.factor(expr.base), self.factor(expr.exp)
        if (power := as_rational(expr.exp)) is not None:
            return self._radical(base, power)
        if (logarithm := _logarithm(base)) is None or not _is_finite(whole := product(exponent, logarithm)):
            return None
        if exponent.start < 0:
            return _exponential(whole)
        constant, change = self._constant_power(base[0], as_expr(exponent[0])), change_of(whole)
        return product(Term(constant), Applied(_about(sp.exp), change)) if change else Term(constant)

    def _radical(self, base: Series, power: sp.Rational) -> Series | None:
        """In a reciprocal, the base may grow without bound: √(t² + 1) is t·√(1 + 1/t²)."""
        order, degree = base.order * power, _as_power(self.root)[1]
        if not order.is_Integer or (order and degree > 0) or _is_negative(base[base.order]):
            return None
        side = self._side if (power.q, degree) == (2, -1) else 1
        if order:
            self.positive.append(side * self.root)
        leading = Term(scaled(self._constant_power(base[base.order], power), side ** abs(order.p)), order.p)
        return (
            leading
            if isinstance(base, Term)
            else product(leading, _binomial(base, Fraction(power.p, power.q)))
        )

    def _constant_power(self, base: Terms, exponent: sp.Expr) -> Terms:
        ((monomial, factor),) = as_one_term(base).items()
        if exponent.is_Rational and exponent.q == 2 and monomial and not any(k % 2 for _, k in monomial):
            half = {frozenset((part, k // 2) for part, k in monomial): Fraction(self._side)}
            self.positive.append(as_expr(half))  # As b is, where b − √(b² − u) cancels
            return times(raised(half, exponent.p), number(sp.S(factor) ** exponent))
        if exponent.is_Integer:
            return raised(base, exponent.p)
        limit, whole = whole_power(sp.Pow(as_expr(base), exponent))
        return raised(number(limit) if limit.is_number else atom(limit), whole)


def _as_power(root: Any) -> tuple[sp.Expr, int]:
    """What equals a whole power of the root, and that power."""
    if not (root.is_Pow and root.exp.is_Rational and abs(root.exp.p) == 1):
        return root, 1
    zero, order = _as_power(root.base)
    return zero, order * root.exp.p * root.exp.q


@lru_cache(4096)
def pivot_of(root: Any) -> sp.Expr:
    """A factor of one of its terms, to be written in terms of the root. A whole term is best."""
    if (zero := _as_power(root)[0]) != root:
        return pivot_of(zero)
    terms = sp.Add.make_args(root)
    if (root.is_Add or root.is_Mul) and len(terms) <= _MOST_PARTS:
        factors = [factor for term in terms for factor in sp.Mul.make_args(term) if not factor.is_number]
        for term in sorted(terms, key=lambda term: term.as_coeff_Mul()[1].is_Mul):
            for factor in sp.Mul.make_args(term):
                if not factor.is_Pow and sum(factor in nearby(other) for other in factors) == 1:
                    return factor
    return root


def _is_finite(series: Series) -> bool:
    return series.start >= 0 or series.order >= 0


def _is_negative(limit: Terms) -> bool:
    return limit.keys() == {UNIT} and limit[UNIT] < 0


def _value(kind: Any, limit: Terms) -> Terms:
    """A function of a limit, in one form for both its signs."""
    argument, (z,) = as_expr(limit), arguments(1)
    if argument.is_Number:
        return number(kind(argument))
    if argument.could_extract_minus_sign() and (parity := kind(-z) / kind(z)).is_Number:
        return times(number(parity), atom(kind(-argument, evaluate=False)))
    return atom(kind(argument, evaluate=False))


def _function(expr: Any, argument: Series) -> Series | None:
    kind = expr.func
    if kind in (sp.exp, sp.log):
        return _exponential(argument) if kind is sp.exp else _logarithm(argument)
    if not _is_finite(argument):
        return None
    limit, change = argument[0], change_of(argument)
    if change and kind in _ADDITION_THEOREMS and limit:
        g, h, k, sign = _ADDITION_THEOREMS[kind]
        first = product(Term(_value(kind, limit)), Applied(_about(g), change))
        return add(first, product(Term(scaled(_value(h, limit), sign)), Applied(_about(k), change)))
    if change and limit.keys() <= {UNIT}:
        with suppress(NoSeries):
            return Applied(_about(kind, as_expr(limit), *expr.args[:-1]), change)
    if kind not in (*_ADDITION_THEOREMS, *_SMOOTH_THROUGHOUT):
        return None
    return Applied(_AboutExpression(kind, limit), change) if change else Term(_value(kind, limit))


def _exponential(exponent: Series) -> Series | None:
    if not _is_finite(exponent):
        return None
    # SymPy keeps the number in an exponent apart if it is a float.
    groups = ({m: c for m, c in exponent[0].items() if (m == UNIT) == own} for own in (True, False))
    constant = product(*(Term(_value(sp.exp, group)) for group in groups if group))
    return product(constant, Applied(_about(sp.exp), change)) if (change := change_of(exponent)) else constant


def _relative_change(series: Series, scale: Fraction | int = 1) -> Series:
    """scale·w, where the series is its leading term times 1 + w."""
    return Change(product(Term(scaled(raised(series[series.order], -1), scale), -series.order), series))


def _logarithm(series: Series) -> Series | None:
    limit = series[0]
    if series.order or _is_negative(limit):
        return None
    constant = Term(_value(sp.log, as_one_term(limit)))
    if isinstance(series, Term):
        return constant
    return add(constant, Applied(_about(sp.log, sp.S.One), _relative_change(series)))


def _whole_power(base: Series, exponent: int) -> Series:
    if isinstance(base, Term):
        return Term(raised(base.factor, exponent), base.start * exponent)
    if 0 < exponent <= _MOST_MULTIPLIED_OUT:
        return product(*[base] * exponent)
    leading = Term(raised(base[base.order], exponent), base.order * exponent)
    whole = product(leading, _binomial(base, exponent))
    return Closed(whole, lambda cut: raised(base.tail(base.order, cut), exponent))


def _binomial(base: Series, exponent: Fraction | int) -> Series:
    """(1 + w)**exponent, where the base is its leading term times 1 + w."""

    @cache
    def binomial(k: int) -> Fraction:
        return binomial(k - 1) * Fraction(exponent - k + 1, k * exponent) if k else Fraction(1)

    return Applied(_AboutNumber(binomial), _relative_change(base, exponent))


class _AboutNumber(NamedTuple):
    taylor: Taylor

    def coefficient(self, k: int) -> Terms:
        return scaled(ONE, self.taylor(k))

    def remainder(self, count: int, change: Terms, cut: Truncation) -> Terms:
        return cut.polynomial(lambda k: self.taylor(count + k), change)


class _AboutExpression(NamedTuple):
    """Its coefficients are formulas, so the remainder is taken in its form as an integral."""

    kind: Any
    limit: Terms

    def coefficient(self, k: int) -> Terms:
        if not k:
            return _value(self.kind, self.limit)
        return scaled(
            atom(_derivative(self.kind, k)(let(as_expr(self.limit)))), Fraction(1, math.factorial(k))
        )

    def remainder(self, count: int, change: Terms, cut: Truncation) -> Terms:
        mean = cut.mean(_derivative(self.kind, count), as_expr(self.limit), change, count - 1)
        return scaled(mean, Fraction(1, math.factorial(count)))


@cache
def _derivative(kind: Any, count: int) -> sp.Lambda:
    (z,) = arguments(1)
    if count > _MOST_DERIVATIVES:
        raise NoSeries
    return sp.Lambda(z, kind(z).diff(z, count))


@lru_cache(256)
def _about(kind: Any, centre: sp.Expr = sp.S.Zero, *orders: sp.Expr) -> _AboutNumber:
    """A function's Taylor series: each coefficient is from the one before in that of SymPy's derivative."""
    value, (*names, z) = number(kind(*orders, centre)), arguments(len(orders) + 1)

    @cache
    def slope() -> Series:
        rule = slope_rule(NAME_OF[kind], len(orders) + 1, len(orders))
        rule = rule.xreplace({**dict(zip(names, orders, strict=True)), z: centre + z})
        return Expansion(z, [rule])(rule)

    @cache
    def taylor(k: int) -> Fraction:
        terms = slope()[k - 1] if k else value
        if terms.keys() - {UNIT} or (k == 1 and not _is_finite(slope())):
            raise NoSeries
        return terms.get(UNIT, Fraction()) / max(k, 1)

    return _AboutNumber(taylor)
