"""Naming the parts of a formula that SymPy could not walk.

SymPy walks a formula as a tree, by recursion. Its time is therefore exponential in the length of a
recurrence, which uses each state several times, and deep nesting overflows Python's stack. With such parts
named on entry, no later walk has to care.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import sympy as sp

from ..errors import ModelError

DEEPEST = 64
"""Levels that all of SymPy's walks can take. Some use a dozen of Python's 1,000 frames for each."""
_DEEPEST_MATRIX = 400
_SMALL_TREE, _MOST_REPEATS = 5000, 32
"""A formula stays as it is if its tree is small, or repeats its parts only so many times on average."""
_LARGEST_REPEATED_SUM, _LARGEST_REPEATED = 16, 64
"""A state is usually a sum. Naming sums first keeps whole what is built on it, such as 1/(1 + exp z)."""
_LONG = 8
"""More operands, and more levels, than any of the forms that are recognised for their stability."""


def post_order[T: Hashable](roots: Iterable[T], parts_of: Callable[[T], Sequence[T]]) -> Iterator[T]:
    """All that the roots reach, once each, with parts before the whole and no recursion."""
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            yield item
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((part, False) for part in reversed(parts_of(item)))


def operands(expr: sp.Basic) -> tuple[sp.Basic, ...]:
    """An array's label and shape are not among them."""
    return () if isinstance(expr, sp.MatrixSymbol | sp.IndexedBase | sp.Idx) else expr.args


def with_operands(expr: Any, args: Sequence[Any]) -> Any:
    # Evaluating re or im would expand the whole argument.
    return expr.func(*args, evaluate=False) if isinstance(expr, sp.re | sp.im) else expr.func(*args)


class _Part:
    """A distinct subexpression. It stands in for SymPy's own, since even their == walks the tree."""

    def __init__(self, expr: Any, parts: Sequence[_Part] = ()) -> None:
        self.expr, self.parts = expr, parts
        self.size: int = 1 + sum(part.size for part in parts)
        self.height: int = 1 + max((part.height for part in parts), default=0)


def _distinct(exprs: Sequence[sp.Basic]) -> tuple[list[_Part], list[_Part]]:
    """The expressions as parts, and all their parts, each after its own."""
    objects = {id(expr): expr for expr in exprs}

    @cache
    def inside(address: int) -> list[int]:
        found = operands(objects[address])
        objects.update(zip(map(id, found), found, strict=True))
        return list(map(id, found))

    at: dict[int, _Part] = {}
    known: dict[Any, _Part] = {}
    for address in post_order(map(id, exprs), inside):
        expr, parts = objects[address], tuple(at[inner] for inner in inside(address))
        key = (expr.func, parts) if parts else expr
        at[address] = known.get(key) or known.setdefault(key, _Part(expr, parts))
    return [at[id(expr)] for expr in exprs], list(known.values())


def name_parts(exprs: Sequence[Any], name: Callable[[sp.Expr], sp.Expr]) -> tuple[Any, ...]:
    """The same expressions, with `name` applied to enough parts to make their trees small and shallow."""
    roots, parts = _distinct(exprs)
    walkable = _SMALL_TREE + _MOST_REPEATS * sum(len(part.parts) for part in parts)
    if all(root.size <= walkable and root.height <= DEEPEST for root in roots):
        return tuple(exprs)
    uses = Counter(inner for part in parts for inner in part.parts)
    top = level = set(roots)  # Losses and predictions look for their forms here.
    for _ in range(_LONG):
        top = top | (level := {inner for part in level for inner in part.parts if uses[inner] == 1})
    runs, new = _Runs(parts, name), dict[_Part, _Part]()
    for part in parts:
        made = _remade(part, runs.shortened(part, new))
        is_sum = made.expr.is_Add and sum(not arg.is_Number for arg in made.expr.args) > 1
        repeats = uses[part] > 1 and made.size > (_LARGEST_REPEATED_SUM if is_sum else _LARGEST_REPEATED)
        is_deep = made.height > DEEPEST // 2 and part not in top
        new[part] = _Part(name(made.expr)) if (repeats or is_deep) and _is_scalar(made.expr) else made
        if new[part].height > _DEEPEST_MATRIX or new[part].size > _LARGEST_REPEATED * walkable:
            raise ModelError(
                f"A matrix expression or a condition is nested more than {_DEEPEST_MATRIX} deep, or repeats "
                "its parts too often for SymPy. Write the recurrence in scalars or in an explicit sp.Matrix."
            )
    return tuple(new[root].expr for root in roots)


def _is_scalar(expr: sp.Basic) -> bool:
    return isinstance(expr, sp.Expr) and not expr.is_Matrix and not isinstance(expr, sp.Lambda)


def _remade(part: _Part, parts: Sequence[_Part]) -> _Part:
    args = [inner.expr for inner in parts]
    if len(parts) == len(part.parts) and all(a is b.expr for a, b in zip(args, part.parts, strict=True)):
        return part
    if isinstance(part.expr, sp.Derivative | sp.Subs):  # SymPy would take the names for constants.
        raise ModelError("A Derivative holds a formula that is too large for SymPy. Write it out.")
    return _Part(with_operands(part.expr, args), parts)


class _Runs:
    """Names the runs of operands that long sums, or long products, have in common.

    SymPy flattens x + h·f(x), so each state of an integrator lists all the earlier steps again. Taking the
    commonest operands first finds the state before, and makes the operations linear in the steps.
    """

    def __init__(self, parts: Iterable[_Part], name: Callable[[sp.Expr], sp.Expr]) -> None:
        long = [part for part in parts if type(part.expr) in (sp.Add, sp.Mul) and len(part.parts) > _LONG]
        counts = Counter((type(part.expr), inner) for part in long for inner in part.parts)
        self._order = {key: k for k, (key, count) in enumerate(counts.most_common()) if count > 1}
        self._name, self._named = name, dict[Any, _Part]()

    def shortened(self, part: _Part, new: dict[_Part, _Part]) -> list[_Part]:
        """The part's new operands."""
        func = type(part.expr)
        shared, own = sp.sift(part.parts, lambda inner: (func, inner) in self._order, binary=True)
        if len(shared) <= _LONG:
            return [new[inner] for inner in part.parts]
        run, *later = (new[inner] for inner in sorted(shared, key=lambda inner: self._order[func, inner]))
        for operand in later:
            if (key := (func, run, operand)) not in self._named:
                self._named[key] = _Part(self._name(func(run.expr, operand.expr)))
            run = self._named[key]
        return [run, *(new[inner] for inner in own)]
