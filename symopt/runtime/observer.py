"""Watching a solve: the callback, the trace and the progress bar."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import ByName
from .parameters import Layout


@dataclass(frozen=True, eq=False)
class State:
    """Where a method stands, as `step` returns it and as a callback sees it."""

    x: np.ndarray
    layout: Layout = field(repr=False)
    iteration: int = 0
    value: float | None = None
    """f at x, for a callback."""
    memory: Any = field(default=None, repr=False)
    """What the method carries from one step to the next."""
    method: Any = field(default=None, repr=False)
    """Whose memory that is."""

    @property
    def params(self) -> ByName:
        return self.layout.unflatten(self.x)

    def __getitem__(self, parameter: Any) -> Any:
        return self.params[parameter]


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for the start, and one for each iteration."""

    x: np.ndarray
    value: np.ndarray
    gradient_norm: np.ndarray
    time: np.ndarray
    """Seconds since the solve began."""

    def __len__(self) -> int:
        return len(self.value)


class Observer:
    """The core calls it at the start and after each iteration. It answers whether to stop."""

    def __init__(
        self, layout: Layout, callback: Callable[[State], Any] | None, trace: bool, bar: Any
    ) -> None:
        self._layout, self._callback, self._bar = layout, callback, bar
        self._rows: list[tuple[np.ndarray, float, float, float]] | None = [] if trace else None
        self._began = time.perf_counter()

    def __call__(
        self, iteration: int, x: np.ndarray, value: float, gradient: np.ndarray, seconds: float | None = None
    ) -> bool:
        if self._rows is not None:
            seconds = time.perf_counter() - self._began if seconds is None else seconds
            self._rows.append((x.copy(), value, float(np.hypot.reduce(gradient, initial=0.0)), seconds))
        if self._bar is not None:
            self._bar.set_postfix_str(f"f = {value:.8g}", refresh=False)
            self._bar.update(iteration - self._bar.n)
        if self._callback is None or not iteration:
            return False
        try:
            answer = self._callback(State(x, self._layout, iteration, value))
        except StopIteration:
            return True
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def trace(self) -> Trace | None:
        return Trace(*map(np.array, zip(*self._rows, strict=True))) if self._rows else None
