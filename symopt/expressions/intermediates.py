"""`let`: named intermediate results, and the traversals that see through them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import sympy as sp

from ..errors import ModelError
from ..runtime.inputs.units import refuse_units
from .sharing import DEEPEST, name_parts, operands, post_order, with_operands

_ANCHOR_SPACING = 16


class Let(sp.Dummy):
    """An opaque symbol that stands for `definition`."""

    __slots__ = ("_anchors", "_depth", "definition")

    def __new__(cls, definition: sp.Expr, name: str | None = None, index: int | None = None) -> Let:
        deepest = max(definition.atoms(Let), key=lambda inner: inner._depth, default=None)
        depth = 0 if deepest is None else deepest._depth + 1
        self = super().__new__(cls, name or f"v{depth}", index)
        self.definition, self._depth = definition, depth
        self._anchors = () if deepest is None else deepest._anchors
        if depth and depth % _ANCHOR_SPACING == 0:
            self._anchors += (deepest,)
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Pickle recurses. Visiting evenly spaced ancestors first, oldest first, bounds its depth.
        return _restore, (self._anchors, self.definition, self.name, self.dummy_index)

    def __deepcopy__(self, memo: Any) -> Let:
        return self

    def doit(self, **hints: Any) -> sp.Expr:
        return expand_lets(self)


def _restore(anchors: tuple[Let, ...], definition: sp.Expr, name: str, index: int) -> Let:
    return Let(definition, name, index)


def let(expr: Any, name: str | None = None) -> Any:
    """Name an intermediate result, so that deep recurrences stay small in SymPy.

    Returns an opaque symbol that carries its definition; `.doit()` expands it. An explicit matrix is
    named entry by entry.
    """
    if isinstance(expr, sp.MatrixBase):
        return expr.applyfunc(lambda entry: let(entry, name))
    expr = as_expression(expr, "The argument of let")
    # A matrix expression is a shared node as it stands.
    return expr if expr.is_Atom or expr.is_Matrix else Let(with_lets(expr)[0], name)


def with_lets(*exprs: Any) -> tuple[Any, ...]:
    """The expressions, with the lets that SymPy needs to walk them. Most need none, and stay as they are."""
    numbers = count(1)
    return name_parts(exprs, lambda part: part if part.is_Atom else Let(part, f"part{next(numbers)}"))


def shown(value: Any) -> str:
    """The repr of a wrong argument, which may well be a whole formula."""
    return repr(*with_lets(value)) if isinstance(value, sp.Basic) else repr(value)


def as_expression(value: Any, what: str) -> sp.Expr:
    """Convert a number to SymPy and refuse anything that is not an expression, strings above all."""
    if isinstance(value, str):
        raise ModelError(f"{what} is the string {value!r}. Strings are never parsed: write it in SymPy.")
    if not isinstance(value, sp.Basic):
        refuse_units(value, what)
    try:
        expr = sp.sympify(value, strict=True)
    except sp.SympifyError:
        expr = None
    if not isinstance(expr, sp.Expr):
        raise ModelError(f"{what} must be a SymPy expression, not a {type(value).__name__}.")
    return expr


def subexpressions(
    exprs: Iterable[sp.Basic], parts_of: Callable[[Any], tuple[sp.Basic, ...]] | None = None
) -> Iterator[sp.Basic]:
    """Every distinct subexpression, through lets, with parts before the whole and no recursion."""
    return post_order(exprs, parts_of or parts)


def parts(expr: sp.Basic) -> tuple[sp.Basic, ...]:
    """The direct parts of an expression; an array's label and shape are not among them."""
    return (expr.definition,) if isinstance(expr, Let) else operands(expr)


def lets_in(exprs: Iterable[sp.Basic]) -> list[Let]:
    """The lets that the expressions depend on, each after those it uses."""
    return [expr for expr in subexpressions(exprs) if isinstance(expr, Let)]


def rebuild(
    root: Any, rule: Callable[[Any, tuple[Any, ...]], Any], parts: Callable[[Any], tuple[Any, ...]] = parts
) -> Any:
    """Rewrite from the leaves up, through lets, which stay opaque.

    `rule` gets each subexpression with its rewritten parts, and gives None to keep the operation.
    """
    new: dict[sp.Basic, Any] = {}
    for expr in subexpressions([root], parts):
        args = tuple(new[part] for part in parts(expr))
        if (ruled := rule(expr, args)) is not None:
            new[expr] = ruled
        elif args == parts(expr):
            new[expr] = expr
        elif isinstance(expr, Let):
            new[expr] = let(args[0], expr.name)
        else:
            new[expr] = with_operands(expr, args)
    return new[root]


def replace_through_lets(expr: Any, replacements: Mapping[Any, Any]) -> Any:
    """`xreplace`, all at once, in an expression or a matrix and in the lets it uses, which stay opaque."""
    replacements = dict(replacements)
    for old in lets_in(expr if isinstance(expr, sp.MatrixBase) else [expr]):
        if old not in replacements and (new := old.definition.xreplace(replacements)) != old.definition:
            replacements[old] = let(new, old.name)
    return expr.xreplace(replacements)


def expand_lets(expr: Any) -> Any:
    """Replace every let by its definition."""
    expanded: dict[Let, sp.Expr] = {}
    for inner in lets_in(expr if isinstance(expr, sp.MatrixBase) else [expr]):
        expanded[inner] = inner.definition.xreplace(expanded)
    return expr.xreplace(expanded)


def expanded_size(exprs: Iterable[sp.Basic]) -> float:
    """The number of nodes in the expressions' trees once their lets are expanded; infinite if too deep."""
    exprs = list(exprs)
    size: dict[sp.Basic, float] = {}
    height: dict[sp.Basic, int] = {}
    for expr in subexpressions(exprs):
        height[expr] = (not isinstance(expr, Let)) + max((height[part] for part in parts(expr)), default=0)
        size[expr] = 1.0 + sum(size[part] for part in parts(expr)) if height[expr] <= DEEPEST else math.inf
    return sum(size[expr] for expr in exprs)
