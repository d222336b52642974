"""symopt's messages in the terms of `curve_fit`, and with the names that its caller wrote."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..runtime.inputs.containers import keys_of, listed
from ..runtime.inputs.requirements import OMIT_ADVICE
from .curves import OBSERVED, SCALE, WEIGHT
from .tape import Tape

_MOST_NAMED = 64
"""The rows or columns of xdata that are searched for an array's name."""
_PHRASES = {
    re.escape(OMIT_ADVICE): ' To leave out such rows, pass nan_policy="omit".',
    r"\bThe start of\b": "The entry of p0 for",
    r"\bThe start\b": "p0",
    r"\bthe start\b": "p0",
    r"\b(another|a better|a different) start\b": r"\1 p0",
    r"\bThe model\b": "The function",
    r"\bthe model\b": "the function",
    r"\bso\.sigmoid\b": "scipy.special.expit",
    r"list the parameter in fixed=": "make the parameter a constant",
    re.escape(OBSERVED): "ydata",
    re.escape(WEIGHT): "(1/sigma)",
    re.escape(SCALE): "f_scale",
}


def reworded(message: str, parameters: Iterable[str]) -> str:
    """To `solve`, f is what is minimised. SciPy calls that the cost, and f may be a parameter here."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    if "f" not in parameters:
        message = re.sub(r"(?:^|(?<=\. ))f(?= )", "The cost", message)
        message = re.sub(r"(?<= )f(?=[ ,.])", "the cost", message)
    return message


def out_of_evaluations(limit: int, option: str) -> str:
    return f"Number of calls to function has reached {option} = {limit}. Raise {option}, or try a better p0."


def without_effect(names: Iterable[str]) -> str:
    return (
        f"The function does not respond to {listed(names, 8) or 'some parameters'} here, so they were not "
        "fitted. Give a p0 at which they have an effect, or bounds that keep them there."
    )


def with_own_names(message: str, function: Callable[..., Any], xdata: Any, tape: Tape) -> str:
    """Name the tape's numbers by what holds them. Those that the function computed are numbered."""
    names: dict[int, str] = {}
    unnamed = Counter[str]()

    def name(match: re.Match[str]) -> str:
        if (position := int(match[2])) not in names:
            value = tape.arrays.get(position, tape.constants.get(position))
            found = next((name for name, held in _holders(function, xdata) if _equal(held, value)), None)
            unnamed[match[1]] += found is None
            names[position] = found or f"<{match[1]} {unnamed[match[1]]}>"
        return names[position]

    return re.sub(r"\b(xdata|array|mask|constant)#(\d+)", name, message)


def _holders(function: Callable[..., Any], xdata: Any) -> Iterator[tuple[str, Any]]:
    if (keys := keys_of(xdata)) is not None and getattr(xdata, "ndim", 2) > 1:
        yield from ((f"xdata[{key!r}]", xdata[key]) for key in list(keys)[:_MOST_NAMED])
    elif isinstance(xdata, np.ndarray) and xdata.ndim > 1:
        yield from ((f"xdata[{k}]", row) for k, row in enumerate(xdata[:_MOST_NAMED]))
        yield from ((f"xdata[:, {k}]", xdata[:, k]) for k in range(min(xdata.shape[1], _MOST_NAMED)))
    yield "xdata", xdata
    with suppress(TypeError, ValueError):  # Not every callable has variables.
        variables = inspect.getclosurevars(function)
        yield from (*variables.nonlocals.items(), *variables.globals.items())


def _equal(held: Any, value: Any) -> bool:
    with suppress(TypeError, ValueError):
        if isinstance(held, int | float) or hasattr(held, "__array__"):
            return np.array_equal(np.ravel(np.asarray(held, float)), np.ravel(value), equal_nan=True)
    return False
