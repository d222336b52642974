"""SymPy expressions to nodes."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..complexes import REAL_VALUED
from ..errors import ModelError
from ..intermediates import Let, parts, subexpressions
from . import arrays, complexes, stable
from .functions import NAME_OF, REWRITES, arguments
from .nodes import Graph, Node

_COMPARISONS = {"<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal"}
_SCOPES = (sp.Sum, sp.Product, sp.Lambda)
_JUMPS = (sp.floor, sp.ceiling, sp.sign, sp.Mod)


class Lowering:
    """Lowers expressions in one scope: `bound` gives the nodes of slots and loop indices."""

    def __init__(
        self,
        graph: Graph,
        variables: arrays.Variables,
        bound: Mapping[Any, Node] | None = None,
        loops: tuple[arrays.Loop, ...] = (),
    ) -> None:
        self.graph, self.variables, self.bound, self.loops = graph, variables, dict(bound or {}), loops
        self._nodes: dict[Any, Node] = dict(self.bound)
        self.matrices: dict[Any, Node] = {}
        self.pairs: dict[Any, complexes.Pair] = {}
        self._complex: dict[Any, bool] = {}

    def within(self, bound: Mapping[Any, Node], *loops: arrays.Loop) -> Lowering:
        return Lowering(self.graph, self.variables, {**self.bound, **bound}, self.loops + loops)

    def all(self, exprs: Iterable[sp.Expr]) -> tuple[Node, ...]:
        """Lower whole formulas. Their lets go first, so that no chain of them deepens the recursion."""
        exprs = list(exprs)
        for expr in subexpressions(exprs, lambda expr: () if isinstance(expr, _SCOPES) else parts(expr)):
            if isinstance(expr, Let):
                complexes.pair(self, expr)
        return tuple(map(self, exprs))

    def __call__(self, expr: Any) -> Node:
        if expr not in self._nodes:
            self._nodes[expr] = self._lower(expr)
        return self._nodes[expr]

    def is_complex(self, expr: Any) -> bool:
        if expr not in self._complex:
            self._complex[expr] = complexes.holds_complex(self, expr)
        return self._complex[expr]

    def _lower(self, expr: Any) -> Node:
        if isinstance(expr, Let):
            return self(expr.definition)
        if isinstance(expr, arrays.KINDS) or expr.is_Matrix:
            return arrays.lower(self, expr)
        if isinstance(expr, REAL_VALUED):
            return complexes.real_valued(self, expr)
        if self.is_complex(expr):
            raise ModelError(f"{expr} is complex, but a real number is needed there. Take its re, im or Abs.")
        if isinstance(expr, sp.Symbol):
            return self.graph.read(self.variables.sources[expr], 0)
        if expr.is_number and not expr.has(*stable.INTERNAL):
            return self.graph.constant(_as_double(expr))
        if expr.is_Add:
            return stable.add(self, expr)
        if expr.is_Mul:
            return stable.multiply(self, expr)
        if expr.is_Pow:
            return stable.power(self, expr)
        if isinstance(expr, sp.log) and len(expr.args) == 1:
            return stable.logarithm(self, expr.args[0])
        if isinstance(expr, sp.Piecewise):
            return self.piecewise([(self(value), condition) for value, condition in expr.args])
        return self._function(expr)

    def _function(self, expr: Any) -> Node:
        kind = type(expr)
        if kind in (sp.Max, sp.Min):
            operands = sorted(map(self, expr.args), key=lambda node: node.rank)
            return reduce(lambda a, b: self.graph.apply(NAME_OF[kind], a, b), operands)
        if kind in NAME_OF and not (kind in (sp.LambertW, sp.log) and len(expr.args) > 1):
            if kind is sp.polygamma and expr.args[0].is_number and not _is_count(expr.args[0]):
                raise ModelError(f"The order of {expr} must be a whole number from 0.")
            operands = list(map(self.exact if kind in _JUMPS else self, expr.args))
            return self.graph.apply(NAME_OF[kind], *operands)
        if kind is sp.conjugate:
            return self(expr.args[0])
        if kind.__name__ in REWRITES and kind.__module__ and kind.__module__.startswith("sympy."):
            if kind is sp.Heaviside or kind is sp.frac:
                names = arguments(len(expr.args))
                scope = self.within(dict(zip(names, map(self.exact, expr.args), strict=True)))
                return scope(REWRITES[kind.__name__](*names))
            return self(sp.S(REWRITES[kind.__name__](*expr.args)))
        if isinstance(expr, AppliedUndef):
            raise ModelError(f"{expr} is an undefined function, so it cannot be compiled. Give its formula.")
        raise ModelError(
            f"symopt cannot compile {kind.__name__}, in {expr}. Write it with the supported functions, "
            "or compute it beforehand and pass it as data."
        )

    def piecewise(self, branches: list[tuple[Node, Any]]) -> Node:
        result = self.graph.constant(math.nan)
        for value, condition in reversed(branches):
            result = (
                value if condition is sp.true else self.graph.select(self.condition(condition), value, result)
            )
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
        if isinstance(expr, sp.Xor | sp.ITE | sp.Implies | sp.Equivalent):
            return self.condition(expr.to_nnf(simplify=False))
        if isinstance(expr, sp.Contains) and isinstance(expr.args[1], sp.Interval | sp.FiniteSet | sp.Union):
            return self.condition(expr.args[1].as_relational(expr.args[0]))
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


def formula(graph: Graph, expr: sp.Expr, operands: tuple[Node, ...]) -> Node:
    """An expression in `arguments`, applied to nodes."""
    bound = dict(zip(arguments(len(operands)), operands, strict=True))
    return Lowering(graph, arrays.Variables({}, {}, frozenset()), bound)(expr)


def _is_count(number: sp.Expr) -> bool:
    return bool(number >= 0 and float(number).is_integer())


def _as_double(number: sp.Expr) -> float:
    if number is sp.nan:
        return math.nan
    value = number if number.is_Number else number.evalf(25)
    if not value.is_Number or value is sp.nan:
        raise ModelError(f"The constant {number} is not a real number.")
    if value.is_finite and math.isinf(float(value)):
        raise ModelError(f"The constant {value.evalf(3)} is too large for a double. Rescale the model.")
    return float(value)
