"""The chain rule over the graph, forward and in reverse."""

from collections.abc import Container, Iterable, Mapping, Sequence

from .finiteness import Finiteness
from .function_table import HAVE_ORDERS, slope_rule
from .lowering import formula
from .nodes import Graph, Node, Source, reachable
from .primitives import OPERATIONS

READS = ("read", "slice")


class Derivatives:
    """Derivatives of a term, given the nodes that are finite wherever the term is fine."""

    def __init__(self, graph: Graph, finite: Sequence[Node]) -> None:
        self.graph, self.is_finite = graph, Finiteness(graph, finite)
        self._partials: dict[tuple[Node, int], Node] = {}

    def times(self, a: Node, b: Node) -> Node:
        """A product in which zero wins over ∞ and NaN: what has no effect has no derivative."""
        graph = self.graph
        if a.rank == 0 or b.rank == 0:
            return a * b
        if self.is_finite(a) and self.is_finite(b):
            (scale_a, a), (scale_b, b) = graph.split(a), graph.split(b)
            return (scale_a * scale_b) * (a * b)
        if self.is_finite(a) or self.is_finite(b):
            return graph.apply("gated", *((a, b) if self.is_finite(a) else (b, a)))
        return graph.apply("both_gated", a, b)

    def pull(self, seeds: Iterable[tuple[Node, Node]], stops: Container[Node] = ()) -> dict[Node, Node]:
        """The derivatives of Σ seed·node in the parameters that are read, or in the `stops` on the way."""
        graph, parts, found = self.graph, dict[Node, list[Node]](), {}
        for node, seed in seeds:
            parts.setdefault(node, []).append(seed)
        for node in reversed(_active(parts, stops)):
            adjoint = graph.total(parts.pop(node, ()))
            if adjoint.equals(0):
                continue
            if node in stops or node.op in READS:
                found[node] = adjoint
                continue
            for k, arg in _active_operands(node):
                parts.setdefault(arg, []).append(self._pulled(node, k, adjoint))
        return dict(reversed(found.items()))

    def _pulled(self, node: Node, k: int, adjoint: Node) -> Node:
        graph, arg = self.graph, node.args[k]
        if node.op == "matvec":
            (shape, transposed), (matrix, vector) = node.value, node.args
            if k == 1:
                return graph.matvec(matrix, adjoint, shape, not transposed)
            return graph.outer(*((vector, adjoint) if transposed else (adjoint, vector)), shape)
        axis = node.value if node.op == "sum" else node.axis
        part = adjoint if node.op == "sum" else self._through(node, k, adjoint)
        while axis is not None and axis is not arg.axis:  # The operand served every position.
            part, axis = graph.sum_along(axis, part), axis.parent
        return part

    def push(
        self, seeds: Mapping[Node, Node], nodes: Sequence[Node], stops: Container[Node] = ()
    ) -> list[Node]:
        """The change in each node, given the changes in the parameters that are read, or in `stops`."""
        graph, tangents = self.graph, dict(seeds)
        for node in _active(nodes, stops):
            if node not in stops and node.op not in READS:
                moving = [(k, tangents[arg]) for k, arg in _active_operands(node) if arg in tangents]
                if moving and not (tangent := graph.total(self._pushed(node, *m) for m in moving)).equals(0):
                    tangents[node] = tangent
        return [tangents.get(node, graph.zero) for node in nodes]

    def _pushed(self, node: Node, k: int, tangent: Node) -> Node:
        if node.op == "matvec":
            matrix, vector = (node.args[0], tangent) if k else (tangent, node.args[1])
            return self.graph.matvec(matrix, vector, *node.value)
        if node.op == "sum":
            return self.graph.sum_along(node.value, tangent)
        return self._through(node, k, tangent)

    def along_v(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes' derivatives along the vector that a product multiplies."""
        read, index_of = self.graph.read, self.graph.index_of
        seeds = {leaf: read(Source("v", leaf.value[0].variable), index_of(leaf)) for leaf in leaves(nodes)}
        return self.push(seeds, nodes)

    def _through(self, node: Node, k: int, change: Node) -> Node:
        """A change times the node's derivative in its k-th operand."""
        if node.op == "select":
            return self.graph.select(node.args[0], *((change, 0) if k == 1 else (0, change)))
        if (node, k) not in self._partials:
            self._partials[node, k] = self._partial(node, k)
        return self.times(change, self._partials[node, k])

    def _partial(self, node: Node, k: int) -> Node:
        op, args = node.op, node.args
        if op == "defined":
            op, args, k = node.value, args[1:], k - 1
        if k == 0 and (name := op.removeprefix("scaled_")) in HAVE_ORDERS:
            slope_rule(name, 2, k)  # Refuses it by name.
        if rule := OPERATIONS[op].partial:
            return rule(node, args, k, self.times)
        return formula(self.graph, slope_rule(op, len(args), k), args)


def _active_operands(node: Node) -> list[tuple[int, Node]]:
    is_square = node.operation.is_product and node.args[0] is node.args[1]
    skipped = 1 if node.op == "defined" or is_square else 0
    return [(k, arg) for k, arg in enumerate(node.args) if arg.active and k >= skipped]


def _active(roots: Iterable[Node], stops: Container[Node]) -> list[Node]:
    def operands(node: Node) -> list[Node]:
        return [] if node in stops else [arg for _, arg in _active_operands(node)]

    return reachable((root for root in roots if root.active), operands)


def leaves(roots: Iterable[Node], stops: Container[Node] = ()) -> list[Node]:
    """The reads of parameters, and the `stops`, in which the roots have a derivative."""
    return [node for node in _active(roots, stops) if node in stops or node.op in READS]


def crosses_positions(roots: Iterable[Node], stops: Container[Node] = ()) -> bool:
    """Whether the roots' derivatives pass through a sum along an axis or a matrix product."""
    return any(node.op in ("sum", "matvec", "outer") and node not in stops for node in _active(roots, stops))
