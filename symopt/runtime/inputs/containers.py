"""Whatever holds the user's numbers, as NumPy arrays; and mappings keyed by symbols or names."""

import sys
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

import numpy as np

from ...errors import DataError

_NOT_NUMBERS = {
    "M": "dates. Convert them to numbers in some unit, such as (t - t[0]) / np.timedelta64(1, 's')",
    "m": "durations. Convert them to numbers in some unit, such as t / np.timedelta64(1, 's')",
    **dict.fromkeys(
        "SUT", "text. Convert it to numbers; for labels, use np.unique(..., return_inverse=True)[1]"
    ),
    "V": "records. Pass one of their fields",
}
_OBJECT_KINDS = (str | bytes, "U"), (date | np.datetime64, "M"), (timedelta | np.timedelta64, "m")


class ByName(dict[str, Any]):
    """A dict by name that also answers to symbols."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise KeyError(key)
        return self[name_of(key)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(name_of(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(name_of(key), default)


def name_of(key: Any) -> str:
    return key if isinstance(key, str) else str(getattr(key, "name", key))


def keys_of(mapping: Any) -> Iterable[Any] | None:
    """The keys of a mapping, a data frame or a record array; None for anything else."""
    if hasattr(mapping, "keys"):
        return mapping.keys()
    if isinstance(mapping, np.ndarray):
        return mapping.dtype.names
    if not hasattr(mapping, "__len__"):  # Such as a lazy frame, which has no values yet.
        return None
    return getattr(mapping, "column_names", None) or getattr(mapping, "columns", None)


def is_dask(value: Any) -> bool:
    return hasattr(value, "dask") and hasattr(value, "compute")


def pick(mapping: Any, names: Iterable[str], what: str) -> list[Any]:
    """The mapping's value for each name."""
    keys = keys_of(mapping)
    if keys is None:
        raise DataError(
            f"{what} must map symbols or their names to values, not be a {type(mapping).__name__}."
        )
    found: dict[str, list[Any]] = {}
    for key in keys:
        found.setdefault(name_of(key), []).append(key)
    names = list(names)
    if absent := [name for name in names if name not in found]:
        present = f" It has {listed(found, 12)}." if found else ""
        raise DataError(f"{what} has no value for {listed(absent, 12)}.{present}")
    if repeated := [name for name in names if len(found[name]) > 1]:
        raise DataError(f"{what} has more than one value for {listed(repeated)}.")
    return [mapping[found[name][0]] for name in names]


def listed(items: Iterable[Any], most: int = 5, total: int | None = None) -> str:
    """Such as "a, b and c", or "0, 1, 2 and 40 more"."""
    words = [str(item) for item in items]
    if (rest := (total or len(words)) - min(most, len(words))) > 0:
        words = [*words[:most], f"{rest} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def is_masked_array(value: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)  # Importing it is slow.


def as_numbers(value: Any, what: str) -> np.ndarray:
    """An array of any numeric dtype, with NaN for missing entries. An array that is one is not copied."""
    try:
        if isinstance(value, list | tuple) and value and is_masked_array(value[0]) and value[0].ndim:
            value = np.ma.stack(value)  # asarray would drop the rows' masks.
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise DataError(f"{what} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind in _NOT_NUMBERS:
        raise DataError(f"{what} holds {_NOT_NUMBERS[array.dtype.kind]}.")
    mask = value.mask if is_masked_array(value) else None
    if mask is not None and mask.any():
        array = np.where(mask, np.nan, array)
    return _from_objects(array, what) if array.dtype.kind == "O" else array


def unconverted(value: Any, what: str) -> Any:
    """Like `as_numbers`, but masked and Dask arrays stay as they are, to be converted piece by piece."""
    if is_dask(value):
        value = value.to_dask_array() if hasattr(value, "to_dask_array") else value
        value = value.copy().compute_chunk_sizes() if np.isnan(value.size) else value
    elif not is_masked_array(value):
        return as_numbers(value, what)
    as_numbers(np.empty(0, value.dtype), what)  # Refuses text and dates.
    return value


def _from_objects(array: np.ndarray, what: str) -> np.ndarray:
    if array.ndim == 1 and array.size and isinstance(array[0], np.ndarray | list | tuple):
        return as_numbers(array.tolist(), what)  # A data frame's column of vectors.
    numbers = np.empty(array.shape, complex)
    for index, entry in np.ndenumerate(array):
        if entry is None or type(entry).__name__ == "NAType":
            numbers[index] = np.nan
            continue
        kind = next((kind for types, kind in _OBJECT_KINDS if isinstance(entry, types)), None)
        try:
            # complex() would parse text, and count a duration's ticks.
            numbers[index] = complex(None if kind else entry)  # type: ignore[arg-type]
        except TypeError, ValueError, OverflowError:
            shown = f"{entry!r:.40} ({type(entry).__name__})" + (f" in row {index[0]}" if index else "")
            advice = f" It holds {_NOT_NUMBERS[kind]}." if kind else ""
            raise DataError(f"{what} holds {shown}, where a number is needed.{advice}") from None
    return numbers if numbers.imag.any() else numbers.real.copy()


def as_doubles(array: np.ndarray, what: str) -> np.ndarray:
    """Native float64, copied only if it is something else."""
    if array.dtype == np.float64:
        return array
    if array.dtype.kind == "c":
        if (imaginary := np.atleast_1d((array.imag != 0) & ~np.isnan(array))).any():
            where = f" in row {np.argwhere(imaginary)[0, 0]}" if array.ndim else ""
            raise DataError(
                f"{what} is complex{where}, but the model takes it as real. "
                "Only the observations of a model that holds sympy.I may be complex."
            )
        array = np.where(np.isnan(array), np.nan, array.real)
    with np.errstate(over="ignore"):
        return array.astype(np.float64, order="C")
