"""An input with one value for each fit, left as the user gave it until a chunk of it is needed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .containers import as_doubles, as_numbers
from .labels import Axis


@dataclass(frozen=True)
class Stack:
    """An array whose leading axes broadcast against the batch, and whose last `inner` belong to one fit."""

    what: str
    array: Any
    inner: int
    axes: tuple[Axis, ...] = ()
    """The labels that it came with, until they have been checked."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.array.shape[: self.array.ndim - self.inner]

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return self.array.shape[self.array.ndim - self.inner :]

    @property
    def shared(self) -> bool:
        """Whether it has no batch axes, so that a fault in it is no one fit's."""
        return self.array.ndim == self.inner

    def take(self, shape: tuple[int, ...], fits: range) -> np.ndarray:
        """The values of some fits of a batch, along a first axis that has length 1 if all share them."""
        array, own = self.array, self.batch_shape
        if math.prod(own) == 1:
            part = array.reshape(1, *self.inner_shape)
        elif len(fits) == 1:  # Plain indices, which a Dask array takes too
            index = np.unravel_index(fits.start, shape)[len(shape) - len(own) :]
            part = array[tuple(int(i) if n > 1 else 0 for i, n in zip(index, own, strict=True))][None]
        elif own == shape and self._flattens_in_place():
            part = array.reshape(-1, *self.inner_shape)[fits.start : fits.stop]
        else:
            indices = np.unravel_index(np.arange(fits.start, fits.stop), shape)[len(shape) - len(own) :]
            part = array[tuple(index if n > 1 else 0 for index, n in zip(indices, own, strict=True))]
        return as_numbers(part, self.what)

    def flat(self, shape: tuple[int, ...], fits: range) -> np.ndarray:
        """The same as doubles, with each fit's values in one row."""
        values = as_doubles(self.take(shape, fits), self.what)
        return values.reshape(len(values), -1)

    def _flattens_in_place(self) -> bool:
        axes = [(n, stride) for n, stride in zip(self.batch_shape, self.array.strides, strict=False) if n > 1]
        return all(outer == n * stride for (_, outer), (n, stride) in zip(axes, axes[1:], strict=False))
