"""Proof that two matrices are equal. Numbers only ever serve to give up early."""

import operator
import random
from collections.abc import Callable, Iterator, Set
from functools import reduce
from typing import Any

import sympy as sp
from sympy.polys.rings import PolyRing

from ..expressions.intermediates import expand_lets, expanded_size, subexpressions
from ..expressions.symbols import variables_in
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
    if expanded_size([left, right]) > _LARGEST_EXPANSION:
        yield _same_polynomial(left, right)
        return
    left, right = expand_lets(left), expand_lets(right)
    # Sums that both sides share seldom need multiplying out, which is where the time goes.
    shared = frozenset(left.atoms(sp.Add) & right.atoms(sp.Add))
    inner = frozenset(subexpressions(n for n in _polynomial_nodes([left, right]) if not _is_operation(n)))
    for kept_whole in dict.fromkeys([shared, shared & inner, frozenset()]):
        yield _same_polynomial(left, right, kept_whole)
    real = {symbol: sp.Dummy(real=True) for symbol in variables_in([left, right]) if not symbol.is_real}
    left, right = (side.xreplace(real).doit() for side in (left, right))
    (top, bottom), (other_top, other_bottom) = (sp.together(side).as_numer_denom() for side in (left, right))
    yield _same_polynomial(top * other_bottom, other_top * bottom)
    yield _same_polynomial(sp.expand(top * other_bottom), sp.expand(other_top * bottom))
    if not (left - right).has(sp.Float):  # simplify rounds, and could lose a small term.
        yield sp.simplify(left - right) == 0
        yield sp.simplify((left - right).rewrite(sp.exp)) == 0


def _same_polynomial(left: sp.Expr, right: sp.Expr, kept_whole: Set[sp.Expr] = frozenset()) -> bool:
    """Equality as polynomials in whatever is not a sum, a product or a power.

    With floating-point coefficients, those of the difference must be mere rounding of what was added up.
    """
    nodes = _polynomial_nodes([left, right], kept_whole)
    operations = {node for node in nodes if _is_operation(node) and node not in kept_whole}
    leaves = list(dict.fromkeys(_root(n)[0] for n in nodes if not (n in operations or _is_coefficient(n))))
    exact = not any(node.is_Float for node in nodes)
    ring = PolyRing([sp.Dummy() for _ in [None, *leaves]], sp.QQ if exact else sp.RR)
    generators = dict(zip(leaves, ring.gens, strict=False))

    def polynomials(coefficient: Callable[[Any], Any]) -> tuple[Any, Any]:
        values: dict[sp.Expr, Any] = {}
        for node in nodes:
            if _is_coefficient(node):
                values[node] = ring(coefficient(node))
            elif node not in operations:
                leaf, power = _root(node)
                values[node] = generators[leaf] ** power
            elif node.is_Pow:
                values[node] = values[node.base] ** int(node.exp)
            else:
                combine = operator.add if node.is_Add else operator.mul
                values[node] = reduce(combine, (values[arg] for arg in node.args))
        return values[left], values[right]

    difference = operator.sub(*polynomials(lambda number: number))
    if exact or not difference:
        return not difference
    added_up = operator.add(*polynomials(abs))
    return all(abs(value) <= ROUNDING * added_up[monomial] for monomial, value in difference.items())


def _polynomial_nodes(roots: list[sp.Expr], kept_whole: Set[sp.Expr] = frozenset()) -> list[sp.Expr]:
    """The operations and their operands, parts before the whole."""
    ordered, reached = list(subexpressions(roots)), set(roots)
    for node in reversed(ordered):
        if node in reached and _is_operation(node) and node not in kept_whole:
            reached.update(node.args)
    return [node for node in ordered if node in reached]


def _is_operation(node: sp.Expr) -> bool:
    return bool(node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0))


def _is_coefficient(node: sp.Expr) -> bool:
    return bool(node.is_Rational or node.is_Float)


def _root(leaf: sp.Expr) -> tuple[Any, int]:
    """The leaf as a whole power of a simpler one: x**(-3/2) is the cube of x**(-1/2)."""
    if leaf.is_Pow and leaf.exp.is_Rational:
        return (leaf.base, leaf.exp / abs(leaf.exp.p)), abs(leaf.exp.p)
    return leaf, 1
