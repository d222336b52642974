"""A whole problem as graphs, one for each term."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ModelError
from ..expressions.symbols import variables_in
from ..methods import Metric
from ..modelling.explicit import write_out
from ..modelling.formulation import Formulation, Term
from ..runtime.signature import Signature
from . import structure
from .context import Variables
from .describe import data_symbols
from .lowering import Lowering
from .matrices import MetricParts
from .nodes import Axis, CrossedAxes, Graph, Node, Source, reachable
from .passes import Planner, whitened_lines
from .primitives import OPERATIONS
from .sinks import Plan
from .terms import LoweredTerm


class Triangle(NamedTuple):
    """A user's metric for one term, as expressions or as nodes."""

    places: Sequence[Any]  # The parameters, entry by entry.
    entries: dict[tuple[int, int], Any]


def triangle_of(metric: Metric, term: Term) -> Triangle:
    matrix, explicit = metric.of(term), write_out(term)
    entries = {(i, j): explicit.restore(entry) for (i, j), entry in matrix.todok().items() if i >= j}
    if foreign := variables_in(entries.values()) - term.variables - set(term.params):
        names = ", ".join(sorted(symbol.name for symbol in foreign))
        raise ModelError(f"The metric holds {names}, which its term of the problem does not use.")
    return Triangle([explicit.restore(param) for param in explicit.params], entries)


class LoweredProblem:
    """Deriving adds to the graphs, so each use takes a new one: the code then never depends on history."""

    def __init__(self, problem: Formulation, signature: Signature, custom: Sequence[Triangle] = ()) -> None:
        self._signature, variables = signature, _variables(problem, signature)
        self.has_rows = [any(not signature.data[k].rank for k in term.columns) for term in signature.terms]
        with _in_the_users_terms():
            self._terms = [
                LoweredTerm(term.row, Lowering(Graph(OPERATIONS), variables)) for term in problem.terms
            ]
            self._custom = [
                Triangle(
                    term.lower.all(places), dict(zip(entries, term.lower.all(entries.values()), strict=True))
                )
                for term, (places, entries) in zip(self._terms, custom, strict=False)
            ]

    @property
    def operations(self) -> int:
        """In the longest term's value."""
        return max(sum(node.rank > 0 for node in reachable([term.value])) for term in self._terms)

    def digest(self) -> str:
        """Of all that the kernels are derived from. Names only decorate them, so are left out."""
        signature = self._signature
        facts: list[Any] = [[(v.shape, v.rank) for v in part] for part in (signature.params, signature.data)]
        facts.append(self.has_rows)
        for term in self._terms:
            facts.append(_numbers(term.roots))
            facts += [(p.piece.entries_are_terms, p.piece.metric is None, len(p.stated)) for p in term.pieces]
            facts += [(node.op, _numbers(node.args), _plain(node.value)) for node in term.graph.nodes]
        for places, entries in self._custom:
            facts += [_numbers(places), list(entries), _numbers(entries.values())]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def completed_signature(self) -> Signature:
        """The signature, with what only the graphs reveal."""
        signature, terms = self._signature, self._terms
        predicts = signature.predicts
        lines = {term: whitened_lines(term) if predicts else 0 for term in terms}
        whitens = all(lines.values())
        return replace(
            signature,
            terms=tuple(
                replace(described, whitened=lines[term] * whitens, cost=structure.cost(term, has_rows))
                for described, term, has_rows in zip(signature.terms, terms, self.has_rows, strict=True)
            ),
            groupings=structure.groupings(terms, [k for k, p in enumerate(signature.params) if p.rank == 1]),
            linear=structure.linear(terms, len(signature.params)),
            jumps=structure.jumps(terms, len(signature.params)),
        )

    def has_diagonal(self) -> bool:
        return all(MetricParts(term, "natural").is_local for term in self._terms)

    def plans(self, name: str) -> list[Plan | None]:
        """Each term's plan of a pass."""
        params = self._signature.params
        scalars = None if any(param.rank or param.shape for param in params) else len(params)
        planners = [Planner(term, scalars, bool(self._signature.groupings)) for term in self._terms]
        if name == "custom":
            return [
                planner.custom(*triangle) for planner, triangle in zip(planners, self._custom, strict=True)
            ]
        return [planner.plan(name) for planner in planners]


def _variables(problem: Formulation, signature: Signature) -> Variables:
    data = data_symbols(problem)
    described = dict(zip([*problem.params, *data], signature.params + signature.data, strict=True))
    sources = {param: Source("x", k) for k, param in enumerate(problem.params)}
    sources |= {
        symbol: Source("shared" if described[symbol].rank else "rows", k) for k, symbol in enumerate(data)
    }
    extents, first = {}, 0
    for symbol, variable in described.items():
        extents[symbol], first = first, first + variable.rank
    return Variables(sources, extents, frozenset(symbol for symbol in data if described[symbol].is_complex))


def _numbers(nodes: Iterable[Node]) -> list[int]:
    return [node.number for node in nodes]


def _plain(value: Any) -> Any:
    if isinstance(value, Axis):
        return value.number, value.size.number, _plain(value.parent)
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


@contextmanager
def _in_the_users_terms() -> Iterator[None]:
    try:
        yield
    except CrossedAxes:
        raise ModelError(
            "symopt cannot compile an array expression that depends on the index of a Sum around it, or a "
            "Sum that depends on an array's entries. Write both as Sums over indexed symbols."
        ) from None
    except RecursionError:
        raise ModelError(
            "The formula is nested too deeply. Name its intermediate results with so.let."
        ) from None
