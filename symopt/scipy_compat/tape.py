"""The record of what a function did to its parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import special

from ..errors import ModelError

MOST_STEPS = 20_000
INDETERMINATE = ("add", "subtract", "multiply", "divide")

Step = tuple[Any, ...]
"""An operation's name and its operands' positions. The first steps are the parameters."""

WHOLE_ARRAYS = (
    "Apply operators and NumPy ufuncs to whole arrays, without a loop over rows, and use the parameters "
    "one by one, as in sum(p[j] * x[j] for j in range(len(p)))."
)


class TraceError(ModelError, TypeError):
    """The function does something to a parameter that cannot be written as a formula for one row."""

    def __str__(self) -> str:
        return f"curve_fit cannot trace the function: {super().__str__()}"


def is_round(value: float) -> bool:
    return math.isfinite(value) and float(f"{value:.3g}") == value


class Tape:
    """Steps hold only structure, so that equal steps mean one formula. Numbers are kept apart."""

    def __init__(self, parameters: int, xdata: Any) -> None:
        self._xdata = xdata
        self.steps: list[Step] = [("parameter",)] * parameters
        self.constants: dict[int, float] = {}
        self.arrays: dict[int, np.ndarray] = {}
        self.overwritten: dict[int, tuple[np.ndarray, Any]] = {}
        """By id, the plain arrays that a traced value was written into, and that value."""
        self.assignments = 0
        self.was_written = False
        self.met_container = False
        """Whether an operand had arithmetic of its own, which may align labels or convert units."""
        self._captured: dict[int, tuple[np.ndarray, int]] = {}
        self._equal: dict[Any, int] = {}

    def record(self, *step: Any) -> int:
        position = len(self.steps)
        if position > MOST_STEPS:
            raise TraceError(f"it takes over {MOST_STEPS} steps, as a loop over rows would. {WHOLE_ARRAYS}")
        self.steps.append(step)
        return position

    def constant(self, value: float) -> int:
        if value in self._equal and not is_round(value):  # With one symbol for np.pi, terms can cancel.
            return self._equal[value]
        position = self._equal[value] = self.record("constant")
        self.constants[position] = value
        return position

    def capture(self, array: np.ndarray) -> int:
        """An array's present values. The function may go on to change one that is writeable."""
        if known := self._captured.get(id(array)):
            kept = self.arrays[known[1]]
            if kept is array or np.array_equal(kept, array):
                return known[1]
        # In exp(-x**2 * k) - 1 + x**2 * k, only one symbol for both arrays shows that the terms cancel.
        key = (array.shape, abs(array.item(-1))) if array.size and array.dtype.kind == "f" else None
        if key and (twin := self._equal.get(key)) is not None:
            if np.array_equal(self.arrays[twin], array):
                return twin
            if np.array_equal(self.arrays[twin], -array):
                return self.record("negative", twin)
        position = self._equal[key] = self.record(
            "mask" if array.dtype.kind == "b" else "xdata" if array is self._xdata else "array"
        )
        self.arrays[position] = array.astype(float, copy=array.flags.writeable)
        self._captured[id(array)] = array, position
        return position

    def needed_by(self, result: int) -> list[int]:
        """The steps that lead to one, in order."""
        needed = {result}
        for position in range(result, -1, -1):
            if position in needed:
                needed.update(self.steps[position][1:])
        return sorted(needed)

    def _replay(self, result: int, parameters: np.ndarray, alter: Callable[[str, Any, Any], Any]) -> Any:
        """NumPy's result, with each step's value passed through `alter`, after its name and its operands."""
        values: dict[int, Any] = {**dict(enumerate(parameters)), **self.constants, **self.arrays}
        for position in self.needed_by(result):
            name, *operands = self.steps[position]
            if name in ("mask", "imaginary_unit"):
                values[position] = values[position] > 0 if name == "mask" else 1j
            elif operands:
                function = getattr(np, name, None) or getattr(special, name)
                given = [values[operand] for operand in operands]
                with np.errstate(all="ignore"):
                    values[position] = alter(name, given, function(*given))
        return values[result]

    def rounding(self, result: int, parameters: np.ndarray) -> np.ndarray:
        """How far NumPy's result moves when each step is off by a few units in the last place."""
        generator = np.random.default_rng(0)

        def shaken(name: str, operands: Any, value: Any) -> Any:
            is_exact = value.dtype == bool or np.array_equal(value, np.round(value))
            return value if is_exact else value * generator.normal(1, 1e-15, value.shape)

        plain = self._replay(result, parameters, lambda name, operands, value: value)
        return np.nan_to_num(abs(self._replay(result, parameters, shaken) * 1.0 - plain))

    def stays_in_domain(self, result: int, parameters: np.ndarray) -> np.ndarray:
        """The rows in which any NaN comes from arithmetic, as 0/0 does, and so may have a limit."""
        inside = np.True_

        def noted(name: str, operands: Any, value: Any) -> Any:
            nonlocal inside
            if name not in INDETERMINATE:
                inside = inside & (~np.isnan(value) | (sum(map(np.isnan, operands)) > 0))
            return value

        self._replay(result, parameters, noted)
        return np.asarray(inside)

    def rearranged(self, result: int, move: Callable[[np.ndarray], np.ndarray]) -> int:
        """A result with its entries moved. Steps act entry by entry, so it is enough to move the arrays."""
        moved: dict[int, int] = {}
        for position in self.needed_by(result):
            name, *operands = self.steps[position]
            if position in self.arrays:
                moved[position] = self.record(name)
                self.arrays[moved[position]] = np.asarray(move(self.arrays[position]))
            elif name == "where" and (holds := self._uniform(moved.get(operands[0], -1))) is not None:
                chosen: int = operands[1 if holds else 2]  # As in taking one of an array of parameters.
                moved[position] = moved.get(chosen, chosen)
            elif any(operand in moved for operand in operands):
                moved[position] = self.record(name, *(moved.get(operand, operand) for operand in operands))
        return moved.get(result, result)

    def _uniform(self, position: int) -> bool | None:
        """The truth of an array that only repeats one number."""
        array = self.arrays.get(position)
        return bool(array.flat[0]) if array is not None and array.size and not any(array.strides) else None
