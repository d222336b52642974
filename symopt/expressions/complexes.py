"""Complex-valued models of real parameters, fitted as stacked real and imaginary parts."""

from collections.abc import Iterable

import sympy as sp

from .intermediates import Let, parts, subexpressions

REAL_VALUED = (sp.re, sp.im, sp.Abs, sp.arg)


def complex_parts(exprs: Iterable[sp.Basic], symbols: Iterable[sp.Symbol] = ()) -> set[sp.Basic]:
    """The subexpressions that I, or one of `symbols`, makes complex."""
    found = {sp.I, *symbols}
    for expr in subexpressions(exprs):
        if not isinstance(expr, REAL_VALUED) and any(part in found for part in parts(expr)):
            found.add(expr)
    return found


def is_complex(expr: sp.Expr) -> bool:
    return expr in complex_parts([expr])


def split(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    # Evaluating would expand the whole expression.
    return sp.re(expr, evaluate=False), sp.im(expr, evaluate=False)


def observed_symbols(residuals: Iterable[sp.Expr]) -> frozenset[sp.Symbol]:
    """The symbols that are only ever added and multiplied, and so may take complex values."""
    symbols, nested = set(), set()
    for expr in subexpressions(residuals):
        if isinstance(expr, sp.Symbol) and not isinstance(expr, Let) and not expr.is_real:
            symbols.add(expr)
        elif not isinstance(expr, sp.Add | sp.Mul | Let):
            nested.update(expr.args)
    return frozenset(symbols.difference(subexpressions(nested)))
