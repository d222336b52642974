"""A user's own loss, and its metric, which is checked before anything is compiled."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import sympy as sp

from ...errors import ModelError
from ...expressions.formulas import expressions_of, map_formula
from ...expressions.intermediates import Let, lets_in, replace_through_lets, subexpressions
from ...expressions.symbols import variables_in
from ..pieces import Piece, Row, new_slots
from ..symbolic import Calculus, readable
from .base import PredictionLoss

_SAMPLES = 48


@dataclass(frozen=True)
class Loss(PredictionLoss):
    """Any loss `L`, in which the prediction stands for the symbols `outputs`.

    `metric` is M_Y in those symbols. The default is the Hessian of `L` in them.
    """

    L: Any
    outputs: Any
    metric: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.metric, sp.MatrixExpr):
            object.__setattr__(self, "metric", self.metric.as_explicit())
        elif np.ndim(rows := np.array(self.metric, dtype=object)) == 2:
            object.__setattr__(self, "metric", list(rows.flat))
        super().__post_init__()
        outputs = expressions_of(self.outputs)
        plain = all(isinstance(o, sp.Symbol) and not isinstance(o, Let) for o in outputs)
        if not plain or len(set(outputs)) < len(outputs):
            raise ModelError(f"The outputs of Loss must be distinct symbols, not {self.outputs}.")
        if isinstance(self.L, tuple) or self.L.is_Matrix:
            raise ModelError("The L of Loss must be one scalar expression.")
        if variables_in([self.L]).isdisjoint(outputs):
            raise ModelError(f"The L of Loss does not use its outputs, {self.outputs}.")
        if self.metric is not None and len(expressions_of(self.metric)) != len(outputs) ** 2:
            raise ModelError(f"The metric of Loss must be a {len(outputs)}×{len(outputs)} matrix.")

    def mapped(self, rewrite: Callable[[Any], Any]) -> Self:
        # The outputs are local names, which may be those of parameters or data outside.
        hidden = {
            output: sp.Dummy(output.name, **output.assumptions0) for output in expressions_of(self.outputs)
        }
        formulas = {"L": self.L, "outputs": self.outputs, "metric": self.metric}

        def each(change: Callable[[Any], Any]) -> dict[str, Any]:
            return {name: map_formula(formula, change) for name, formula in formulas.items()}

        formulas = each(lambda expr: rewrite(replace_through_lets(expr, hidden)))
        if variables_in(e for formula in formulas.values() for e in expressions_of(formula)).isdisjoint(
            hidden
        ):
            formulas = each(lambda expr: replace_through_lets(expr, {v: k for k, v in hidden.items()}))
        return replace(self, **formulas)

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        if not isinstance(prediction, tuple) and prediction.is_Matrix:
            prediction = tuple(prediction.as_explicit())
        predicted, names = expressions_of(prediction), expressions_of(self.outputs)
        if len(predicted) != len(names):
            raise ModelError(
                f"The prediction has {len(predicted)} entries, but Loss has {len(names)} outputs."
            )
        if held := variables_in([self.L, *expressions_of(self.metric)]).intersection(params) - set(names):
            raise ModelError(
                f"The loss holds the parameter {', '.join(sorted(param.name for param in held))}. "
                "Make it an entry of the prediction with an output of its own, or add an Objective."
            )
        piece = _piece(predicted, names, self.L, expressions_of(self.metric))
        return Row((piece,), "expected", predicted)


def _piece(
    predicted: Sequence[sp.Expr], names: Sequence[sp.Symbol], loss: sp.Expr, metric: Sequence[sp.Expr]
) -> Piece:
    slots = new_slots(len(names))
    (loss,) = readable(sp.Matrix([loss]))
    if metric:
        matrix = readable(sp.ImmutableMatrix(len(names), len(names), metric))
        if not matrix.is_symmetric():
            raise ModelError("The metric of Loss must be symmetric.")
        if flaw := _flaw(loss, matrix, names):
            raise ModelError(f"The metric of Loss {flaw}. It must be positive semidefinite.")
    else:
        calculus = Calculus(names)
        matrix = readable(sp.ImmutableMatrix(calculus.jacobian(calculus.jacobian([loss]))))
        if flaw := _flaw(loss, matrix, names):
            raise ModelError(
                f"The Hessian of the loss in its outputs {flaw}, so it cannot serve as the metric. "
                "Give Loss a metric=, such as the Fisher matrix or the identity."
            )
    loss, matrix = replace_through_lets(sp.Tuple(loss, matrix), dict(zip(names, slots, strict=True)))
    return Piece(tuple(predicted), slots, loss, matrix)


def _flaw(loss: sp.Expr, matrix: sp.ImmutableMatrix, names: Sequence[sp.Symbol]) -> str | None:
    """Look for a sign of trouble at points where the loss is real.

    Data symbols are drawn from (0, 1), which suits counts, weights and proportions alike; outputs
    range more widely.
    """
    if matrix.is_zero_matrix:
        return "vanishes"
    if any(isinstance(part, sp.core.function.AppliedUndef) for part in subexpressions([loss])):
        return None
    exprs = [loss, *matrix, *(inner.definition for inner in lets_in([loss, *matrix]))]
    symbols = sorted({s for expr in exprs for s in expr.free_symbols if not isinstance(s, Let)}, key=str)
    generator = random.Random(0)
    for sample in range(_SAMPLES):
        point = {symbol: sp.Float(generator.random()) for symbol in symbols}
        for name in names:
            sign = 1 if name.is_nonnegative else generator.choice((-1, 1))
            point[name] = sp.Float(sign * generator.random() * 10 ** (sample % 3))
        values = replace_through_lets(sp.Tuple(loss, *matrix), point)
        if not all(value.is_number and value.evalf().is_real for value in values):
            continue
        numbers = np.array(values[1:], dtype=float).reshape(matrix.shape)
        if not np.isfinite(numbers).all():
            continue
        eigenvalues = np.linalg.eigvalsh(numbers)
        if eigenvalues[0] < -1e-9 * abs(eigenvalues).max():
            where = ", ".join(f"{symbol} = {float(value):.3g}" for symbol, value in point.items())
            return f"is not positive semidefinite at {where}"
    return None
