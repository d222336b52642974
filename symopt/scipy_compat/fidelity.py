"""Whether a compiled formula can be finite where the function that it came from is not.

SymPy cancels exp(log(a)), and the compiler takes the limit of 0/0, keeps products from overflowing and lets a
zero hide NaN. Where none of that can happen, a fit need not be checked against the function every time.
"""

from collections.abc import Container, Mapping
from typing import Any

from .operations import COMPARISONS, LOGIC
from .tape import Step

_CHOICES = {"mask", "where", "maximum", "minimum", "fmax", "fmin", "sign", "heaviside", *COMPARISONS, *LOGIC}
_EXPONENTIALS = {"exp", "exp2", "expm1", "sinh", "cosh"}
_LOGS = {"log", "log2", "log10", "log1p"}
_RESTRICTED = {"sqrt", "power", *_LOGS}
_TOTAL = {"parameter", "constant", "xdata", "array", "add", "subtract", "multiply", "negative", "positive"}
_TOTAL |= {"square", "absolute", "sin", "cos", "tanh", "arctan", "sinc", "erf", "erfc", "expit", "ndtr"}


def is_faithful(
    steps: Mapping[int, Step], literals: Mapping[int, float], values: Mapping[int, Any], kept: Container[Any]
) -> bool:
    """`values` are the steps in SymPy, and `kept` the parts of the final formula. In doubt, it is not."""
    by_row: set[int] = set()  # The steps that differ between rows
    extreme: set[int] = set()  # Those that are readily zero, infinite or NaN
    restricted: set[int] = set()  # Those that are NaN outside some domain
    logs: set[int] = set()

    def may_vanish(divisor: int) -> bool:
        """In a row such as x = 0. Adding a parameter or a positive number prevents that."""
        name, *terms = steps[divisor]
        is_offset = name == "add" and any(k not in by_row and literals.get(k, 1) > 0 for k in terms)
        return divisor in by_row and not is_offset

    for position, (name, *operands) in steps.items():
        if name == "power" and literals.get(operands[1], 0.5) % 1 == 0:
            name = "square" if literals[operands[1]] > 0 else "reciprocal"
        if name in ("divide", "reciprocal"):
            is_safe = not may_vanish(operands[name == "divide"])
        elif name in _RESTRICTED:
            is_safe = values[position] in kept and extreme.isdisjoint(operands)
        elif name in _CHOICES:
            is_safe = restricted.isdisjoint(operands)
        else:
            is_safe = name in _TOTAL or name in _EXPONENTIALS
        if name in ("multiply", "divide"):
            meets_log = any(a in logs and b in by_row for a, b in (operands, operands[::-1]))
            is_safe = is_safe and not meets_log and not extreme.issuperset(operands)
        if not is_safe or (operands and getattr(values[position], "is_number", False)):  # As in a - a
            return False
        for marked, sources in (
            (by_row, ("xdata", "array", "mask")),
            (extreme, _EXPONENTIALS | _CHOICES | _RESTRICTED),
            (restricted, _RESTRICTED),
            (logs, _LOGS),
        ):
            if name in sources or not marked.isdisjoint(operands):
                marked.add(position)
    return True
