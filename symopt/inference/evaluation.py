"""Expressions at a fit's answer, with their gradients from compiled code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from ..complexes import is_complex, split
from ..describe import describe
from ..errors import ModelError
from ..formulas import formula_of
from ..losses import expressions_of, scalars_of
from ..problems import Residuals
from ..runtime.arrays import listed
from ..runtime.columns import data_of, has_rows, rows_last, scope_of
from ..runtime.gate import Inputs, Layout, check_data, check_indices, check_inputs
from ..runtime.parameters import layout_of
from ..runtime.rereading import unchanged_inputs
from ..runtime.signature import Signature
from ..symbols import variables_in

if TYPE_CHECKING:
    from ..runtime.result import Result

_ENTRIES_AT_ONCE = 1 << 15


def scope_at(signature: Signature, inputs: Inputs, x: np.ndarray, term: int) -> dict[str, np.ndarray]:
    """A term's data and the parameters, as a `Formula` takes them."""
    layout, scope = inputs.parameters.layout, scope_of(signature, inputs.data, term)
    for k, variable in enumerate(signature.params):
        shape = layout.shapes[k] if variable.rank else variable.shape
        scope[variable.name] = rows_last(variable, x[layout.span(k)].reshape(shape))
    return scope


def own_data(fit: Result, term: int) -> dict[str, np.ndarray]:
    """The rows that a term was fitted to, as a user would give them."""
    signature = fit._source.signature
    columns = unchanged_inputs(fit._source, fit._outcome).data.of_term(term)[0]
    used = ((signature.data[k], columns[k]) for k in signature.terms[term].columns)
    return {v.name: column.view(np.complex128)[..., 0] if v.is_complex else column for v, column in used}


def table_of(formula: Any, scope: dict[str, np.ndarray]) -> np.ndarray:
    """A formula's values by NumPy, as (rows or 1, entries)."""
    columns = [np.atleast_2d(formula_of(expr)(scope)).T for expr in scalars_of(formula)]
    return np.hstack(np.broadcast_arrays(*columns))


def plain_table(fit: Result, formula: Any, data: Any) -> np.ndarray:
    """The same on a user's data, which passes the gate."""
    if not (variables := variables_in(expressions_of(formula))):
        return table_of(formula, {})
    values = fit.params
    params = tuple(variable for variable in variables if variable.name in values)
    # Describing a problem compiles nothing. The extra parameter serves a formula that has none.
    extra = sp.Dummy("unused parameter")
    signature = describe(Residuals(extra, [extra]).mapped(lambda _: formula, (*params, extra)))
    inputs = check_inputs(signature, [*(values[param] for param in params), 0.0], data)
    return table_of(formula, scope_at(signature, inputs, inputs.parameters.x, 0))


@dataclass(frozen=True)
class _Compiled:
    solver: Any
    is_complex: bool
    layout: Layout
    """Of the parameters that the formula holds."""
    places: np.ndarray
    """Their indices among all the fit's."""


@lru_cache(maxsize=64)
def _compiled(formula: Any, layout: Layout) -> _Compiled:
    entries = expressions_of(formula)
    if holds_complex := any(map(is_complex, entries)):
        entries = tuple(entries[0].as_explicit()) if entries[0].is_Matrix else entries
        formula = tuple(part for entry in entries for part in split(entry))
    by_name = {variable.name: variable for variable in variables_in(entries)}
    if not (used := [k for k, name in enumerate(layout.names) if name in by_name]):
        raise ModelError(f"The expression holds none of the parameters {listed(layout.names, 12)}.")
    solver = Residuals(formula, [by_name[layout.names[k]] for k in used]).compile()
    own = layout_of(solver.signature, (layout.shapes[k] for k in used))
    places = np.concatenate([np.arange(layout.offsets[k], layout.offsets[k + 1]) for k in used])
    return _Compiled(solver, holds_complex, own, places)


class Evaluation:
    """A formula on some data. A complex entry counts as two: its real part, then its imaginary part."""

    def __init__(self, fit: Result, formula: Any, data: Any, *, with_errors: bool) -> None:
        compiled = _compiled(formula, fit._layout)
        self._fit, self._places, self.is_complex = fit, compiled.places, compiled.is_complex
        self._signature, self._data = compiled.solver.signature, check_data(compiled.solver.signature, data)
        check_indices(self._signature, compiled.layout, self._data)
        compiled.solver.kernels.prepare(["residuals", "jacobian"] if with_errors else ["residuals"])
        self._run = compiled.solver.evaluation(compiled.layout).run
        self._x, self._width = fit._outcome.x[self._places], self._signature.terms[0].residuals
        self.has_rows = any(map(has_rows, self._signature.data, self._data.columns))

    def values(self) -> np.ndarray:
        """(rows, entries)"""
        return self._run("residuals", self._data, self._x).reshape(-1, self._width)

    def gradients(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, each with its (rows, entries, all the fit's parameters)."""
        size, (count,) = self._fit._layout.size, self._data.rows
        step = max(1, _ENTRIES_AT_ONCE // (size * self._width))
        for first in range(0, count, step):
            rows, data = slice(first, min(first + step, count)), self._data
            if step < count:
                pairs = zip(self._signature.data, data.columns, strict=True)
                columns = [column[rows] if has_rows(v, column) else column for v, column in pairs]
                data = data_of(self._signature, columns, [rows.stop - first])
            gradients = self._run("jacobian", data, self._x).reshape(-1, self._width, self._x.size)
            if self._x.size < size:
                own, gradients = gradients, np.zeros((*gradients.shape[:2], size))
                gradients[..., self._places] = own
            yield rows, gradients

    def stderr(self) -> np.ndarray:
        """(rows, entries)"""
        return np.concatenate([stderr_of(self._fit, gradients) for _, gradients in self.gradients()])

    def shaped(self, table: np.ndarray, formula: Any) -> Any:
        """As the user wrote and gave it: complex, and without the axes of one entry or of no rows."""
        if self.is_complex:
            table = np.ascontiguousarray(table).view(np.complex128)
        if not isinstance(formula, tuple) and not formula.is_Matrix:
            table = table[:, 0]
        if not self.has_rows and len(table) == 1:
            table = table[0]
        return table if table.ndim else table.item()


def stderr_of(fit: Result, gradients: np.ndarray) -> np.ndarray:
    flat = gradients.reshape(-1, gradients.shape[-1])
    return fit._uncertainty.stderr_along(flat).reshape(gradients.shape[:-1])
