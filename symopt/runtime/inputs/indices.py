"""Every subscript and every limit of a Sum, checked before a kernel may use it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import DataError
from ..formula import Formula
from ..signature import Loop, Signature, Subscript
from .columns import BLOCK, Data, blocks, scope_of, take
from .parameters import Layout, layout_of
from .requirements import violations

_LARGEST_LIMIT = 2.0**31 - 2


@dataclass(frozen=True)
class _Points:
    """Some of the combinations of a row and the loops' counters."""

    scope: dict[str, np.ndarray]
    first_row: int
    rows: np.ndarray | None = None  # Each point's row from the first; None where the points are the rows.


@dataclass(frozen=True)
class _Term:
    data: Data
    number: int
    scope: dict[str, np.ndarray]

    def points(self, loops: tuple[Loop, ...], *formulas: Formula) -> Iterator[_Points]:
        """All the points at which the formulas can differ."""
        names = {name for formula in formulas for name in formula.names}
        needed: list[Loop] = []
        for loop in reversed(loops):
            if loop.counter in names:
                needed.insert(0, loop)
                names = names - {loop.counter} | {*loop.first.names, *loop.last.names}
        for first, block in blocks({name: self.scope[name] for name in names}):
            yield from _through(_Points(block, first), needed)

    def place(self, points: _Points, k: int, loops: tuple[Loop, ...]) -> str:
        """Point k in words."""
        counters = [loop.counter for loop in loops if loop.counter in points.scope]
        values = ", ".join(f"{name} = {points.scope[name][k]:.0f}" for name in counters)
        words = f" at {values}" if values else ""
        if any(self.scope[name].shape[-1] > 1 for name in points.scope if name not in counters):
            row = points.first_row + (k if points.rows is None else points.rows[k])
            words += f" in row {self.data.original_row(self.number, row)}"
        return words


def _through(points: _Points, loops: list[Loop]) -> Iterator[_Points]:
    if not loops:
        yield points
        return
    loop, size = loops[0], max((value.shape[-1] for value in points.scope.values()), default=1)
    last = np.broadcast_to(loop.last(points.scope), size)
    ends = np.cumsum(last - loop.first(points.scope) + 1)
    for begin in range(0, int(ends[-1]), BLOCK):
        position = np.arange(begin, min(begin + BLOCK, ends[-1]))
        owner = np.searchsorted(ends, position, side="right")
        scope = {**take(points.scope, owner), loop.counter: position + (last - ends + 1)[owner]}
        rows = owner if points.rows is None else points.rows[owner]
        yield from _through(_Points(scope, points.first_row, rows), loops[1:])


def check_indices(signature: Signature, layout: Layout, data: Data) -> None:
    for term, item in _into_parameter_tables(signature, data):
        shape = layout.shapes[layout.names.index(item.array)]
        _check_subscript(term, item, shape[item.axis], f"the start of {item.array}")


def smallest_layout(signature: Signature, data: Data) -> Layout:
    """The layout in which each table of parameters ends at the last entry that the data reads."""
    shapes = {v.name: [1] * v.rank or list(v.shape) for v in signature.params}
    for term, item in _into_parameter_tables(signature, data):
        shape = shapes[item.array]
        for points in term.points(item.loops, item.index):
            last = np.nan_to_num(item.index(points.scope)).max()
            shape[item.axis] = max(shape[item.axis], int(last) + 1)
    return layout_of(signature, map(tuple, shapes.values()))


def _into_parameter_tables(signature: Signature, data: Data) -> Iterator[tuple[_Term, Subscript]]:
    """The subscripts whose range depends on the start. Limits and other subscripts are checked on the way."""
    for number, described in enumerate(signature.terms):
        if not described.indexing:
            continue
        term = _Term(data, number, scope_of(signature, data, number))
        for item in described.indexing:
            if not isinstance(item, Subscript):
                _check_limits(term, item)
            elif item.extent is not None:
                _check_subscript(term, item, item.extent, item.array)
            elif any(variable.name == item.array for variable in signature.params):
                yield term, item
            else:
                _check_subscript(
                    term, item, term.scope[item.array].shape[item.axis], f"the table {item.array}"
                )


def _check_subscript(term: _Term, subscript: Subscript, extent: int, owner: str) -> None:
    for points in term.points(subscript.loops, subscript.index):
        values = subscript.index(points.scope)
        if (bad := violations(values, 0, extent - 1, True)) is not None:
            k = int(bad.argmax())
            along = f" along axis {subscript.axis}" if subscript.axis else ""
            raise DataError(
                f"The index {subscript.index.text} of {subscript.array} is {values[k]:.15g}"
                f"{term.place(points, k, subscript.loops)}, but must be a whole number "
                f"from 0 to {extent - 1}: {owner} has {extent} entries{along}."
            )


def _check_limits(term: _Term, loop: Loop) -> None:
    outer = loop.outer
    for name in set(loop.first.names + loop.last.names).difference(other.counter for other in outer):
        if (values := term.scope[name]).shape[-1] > 1 and (values != values[..., :1]).any():
            raise DataError(
                f"{name} sets a limit of the Sum over {loop.counter}, so it must be the same in all rows: "
                "give it as one number."
            )
    # The first turn of a triangular sum, such as j from 0 to i - 1, is empty rather than reversed.
    triangular = any(other.counter in loop.first.names + loop.last.names for other in outer)
    for points in term.points(outer, loop.first, loop.last):
        first, last = np.broadcast_arrays(loop.first(points.scope), loop.last(points.scope))
        whole = f"be whole numbers no larger than {_LARGEST_LIMIT:.0f}"
        for values, low, high, rule in (
            (first, -_LARGEST_LIMIT, _LARGEST_LIMIT, whole),
            (last, -_LARGEST_LIMIT, _LARGEST_LIMIT, whole),
            (last - first, -triangular, np.inf, "not be reversed"),
        ):
            if (bad := violations(values, low, high, True)) is not None:
                k = int(bad.argmax())
                raise DataError(
                    f"The Sum over {loop.counter} from {loop.first.text} to {loop.last.text} runs from "
                    f"{first[k]:.15g} to {last[k]:.15g}{term.place(points, k, outer)}, "
                    f"but its limits must {rule}."
                )
