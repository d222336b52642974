"""Which nodes are finite wherever the model is, so that the chain rule need not guard against them."""

import math
from collections.abc import Sequence

from .nodes import Graph, Node, reachable
from .primitives import OPERATIONS


class Finiteness:
    """Overflow in plain arithmetic is left out of account."""

    def __init__(self, graph: Graph, finite: Sequence[Node]) -> None:
        self._graph, self._flags = graph, list[bool]()
        # If any of these were not finite, neither would the given nodes be.
        self._vital = set(reachable(finite, lambda node: node.args if node.operation.passes_infinity else ()))
        self._unconditional = set(reachable(finite, lambda node: () if node.operation.is_gate else node.args))
        self._nonzero = {node.args[0] for node in self._vital if node.op == "log"}

    def __call__(self, node: Node) -> bool:
        while len(self._flags) <= node.number:
            self._flags.append(self._judge(self._graph.nodes[len(self._flags)]))
        return self._flags[node.number]

    def _judge(self, node: Node) -> bool:
        if node.op == "constant":
            return math.isfinite(node.value)
        if node in self._vital or node.operation.is_always_finite:
            return True
        if node.op == "reciprocal":
            # A width or a time constant of exactly zero is outside the model, unless a branch allows it.
            divisor = node.args[0]
            is_parameter = divisor.op in ("read", "slice") and divisor.active
            return divisor in self._nonzero or (is_parameter and node in self._unconditional)
        op, args = (node.value, node.args[1:]) if node.op == "defined" else (node.op, node.args)
        return OPERATIONS[op].is_total and all(self._flags[arg.number] for arg in args)
