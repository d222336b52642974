"""What the compiled core asks of Python."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..abi import Answer, Request
from ..machine import default_threads, require_memory
from ..signature import Kernels
from .time_limit import OutOfTime, building_until


@dataclass(frozen=True)
class Host:
    """A model's kernels, and what else the core cannot import, since an export has its own copy."""

    kernels: Kernels

    answer_type, request_type = Answer, Request
    default_threads = staticmethod(default_threads)

    def addresses(self, name: str, is_over: Callable[[], bool]) -> tuple[int, ...]:
        """Of a pass's kernels, or none if the solve ended while they were being built."""
        try:
            with building_until(is_over):
                return self.kernels.addresses(name)
        except OutOfTime:
            return ()

    @staticmethod
    def large_result(name: str, size: int) -> np.ndarray:
        require_memory(size, f"The {name} matrix", "products with it, such as hvp, or fewer parameters")
        return np.empty(size)
