"""Expressions at a fit's answer, with their gradients from compiled code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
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
from ..runtime.gate import Inputs, check_inputs
from ..runtime.rereading import unchanged_inputs
from ..runtime.signature import Signature
from ..symbols import variables_in

if TYPE_CHECKING:
    from ..runtime.result import Result

_ENTRIES_AT_ONCE = 1 << 20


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


@lru_cache(maxsize=64)
def _as_problem(formula: Any, params: tuple[Any, ...]) -> Residuals:
    return Residuals(formula, params)


class Evaluation:
    """A formula on some data. A complex entry counts as two: its real part, then its imaginary part."""

    def __init__(self, fit: Result, formula: Any, data: Any) -> None:
        self._fit, layout = fit, fit._layout
        entries = expressions_of(formula)
        self.is_complex = any(map(is_complex, entries))
        if self.is_complex:
            entries = tuple(entries[0].as_explicit()) if entries[0].is_Matrix else entries
            formula = tuple(part for entry in entries for part in split(entry))
        by_name = {variable.name: variable for variable in variables_in(entries)}
        if not (used := [k for k, name in enumerate(layout.names) if name in by_name]):
            raise ModelError(f"The expression holds none of the parameters {listed(layout.names, 12)}.")
        self._places = np.concatenate([np.arange(layout.offsets[k], layout.offsets[k + 1]) for k in used])
        names, values = [layout.names[k] for k in used], fit.params
        self._solver = _as_problem(formula, tuple(by_name[name] for name in names)).compile()
        self._signature = self._solver.signature
        self._inputs = check_inputs(self._signature, {name: values[name] for name in names}, data)
        self._x, self._width = self._inputs.parameters.x, self._signature.terms[0].residuals
        self.has_rows = any(map(has_rows, self._signature.data, self._inputs.data.columns))

    def values(self) -> np.ndarray:
        """(rows, entries)"""
        return self._solver.rows(self._inputs, self._x, "residuals").reshape(-1, self._width)

    def gradients(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, each with its (rows, entries, all the fit's parameters)."""
        data, size = self._inputs.data, self._fit._layout.size
        step = max(1, _ENTRIES_AT_ONCE // (size * self._width))
        for first in range(0, data.rows[0], step):
            rows = slice(first, min(first + step, data.rows[0]))
            pairs = zip(self._signature.data, data.columns, strict=True)
            columns = [column[rows] if has_rows(variable, column) else column for variable, column in pairs]
            part = replace(self._inputs, data=data_of(self._signature, columns, [rows.stop - first]))
            full = np.zeros(((rows.stop - first) * self._width, size))
            full[:, self._places] = self._solver.rows(part, self._x, "jacobian").reshape(len(full), -1)
            yield rows, full.reshape(-1, self._width, size)

    def stderr(self) -> np.ndarray:
        """(rows, entries)"""
        return np.vstack([stderr_of(self._fit, gradients) for _, gradients in self.gradients()])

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
