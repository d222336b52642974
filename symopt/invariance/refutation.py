"""The search for a point where a method's directions differ.

Each direction comes from its own parametrisation's metrics, so nothing here relies on the proof's
chain rule.
"""

from typing import Any

import numpy as np
import sympy as sp

from ..methods import Method
from ..methods.method import Totals
from .change import Change, Side
from .numeric import DIGITS, Arithmetic
from .proof import of_gradient, summed_matrices, weights_of
from .sampling import Sample, Sampler
from .verdict import Counterexample

# With DIGITS digits, directions solved at this condition number are right well below the smallest gap.
_WORST_CONDITION = 1e25
_SMALLEST_GAP = 1e-25
_CLEAR_GAP = 1e-3
_FAINT_ONES_KEPT = 5


def find_counterexample(change: Change, method: Method) -> Counterexample | None:
    """Prefers a gap that double precision shows too."""
    names = summed_matrices(method)
    own = (
        [e for term in change.terms for e in change.old.matrix(term, "custom", method)]
        if "custom" in names
        else []
    )
    sampler = Sampler(change, own)
    search = _Comparison(change, method, Arithmetic())
    confirmation = _Comparison(change, method, Arithmetic(2 * DIGITS, shake=True))
    found: list[Counterexample] = []
    for sample in sampler.samples(len(change.phi) + 2 if names else 2):
        if (first := search.at(sample)) is None:
            continue
        theta, old, mapped = first
        norm = search.context.norm
        difference, size = norm(mapped - old), max(norm(old), norm(mapped))
        if difference <= _SMALLEST_GAP * size or not 1e-300 < size < 1e300:
            continue
        second = confirmation.at(sample)
        if (
            second is None
            or norm(mapped - old - search.context.matrix(list(second[2] - second[1]))) > 1e-3 * difference
        ):
            continue
        found.append(
            Counterexample(
                old_point=sampler.by_name(theta),
                new_point=sampler.by_name({param: sample.point[param] for param in change.new.params}),
                data=sampler.data_of(sample),
                functions=sample.examples.chosen(),
                old_direction=np.array(list(old), dtype=float),
                mapped_direction=np.array(list(mapped), dtype=float),
                gap=float(difference / size),
            )
        )
        if found[-1].gap > _CLEAR_GAP or len(found) == _FAINT_ONES_KEPT:
            break
    return max(found, key=lambda example: example.gap, default=None)


class _Comparison:
    """Both directions at a sample, in one arithmetic."""

    def __init__(self, change: Change, method: Method, arithmetic: Arithmetic) -> None:
        self.context = arithmetic.context
        self._change, self._method, self._arithmetic = change, method, arithmetic
        self._names = summed_matrices(method)
        self._map = arithmetic.evaluator([*change.phi, *change.jacobian])
        self._terms = {
            side: [arithmetic.evaluator(self._entries(side, term)) for term in change.terms]
            for side in (change.old, change.new)
        }

    def _entries(self, side: Side, term: int) -> list[sp.Expr]:
        matrices = [side.gradient(term), *(side.matrix(term, name, self._method) for name in self._names)]
        pieces = side.problem.terms[term].row.pieces
        magnitude = sp.Add(*(sp.Abs(piece.value, evaluate=False) for piece in pieces))
        return [magnitude, *(entry for matrix in matrices for entry in matrix)]

    def at(self, sample: Sample) -> tuple[dict[sp.Symbol, Any], Any, Any] | None:
        """θ, v_θ and A·v_ψ; None where the map or a direction is undefined."""
        change, size = self._change, len(self._change.phi)
        values = self._map(sample.point, sample.examples)
        if not all(map(self._arithmetic.is_real, values)):
            return None
        theta, jacobian = dict(zip(change.old.params, values, strict=False)), self._square(values[size:])
        if self._arithmetic.inverse(jacobian, _WORST_CONDITION) is None:
            return None
        old = self._direction(change.old, theta, sample)
        new = None if old is None else self._direction(change.new, sample.point, sample)
        return None if new is None else (theta, old, jacobian * new)

    def _direction(self, side: Side, point: dict[sp.Symbol, Any], sample: Sample) -> Any:
        context, size = self.context, len(side.params)
        evaluated, count, row_count = [], 0, 0
        for k, term in enumerate(self._change.old.given.terms):
            has_rows = any(not isinstance(v, sp.IndexedBase) for v in term.variables.difference(term.params))
            rows = sample.rows if has_rows else sample.rows[:1]
            evaluated += [self._terms[side][k]({**row, **point}, sample.examples) for row in rows]
            count += len(rows) * len(side.problem.terms[k].row.pieces)
            row_count += len(rows) * has_rows
        magnitude, *totals = (context.fsum(column) for column in zip(*evaluated, strict=True))
        if not all(map(self._arithmetic.is_real, [magnitude, *totals])) or not (
            magnitude and any(totals[:size])
        ):
            return None
        gradient = context.matrix(totals[:size])
        counts = map(context.mpf, (count, max(row_count, 1), len(set(side.blocks))))
        at = Totals._make([*counts, magnitude, context.norm(gradient) ** 2])
        metric = context.zeros(size)
        for name, weight in weights_of(self._method, at).items():
            if name in self._names:
                matrix = self._square(totals[size + self._names.index(name) * size**2 :])
            else:
                matrix = context.matrix(of_gradient(name, side, gradient))
            metric += matrix * context.convert(weight)
        inverse = self._arithmetic.inverse(metric, _WORST_CONDITION)
        return None if inverse is None else inverse * gradient

    def _square(self, values: list[Any]) -> Any:
        size = len(self._change.phi)
        return self.context.matrix([values[k * size : (k + 1) * size] for k in range(size)])
