"""Formulas that are 0/0, 0·∞ or ∞ − ∞ as written, at points where they have a plain limit.

The candidates are the zeros of denominators, and the points at which the terms of a sum may balance. A series
in each shows whether anything cancels there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp

from .confluence import series_where_equal
from .expansion import Expansion, nearby, pivot_of, plain, smooth_parts, spelled_out
from .monomials import NoSeries, as_expr, as_rational, whole_power
from .polynomials import Truncation
from .series import Series, Term, add, product

_DEPTH = 6
"""How far below a factor or a term to look for its zeros and poles."""
_MOST_ROOTS = 12
_MOST_TERMS = 8
"""In a longer sum, only terms with poles are expanded."""
_ODD = (sp.sin, sp.sinh, sp.tanh, sp.atan, sp.asinh, sp.erf)
_MOST_COMBINED = 4
"""More overlapping limits than this are taken one at a time, since their combinations are exponential."""
_MOST_FACTORS = 4
"""Of one product that get series of their own as well."""

type Found = Iterator[tuple[list[sp.Expr], Series]]
"""Factors or terms that cancel, with their joint series."""


class NearZero(sp.Expr):
    """A formula as written, and cases. Each is a series, and pairs of an argument and its greatest size."""

    is_commutative = True
    is_number = False


class Limit(NamedTuple):
    members: frozenset[sp.Expr]
    """The factors or the terms that the series stands for."""
    series: sp.Expr
    reaches: dict[sp.Expr, float]


@lru_cache(4096)
def with_series(expr: Any) -> tuple[sp.Expr, ...] | None:
    """A product's factors or a sum's terms, with those that cancel joined. A power gives one part."""
    if expr.is_Pow:
        return _of_power(expr)
    groups: list[tuple[frozenset[sp.Expr], list[Limit]]] = []
    for limit in _at_poles(expr) + (_of_magnified(expr) if expr.is_Mul else _of_difference(expr)):
        touched = [group for group in groups if group[0] & limit.members]
        joined = limit.members.union(*(members for members, _ in touched))
        limits = [*(other for _, own in touched for other in own), limit]
        groups = [*(group for group in groups if group not in touched), (joined, limits)]
    if not groups:
        return None
    others = [arg for arg in expr.args if not any(arg in members for members, _ in groups)]
    return (*others, *(_joined(expr, members, limits) for members, limits in groups))


@lru_cache(4096)
def _at_poles(expr: Any) -> tuple[Limit, ...]:
    return tuple(_of_product(expr.args) if expr.is_Mul else _of_sum(expr.args))


def _joined(expr: Any, members: frozenset[sp.Expr], limits: list[Limit]) -> NearZero:
    args = [arg for arg in expr.args if arg in members]
    cases = []
    for limit in sorted(limits, key=lambda limit: -len(limit.members)):
        rest = [arg for arg in args if arg not in limit.members]
        if len(limits) > _MOST_COMBINED and len(rest) > 1:
            rest = [NearZero(expr.func(*rest, evaluate=False))]
        cases.append(_case(expr.func(limit.series, *rest), limit))
    written = (_without_series(arg, [own for own in limits if arg in own.members]) for arg in args)
    return NearZero(expr.func(*written, evaluate=False), *cases)


def _without_series(expr: Any, outer: list[Limit]) -> sp.Expr:
    """A part as written, so that its differences get no series where an outer one takes their place."""
    whole = plain(expr)
    if (inner := _of_difference(whole)) and not _at_poles(whole):
        is_covered = all(any(_scales(own) <= _scales(limit) for own in outer) for limit in inner)
        return NearZero(whole) if is_covered else expr
    if whole.is_Mul and not _at_poles(whole):
        factors = tuple(_without_series(factor, outer) for factor in whole.args)
        return expr if factors == whole.args else sp.Mul(*factors)
    if whole.is_Pow and whole.exp.is_Integer and (base := _without_series(whole.base, outer)) != whole.base:
        return base**whole.exp
    return expr


def _scales(limit: Limit) -> set[sp.Expr]:
    """What has to be small for its series to hold, without constant factors."""
    return {z.as_coeff_Mul()[1] for z in limit.reaches}


def _case(series: sp.Expr, limit: Limit) -> sp.Tuple:
    return sp.Tuple(series, *(sp.Tuple(*pair) for pair in limit.reaches.items()))


def _about_each(
    roots: Iterable[sp.Expr], exprs: Sequence[sp.Expr], find: Callable[[Expansion, list[sp.Expr]], Found]
) -> list[Limit]:
    """`find` gets the expansion in each root, and those of the expressions that the root bears on."""
    limits: list[Limit] = []
    for root in _first(roots):
        touched = [expr for expr in exprs if _bears_on(root, expr)]
        if len(touched) < 2:
            continue
        covered = [
            own.members for own in limits if all({root, -root} & {*_zeros(z, _DEPTH)} for z in own.reaches)
        ]
        with suppress(NoSeries):
            for members, series in find(expand := Expansion(root, exprs), touched):
                if any(own.issuperset(members) for own in covered):
                    break
                limits.append(_limit(expand, members, series))
    return limits


def _limit(expand: Expansion, members: Iterable[sp.Expr], series: Series) -> Limit:
    cut = Truncation(expand.root, series.cancelled)
    value = as_expr(series.value(cut))
    return Limit(frozenset(members), value, cut.reaches | _not_negative(expand.positive))


def _not_negative(exprs: Iterable[sp.Expr]) -> dict[sp.Expr, float]:
    return {sp.sign(expr, evaluate=False) - 1: 2.0 for expr in exprs}


def _of_product(factors: Sequence[sp.Expr]) -> list[Limit]:
    def find(expand: Expansion, touched: list[sp.Expr]) -> Found:
        orders = {factor: expand.factor(factor).order for factor in touched if not isinstance(factor, sp.exp)}
        members = [factor for factor, order in orders.items() if order]
        if min(orders.values(), default=0) >= 0 or not any(
            orders[f] > 0 and whole_power(f)[1] > 0 for f in members
        ):
            return
        core = product(*map(expand.factor, members))
        if core.order < 0 and not core.cancelled:
            return
        lossy = [factor for factor in members if expand(factor).cancelled]
        members += [f for f in factors if f not in members and _belongs(expand.factor(f), core)]
        yield members, product(*map(expand.factor, members))
        # With several scales, one factor may lose its digits before the others' arguments are small.
        for factor in lossy if len(lossy) <= _MOST_FACTORS and not core.variable else ():
            if expand(factor).cancelled > 1 and expand(factor).arguments != core.arguments:
                yield [factor], expand(factor)

    poles = [root for factor in factors for root in _poles(factor, _DEPTH)]
    zeros = {factor: own for factor in (factors if poles else ()) if (own := _zeros(factor, _DEPTH))}
    # Where a denominator such as √(b² + u) − b is zero, only the numerator may tell.
    is_obscure = any(root.is_Add and len(_zeros(root, _DEPTH)) > 1 for root in poles)
    keys = set(map(_key, poles))
    shared = (root for own in zeros.values() for root in own if is_obscure or _key(root) in keys)
    bearing = (root for root in poles if any(_bears_on(root, factor) for factor in zeros))
    return _about_each([*shared, *bearing], factors, find)


def _bears_on(root: sp.Expr, expr: sp.Expr) -> bool:
    return not nearby(expr).isdisjoint((root, pivot_of(root)))


def _belongs(factor: Series, core: Series) -> bool:
    """Whether it is a function of the same argument, or a scale that may be zero, as t in sin(k*t)/(k*t)."""
    if not isinstance(factor, Term):
        return (
            bool(core.variable)
            and factor.variable is not None
            and product(core, factor).variable == core.variable
        )
    scales = {base for monomial in [*core.arguments, *core.leading] for base, _ in monomial}
    return any(base in scales for monomial in factor.factor for base, _ in monomial)


def _of_sum(terms: Sequence[sp.Expr]) -> list[Limit]:
    def find(expand: Expansion, touched: list[sp.Expr]) -> Found:
        poles = [term for term in touched if expand(term).order < 0]
        choices = [own for own in (poles, terms if is_short else []) if len(own) > 1]
        order = min(expand(term).order for term in poles or touched)
        best = None
        for members in choices:
            series = add(*map(expand, members))
            if not isinstance(series, Term) and series.order > order:
                best, order = (list(members), series), series.order
        if best:
            yield best

    roots, singular = defaultdict(list), defaultdict[Any, dict[sp.Expr, None]](dict)
    for term in terms:
        for root in _poles(term, _DEPTH):
            roots[_key(root)].append(root)
            singular[_key(root)][term] = None
    is_short, limits = len(terms) <= _MOST_TERMS, [*_of_three_equal(terms), *_of_logs(terms)]
    for key, (first, *others) in singular.items():
        # A lone pole can meet only a reciprocal, as in coth(1/T) − T, or cancel within its own term.
        if others or (is_short and (roots[key][0].is_Pow or (first.is_Mul and with_series(first)))):
            limits += _about_each(roots[key], terms if is_short else [first, *others], find)
    return limits


@lru_cache(4096)
def _of_difference(expr: Any) -> tuple[Limit, ...]:
    """Terms that cancel with no denominator to show where, as in 1 − cos(u) and √(t² + 1) − t."""
    if not expr.is_Add or len(expr.args) > _MOST_TERMS:
        return ()
    factors = [factor for term in expr.args for factor in sp.Mul.make_args(term)]
    terms = [term for term in expr.args if not _has_own_scale(term, factors)]
    if len(terms) < 2 or not any(_is_radical(f) or f.is_Function for t in terms for f in _factors(t, _DEPTH)):
        return ()
    # A series about another point would bring back the 0/0 that these are rid of.
    taken = {member for limit in _at_poles(expr) for member in limit.members}
    terms = [term for term in terms if term not in taken and not any(map(has_limit, nearby(term)))]
    limits: list[Limit] = []
    for root in _first(root for term in terms for f in _factors(term, _DEPTH) for root in _flat_points(f)):
        with suppress(NoSeries):
            for side in (1, -1):
                expand = Expansion(root, terms, side)
                if found := _cancelling(expand, terms):
                    new = _limit(expand, *found)
                    if not any(own.members >= new.members and _scales(own) <= _scales(new) for own in limits):
                        limits.append(new)
                if not expand.positive:
                    break
    return tuple(limits)


def _of_magnified(expr: sp.Mul) -> tuple[Limit, ...]:
    """A difference with the factors that its series divides out. Apart, their derivatives would cancel."""
    taken = {member for limit in _at_poles(expr) for member in limit.members}
    powers = {factor: whole_power(factor) for factor in expr.args if factor not in taken}
    limits = []
    for factor, (base, exponent) in powers.items():
        for own in (own for own in _of_difference(plain(base)) if len(own.members) == len(plain(base).args)):
            series = own.series**exponent
            inner = dict(map(whole_power, sp.Mul.make_args(series)))
            if scales := [other for other, (scale, n) in powers.items() if inner.get(scale) == -n]:
                limits.append(Limit(frozenset([factor, *scales]), sp.Mul(series, *scales), own.reaches))
    return tuple(limits)


def _has_own_scale(term: sp.Expr, factors: Sequence[sp.Expr]) -> bool:
    """Whether it has a factor that occurs nowhere else, so that nothing can cancel it."""
    opaque = (f for f in sp.Mul.make_args(term) if not f.is_number and not smooth_parts(f))
    return any(sum(own in nearby(factor) for factor in factors) == 1 for own in opaque)


def has_limit(expr: Any) -> bool:
    """Whether it gets a series at the zero of a denominator."""
    return bool(_of_power(expr) if expr.is_Pow else (expr.is_Add or expr.is_Mul) and _at_poles(expr))


def _factors(expr: Any, depth: int) -> Iterator[sp.Expr]:
    """The functions, powers and symbols of which it is a rational function."""
    expr = plain(expr)
    if depth and (expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer)):
        for part in smooth_parts(expr):
            yield from _factors(part, depth - 1)
    elif not expr.is_number:
        yield expr


def _is_radical(expr: Any) -> bool:
    """Whether one of `_factors` is a root of more than a product of symbols."""
    parts = _factors(expr.base, _DEPTH) if expr.is_Pow and expr.exp.is_Number else None
    return parts is not None and (
        any(part.is_Add for part in nearby(expr.base)) or any(part.is_Function for part in parts)
    )


def _flat_points(expr: Any) -> Iterator[sp.Expr]:
    """The roots at which a function has a plain series, or at which one term under a radical prevails."""
    if expr.is_Function and smooth_parts(expr):
        argument = plain(expr.args[-1])
        yield from _vanishing(argument - 1 if isinstance(expr, sp.log) else argument)
    elif _is_radical(expr):
        terms = sp.Add.make_args(plain(expr.base))[:_MOST_TERMS]
        yield from (root for term in terms for root in _vanishing(term))
        if (power := as_rational(expr.exp)) is not None:
            yield from _far_points(expr.base, terms, power)


def _far_points(radicand: sp.Expr, terms: Sequence[sp.Expr], power: sp.Rational) -> Iterator[sp.Expr]:
    """The reciprocals in which a power of a growing radicand has a series."""
    # Coordinates such as x − x₀ count only beside a number, which spares differences of distances.
    has_number = any(term.is_number for term in terms)
    bases = dict.fromkeys(whole_power(factor)[0] for term in terms for factor in sp.Mul.make_args(term))
    for base in (base for base in bases if not base.is_number and (has_number or not smooth_parts(base))):
        with suppress(NoSeries):
            if (order := Expansion(1 / base, [radicand])(radicand).order) < 0:
                yield sp.Pow(base, sp.Rational(-1, (order * power).q), evaluate=False)


def _cancelling(expand: Expansion, terms: Sequence[sp.Expr]) -> tuple[Sequence[sp.Expr], Series] | None:
    """All the terms, or else those that meet their like in another, if they cancel enough for a series."""

    def is_met(term: sp.Expr) -> bool:
        order = expand(term).order
        return any(
            expand(term)[order].keys() & expand(other)[order].keys() for other in terms if other != term
        )

    for members in dict.fromkeys([tuple(terms), tuple(filter(is_met, terms))]):
        if len(members) < 2 or isinstance(series := add(*map(expand, members)), Term):
            continue
        if series.order <= min(expand(term).order for term in members):
            continue
        # A single order is lost in any saturation curve or difference of peaks, which are to stay cheap.
        radicals = (f for term in members for f in _factors(term, _DEPTH) if _is_radical(f))
        if series.cancelled > series.step or any(expand(radical).arguments for radical in radicals):
            return members, series
    return None


def _of_three_equal(terms: Sequence[sp.Expr]) -> Iterator[Limit]:
    """Terms that divide by the differences of three symbols."""
    gaps = {term: own for term in terms if (own := list(filter(_is_gap, _poles(term, _DEPTH))))}
    symbols = list(sp.ordered({x for own in gaps.values() for gap in own for x in gap.free_symbols}))
    if len(symbols) == 3 <= len(gaps) <= _MOST_TERMS:
        with suppress(NoSeries):
            yield Limit(frozenset(gaps), *series_where_equal(list(gaps), symbols))


def _is_gap(root: sp.Expr) -> bool:
    signs, terms = zip(*(term.as_coeff_Mul() for term in sp.Add.make_args(root)), strict=True)
    return len(terms) == 2 and sum(signs) == 0 and all(term.is_Symbol for term in terms)


def _of_logs(terms: Sequence[sp.Expr]) -> Iterator[Limit]:
    """Such as log(1 − exp(−u)) − log(u), which is the log of a product."""
    for weight, logs in logs_by_weight(terms, sp.log).items():
        by_factor = {z if sign > 0 else sp.Pow(z, -1, evaluate=False): (term, z) for term, sign, z in logs}
        for limit in _of_product(list(by_factor)):
            members, domain = zip(*(own for f, own in by_factor.items() if f in limit.members), strict=True)
            series = weight * sp.log(limit.series, evaluate=False)
            yield Limit(frozenset(members), series, limit.reaches | _not_negative(domain))


def logs_by_weight(terms: Sequence[sp.Expr], kind: Any) -> dict[sp.Expr, list[tuple[sp.Expr, int, sp.Expr]]]:
    """The terms ±weight·kind(z) that share a weight, each with its sign and its z."""
    found = [
        (t, f) for t in terms for f in sp.Mul.make_args(t) if isinstance(plain(f), kind) and not f.is_number
    ]
    groups = defaultdict[sp.Expr, dict[sp.Expr, Any]](dict)
    for term, function in found if len(found) > 1 else ():
        weight = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor != function))
        sign = -1 if weight.could_extract_minus_sign() else 1
        groups[sign * weight][term] = term, sign, plain(function).args[0]
    return {weight: list(own.values()) for weight, own in groups.items() if 1 < len(own) <= _MOST_TERMS}


def _of_power(expr: sp.Pow) -> tuple[sp.Expr] | None:
    """Such as (1 + u)**(1/u)."""
    if not _poles(expr.exp, _DEPTH):
        return None
    factors = (sp.log(expr.base, evaluate=False), *sp.Mul.make_args(expr.exp))
    cases = [
        _case(sp.exp(sp.Mul(own.series, *(f for f in factors if f not in own.members)), evaluate=False), own)
        for own in _of_product(factors)
    ]
    return (NearZero(expr, *cases),) if cases else None


def _key(root: sp.Expr) -> frozenset[sp.Expr]:
    """What roots that may be the same have in common."""
    zero = root.base if root.is_Pow else root
    terms = zero.args if zero.is_Add else [pivot_of(root) if zero.is_Mul else zero]
    return frozenset(term.as_coeff_Mul()[1] for term in terms if not term.is_Number)


@lru_cache(4096)
def _poles(expr: Any, depth: int) -> tuple[sp.Expr, ...]:
    """The roots at which it may be infinite."""
    base, exponent = whole_power(expr)
    if exponent < 0:
        return _zeros(base, _DEPTH)
    if depth and (base != expr or expr.is_Add or expr.is_Mul or spelled_out(expr) != expr):
        return _first(root for part in smooth_parts(expr) for root in _poles(part, depth - 1))
    return ()


@lru_cache(4096)
def _zeros(expr: Any, depth: int) -> tuple[sp.Expr, ...]:
    """The roots at which it may be zero, the outermost first."""
    exponent, parts = whole_power(expr)[1], smooth_parts(expr)
    if expr.is_number or exponent < 0 or isinstance(expr, sp.exp):
        return ()
    if not depth or not parts or (expr.is_Pow and exponent == 1):
        return (expr,)
    if expr.is_Add:
        return _first([expr, *_balances(expr, depth - 1)])
    if expr.is_Function and spelled_out(expr) == expr:
        return _first([expr, *_of_argument(expr, depth - 1)])
    return _first(root for part in parts for root in _zeros(part, depth - 1))


def _of_argument(function: Any, depth: int) -> tuple[sp.Expr, ...]:
    """The roots at which its argument is zero, or for a log, one."""
    argument = plain(function.args[-1])
    if isinstance(function, sp.log):
        return _zeros(argument - 1, depth)
    return _vanishing(argument, depth)


def _vanishing(expr: Any, depth: int = _DEPTH) -> tuple[sp.Expr, ...]:
    """Its zeros, or else the reciprocals of its denominators."""
    powers = map(whole_power, sp.Mul.make_args(expr))
    return _zeros(expr, depth) or tuple(1 / base for base, exponent in powers if exponent < 0)


def _balances(expr: sp.Add, depth: int) -> Iterator[sp.Expr]:
    """The roots at which a sum's functions and powers may cancel."""
    signs, terms = zip(*(term.as_coeff_Mul() for term in expr.args), strict=True)
    is_odd = any(isinstance(term, _ODD) for term in terms)  # SymPy moves the sign of their argument outside.
    if len(terms) > _MOST_TERMS or (len({sign.is_negative for sign in signs}) < 2 and not is_odd):
        return
    first, *_, last = map(plain, terms)
    if len(terms) == 2 and first.func is last.func and (first.is_Pow or first.is_Function):
        differing = [(a, b) for a, b in zip(first.args, last.args, strict=False) if a != b]
        for a, b in differing if len(differing) == 1 else ():
            yield from _zeros(a - b, depth) + (_zeros(a + b, depth) if first.is_Pow else ())
    for factor in (plain(factor) for term in terms for factor in sp.Mul.make_args(plain(term))):
        if factor.is_Pow and (sp.S.One in terms or not factor.exp.is_Integer):
            yield from _zeros(plain(factor.base) - 1, depth) + _zeros(factor.exp, depth)
            for term in sp.Add.make_args(plain(factor.base))[:_MOST_TERMS]:
                yield from _zeros(term, depth)
        elif factor.is_Function and smooth_parts(factor):
            yield from _of_argument(factor, depth)


def _first(roots: Iterable[sp.Expr]) -> tuple[sp.Expr, ...]:
    return tuple(dict.fromkeys(roots))[:_MOST_ROOTS]
