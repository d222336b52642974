"""Recognising quantities with units, by the attributes that their libraries share."""

from typing import Any

from ...errors import DataError
from .libraries import BARE, is_dask, is_pandas, is_xarray

_PURE_NUMBER = ("", "1", "dimensionless")


def unit_of(value: Any) -> Any:
    """The unit, or None for pure numbers. An angle or a percentage is no pure number."""
    return _read(value, "v")[0]


def refuse_units(value: Any, what: str) -> None:
    unit, call = _read(value, "v")
    if unit is not None:
        raise DataError(
            f"{what} has the unit {unit}, but the model takes pure numbers. Convert each such input v to "
            f"the unit that the model assumes for it, as with `{call}`."
        )


def _read(value: Any, v: str) -> tuple[Any, str]:
    """The unit, and the code that gives the numbers of `v` in it, with their mask and their labels."""
    if type(value) in BARE:
        return None, ""
    if is_xarray(value):  # Here and in pandas, the user's labels are attributes too.
        unit, call = _read(value.data, f"{v}.data")
        if unit is not None:
            return unit, f"{v}.copy(data={call})"
        unit, call = value.attrs.get("units"), f"{v}.drop_attrs()"
    elif is_pandas(value):
        return _read(value.values, f"{v}.values") if value.ndim == 1 else (None, "")
    elif is_dask(value) and not hasattr(type(value), "units"):
        unit, call = _read(getattr(value, "_meta", None), "block")
        return unit, f"{v}.map_blocks(lambda block: {call}, meta=np.empty(0))"
    elif (unit := getattr(value, "units", None)) is not None:
        method = "m_as" if hasattr(value, "m_as") else "to_value"
        call = f"{v}[:]" if isinstance(unit, str) else f"{v}.{method}('{unit}')"
    elif isinstance(unit := getattr(value, "unit", None), str | None):  # A date's resolution is a string.
        return None, ""
    elif hasattr(value, "to_value"):
        call = f"{v}.to_value('{unit}')"
    else:  # A table's column, or an image
        call = f"{v}.unit.to('{unit}', np.asarray({v}.data))"
        call = call if getattr(value, "mask", None) is None else f"np.ma.array({call}, mask={v}.mask)"
    return (None, "") if unit is None or str(unit) in _PURE_NUMBER else (unit, call)
