"""A problem on its way to compiled kernels: lowered, planned, rendered and loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sympy as sp

from .codegen import cache
from .codegen.limits import MOST_IN_FORMULA, check_size
from .codegen.rendering import template_folder
from .describe import data_symbols, describe
from .errors import ModelError
from .graph import structure
from .graph.arrays import Variables
from .graph.lowering import Lowering
from .graph.matrices import MetricParts
from .graph.nodes import Axis, CrossedAxes, Graph, Node, Source, reachable
from .graph.passes import Planner, lines_of
from .graph.sinks import Plan
from .graph.terms import LoweredTerm
from .runtime.signature import PASSES
from .symbols import variables_in

if TYPE_CHECKING:
    from .methods import Metric
    from .problems import Problem

_PACKAGE = Path(__file__).parent
_PRINTERS = ("accumulation", "expressions", "kernels", "module", "vector_math")
_SUPPORT = ("call.pxi", "vector.pxi", "functions")


class Model:
    """The `Kernels` of a problem. With `metric`, they include the "custom" pass."""

    def __init__(self, problem: Problem, metric: Metric | None = None) -> None:
        self.problem, self._metric = problem, metric
        self.signature = describe(problem)
        self._addresses: dict[str, tuple[int, ...]] = {}
        self._terms, self._custom = self._lowered()
        size = max(sum(node.rank > 0 for node in reachable([term.value])) for term in self._terms)
        check_size("The formula needs", size, MOST_IN_FORMULA)
        self.digest = self._fingerprint()
        tables = [k for k, param in enumerate(self.signature.params) if param.rank == 1]
        whitens = all(term.has_diagonal_weights for term in self._terms)
        self.signature = replace(
            self.signature,
            terms=tuple(
                replace(described, whitened=lines_of(term.slots) * whitens, cost=_cost(term))
                for described, term in zip(self.signature.terms, self._terms, strict=True)
            ),
            groupings=structure.groupings(self._terms, tables),
            linear=all(map(structure.is_linear, self._terms)),
            jumps=structure.jumps(self._terms, len(problem.params)),
        )

    def offers(self, name: str) -> bool:
        if name == "whitened":
            return self.signature.terms[0].whitened > 0
        if name == "natural_diagonal":
            return self._has_diagonal
        return name in PASSES and (name != "custom" or self._metric is not None)

    @cached_property
    def _has_diagonal(self) -> bool:
        return all(MetricParts(term, "natural").is_local for term in self._lowered()[0])

    def prepare(self, passes: Iterable[str]) -> None:
        if missing := sorted(set(passes).difference(self._addresses)):
            generators = [
                *(_PACKAGE / name for name in ("graph", "metrics.py", "model.py")),
                *(_PACKAGE / "codegen" / f"{name}.py" for name in _PRINTERS),
                template_folder() / "kernels",
                *(template_folder() / "support" / name for name in _SUPPORT),
            ]
            module = cache.load(f"{self.digest} {missing}", lambda: self.source(missing), generators)
            self._addresses = {**module.kernels, **self._addresses}

    def addresses(self, name: str) -> tuple[int, ...]:
        self.prepare([name])
        return self._addresses[name]

    def source(self, passes: Iterable[str]) -> str:
        """The Cython module that holds these passes."""
        from .codegen.module import module_source  # A warm start prints no code.

        # From fresh graphs, so that the text, and with it the rounding, never depends on earlier requests.
        plans = {name: self._plans(name) for name in passes}
        return module_source(self.signature, plans, [term.has_rows for term in self._terms])

    def _plans(self, name: str) -> list[Plan | None]:
        params = self.signature.params
        scalars = None if any(param.rank or param.shape for param in params) else len(params)
        terms, custom = self._lowered()
        planners = [Planner(term, scalars, bool(self.signature.groupings)) for term in terms]
        if name == "custom":
            return [planner.custom(*matrix) for planner, matrix in zip(planners, custom, strict=True)]
        return [planner.plan(name) for planner in planners]

    def _lowered(
        self,
    ) -> tuple[list[LoweredTerm], list[tuple[tuple[Node, ...], dict[tuple[int, int], Node]]]]:
        variables, terms, custom = self._variables, [], []
        with _in_the_users_terms():
            for k, (term, described) in enumerate(zip(self.problem.terms, self.signature.terms, strict=True)):
                lower = Lowering(Graph(), variables)
                has_rows = any(not self.signature.data[column].rank for column in described.columns)
                terms.append(LoweredTerm(term.row, lower, has_rows))
                if self._metric is not None:
                    params, entries = self._custom_matrices[k]
                    custom.append(
                        (lower.all(params), dict(zip(entries, lower.all(entries.values()), strict=True)))
                    )
        return terms, custom

    @cached_property
    def _custom_matrices(self) -> list[tuple[list[sp.Expr], dict[tuple[int, int], sp.Expr]]]:
        """For each term, the parameters entry by entry, and the lower triangle of the user's metric."""
        assert self._metric is not None
        matrices = []
        for term in self.problem.terms:
            matrix, explicit = self._metric.of(term), term.explicit()
            entries = {(i, j): explicit.restore(entry) for (i, j), entry in matrix.todok().items() if i >= j}
            if foreign := variables_in(entries.values()) - term.variables - set(term.params):
                names = ", ".join(sorted(symbol.name for symbol in foreign))
                raise ModelError(f"The metric holds {names}, which its term of the problem does not use.")
            matrices.append(([explicit.restore(param) for param in explicit.params], entries))
        return matrices

    @cached_property
    def _variables(self) -> Variables:
        params, data = self.problem.params, data_symbols(self.problem)
        sources = {param: Source("x", k) for k, param in enumerate(params)}
        for k, (symbol, variable) in enumerate(zip(data, self.signature.data, strict=True)):
            sources[symbol] = Source("shared" if variable.rank else "rows", k)
        described = dict(zip([*params, *data], self.signature.params + self.signature.data, strict=True))
        extents, first = {}, 0
        for symbol, variable in described.items():
            extents[symbol], first = first, first + variable.rank
        return Variables(sources, extents, frozenset(s for s in data if described[s].is_complex))

    def _fingerprint(self) -> str:
        """A digest of all that the kernels are derived from. Names only decorate them, so are left out."""
        facts: list[Any] = [(v.shape, v.rank) for v in self.signature.params + self.signature.data]
        facts.append(len(self.signature.params))
        for term in self._terms:
            facts += [term.has_rows, _numbers(term.roots)]
            facts += [(p.piece.entries_are_terms, p.piece.metric is None, len(p.stated)) for p in term.pieces]
            facts += [(n.op, _numbers(n.args), _described(n.value)) for n in term.graph.nodes]
        facts += [
            (_numbers(places), list(entries), _numbers(entries.values())) for places, entries in self._custom
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _numbers(nodes: Iterable[Node]) -> list[int]:
    return [node.number for node in nodes]


def _described(value: Any) -> Any:
    if isinstance(value, Axis):
        return value.number, value.size.number, _described(value.parent)
    return tuple(map(_described, value)) if isinstance(value, tuple) else value


def _cost(term: LoweredTerm) -> int:
    """Operations in one row, with a guess where the length of a Sum is not known yet."""

    def repeats(node: Node) -> float:
        axes = node.axis.chain if node.axis else ()
        inner = node.args[1].axis.size.value if node.op == "matvec" and node.args[1].axis else 1
        return inner * sp.prod(axis.size.value if axis.size.rank == 0 else 16 for axis in axes)

    weights = {"constant": 0, "slot": 0, "add": 1, "multiply": 1, "read": 1, "slice": 1, "matvec": 1}
    nodes = [node for node in reachable([term.value]) if node.row or not term.has_rows]
    return max(1, int(sum(weights.get(node.op, 8) * repeats(node) for node in nodes)))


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
