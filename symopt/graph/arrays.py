"""Matrix expressions, indexed symbols and sums, lowered to nodes that run along an axis.

A matrix or a vector is one node along an axis of its size, in C order. A 1×1 matrix is a scalar.
"""

import math
from dataclasses import replace
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from ..errors import ModelError
from ..expressions.functions import CrossEntropy, Dot, Entry, Softmax
from . import powers
from .context import Context, Loop
from .nodes import Axis, CrossedAxes, Node, reachable

KINDS = (Dot, Entry, CrossEntropy, MatrixElement, sp.Indexed, sp.Idx, sp.Sum, sp.Product, sp.Trace)
_LONGEST_PRODUCT = 1000
_MOST_WRITTEN_OUT = 100


def lower(scope: Context, expr: Any) -> Node:
    graph = scope.graph
    if expr.is_Matrix:
        if _size(expr) > 1:
            raise ModelError(
                f"{expr} has shape {expr.shape}, but a scalar is needed there. Apply a function to each "
                "entry with .applyfunc, and sum entries with so.dot."
            )
        return _matrix(scope, expr)
    if isinstance(expr, sp.Idx):
        return scope(expr.label)
    if isinstance(expr, sp.Indexed):
        return _indexed(scope, expr)
    if isinstance(expr, sp.Sum):
        return _sum(scope, expr.function, expr.limits)
    if isinstance(expr, sp.Product):
        factors = ((f, {getattr(i, "label", i): graph.constant(int(k))}) for f, i, k in factors_of(expr))
        return graph.product(scope.within(bound).all([factor])[0] for factor, bound in factors)
    if isinstance(expr, Entry):
        return _along(scope, expr.args[0])
    if isinstance(expr, Dot):
        return _dot(scope, *expr.args)
    if isinstance(expr, MatrixElement):
        return _element(scope, expr.parent, scope.exact(expr.i * expr.parent.cols + expr.j))
    if isinstance(expr, sp.Trace):
        return graph.total(scope(expr.arg[k, k]) for k in range(expr.arg.rows))
    logits, label = map(scope, expr.args)
    if logits.axis is None:
        return graph.zero
    picked = graph.select(graph.apply("equal", graph.position(logits.axis), label), logits, 0)
    return _log_sum_exp(logits, logits.axis) - graph.sum_along(logits.axis, picked)


def _log_sum_exp(node: Node, axis: Axis) -> Node:
    graph = node.graph
    largest = graph.apply("largest", node, value=axis, axis=axis.parent)
    return largest + graph.apply("log", graph.sum_along(axis, graph.apply("exp", node - largest)))


def _indexed(scope: Context, expr: sp.Indexed) -> Node:
    graph = scope.graph
    flat, size = graph.zero, graph.one
    for k, index in enumerate(expr.indices, scope.variables.extents[expr.base]):
        extent = graph.apply("extent", value=k)
        flat, size = flat * extent + scope.exact(index), size * extent
    return _read(scope, expr.base, flat, size)


def _sum(scope: Context, term: sp.Expr, limits: tuple[Any, ...]) -> Node:
    """A loop. If its limits move with an outer index, it covers all they can reach and drops the excess."""
    if not limits:
        return scope.all([term])[0]
    graph, (*inner, (index, *ends)) = scope.graph, limits
    index = getattr(index, "label", index)
    ends = [end.replace(lambda e: isinstance(e, sp.Idx), lambda e: e.label) for end in ends]
    widest = _extreme(scope, ends[0], sp.Min), _extreme(scope, ends[1], sp.Max)
    low, high = (_limit(scope, end) for end in widest)
    size = high - low + 1
    if size.rank == 0 and not (size.value >= 1 and size.value.is_integer()):
        raise ModelError(
            f"A Sum cannot run from {ends[0]} to {ends[1]}: its limits are reversed or fractional."
        )
    axis = graph.axis(size, scope.loops[-1].axis if scope.loops else None, of_sum=True)
    position, is_ragged = low + graph.position(axis), widest != tuple(ends)
    within = scope.within({index: position}, Loop(index, *widest, axis, is_ragged))
    body = _sum(within, term, tuple(inner))
    if is_ragged:
        first, last = map(scope.exact, ends)
        inside = (graph.apply("less_equal", *pair) for pair in ((first, position), (position, last)))
        body = graph.select(graph.apply("and", *inside), body, 0)
    return graph.sum_along(axis, body)


def _extreme(scope: Context, end: sp.Expr, extreme: Any) -> sp.Expr:
    """A limit's least or greatest value, if it is linear in the outer indices."""
    for loop in reversed(scope.loops):
        if end.has(loop.index) and not end.has(sp.Indexed) and end.diff(loop.index).is_number:
            takes_last = (end.diff(loop.index) > 0) == (extreme is sp.Max)
            end = end.subs(loop.index, loop.last if takes_last else loop.first)
    return end


def _limit(scope: Context, end: sp.Expr) -> Node:
    sources = scope.variables.sources.items()
    shared = {s: source._replace(kind="shared") if source.kind == "rows" else source for s, source in sources}
    node = type(scope)(scope.graph, replace(scope.variables, sources=shared), scope.bound).exact(end)
    if node.rank > 1 or any(part.equals(math.inf) or part.equals(-math.inf) for part in reachable([node])):
        raise ModelError(
            f"A limit of a Sum must be finite, and a number, scalar data or linear in an outer Sum's index, "
            f"not {end}. Otherwise sum over the whole range, and drop terms with Piecewise."
        )
    return node


def _read(scope: Context, symbol: Any, index: Node, size: Node) -> Node:
    graph = scope.graph
    if index.axis is not None and any(loop.is_ragged for loop in scope.loops):
        index = graph.apply("min", size - 1, graph.apply("max", 0, index))  # The excess may be out of range.
    return graph.read(scope.variables.sources[symbol], index)


def factors_of(expr: sp.Product) -> list[tuple[sp.Expr, Any, sp.Integer]]:
    """Each factor, with the index in it and the index's value."""
    *inner, (index, low, high) = expr.limits
    if not (low.is_Integer and high.is_Integer and 0 <= high - low < _LONGEST_PRODUCT):
        raise ModelError(
            f"symopt compiles a Product of at most {_LONGEST_PRODUCT} factors, between whole numbers. "
            f"Write {expr} as the exp of a Sum of logs."
        )
    factor = sp.Product(expr.function, *inner) if inner else expr.function
    return [(factor, index, k) for k in sp.Range(low, high + 1)]


def _size(expr: Any) -> int:
    return int(expr.rows * expr.cols)


def _along(scope: Context, expr: Any) -> Node:
    node = _matrix(scope, expr)
    return node if _size(expr) == 1 else scope.graph.spread(scope.graph.axis(_size(expr)), node)


def _position(scope: Context, expr: Any) -> Node:
    return scope.graph.zero if _size(expr) == 1 else scope.graph.position(scope.graph.axis(_size(expr)))


def _summed(scope: Context, node: Node, size: int) -> Node:
    if size == 1:
        return node
    axis = scope.graph.axis(size)
    return scope.graph.sum_along(axis, scope.graph.spread(axis, node))


def _dot(scope: Context, left: Any, right: Any) -> Node:
    for explicit, other in ((left, right), (right, left)):
        if isinstance(explicit, sp.MatrixBase) and isinstance(other, sp.MatrixSymbol):
            entries = enumerate(map(scope, explicit))
            return scope.graph.total(e * _element(scope, other, scope.graph.constant(k)) for k, e in entries)
    return _summed(scope, _matrix(scope, left) * _matrix(scope, right), _size(left))


def _element(scope: Context, expr: Any, index: Node) -> Node:
    graph = scope.graph
    if index.rank == 0 and not 0 <= index.value < _size(expr):
        raise ModelError(f"An index of {expr} is out of range. Indices run from 0, and none is negative.")
    if isinstance(expr, sp.MatrixSymbol):
        return _read(scope, expr, index, graph.constant(_size(expr)))
    chosen = graph.apply("equal", _position(scope, expr), index)
    return _summed(scope, graph.select(chosen, _matrix(scope, expr), 0), _size(expr))


def _matrix(scope: Context, expr: Any) -> Node:
    if expr not in scope.matrices:
        scope.matrices[expr] = _lower_matrix(scope, expr)
    return scope.matrices[expr]


def _lower_matrix(scope: Context, expr: Any) -> Node:
    graph = scope.graph
    if isinstance(expr, sp.MatrixSymbol):
        return graph.read(scope.variables.sources[expr], _position(scope, expr))
    if isinstance(expr, sp.MatrixBase):
        position = _position(scope, expr)
        entries = enumerate(map(scope, expr))
        return graph.total(graph.select(graph.apply("equal", position, k), e, 0) for k, e in entries)
    if isinstance(expr, sp.ZeroMatrix | sp.OneMatrix):
        return graph.constant(isinstance(expr, sp.OneMatrix))
    if isinstance(expr, sp.MatAdd):
        return graph.total(_matrix(scope, term) for term in expr.args)
    if isinstance(expr, sp.HadamardProduct):
        return graph.product(_matrix(scope, factor) for factor in expr.args)
    if isinstance(expr, sp.HadamardPower) and not expr.exp.is_Matrix:
        return powers.power(graph, _matrix(scope, expr.base), scope(expr.exp))
    if isinstance(expr, ElementwiseApplyFunction):
        (variable,), body = expr.function.variables, expr.function.expr
        if any(inner.has(variable) for inner in body.atoms(Dot, MatrixElement)):
            raise CrossedAxes
        return scope.within({variable: _matrix(scope, expr.expr)}).all([body])[0]
    if isinstance(expr, Softmax):
        logits = _along(scope, expr.args[0])
        return graph.apply("exp", logits - _log_sum_exp(logits, logits.axis)) if logits.axis else graph.one
    if isinstance(expr, sp.Transpose) and 1 in expr.shape:
        return _matrix(scope, expr.arg)
    if isinstance(expr, sp.MatrixSlice) and isinstance(expr.parent, sp.MatrixSymbol) and expr.cols == 1:
        (first, _, step), column = expr.rowslice, expr.colslice[0]
        index = (_position(scope, expr) * int(step) + int(first)) * int(expr.parent.cols) + int(column)
        return graph.read(scope.variables.sources[expr.parent], index)
    if isinstance(expr, sp.MatMul):
        scale, (*left, last) = expr.as_coeff_matrices()
        if not left or last.cols == 1:
            return scope(scale) * _apply_all(scope, left, _matrix(scope, last))
        if expr.rows == 1:
            return _matrix(scope, expr.T)
    if may_be_written_out(expr):
        return _matrix(scope, sp.ImmutableMatrix(expr.as_explicit()))
    raise ModelError(
        f"symopt cannot compile the {type(expr).__name__} in {expr}. It takes sums, entrywise products and "
        f"functions, matrices times columns, and other forms of up to {_MOST_WRITTEN_OUT} entries."
    )


def may_be_written_out(matrix: Any) -> bool:
    return _size(matrix) <= (9 if matrix.has(sp.Inverse) else _MOST_WRITTEN_OUT)


def _apply_all(scope: Context, matrices: list[Any], vector: Node) -> Node:
    for matrix in reversed(matrices):
        vector = _apply(scope, matrix, vector)
    return vector


def _apply(scope: Context, matrix: Any, vector: Node) -> Node:
    """A matrix expression times a column."""
    graph = scope.graph
    if isinstance(matrix, sp.Identity):
        return vector
    if isinstance(matrix, sp.DiagMatrix):
        return _matrix(scope, matrix.args[0]) * vector
    if isinstance(matrix, sp.MatAdd):
        return graph.total(_apply(scope, term, vector) for term in matrix.args)
    if isinstance(matrix, sp.MatMul):
        scale, factors = matrix.as_coeff_matrices()
        return scope(scale) * _apply_all(scope, factors, vector)
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer and matrix.exp > 0:
        return _apply_all(scope, [matrix.base] * int(matrix.exp), vector)
    if 1 in matrix.shape:
        return _summed(scope, _matrix(scope, matrix) * vector, int(matrix.cols))
    transposed = isinstance(matrix, sp.Transpose)
    stored = matrix.arg if transposed else matrix
    if vector.axis is not None and vector.axis is not graph.axis(int(matrix.cols)):
        raise ModelError(f"symopt cannot compile a product with {matrix} that depends on the index of a Sum.")
    return graph.matvec(_matrix(scope, stored), vector, (int(stored.rows), int(stored.cols)), transposed)
