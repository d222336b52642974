"""A solve's time limit, as it reaches a build on the solve's behalf. The core has its own clock."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from ..abi import Limits

POLL_SECONDS = 0.05
"""The longest that a build waits, for a process or a lock, before it checks the time."""
WHILE_COMPILING = (
    "The time limit was reached while the model was being compiled. Solve once without max_time, and later "
    "solves will find it compiled."
)

_is_over: ContextVar[Callable[[], bool] | None] = ContextVar("is_over", default=None)


class OutOfTime(Exception):
    pass


def check_time() -> None:
    if (is_over := _is_over.get()) and is_over():
        raise OutOfTime


@contextmanager
def building_until(is_over: Callable[[], bool]) -> Iterator[None]:
    token = _is_over.set(is_over)
    try:
        yield
    finally:
        _is_over.reset(token)


def build_within(limits: Limits, build: Callable[[], None]) -> Limits:
    """The limits that are left after `build`, unless it raises OutOfTime."""
    if limits.max_time == math.inf:
        build()
        return limits
    deadline = time.monotonic() + limits.max_time
    with building_until(lambda: time.monotonic() >= deadline):
        build()
    return replace(limits, max_time=max(deadline - time.monotonic(), 0.0))
