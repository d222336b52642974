"""A method's state between steps, and the trace of a solve."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..inputs.containers import ByName
from ..inputs.parameters import Layout


@dataclass(frozen=True, eq=False)
class State:
    """Where a method stands, as `step` returns it and as a callback sees it."""

    x: np.ndarray
    layout: Layout = field(repr=False)
    iteration: int = 0
    value: float | None = None
    """f at x, for a callback."""
    memory: Any = field(default=None, repr=False)
    """What the method carries from one step to the next."""
    method: str | None = field(default=None, repr=False)
    """Whose memory that is."""

    @property
    def params(self) -> ByName:
        return self.layout.unflatten(self.x)

    def __getitem__(self, parameter: Any) -> Any:
        return self.params[parameter]


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for the start, and one for each iteration."""

    x: np.ndarray
    value: np.ndarray
    gradient_norm: np.ndarray
    time: np.ndarray
    """Seconds since the solve began."""

    def __len__(self) -> int:
        return len(self.value)
