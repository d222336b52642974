"""A survey of models.

`solve` on one thread, on unaligned data of odd lengths, beside C++ with a hand-written Jacobian.
"""

import statistics
from collections.abc import Iterator

from ..curves import SURVEYED, Curve
from ..harness import Case, Row, compare, size
from ..peers import ceres

ROWS = (10_007, 100_003, 999_983)


def beside_ceres(curve: Curve, rows: int, ratios: list[float | None]) -> Row:
    data = curve.data(size(rows, 1001))
    tiny = {ceres.NAME: ceres.fits(curve.name, curve.start, **data)}
    row = compare(lambda: curve.problem.solve(curve.start, data, threads=1).x, tiny)
    ratios.append(row.ratio)
    return row


def mean(ratios: list[float]) -> Row:
    detail = f"{len(ratios)} of {len(SURVEYED) * len(ROWS)} cases"
    return Row(statistics.geometric_mean(ratios), unit="×", target=5, at_least=True, detail=detail)


def cases() -> Iterator[Case]:
    ratios: list[float] = []
    for curve in SURVEYED:
        for rows in ROWS:
            yield Case(f"{curve.title}, {rows:,} rows", beside_ceres, curve, rows, ratios)
    yield Case("Geometric mean of the ratios", mean, ratios)
