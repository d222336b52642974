"""Watching a solve: the callback, the trace and the progress bar."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.parameters import Layout
from ..results.state import State, Trace
from .progress import Progress


class Observer:
    """The core calls it at the start and after each iteration. It answers whether to stop."""

    def __init__(
        self,
        layout: Layout,
        callback: Callable[[State], Any] | None,
        trace: bool,
        progress: Progress | None = None,
    ) -> None:
        self._layout, self._callback, self._progress = layout, callback, progress
        self._rows: list[tuple[np.ndarray, float, float, float]] | None = [] if trace else None
        self._began = time.perf_counter()

    def __call__(
        self, iteration: int, x: np.ndarray, value: float, gradient: np.ndarray, seconds: float | None = None
    ) -> bool:
        if self._rows is not None:
            seconds = time.perf_counter() - self._began if seconds is None else seconds
            self._rows.append((x.copy(), value, float(np.hypot.reduce(gradient, initial=0.0)), seconds))
        if self._progress:
            self._progress.show(iteration, f"f = {value:.8g}")
        if self._callback is None or not iteration:
            return False
        try:
            answer = self._callback(State(x, self._layout, iteration, value))
        except StopIteration:
            return True
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def trace(self) -> Trace | None:
        return Trace(*map(np.array, zip(*self._rows, strict=True))) if self._rows else None
