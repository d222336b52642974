"""A sum's series as three symbols meet, such as the rates in a chain of decays.

Each pair of them has its own series, but that still divides by the distance to the third.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import sympy as sp

from ..expressions.intermediates import let
from .expansion import Expansion
from .monomials import NoSeries, Terms, as_expr, atom, raised, times
from .polynomials import enough
from .series import SMALL, add

_REACH = 1 / 2
"""Just beyond it, a second derivative divides by four small distances and keeps 9 digits."""
_GAPS = sp.Dummy("gap"), sp.Dummy("gap")


def series_where_equal(
    terms: Sequence[sp.Expr], symbols: Sequence[sp.Expr]
) -> tuple[sp.Expr, dict[sp.Expr, float]]:
    """The series in the distances from the first symbol, and the greatest size of each of its arguments."""
    first, *others = symbols
    moved = [
        term.xreplace({x: first + SMALL * gap for x, gap in zip(others, _GAPS, strict=True)})
        for term in terms
    ]
    series = add(*map(Expansion(SMALL, moved), moved))
    arguments = [times({m: c}, atom(SMALL, -1)) for m, c in series.arguments.items()]
    units = [
        own
        for gap in _GAPS
        for z in arguments
        if not as_expr(own := times(z, atom(gap, -1))).has(SMALL, *_GAPS)
    ]
    if len(arguments) != len(_GAPS) or len(units) != len(_GAPS) or units[0] != units[1]:
        raise NoSeries
    names = defaultdict[sp.Expr, sp.Expr](sp.Dummy)

    @cache
    def coefficient(order: int) -> sp.Expr:
        return _divided_out(times(series[order], raised(units[0], -order)), names)

    def size(order: int) -> Fraction:
        return Fraction(str(sum(map(abs, coefficient(order).as_coefficients_dict().values()))))

    if any(map(size, range(series.start, 0))) or not size(0):
        raise NoSeries
    kept, reach = enough(lambda order: size(order) / size(0), _REACH)
    whole = sp.Add(*map(coefficient, range(len(kept))))
    # It must hold where the unit is zero, as at the start of a decay.
    if not all(whole.is_polynomial(names[base]) for monomial in units[0] for base, k in monomial if k > 0):
        raise NoSeries
    common, rest = sp.factor_terms(whole).as_independent(*_GAPS, as_Add=False)
    scaled = {gap: let((x - first) * as_expr(units[0])) for x, gap in zip(others, _GAPS, strict=True)}
    value = common * sp.horner(rest, *_GAPS)
    return value.xreplace(scaled | {name: base for base, name in names.items()}), dict.fromkeys(
        scaled.values(), reach
    )


def _divided_out(terms: Terms, names: defaultdict[sp.Expr, sp.Expr]) -> sp.Expr:
    """As a polynomial in the gaps. All else goes by a name, so that SymPy leaves it as it is."""
    if any(base.has(SMALL) for monomial in terms for base, _ in monomial):
        raise NoSeries
    whole = sp.Add(
        *(
            sp.Rational(c) * sp.Mul(*((b if b.has(*_GAPS) else names[b]) ** k for b, k in monomial))
            for monomial, c in terms.items()
        )
    )
    if not (whole := sp.expand(sp.cancel(whole))).is_polynomial(*_GAPS):
        raise NoSeries
    return whole
