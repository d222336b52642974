"""Shared nodes. Equal operations on equal operands are one node, and trivial ones are folded away."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

type Times = Callable[[Node, Node], Node]
"""The product in which zero wins over ∞ and NaN."""


@dataclass(frozen=True, kw_only=True)
class Operation:
    """All that the graph and the printer know of one kind of node."""

    partial: Callable[[Node, tuple[Node, ...], int, Times], Node] | None = None
    """A node's derivative in the k-th of its operands. None for those that move values between loops."""
    is_flat: bool = False
    """Whether its derivative is zero, or is taken to be."""
    linear_in: int = 0
    """How many of its operands may move together while it stays linear."""
    is_total: bool = False
    """Whether it is finite for all finite operands."""
    is_always_finite: bool = False
    passes_infinity: bool = False
    """Whether it is finite only if its operands are."""
    is_gate: bool = False
    """Whether it can hide an operand that is not finite."""
    is_product: bool = False
    is_condition: bool = False
    is_alias: bool = False
    """Whether it equals its first operand, and only steers differentiation."""
    cost: int = 8
    """Roughly, in additions."""
    simd: str | None = None
    """Its Cython, with {} for each operand. By default it calls the routine v_<name> of templates/simd/."""


class Source(NamedTuple):
    """An array that a kernel reads: a parameter, its direction in a product, or data."""

    kind: Literal["x", "v", "rows", "shared"]
    variable: int


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop over the entries of an array or the terms of a Sum, perhaps inside another."""

    size: Node
    parent: Axis | None
    number: int

    @property
    def chain(self) -> tuple[Axis, ...]:
        return (*self.parent.chain, self) if self.parent else (self,)


class CrossedAxes(Exception):
    """Two operands run along unrelated loops."""


class Node:
    """One number for each row, if `row`, and for each position along `axis`, if there is one."""

    __slots__ = ("active", "args", "axis", "graph", "number", "op", "operation", "row", "value")
    graph: Graph
    number: int
    op: str
    operation: Operation
    args: tuple[Node, ...]
    value: Any
    row: bool
    axis: Axis | None
    active: bool  # Whether it has a derivative in the parameters.

    @property
    def rank(self) -> int:
        """How often it changes: 0 for a constant, 1 for once in a pass, more for inside loops."""
        if self.op == "constant":
            return 0
        return 1 + self.row + (2 * len(self.axis.chain) if self.axis else 0)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and self.value == number

    def __add__(self, other: Operand) -> Node:
        return self.graph.add(self, other)

    def __mul__(self, other: Operand) -> Node:
        return self.graph.multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Node:
        return self * -1

    def __sub__(self, other: Operand) -> Node:
        return self + -other

    def __rsub__(self, other: Operand) -> Node:
        return -self + other

    def __truediv__(self, other: Node) -> Node:
        return self * self.graph.reciprocal(other)


Operand = Node | float


class Graph:
    def __init__(self, operations: Mapping[str, Operation]) -> None:
        self._operations = operations
        self.nodes: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._axes: dict[Any, Axis] = {}
        self.zero, self.one = self.constant(0), self.constant(1)

    def apply(self, op: str, *operands: Operand, value: Any = None, **overrides: Any) -> Node:
        """The node for an operation. It varies as its operands do, unless `overrides` say otherwise."""
        args = tuple(map(self.node, operands))
        key = op, args, value
        if key not in self._known:
            node = Node()
            node.graph, node.number, node.op, node.args, node.value = self, len(self.nodes), op, args, value
            node.operation = operation = self._operations[op]
            node.row = overrides.get("row", any(arg.row for arg in args))
            node.axis = overrides["axis"] if "axis" in overrides else innermost(arg.axis for arg in args)
            node.active = overrides.get("active", not operation.is_flat and any(arg.active for arg in args))
            self._known[key] = node
            self.nodes.append(node)
        return self._known[key]

    def node(self, operand: Operand) -> Node:
        return operand if isinstance(operand, Node) else self.constant(operand)

    def constant(self, number: float) -> Node:
        return self.apply("constant", value=math.nan if math.isnan(number) else float(number) + 0.0)

    def add(self, left: Operand, right: Operand) -> Node:
        a, b = sorted((self.node(left), self.node(right)), key=_order)
        if b.rank == 0:
            return self.constant(a.value + b.value)
        return b if a.equals(0) else self.apply("add", a, b)

    def multiply(self, left: Operand, right: Operand) -> Node:
        a, b = sorted((self.node(left), self.node(right)), key=_order)
        if b.rank == 0:
            return self.constant(a.value * b.value)
        if a.equals(0) or a.equals(1):
            return b if a.value else a
        scale, rest = self.split(b)
        if a.rank <= 1 and a.rank < rest.rank and rest is not b:
            return (a * scale) * rest  # Keeps all that is the same in every row in one factor.
        return self.apply("multiply", a, b)

    def split(self, node: Node) -> tuple[Node, Node]:
        """A node as a factor that loops do not change, and the rest."""
        if node.op == "multiply" and node.args[0].rank <= 1 and node.args[0].rank < node.args[1].rank:
            return node.args[0], node.args[1]
        return self.one, node

    def total(self, terms: Iterable[Node]) -> Node:
        """The sum, with the terms that change least added first so that they leave the loops."""
        return reduce(self.add, sorted(terms, key=lambda term: term.rank), self.zero)

    def product(self, factors: Iterable[Node]) -> Node:
        return reduce(self.multiply, sorted(factors, key=lambda factor: factor.rank), self.one)

    def reciprocal(self, node: Node) -> Node:
        if node.rank == 0:
            return self.constant(1 / node.value if node.value else math.inf)
        return self.apply("reciprocal", node)

    def whole_power(self, base: Node, exponent: int) -> Node:
        if exponent < 0:
            return self.whole_power(self.reciprocal(base), -exponent)
        if exponent < 2:
            return base if exponent else self.one
        half = self.whole_power(base, exponent // 2)
        return half * half * base if exponent % 2 else half * half

    def absolute(self, node: Node) -> Node:
        if node.rank == 0:
            return self.constant(abs(node.value))
        scale, rest = self.split(node)
        if rest is not node:
            return self.absolute(scale) * self.absolute(rest)
        is_square = node.op == "multiply" and node.args[0] is node.args[1]
        return node if is_square else self.apply("abs", node)

    def select(self, condition: Node, chosen: Operand, otherwise: Operand) -> Node:
        a, b = self.node(chosen), self.node(otherwise)
        return a if a is b else self.apply("select", condition, a, b)

    def read(self, source: Source, index: Operand) -> Node:
        """An entry of an array, by its position in C order."""
        index = self.node(index)
        flags = {"row": index.row or source.kind == "rows", "active": source.kind == "x"}
        if index.axis is not None and (first := self._first_of_run(index, index.axis)) is not None:
            return self.apply("slice", first, value=(source, index.axis), axis=index.axis, **flags)
        return self.apply("read", index, value=(source, None), **flags)

    def _first_of_run(self, index: Node, axis: Axis) -> Node | None:
        """Where an index starts, if it rises by one at each position along the axis."""
        if index.op == "position":
            return self.zero
        moving = [arg for arg in index.args if arg.axis is axis]
        if index.op != "add" or len(moving) != 1 or (first := self._first_of_run(moving[0], axis)) is None:
            return None
        return first + next(arg for arg in index.args if arg.axis is not axis)

    def index_of(self, read: Node) -> Node:
        return read.args[0] + self.position(read.value[1]) if read.op == "slice" else read.args[0]

    def axis(self, size: Operand, parent: Axis | None = None, of_sum: bool = False) -> Axis:
        """Arrays of one size share an axis, and so do Sums of one length, but never with each other."""
        size = self.node(size)
        return self._axes.setdefault((size, parent, of_sum), Axis(size, parent, len(self._axes)))

    def position(self, axis: Axis) -> Node:
        return self.apply("position", value=axis, axis=axis)

    def sum_along(self, axis: Axis, node: Node) -> Node:
        scale, rest = self.split(node)
        if node.equals(0):
            return node
        return scale * self.apply("sum", rest, value=axis, axis=axis.parent)

    def spread(self, axis: Axis, node: Node) -> Node:
        """A node that runs along the axis even if its value is the same throughout."""
        return node if node.axis is axis else self.apply("spread", node, value=axis, axis=axis)

    def matvec(self, matrix: Node, vector: Node, shape: tuple[int, int], transposed: bool) -> Node:
        """A matrix of that shape, given flat, or its transpose, times a vector."""
        if matrix.equals(0) or vector.equals(0):
            return self.zero
        outer, inner = map(self.axis, reversed(shape) if transposed else shape)
        matrix, vector = self.spread(self.axis(math.prod(shape)), matrix), self.spread(inner, vector)
        return self.apply("matvec", matrix, vector, value=(shape, transposed), axis=outer)

    def outer(self, left: Node, right: Node, shape: tuple[int, int]) -> Node:
        """The flat matrix left·rightᵀ."""
        left, right = self.spread(self.axis(shape[0]), left), self.spread(self.axis(shape[1]), right)
        return self.apply("outer", left, right, value=shape, axis=self.axis(math.prod(shape)))


def _order(node: Node) -> tuple[int, int]:
    return node.rank, node.number


def innermost(axes: Iterable[Axis | None]) -> Axis | None:
    deepest = None
    for axis in axes:
        if axis is None or axis is deepest:
            continue
        if deepest is None or deepest in axis.chain:
            deepest = axis
        elif axis not in deepest.chain:
            raise CrossedAxes
    return deepest


def reachable(
    roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = lambda node: node.args
) -> list[Node]:
    """The roots and all that they depend on, operands first."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for operand in operands(stack.pop()):
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return sorted(seen, key=lambda node: node.number)
