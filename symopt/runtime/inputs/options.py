"""The numeric options of a solve, checked and in the form that the core takes."""

import math
import numbers
import sys
from typing import Any

from ...errors import DataError
from ..abi import MOST_THREADS, Limits


def _refuse(name: str, what: str, value: Any) -> DataError:
    return DataError(f"{name} must be {what}, or None for the default, not {value!r}.")


def _is_number(value: Any, plain: type, kind: type) -> bool:
    return type(value) is plain or (isinstance(value, kind) and not isinstance(value, bool))


def check_limits(tol: Any, max_iter: Any, max_time: Any, threads: Any) -> Limits:
    if tol is not None and not (_is_number(tol, float, numbers.Real) and 0 <= tol < 1):
        raise _refuse("tol", "a number from 0 up to 1", tol)
    if max_iter is not None and not (
        _is_number(max_iter, int, numbers.Real) and 0 <= max_iter < math.inf and max_iter % 1 == 0
    ):
        raise _refuse("max_iter", "a whole number that is not negative", max_iter)
    if max_time is not None and not (_is_number(max_time, float, numbers.Real) and max_time >= 0):
        raise _refuse("max_time", "a number of seconds", max_time)
    if threads is not None and not (_is_number(threads, int, numbers.Integral) and threads > 0):
        raise _refuse("threads", "a positive integer", threads)
    return Limits(
        None if tol is None else float(tol),
        None if max_iter is None else min(int(max_iter), sys.maxsize),
        math.inf if max_time is None else float(max_time),
        0 if threads is None else min(int(threads), MOST_THREADS),
    )


def check_eta(eta: Any) -> float:
    if eta is None:
        return math.nan
    if not (_is_number(eta, float, numbers.Real) and math.isfinite(eta)):
        raise _refuse("eta", "a finite number", eta)
    return float(eta)
