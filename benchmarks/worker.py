"""Runs one group's cases in a process of their own, so that a crash or a hang costs only one case."""

import faulthandler
import importlib
import multiprocessing
import re
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

from .harness import Row

_PATIENCE = 240  # Seconds for one case


def run_group(group: str, pattern: str) -> Iterator[tuple[str, Row | str]]:
    """Each matching case's name with each of its rows, or with the reason that it failed."""
    context, done = multiprocessing.get_context("spawn"), 0
    while True:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_run_cases, args=(group, pattern, done, sender))
        process.start()
        sender.close()
        work = None
        try:
            while (message := receiver.recv()) is not None:
                work, row = message
                if row is None:
                    done += 1
                else:
                    yield work, row
            return
        except EOFError:
            process.join()
            yield work or group, f"crashed or timed out (exit code {process.exitcode})"
            if work is None:
                return
        finally:
            process.join()


def _run_cases(group: str, pattern: str, skip: int, sender: Connection) -> None:
    faulthandler.enable()
    module = importlib.import_module(f"benchmarks.groups.{group}")
    for case in [case for case in module.cases() if re.search(pattern, case.work)][skip:]:
        sender.send((case.work, None))
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        try:
            for row in case.rows():
                sender.send((case.work, row))
        except Exception as error:
            traceback.print_exc(limit=-3)
            sender.send((case.work, " ".join(f"{type(error).__name__}: {error}".split())[:160]))
    sender.send(None)
