"""Least squares.

Whole `solve` calls, input checks included. Both peers have hand-written Jacobians.
"""

from collections.abc import Iterator
from functools import partial

from ..curves import Curve, decay, gauss1, kirby2
from ..harness import Case, Row, compare, extra_memory, measure, size
from ..peers import ceres, scipy_fits


def beside_peers(curve: Curve, rows: int, target: float) -> Iterator[Row]:
    data, problem = curve.data(size(rows)), curve.problem
    scipy = {scipy_fits.NAME: partial(scipy_fits.fit, curve, **data)}
    yield compare(lambda: problem.solve(curve.start, data).x, scipy, target, digits=4 if rows < 1000 else 5)
    if rows == 10**6:
        tiny = {ceres.NAME: ceres.fits(curve.name, curve.start, **data)}
        yield compare(lambda: problem.solve(curve.start, data, threads=1).x, tiny, 3, detail="one thread")


def threads(curve: Curve, rows: int, target: float) -> Row:
    solve = partial(curve.problem.solve, curve.start, curve.data(size(rows)))
    one = {"symopt, one thread": lambda: solve(threads=1).x}
    return compare(lambda: solve(threads=2).x, one, target, digits=16)


def ten_million_rows() -> Iterator[Row]:
    fewer, more = (
        partial(gauss1.problem.solve, gauss1.start, gauss1.data(rows * size(10**6))) for rows in (1, 10)
    )
    base = measure(fewer).seconds
    yield Row(extra_memory(more), unit="bytes", target=50e6, detail="memory beyond the data")
    yield Row(measure(more).seconds / base, unit="×", target=11, detail="time over that of 10⁶ rows")


def cases() -> Iterator[Case]:
    for curve in (gauss1, decay, kirby2):
        for label, rows, target in (("20", 20, 10), ("250", 250, 8), ("10⁴", 10**4, 15), ("10⁶", 10**6, 25)):
            yield Case(f"{curve.title}, {label} rows", beside_peers, curve, rows, target)
    yield Case("Gauss1, 10⁷ rows", ten_million_rows)
    for curve in (gauss1, decay):
        yield Case(f"{curve.title}, 10⁶ rows, two threads", threads, curve, 10**6, 1.7)
    for rows in (250, 5000, 30_000):  # "Never slower", with 5% for the noise of timing.
        yield Case(f"Decay, {rows:,} rows, two threads", threads, decay, rows, 0.95)
