"""The stand-in for a number or an array that depends on the parameters."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ..runtime.inputs.containers import magnitudes
from ..runtime.inputs.rounding import check_rounding
from .operations import OPERATIONS
from .tape import WHOLE_ARRAYS, Tape, TraceError

MOST_PARTS = 64
"""How many different formulas one array may join."""

ONE_ROW = (
    "Each row must be computed from its own data alone. Normalise by a formula or by a parameter; "
    "sums and means of the data alone are fine."
)

_PLAIN = (int, complex, np.generic, list, tuple, type(None))
_OPERAND = "An array that meets a parameter in the function"

ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The NumPy functions other than plain ufuncs, as `array_functions` writes them."""


def _unary(name: str) -> Any:
    return lambda self: Traced(self.tape, self.tape.record(name, self.position), self.shape)


def _binary(name: str) -> Any:
    return lambda self, other: combine(self.tape, name, self, other)


def _arithmetic(name: str) -> tuple[Any, Any, Any]:
    """An operator, its reflection and its in-place form."""

    def in_place(self: Traced, other: Any) -> Traced:
        result = combine(self.tape, name, self, other)
        return overwrite(self, result) if self.shape else result

    return _binary(name), lambda self, other: combine(self.tape, name, other, self), in_place


def _as_method(function: Any) -> Any:
    return lambda self, *args, **options: function(self, *args, **options)


class Traced:
    __slots__ = ("position", "shape", "tape")
    __pandas_priority__ = 5000  # A Series then leaves its operators to this class.
    __hash__ = None  # type: ignore[assignment]
    dtype = np.dtype(float)

    def __init__(self, tape: Tape, position: int, shape: tuple[int, ...] = ()) -> None:
        self.tape, self.position, self.shape = tape, position, shape

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")
    conj = conjugate = _unary("conjugate")
    __matmul__, __rmatmul__ = _as_method(np.matmul), lambda self, other: np.matmul(other, self)
    clip, sum, dot = map(_as_method, (np.clip, np.sum, np.dot))
    ravel, flatten, squeeze = map(_as_method, (np.ravel, np.ravel, np.squeeze))
    values = property(_unary("positive"))  # It may stand for a Series.
    real, imag, T = property(_unary("real")), property(_unary("imag")), property(np.transpose)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Traced:
        name = ufunc.__name__
        if ufunc in ARRAY_FUNCTIONS and not options:
            return ARRAY_FUNCTIONS[ufunc](self.tape, *operands)
        if method != "__call__" or ufunc.signature:
            raise TraceError(f"{name}.{method}".removesuffix(".__call__") + f" mixes rows. {ONE_ROW}")
        if name not in OPERATIONS:
            raise TraceError(f"{name} of a parameter is not supported. Write it with other functions.")
        result = combine(self.tape, name, *operands)
        if not options:
            return result
        if options.keys() - {"out", "where"} or "out" not in options:
            raise TraceError(f"{name} is given {', '.join(options)}. Leave that out, or use np.where.")
        (target,) = options["out"]
        if "where" in options:
            result = combine(self.tape, "where", options["where"], result, target)
        return overwrite(target, result)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in ARRAY_FUNCTIONS:
            self._refuse(f"{function.__module__}.{function.__name__}")
        return ARRAY_FUNCTIONS[function](self.tape, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in OPERATIONS:  # How a ufunc acts on each entry of an array of objects.
            return lambda *others: combine(self.tape, name, self, *others)
        if callable(getattr(np.ndarray, name, None)) and not name.startswith("_"):
            self._refuse(f"The method {name}")
        raise AttributeError(f"a traced value has no attribute {name!r}")

    def _refuse(self, what: str) -> NoReturn:
        raise TraceError(
            f"{what} is applied to a value that depends on a parameter. Use operators, ufuncs and np.where. "
            + ONE_ROW
        )

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "a Python `if`, `and`, `or`, `min` or `max` tests a value that depends on a parameter. Write "
            "np.where(condition, a, b), `&`, `|`, np.minimum or np.maximum, or limit it with bounds=."
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "a value that depends on a parameter is turned into a plain number, as by float() or the math "
            "module. Leave float() out, and use NumPy's or scipy.special's functions: np.exp for math.exp."
        )

    __int__ = __complex__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """Opaque to NumPy, so that np.sum of a list of curves adds them."""
        if dtype is not None and np.dtype(dtype).kind != "O":
            raise TraceError(
                "a value that depends on a parameter is stored in an array of numbers, as by y[mask] = ... "
                "or dtype=float. Make y with np.zeros_like(x), or write np.where(mask, a, b); give no dtype."
            )
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        if len(self) > MOST_PARTS:
            raise TraceError(f"it loops over the rows of a value that depends on a parameter. {ONE_ROW}")
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        _refuse_traced(index)
        return self.rearranged(lambda array: array[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tape.assignments += 1
        if self.tape.assignments > MOST_PARTS:
            raise TraceError(f"it assigns to over {MOST_PARTS} parts of an array in turn. {WHOLE_ARRAYS}")
        value = lift(self.tape, value)
        if isinstance(index, Traced) and not value.shape:
            chosen = index
        else:
            _refuse_traced(index)
            source = np.full(self.shape, -1)
            source[index] = np.arange(value.size).reshape(value.shape)
            if not value.size:
                return
            chosen = lift(self.tape, source >= 0)
            value = value.rearranged(lambda array: array.ravel()[source])
        overwrite(self, combine(self.tape, "where", chosen, value, self))

    def __repr__(self) -> str:
        return f"<traced value of shape {self.shape}>"

    def __format__(self, specification: str) -> str:
        return repr(self)

    def copy(self) -> Traced:
        return Traced(self.tape, self.position, self.shape)

    def astype(self, dtype: Any) -> Traced:
        if np.dtype(dtype) != float:
            raise TraceError(f"a value is converted to {np.dtype(dtype)}. Keep to float, or use np.floor.")
        return combine(self.tape, "positive", self)

    def reshape(self, *shape: Any) -> Traced:
        return self.rearranged(lambda array: array.reshape(*shape))

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Traced:
        def moved(array: np.ndarray) -> np.ndarray:
            return move(np.broadcast_to(array, self.shape))

        shape = np.shape(moved(np.zeros((), bool)))
        return Traced(self.tape, self.tape.rearranged(self.position, moved), shape)


def _refuse_traced(index: Any) -> None:
    if any(isinstance(part, Traced) for part in (index if isinstance(index, tuple) else (index,))):
        raise TraceError("which rows are picked depends on a parameter. Write np.where(mask, a, b).")


def combine(tape: Tape, name: str, *operands: Any) -> Traced:
    """An operation on each entry, with NumPy's broadcasting."""
    positions = []
    shape: tuple[int, ...] = ()
    for operand in operands:
        value = operand if type(operand) is Traced and operand.tape is tape else lift(tape, operand)
        positions.append(value.position)
        if value.shape and value.shape != shape:
            shape = np.broadcast_shapes(shape, value.shape) if shape else value.shape
    return Traced(tape, tape.record(name, *positions), shape)


def overwrite(target: Any, value: Traced) -> Traced:
    """Write into an array in place. A plain one cannot hold the value, so the tape remembers it instead."""
    shape = np.broadcast_shapes(target.shape, value.shape)
    if shape != target.shape:
        raise ValueError(f"an output of shape {target.shape} cannot hold a result of shape {shape}")
    tape = value.tape
    tape.was_written = True
    result = contents_of(target)
    if not isinstance(result, Traced):
        _, result = tape.overwritten.setdefault(id(result), (result, Traced(tape, value.position, shape)))
        if hasattr(target, "contents"):
            target.contents = result
    result.position = value.position
    return result


def contents_of(value: Any) -> Any:
    """What a `Watched` array stands for, or any other value as it is."""
    return getattr(value, "contents", value) if isinstance(value, np.ndarray) else value


def lift(tape: Tape, value: Any) -> Traced:
    """Any operand as a traced value."""
    if type(value) in (float, int, np.float64):
        return Traced(tape, tape.constant(float(value)))
    value = contents_of(value)
    if isinstance(value, Traced):
        if value.tape is not tape:
            raise TraceError("it keeps a value from an earlier call. Compute it anew in each call.")
        return value
    if id(value) in tape.overwritten:
        return tape.overwritten[id(value)][1]
    if type(value) is np.ndarray and value.ndim and value.dtype.kind == "f":
        return Traced(tape, tape.capture(value), value.shape)
    tape.met_container |= not isinstance(value, _PLAIN) and type(value) is not np.ndarray
    array = np.asarray(value.magnitude if hasattr(type(value), "magnitude") else value)
    if array.dtype.kind == "O" and any(isinstance(entry, Traced) for entry in array.flat):
        return _lift_objects(tape, array)
    if array.dtype.kind == "O" and isinstance(value, _PLAIN) and any(entry is None for entry in array.flat):
        raise TraceError("it gives None where a number is needed. Is a `return` missing?")
    array = magnitudes(value, _OPERAND)
    check_rounding({_OPERAND: array})
    if array.dtype.kind == "c":
        unit = Traced(tape, tape.record("imaginary_unit"))
        return unit * array.imag + array.real
    if array.ndim or array.dtype == bool:
        return Traced(tape, tape.capture(array), array.shape)
    return Traced(tape, tape.constant(float(array)))


def _lift_objects(tape: Tape, array: np.ndarray) -> Traced:
    """An array of parameters, such as np.array(p)[group]."""
    if not array.ndim:
        return lift(tape, array.item())
    _, firsts, choices = np.unique(
        [id(entry) for entry in array.flat], return_index=True, return_inverse=True
    )
    parts = [lift(tape, array.flat[first]) for first in np.sort(firsts)[: MOST_PARTS + 1]]
    if any(part.shape for part in parts):
        raise TraceError(f"it makes an array of arrays. Use np.stack or np.concatenate. {WHOLE_ARRAYS}")
    return choose(tape, firsts.argsort().argsort()[choices].reshape(array.shape), parts)


def choose(tape: Tape, choices: np.ndarray, parts: Sequence[Traced]) -> Traced:
    """At each entry, the part that `choices` names."""
    if len(parts) > MOST_PARTS:
        raise TraceError(f"it builds an array from over {MOST_PARTS} separate values. {WHOLE_ARRAYS}")
    result = Traced(tape, parts[-1].position, choices.shape)
    for number, part in enumerate(parts[:-1]):
        result = combine(tape, "where", choices == number, part, result)
    return result
