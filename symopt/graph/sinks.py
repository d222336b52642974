"""What a kernel does with the nodes that it computes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .nodes import Axis, Node, innermost
from .terms import LoweredTerm, Sparse

Target = Literal["f", "magnitude", "g", "out", "m", "rows"]


@dataclass(frozen=True)
class Sink:
    """Adds the product of `factors` to `target`, in each row and at each position along `axis`."""

    target: Target
    places: tuple[Node, ...]
    """The reads of parameters whose positions index the target: one for a vector, two for a metric."""
    factors: tuple[Node, ...]
    axis: Axis | None = None
    is_block: bool = False
    """Whether it adds the outer product of two factors that run along axes of their own."""
    line: int = 0
    """For "rows": which of a row's lines it goes to."""
    is_diagonal: bool = False
    """For "rows": whether each position of its place has a line of its own."""
    is_beyond: bool = False
    """For "rows": whether it goes past the first d entries of its line."""


@dataclass(frozen=True)
class Body:
    """One compiled function."""

    sinks: list[Sink]
    lines: int = 0
    """The lines that it writes for each row."""
    cleared: tuple[int, int] | None = None
    """If those must first be set to zero, their length as (a, b) for a·d + b."""
    has_room: bool = False
    """Whether rows are adjacent, with room after the last, so that whole vectors can be stored."""


@dataclass(frozen=True)
class Plan:
    """A pass: one body, or several and the SIMD routine that combines them."""

    bodies: list[Body]
    routine: Literal["metric_from_rows", "metric_from_products", "rows_from_products"] | None = None
    arguments: tuple[int, ...] = ()


def value_sinks(term: LoweredTerm) -> list[Sink]:
    magnitude = term.graph.total(term.graph.absolute(piece.loss) for piece in term.pieces)
    return [Sink("f", (), (term.value,)), Sink("magnitude", (), (magnitude,))]


def vector_sinks(term: LoweredTerm, template: Sink, vector: Sparse) -> Iterator[Sink]:
    """Sinks like `template` for each entry of a vector, times the template's own factors."""
    for leaf, node in vector.items():
        place, *features = term.dots.get(leaf, (leaf,))
        for part in _summands(node):
            if part.op == "outer" and template.target != "rows" and not template.factors:
                yield replace(template, places=(place,), factors=part.args, is_block=True)
                continue
            factors = (*template.factors, part)
            factors = (term.graph.product(factors), *features) if features else factors
            yield replace(template, places=(place,), factors=factors, axis=place.axis)


def _summands(node: Node) -> list[Node]:
    """Split off outer products, which a matrix that is used twice receives one by one."""
    parts = []
    while node.op == "add" and any(arg.op == "outer" for arg in node.args):
        node, outer = sorted(node.args, key=lambda arg: arg.op == "outer")
        parts.append(outer)
    return [*parts, node]


def entry_sink(term: LoweredTerm, a: Node, b: Node, factors: tuple[Node, ...]) -> Sink:
    """The metric's entry, row or block where two leaves meet."""
    graph = term.graph
    pairs = sorted((term.dots.get(leaf, (leaf,)) for leaf in (a, b)), key=lambda p: -p[0].value[0].variable)
    places, features = tuple(pair[0] for pair in pairs), [pair[1] for pair in pairs if len(pair) > 1]
    if len(features) == 2:
        sides = features[0], graph.product(factors) * features[1]
        spread = tuple(graph.spread(place.value[1], side) for place, side in zip(places, sides, strict=True))
        return Sink("m", places, spread, is_block=True)
    factors = (graph.product(factors), *features) if features else factors
    return Sink("m", places, factors, innermost(place.axis for place in places))
