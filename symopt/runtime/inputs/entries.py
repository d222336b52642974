"""Labels on the entries of vectors, matrices and tables, which a formula reads by position."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from ...errors import DataError
from ..signature import Signature, Variable
from .containers import as_numbers, keys_of, listed, name_of
from .labels import BY_POSITION, Entries, Label, axes_of, is_default
from .libraries import BARE, computed
from .parameters import is_pair, split_start


def check_entries(
    signature: Signature, start: Any = None, data: Any = None, bounds: Any = None, fixed: Any = None
) -> tuple[Entries, ...]:
    """The labels that the inputs have, unless they contradict their positions or each other.

    `data` need not be complete.
    """
    if all(map(_is_bare, (start, data, bounds, fixed))):
        return ()
    arrays = {v.name: v for v in signature.params + signature.data if v.shape or v.rank}
    found: list[Entries] = []
    for name, what, value in _given(signature, start, data, bounds, fixed) if arrays else ():
        if name in arrays and (entries := _entries_of(arrays[name], what, value)):
            check_consistent([entries], found)
            found.append(entries)
    return tuple(found)


def _is_bare(given: Any) -> bool:
    """A quick look, which spares plain inputs the rest."""
    if type(given) in (dict, list, tuple):
        return BARE.issuperset(map(type, given.values() if type(given) is dict else given))
    return type(given) in BARE


def check_consistent(new: Sequence[Entries], earlier: Sequence[Entries], source: str = "") -> None:
    """`source` is where the earlier ones are from, if that is another call."""
    for first, second in product(earlier, new):
        if _conflict(first, second):
            raise DataError(
                f"The entries of {second.what} are labelled {_shown(second)}, but those of {first.what}"
                f"{source and ' in '}{source} {_shown(first)}. Put them in one order, {BY_POSITION}."
            )


def _given(
    signature: Signature, start: Any, data: Any, bounds: Any, fixed: Any
) -> Iterator[tuple[str, str, Any]]:
    if start is not None:
        values = split_start(signature, start) or [start] * (len(signature.params) == 1)
        for variable, value in zip(signature.params, values, strict=False):
            yield variable.name, f"the start of {variable.name}", value
    names = {variable.name for variable in signature.data if variable.shape or variable.rank}
    for key in keys if names and (keys := keys_of(data)) is not None else ():
        if (name := name_of(key)) in names:
            yield name, f"the data for {name}", data[key]
    for key, pair in bounds.items() if isinstance(bounds, Mapping) else ():
        for side in pair if is_pair(pair) else ():
            yield name_of(key), f"a bound of {name_of(key)}", side
    for key, mask in fixed.items() if isinstance(fixed, Mapping) else ():
        yield name_of(key), f"the mask of {name_of(key)} in fixed", mask


def _entries_of(variable: Variable, what: str, value: Any) -> Entries | None:
    if not (axes := axes_of(value, what)):
        return None
    if len(axes) == 1 and value.dtype == object:  # A column of vectors has labels only for its rows.
        axes += ({},) * (as_numbers(value, what).ndim - 1)
    if len(variable.shape) == 1 and len(axes) > 1 and np.shape(value)[-1] == 1:
        axes = axes[:-1] if variable.shape != (1,) else ()
    axes = axes[-(variable.rank or len(variable.shape)) :]
    labels: list[tuple[Any, ...] | None] = []
    for index in (computed(axis.get(Label.INDEX)) for axis in axes):
        labels.append(None if index is None or is_default(index) else tuple(index.tolist()))
        is_numbered = labels[-1] and np.asarray(index).dtype.kind in "iu"
        if is_numbered and (variable.rank or is_default(np.sort(index))):
            raise DataError(
                f"The entries of {what} are numbered {listed(index[:5], 5, len(index))}, but the model "
                "counts them by position, from 0. Order them with .reindex(), or pass .to_numpy() to drop "
                "the numbers."
            )
    return Entries(variable.name, what, tuple(axis.get(Label.DIMENSION) for axis in axes), tuple(labels))


def _conflict(first: Entries, second: Entries) -> bool:
    """Axes are the same if they are in one place of one variable, or share their name or all their labels."""
    if None not in first.dimensions and first.dimensions != second.dimensions:
        is_transposed = set(first.dimensions) == set(second.dimensions)
        if is_transposed or (first.variable == second.variable and None not in second.dimensions):
            return True
    return any(
        (first.variable, i) == (second.variable, j)
        or (first.dimensions[i] is not None and first.dimensions[i] == second.dimensions[j])
        or set(a) == set(b)
        for i, a in enumerate(first.labels)
        for j, b in enumerate(second.labels)
        if a and b and a != b
    )


def _shown(entries: Entries) -> str:
    pairs = zip(entries.dimensions, entries.labels, strict=True)
    return " by ".join(
        f"{name or ''}({listed((labels or ())[:5], 5, len(labels or ()))})" for name, labels in pairs
    )
