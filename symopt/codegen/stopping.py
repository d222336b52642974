"""Where a kernel asks whether it must stop.

The evaluator looks at the clock between slices of rows, which is enough while a row is cheap. So only loops
and products that may be long hold a check, and most kernels have none.
"""

import math
from collections.abc import Iterable, Sequence

from ..graph.nodes import Axis, Node
from ..graph.schedule import Stage
from . import vector_math
from .scope import Scope, indented

_LONG = 2000
"""Operations in one row, from which a check costs nothing beside them."""
_STRIP = 1024
"""The positions of an innermost loop between two checks; a multiple of any vector's lanes."""
_TURNS = 16
"""The same for a loop around it."""


class Checks:
    """For one stage's loops, whose counters and sizes `levels` lists inwards."""

    def __init__(self, stage: Stage, levels: Sequence[tuple[str, str]]) -> None:
        costs = (_LONG if _calls_scipy(node) else node.operation.cost for node in stage.nodes)
        self._work = sum(costs) + len(stage.sinks)
        lengths = [1.0] * stage.row + [_length(axis) for axis in (stage.axis.chain if stage.axis else ())]
        long = [k for k in range(len(levels)) if self._work * math.prod(lengths[k:]) >= _LONG]
        self._has_strips = len(levels) - 1 in long
        self._at_start: dict[str | None, list[str]] = {}
        if long and len(levels) == 1:
            self._at_start[None] = _check(f"must_stop(call, {self._work}.0*{levels[0][1]})")
        elif long:
            place = min(long[-1], len(levels) - 2)
            work = "*".join([f"{self._work * _TURNS}.0", *(size for _, size in levels[place + 1 :])])
            counter = levels[place][0]
            self._at_start[counter] = _check(f"{counter} % {_TURNS} == 0 and must_stop(call, {work})")

    def at_start(self, counter: str | None) -> list[str]:
        """The lines that start each turn of an outer loop, or for None the stage."""
        return self._at_start.get(counter, [])

    def innermost(self, scope: Scope, counter: str, size: str, body: list[str]) -> list[str]:
        """The loop over lanes. A long one runs in strips, since a check in its body would slow it."""
        if not self._has_strips:
            return indented(f"while {counter} < {size}:", body)
        end = f"{scope.declare('strip_end', 'Py_ssize_t')} = min({size}, {counter} + {_STRIP})"
        strip = [end, *indented(f"while {counter} < strip_end:", body)]
        strip += indented(f"if {counter} >= {size}:", ["break"])
        return indented("while True:", strip + _check(f"must_stop(call, {self._work * _STRIP}.0)"))


def before_product(rows: str, operands: Iterable[Node]) -> list[str]:
    """For a product that takes one operation in each row for each combination of these operands' entries."""
    work = math.prod(_length(node.axis) for node in operands if node.axis)
    return _check(f"must_stop(call, {min(work, 1e18):.1f}*{rows})") if work >= _LONG else []


def _check(condition: str) -> list[str]:
    return indented(f"if {condition}:", ["return needed"])


def _length(axis: Axis) -> float:
    return axis.size.value if axis.size.rank == 0 else math.inf


def _calls_scipy(node: Node) -> bool:
    """Such a function takes up to microseconds, lane by lane."""
    return f"v_{node.op}" in vector_math.library() and vector_math.needs_scipy([node.op])
