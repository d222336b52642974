"""Timing, the check that both sides found the same answer, and the rows that come of it."""

import os
import time
import timeit
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
REFERENCE_DATA = ROOT.parent / "shared" / "data"
OUTPUT = ROOT / "benchmarks" / "output"

QUICK = os.environ.get("BENCHMARKS_QUICK") == "1"
"""Whether this is a check that the cases run, at small sizes, rather than a measurement."""
_BUDGET = 0.01 if QUICK else 0.15  # Seconds of repeated calls for one figure
_SAMPLE = 1e-3  # Shorter calls are timed in loops of about this long


@dataclass(frozen=True)
class Row:
    """One line of a table: a figure of symopt's, against a peer's or against a limit."""

    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    """With a peer, the least that theirs/ours should be; without, the most that `ours` should be."""
    unit: str = "s"
    """Either "s", "bytes" or any word, which is printed after the number."""
    digits: float | None = None
    """The digits to which the two answers agree."""
    detail: str = ""
    """Added to the case's name, to tell its rows apart."""
    at_least: bool = False
    """Whether a target without a peer is the least, rather than the most."""

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        if self.ratio is not None:
            return bool(self.ratio >= self.target)
        return bool(self.ours >= self.target if self.at_least else self.ours <= self.target)


class Case:
    """A named piece of work: `run(*args, **options)` returns a `Row`, or yields several."""

    def __init__(self, work: str, run: Callable[..., Row | Iterable[Row]], *args: Any, **options: Any):
        self.work = work
        self._run = lambda: run(*args, **options)

    def rows(self) -> Iterable[Row]:
        found = self._run()
        return [found] if isinstance(found, Row) else found


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Any


@dataclass(frozen=True)
class Slow:
    """A peer that takes too long to repeat and needs no warming, so its first call is its figure.

    It may do only the first `share` of the work, if that work is a loop over independent items: its time
    is scaled up, the table says so, and its answer is compared with the start of symopt's.
    """

    call: Callable[[], Any]
    share: float = 1.0


def size(full: int, quick: int | None = None) -> int:
    """The size to run at: `full`, or in a quick run `quick`, which defaults to at most 2,000."""
    return (quick or min(full, 2000)) if QUICK else full


def measure(call: Callable[[], Any] | Slow) -> Timing:
    """The least wall time of repeated calls, after one that compiles and warms the caches."""
    if isinstance(call, Slow):
        once = measure_once(call.call)
        return Timing(once.seconds / call.share, once.answer)
    answer = call()
    time.sleep(0.02)  # Lets the last contender's idle threads stop spinning.
    timer = timeit.Timer(call)
    deadline = time.perf_counter() + _BUDGET
    best, samples = timer.timeit(1), 1
    # Three samples at least, unless one alone takes several budgets.
    while time.perf_counter() < deadline or (samples < 3 and best < 3 * _BUDGET):
        loops = max(1, int(_SAMPLE / best))
        best, samples = min(best, timer.timeit(loops) / loops), samples + 1
    return Timing(best, answer)


def measure_once(call: Callable[[], Any]) -> Timing:
    started = time.perf_counter()
    answer = call()
    return Timing(time.perf_counter() - started, answer)


def shared_digits(ours: Any, theirs: Any) -> float:
    """The digits in which the worst entries agree. Entries near zero are judged on the median's scale."""
    ours, theirs = np.asarray(ours, float).ravel(), np.asarray(theirs, float).ravel()
    if ours.shape != theirs.shape:
        raise ValueError(f"the answers have {ours.size} and {theirs.size} entries")
    scale = np.maximum(np.abs(theirs), np.median(np.abs(theirs)) or np.abs(theirs).max() or 1.0)
    return float(-np.log10(np.maximum(np.max(np.abs(ours - theirs) / scale), 1e-16)))


def compare(
    ours: Callable[[], Any] | Timing,
    peers: Mapping[str, Callable[[], Any] | Slow],
    target: float | None = 2,
    *,
    digits: float | None = 5,
    detail: str = "",
) -> Row:
    """Time symopt and each peer, and report the fastest peer.

    Every call returns its answer as an array, and all must agree to `digits`; None skips that check, for
    work that has no one answer. Pass a `Timing` as `ours` to use one measurement in several rows.
    """
    mine = ours if isinstance(ours, Timing) else measure(ours)
    rows = []
    for name, peer in peers.items():
        theirs, answer, agreed = measure(peer), mine.answer, None
        if isinstance(peer, Slow) and peer.share < 1:
            name = f"{name}, scaled from {100 * peer.share:.2g}% of the work"
            answer = answer if digits is None else answer[: len(theirs.answer)]
        if digits is not None:
            agreed = shared_digits(answer, theirs.answer)
            if not agreed >= digits:
                raise ValueError(f"symopt and {name} agree to {agreed:.1f} digits, not {digits}")
        rows.append(Row(mine.seconds, name, theirs.seconds, target, digits=agreed, detail=detail))
    return min(rows, key=lambda row: row.ratio or 0.0)


def extra_memory(call: Callable[[], Any]) -> float:
    """The bytes by which the process's peak resident memory rises during the call. Linux only."""
    import ctypes

    def kilobytes(field: str) -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))

    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the call could reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = kilobytes("VmRSS")
    call()
    return 1024.0 * max(kilobytes("VmHWM") - before, 0)
