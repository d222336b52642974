"""The textbook Voigt profile, put back together after SymPy has taken it apart.

SymPy expands re(exp(z²)·erfc(z)) at once, into products that hold I and are 0·∞ in the profile's wings.
"""

import random
from collections import defaultdict
from functools import lru_cache
from itertools import product

import sympy as sp

from .complexes import is_complex
from .functions import erfcx

_ANALYTIC = (sp.Atom, sp.Add, sp.Mul, sp.Pow, sp.erfc, sp.exp, sp.sin, sp.cos)
_POINTS = 4
_DIGITS = 60
_AGREEMENT = 1e-13


@lru_cache(maxsize=256)
def restore_faddeeva(expr: sp.Expr) -> sp.Expr:
    """The expression with each expanded real or imaginary part of erfcx(z) written as such."""
    if not _complex_tails(expr):
        return expr
    real = expr.replace(
        lambda e: isinstance(e, sp.re | sp.im) and not is_complex(e.args[0]),
        lambda e: e.args[0] if isinstance(e, sp.re) else sp.S.Zero,
    )
    restored = real.replace(lambda e: e.is_Add and is_complex(e) and e.has(sp.exp), _regrouped)
    return restored if restored.has(erfcx) else expr


def _complex_tails(expr: sp.Expr) -> frozenset[sp.Expr]:
    return frozenset(tail.args[0] for tail in expr.atoms(sp.erfc) if is_complex(tail))


def _regrouped(total: sp.Add) -> sp.Expr:
    groups = defaultdict(list)
    for term in total.args:
        groups[_complex_tails(term)].append(term)
    return sp.Add(*(_recognised(sp.Add(*terms), arguments) for arguments, terms in groups.items()))


def _recognised(expr: sp.Expr, arguments: frozenset[sp.Expr]) -> sp.Expr:
    # Expanding and cancelling takes SymPy minutes. Both sides are analytic, so sampling settles it.
    if len(arguments) != 2 or not all(isinstance(e, _ANALYTIC) for e in sp.preorder_traversal(expr)):
        return expr
    generator, symbols = random.Random(0), sorted(expr.free_symbols, key=str)
    points = [{s: sp.Float(generator.uniform(0.5, 2), _DIGITS) for s in symbols} for _ in range(_POINTS)]
    values = [expr.xreplace(point).evalf(_DIGITS) for point in points]
    for z, part in product(sorted(arguments, key=sp.default_sort_key), (sp.re, sp.im)):
        wanted = (part(erfcx(z.xreplace(point).evalf(_DIGITS)).evalf(_DIGITS).expand()) for point in points)
        ratios = [complex(value / other) for value, other in zip(values, wanted, strict=True)]
        if all(abs(ratio - ratios[0].real) < _AGREEMENT * abs(ratio) for ratio in ratios):
            return sp.nsimplify(ratios[0].real, rational=True) * part(erfcx(z), evaluate=False)
    return expr
