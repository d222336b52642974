"""What the graphs reveal about the parameters, for the solvers to exploit or to refuse."""

import math
from collections.abc import Sequence

from .derivatives import READS, leaves
from .matrices import MetricParts
from .nodes import Node, reachable
from .terms import LoweredTerm

_USUAL_LENGTH = 16


def variable_of(leaf: Node) -> int:
    return leaf.value[0].variable


def jumps(terms: Sequence[LoweredTerm], count: int) -> tuple[int, ...]:
    """The parameters in which no term has a derivative."""
    smooth = {variable_of(leaf) for term in terms for leaf in leaves([term.value])}
    return tuple(k for k in range(count) if k not in smooth)


def cost(term: LoweredTerm, has_rows: bool) -> int:
    """Roughly the operations in one row's value, with a guess where a Sum's length is not known yet."""
    total = 1.0
    for node in reachable([term.value]):
        if node.row or not has_rows:
            axis = node.args[0].axis if node.op == "matvec" else node.axis
            axes = axis.chain if axis else ()
            repeats = math.prod(axis.size.value if axis.size.rank == 0 else _USUAL_LENGTH for axis in axes)
            total += node.operation.cost * repeats
    return int(total)


def linear(terms: Sequence[LoweredTerm], count: int) -> tuple[int, ...]:
    """A set of parameters in which the outputs are jointly linear while the others are held."""
    clashes: set[tuple[int, int]] = set()  # Sets of parameters, as bit masks, that must not both move
    for term in terms:
        masks: dict[Node, int] = {}
        for node in reachable(term.slots):
            masks[node] = 1 << variable_of(node) if node.op in READS and node.active else 0
            for arg in node.args:
                most = node.operation.linear_in
                if most < 2:
                    clashes.add((masks[arg], masks[node] if most else masks[arg]))
                masks[node] |= masks[arg]
    chosen = 0
    for k in range(count):
        wider = chosen | 1 << k
        if not any(first & wider and second & wider for first, second in clashes):
            chosen = wider
    return tuple(k for k in range(count) if chosen >> k & 1)


def groupings(terms: Sequence[LoweredTerm], tables: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """Each set of tables that a data column indexes alike, if they only ever meet entry by entry."""
    candidates: dict[Node, set[int]] = {}
    for leaf in (leaf for term in terms for leaf in term.leaves if leaf.op == "read" and leaf.row):
        if variable_of(leaf) in tables:
            candidates.setdefault(leaf.args[0], set()).add(variable_of(leaf))
    kinds = ("natural", "hessian")
    if not candidates or not all(MetricParts(term, kind).is_local for term in terms for kind in kinds):
        return ()
    valid = (chosen for chosen in candidates.values() if all(_keeps_apart(term, chosen) for term in terms))
    return tuple(dict.fromkeys(tuple(sorted(chosen)) for chosen in valid))


def _keeps_apart(term: LoweredTerm, chosen: set[int]) -> bool:
    if any(variable_of(weights) in chosen for weights, _ in term.dots.values()):
        return False
    parts = MetricParts(term, "hessian")
    meetings = [*parts.products(), *MetricParts(term, "natural").products(), *(parts.curvature(False) or ())]
    return all(
        term.graph.index_of(a) is term.graph.index_of(b)
        for a, b in meetings
        if all(leaf.op != "sum" and variable_of(leaf) in chosen for leaf in (a, b))
    )
