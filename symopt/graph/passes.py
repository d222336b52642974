"""The plan of each pass over a term's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .matrices import MetricParts, may_coincide
from .nodes import Node
from .sinks import Body, Plan, Sink, Target, entry_sink, value_sinks, vector_sinks
from .terms import LoweredTerm, Sparse

_MOST_SUMS_IN_REGISTERS = 105
"""The entries of a metric in 14 parameters. Beyond that it pays to store rows and multiply them."""


class Planner:
    def __init__(self, term: LoweredTerm, scalars: int | None, is_grouped: bool) -> None:
        """`scalars` is the number of parameters, if none is an array."""
        self.term, self.graph, self.scalars, self.is_grouped = term, term.graph, scalars, is_grouped

    def plan(self, name: str) -> Plan | None:
        if name.endswith("_times"):
            return Plan([self._times(name.removesuffix("_times"))])
        if name in ("natural", "hessian", "outer_product", "row_outer_product"):
            return self._metric(name)
        return getattr(self, name)()

    def value(self) -> Plan:
        return Plan([Body(value_sinks(self.term))])

    def gradient(self) -> Plan:
        return Plan(
            [Body([*value_sinks(self.term), *self._pulled("g", [(self.term.value, self.graph.one)])])]
        )

    def _pulled(self, target: Target, seeds: Iterable[tuple[Node, Node]]) -> Iterable[Sink]:
        vector = self.term.derive.pull(seeds, self.term.dots)
        return vector_sinks(self.term, Sink(target, (), ()), vector)

    def _times(self, kind: str) -> Body:
        """M·v is JᵀW(Jv), plus the gradient of the curved outputs' change along v."""
        term = self.term
        changes = dict(zip(term.slots, term.derive.along_v(term.slots), strict=True))
        seeds = list(zip(term.slots, term.weigh(kind, list(changes.values())), strict=True))
        for slot, slope in term.curvature_seeds(kind):
            seeds.append((self.graph.spread(slot.axis, changes[slot]) if slot.axis else changes[slot], slope))
        return Body(list(self._pulled("out", seeds)))

    def _metric(self, kind: str) -> Plan:
        parts = MetricParts(self.term, kind)
        curvature = parts.curvature() if parts.has_local_curvature else None
        if curvature is None:
            return Plan([*self.gradient().bodies, self._times(kind)], "metric_from_products")
        sinks = [*value_sinks(self.term), *parts.gradient_sinks()]
        if parts.is_local and not self._pays_to_store(parts):
            return Plan([Body([*sinks, *parts.sinks(parts.products(), curvature)])])
        lefts, rights = [left for left, _ in parts.pairs], [right for _, right in parts.pairs]
        sides = [lefts] if lefts == rights else [lefts, rights]
        body = self._rows(sides)
        has_room = body.lines == 1 and self.scalars is not None
        body = replace(body, sinks=[*sinks, *parts.sinks(curvature), *body.sinks], has_room=has_room)
        return Plan([body], "metric_from_rows", (body.lines, len(sides), self.scalars is not None))

    def _pays_to_store(self, parts: MetricParts) -> bool:
        counts = [len(left) for left, _ in parts.pairs]
        products = sum(count * (count + 1) // 2 for count in counts)
        must_be_direct = self.is_grouped or bool(self.term.dots)
        return not must_be_direct and products > max(_MOST_SUMS_IN_REGISTERS, 3 * sum(counts))

    def _rows(self, sides: Sequence[Sequence[Sparse]], extra: int = 0) -> Body:
        """Lines that hold one vector from each side, and `extra` further entries."""
        sinks: list[Sink] = []
        for side, vectors in enumerate(sides):
            for line, vector in enumerate(vectors):
                sinks += vector_sinks(self.term, Sink("rows", (), (), line=line, is_beyond=side > 0), vector)
        is_full = all(len(vector) == self.scalars for vectors in sides for vector in vectors)
        return Body(sinks, len(sides[0]), None if is_full else (len(sides), extra))

    def _column(self, nodes: Sequence[Node], like: Sequence[Node], is_beyond: bool = False) -> Body:
        """One entry in each line. A node gives a line for each position along the axis of its `like`."""
        sinks, line = [], 0
        for node, other in zip(nodes, like, strict=True):
            sinks.append(Sink("rows", (), (node,), other.axis, line=line, is_beyond=is_beyond))
            line += lines_of([other])
        return Body(sinks, line)

    def residuals(self) -> Plan | None:
        residuals = self.term.residuals
        return Plan([self._column(residuals, residuals)]) if residuals else None

    def jacobian(self) -> Plan | None:
        term, residuals = self.term, self.term.residuals
        if any(residual.axis for residual in residuals):
            return Plan([self._column(term.derive.along_v(residuals), residuals)], "rows_from_products")
        return Plan([self._rows([term.jacobian(residuals)])]) if residuals else None

    def whitened(self) -> Plan:
        term, graph, times = self.term, self.graph, self.term.derive.times
        if not term.has_diagonal_weights:
            return self._whitened_penalty()
        weights = [term.weight(piece, k, k) for piece in term.pieces for k in range(len(piece.slots))]
        roots = [w if w.equals(1) else graph.apply("sqrt", w) for w in weights]
        scaled = [
            slope if root.equals(1) else graph.select(graph.apply("less", 0, root), slope / root, 0)
            for slope, root in zip(term.slopes, roots, strict=True)
        ]
        last = self._column(scaled, term.slots, is_beyond=True)
        if any(slot.axis for slot in term.slots):
            changes = list(map(times, roots, term.derive.along_v(term.slots), strict=True))
            return Plan([self._column(changes, term.slots), last], "rows_from_products")
        rows = zip(roots, term.jacobian(term.slots), strict=True)
        body = self._rows(
            [[{leaf: times(root, node) for leaf, node in row.items()} for root, row in rows]], 1
        )
        return Plan([replace(body, sinks=[*body.sinks, *last.sinks])])

    def _whitened_penalty(self) -> Plan:
        """A line for each parameter. Negative curvature gives NaN, and the solver then does without QR."""
        sinks, line = [], 0
        for leaf, (slope, curvature) in (MetricParts(self.term, "natural").separable or {}).items():
            root = self.graph.apply("sqrt", curvature)
            scaled = self.graph.apply("gated", slope, self.graph.reciprocal(root))
            sinks.append(Sink("rows", (leaf,), (root,), leaf.axis, line=line, is_diagonal=True))
            sinks.append(Sink("rows", (), (scaled,), leaf.axis, line=line, is_beyond=True))
            line += lines_of([leaf])
        return Plan([Body(sinks, line, cleared=(1, 1))])

    def natural_diagonal(self) -> Plan:
        graph, parts = self.graph, MetricParts(self.term, "natural")
        sinks = []
        for entries in (parts.products(diagonal_only=True), parts.curvature(limited=False) or {}):
            for (a, b), products in entries.items():
                if not may_coincide(a, b):
                    continue
                entry = graph.total(map(graph.product, products))
                if a is not b:
                    entry = graph.select(
                        graph.apply("equal", graph.index_of(a), graph.index_of(b)), 2 * entry, 0
                    )
                place, *features = self.term.dots.get(a, (a,))
                sinks.append(Sink("out", (place,), (entry, *(f * f for f in features)), place.axis))
        return Plan([Body(sinks)])

    def custom(self, places: Sequence[Node], lower_triangle: dict[tuple[int, int], Node]) -> Plan:
        entries = [
            entry_sink(self.term, places[i], places[j], (node,)) for (i, j), node in lower_triangle.items()
        ]
        return Plan([Body([*self.gradient().bodies[0].sinks, *entries])])


def whitened_lines(term: LoweredTerm) -> int:
    """For each row of the term; 0 if it has no whitened rows."""
    if term.has_diagonal_weights:
        return lines_of(term.slots)
    is_penalty = all(piece.piece.metric is None for piece in term.pieces)
    return lines_of(MetricParts(term, "natural").separable or ()) if is_penalty else 0


def lines_of(nodes: Iterable[Node]) -> int:
    return sum(int(node.axis.size.value) if node.axis else 1 for node in nodes)
