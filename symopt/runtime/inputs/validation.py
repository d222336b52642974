"""The one validation that starts and data pass before they reach compiled code."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import DataError
from ..signature import Signature
from .columns import Data, as_rows, convert, data_of, has_rows
from .containers import as_numbers, listed, pick
from .entries import check_entries
from .indices import check_indices
from .labels import Entries, axes_of, check_rows
from .libraries import computed, is_pandas
from .parameters import Parameters, check_parameters
from .requirements import check_values, is_plainly_valid
from .rounding import check_rounding


class NoRowsLeft(DataError):
    """Every row of a term was omitted."""


@dataclass(frozen=True)
class Inputs:
    parameters: Parameters
    data: Data
    entries: tuple[Entries, ...] = ()
    """The labels that later data must keep to."""

    def starting_at(self, x: np.ndarray) -> Inputs:
        return replace(self, parameters=replace(self.parameters, x=x))


def check_inputs(
    signature: Signature,
    start: Any,
    data: Any,
    *,
    bounds: Any = None,
    fixed: Any = (),
    missing: str = "raise",
) -> Inputs:
    parameters = check_parameters(signature, start, bounds, fixed)
    checked = check_data(signature, data, missing, held=parameters.held)
    check_indices(signature, parameters.layout, checked)
    return Inputs(parameters, checked, check_entries(signature, start, data, bounds, fixed))


def check_missing(missing: Any) -> None:
    if not isinstance(missing, str) or missing not in ("raise", "omit"):
        raise DataError(f'missing must be "raise" or "omit", not {missing!r}.')


def pick_data(signature: Signature, data: Any) -> list[Any]:
    """The value of each data variable, as given."""
    names = [variable.name for variable in signature.data]
    if names and data is None:
        raise DataError(f"The model needs data for {listed(names, 12)}: every symbol not in params is data.")
    return pick(data, names, "The data") if names else []


def check_data(
    signature: Signature,
    data: Any,
    missing: str = "raise",
    first_row: int = 0,
    held: Mapping[str, np.ndarray] | None = None,
) -> Data:
    """`held` are the fixed parameters' large values, from which the data's may be subtracted."""
    check_missing(missing)
    names, given = [v.name for v in signature.data], list(map(computed, pick_data(signature, data)))
    arrays, columns = {}, []
    for variable, value in zip(signature.data, given, strict=True):
        what = f"The data for {variable.name}"
        arrays[what] = as_numbers(value, what)
        columns.append(convert(variable, as_rows(variable, arrays[what])))
    check_rounding({**arrays, **held} if held else arrays)
    with_rows = [
        [k for k in term.columns if has_rows(signature.data[k], columns[k])] for term in signature.terms
    ]
    labelled = columns if is_pandas(data) and data.ndim == 2 else given  # A frame's columns share one index.
    for used in with_rows:
        check_alignment({names[k]: (labelled[k], columns[k]) for k in used})
    checked = data_of(signature, columns, [len(columns[used[0]]) if used else 1 for used in with_rows])
    checked = replace(checked, first_row=first_row) if first_row else checked
    if signature.plain and all(map(is_plainly_valid, signature.data, columns, strict=True)):
        return checked

    zero_weights = 0
    already: set[str] = set()
    for term, used in enumerate(with_rows):
        if missing == "omit":
            checked = _omit_missing(signature, checked, term, used)
        zero_weights += check_values(signature, checked, term, already)
        if term not in checked.reduced:
            already.update(names[k] for k in signature.terms[term].columns)
    return replace(checked, zero_weights=zero_weights) if zero_weights else checked


def check_alignment(given: dict[str, tuple[Any, Any]]) -> None:
    """Refuse one term's columns, each as given and as an array, if they cannot be paired row by row."""
    lengths = [len(array) for _, array in given.values()]
    if len(set(lengths)) > 1:
        counts = listed((f"{name} has {n}" for name, n in zip(given, lengths, strict=True)), 12)
        advice = " Give a value that all rows share as one number." if 1 in lengths else ""
        raise DataError(f"The data differ in their number of rows: {counts}.{advice}")
    if 0 in lengths:
        raise DataError(f"The data for {listed(given)} is empty.")
    if any(type(value) is not np.ndarray for value, _ in given.values()):
        check_rows({name: (array, axes_of(value, name), 0) for name, (value, array) in given.items()})


def _omit_missing(signature: Signature, data: Data, term: int, used: list[int]) -> Data:
    with np.errstate(all="ignore"):
        suspects = [k for k in used if np.isnan(data.columns[k].min())]
    if not suspects:
        return data
    absent = np.zeros(data.rows[term], bool)
    for k in suspects:
        absent |= np.isnan(data.columns[k]).reshape(len(absent), -1).any(axis=1)
    kept = np.flatnonzero(~absent)
    if not kept.size:
        names = listed(signature.data[k].name for k in suspects)
        raise NoRowsLeft(f"No rows are left after omitting those with NaN in {names}.")
    rows = (*data.rows[:term], kept.size, *data.rows[term + 1 :])
    columns = [
        np.take(column, kept, axis=0) if k in used else column for k, column in enumerate(data.columns)
    ]
    return replace(data, rows=rows, reduced={**data.reduced, term: (data_of(signature, columns, rows), kept)})
