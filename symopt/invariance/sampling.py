"""Random parameters and rows of data that a problem accepts."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from ..expressions.intermediates import subexpressions
from ..expressions.symbols import variables_in
from ..modelling.pieces import Condition
from .change import Change, Side
from .examples import Examples
from .numeric import Arithmetic, draw, meets_assumptions

_SAMPLES = 120
_DRAWS_PER_ROW = 30
_LARGEST_WHOLE_NUMBER = 4


@dataclass
class Sample:
    point: dict[sp.Symbol, float]  # ψ, and the constants of the map.
    examples: Examples
    rows: list[dict[sp.Symbol, float]] = field(default_factory=list)
    tables: dict[Any, dict[tuple[int, ...], float]] = field(default_factory=dict)


class Sampler:
    def __init__(self, change: Change, also_used: Iterable[sp.Expr]) -> None:
        self._change, self._arithmetic, self._generator = change, Arithmetic(), random.Random(0)
        old, exprs = change.old, list(also_used)
        for term in old.problem.terms:
            exprs += [*term.expressions, *term.variables]
        self._entries = old.writer.entries | change.new.writer.entries
        self._conditions = [c for term in old.problem.terms for c in term.row.conditions] + _index_ranges(old)
        data = variables_in(exprs + [c.expr for c in self._conditions])
        data -= {*old.params, *change.new.params, *change.constants} - (old.problem.variables - {*old.params})
        lookups = [s for s in self._entries if s in data and isinstance(self._entries[s], sp.Indexed)]
        self._columns = sorted(data.difference(lookups), key=str)
        self._lookups = {s: self._index_evaluator(self._entries[s]) for s in lookups}
        self._whole = {
            symbol: int(min(condition.high + 1, 1000))
            if math.isfinite(condition.high)
            else _LARGEST_WHOLE_NUMBER
            for condition in self._conditions
            if condition.integer
            for symbol in variables_in([condition.expr])
        }
        self._phi = self._arithmetic.evaluator(change.phi)
        self._checks = self._arithmetic.evaluator(
            [c.expr for c in self._conditions] + [term.row.value for term in old.problem.terms]
        )
        numbers = (e for e in subexpressions([*exprs, *change.phi]) if e.is_Number and 1e-99 < abs(e) < 1e99)
        self._own_scales = sorted({1.0, *(abs(float(number)) for number in numbers)})

    def samples(self, rows: int) -> Iterator[Sample]:
        """Plain positive numbers first; then other signs and sizes, the model's own constants among them."""
        widening = [(1,), (0.5,), (1, -1), (0.2,), (3, -3), (-1,), (0.1, 1, 10), self._own_scales, (10, 1e3)]
        for attempt, scales in zip(range(_SAMPLES), itertools.cycle(widening)):
            symbols = [*self._change.new.params, *self._change.constants]
            sample = Sample({s: draw(s, self._generator, scales) for s in symbols}, Examples(self._generator))
            theta = dict(zip(self._change.old.params, self._phi(sample.point, sample.examples), strict=True))
            if not all(self._arithmetic.is_real(x) and meets_assumptions(s, x) for s, x in theta.items()):
                continue
            data_scales = self._generator.choice(widening) if attempt >= len(widening) else (1, 2)
            wanted = rows * (1 + bool(self._whole) + attempt // 40) if self._columns else 1
            drawn = (self._row(sample, theta, data_scales) for _ in range(wanted))
            sample.rows = list(itertools.takewhile(lambda row: row is not None, drawn))  # type: ignore[arg-type]
            if len(sample.rows) == wanted:
                yield sample

    def _row(self, sample: Sample, theta: Mapping[Any, Any], scales: Sequence[float]) -> Any:
        generator = self._generator
        for _ in range(_DRAWS_PER_ROW):
            row = {
                s: generator.randint(0, self._whole[s]) if s in self._whole else draw(s, generator, scales)
                for s in self._columns
            }
            tables = {base: dict(table) for base, table in sample.tables.items()}
            for symbol, indices in self._lookups.items():
                index = indices(row, sample.examples)
                if all(self._arithmetic.context.isint(k) and k >= 0 for k in index):
                    table = tables.setdefault(self._entries[symbol].base, {})
                    row[symbol] = table.setdefault(tuple(map(int, index)), draw(symbol, generator, scales))
            values = self._checks({**row, **theta}, sample.examples)
            if (
                all(map(self._arithmetic.is_real, values))
                and all(map(_holds, self._conditions, values, strict=False))
                and all(meets_assumptions(symbol, value) for symbol, value in row.items())
            ):
                sample.tables = tables
                return row
        return None

    def _index_evaluator(self, entry: sp.Indexed) -> Any:
        return self._arithmetic.evaluator(map(self._change.old.writer.write, entry.indices))

    def data_of(self, sample: Sample) -> dict[str, Any]:
        """The sample's rows, tables and constants, as `solve` and `step` take them."""
        rows = [self.by_name({s: row[s] for s in self._columns}) for row in sample.rows]
        data = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        data |= {base.name: _array(base, table) for base, table in sample.tables.items()}
        return data | self.by_name({s: sample.point[s] for s in self._change.constants})

    def by_name(self, scalars: Mapping[sp.Symbol, Any]) -> dict[str, Any]:
        """Values of scalars, gathered into the user's arrays."""
        named: dict[str, Any] = {}
        arrays: dict[Any, dict[tuple[int, ...], float]] = {}
        for symbol, value in scalars.items():
            if symbol in self._entries:
                array, *index = self._entries[symbol].args
                arrays.setdefault(array, {})[tuple(map(int, index))] = float(value)
            else:
                named[symbol.name] = float(value)
        return named | {array.name: _array(array, entries) for array, entries in arrays.items()}


def _array(variable: Any, entries: Mapping[tuple[int, ...], float]) -> np.ndarray:
    """Entries that nothing reads are ones, of the declared sign."""
    declared = variable.shape is not None and all(sp.S(size).is_Integer for size in variable.shape)
    shape = tuple(map(int, variable.shape)) if declared else tuple(np.max(list(entries), axis=0) + 1)
    array = np.full(shape, -1.0 if variable.is_nonpositive else 1.0)
    for index, value in entries.items():
        array[index] = value
    return array[:, 0] if isinstance(variable, sp.MatrixSymbol) and shape[1] == 1 else array


def _holds(condition: Condition, value: Any) -> bool:
    return condition.low <= value <= condition.high and not (condition.integer and value % 1)


def _index_ranges(side: Side) -> list[Condition]:
    """Data that picks an entry of an array must be whole, and within the array."""
    ranges = []
    for expr in subexpressions(expr for term in side.given.terms for expr in term.expressions):
        if isinstance(expr, sp.Indexed | MatrixElement):
            array, *indices = expr.args
            for index, size in zip(indices, array.shape or [sp.oo] * len(indices), strict=True):
                if (used := variables_in([index])) and used <= side.given.variables:
                    last = float(size - 1) if sp.S(size).is_number else math.inf
                    ranges.append(Condition(side.writer.write(index), "", 0, last, integer=True))
    return ranges
