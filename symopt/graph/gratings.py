"""sin(N·v)/sin(v), which for a whole N is 0/0 at every multiple of π, and not only at zero."""

import sympy as sp

from ..expressions.intermediates import let
from .context import Context
from .expansion import plain
from .monomials import whole_power


def in_first_period(lower: Context, expr: sp.Mul) -> sp.Expr:
    """The same product, with v moved to within π/2 of zero."""
    powers = ((factor, *whole_power(factor)) for factor in expr.args)
    sines = [
        (factor, sine.args[0], k) for factor, base, k in powers if isinstance(sine := plain(base), sp.sin)
    ]
    pairs = [(above, below, top / v, v, k) for above, top, k in sines for below, v, j in sines if k == -j > 0]
    for above, below, count, v, k in sorted(pairs, key=lambda pair: not pair[2].is_Number):
        is_polynomial = all(whole_power(factor)[1] > 0 for factor in sp.Mul.make_args(count))
        if not is_polynomial or lower(count).active or (count.is_number and not float(count).is_integer()):
            continue
        nearest = sp.floor(let(v) / sp.pi + sp.S.Half, evaluate=False)
        turns = let(sp.Piecewise((nearest, sp.Eq(count, sp.floor(let(count)))), (0, True)))
        rest = let(let(v) - sp.pi * turns)
        sign = 1 - 2 * sp.Mod(turns * (count + 1), 2, evaluate=False) if k % 2 else 1
        others = (factor for factor in expr.args if factor not in (above, below))
        return sp.Mul(*others, sign, (sp.sin(count * rest) / sp.sin(rest)) ** k)
    return expr
