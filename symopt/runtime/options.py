"""The numeric options of a solve, checked and in the form that the core takes."""

import math
import numbers
import sys
from typing import Any

from ..errors import DataError

MOST_THREADS = 256


def _refuse(name: str, what: str, value: Any) -> DataError:
    return DataError(f"{name} must be {what}, or None for the default, not {value!r}.")


def _is_number(value: Any, plain: type, kind: type) -> bool:
    return type(value) is plain or (isinstance(value, kind) and not isinstance(value, bool))


def check_tol(tol: Any) -> float:
    if tol is None:
        return -1.0
    if not (_is_number(tol, float, numbers.Real) and 0 <= tol < 1):
        raise _refuse("tol", "a number from 0 up to 1", tol)
    return float(tol)


def check_max_iter(max_iter: Any) -> int:
    if max_iter is None:
        return -1
    if not (_is_number(max_iter, int, numbers.Real) and 0 <= max_iter < math.inf and max_iter % 1 == 0):
        raise _refuse("max_iter", "a whole number that is not negative", max_iter)
    return min(int(max_iter), sys.maxsize)


def check_max_time(max_time: Any) -> float:
    if max_time is None:
        return math.inf
    if not (_is_number(max_time, float, numbers.Real) and max_time >= 0):
        raise _refuse("max_time", "a number of seconds", max_time)
    return float(max_time)


def check_threads(threads: Any) -> int:
    if threads is None:
        return 0
    if not (_is_number(threads, int, numbers.Integral) and threads > 0):
        raise _refuse("threads", "a positive integer", threads)
    return min(int(threads), MOST_THREADS)


def check_eta(eta: Any) -> float:
    if eta is None:
        return math.nan
    if not (_is_number(eta, float, numbers.Real) and math.isfinite(eta)):
        raise _refuse("eta", "a finite number", eta)
    return float(eta)
