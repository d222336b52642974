"""The progress bar of every engine."""

import math
import sys
import threading
import time
from importlib.util import find_spec
from typing import Any, Self

lazy from tqdm.auto import tqdm

_QUIET_SECONDS = 2.0


class Progress:
    """With `shown` None, a bar appears after a while, if someone is looking. Threads may share it."""

    def __init__(self, shown: bool | None, **style: Any) -> None:
        self._style, self._lock = style, threading.Lock()
        self._bar: Any = tqdm(**style) if shown else None
        self._due = time.perf_counter() + _QUIET_SECONDS if shown is None else math.inf
        self._done = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add(self, count: float) -> None:
        with self._lock:
            self.show(self._done + count)

    def show(self, done: float, note: str = "") -> None:
        self._done = done
        if time.perf_counter() > self._due:
            self._due = math.inf
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            if watched and find_spec("tqdm"):  # An export may lack it.
                self._bar = tqdm(initial=done, **self._style)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
