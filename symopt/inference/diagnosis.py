"""Saying where a model is not finite: in which row, and in which part of the formula."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp

from ..codegen import core
from ..codegen.model import Model
from ..errors import ModelError
from ..expressions.intermediates import Let
from ..expressions.symbols import variables_in
from ..graph.numpy_lowering import formula_of, steps_of, text_of
from ..modelling.formulation import ObjectiveTerm
from ..modelling.symbolic import real_derivative
from ..runtime.compiled.evaluation import Evaluation
from ..runtime.compiled.program import Program
from ..runtime.formula import Formula
from ..runtime.inputs.columns import take
from ..runtime.inputs.containers import listed
from ..runtime.inputs.validation import Inputs, check_inputs
from .propagation import scope_at

_SUBJECTS = {
    "value": "The model",
    "gradient": "The gradient",
    "natural": "The metric",
    "hessian": "The Hessian",
}
_MOST_TRIED = 50
_OVERSTEPS = (1e-9, 1e-6, 1e-3)
"""Shares of the parameters' sizes by which to cross the edge of a domain."""


def explain_non_finite(program: Program, inputs: Inputs, x: np.ndarray) -> str:
    """A message that names the first row, and the subexpression, whose value or derivative is not finite."""
    if fault := _find_fault(program, inputs, x):
        return "{} is not finite at the start{}: {}. Check the start and the data.".format(*fault)
    return "A derivative of the model is not finite at the start. Try another start."


def explain_edge(
    program: Program, inputs: Inputs, x: np.ndarray, suspects: np.ndarray
) -> tuple[np.ndarray, str]:
    """Which of these parameters cannot go downhill from x, and the same for the point just beyond."""
    sizes = np.maximum(abs(x), abs(x - inputs.parameters.x))
    downhill = -np.sign(program.sums(inputs, x, "gradient")[1]) * np.where(sizes, sizes, 1)

    def beyond(moving: Any, share: float) -> np.ndarray:
        return np.where(np.isin(np.arange(x.size), moving), x + share * downhill, x)

    def fails(point: np.ndarray) -> bool:
        return not np.isfinite(np.hstack(program.sums(inputs, point, "gradient")[:2])).all()

    for share in _OVERSTEPS:
        blamed = np.array([j for j in suspects[:_MOST_TRIED] if fails(beyond(j, share))] or suspects)
        if fails(point := beyond(blamed, share)) and (fault := _find_fault(program, inputs, point)):
            return (
                blamed,
                f" Just beyond, {fault[0][0].lower()}{fault[0][1:]} is not finite{fault[1]}: {fault[2]}.",
            )
    return suspects, ""


def _find_fault(program: Program, inputs: Inputs, x: np.ndarray) -> tuple[str, str, str] | None:
    """What is not finite, where, and why."""
    problem, data = program.problem, inputs.data

    def fails(name: str, rows: tuple[int, ...]) -> bool:
        part = replace(inputs, data=replace(data, rows=rows))
        return not all(np.isfinite(v).all() for v in program.sums(part, x, name) if v is not None)

    names = [name for name in _SUBJECTS if name in ("value", "gradient") or len(x) <= 1000]
    name = next((name for name in names if program.kernels.offers(name) and fails(name, data.rows)), None)
    if name is None:
        return None

    def first_rows(term: int, count: int) -> tuple[int, ...]:
        return (*data.rows[:term], count, *[0] * (len(data.rows) - term - 1))

    # The kernels find the row: NumPy alone would blame rows, such as 0·log 0, that they get right.
    term = next(k for k, count in enumerate(data.rows) if fails(name, first_rows(k, count)))
    row = bisect_left(range(1, data.rows[term]), True, key=lambda count: fails(name, first_rows(term, count)))
    scope = take(scope_at(program.signature, inputs, x, term), slice(row, row + 1))
    where = f" in row {data.original_row(term, row)}" if data.rows[term] > 1 or data.reduced else ""
    where += f" of term {term}" if where and len(data.rows) > 1 else ""
    cause, order = None, 0 if name == "value" else 1 + (name == "hessian")
    for piece in problem.terms[term].row.pieces:
        for expr in (*piece.outputs, piece.value):
            with suppress(ModelError):
                cause = cause or _Trace(expr, scope, problem.params).cause(order)
    return _SUBJECTS[name], where, cause or "it overflows"


class _Trace:
    """The values of all the parts of an expression in one row."""

    def __init__(self, root: sp.Expr, scope: dict[str, np.ndarray], params: tuple[Any, ...]) -> None:
        self.scope, self.params = scope, params
        steps = steps_of(root)
        self.exprs, self.steps = list(steps), tuple(steps.values())
        self.values = Formula(self.steps, "", ()).trace(scope)

    def cause(self, order: int) -> str | None:
        """The innermost part at fault, for the value or for a derivative of this order."""
        k = len(self.steps) - 1
        if not self._is_finite(k):
            while worse := [part for part in self._live_parts(k) if not self._is_finite(part)]:
                k = worse[0]
            inner = self._inside_sum(k, order)
            return inner or f"{text_of(self.exprs[k])} is {self._shown(k)}{self._given(k)}"
        live = {k}
        for k in reversed(range(len(self.steps))):
            live.update(self._live_parts(k) if k in live else ())
        for k in sorted(live) if order else ():
            if inner := self._inside_sum(k, order):
                return inner
            if not self._is_finite(k) or not self._has_derivatives(k, order):
                return f"{text_of(self.exprs[k])} has no finite derivative{self._given(k)}"
        return None

    def _is_finite(self, k: int) -> bool:
        return bool(np.isfinite(self.values[k]).all())

    def _live_parts(self, k: int) -> tuple[int, ...]:
        parts = self.steps[k].arguments
        if self.steps[k].operation != "Piecewise":
            return parts
        return tuple(
            part for part, test in zip(parts[::2], parts[1::2], strict=True) if self.values[test].all()
        )[:1]

    def _inside_sum(self, k: int, order: int) -> str | None:
        if not isinstance(total := self.exprs[k], sp.Sum):
            return None
        *inner, (counter, _, _) = total.limits
        body = sp.Sum(total.function, *inner) if inner else total.function
        first, last = (self.values[part].item() for part in self.steps[k].arguments)
        turns = np.arange(first, last + 1)
        values = np.broadcast_to(self.steps[k].detail[1]({**self.scope, counter.name: turns}), turns.shape)
        for turn in turns[~np.isfinite(values)][:1] if not self._is_finite(k) else turns[:100]:
            scope = {**self.scope, counter.name: np.array([turn])}
            if found := _Trace(body, scope, self.params).cause(order):
                return f"{found}, at {counter} = {turn:.0f}"
        return None

    def _has_derivatives(self, k: int, order: int) -> bool:
        """Whether one function's own derivatives, in the arguments that hold parameters, are finite."""
        expr, parts = self.exprs[k], self.steps[k].arguments
        if not isinstance(expr, sp.Pow | sp.Function) or isinstance(expr, sp.Piecewise):
            return True
        slots = [arg if arg.is_number else sp.Symbol(f"u{n}") for n, arg in enumerate(expr.args)]
        scope = {str(slot): self.values[part] for slot, part in zip(slots, parts, strict=True)}
        function = expr.func(*slots)
        moving = [u for u, arg in zip(slots, expr.args, strict=True) if variables_in([arg]) & {*self.params}]
        with suppress(ModelError):  # SymPy lacks some derivatives, and writes others as 0/0.
            slopes = [reduce(real_derivative, [u] * n, function) for u in moving for n in range(1, order + 1)]
            if all(np.isfinite(formula_of(slope)(scope)).all() for slope in slopes):
                return True
        if any(map(np.iscomplexobj, scope.values())):
            return False
        own = {v.name: self.scope[v.name] for v in variables_in([expr])}
        if all(v.ndim == 1 and np.isrealobj(v) for v in own.values()):  # In place, as √(Dt) is flat at t = 0
            function, moving, scope = expr, [p for p in self.params if p.name in own], own
        return _kernels_are_finite(function, moving, scope, "hessian" if order == 2 else "gradient")

    def _shown(self, k: int) -> str:
        values = self.values[k].ravel()
        return f"{values[np.isfinite(values).argmin()]:.6g}".replace("nan", "NaN")

    def _given(self, k: int) -> str:
        """The arguments, and the variables in them."""
        direct = [part for part in self.steps[k].arguments if not self.exprs[part].is_number]
        inner = variables_in(self.exprs[part] for part in direct)
        named = [j for j, expr in enumerate(self.exprs) if expr in inner and not isinstance(expr, Let)]
        scalars = [j for j in dict.fromkeys(direct + named) if self.values[j].size == 1]
        facts = [f"{text_of(self.exprs[j])} = {self._shown(j)}" for j in scalars]
        return f", where {listed(facts, 6)}" if facts else ""


def _kernels_are_finite(
    function: sp.Expr, moving: list[Any], scope: dict[str, np.ndarray], name: str
) -> bool:
    model = Model(ObjectiveTerm(function, moving))
    for entry in zip(*map(np.ravel, np.broadcast_arrays(*scope.values())), strict=True):
        point = dict(zip(scope, entry, strict=True))
        inputs = check_inputs(model.signature, [point[u.name] for u in moving], point)
        evaluation = Evaluation(core.load(), model, inputs.parameters.layout)
        if not np.isfinite(evaluation.run(name, inputs.data, inputs.parameters.x)).all():
            return False
    return True
