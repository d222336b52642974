"""Expressions as plain records that NumPy evaluates, for checking data without SymPy or a compiler.

Every value has the rows on its last axis, of length 1 if they all share it: a scalar is (rows,) and a
matrix is (m, n, rows).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

type Scope = Mapping[str, np.ndarray]

_TERMS_AT_ONCE = 4096


class Step(NamedTuple):
    operation: str
    arguments: tuple[int, ...] = ()  # Earlier steps.
    detail: Any = None


class Callee(NamedTuple):
    """A function of NumPy ("np") or of scipy.special ("special")."""

    library: str
    name: str
    part: int | None = None  # Which of its results is wanted, if it has several.


@dataclass(frozen=True)
class Formula:
    steps: tuple[Step, ...]
    text: str  # For messages only.
    names: tuple[str, ...]  # The variables and the counters that it reads from its scope.

    def __call__(self, scope: Scope) -> np.ndarray:
        return self.trace(scope)[-1]

    def trace(self, scope: Scope) -> list[np.ndarray]:
        """The value of every step."""
        values: list[np.ndarray] = []
        with np.errstate(all="ignore"):
            for operation, arguments, detail in self.steps:
                given = [values[k] for k in arguments]
                if operation in _STRUCTURES:
                    values.append(_STRUCTURES[operation](scope, detail, *given))
                else:
                    values.append(OPERATORS[operation](*given))
        return values


def _folded(function: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda *values: reduce(function, values)


def _product(*factors: np.ndarray) -> np.ndarray:
    def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ik...,kj...->ij...", left, right) if left.ndim == right.ndim == 3 else left * right

    return reduce(times, factors)


def _element(array: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    # Subscripts have checks of their own; clipping keeps a bad one from being reported as something else.
    inside = [
        np.clip(np.nan_to_num(i), 0, n - 1).astype(int) for i, n in zip(indices, array.shape, strict=False)
    ]
    return array[(*inside, np.arange(array.shape[-1]))]


OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Add": _folded(np.add),
    "Mul": _folded(np.multiply),
    "And": _folded(np.logical_and),
    "Or": _folded(np.logical_or),
    "Not": np.logical_not,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    "Piecewise": lambda *pairs: np.select([test != 0 for test in pairs[1::2]], pairs[::2], np.nan),
    "Pow": np.power,
    "conjugate": np.conjugate,
    "re": np.real,
    "im": np.imag,
    "arg": np.angle,
    "UnevaluatedExpr": lambda value: value,
    "MatAdd": _folded(np.add),
    "MatMul": _product,
    "HadamardProduct": _folded(np.multiply),
    "Transpose": lambda matrix: matrix.swapaxes(0, 1),
    "Softmax": lambda logits: np.exp(logits - np.logaddexp.reduce(logits, axis=0)),
    "Dot": lambda left, right: (left * right).sum(axis=(0, 1)),
    "Entry": lambda column: column[:, 0],
    "Indexed": _element,
    "MatrixElement": _element,
}
"""By the name of SymPy's class. Functions are "call" and "inline" steps, made from their records."""


def _sum(scope: Scope, detail: tuple[str, Formula], first: np.ndarray, last: np.ndarray) -> np.ndarray:
    counter, body = detail
    total = np.zeros(1)
    # For a single row, the terms take the rows' axis, or a long Sum would be as many turns of this loop.
    is_one_row = all(v.shape[-1] == 1 for v in (first, last, *(scope[n] for n in body.names if n != counter)))
    step = _TERMS_AT_ONCE if is_one_row else 1
    for start in np.arange(first.min(), last.max() + 1, step):
        k = start + np.arange(min(step, last.max() + 1 - start))
        terms = np.where((first <= k) & (k <= last), body({**scope, counter: k}), 0)
        total = total + (terms.sum(axis=-1, keepdims=True) if is_one_row else terms)
    return total


def _call(scope: Scope, detail: Callee, *values: np.ndarray) -> np.ndarray:
    function = getattr(special if detail.library == "special" else np, detail.name)
    if len(values) > getattr(function, "nin", len(values)):  # As Max takes any number of arguments
        return reduce(function, values)
    return function(*values) if detail.part is None else function(*values)[detail.part]


def _inline(scope: Scope, detail: tuple[tuple[str, ...], Formula], *values: np.ndarray) -> np.ndarray:
    names, body = detail
    return body(dict(zip(names, values, strict=True)))


_STRUCTURES: dict[str, Callable[..., np.ndarray]] = {
    "number": lambda scope, value: np.array([value]),
    "variable": lambda scope, name: scope[name],
    "matrix": lambda scope, shape, *entries: np.stack(np.broadcast_arrays(*entries)).reshape(*shape, -1),
    "apply": lambda scope, detail, matrix: detail[1]({**scope, detail[0]: matrix}),
    "sum": _sum,
    "call": _call,
    "inline": _inline,
}
