"""Calling the user's function, with stand-ins or with numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import array_functions  # noqa: F401 (fills the table of NumPy's functions)
from .tape import Tape, TraceError
from .traced import Traced, lift


def trace(function: Callable[..., Any], xdata: Any, start: np.ndarray) -> Traced:
    """The function's result, on a new tape."""

    def attempt(data: Any) -> Traced:
        tape = Tape(len(start))
        return lift(tape, function(data, *[Traced(tape, j) for j in range(len(start))]))

    try:
        return _protecting(xdata, attempt)
    except Exception as error:
        failure = error
    evaluate(function, xdata, start)  # A function that is wrong for numbers too raises its own error.
    # NumPy reports some failed conversions as errors of its own.
    if traced := next((e for e in (failure, failure.__cause__) if isinstance(e, TraceError)), None):
        raise traced
    raise TraceError(
        f"it works on numbers, but on a parameter's stand-in it raised {failure!r}. Only operators, "
        "NumPy's and scipy.special's ufuncs and np.where can be applied to parameters: write out the "
        "formula of anything else, such as a scipy.stats density."
    ) from failure


def evaluate(function: Callable[..., Any], xdata: Any, values: Iterable[float]) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(_protecting(xdata, lambda data: function(data, *values)))


def _protecting(xdata: Any, call: Callable[[Any], Any]) -> Any:
    """`xdata` is a read-only view, so that it need not be copied unless the function writes to it."""
    try:
        return call(xdata)
    except ValueError as error:
        if not isinstance(xdata, np.ndarray) or "read-only" not in str(error):
            raise
    return call(xdata.copy())
