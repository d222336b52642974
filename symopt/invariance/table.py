"""Methods against families of maps."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import sympy as sp

from ..expressions.intermediates import subexpressions
from ..methods import BY_NAME, Method
from ..methods.batch import CovarianceNatural, LevenbergMarquardt
from ..modelling.explicit import write_out
from ..modelling.formulation import Formulation
from ..runtime.results.report import aligned, html_table
from .change import Change, blocks_of
from .check import TIME_LIMIT, applies, check_arguments, judge, label, read_method
from .verdict import Verdict

_VARIANTS = (LevenbergMarquardt(scaling="identity"), CovarianceNatural(prior_variance=1))
_LEGEND = "step: the same iterates; flow: the same path as η → 0; none: refuted; n/a: needs a prediction"


class InvarianceTable(Mapping[str, dict[str, Verdict | None]]):
    """`table["newton"]["affine"]` is a `Verdict`, or None where the method does not apply."""

    def __init__(self, rows: dict[str, dict[str, Verdict | None]]) -> None:
        self._rows = rows

    def __getitem__(self, method: str) -> dict[str, Verdict | None]:
        return self._rows[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def _cells(self) -> list[list[str]]:
        levels = ([name, *(v.level if v else "n/a" for v in row.values())] for name, row in self.items())
        return [["method", *_FAMILIES], *levels]

    def __repr__(self) -> str:
        cells = self._cells()
        cells.insert(1, ["-" * max(map(len, column)) for column in zip(*cells, strict=True)])
        return "\n".join([*aligned(cells, "<" * len(cells[0])), "", _LEGEND])

    def _repr_html_(self) -> str:
        return html_table(self._cells(), ' style="text-align: left"') + f"<p>{_LEGEND}</p>"


def invariance_table(
    problem: Formulation, methods: Iterable[str | Method] | None = None, *, time_limit: float = TIME_LIMIT
) -> InvarianceTable:
    """The verdicts of `methods`, by default all, under five families of maps.

    Each family has symbolic coefficients or undefined functions, so "step" and "flow" hold for all its
    members, and "none" for at least one. `time_limit` is for each verdict.
    """
    check_arguments(problem, time_limit)
    if methods is None:
        methods = [m for kind in BY_NAME.values() for m in (kind(), *_VARIANTS) if isinstance(m, kind)]
    chosen = [read_method(method) for method in ([methods] if isinstance(methods, str | Method) else methods)]
    changes = {name: cache(partial(_change, problem, family)) for name, family in _FAMILIES.items()}
    rows: dict[str, dict[str, Verdict | None]] = {}
    for method in chosen:
        name = label(method)
        while name in rows:
            name += "'"
        rows[name] = {
            family: judge(change, method, time_limit) if applies(method, problem) else None
            for family, change in changes.items()
        }
    return InvarianceTable(rows)


class _Names:
    """Symbols and functions whose names the problem does not use."""

    def __init__(self, problem: Formulation) -> None:
        self._taken = {variable.name for variable in problem.variables}
        exprs = (expr for term in problem.terms for expr in term.expressions)
        self._taken |= {
            getattr(expr.func, "name", None) for expr in subexpressions(exprs) if expr.is_Function
        }

    def fresh(self, stem: str, count: int) -> list[str]:
        while self._taken.intersection(names := [f"{stem}{k + 1}" for k in range(count)]):
            stem += "_"
        return names

    def column(self, stem: str, count: int) -> sp.Matrix:
        return sp.Matrix([sp.Symbol(name) for name in self.fresh(stem, count)])

    def functions(self, count: int) -> list[Any]:
        return [sp.Function(name) for name in self.fresh("phi", count)]


def _orthogonal(u: sp.Matrix, names: _Names) -> Any:
    # Every orthogonal map is a product of reflections.
    normal = names.column("normal", len(u))
    return u - 2 * normal * normal.dot(u) / normal.dot(normal) + names.column("shift", len(u))


def _diagonal(u: sp.Matrix, names: _Names) -> Any:
    return names.column("scale", len(u)).multiply_elementwise(u)


def _affine(u: sp.Matrix, names: _Names) -> Any:
    return names.column("A", len(u) ** 2).reshape(len(u), len(u)) * u + names.column("shift", len(u))


def _coordinate_wise(u: sp.Matrix, names: _Names) -> Any:
    return [phi(entry) for phi, entry in zip(names.functions(len(u)), u, strict=True)]


def _general(u: sp.Matrix, names: _Names) -> Any:
    return [phi(*u) for phi in names.functions(len(u))]


_FAMILIES = {
    "orthogonal": _orthogonal,
    "diagonal": _diagonal,
    "affine": _affine,
    "coordinate-wise": _coordinate_wise,
    "general": _general,
}


def _change(problem: Formulation, family: Callable[[sp.Matrix, _Names], Any]) -> Change:
    explicit = write_out(problem)
    scalars = explicit.problem
    names = _Names(scalars)
    new = names.column("u", len(scalars.params))
    change = Change(scalars, dict(zip(scalars.params, family(new, names), strict=True)), list(new))
    change.old.blocks = change.new.blocks = blocks_of(problem, explicit.restore(sp.Tuple(*scalars.params)))
    return change
