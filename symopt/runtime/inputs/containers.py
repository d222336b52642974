"""Whatever holds the user's numbers, as NumPy arrays; and mappings keyed by symbols or names."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ...errors import DataError
from .libraries import BARE, computed, is_dask, is_pandas, is_xarray
from .rounding import LARGEST_EXACT, is_large, may_round
from .units import refuse_units

_NOT_NUMBERS = {
    "M": "dates. Convert them to numbers in some unit, such as (t - t[0]) / np.timedelta64(1, 's')",
    "m": "durations. Convert them to numbers in some unit, such as t / np.timedelta64(1, 's')",
    **dict.fromkeys(
        "SUT", "text. Convert it to numbers; for labels, use np.unique(..., return_inverse=True)[1]"
    ),
    "V": "records. Pass one of their fields",
    "Time": "dates. Convert them to numbers in some unit, such as (t - t[0]).to_value('s')",
    "TimeDelta": "durations. Convert them to numbers in some unit, such as t.to_value('s')",
}
_LISTS = list, tuple, deque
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
    if hasattr(mapping, "keys"):  # An xarray Dataset's leave out its coordinates.
        return mapping.variables if hasattr(type(mapping), "data_vars") else mapping.keys()
    if isinstance(mapping, np.ndarray):
        return mapping.dtype.names
    if not hasattr(mapping, "__len__"):  # Such as a lazy frame, which has no values yet.
        return None
    return getattr(mapping, "column_names", None) or getattr(mapping, "columns", None)


def pick(mapping: Any, names: Iterable[str], what: str) -> list[Any]:
    """The mapping's value for each name."""
    keys = keys_of(mapping)
    if keys is None:
        raise DataError(
            f"{what} must map symbols or their names to values, not be a {type(mapping).__name__}."
        )
    keys, names = list(keys), list(names)
    found = {name_of(key): key for key in keys}
    if absent := [name for name in names if name not in found]:
        present = f" It has {listed(found, 12)}." if found else ""
        raise DataError(f"{what} has no value for {listed(absent, 12)}.{present}")
    if len(found) < len(keys):
        counts = Counter(map(name_of, keys))
        if repeated := [name for name in names if counts[name] > 1]:
            raise DataError(f"{what} has more than one value for {listed(repeated)}.")
    return [mapping[found[name]] for name in names]


def listed(items: Iterable[Any], most: int = 5, total: int | None = None) -> str:
    """Such as "a, b and c", or "0, 1, 2 and 40 more"."""
    words = [str(item) for item in items]
    if (rest := (total or len(words)) - min(most, len(words))) > 0:
        words = [*words[:most], f"{rest} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_numbers(value: Any, what: str) -> np.ndarray:
    """The gate for every array of a user's: numbers of any dtype, with NaN for missing or masked entries.

    An array that is one is not copied. Nothing is rounded yet: if need be, integers stay objects.
    """
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    if type(value) not in BARE and type(value) is not list:
        refuse_units(value := computed(value), what)
    return magnitudes(value, what)


def magnitudes(value: Any, what: str) -> np.ndarray:
    """The same, in whatever unit the value has as a whole."""
    array: Any = value if type(value) is np.ndarray else _opened(value, what)
    if is_dask(array):
        array = _opened(array.compute(), what)
    if array.dtype.kind in _NOT_NUMBERS:
        raise DataError(f"{what} holds {_NOT_NUMBERS[array.dtype.kind]}.")
    if type(array) is not np.ndarray:
        array, mask = array.data, array.mask
        if mask.any():
            array = np.where(mask, np.nan, array.astype(object) if may_round(array) else array)
    return _from_objects(array, what) if array.dtype.kind == "O" else array


def unconverted(value: Any, what: str) -> Any:
    """Like `as_numbers`, but masked and Dask arrays stay so, to be converted piece by piece."""
    if type(value) in BARE:
        return as_numbers(value, what)
    refuse_units(value, what)
    array = _opened(value, what)
    if type(array) is np.ndarray:
        return magnitudes(array, what)
    if hasattr(array, "to_dask_array"):
        meta = np.empty((0, *array._meta.shape[1:]))
        array = array.map_partitions(partial(as_numbers, what=what), meta=meta, enforce_metadata=False)
    if is_dask(array) and np.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    magnitudes(np.empty(0, array.dtype), what)  # Refuses text and dates.
    return array


def _opened(value: Any, what: str) -> Any:
    """What a container holds: a plain or a masked NumPy array, or a Dask collection."""
    if type(value) in BARE:
        return np.asarray(value)
    if is_xarray(value):
        return _opened(value.data, what)
    if is_pandas(value) and value.ndim == 1:
        return _opened(value.values, what)
    if hasattr(type(value), "magnitude") and not isinstance(value, np.ndarray):  # pint
        return _opened(value.magnitude, what)
    if is_dask(value):
        return value
    if not hasattr(value, "__array__") and hasattr(value, "mask") and hasattr(value, "data"):  # NDData
        value = np.ma.array(_opened(value.data, what), mask=False if value.mask is None else value.mask)
    try:
        array = _from_list(value, what) if isinstance(value, _LISTS) else _from_container(value)
    except DataError, MemoryError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise DataError(f"{what} is not a rectangular array of numbers: {error}") from None
    mask = None if array.dtype.names else getattr(array, "mask", None)
    return np.asarray(array) if mask is None else np.ma.array(np.asarray(array), mask=np.asarray(mask))


def _from_list(value: Sequence[Any], what: str) -> np.ndarray:
    """NumPy would drop the parts' masks and units, and round integers that stand beside floats."""
    leaves = value
    while (kinds := set(map(type, leaves))) and kinds <= {list, tuple}:
        leaves = list(chain.from_iterable(leaves))
    if kinds <= {float, np.float64}:
        return np.fromiter(value, float, len(value)) if leaves is value else np.asarray(value)
    if not kinds <= BARE and any(map(_is_container, kinds - BARE)):
        value = [as_numbers(part, what) if _is_container(type(part)) else part for part in value]
    array = np.asarray(value)
    is_exact = array.dtype.kind != "f" or not is_large(array)
    return array if is_exact else np.array(value, object)


def _is_container(kind: type) -> bool:
    return issubclass(kind, _LISTS) or (hasattr(kind, "__array__") and not issubclass(kind, np.generic))


def _from_container(value: Any) -> np.ndarray:
    """Libraries turn integers into floats where they meet a float or a null. Their objects are exact."""
    array = np.asanyarray(value)
    if array.dtype.kind != "f" or getattr(getattr(value, "dtype", None), "kind", None) == "f":
        return array
    if not is_large(np.asarray(array)):
        return array
    if hasattr(value, "isna"):  # pandas
        return np.asarray(value.astype(object))
    listing = next((name for name in ("rows", "to_list", "to_pylist") if hasattr(value, name)), None)
    return np.array(getattr(value, listing)(), object) if listing else array


def _from_objects(array: np.ndarray, what: str) -> np.ndarray:
    if array.ndim == 1 and array.size and isinstance(array[0], np.ndarray | list | tuple):
        return as_numbers(array.tolist(), what)  # A data frame's column of vectors.
    numbers, large = np.empty(array.shape, complex), {}
    for index, entry in np.ndenumerate(array):
        if entry is None or type(entry).__name__ == "NAType":
            numbers[index] = np.nan
            continue
        kind = None
        if type(entry) not in (int, float):
            refuse_units(entry, what)
            kind = next((kind for types, kind in _OBJECT_KINDS if isinstance(entry, types)), None)
            kind = name if (name := type(entry).__name__) in ("Time", "TimeDelta") else kind
            entry = as_numbers(entry, what)[()] if isinstance(entry, np.ndarray) else entry
        try:
            # complex() would parse text, and count a duration's ticks.
            numbers[index] = number = complex(None if kind else entry)  # type: ignore[arg-type]
        except TypeError, ValueError, OverflowError:
            shown = f"{entry!r:.40} ({type(entry).__name__})" + (f" in row {index[0]}" if index else "")
            advice = f" It holds {_NOT_NUMBERS[kind]}." if kind else ""
            raise DataError(f"{what} holds {shown}, where a number is needed.{advice}") from None
        is_large_real = LARGEST_EXACT <= abs(number.real) < math.inf and not np.iscomplexobj(entry)
        if is_large_real and int(entry) != number.real:
            large[index] = int(entry)
    if numbers.imag.any():
        return numbers
    exact = numbers.real.astype(object if large else float)
    for index, whole in large.items():
        exact[index] = whole
    return exact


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
