"""NumPy's functions other than ufuncs, on traced values. Each takes the tape, then NumPy's arguments."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from .tape import Tape, TraceError
from .traced import (
    ARRAY_FUNCTIONS,
    MOST_PARTS,
    ONE_ROW,
    Traced,
    choose,
    combine,
    contents_of,
    lift,
    overwrite,
)


def _elementwise(name: str) -> Callable[..., Traced]:
    return lambda tape, *operands: combine(tape, name, *operands)


def _of_shape(function: Any, tape: Tape, value: Traced, *args: Any, **options: Any) -> Any:
    """A function that reads only its argument's shape."""
    return function(np.broadcast_to(0.0, value.shape), *args, **options)


def _rearranging(function: Any, tape: Tape, value: Traced, *args: Any, **options: Any) -> Traced:
    return value.rearranged(lambda array: function(array, *args, **options))


def _joining(function: Any, tape: Tape, parts: Any, *args: Any, **options: Any) -> Traced:
    """Each part is spread over the whole result, and each entry then picks its own part."""
    parts = [lift(tape, part) for part in parts]
    choices = function([np.full(part.shape, k) for k, part in enumerate(parts)], *args, **options)
    places = function([np.arange(part.size).reshape(part.shape) for part in parts], *args, **options)

    def spread(number: int, array: np.ndarray) -> np.ndarray:
        return array.ravel()[np.where(choices == number, places, 0)] if array.size else np.ones(choices.shape)

    return choose(tape, choices, [part.rearranged(partial(spread, k)) for k, part in enumerate(parts)])


def _append(tape: Tape, first: Any, second: Any, axis: int | None = None) -> Traced:
    return _joining(np.concatenate, tape, [first, second], axis)


def _where(tape: Tape, condition: Any, *branches: Any) -> Traced:
    if len(branches) != 2:
        raise TraceError("np.where picks rows by a parameter. Give it both branches: np.where(mask, a, b).")
    return combine(tape, "where", condition, *branches)


def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = combine(tape, "where", condition, choice, default)
    return default


def _piecewise(tape: Tape, x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Traced:
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    pieces = [piece(x, *args, **options) if callable(piece) else piece for piece in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return _select(tape, conditions[::-1], pieces[::-1], default)  # The last true condition wins.


def _clip(
    tape: Tape, value: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Any:
    for name, limit in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        if limit is not None:
            value = combine(tape, name, value, limit)
    return value


def _sum(tape: Tape, value: Traced, axis: int | None = None) -> Traced:
    """A sum over a short axis of components, such as peaks, written out."""
    if axis is None or value.ndim < 2 or value.shape[axis] > MOST_PARTS:
        raise TraceError(f"a sum over rows depends on a parameter. {ONE_ROW}")
    return reduce(operator.add, _rearranging(np.moveaxis, tape, value, axis, 0))


def _as_factor(value: Any) -> Any:
    """An array of parameters stays one of objects, so that each can be taken out as it is."""
    value = contents_of(value)
    return value if isinstance(value, Traced) else np.asarray(value)


def _dot(tape: Tape, left: Any, right: Any) -> Traced:
    """A product of a matrix and a vector, written out along their short common axis."""
    left, right = _as_factor(left), _as_factor(right)
    if not (left.ndim and right.ndim):
        return combine(tape, "multiply", left, right)
    if {left.ndim, right.ndim} != {1, 2} or len(right) > MOST_PARTS:
        raise TraceError(f"np.dot or @ is traced only for a matrix and a short vector. {ONE_ROW}")
    return reduce(operator.add, (combine(tape, "multiply", a, b) for a, b in zip(left.T, right, strict=True)))


def _outer(tape: Tape, left: Any, right: Any) -> Traced:
    return lift(tape, left).reshape(-1, 1) * lift(tape, right).ravel()


def _polyval(tape: Tape, coefficients: Any, x: Any) -> Any:
    return reduce(lambda total, c: total * x + c, coefficients, np.zeros(np.shape(x)))


def _copy_to(tape: Tape, target: Any, value: Any, casting: str = "same_kind") -> None:
    """How np.full_like fills its result."""
    overwrite(target, lift(tape, value))
    if isinstance(target, np.ndarray) and target.dtype.kind == "f":
        target.fill(np.nan)  # So that a use which the tape does not see cannot pass unnoticed.


ARRAY_FUNCTIONS.update(
    {
        np.append: _append,
        np.clip: _clip,
        np.copy: lambda tape, value: value.copy(),
        np.copyto: _copy_to,
        np.dot: _dot,
        np.full_like: lambda tape, value, fill: np.ones(value.shape) * fill,
        np.matmul: _dot,
        np.outer: _outer,
        np.piecewise: _piecewise,
        np.polyval: _polyval,
        np.select: _select,
        np.sum: _sum,
        np.where: _where,
    }
)
for _function in (np.real, np.imag, np.angle, np.sinc, np.i0):
    ARRAY_FUNCTIONS[_function] = _elementwise(_function.__name__)
for _name in ("shape", "ndim", "size", "zeros_like", "ones_like", "empty_like"):
    ARRAY_FUNCTIONS[getattr(np, _name)] = partial(_of_shape, getattr(np, _name))
for _name in ("ravel", "reshape", "transpose", "squeeze", "moveaxis", "broadcast_to", "atleast_1d", "flip"):
    ARRAY_FUNCTIONS[getattr(np, _name)] = partial(_rearranging, getattr(np, _name))
for _name in ("concatenate", "hstack", "vstack", "stack", "column_stack"):
    ARRAY_FUNCTIONS[getattr(np, _name)] = partial(_joining, getattr(np, _name))
