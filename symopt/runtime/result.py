"""What a solve returns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from .arrays import ByName
from .parameters import Layout


class Result:
    """The answer of a solve, why it stopped, and its uncertainty."""

    def __init__(self, source: Any, outcome: Any) -> None:
        self._source = source
        self._outcome = outcome

    value = property(lambda self: self._outcome.value, doc="f at the answer.")
    converged = property(lambda self: self._outcome.converged)
    status = property(lambda self: self._outcome.status)
    message = property(lambda self: self._outcome.message)
    method = property(lambda self: self._outcome.method)
    iterations = property(lambda self: self._outcome.iterations)
    evaluations = property(lambda self: self._outcome.evaluations)
    trace = property(lambda self: self._outcome.trace)

    @property
    def x(self) -> np.ndarray:
        """The parameters as one flat vector."""
        return np.array(self._outcome.x)

    @property
    def params(self) -> ByName:
        return self._layout.unflatten(self._outcome.x)

    def __getitem__(self, parameter: Any) -> Any:
        return self.params[parameter]

    @property
    def at_bound(self) -> tuple[str, ...]:
        return tuple(map(self._layout.label, self._outcome.at_bound))

    @property
    def undetermined(self) -> tuple[str, ...]:
        return tuple(map(self._layout.label, self._outcome.undetermined))

    @cached_property
    def _layout(self) -> Layout:
        return self._outcome.inputs.parameters.layout
