"""Expressions as plain records that NumPy evaluates, for checking data without SymPy or a compiler.

Every value has the rows on its last axis, of length 1 if they all share it: a scalar is (rows,) and a
matrix is (m, n, rows).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

Scope = Mapping[str, np.ndarray]


class Step(NamedTuple):
    operation: str
    arguments: tuple[int, ...] = ()
    """Earlier steps."""
    detail: Any = None


@dataclass(frozen=True)
class Formula:
    steps: tuple[Step, ...]
    text: str
    """For messages only."""
    names: tuple[str, ...]
    """The variables and the counters that it reads from its scope."""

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
                    values.append(FUNCTIONS[operation](*given))
        return values


def _folded(function: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda *values: reduce(function, values)


def _special(name: str) -> Callable[..., np.ndarray]:
    def call(*values: np.ndarray) -> np.ndarray:
        from scipy import special

        return getattr(special, name)(*values)

    return call


def _reciprocal_of(function: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda value: 1 / function(value)


def _of_reciprocal(function: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda value: function(1 / value)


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


_SAME_IN_NUMPY = "exp log sin cos tan sinh cosh tanh sign floor conjugate expm1 log1p log2 log10 exp2 hypot"
_SAME_IN_SCIPY = "erf erfc erfcx erfi erfinv erfcinv gamma beta polygamma"

SCIPY_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: _special(name) for name in _SAME_IN_SCIPY.split()},
    **{f"bessel{kind}": _special(f"{kind}v") for kind in "jyik"},
    "loggamma": _special("gammaln"),
    "factorial": lambda value: _special("gamma")(value + 1),
    "binomial": _special("binom"),
}

FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **SCIPY_FUNCTIONS,
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{
        name: function
        for reciprocal, plain in [("sec", "cos"), ("csc", "sin"), ("cot", "tan")]
        for h in ("", "h")
        for name, function in [
            (reciprocal + h, _reciprocal_of(getattr(np, plain + h))),
            (f"a{reciprocal}{h}", _of_reciprocal(getattr(np, f"arc{plain}{h}"))),
        ]
    },
    "Add": _folded(np.add),
    "Mul": _folded(np.multiply),
    "Max": _folded(np.maximum),
    "Min": _folded(np.minimum),
    "And": _folded(np.logical_and),
    "Or": _folded(np.logical_or),
    "Xor": _folded(np.logical_xor),
    "Not": np.logical_not,
    "ITE": np.where,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    "KroneckerDelta": lambda i, j: 1.0 * (i == j),
    "Piecewise": lambda *pairs: np.select([test != 0 for test in pairs[1::2]], pairs[::2], np.nan),
    "Pow": np.power,
    "Abs": np.abs,
    "Mod": np.mod,
    "re": np.real,
    "im": np.imag,
    "arg": np.angle,
    "ceiling": np.ceil,
    "frac": lambda value: value - np.floor(value),
    "Heaviside": np.heaviside,
    "sinc": lambda value: np.sinc(value / np.pi),
    "sigmoid": lambda value: np.exp(-np.logaddexp(0, -value)),
    "softplus": lambda value: np.logaddexp(0, value),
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
"""By the name of SymPy's class."""


def _sum(scope: Scope, detail: tuple[str, Formula], first: np.ndarray, last: np.ndarray) -> np.ndarray:
    counter, body = detail
    total = np.zeros(1)
    for k in np.arange(first.min(), last.max() + 1):
        total = total + np.where((first <= k) & (k <= last), body({**scope, counter: np.array([k])}), 0)
    return total


_STRUCTURES: dict[str, Callable[..., np.ndarray]] = {
    "number": lambda scope, value: np.array([value]),
    "variable": lambda scope, name: scope[name],
    "matrix": lambda scope, shape, *entries: np.stack(np.broadcast_arrays(*entries)).reshape(*shape, -1),
    "apply": lambda scope, detail, matrix: detail[1]({**scope, detail[0]: matrix}),
    "sum": _sum,
}
