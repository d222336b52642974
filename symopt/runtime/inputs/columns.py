"""Checked data, in the form that kernels read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ...errors import DataError
from ..signature import Signature, Variable
from .containers import as_doubles

BLOCK = 1 << 15
"""The values examined at a time, so that temporaries stay in the cache."""


def own_axes(variable: Variable) -> int:
    """The axes of one row of a converted column."""
    return (variable.rank or len(variable.shape)) + variable.is_complex


def has_rows(variable: Variable, column: np.ndarray) -> bool:
    return column.ndim > own_axes(variable)


def row_stride(variable: Variable, column: np.ndarray) -> int:
    return column.strides[0] // 8 if has_rows(variable, column) else 0


@dataclass(frozen=True)
class Data:
    columns: tuple[np.ndarray, ...]
    strides: tuple[int, ...]
    """Doubles from one row to the next."""
    rows: tuple[int, ...]
    """Of each term, less those omitted."""
    extents: tuple[int, ...] = ()
    zero_weights: int = 0
    """The residuals of weight zero, which are no observations."""
    reduced: dict[int, tuple[Data, np.ndarray]] = field(default_factory=dict)
    """For each term that omits rows: its own columns, and the numbers of the rows that they keep."""
    first_row: int = 0
    """Where these rows begin in the user's data, if they are one chunk of it."""
    is_remote: ClassVar[bool] = False
    """Whether the rows are on Dask's workers, which then run the passes."""

    def of_term(self, term: int) -> tuple[tuple[np.ndarray, ...], tuple[int, ...]]:
        """The columns and the strides that a term's kernel reads."""
        data = self.reduced[term][0] if term in self.reduced else self
        return data.columns, data.strides

    def original_row(self, term: int, i: int) -> int:
        return self.first_row + int(self.reduced[term][1][i] if term in self.reduced else i)


def data_of(signature: Signature, columns: Sequence[np.ndarray], rows: Sequence[int]) -> Data:
    """The record for converted columns, unchecked."""
    pairs = zip(signature.data, columns, strict=True)
    extents = [n for variable, column in pairs if variable.rank for n in column.shape[: variable.rank]]
    strides = tuple(map(row_stride, signature.data, columns, strict=True))
    return Data(tuple(columns), strides, tuple(rows), tuple(extents))


def packed(signature: Signature, data: Data, copy: bool = False) -> Data:
    """The same in aligned, contiguous arrays."""
    columns = [np.array(c, order="C", copy=copy or not c.flags.aligned or None) for c in data.columns]
    own = data_of(signature, columns, data.rows)
    reduced = {term: (packed(signature, part, copy), kept) for term, (part, kept) in data.reduced.items()}
    return replace(data, columns=own.columns, strides=own.strides, reduced=reduced)


def as_rows(variable: Variable, array: np.ndarray) -> np.ndarray:
    """A view of the variable's own shape, or of (rows, *own shape)."""
    own, shape = variable.shape, array.shape
    if variable.rank:
        if len(shape) == variable.rank and array.size:
            return array
        raise DataError(
            f"The data for {variable.name} has shape {shape}, but an indexed symbol needs a "
            f"{variable.rank}-dimensional table that is not empty."
        )
    if own in (shape, shape[1:]):
        return array
    if len(own) < 2 and shape[-1:] == (1,) and own in (shape[:-1], shape[1:-1]):
        return array[..., 0]
    if own == (1,) and len(shape) == 1:
        return array[:, None]
    needed = (
        f"({', '.join(map(str, ('rows', *own)))}), or {own} for all rows" if own else "(rows,), or one number"
    )
    advice = "" if own else " Flatten a grid with ravel(); for many separate fits, use solve_many."
    raise DataError(f"The data for {variable.name} has shape {shape}, but must be {needed}.{advice}")


def convert(variable: Variable, array: np.ndarray) -> np.ndarray:
    """Aligned native doubles with each row's own entries contiguous, copied only if need be.

    Any leading axes are kept. Complex values get a last axis of two.
    """
    if variable.must_be_complex and array.dtype.kind != "c":
        raise DataError(
            f"The prediction is complex, but the data for {variable.name} is real. Predict its Abs or "
            "sympy.re(..., evaluate=False), or pass complex data if the imaginary parts were "
            "measured as zero."
        )
    if variable.is_complex:
        array = array.astype(np.complex128, copy=False)[..., None].view(np.float64)
    else:
        array = as_doubles(array, f"The data for {variable.name}")
    own = own_axes(variable)
    packed = not own or not array.size or array[(0,) * (array.ndim - own)].flags.c_contiguous
    if packed and array.flags.aligned and not any(stride % 8 for stride in array.strides):
        return array
    return np.array(array, order="C")


def rows_last(variable: Variable, column: np.ndarray) -> np.ndarray:
    """A converted column as a `Formula` takes it."""
    per_row = has_rows(variable, column)
    if variable.is_complex:
        column = column.view(np.complex128)[..., 0]
    column = column.transpose(*range(1, column.ndim), 0) if per_row else column[..., None]
    return column[:, None] if len(variable.shape) == 1 else column


def scope_of(signature: Signature, data: Data, term: int) -> dict[str, np.ndarray]:
    """A term's data by name, as a `Formula` takes it."""
    columns = data.of_term(term)[0]
    return {
        signature.data[k].name: rows_last(signature.data[k], columns[k])
        for k in signature.terms[term].columns
    }


def take(scope: dict[str, np.ndarray], rows: slice | np.ndarray) -> dict[str, np.ndarray]:
    return {name: value if value.shape[-1] == 1 else value[..., rows] for name, value in scope.items()}


def blocks(scope: dict[str, np.ndarray]) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """The scope in runs of rows, each with the number of its first."""
    rows = max((value.shape[-1] for value in scope.values()), default=1)
    width = max((value[..., 0].size for value in scope.values() if value.shape[-1] > 1), default=1)
    step = max(1, BLOCK // width)
    for first in range(0, rows, step):
        yield first, scope if rows <= step else take(scope, slice(first, first + step))
