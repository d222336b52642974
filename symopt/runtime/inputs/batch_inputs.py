"""The shapes of a batch's starts, bounds and data, checked and broadcast. Values are checked by chunk."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import DataError
from ..signature import Signature, Variable
from .columns import as_rows
from .containers import listed, name_of, unconverted
from .entries import check_entries
from .labels import Entries, agreed, axes_of, check_rows
from .parameters import (
    Layout,
    check_bounds,
    check_fixed,
    flatten_start,
    is_pair,
    layout_of,
    named_start,
    sides_of,
)
from .stack import Stack
from .validation import Inputs, check_inputs, check_missing, pick_data

_ADVICE = "To give each fit its own start, map each parameter to an array over the batch."


@dataclass(frozen=True)
class Bound:
    """One side of a parameter's bounds that differs between the fits."""

    span: slice
    upper: bool
    values: Stack


@dataclass(frozen=True)
class Batch:
    signature: Signature
    layout: Layout
    shape: tuple[int, ...]
    starts: tuple[Stack, ...]
    columns: tuple[Stack, ...]  # Each (batch…, rows or 1, *own shape), or (batch…, *table).
    rows: tuple[int, ...]  # Of each term.
    low: np.ndarray
    high: np.ndarray  # The bounds that all fits share; `bounds` tighten them.
    bounds: tuple[Bound, ...]
    fixed: np.ndarray
    missing: str
    entries: tuple[Entries, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stacks(self) -> Iterator[Stack]:
        yield from (*self.starts, *self.columns, *(bound.values for bound in self.bounds))

    def with_arrays(self, shape: tuple[int, ...], array_of: Callable[[Stack], Any]) -> Batch:
        """A batch like this one, with each stack's array replaced."""

        def changed(stack: Stack) -> Stack:
            return replace(stack, array=array_of(stack), axes=())

        return replace(
            self,
            shape=shape,
            starts=tuple(map(changed, self.starts)),
            columns=tuple(map(changed, self.columns)),
            bounds=tuple(replace(bound, values=changed(bound.values)) for bound in self.bounds),
        )

    def limits(self, fits: range) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds, with a row for each of the fits, or one for all."""
        low, high = (np.tile(side, (len(fits) if self.bounds else 1, 1)) for side in (self.low, self.high))
        for bound in self.bounds:
            side, tighter = (high, np.minimum) if bound.upper else (low, np.maximum)
            side[:, bound.span] = tighter(side[:, bound.span], bound.values.flat(self.shape, fits))
        return low, high

    def check_one(self, fit: int) -> Inputs:
        """One fit's inputs through the validation of a single solve, which words their faults."""
        fits, data = range(fit, fit + 1), {}
        for variable, stack in zip(self.signature.data, self.columns, strict=True):
            value = stack.take(self.shape, fits)[0]
            data[variable.name] = value[0] if not variable.rank and len(value) == 1 else value
        start, bounds = {}, {}
        low, high = (self.layout.unflatten(side[0]) for side in self.limits(fits))
        for name, stack in zip(self.layout.names, self.starts, strict=True):
            start[name], bounds[name] = stack.take(self.shape, fits)[0], (low[name], high[name])
        fixed = self.layout.unflatten(self.fixed)
        inputs = check_inputs(self.signature, start, data, bounds=bounds, fixed=fixed, missing=self.missing)
        return replace(inputs, entries=self.entries)


def check_batch(signature: Signature, start: Any, data: Any, bounds: Any, fixed: Any, missing: str) -> Batch:
    check_missing(missing)
    starts = _starts(signature, start)
    layout = layout_of(signature, (stack.inner_shape for stack in starts))
    columns = tuple(map(_column, signature.data, pick_data(signature, data), strict=True))
    shared_bounds, own_bounds = _split_bounds(layout, bounds)
    rows = tuple(
        _rows([(signature.data[k].name, columns[k]) for k in term.columns if not signature.data[k].rank])
        for term in signature.terms
    )
    return Batch(
        signature,
        layout,
        _batch_shape([*starts, *columns, *(bound.values for bound in own_bounds)]),
        starts,
        columns,
        rows,
        *check_bounds(signature, layout, shared_bounds),
        own_bounds,
        check_fixed(layout, fixed),
        missing,
        check_entries(signature, start, data, bounds, fixed),
    )


def _starts(signature: Signature, start: Any) -> tuple[Stack, ...]:
    count, values = len(signature.params), named_start(signature, start)
    if values is None and isinstance(start, list | tuple) and len(start) == count:
        values = list(start)
        scalars = not any(variable.shape or variable.rank for variable in signature.params)
        if scalars and count > 1 and all(unconverted(v, "The start").shape == (count,) for v in values):
            raise DataError(f"The start could be {count} starts, or each parameter's in turn. {_ADVICE}")
    elif values is None:
        try:
            x, layout = flatten_start(signature, start)
        except DataError as error:
            raise DataError(f"{error} {_ADVICE}") from None
        values = list(layout.unflatten(x).values())
    return tuple(map(_start, signature.params, values, strict=True))


def _start(variable: Variable, value: Any) -> Stack:
    what = f"The start of {variable.name}"
    array, own = unconverted(value, what), variable.shape
    as_column = len(own) == 1 and array.shape[-2:] == (*own, 1) and (own != (1,) or array.ndim == 2)
    return Stack(
        what, array, min((variable.rank or len(own)) + as_column, array.ndim), axes_of(value, variable.name)
    )


def _column(variable: Variable, value: Any) -> Stack:
    what = f"The data for {variable.name}"
    array, own = unconverted(value, what), variable.shape
    if variable.rank:
        stack = Stack(what, array, min(variable.rank, array.ndim), axes_of(value, variable.name))
        as_rows(variable, np.broadcast_to(0.0, stack.inner_shape))  # Refuses a table of the wrong rank.
        return stack
    if array.shape[max(array.ndim - len(own), 0) :] != own:
        needed = ", ".join(map(str, ("batch…", "rows", *own)))
        raise DataError(f"{what} has shape {array.shape}, but must be ({needed}), or {own} for all rows.")
    if array.shape == own:
        return Stack(what, array[None], len(own) + 1)
    return Stack(what, array, len(own) + 1, axes_of(value, variable.name))


def _rows(columns: list[tuple[str, Stack]]) -> int:
    """The rows of a term with these columns."""
    counts = {name: stack.inner_shape[0] for name, stack in columns if stack.inner_shape[0] != 1}
    check_rows({name: (s.array, s.axes, len(s.batch_shape)) for name, s in columns if name in counts})
    if len(set(counts.values())) > 1:
        found = listed((f"{name} has {n}" for name, n in counts.items()), 12)
        raise DataError(
            f"The data differ in their number of rows: {found}. In solve_many the rows come after the "
            "batch's axes, and one value for each fit has shape (batch…, 1)."
        )
    if 0 in counts.values():
        raise DataError(f"The data for {listed(counts)} is empty.")
    return max(counts.values(), default=1)


def _split_bounds(layout: Layout, bounds: Any) -> tuple[Any, tuple[Bound, ...]]:
    """The bounds that all fits share, as `solve` takes them, and the others."""
    if not isinstance(bounds, Mapping):
        return bounds, ()
    shared, own = dict(bounds), []
    for key, pair in bounds.items():
        span, shape = layout.locate(key, "bounds")
        if not is_pair(pair):
            continue
        shared[key] = sides_of(pair, name_of(key))
        for upper, given in enumerate(shared[key]):
            what = f"The {'upper' if upper else 'lower'} bound of {name_of(key)}"
            array = unconverted(given, what)
            if array.ndim <= len(shape) or (len(shape) == 1 and array.shape == (*shape, 1) != (1, 1)):
                continue
            values = Stack(what, array, len(shape), axes_of(given, name_of(key)))
            if any(n not in (1, m) for n, m in zip(values.inner_shape, shape, strict=True)):
                raise DataError(
                    f"{what} has shape {array.shape}, which must end in the parameter's, {shape}."
                )
            array = array.copy()  # The result reads it later, and the user may have refilled it by then.
            if shape:
                array = np.broadcast_to(array, values.batch_shape + shape)
            values = replace(values, array=array)
            own.append(Bound(span, bool(upper), values))
            shared[key][upper] = None
    return shared, tuple(own)


def _batch_shape(stacks: list[Stack]) -> tuple[int, ...]:
    labelled = [stack for stack in stacks if stack.axes]
    for back in range(1, 1 + max((len(stack.batch_shape) for stack in labelled), default=0)):
        along = (s for s in labelled if len(s.batch_shape) >= back and s.batch_shape[-back] > 1)
        advice = "Give them the same dimensions with .broadcast_like() or .transpose()"
        agreed(((f"t{s.what[1:]}", s.axes[len(s.batch_shape) - back]) for s in along), "fits", advice)
    try:
        return np.broadcast_shapes(*(stack.batch_shape for stack in stacks))
    except ValueError:
        found = (f"t{stack.what[1:]} has {stack.batch_shape}" for stack in stacks if not stack.shared)
        raise DataError(f"The batch's axes do not broadcast: {listed(found, 12)}.") from None
