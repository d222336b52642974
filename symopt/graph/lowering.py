"""SymPy expressions to nodes."""

import math
from functools import reduce
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..errors import ModelError
from ..expressions.complexes import REAL_VALUED
from ..expressions.intermediates import Let
from . import arrays, complex_pairs, powers, stable
from .context import Context, Variables
from .function_table import NAME_OF, Function, arguments, record_of
from .limits import NearZero
from .nodes import Graph, Node
from .polynomials import Polynomial


class Lowering(Context):
    """Passes each expression to the rule for its kind."""

    def _lower_let(self, expr: Let) -> None:
        complex_pairs.pair(self, expr)

    def _lower(self, expr: Any) -> Node:
        if isinstance(expr, Let):
            return self(expr.definition)
        if isinstance(expr, arrays.KINDS) or expr.is_Matrix:
            return arrays.lower(self, expr)
        if isinstance(expr, REAL_VALUED):
            return complex_pairs.real_valued(self, expr)
        if self.is_complex(expr):
            raise ModelError(f"{expr} is complex, but a real number is needed there. Take its re, im or Abs.")
        if isinstance(expr, sp.Symbol):
            return self.graph.read(self.variables.sources[expr], 0)
        if expr.is_number and not expr.has(*stable.INTERNAL):
            return self.graph.constant(_as_double(expr))
        if expr.is_Add or expr.is_Mul or expr.is_Pow:
            return stable.arithmetic(self, expr)
        if isinstance(expr, NearZero):
            return stable.near_zero(self, expr)
        if isinstance(expr, Polynomial):
            return powers.polynomial(self(expr.args[0]), tuple(map(float, expr.args[1])))
        if isinstance(expr, sp.log) and len(expr.args) == 1:
            return stable.logarithm(self, expr.args[0])
        if isinstance(expr, sp.Piecewise):
            return self.piecewise([(self(value), condition) for value, condition in expr.args])
        return self._function(expr)

    def _function(self, expr: Any) -> Node:
        kind, record = type(expr), record_of(expr)
        if kind in (sp.Max, sp.Min):
            operands = sorted(map(self, expr.args), key=lambda node: node.rank)
            return reduce(lambda a, b: self.graph.apply(NAME_OF[kind], a, b), operands)
        if kind in stable.GAMMA_RATIOS:
            return stable.GAMMA_RATIOS[kind](*map(self, expr.args)).value
        if isinstance(record, Function):
            if kind is sp.polygamma and expr.args[0].is_number and not _is_count(expr.args[0]):
                raise ModelError(f"The order of {expr} must be a whole number from 0.")
            return self.graph.apply(NAME_OF[kind], *map(self.exact if record.jumps else self, expr.args))
        if record and record.jumps:
            names = arguments(len(expr.args))
            scope = self.within(dict(zip(names, map(self.exact, expr.args), strict=True)))
            return scope(record.definition(*names))
        if record:
            return self(sp.S(record.definition(*expr.args)))
        if kind is sp.conjugate:
            return self(expr.args[0])
        if isinstance(expr, AppliedUndef):
            raise ModelError(f"{expr} is an undefined function, so it cannot be compiled. Give its formula.")
        raise ModelError(
            f"symopt cannot compile {kind.__name__}, in {expr}. Write it with the supported functions, "
            "or compute it beforehand and pass it as data."
        )


def formula(graph: Graph, expr: sp.Expr, operands: tuple[Node, ...]) -> Node:
    """An expression in `arguments`, applied to nodes."""
    bound = dict(zip(arguments(len(operands)), operands, strict=True))
    return Lowering(graph, Variables({}, {}, frozenset()), bound)(expr)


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
