"""The scope in which expressions are lowered, as the rules for each kind of expression see it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import sympy as sp

from ..errors import ModelError
from ..expressions.complexes import REAL_VALUED
from ..expressions.intermediates import Let, parts, subexpressions
from .nodes import Axis, Graph, Node, Source

_COMPARISONS = {"<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal"}
_DERIVED_LOGIC = sp.Xor, sp.ITE, sp.Implies, sp.Equivalent
_SCOPES = (sp.Sum, sp.Product, sp.Lambda)


@dataclass(frozen=True)
class Variables:
    """Where a kernel finds each of a problem's symbols."""

    sources: Mapping[Any, Source]
    extents: Mapping[Any, int]  # Where each table's shape starts among the extents.
    complex_data: frozenset[Any]


@dataclass(frozen=True)
class Loop:
    """A Sum that is being lowered, and the widest that its limits get."""

    index: sp.Symbol
    first: sp.Expr
    last: sp.Expr
    axis: Axis
    is_ragged: bool


def plain_condition(expr: Any) -> Any:
    """Another kind of condition in comparisons, And, Or and Not, or None."""
    if isinstance(expr, sp.Contains) and isinstance(expr.args[1], sp.Interval | sp.FiniteSet | sp.Union):
        return expr.args[1].as_relational(expr.args[0])
    return expr.to_nnf(simplify=False) if isinstance(expr, _DERIVED_LOGIC) else None


class Context:
    """Lowers each expression once. `bound` gives the nodes of slots and loop indices."""

    def __init__(
        self,
        graph: Graph,
        variables: Variables,
        bound: Mapping[Any, Node] | None = None,
        loops: tuple[Loop, ...] = (),
    ) -> None:
        self.graph, self.variables, self.bound, self.loops = graph, variables, dict(bound or {}), loops
        self._nodes: dict[Any, Node] = dict(self.bound)
        self.matrices: dict[Any, Node] = {}
        self.pairs: dict[Any, Any] = {}
        self._complex: dict[Any, bool] = {}

    def within(self, bound: Mapping[Any, Node], *loops: Loop) -> Self:
        return type(self)(self.graph, self.variables, {**self.bound, **bound}, self.loops + loops)

    def all(self, exprs: Iterable[sp.Expr]) -> tuple[Node, ...]:
        """Lower whole formulas. Their lets go first, so that no chain of them deepens the recursion."""
        exprs = list(exprs)
        for expr in subexpressions(exprs, lambda expr: () if isinstance(expr, _SCOPES) else parts(expr)):
            if isinstance(expr, Let):
                self._lower_let(expr)
        return tuple(map(self, exprs))

    def __call__(self, expr: Any) -> Node:
        if expr not in self._nodes:
            self._nodes[expr] = self._lower(expr)
        return self._nodes[expr]

    def is_complex(self, expr: Any) -> bool:
        if expr not in self._complex:
            self._complex[expr] = (
                expr is sp.I
                or expr in self.variables.complex_data
                or (not isinstance(expr, REAL_VALUED) and any(map(self.is_complex, parts(expr))))
            )
        return self._complex[expr]

    def _lower(self, expr: Any) -> Node:
        raise NotImplementedError

    def _lower_let(self, expr: Let) -> None:
        raise NotImplementedError

    def piecewise(self, branches: list[tuple[Node, Any]]) -> Node:
        result = self.graph.constant(math.nan)
        for value, when in reversed(branches):
            result = value if when is sp.true else self.graph.select(self.condition(when), value, result)
        return result

    def condition(self, expr: Any) -> Node:
        apply = self.graph.apply
        if isinstance(expr, sp.Rel):
            expr = expr.reversed if expr.rel_op in (">", ">=") else expr
            return apply(_COMPARISONS[expr.rel_op], self.exact(expr.lhs), self.exact(expr.rhs))
        if isinstance(expr, sp.And | sp.Or):
            op = type(expr).__name__.lower()
            return reduce(lambda a, b: apply(op, a, b), map(self.condition, expr.args))
        if isinstance(expr, sp.Not):
            return apply("not", self.condition(expr.args[0]))
        if (plain := plain_condition(expr)) is not None:
            return self.condition(plain)
        if isinstance(expr, sp.Symbol):
            return apply("not_equal", self(expr), 0)
        raise ModelError(f"symopt cannot compile the condition {expr}. Use comparisons, And, Or and Not.")

    def exact(self, expr: Any) -> Node:
        """Lower with true division and powers, for where one rounding error can cross a jump."""
        graph = self.graph
        if expr in self.bound or expr.is_number:
            return self(expr)
        if isinstance(expr, Let) and not expr.definition.has(Let):
            return self.exact(expr.definition)
        if expr.is_Add:
            return graph.total(map(self.exact, expr.args))
        if expr.is_Mul or expr.is_Pow:
            numerator, denominator = sp.fraction(expr, exact=True)
            if denominator != 1 and not expr.has(sp.exp):
                return graph.apply("divide", self.exact(numerator), self.exact(denominator))
            if expr.is_Mul:
                return graph.product(map(self.exact, expr.args))
            if not (expr.exp.is_Rational and expr.exp.q <= 2):
                return graph.apply("pow", self.exact(expr.base), self.exact(expr.exp))
        return self(expr)
