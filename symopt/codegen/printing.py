"""Nodes as Cython expressions, within one loop of a kernel."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..graph.nodes import Node
from ..graph.schedule import Stage, is_repeated, resolved
from .scope import Scope, plus, times

SUM, PRODUCT, ATOM = range(3)
_LONGEST_INLINED = 64


class Text(NamedTuple):
    code: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


class Expressions:
    """Writes the lines of a loop's body. Its lanes run along the stage's axis, or else along the rows."""

    def __init__(self, scope: Scope, stage: Stage) -> None:
        self.scope, self.stage = scope, stage
        self.lines: list[str] = []
        self.count = "count" if stage.row or stage.axis else "1"
        self._known: dict[Node, Text] = {}

    def define(self, node: Node) -> None:
        """Compute one of the stage's own nodes."""
        scope, text = self.scope, self._operation(node)
        is_kept = node in scope.schedule.kept
        is_inlined = scope.schedule.uses[node] == 1 and len(text.code) <= _LONGEST_INLINED and not is_kept
        self._known[node] = text if is_inlined and node.op != "read" else self._assigned(node, text)
        if is_kept and node.rank > 1:
            self.lines.append(
                f"store({plus(scope.buffer(node), scope.cell(node.row, node.axis))}, {scope.name(node)})"
            )

    def _assigned(self, node: Node, text: Text) -> Text:
        name = self.scope.declare(self.scope.name(node), "mask" if node.operation.is_condition else "vec")
        self.lines.append(f"{name} = {text.code}")
        return Text(name)

    def text(self, node: Node) -> Text:
        """The node as a vec, or as a double if it is a constant."""
        node = resolved(node)
        if node.op == "constant":
            return _literal(node.value)
        if node not in self._known:
            if is_repeated(node):
                self._known[node] = self._assigned(node, self._operation(node))
            elif node.rank > 1:
                cell = self.scope.cell(node.row, node.axis)
                self._known[node] = self._assigned(node, self._load(node, self.scope.buffer(node), cell, "1"))
            else:
                return Text(self.scope.name(node))
        return self._known[node]

    def vector(self, node: Node) -> Text:
        return Text(f"splat({self.text(node).code})") if resolved(node).rank == 0 else self.text(node)

    def variable(self, node: Node) -> str:
        """The node as a variable, which may be named many times."""
        node = resolved(node)
        if node.rank and not self.text(node).code.isidentifier():
            self._known[node] = self._assigned(node, self._known[node])
        return self.vector(node).code

    def product(self, factors: Iterable[Node]) -> Text:
        texts = [self.vector(factor) for factor in factors]
        return texts[0] if len(texts) == 1 else Text("*".join(t.within(ATOM) for t in texts), PRODUCT)

    def whole(self, index: Node, lane: str = "0") -> str:
        index = resolved(index)
        return (
            str(int(index.value)) if index.rank == 0 else f"<Py_ssize_t>lane({self.variable(index)}, {lane})"
        )

    def _load(self, node: Node, pointer: str, index: str, step: str) -> Text:
        varies_by_lane = node.axis is self.stage.axis and (node.axis is not None or node.row)
        if varies_by_lane:
            return Text(self.scope.use("read", plus(pointer, index), step, self.count))
        array, _, offset = pointer.partition(" + ")
        return Text(f"splat({array}[{plus(offset or '0', index)}])")

    def _read(self, node: Node) -> Text:
        (source, axis), index = node.value, resolved(node.args[0])
        pointer, row_step = self.scope.start(source)
        row = times("i", row_step)
        if axis is not None:
            return self._load(node, pointer, plus(row, self.whole(index), self.scope.counter(axis)), "1")
        if index.rank == 0:
            return self._load(node, pointer, plus(row, self.whole(index)), row_step)
        step = "0" if node.axis else row_step
        return Text(self.scope.use("gather", plus(pointer, row), step, self.vector(index).code, self.count))

    def _operation(self, node: Node) -> Text:
        op, args = node.op, [resolved(arg) for arg in node.args]
        if op in ("read", "slice"):
            return self._read(node)
        if op == "position":
            lanes = " + lane_numbers()" if node.axis is self.stage.axis else ""
            return Text(f"splat(<double>{self.scope.counter(node.value)}){lanes}", SUM)
        if op == "extent":
            return Text(f"splat(<double>call.extent[{node.value}])")
        if op == "spread":
            return self.vector(args[0])
        if op in ("add", "multiply"):
            return self._arithmetic(op, *args)
        if op in ("reciprocal", "divide"):
            numerator = self.vector(args[0]).within(PRODUCT) if op == "divide" else "splat(1.0)"
            return Text(f"{numerator}/{self.vector(args[-1]).within(ATOM)}", PRODUCT)
        texts = [self.vector(arg).code for arg in args]
        if op == "select" and args[2].equals(0):
            return Text(f"keep({texts[0]}, {texts[1]})")
        if simd := node.operation.simd:
            return Text(simd.format(*texts), ATOM if simd.endswith(")") else SUM)
        return Text(self.scope.use(f"v_{op}", *texts))

    def _arithmetic(self, op: str, a: Node, b: Node) -> Text:
        left, right = self.text(a), self.vector(b) if a.rank == 0 else self.text(b)
        if op == "multiply":
            if a.equals(-1):
                return Text(f"-{right.within(ATOM)}", PRODUCT)
            return Text(f"{left.within(PRODUCT)}*{right.within(ATOM)}", PRODUCT)
        if _is_negated(left) and not _is_negated(right):
            left, right = right, left
        if _is_negated(right):
            return Text(f"{left.code} - {right.code[1:]}", SUM)
        return Text(f"{left.code} + {right.within(PRODUCT)}", SUM)


def _is_negated(text: Text) -> bool:
    return text.binding == PRODUCT and text.code.startswith("-")


def _literal(value: float) -> Text:
    code = "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")
    return Text(code, PRODUCT if value < 0 else ATOM)
