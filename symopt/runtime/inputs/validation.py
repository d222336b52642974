"""The one validation that starts and data pass before they reach compiled code."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import DataError
from ..signature import Signature
from .columns import Data, as_rows, convert, data_of, has_rows
from .containers import as_numbers, listed, pick
from .indices import check_indices
from .parameters import Parameters, check_parameters
from .requirements import check_values, is_plainly_valid


class NoRowsLeft(DataError):
    """Every row of a term was omitted."""


@dataclass(frozen=True)
class Inputs:
    parameters: Parameters
    data: Data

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
    checked = check_data(signature, data, missing)
    check_indices(signature, parameters.layout, checked)
    return Inputs(parameters, checked)


def check_missing(missing: Any) -> None:
    if not isinstance(missing, str) or missing not in ("raise", "omit"):
        raise DataError(f'missing must be "raise" or "omit", not {missing!r}.')


def pick_data(signature: Signature, data: Any) -> list[Any]:
    """The value of each data variable, as given."""
    names = [variable.name for variable in signature.data]
    if names and data is None:
        raise DataError(f"The model needs data for {listed(names, 12)}: every symbol not in params is data.")
    return pick(data, names, "The data") if names else []


def check_data(signature: Signature, data: Any, missing: str = "raise", first_row: int = 0) -> Data:
    check_missing(missing)
    names, given = [variable.name for variable in signature.data], pick_data(signature, data)
    columns = [
        convert(variable, as_rows(variable, as_numbers(value, f"The data for {variable.name}")))
        for variable, value in zip(signature.data, given, strict=True)
    ]
    with_rows = [
        [k for k in term.columns if has_rows(signature.data[k], columns[k])] for term in signature.terms
    ]
    for used in with_rows:
        check_alignment({names[k]: given[k] for k in used}, [len(columns[k]) for k in used])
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


def check_alignment(given: dict[str, Any], lengths: list[int]) -> None:
    """Refuse one term's columns if they cannot be paired row by row."""
    if len(set(lengths)) > 1:
        counts = listed((f"{name} has {n}" for name, n in zip(given, lengths, strict=True)), 12)
        advice = " Give a value that all rows share as one number." if 1 in lengths else ""
        raise DataError(f"The data differ in their number of rows: {counts}.{advice}")
    if 0 in lengths:
        raise DataError(f"The data for {listed(given)} is empty.")
    labelled = [(name, value.index) for name, value in given.items() if hasattr(value, "iloc")]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise DataError(
                f"The pandas indexes of {labelled[0][0]} and {name} differ, so their rows may not match. "
                "Align them in one DataFrame, or pass .to_numpy() to pair them by position."
            )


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
