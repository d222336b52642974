"""Every subscript and every limit of a Sum, checked before a kernel may use it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from .columns import BLOCK, Data, blocks, scope_of, take
from .parameters import Layout
from .requirements import violations
from .signature import Loop, Signature, Subscript

_LARGEST_LIMIT = 2**31 - 2


def check_indices(signature: Signature, layout: Layout, data: Data) -> None:
    for number, described in enumerate(signature.terms):
        if not described.indexing:
            continue
        term = _Term(data, number, scope_of(signature, data, number), {})
        for item in described.indexing:
            if isinstance(item, Loop):
                term.check_limits(item)
            elif item.extent is not None:
                term.check_subscript(item, item.extent, item.array)
            elif item.array in layout.names:
                shape = layout.shapes[layout.names.index(item.array)]
                term.check_subscript(item, shape[item.axis], f"the start of {item.array}")
            else:
                term.check_subscript(item, term.scope[item.array].shape[item.axis], f"the table {item.array}")


@dataclass(frozen=True)
class _Term:
    data: Data
    number: int
    scope: dict[str, np.ndarray]
    ranges: dict[Loop, range]

    def check_limits(self, loop: Loop) -> None:
        ends = [limit(self.scope) for limit in (loop.first, loop.last)]
        first, last = (end[0] for end in ends)
        if any((end != end[0]).any() for end in ends if end.size > 1):
            rule = "be the same in all rows: give each as one number"
        elif not all(abs(end) <= _LARGEST_LIMIT and end == int(end) for end in (first, last)):
            rule = f"be whole numbers no larger than {_LARGEST_LIMIT}"
        elif last < first:
            rule = "not be reversed"
        else:
            self.ranges[loop] = range(int(first), int(last) + 1)
            return
        raise DataError(
            f"The Sum over {loop.counter} from {loop.first.text} to {loop.last.text} runs from "
            f"{first:.15g} to {last:.15g}, but its limits must {rule}."
        )

    def check_subscript(self, subscript: Subscript, extent: int, owner: str) -> None:
        index = subscript.index
        ranges = {loop.counter: self.ranges[loop] for loop in subscript.loops if loop.counter in index.names}
        scope = {name: self.scope[name] for name in index.names if name not in ranges}
        for first, block in blocks(scope):
            for rows, points in _points(block, ranges):
                values = index(points)
                if (bad := violations(values, 0, extent - 1, True)) is None:
                    continue
                k = int(bad.argmax())
                where = ",".join(f" at {name} = {points[name][k]:.0f}" for name in ranges)
                if any(value.shape[-1] > 1 for value in scope.values()):
                    where += f" in row {self.data.original_row(self.number, first + int(rows[k]))}"
                along = f" along axis {subscript.axis}" if subscript.axis else ""
                raise DataError(
                    f"The index {index.text} of {subscript.array} is {values[k]:.15g}{where}, but must be "
                    f"a whole number from 0 to {extent - 1}: {owner} has {extent} entries{along}."
                )


def _points(
    scope: dict[str, np.ndarray], ranges: dict[str, range]
) -> Iterator[tuple[range | np.ndarray, dict[str, np.ndarray]]]:
    """Every combination of a row and the counters, in blocks, with the row of each."""
    count = max((value.shape[-1] for value in scope.values()), default=1)
    if not ranges:
        yield range(count), scope
        return
    total = count * math.prod(map(len, ranges.values()))
    for begin in range(0, total, BLOCK):
        rest, counters = np.arange(begin, min(begin + BLOCK, total)), {}
        for name, turns in ranges.items():
            rest, turn = np.divmod(rest, len(turns))
            counters[name] = turn + float(turns.start)
        yield rest, {**take(scope, rest), **counters}
