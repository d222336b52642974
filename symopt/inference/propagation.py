"""Expressions at a fit's answer, with their gradients from compiled code."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
lazy from scipy.sparse import coo_array

from ..codegen import core
from ..codegen.model import Model
from ..errors import DataError, ModelError
from ..expressions.complexes import is_complex, split
from ..expressions.formulas import expressions_of, map_formula, scalars_of
from ..expressions.intermediates import replace_through_lets, subexpressions
from ..expressions.symbols import variables_in
from ..graph.describe import describe
from ..graph.numpy_lowering import formula_of
from ..modelling.formulation import ResidualsTerm
from ..runtime.compiled.evaluation import Evaluation
from ..runtime.formula import Formula
from ..runtime.inputs.columns import Data, data_of, has_rows, rows_last, scope_of
from ..runtime.inputs.containers import listed, pick
from ..runtime.inputs.indices import check_indices
from ..runtime.inputs.parameters import Layout, layout_of
from ..runtime.inputs.requirements import OMIT_ADVICE
from ..runtime.inputs.validation import Inputs, check_data, check_inputs
from ..runtime.results.fit import Fit
from ..runtime.signature import Signature

_ENTRIES_AT_ONCE = 1 << 15
_LARGEST_DENSE = 100


def scope_at(signature: Signature, inputs: Inputs, x: np.ndarray, term: int) -> dict[str, np.ndarray]:
    """A term's data and the parameters, as a `Formula` takes them."""
    layout, scope = inputs.parameters.layout, scope_of(signature, inputs.data, term)
    for k, variable in enumerate(signature.params):
        shape = layout.shapes[k] if variable.rank else variable.shape
        scope[variable.name] = rows_last(variable, x[layout.span(k)].reshape(shape))
    return scope


def own_data(fit: Fit, term: int) -> dict[str, np.ndarray]:
    """The rows that a term was fitted to, as a user would give them."""
    signature = fit.signature
    columns = fit.outcome.reread()[1].data.of_term(term)[0]
    used = ((signature.data[k], columns[k]) for k in signature.terms[term].columns)
    return {v.name: column.view(np.complex128)[..., 0] if v.is_complex else column for v, column in used}


def table_of(formula: Any, scope: dict[str, np.ndarray]) -> np.ndarray:
    """A formula's values by NumPy, as (rows or 1, entries)."""
    columns = [np.atleast_2d(formula_of(expr)(scope)).T for expr in scalars_of(formula)]
    return np.hstack(np.broadcast_arrays(*columns))


def plain_table(fit: Fit, formula: Any, data: Any) -> np.ndarray:
    """The same on a user's data, which is validated."""
    if not (variables := variables_in(expressions_of(formula))):
        return table_of(formula, {})
    values = fit.params
    params = tuple(variable for variable in variables if variable.name in values)
    # Describing a problem compiles nothing. The extra parameter serves a formula that has none.
    extra = sp.Dummy("unused parameter")
    signature = describe(ResidualsTerm(extra, [extra]).mapped(lambda _: formula, (*params, extra)))
    inputs = check_inputs(signature, [*(values[param] for param in params), 0.0], data)
    return table_of(formula, scope_at(signature, inputs, inputs.parameters.x, 0))


@dataclass(frozen=True)
class _Compiled:
    model: Model
    evaluation: Evaluation
    is_complex: bool
    layout: Layout
    """Of the parameters that the formula holds, then of a change in each of `entries`."""
    places: np.ndarray
    """The indices of those parameters among all the fit's."""
    entries: tuple[tuple[str, tuple[Formula, ...]], ...]
    """The name and the indices of each entry that a row reads from a large array, which is then data."""


@lru_cache(maxsize=64)
def _compiled(formula: Any, layout: Layout) -> _Compiled:
    exprs = expressions_of(formula)
    if holds_complex := any(map(is_complex, exprs)):
        exprs = tuple(exprs[0].as_explicit()) if exprs[0].is_Matrix else exprs
        formula = tuple(part for expr in exprs for part in split(expr))
    by_name = {variable.name: variable for variable in variables_in(exprs)}
    if by_name.keys().isdisjoint(layout.names):
        raise ModelError(f"The expression holds none of the parameters {listed(layout.names, 12)}.")
    changes = {entry: sp.Dummy(f"change in {entry}") for entry in _entries_read(exprs, layout)}
    changed = {entry: entry + change for entry, change in changes.items()}
    formula = map_formula(formula, lambda expr: replace_through_lets(expr, changed))
    entries = tuple((entry.base.name, tuple(map(formula_of, entry.indices))) for entry in changes)
    used = [k for k, name in enumerate(layout.names) if name in by_name and name not in dict(entries)]
    model = Model(ResidualsTerm(formula, [*(by_name[layout.names[k]] for k in used), *changes.values()]))
    own = layout_of(model.signature, [layout.shapes[k] for k in used] + [()] * len(changes))
    places = np.array([j for k in used for j in range(layout.offsets[k], layout.offsets[k + 1])], int)
    return _Compiled(model, Evaluation(core.load(), model, own), holds_complex, own, places, entries)


def _entries_read(exprs: tuple[sp.Expr, ...], layout: Layout) -> list[sp.Indexed]:
    """Such as a[g], where gradients in these alone are much shorter than in the whole arrays."""
    parts = list(subexpressions(exprs))
    if layout.size <= _LARGEST_DENSE or any(isinstance(part, sp.Sum) for part in parts):
        return []
    return [part for part in parts if isinstance(part, sp.Indexed) and part.base.name in layout.names]


class Gradients(NamedTuple):
    """Of a run of rows."""

    rows: slice
    slopes: np.ndarray  # (rows, entries, n)
    places: np.ndarray  # (rows or 1, 1, n): the parameter that each slope is in.


class Propagation:
    """A formula on some data. A complex entry counts as two: its real part, then its imaginary part."""

    def __init__(self, fit: Fit, formula: Any, data: Any, *, with_errors: bool) -> None:
        self._fit, self._compiled = fit, (compiled := _compiled(formula, fit.layout))
        self._signature, self.is_complex = compiled.model.signature, compiled.is_complex
        self._x = fit.x[compiled.places]
        if compiled.entries:
            arrays = {name: fit.params[name] for name, _ in compiled.entries}
            names = [variable.name for variable in self._signature.data if variable.name not in arrays]
            given = pick({} if data is None else data, names, "The data")
            data = dict(zip(names, given, strict=True)) | arrays
            self._x = np.pad(self._x, (0, len(compiled.entries)))
        try:
            self._data = check_data(self._signature, data)
        except DataError as error:
            raise DataError(str(error).removesuffix(OMIT_ADVICE)) from None
        check_indices(self._signature, compiled.layout, self._data)
        compiled.model.prepare(["residuals", "jacobian"] if with_errors else ["residuals"])
        self._run = compiled.evaluation.run
        self._width = self._signature.terms[0].residuals
        self.has_rows = any(map(has_rows, self._signature.data, self._data.columns, strict=True))

    def values(self) -> np.ndarray:
        """(rows, entries)"""
        return self._run("residuals", self._data, self._x).reshape(-1, self._width)

    def gradients(self) -> Iterator[Gradients]:
        (count,), roots = self._data.rows, self._fit.uncertainty.scaled.left.shape[1]
        size = self._x.size + roots // 8 if self._compiled.entries else self._fit.layout.size
        step = max(1, _ENTRIES_AT_ONCE // (size * self._width))
        for first in range(0, count, step):
            rows, data = slice(first, min(first + step, count)), self._data
            if step < count:
                pairs = zip(self._signature.data, data.columns, strict=True)
                columns = [column[rows] if has_rows(v, column) else column for v, column in pairs]
                data = data_of(self._signature, columns, [rows.stop - first])
            slopes = self._run("jacobian", data, self._x).reshape(-1, self._width, self._x.size)
            yield Gradients(rows, slopes, self._places(data)[:, None])

    def _places(self, data: Data) -> np.ndarray:
        compiled, layout = self._compiled, self._fit.layout
        if not compiled.entries:
            return compiled.places[None]
        scope, places = scope_of(self._signature, data, 0), list(compiled.places)
        for name, indices in compiled.entries:
            span, shape = layout.locate(name, "the result")
            places.append(span.start + np.ravel_multi_index([i(scope).astype(int) for i in indices], shape))
        return np.column_stack(np.broadcast_arrays(*places))

    def stderr(self) -> np.ndarray:
        """(rows, entries)"""
        return np.concatenate([self.stderr_of(slopes, places) for _, slopes, places in self.gradients()])

    def stderr_of(self, slopes: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Parameters that are fixed or on a bound are taken as known."""
        uncertainty, size = self._fit.uncertainty, self._fit.layout.size
        if uncertainty.inverse.rank < size:
            slopes = np.where(uncertainty.inverse.scale[places] == 0, 0, slopes)
        gradients: Any = slopes.reshape(-1, slopes.shape[-1])
        if self._compiled.entries:
            lines = np.arange(len(gradients)).repeat(gradients.shape[1])
            at = lines, np.broadcast_to(places, slopes.shape).ravel()
            gradients = coo_array((slopes.ravel(), at), (len(gradients), size)).tocsr()
        elif gradients.shape[1] < size:
            own, gradients = gradients, np.zeros((len(gradients), size))
            gradients[:, places.ravel()] = own
        with np.errstate(invalid="ignore", over="ignore"):
            return uncertainty.stderr_along(gradients).reshape(slopes.shape[:-1])

    def shaped(self, table: np.ndarray, formula: Any) -> Any:
        """As the user wrote and gave it: complex, and without the axes of one entry or of no rows."""
        if self.is_complex:
            table = np.ascontiguousarray(table).view(np.complex128)
        if not isinstance(formula, tuple) and not formula.is_Matrix:
            table = table[:, 0]
        if not self.has_rows and len(table) == 1:
            table = table[0]
        return table if table.ndim else table.item()
