"""Calling the user's function, with stand-ins or with numbers."""

import traceback
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..errors import DataError
from . import array_functions  # noqa: F401 (fills the table of NumPy's functions)
from .tape import Tape, TraceError
from .traced import Traced, lift
from .watched import watch


def trace(function: Callable[..., Any], xdata: Any, start: np.ndarray) -> Traced:
    """The function's result, on a new tape."""

    def attempt(data: Any) -> Traced:
        tape = Tape(len(start), data)
        return lift(tape, function(watch(data), *[Traced(tape, j) for j in range(len(start))]))

    try:
        return _protecting(xdata, attempt)
    except Exception as error:
        failure = error
    evaluate(function, xdata, start)  # A function that is wrong for numbers too raises its own error.
    if library := _library_function(failure):
        raise TraceError(
            f"it passes a parameter to {library}, which needs plain numbers. Write out its formula with "
            "operators, NumPy's and scipy.special's ufuncs and np.where."
        ) from failure
    # NumPy reports some failed conversions as errors of its own.
    if traced := next(
        (e for e in (failure, failure.__cause__) if isinstance(e, TraceError | DataError)), None
    ):
        raise traced
    raise TraceError(
        f"it works on numbers, but on a parameter's stand-in it raised {failure!r}. Apply only operators, "
        "NumPy's and scipy.special's ufuncs and np.where to parameters, and combine them with NumPy arrays."
    ) from failure


def _library_function(failure: Exception) -> str | None:
    """The function of SciPy or NumPy in which tracing failed, since advice about its code is no use."""
    for frame, _ in traceback.walk_tb(failure.__traceback__):
        package, *inner = frame.f_globals.get("__name__", "").split(".")
        if package in ("scipy", "numpy"):
            public = [part for part in inner[:1] if not part.startswith("_")]
            name = "a function" if "<" in frame.f_code.co_qualname else frame.f_code.co_qualname
            return f"{name} of {'.'.join([package, *public])}"
    return None


def evaluate(function: Callable[..., Any], xdata: Any, values: Iterable[float]) -> Any:
    with np.errstate(all="ignore"):
        return _protecting(xdata, lambda data: function(data, *values))


def _protecting(xdata: Any, call: Callable[[Any], Any]) -> Any:
    """`xdata` is a read-only view, so that it need not be copied unless the function writes to it."""
    try:
        return call(xdata)
    except ValueError as error:
        if not isinstance(xdata, np.ndarray) or "read-only" not in str(error):
            raise
    return call(xdata.copy())
