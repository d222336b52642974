"""A time limit for SymPy, which has none of its own.

The work runs in a thread, so the caller stops waiting on time whatever the work does. Signals would
serve the main thread alone, and forking is unsafe beside other threads.
"""

import ctypes
import threading
from collections.abc import Iterator

_PATIENCE = 0.05
_ATTEMPTS = 4


class _OutOfTime(BaseException):
    """Not an Exception, which SymPy would catch and carry on."""


def last_within[T](seconds: float, results: Iterator[T]) -> T | None:
    """The last of `results` that arrives in time. An error among them is raised here."""
    arrived: list[T] = []
    errors: list[BaseException] = []
    stoppable = threading.Lock()
    done = threading.Event()

    def work() -> None:
        try:
            try:
                arrived.extend(results)
            except Exception as error:
                errors.append(error)
            finally:
                with stoppable:  # From here on, nothing more is raised in this thread.
                    done.set()
        except _OutOfTime:
            pass

    worker = threading.Thread(target=work, name="symopt invariance", daemon=True)
    worker.start()
    try:
        worker.join(min(seconds, threading.TIMEOUT_MAX))
        if errors:
            raise errors[0]
        return arrived[-1] if arrived else None
    finally:
        for _ in range(_ATTEMPTS):  # A bare `except` or a finaliser can swallow one.
            with stoppable:
                if done.is_set() or not worker.is_alive():
                    break
                thread = ctypes.c_ulong(worker.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_OutOfTime))
            worker.join(_PATIENCE)
