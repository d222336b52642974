"""How a term's metric is accumulated: entry by entry, from stored rows, or by products."""

from collections.abc import Iterator
from functools import cached_property

from .derivatives import READS, crosses_positions
from .nodes import Axis, Node
from .sinks import Sink, entry_sink, vector_sinks
from .terms import LoweredTerm, Sparse

_MOST_CURVED_ENTRIES = 600
_MOST_CURVED_NODES = 5000
"""Beyond these a Hessian takes longer to compile than to find by products."""

Entries = dict[tuple[Node, Node], list[tuple[Node, ...]]]
"""For pairs of leaves, the products whose sum is the metric's entry."""


class MetricParts:
    """A metric as Σ left⊗right, from JᵀWJ, plus the outputs' curvature."""

    def __init__(self, term: LoweredTerm, kind: str) -> None:
        self.term, self.kind = term, kind
        self.has_scalar_outputs = all(piece.axis is None for piece in term.pieces)

    @cached_property
    def _jacobian(self) -> list[Sparse]:
        return self.term.jacobian(self.term.slots)

    def _combination(self, weights: list[Node]) -> Sparse:
        parts: dict[Node, list[Node]] = {}
        for weight, row in zip(weights, self._jacobian, strict=True):
            for leaf, node in () if weight.equals(0) else row.items():
                parts.setdefault(leaf, []).append(self.term.derive.times(weight, node))
        return {leaf: self.term.graph.total(nodes) for leaf, nodes in parts.items()}

    @cached_property
    def pairs(self) -> list[tuple[Sparse, Sparse]]:
        term, zero = self.term, self.term.graph.zero
        if self.kind.endswith("outer_product"):
            groups = [term.slots] if self.kind == "row_outer_product" else [p.slots for p in term.pieces]
            slopes = list(zip(term.slots, term.slopes, strict=True))
            scores = [
                self._combination([s if slot in group else zero for slot, s in slopes]) for group in groups
            ]
            return [(score, score) for score in scores]
        pairs = []
        for slot, row in zip(term.slots, self._jacobian, strict=True):
            unit = [term.graph.one if other is slot else zero for other in term.slots]
            if row and (weighted := self._combination(term.weigh(self.kind, unit))):
                pairs.append((row, weighted))
        return pairs

    def gradient_sinks(self) -> Iterator[Sink]:
        """The gradient, from the Jacobian that the metric needs anyway."""
        term = self.term
        if len(term.slots) == 1 and not any(leaf.axis for leaf in term.leaves):
            return vector_sinks(term, Sink("g", (), (term.slopes[0],)), self._jacobian[0])
        return vector_sinks(term, Sink("g", (), ()), self._combination(term.slopes))

    @cached_property
    def _curved_gradient(self) -> tuple[Node, Sparse]:
        """A factor and a vector, whose derivative times that factor is the curvature."""
        term, seeds = self.term, self.term.curvature_seeds(self.kind)
        if len(seeds) == len(term.slots) == 1:
            return seeds[0][1], self._jacobian[0]
        return term.graph.one, term.derive.pull(seeds, term.dots)

    @cached_property
    def has_local_curvature(self) -> bool:
        """Whether an array's entry meets only those that are read beside it, and single parameters."""
        if not self.has_scalar_outputs:
            return False
        along = [node for leaf, node in self._curved_gradient[1].items() if leaf.axis]
        return not along or not (self.term.dots or crosses_positions(along))

    @cached_property
    def is_local(self) -> bool:
        """Whether the whole metric is a fixed list of entries, rows and blocks."""
        return self.has_local_curvature and not any(leaf.axis for left, _ in self.pairs for leaf in left)

    def curvature(self, limited: bool = True) -> Entries | None:
        """None if it is too large to write out."""
        term, (factor, gradient) = self.term, self._curved_gradient
        order = sorted(gradient, key=lambda leaf: leaf.axis is not None)
        entries: Entries = {}
        most_nodes = len(term.graph.nodes) + _MOST_CURVED_NODES
        for k, b in enumerate(order):
            changes = term.derive.push({b: term.graph.one}, [gradient[a] for a in order[k:]], term.dots)
            for a, change in zip(order[k:], changes, strict=True):
                if not change.equals(0):
                    entries[a, b] = [(term.derive.times(factor, change),)]
            if limited and (len(entries) > _MOST_CURVED_ENTRIES or len(term.graph.nodes) > most_nodes):
                return None
        return entries

    @cached_property
    def separable(self) -> dict[Node, tuple[Node, Node]] | None:
        """For a penalty on each parameter by itself, each leaf's slope and curvature."""
        term = self.term
        fixed_places = all(
            leaf.op in READS and leaf.args[0].rank == 0 and (not leaf.axis or _has_known_length(leaf.axis))
            for leaf in term.leaves
        )
        if not (fixed_places and self.has_local_curvature) or (entries := self.curvature()) is None:
            return None
        if set(entries) != {(leaf, leaf) for leaf in term.leaves}:
            return None
        return {leaf: (slope, entries[leaf, leaf][0][0]) for leaf, slope in self._jacobian[0].items()}

    def products(self, diagonal_only: bool = False) -> Entries:
        entries: Entries = {}
        for left, right in self.pairs:
            for a, first in left.items():
                for b, second in right.items():
                    if a.number >= b.number and (not diagonal_only or may_coincide(a, b)):
                        entries.setdefault((a, b), []).append((first, second))
        return entries

    def sinks(self, *parts: Entries) -> Iterator[Sink]:
        graph, merged = self.term.graph, dict[frozenset[Node], list[tuple[Node, ...]]]()
        for part in parts:
            for pair, products in part.items():
                merged.setdefault(frozenset(pair), []).extend(products)
        for leaves, products in merged.items():
            ordered = sorted(leaves, key=lambda leaf: leaf.number)
            factors = products[0] if len(products) == 1 else (graph.total(map(graph.product, products)),)
            yield entry_sink(self.term, ordered[-1], ordered[0], factors)


def _has_known_length(axis: Axis) -> bool:
    return axis.size.rank == 0 and axis.parent is None


def may_coincide(a: Node, b: Node) -> bool:
    """Whether two leaves can be the same entry of the same parameter."""
    return a is b or (a.op != "sum" and b.op != "sum" and a.value[0] == b.value[0])
