"""What the compiled core asks of Python."""

from dataclasses import dataclass

import numpy as np

from ..abi import Answer, Request
from ..machine import default_threads, require_memory
from ..signature import Kernels


@dataclass(frozen=True)
class Host:
    """A model's kernels, and what else the core cannot import, since an export has its own copy."""

    kernels: Kernels

    answer_type, request_type = Answer, Request
    default_threads = staticmethod(default_threads)

    @staticmethod
    def large_result(name: str, size: int) -> np.ndarray:
        require_memory(size, f"The {name} matrix", "products with it, such as hvp, or fewer parameters")
        return np.empty(size)
