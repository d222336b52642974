"""Placing each node in a loop.

Nodes that vary alike share a loop, unless a sum along an axis or a matrix product lies between them.
Each goes as late as it can, so that few values have to be stored from one loop to the next.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .nodes import Axis, Node, reachable
from .sinks import Sink

REDUCTIONS = ("sum", "largest")
PRODUCTS = ("matvec", "outer")


@dataclass(eq=False)
class Stage:
    """A loop over a tile's rows, if `row`, and along `axis`; or, if `is_product`, matrix products."""

    row: bool
    axis: Axis | None
    is_product: bool
    nodes: list[Node] = field(default_factory=list)
    sinks: list[Sink] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    stages: list[Stage]  # In order; those without rows come first.
    kept: set[Node]  # The nodes that are needed outside their stage.
    uses: Counter[Node]

    @property
    def operations(self) -> int:
        return sum(len(stage.nodes) + len(stage.sinks) for stage in self.stages)


def resolved(node: Node) -> Node:
    while node.operation.is_alias:
        node = node.args[0]
    return node


def is_repeated(node: Node) -> bool:
    """Whether it is cheaper to redo in each loop that needs it than to store."""
    if node.op in ("read", "slice"):
        return node.rank > 1 and resolved(node.args[0]).rank == 0
    return node.operation.is_condition or node.op in ("constant", "position", "extent")


def _inputs(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in map(resolved, nodes):
        if is_repeated(node):
            yield from _inputs(node.args)
        else:
            yield node


def schedule(sinks: Iterable[Sink], has_rows: bool) -> Schedule:
    stages: dict[tuple[int, bool, Axis | None, bool], Stage] = {}
    depth: dict[Node, int] = {}
    users: dict[Node, set[Stage]] = {}
    uses: Counter[Node] = Counter()

    def place(level: int, row: bool, axis: Axis | None, is_product: bool, inputs: Iterable[Node]) -> Stage:
        stage = stages.setdefault((level, row, axis, is_product), Stage(row, axis, is_product))
        for node in _inputs(inputs):
            depth[node] = max(depth.get(node, 0), level + (node.op in REDUCTIONS or node.op in PRODUCTS))
            users.setdefault(node, set()).add(stage)
            uses[node] += 1
        return stage

    for sink in sinks:
        inputs = [*sink.factors, *(leaf.args[0] for leaf in sink.places)]
        place(0, has_rows, sink.axis, sink.is_block, inputs).sinks.append(sink)
    kept = set()
    for node in reversed(reachable(list(depth), lambda node: _inputs(node.args))):
        axis = None if node.op in PRODUCTS else node.value if node.op in REDUCTIONS else node.axis
        stage = place(depth[node], node.row, axis, node.op in PRODUCTS, node.args)
        stage.nodes.append(node)
        if users[node] != {stage}:
            kept.add(node)

    def order(key: tuple[int, bool, Axis | None, bool]) -> tuple[int, ...]:
        level, row, axis, is_product = key
        return row, -level, is_product, len(axis.chain) if axis else 0, axis.number if axis else 0

    for stage in stages.values():
        stage.nodes.reverse()
    return Schedule([stages[key] for key in sorted(stages, key=order)], kept, uses)
