"""The names, indexes and coordinates of axes. Arrays are paired by position, so those must agree."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError
from .libraries import BARE, is_dask, is_pandas, is_xarray


class Label(Enum):
    DIMENSION, INDEX = range(2)


type Axis = dict[Any, Any]
"""What is known of one axis: each `Label`, and its other coordinates by their names."""


class Entries(NamedTuple):
    """The labels of an array's own axes, in a form that a result can keep."""

    variable: str
    what: str
    dimensions: tuple[Any, ...]
    labels: tuple[tuple[Any, ...] | None, ...]


BY_POSITION = "or pass .to_numpy() to pair them by position"
_PLAIN = BARE | {list, tuple}


def axes_of(value: Any, what: str) -> tuple[Axis, ...]:
    """One for each axis, or none if the value has no labels."""
    if type(value) in BARE:
        return ()
    if isinstance(value, list | tuple):
        if not value or np.isscalar(value[0]) or set(map(type, value)) <= _PLAIN:
            return ()
        parts = {f"{what}[{k}]": axes for k, part in enumerate(value) if (axes := axes_of(part, what))}
        along = zip(*parts.values(), strict=False)
        inner = [agreed(zip(parts, axes, strict=True), "entries") for axes in along]
        return ({}, *inner) if inner else ()
    if is_xarray(value):
        coordinates, indexes = getattr(value, "coords", {}), getattr(value, "indexes", {})
        return tuple(
            {Label.DIMENSION: dim}
            | ({Label.INDEX: indexes[dim]} if dim in indexes else {})
            | {name: c.to_numpy() for name, c in coordinates.items() if c.dims == (dim,) and name != dim}
            for dim in value.dims
        )
    if is_pandas(value):
        return tuple({Label.INDEX: index} for index in value.axes)
    if is_dask(value) and hasattr(value, "to_dask_array") and not hasattr(value, "to_series"):
        return ({Label.INDEX: value.index}, {Label.INDEX: value.columns if value.ndim > 1 else None})[
            : value.ndim
        ]
    if hasattr(type(value), "get_columns"):  # polars
        return {}, {Label.INDEX: np.array(value.columns)}
    return ()


def agreed(axes: Iterable[tuple[str, Axis]], things: str, advice: str = "") -> Axis:
    """The labels of axes that are paired, each with its owner's name. `things` are what lies along them."""
    known: dict[Any, tuple[str, Any]] = {}
    for owner, axis in axes:
        for key, labels in axis.items():
            first, expected = known.setdefault(key, (owner, labels))
            if key is Label.DIMENSION and labels != expected:
                raise DataError(
                    f"The {things} of {first} run along the dimension {expected!r}, but those of {owner} "
                    f"along {labels!r}. {advice or 'Order the dimensions with .transpose()'}, {BY_POSITION}."
                )
            if key is not Label.DIMENSION and not _same(labels, expected):
                kind = "indexes" if key is Label.INDEX else f"coordinates {key!r}"
                raise DataError(
                    f"The {kind} of {first} and {owner} differ, so their {things} may not match. Align "
                    f"them, as with .reindex_like() or in one table, {BY_POSITION}."
                )
    return {key: labels for key, (_, labels) in known.items()}


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if hasattr(first, "equals") and hasattr(second, "equals"):
        return first.equals(second)
    a, b = (v.to_dask_array(lengths=True) if is_dask(v) else np.asarray(v) for v in (first, second))
    try:
        return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
    except TypeError:  # Such as dates and numbers
        return False


def check_rows(columns: Mapping[str, tuple[Any, tuple[Axis, ...], int]]) -> None:
    """Refuse columns whose rows do not match. Each has its values, its axes, and the place of its rows."""
    labelled = sorted(((n, axes, k) for n, (_, axes, k) in columns.items() if axes), key=lambda c: len(c[1]))
    if not labelled:
        return
    _, axes, place = labelled[0]
    order = [repr(axes[place].get(Label.DIMENSION, "rows")), "..."]
    advice = (
        f"Move the rows with .transpose({', '.join(order[::-1] if any(c[2] for c in labelled) else order)})"
    )
    agreed(((name, axes[place]) for name, axes, place in labelled), "rows", advice)
    for name, (values, own, _) in columns.items():
        if not own and not is_dask(values) and values.ndim == 1:
            for owner, axes, place in labelled:
                _check_coordinate(name, np.asarray(values), owner, axes, place)


def _check_coordinate(name: str, values: np.ndarray, owner: str, axes: tuple[Axis, ...], place: int) -> None:
    """A plain column, such as the times, may be a coordinate of another: by its name, or by its values."""
    rows = axes[place]
    labels: Any = rows.get(Label.INDEX) if _name_of(rows) == name else rows.get(name)
    is_other = labels is not None and not is_dask(labels) and not _same(labels, values)
    if is_other and np.asarray(labels).dtype.kind in "iuf" and _same(np.sort(labels), np.sort(values)):
        raise DataError(
            f"{owner} has {name} as a coordinate, in another order than the data for {name}. "
            f"Take {name} from that coordinate, {BY_POSITION}."
        )

    def is_along(axis: Axis) -> bool:
        index = axis.get(Label.INDEX)
        is_own = index is not None and not is_dask(index) and _same(index, values)
        return _name_of(axis) == name or name in axis or (is_own and not is_default(index))

    if len(axes) > 1 and not is_along(rows) and (found := [axis for axis in axes if is_along(axis)]):
        dimension = found[0].get(Label.DIMENSION)
        order = f"..., {dimension!r}" if place else f"{dimension!r}, ..."
        raise DataError(
            f"{name} labels axis {[a is found[0] for a in axes].index(True)} of {owner}, but the rows must "
            f"be on axis {place}. Move them with .transpose({order if dimension else ''}), {BY_POSITION}."
        )


def _name_of(axis: Axis) -> Any:
    return axis.get(Label.DIMENSION, getattr(axis.get(Label.INDEX), "name", None))


def is_default(index: Any) -> bool:
    """Whether an index only counts from 0."""
    return np.asarray(index).dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
