"""What the values of data must meet: finiteness, their symbols' assumptions, and the losses' domains."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ...errors import DataError
from ..formula import Callee, Formula, Step
from ..signature import SIGNS, Requirement, Signature, Variable
from .columns import BLOCK, Data, blocks, scope_of
from .containers import listed
from .parameters import declared_sign

_SHOWN = 5
_MAGNITUDE = Step("call", (0,), Callee("np", "abs"))
_FINITE = "data must be finite"
OMIT_ADVICE = ' To leave out such rows, pass missing="omit".'


@cache
def requirements_of(variable: Variable) -> tuple[Requirement, ...]:
    """That the variable be finite, and then all that its symbol assumes."""
    name, assumed = variable.name, variable.assumptions

    def of(*steps: Step, text: str = name) -> Formula:
        return Formula((Step("variable", (), name), *steps), text, (name,))

    found = [Requirement(of(_MAGNITUDE) if variable.is_complex else of(), _FINITE)]
    declared = f"the symbol {name} is declared"
    if sign := declared_sign(variable):
        found.append(Requirement(of(), f"{declared} {sign}", *SIGNS[sign]))
    if "nonzero" in assumed and sign not in ("positive", "negative"):
        found.append(Requirement(of(_MAGNITUDE), f"{declared} nonzero", math.ulp(0.0)))
    if "integer" in assumed:
        found.append(Requirement(of(), f"{declared} an integer", integer=True))
    for parity, remainder in ("even", 0), ("odd", 1):
        if parity in assumed:
            modulo = of(
                Step("number", (), 2.0), Step("call", (0, 1), Callee("np", "mod")), text=f"{name} mod 2"
            )
            found.append(Requirement(modulo, f"{declared} {parity}", remainder, remainder))
    return tuple(found)


def violations(values: np.ndarray, low: float, high: float, integer: bool) -> np.ndarray | None:
    """Which values are NaN, outside the range or not whole; None if none is."""
    if (
        (low <= values.min() and values.max() <= high)  # NaN passes through both.
        and not (integer and (np.floor(values) != values).any())
    ):
        return None
    return ~((low <= values) & (values <= high)) | (integer & (np.floor(values) != values))


def is_plainly_valid(variable: Variable, column: np.ndarray) -> bool:
    """A quick verdict on a short column, which spares small problems the general checks."""
    if column.size > BLOCK:
        return False
    if variable.integer:
        return violations(column, variable.low, variable.high, True) is None
    # These find NaN too, and start sooner than min and max.
    return variable.low <= column.item(column.argmin()) and column.item(column.argmax()) <= variable.high


def check_values(signature: Signature, data: Data, term: int, already: set[str]) -> int:
    """Check a term's data, except the variables checked `already`. Returns its count of zero weights."""
    scope, described = scope_of(signature, data, term), signature.terms[term]
    variables = [signature.data[k] for k in described.columns if signature.data[k].name not in already]
    for requirement in (*(r for v in variables for r in requirements_of(v)), *described.requirements):
        _enforce(requirement, scope, lambda i: data.original_row(term, i))
    zero_weights = 0
    for weight in described.weights:
        zeros = size = 0
        for _, block in blocks({name: scope[name] for name in weight.names}):
            values = weight(block)
            zeros, size = zeros + values.size - int(np.count_nonzero(values)), size + values.size
        zero_weights += zeros * data.rows[term] * described.residuals // (size * len(described.weights))
    return zero_weights


def _enforce(requirement: Requirement, scope: dict[str, np.ndarray], original: Callable[[int], int]) -> None:
    scope = {name: scope[name] for name in requirement.formula.names}
    rows: list[int] = []
    count, example, entry = 0, 0.0, ""
    for first, block in blocks(scope):
        values = requirement.formula(block)
        if (bad := violations(values, requirement.low, requirement.high, requirement.integer)) is None:
            continue
        found = np.flatnonzero(bad.reshape(-1, bad.shape[-1]).any(axis=0))
        if not count:
            index = np.argwhere(bad[..., found[0]])[0]
            example = values[(*index, found[0])]
            entry = str(index[: 1 if bad.shape[1:-1] == (1,) else None].tolist()) if index.size else ""
        count += found.size
        rows += [original(first + i) for i in found[: _SHOWN - len(rows)].tolist()]
    if not count:
        return
    per_row = any(value.shape[-1] > 1 for value in scope.values())
    where = f" in row {rows[0]}" if per_row else ""
    others = f" The rows that break this are {listed(rows, _SHOWN, count)}." if count > 1 else ""
    shown, advice = f"{example:.15g}", ""
    if math.isnan(example):
        shown = "NaN"
        if requirement.text == _FINITE and per_row:
            shown, advice = "NaN or missing", OMIT_ADVICE
    raise DataError(
        f"{requirement.formula.text}{entry} is {shown}{where}, but {requirement.text}.{others}{advice}"
    )
