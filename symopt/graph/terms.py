"""One term of a problem as nodes: its outputs, its loss, and the weights of its metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from ..modelling.metrics import Form, form_of
from ..modelling.pieces import Piece, Row
from .derivatives import Derivatives, leaves
from .lowering import Lowering
from .nodes import Axis, Node, innermost, reachable

Sparse = dict[Node, Node]
"""A vector over the parameters: a node for each read of one, or each dot product with one."""


@dataclass(frozen=True)
class LoweredPiece:
    piece: Piece
    slots: tuple[Node, ...]
    axis: Axis | None  # The axis along which all the outputs run, if they are a column's entries.
    loss: Node
    stated: tuple[Node, ...]  # M_Y row by row, if the piece states it.


class LoweredTerm:
    def __init__(self, row: Row, lower: Lowering) -> None:
        self.graph, self.lower = lower.graph, lower
        self.pieces = [self._piece(piece, number) for number, piece in enumerate(row.pieces)]
        self.slots = [slot for piece in self.pieces for slot in piece.slots]
        self.residuals = lower.all(row.residuals)
        self.value = self.graph.total(piece.loss for piece in self.pieces)
        self.derive = Derivatives(self.graph, [self.value, *self.slots, *self.residuals])

    def _piece(self, piece: Piece, number: int) -> LoweredPiece:
        graph, outputs = self.graph, self.lower.all(piece.outputs)
        if (axis := innermost(output.axis for output in outputs)) is not None:
            outputs = tuple(graph.spread(axis, output) for output in outputs)
        slots = tuple(graph.apply("slot", y, value=(number, k), active=True) for k, y in enumerate(outputs))
        stated = piece.metric if isinstance(piece.metric, sp.MatrixBase) else ()
        scope = self.lower.within(dict(zip(piece.slots, slots, strict=True)))
        loss, *metric = scope.all([piece.loss, *stated])
        if loss.axis is not None:
            loss = graph.sum_along(loss.axis, loss)
        return LoweredPiece(piece, slots, axis, loss, tuple(metric))

    @property
    def roots(self) -> list[Node]:
        """The nodes that everything else is derived from."""
        return [*(node for piece in self.pieces for node in (piece.loss, *piece.stated)), *self.residuals]

    @cached_property
    def dots(self) -> dict[Node, tuple[Node, Node]]:
        """Dot products of data with a parameter that is read nowhere else, each with those two factors.

        A metric is differentiated in such a product as if it were one parameter, and then spread out.
        """
        found = {}
        for node in reachable([self.value]):
            factors = node.args[0].args if node.op == "sum" and node.args[0].op == "multiply" else ()
            for weights, features in (factors, factors[::-1]) if factors and node.axis is None else ():
                is_run = weights.op == "slice" and weights.args[0].rank == 0 and weights.axis is node.value
                if is_run and weights.active and not features.active:
                    found[node] = weights, features
        read = [found[leaf][0] if leaf in found else leaf for leaf in leaves([self.value], found)]
        sources = [leaf.value[0] for leaf in read]
        return {node: pair for node, pair in found.items() if sources.count(pair[0].value[0]) == 1}

    @cached_property
    def leaves(self) -> list[Node]:
        return leaves([self.value], self.dots)

    @cached_property
    def slopes(self) -> list[Node]:
        """The loss's derivative in each output."""
        found = self.derive.pull([(self.value, self.graph.one)], set(self.slots))
        return [found.get(slot, self.graph.zero) for slot in self.slots]

    def jacobian(self, nodes: Sequence[Node]) -> list[Sparse]:
        """The gradient of each scalar node, by whichever direction takes fewer sweeps."""
        one, own = self.graph.one, leaves(nodes, self.dots)
        if len(nodes) <= len(own) or any(leaf.axis for leaf in own):
            return [self.derive.pull([(node, one)], self.dots) for node in nodes]
        columns = {leaf: self.derive.push({leaf: one}, nodes, self.dots) for leaf in own}
        rows = range(len(nodes))
        return [
            {leaf: column[k] for leaf, column in columns.items() if not column[k].equals(0)} for k in rows
        ]

    def forms(self, kind: str) -> list[Form]:
        return [
            form_of("outer_product" if kind == "row_outer_product" else kind, p.piece) for p in self.pieces
        ]

    def curvature_seeds(self, kind: str) -> list[tuple[Node, Node]]:
        """The outputs whose own curvature the metric holds, each with its slope, held constant."""
        curved = {
            s for p, form in zip(self.pieces, self.forms(kind), strict=True) if form.curved for s in p.slots
        }
        return [
            (slot, self.graph.apply("frozen", slope) if slope.active else slope)
            for slot, slope in zip(self.slots, self.slopes, strict=True)
            if slot in curved
        ]

    def weigh(self, kind: str, changes: Sequence[Node]) -> list[Node]:
        """The W of the metric's JᵀWJ, times a change in each output."""
        graph, times = self.graph, self.derive.times
        change, slope = (dict(zip(self.slots, nodes, strict=True)) for nodes in (changes, self.slopes))

        def change_in_loss(piece: LoweredPiece, by_entry: bool = False) -> Node:
            total = graph.total(times(slope[slot], change[slot]) for slot in piece.slots)
            return total if by_entry or piece.axis is None else graph.sum_along(piece.axis, total)

        if kind == "row_outer_product":
            whole = graph.total(map(change_in_loss, self.pieces))
            return [times(whole, slope[slot]) for slot in self.slots]
        weighted = []
        for piece, form in zip(self.pieces, self.forms(kind), strict=True):
            slots = piece.slots
            if all(change[slot].equals(0) for slot in slots):
                weighted += [graph.zero] * len(slots)
            elif form.weights == "slope_product":
                own = change_in_loss(piece, piece.piece.entries_are_terms)
                weighted += [times(own, slope[slot]) for slot in slots]
            elif form.weights == "loss_hessian":
                weighted += self.derive.push({s: change[s] for s in slots}, [slope[s] for s in slots], slots)
            else:
                weighted += [
                    graph.total(times(self.weight(piece, k, j), change[s]) for j, s in enumerate(slots))
                    for k in range(len(slots))
                ]
        return weighted

    def weight(self, piece: LoweredPiece, k: int, j: int) -> Node:
        """An entry of the stated M_Y. An observation without variance says nothing, so ∞ counts as 0."""
        graph, entry = self.graph, piece.stated[k * len(piece.slots) + j]
        if self.derive.is_finite(entry):
            return entry
        return graph.select(graph.apply("less", graph.apply("abs", entry), math.inf), entry, 0)

    @cached_property
    def has_diagonal_weights(self) -> bool:
        return all(
            piece.stated
            and all(w.equals(0) for k, w in enumerate(piece.stated) if k % (len(piece.slots) + 1))
            for piece in self.pieces
        )
