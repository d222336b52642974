"""The metric of a user's own loss, checked before anything is compiled."""

import random
from collections.abc import Sequence

import numpy as np
import sympy as sp

from .errors import ModelError
from .intermediates import expand_lets
from .pieces import Piece, new_slots

_SAMPLES = 48


def custom_piece(
    predicted: Sequence[sp.Expr], names: Sequence[sp.Symbol], loss: sp.Expr, metric: Sequence[sp.Expr]
) -> Piece:
    slots = new_slots(len(names))
    loss = expand_lets(loss)
    if metric:
        matrix = sp.ImmutableMatrix(len(names), len(names), [expand_lets(entry) for entry in metric])
        if not matrix.is_symmetric():
            raise ModelError("The metric of Loss must be symmetric.")
        if flaw := _flaw(loss, matrix, names):
            raise ModelError(f"The metric of Loss {flaw}. It must be positive semidefinite.")
    else:
        real = {symbol: sp.Dummy(real=True) for symbol in loss.free_symbols if not symbol.is_real}
        matrix = sp.ImmutableMatrix(sp.hessian(loss.xreplace(real), [real.get(n, n) for n in names]))
        matrix = matrix.replace(sp.DiracDelta, lambda *args: 0).xreplace({v: k for k, v in real.items()})
        if flaw := _flaw(loss, matrix, names):
            raise ModelError(
                f"The Hessian of the loss in its outputs {flaw}, so it cannot serve as the metric. "
                "Give Loss a metric=, such as the Fisher matrix or the identity."
            )
    to_slots = dict(zip(names, slots, strict=True))
    return Piece(tuple(predicted), slots, loss.xreplace(to_slots), matrix.xreplace(to_slots))


def _flaw(loss: sp.Expr, matrix: sp.ImmutableMatrix, names: Sequence[sp.Symbol]) -> str | None:
    """Look for a sign of trouble at points where the loss is real.

    Data symbols are drawn from (0, 1), which suits counts, weights and proportions alike; outputs
    range more widely.
    """
    if matrix.is_zero_matrix:
        return "vanishes"
    if loss.atoms(sp.core.function.AppliedUndef):
        return None
    symbols = sorted(loss.free_symbols | matrix.free_symbols, key=str)
    generator = random.Random(0)
    for sample in range(_SAMPLES):
        point = {symbol: sp.Float(generator.random()) for symbol in symbols}
        for name in names:
            sign = 1 if name.is_nonnegative else generator.choice((-1, 1))
            point[name] = sp.Float(sign * generator.random() * 10 ** (sample % 3))
        values = [loss.xreplace(point), *matrix.xreplace(point)]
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
