"""Masks, units and labels in the arguments of `curve_fit`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import DataError
from ..runtime.inputs.containers import as_numbers, listed, magnitudes, name_of
from ..runtime.inputs.labels import BY_POSITION, Axis, Label, agreed, axes_of, is_default
from ..runtime.inputs.libraries import BARE, is_pandas
from ..runtime.inputs.rounding import check_rounding, may_round
from ..runtime.inputs.units import refuse_units, unit_of
from .curves import parameter_names

_DOUBLE = np.dtype(float)
_NUMBERS = frozenset({int, float, np.float64})


def observed(values: Any, name: str) -> np.ndarray:
    """Data as doubles. As in SciPy, a quantity is read in its own unit."""
    if type(values) is np.ndarray and values.dtype is _DOUBLE:
        return values
    if type(values) is np.ndarray and values.dtype.kind in "fiu" and not may_round(values):
        return values.astype(float, copy=False)
    if type(values) is list and set(map(type, values)) == {float}:
        return np.fromiter(values, float, len(values))
    if isinstance(values, list | tuple) and name == "xdata" and values and not np.isscalar(values[0]):
        values = [magnitudes(part, "`xdata`") if getattr(part, "ndim", 0) else part for part in values]
    try:
        array = magnitudes(values, f"`{name}`")
    except DataError:
        if (cast := _cast(values, name)) is None:
            raise
        array = magnitudes(cast, f"`{name}`")
    check_rounding({f"`{name}`": array})
    return _real(array, name)


def _cast(values: Any, name: str) -> np.ndarray | None:
    """SciPy also reads numerals, and counts the ticks of dates. Those of sigma might not be ydata's."""
    with suppress(TypeError, ValueError):
        array = np.asanyarray(values)
        if array.dtype.kind in "mM" and name != "sigma":
            return np.ma.masked_where(np.isnat(array), array.astype(np.int64))
        if array.dtype.kind in "SUT" or (
            array.dtype == object and all(isinstance(e, str) for e in array.flat)
        ):
            return array.astype(float)
    return None


def _real(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind == "c":
        raise DataError(f"`{name}` is complex. Join its real and imaginary parts, or use symopt.Prediction.")
    return array.astype(float, copy=False)


def in_unit_of(ydata: Any, sigma: Any) -> np.ndarray:
    """sigma, converted if it has a unit of its own. A covariance matrix is in the square of ydata's."""
    values = observed(sigma, "sigma")
    if type(sigma) in BARE:
        return values
    if (unit := unit_of(ydata)) is None:
        refuse_units(sigma, "`ydata` has no unit to convert `sigma` to. `sigma`")
        return values
    own = unit_of(sigma)
    if own is None and hasattr(sigma, "to"):  # A dimensionless quantity, beside ydata in percent
        own = getattr(sigma, "units", getattr(sigma, "unit", None))
    if own is None:
        return values
    with suppress(TypeError, ValueError, AttributeError):
        if values.ndim == 2 and values.size > 1:
            unit = unit**2
        if own == unit:
            return values
        zero, factor = (magnitudes((size * own).to(unit), "`sigma`") for size in (0.0, 1.0))
        if zero == 0:  # Not so between scales of temperature, or from a flux to a magnitude.
            return values * factor
    raise DataError(
        f"`sigma` has the unit {own}, and no factor is known that converts it to {unit}, as `ydata` needs. "
        "Convert it, and pass its bare numbers."
    )


def rows_of(xdata: Any, ydata: Any, sigma: Any, rows: int) -> Axis:
    """The labels of ydata's rows, which xdata and sigma must share."""
    paired = [("ydata", axis) for axis in axes_of(ydata, "ydata")]
    spread = axes_of(sigma, "sigma")
    for k, axis in enumerate(spread if spread and len(sigma) == rows else ()):
        # A covariance matrix needs another name for its second dimension.
        paired.append(("sigma", {key: axis[key] for key in axis if not (k and key is Label.DIMENSION)}))
    axes = axes_of(xdata, "xdata")
    if paired and axes:
        shape = (len(xdata), *np.shape(xdata[0])) if isinstance(xdata, list | tuple) else np.shape(xdata)
        along = [axis for axis, size in zip(axes, shape, strict=False) if size == rows]
        named = [axis for axis in along if axis.get(Label.DIMENSION, 0) == paired[0][1].get(Label.DIMENSION)]
        paired += [("xdata", axis) for axis in (named or along)[: 1 if is_pandas(xdata) else None][-1:]]
    return agreed(paired, "rows") if paired else {}


def by_parameter(values: Any, name: str, function: Callable[..., Any]) -> np.ndarray:
    """p0 or a side of the bounds as doubles, in the order of the arguments if it is labelled with them."""
    if type(values) is np.ndarray and values.dtype == float:
        return values
    if _NUMBERS.issuperset(map(type, values if type(values) in (list, tuple) else [values])):
        return np.array(values, float)
    array = _real(as_numbers(values, f"`{name}`"), name)
    if array.ndim != 1 or not (axes := axes_of(values, name)):
        return array
    if (index := axes[0].get(Label.INDEX)) is None or is_default(index):
        return array
    labels = list(map(name_of, index))
    for names in (parameter_names(function, array.size), list(map(str, range(array.size)))):
        if sorted(labels) == sorted(names):
            return array[[labels.index(each) for each in names]]
        if any(label in names and label != each for label, each in zip(labels, names, strict=True)):
            raise DataError(
                f"`{name}` is labelled {listed(labels, 12)}, but the parameters are {listed(names, 12)}. "
                f"Label it with those, {BY_POSITION}."
            )
    return array
