"""`xdata` and the arrays made from it, which notice when they meet a parameter.

A stand-in cannot see all that is done with it. In `y[mask] = a * x[mask]` or `x @ np.array(p)`, only the
array of numbers is asked.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .traced import Traced, contents_of, lift


def _forwarded(name: str) -> Any:
    return lambda self, *args, **options: watch(getattr(self.contents, name)(*args, **options))


class Watched(np.ndarray):
    @cached_property
    def contents(self) -> Any:
        """The plain array, until a traced value is written into it; from then on, that value."""
        return self.view(np.ndarray)

    copy, astype, ravel, flatten, reshape = map(_forwarded, ("copy", "astype", "ravel", "flatten", "reshape"))

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def __getitem__(self, index: Any) -> Any:
        return watch(self._meeting(index)[_unwatch(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self._meeting(index, value)
        target[_unwatch(index)] = _unwatch(value)
        if isinstance(target, Traced):
            self.contents = target

    def _meeting(self, *others: Any) -> Any:
        """The contents, traced if one of the others is."""
        traced = _first_traced(others)
        return self.contents if traced is None else lift(traced.tape, self)

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul and (traced := _first_traced(operands)) is not None:
            return traced.__array_ufunc__(ufunc, method, *operands, **options)
        outputs = options.get("out")
        options = {name: _unwatch(value) for name, value in options.items()}
        result = getattr(ufunc, method)(*map(_as_operand, operands), **options)
        if outputs is None or len(outputs) > 1:
            return watch(result)
        if isinstance(result, Traced) and isinstance(outputs[0], Watched):
            outputs[0].contents = result
        return result if isinstance(result, Traced) else outputs[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        traced = _first_traced([*args, *options.values()])
        if traced is None:
            return watch(super().__array_function__(function, types, args, options))
        if function is not np.copyto:  # That one writes into its argument.
            args = _unwatch(args)
        return traced.__array_function__(function, types, args, options)


def watch(value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype.kind != "f":
        return value
    watched = value.view(Watched)
    watched.contents = value
    return watched


def _unwatch(value: Any) -> Any:
    return type(value)(map(_unwatch, value)) if type(value) in (list, tuple) else contents_of(value)


def _first_traced(value: Any) -> Traced | None:
    value = contents_of(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = value.ravel().tolist()
    if isinstance(value, list | tuple):
        return next((found for found in map(_first_traced, value) if found is not None), None)
    return value if isinstance(value, Traced) else None


def _as_operand(value: Any) -> Any:
    """An array of parameters is traced whole, or NumPy would loop over the rows."""
    if isinstance(value, Watched):
        return value.contents
    traced = _first_traced(value)
    return value if traced is None else lift(traced.tape, value)
