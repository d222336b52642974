"""The start, the bounds and the fixed parameters, checked and laid out as flat vectors."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from ...errors import DataError
from ..signature import LARGEST, SIGNS, Signature, Subscript, Variable
from .containers import ByName, as_doubles, as_numbers, keys_of, listed, name_of, pick
from .labels import Label, axes_of, is_default
from .libraries import computed, is_pandas
from .rounding import LARGEST_EXACT
from .units import refuse_units

_OPEN = np.array([-np.inf]), np.array([np.inf])  # Repeating these is quicker than np.full.


@dataclass(frozen=True)
class Layout:
    """Where each parameter lies in the flat vector."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]  # As the user gave them.
    offsets: tuple[int, ...]  # Where each starts, and last the size.
    extents: tuple[int, ...]  # The shapes of the tables, one after another.

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def span(self, k: int) -> slice:
        return slice(self.offsets[k], self.offsets[k + 1])

    def label(self, j: int | np.integer) -> str:
        """The name of entry j, such as "k" or "w[3]"."""
        k = bisect_right(self.offsets, j) - 1
        shape = _without_column_axis(self.shapes[k])
        if not shape:
            return self.names[k]
        return f"{self.names[k]}[{', '.join(map(str, np.unravel_index(j - self.offsets[k], shape)))}]"

    def unflatten(self, x: np.ndarray) -> ByName:
        """Copies of the values by name. Leading axes, of a batch, are kept."""
        if x.ndim == 1 and not any(self.shapes):
            return ByName(zip(self.names, x.tolist(), strict=True))
        values = ByName()
        for k, (name, shape) in enumerate(zip(self.names, self.shapes, strict=True)):
            part = x[..., self.span(k)].reshape(x.shape[:-1] + shape)
            values[name] = part.copy() if part.ndim else part.item()
        return values

    def locate(self, key: Any, what: str) -> tuple[slice, tuple[int, ...]]:
        """The place and the shape of a parameter, or of one entry such as w[3]."""
        name = name_of(key)
        if name in self.names:
            k = self.names.index(name)
            return self.span(k), self.shapes[k]
        entry = re.fullmatch(r"(.+)\[(\d{1,18}(?:, ?\d{1,18})*)\]", name)
        if entry and entry[1] in self.names:
            k, index = self.names.index(entry[1]), [int(i) for i in entry[2].split(",")]
            shape = _without_column_axis(self.shapes[k])
            if len(shape) == 1 and index[1:] == [0]:
                index.pop()
            if len(index) == len(shape) and all(i < n for i, n in zip(index, shape, strict=True)):
                j = self.offsets[k] + int(np.ravel_multi_index(index, shape))
                return slice(j, j + 1), ()
        raise DataError(f"{name} in {what} is not a parameter. The parameters are {listed(self.names, 12)}.")

    def select(self, keys: Any, what: str) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """`locate` for a list of keys, or for a lone one."""
        lone = isinstance(keys, str) or hasattr(keys, "free_symbols") or not isinstance(keys, Iterable)
        return {name_of(key): self.locate(key, what) for key in ([keys] if lone else keys)}


def _without_column_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:1] if shape[1:] == (1,) else shape


@dataclass(frozen=True)
class Parameters:
    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    fixed: np.ndarray
    layout: Layout
    held: dict[str, np.ndarray] = field(default_factory=dict)
    """The fixed values that are too large for doubles to hold all integers, as they were given."""

    def on_bounds(self, x: np.ndarray) -> np.ndarray:
        return ((x <= self.low) | (x >= self.high)) & ~self.fixed


def layout_of(signature: Signature, shapes: Iterable[tuple[int, ...]]) -> Layout:
    """The layout of parameters whose values have these shapes."""
    shapes = tuple(shapes)
    extents: list[int] = []
    for variable, shape in zip(signature.params, shapes, strict=True):
        if variable.rank:
            if len(shape) != variable.rank or 0 in shape:
                raise DataError(
                    f"The start of {variable.name} has shape {shape}, but must be a "
                    f"{variable.rank}-dimensional array with a value for each index."
                )
            extents += shape
        elif shape != variable.shape and (len(variable.shape) != 1 or shape != (*variable.shape, 1)):
            needed = f"have shape {variable.shape}" if variable.shape else "be one number"
            raise DataError(f"The start of {variable.name} has shape {shape}, but must {needed}.")
    for tables in signature.groupings:
        if len({shapes[k] for k in tables}) > 1:
            sizes = listed(f"{signature.params[k].name} has {math.prod(shapes[k])}" for k in tables)
            raise DataError(f"Parameters with the same index need one start for each group, but {sizes}.")
    names = tuple(variable.name for variable in signature.params)
    return Layout(names, shapes, (0, *accumulate(map(math.prod, shapes))), tuple(extents))


def layout_for(signature: Signature, size: int) -> Layout:
    """The layout of a flat vector. Tables with the same index share equally what the others leave."""
    tables = [variable for variable in signature.params if variable.rank]
    known = sum(math.prod(variable.shape) for variable in signature.params if not variable.rank)
    if not tables and size != known:
        names = listed((variable.name for variable in signature.params), 12)
        raise DataError(f"{size} values were given for the parameters, but {known} are needed, for {names}.")
    if tables and (size <= known or (size - known) % len(tables) or not _equally_long(signature, tables)):
        raise DataError(
            f"The shape of {listed(table.name for table in tables)} cannot be told from a flat vector of "
            f"{size} values. Give a mapping from each parameter to its values."
        )
    return layout_of(
        signature, (((size - known) // len(tables),) if v.rank else v.shape for v in signature.params)
    )


def _equally_long(signature: Signature, tables: list[Variable]) -> bool:
    indices: dict[str, set[tuple[str, ...]]] = {table.name: set() for table in tables}
    for item in (item for term in signature.terms for item in term.indexing):
        if isinstance(item, Subscript) and item.array in indices:
            limits = (limit.text for loop in item.loops for limit in (loop.first, loop.last))
            indices[item.array].add((item.index.text, *limits))
    return all(table.rank == 1 for table in tables) and bool(set.intersection(*indices.values()))


def check_parameters(signature: Signature, start: Any, bounds: Any = None, fixed: Any = ()) -> Parameters:
    x, layout = flatten_start(signature, start)
    low, high = check_bounds(signature, layout, bounds)
    if np.count_nonzero(inside := np.isfinite(x) & (low <= x) & (x <= high)) < x.size:
        j = int(inside.argmin())
        variable = signature.params[bisect_right(layout.offsets, j) - 1]
        raise DataError(
            f"The start of {layout.label(j)} is {x[j]:g}, {_objection(variable, x[j], low[j], high[j])}."
        )
    for k, variable in enumerate(signature.params):
        if "nonzero" in variable.assumptions and not x[layout.span(k)].all():
            raise DataError(f"The start of {variable.name} is 0, but its symbol is declared nonzero.")
    mask = check_fixed(layout, fixed) | (low == high)
    held = large_values(signature, start, x * mask, layout) if np.count_nonzero(mask) else {}
    return Parameters(x, low, high, mask, layout, held)


def large_values(signature: Signature, start: Any, x: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    """The start's own numbers wherever x is too large for doubles to hold all integers."""
    if not (large := (np.abs(x) >= LARGEST_EXACT).nonzero()[0]).size:
        return {}
    parts = split_start(signature, start) or [start]
    exact = np.concatenate([as_numbers(part, "The start").astype(object) for part in parts], axis=None)
    return {f"The value of {layout.label(j)}": exact[j : j + 1] for j in large}


def _objection(variable: Variable, value: float, low: float, high: float) -> str:
    if not math.isfinite(value):
        return "but must be finite"
    if not variable.low <= value <= variable.high:
        return f"but its symbol is declared {declared_sign(variable)}"
    return f"below its lower bound {low:g}" if value < low else f"above its upper bound {high:g}"


def declared_sign(variable: Variable) -> str | None:
    return next((sign for sign in SIGNS if sign in variable.assumptions), None)


def named_start(signature: Signature, start: Any) -> list[Any] | None:
    """Each parameter's value in a start that names them; None for any other start."""
    names = [variable.name for variable in signature.params]
    if type(start) not in (list, tuple, dict, np.ndarray):
        start = _by_labels(start, names)
    keys = keys_of(start)
    # A pandas Series without labels is a sequence.
    if keys is None or (not isinstance(start, Mapping) and all(isinstance(key, int) for key in keys)):
        return None
    values = pick(start, names, "The start")
    keys = start if isinstance(start, Mapping) else keys  # A Dataset's coordinates are no parameters.
    if unknown := [name for name in map(name_of, keys) if name not in names]:
        raise DataError(f"{listed(unknown)} in the start is not a parameter. They are {listed(names, 12)}.")
    return values


def _by_labels(start: Any, names: list[str]) -> Any:
    """A mapping, if the start's first axis is labelled with the parameters. Otherwise it stays as it is."""
    if is_pandas(start) and start.shape[1:] == (1,) and isinstance(start.columns[0], int | np.integer):
        start = start.iloc[:, 0]
    if isinstance(start, tuple):
        labellings = [getattr(start, "_fields", ())]
    else:
        axes = () if isinstance(start, list) else axes_of(start := computed(start), "the start")
        labellings = [
            labels for axis in axes[:1] for key, labels in axis.items() if key is not Label.DIMENSION
        ]
    for labels in labellings:
        if keys_of(start) is None and not set(names).isdisjoint(map(name_of, labels)):
            return dict(zip(labels, start, strict=True))
        if (
            getattr(start, "ndim", 0) == 1
            and set(labels) == set(range(len(labels)))
            and not is_default(labels)
        ):
            raise DataError(
                f"The start is numbered {listed(labels, 12)}, but is read by position. Sort it by its "
                "index, or pass .to_numpy() to drop the numbers."
            )
    return start


def split_start(signature: Signature, start: Any) -> list[Any] | None:
    """Each parameter's value as it was given; None if the start is one array."""
    if type(start) not in (list, tuple) and (named := named_start(signature, start)) is not None:
        return named
    is_split = isinstance(start, list | tuple) and len(start) == len(signature.params)
    return list(start) if is_split and not all(map(np.isscalar, start)) else None


def flatten_start(
    signature: Signature, start: Any, lay_out: Callable[[Signature, int], Layout] = layout_for
) -> tuple[np.ndarray, Layout]:
    """A new flat vector from a mapping, a sequence in the order of the parameters, or a flat vector."""
    names = [variable.name for variable in signature.params]
    if (parts := split_start(signature, start)) is not None:
        values = parts
    elif start is None or isinstance(start, set | frozenset):
        raise DataError(f"The start must be a mapping, or a sequence in the order {listed(names, 12)}.")
    else:
        array = as_doubles(as_numbers(start, "The start"), "The start")
        if len(names) == 1 and array.ndim > 1 and (signature.params[0].shape or signature.params[0].rank):
            values = [array]
        elif array.ndim <= 1 or array.shape == (len(names), 1):
            return array.flatten(), lay_out(signature, array.size)
        elif len(array) == len(names):
            values = list(array)
        else:
            raise DataError(f"The start has shape {array.shape}, but needs a value for {listed(names, 12)}.")
    whats = [f"The start of {name}" for name in names]
    arrays = [as_doubles(as_numbers(value, what), what) for value, what in zip(values, whats, strict=True)]
    return np.concatenate(arrays, axis=None), layout_of(signature, (array.shape for array in arrays))


def check_bounds(signature: Signature, layout: Layout, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """Flat lower and upper bounds, infinite where open, with the symbols' assumptions folded in."""
    low, high = _OPEN[0].repeat(layout.size), _OPEN[1].repeat(layout.size)
    for k, variable in enumerate(signature.params):
        if variable.low > -LARGEST:
            low[layout.span(k)] = variable.low
        if variable.high < LARGEST:
            high[layout.span(k)] = variable.high
    if bounds is None:
        return low, high
    if not isinstance(bounds, Mapping):
        raise DataError("bounds must map parameters to (low, high), such as {k: (0, None)}.")
    for key, pair in bounds.items():
        span, shape = layout.locate(key, "bounds")
        if pair is None:
            continue
        if not is_pair(pair):
            raise DataError(f"The bounds of {name_of(key)} must be a pair (low, high), with None for open.")
        lower, upper = sides_of(pair, name_of(key))
        for limits, given, tighter, side in (
            (low, lower, np.maximum, "lower"),
            (high, upper, np.minimum, "upper"),
        ):
            if given is not None:
                what = f"The {side} bound of {name_of(key)}"
                limits[span] = tighter(
                    limits[span], _spread(as_doubles(as_numbers(given, what), what), shape, what)
                )
    if not (ordered := low <= high).all():
        j = int(ordered.argmin())
        if np.isnan(low[j]) or np.isnan(high[j]):
            raise DataError(f"A bound of {layout.label(j)} is NaN. Use None or an infinity for an open side.")
        sign = declared_sign(signature.params[bisect_right(layout.offsets, j) - 1])
        raise DataError(
            f"The bounds of {layout.label(j)} leave no room: low is {low[j]:g} and high is {high[j]:g}."
            + (f" Its symbol is declared {sign}." if sign else "")
        )
    return low, high


def is_pair(pair: Any) -> bool:
    return (
        bool(isinstance(pair, tuple | list) or (np.ndim(pair) and not hasattr(pair, "columns")))
        and len(pair) == 2
    )


def sides_of(pair: Any, name: str) -> list[Any]:
    """Iterating over some containers, such as a table's column, would leave their unit behind."""
    if not isinstance(pair, tuple | list):
        refuse_units(pair, f"The pair of bounds of {name}")
    return list(pair)


def check_fixed(layout: Layout, fixed: Any) -> np.ndarray:
    """The flat mask of a list of parameters or entries, or of a mapping from parameters to masks."""
    mask = np.zeros(layout.size, bool)
    if fixed is None or (type(fixed) is tuple and not fixed):
        return mask
    if not isinstance(fixed, Mapping):
        for span, _ in layout.select(fixed, "fixed").values():
            mask[span] = True
        return mask
    for key, given in fixed.items():
        span, shape = layout.locate(key, "fixed")
        what = f"The mask of {name_of(key)} in fixed"
        if (flags := as_numbers(given, what)).dtype != bool:
            raise DataError(
                "fixed lists the parameters to hold at their start, or maps them to boolean masks. "
                f"Put the value of {name_of(key)} in the start."
            )
        mask[span] |= _spread(flags, shape, what)
    return mask


def _spread(values: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    """One value for all the entries, or one for each."""
    if values.ndim and _without_column_axis(values.shape) != _without_column_axis(shape):
        raise DataError(f"{what} has shape {values.shape}, but the parameter has shape {shape}.")
    return values.ravel()
