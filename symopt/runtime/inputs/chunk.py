"""Some fits of a batch, converted and checked, as the compiled loop reads them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import DataError
from ..formula import Formula
from ..signature import Loop, TermSignature, Variable
from .batch_inputs import Batch
from .columns import convert, data_of, rows_last
from .indices import check_indices
from .requirements import requirements_of, violations
from .rounding import is_large, may_round


class Chunk:
    """A fault in one fit's own inputs marks that fit. One in what all fits share raises `DataError`."""

    def __init__(self, batch: Batch, fits: range) -> None:
        self.batch, self.fits = batch, fits
        signature, count = batch.signature, len(fits)
        given = [stack.take(batch.shape, fits) for stack in batch.columns]
        # A copy of a strided column costs less than the cache misses of every pass over it.
        self.columns = list(map(convert, signature.data, map(np.ascontiguousarray, given), strict=True))
        self.extents = tuple(
            n
            for variable, column in zip(signature.data, self.columns, strict=True)
            for n in column.shape[1 : 1 + variable.rank]
        )
        self.addresses = np.zeros((count, len(signature.terms), len(signature.data)), np.intp)
        """Of the first row of each column, for each fit and term."""
        self.strides = np.zeros(self.addresses.shape[1:], np.intp)
        self.rows = np.full(self.addresses.shape[:2], batch.rows, np.intp)
        self.zero_weights = np.zeros(count, np.intp)
        self.bad_data = np.zeros(count, bool)
        self._packed: list[np.ndarray] = []  # Keeps alive what `addresses` point into.
        self._read_parameters()
        in_range = True
        with np.errstate(all="ignore"):
            for number, term in enumerate(signature.terms):
                kept = self._present_rows(term) if batch.missing == "omit" else None
                self._locate(number, term, kept)
                self._check_values(number, term, kept)
                in_range = in_range and (not term.indexing or self._all_in_range(number, term, kept))
        if not in_range:
            self._check_each(self._all_shared([name for t in signature.terms for name in _index_names(t)]))
        self._check_rounding(given)

    def _read_parameters(self) -> None:
        batch, layout = self.batch, self.batch.layout
        self.x = np.empty((len(self.fits), layout.size))
        self.low, self.high = batch.limits(self.fits)
        self.fixed = batch.fixed | (self.low == self.high)
        for k, stack in enumerate(batch.starts):
            self.x[:, layout.span(k)] = stack.flat(batch.shape, self.fits)
        # Where every fit has the same start and bounds, one fit speaks for all.
        x = self.x if batch.bounds or not all(stack.shared for stack in batch.starts) else self.x[:1]
        valid = np.isfinite(x) & (self.low <= x) & (x <= self.high)
        for k, variable in enumerate(batch.signature.params):
            if "nonzero" in variable.assumptions:
                valid[:, layout.span(k)] &= x[:, layout.span(k)] != 0
        self.bad_start = np.zeros(len(self.fits), bool)
        if valid.all():
            return
        shared = np.repeat([stack.shared for stack in batch.starts], np.diff(layout.offsets))
        for bound in batch.bounds:
            shared[bound.span] = False
        self.bad_start[:] = ~valid.all(axis=1)
        if not valid[:, shared].all():
            self._raise_for(self.bad_start)

    def _per_row(self, term: TermSignature) -> list[int]:
        data = self.batch.signature.data
        return [k for k in term.columns if not data[k].rank and self.columns[k].shape[1] > 1]

    def _present_rows(self, term: TermSignature) -> np.ndarray | None:
        """Which rows of each fit have no NaN; None if all."""
        absent: Any = None
        for column in (self.columns[k] for k in self._per_row(term)):
            if np.isnan(column.min()):
                found = np.isnan(column).any(axis=tuple(range(2, column.ndim)))
                absent = found if absent is None else absent | found
        return None if absent is None else np.broadcast_to(~absent, (len(self.fits), absent.shape[1]))

    def _locate(self, number: int, term: TermSignature, kept: np.ndarray | None) -> None:
        """Point each fit at its rows, packing those that are `kept` one after another."""
        per_row, rows = self._per_row(term), self.rows[:, number]
        if kept is not None:
            rows[:] = np.count_nonzero(kept, axis=1)
            self.bad_data |= rows == 0
        for k in term.columns:
            column = self.columns[k]
            stride = self.strides[number, k] = column[0, 0].size if k in per_row else 0
            if kept is not None and k in per_row:
                column = np.broadcast_to(column, kept.shape + column.shape[2:])[kept]
                self._packed.append(column)
                offsets = (np.cumsum(rows) - rows) * (8 * stride)
            else:
                offsets = np.arange(len(column)) * column.strides[0]
            self.addresses[:, number, k] = column.ctypes.data + offsets

    def _check_values(self, number: int, term: TermSignature, kept: np.ndarray | None) -> None:
        batch = self.batch
        own = (requirement for k in term.columns for requirement in requirements_of(batch.signature.data[k]))
        for requirement in (*own, *term.requirements):
            values = self._evaluate(requirement.formula)
            if (bad := violations(values, requirement.low, requirement.high, requirement.integer)) is None:
                continue
            faulty = np.broadcast_to((bad if kept is None else bad & kept).any(axis=(0, 2)), len(self.fits))
            self.bad_data |= faulty
            if faulty.any() and self._all_shared(requirement.formula.names):
                self._raise_for(faulty)
        for weight in term.weights:
            if not (values := self._evaluate(weight)).all():
                rows = np.ones(batch.rows[number], bool) if kept is None else kept
                zeros = ((values == 0) & rows).sum(axis=(0, 2))
                self.zero_weights += zeros * term.residuals // (len(values) * len(term.weights))

    def _evaluate(self, formula: Formula) -> np.ndarray:
        """Its values, as (entries, fits or 1, rows or 1)."""
        data = self.batch.signature.data
        used = {v: column for v, column in zip(data, self.columns, strict=True) if v.name in formula.names}
        if all(len(column) == 1 for variable, column in used.items() if variable.rank):
            return _over_fits(formula, used)
        # A formula takes one value of each table.
        each = (
            {v: c[i : i + 1] if len(c) > 1 else c for v, c in used.items()} for i in range(len(self.fits))
        )
        return np.concatenate([_over_fits(formula, columns) for columns in each], axis=1)

    def _all_in_range(self, number: int, term: TermSignature, kept: np.ndarray | None) -> bool:
        """Whether a term's indices pass with the rows of all the fits as one long run, which is quick."""
        signature, names = self.batch.signature, _index_names(term)
        used = [k for k in term.columns if signature.data[k].name in names]
        differing = [k for k in used if len(self.columns[k]) > 1]
        if any(signature.data[k].rank for k in differing):
            return False
        read: Any = np.broadcast_to(~self.bad_data[:, None], (len(self.fits), self.batch.rows[number]))
        read = read if kept is None else read & kept
        if not read.any():
            return True
        read = read if differing else read.any(axis=0, keepdims=True)
        columns = [column[0] for column in self.columns]
        for k in (k for k in used if not signature.data[k].rank):
            columns[k] = np.broadcast_to(self.columns[k], read.shape + self.columns[k].shape[2:])[read]
        try:
            data = data_of(signature, columns, [int(read.sum())])
            check_indices(replace(signature, terms=(term,)), self.batch.layout, data)
        except DataError:
            return False
        return True

    def _check_rounding(self, given: list[np.ndarray]) -> None:
        batch = self.batch
        held = [s for k, s in enumerate(batch.starts) if self.fixed[:, batch.layout.span(k)].any()]
        stacks, arrays = [*batch.columns, *held], [*given, *(s.take(batch.shape, self.fits) for s in held)]
        if any(map(may_round, arrays)):
            pairs = zip(stacks, arrays, strict=True)
            self._check_each(all(s.shared or not is_large(a.real.astype(float)) for s, a in pairs))

    def _check_each(self, shared: bool) -> None:
        """Through the validation of a single solve; once, if what is in doubt is `shared` by all fits."""
        for i in np.flatnonzero(~self.bad_start & ~self.bad_data):
            try:
                self.batch.check_one(self.fits[i])
            except DataError:
                if shared:
                    raise
                self.bad_data[i] = True
            if shared and (self.rows[i] == self.batch.rows).all():
                return

    def _all_shared(self, names: tuple[str, ...] | list[str]) -> bool:
        pairs = zip(self.batch.signature.data, self.batch.columns, strict=True)
        return all(stack.shared for variable, stack in pairs if variable.name in names)

    def _raise_for(self, faulty: np.ndarray) -> None:
        self.batch.check_one(self.fits[int(faulty.argmax())])


def _index_names(term: TermSignature) -> list[str]:
    """The data that the term's subscripts and limits read."""
    names: list[str] = []
    for item in term.indexing:
        names += item.first.names + item.last.names if isinstance(item, Loop) else item.index.names
    return names


def _over_fits(formula: Formula, columns: dict[Variable, np.ndarray]) -> np.ndarray:
    """A formula of one fit's rows, given the rows of all the fits as one long run."""
    grid = np.broadcast_shapes((1, 1), *(c.shape[:2] for variable, c in columns.items() if not variable.rank))
    scope = {}
    for variable, column in columns.items():
        own = column.shape[2:]
        if variable.rank:
            column = column[0]
        elif column.shape[:2] == (1, 1):
            column = column[0, 0, ...]
        else:
            column = column if column.shape[:2] == grid else np.broadcast_to(column, grid + own)
            column = column.reshape(-1, *own)
        scope[variable.name] = rows_last(variable, column)
    values = formula(scope)
    return values.reshape(-1, *(grid if values.shape[-1] == math.prod(grid) else (1, 1)))
