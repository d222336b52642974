"""Proof that two matrices are equal. Numbers only ever serve to give up early."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import sympy as sp

from ..intermediates import expand_lets, expanded_size
from ..symbols import variables_in
from .examples import Examples
from .numeric import Arithmetic, draw

ROUNDING = 1e-14
"""The relative difference up to which two floating-point coefficients are the same number."""
_LARGEST_EXPANSION = 100_000


def proved_equal(left: Any, right: Any) -> bool:
    """True is a proof; False only says that none was found."""
    pairs = list(dict.fromkeys((a, b) for a, b in zip(left, right, strict=True) if a - b != 0))
    return not pairs or (not seen_to_differ(pairs) and all(any(_proofs(a, b)) for a, b in pairs))


def seen_to_differ(pairs: list[tuple[sp.Expr, sp.Expr]]) -> bool:
    exprs = [expr for pair in pairs for expr in pair]
    arithmetic, generator = Arithmetic(), random.Random(0)
    evaluate, symbols = arithmetic.evaluator(exprs), sorted(variables_in(exprs), key=str)
    for scales in ((1,), (0.5,), (1, -1), (3, -3)):
        values = evaluate(
            {symbol: draw(symbol, generator, scales) for symbol in symbols}, Examples(generator)
        )
        for a, b in zip(values[::2], values[1::2], strict=True):
            if arithmetic.is_real(a - b) and abs(a - b) > 1e-9 * (abs(a) + abs(b)) + 1e-30:
                return True
    return False


def _proofs(left: sp.Expr, right: sp.Expr) -> Iterator[bool]:
    """Attempts, cheapest first."""
    yield _same_terms(left, right)
    if expanded_size([left, right]) > _LARGEST_EXPANSION:
        return
    real = {symbol: sp.Dummy(real=True) for symbol in variables_in([left, right]) if not symbol.is_real}
    left, right = (expand_lets(side).xreplace(real).doit() for side in (left, right))
    yield _same_terms(left, right)
    (top, bottom), (other_top, other_bottom) = (sp.together(side).as_numer_denom() for side in (left, right))
    yield _same_terms(top * other_bottom, other_top * bottom)
    if not (left - right).has(sp.Float):  # simplify rounds, and could lose a small term.
        yield sp.simplify(left - right) == 0
        yield sp.simplify((left - right).rewrite(sp.exp)) == 0


def _same_terms(left: sp.Expr, right: sp.Expr) -> bool:
    ours, theirs = (sp.expand(side).as_coefficients_dict() for side in (left, right))
    return all(
        _same_number(ours.get(term, sp.S.Zero), theirs.get(term, sp.S.Zero)) for term in {*ours, *theirs}
    )


def _same_number(a: Any, b: Any) -> bool:
    difference = sp.S(a - b)
    return bool(difference == 0 or (difference.is_Float and abs(difference) <= ROUNDING * abs(a)))
