"""What the compiled core asks of Python."""

import os
from dataclasses import dataclass

import numpy as np

from .signature import Kernels
from .structure import require_memory


def default_threads() -> int:
    """The CPUs that this process may use, or fewer if OMP_NUM_THREADS says so."""
    available = os.process_cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(available, int(asked)) if asked.isdecimal() and int(asked) else available


@dataclass(frozen=True)
class Host:
    """A model's kernels, and LAPACK for matrices too large for the core's own loops. All work in place."""

    kernels: Kernels

    default_threads = staticmethod(default_threads)

    @staticmethod
    def large_result(name: str, size: int) -> np.ndarray:
        require_memory(size, f"The {name} matrix", "products with it, such as hvp, or fewer parameters")
        return np.empty(size)

    @staticmethod
    def diagonalise(matrix: np.ndarray, values: np.ndarray, vectors: np.ndarray, n: int) -> None:
        values[:], columns = np.linalg.eigh(np.nan_to_num(matrix.reshape(n, n), posinf=1e150, neginf=-1e150))
        vectors[:] = columns.T.ravel()

    @staticmethod
    def orthogonalise(rows: np.ndarray, n: int) -> None:
        """Turn [R z] into [ΣVᵀ Uᵀz]."""
        rows = rows.reshape(n, n + 1)
        left, singular, right = np.linalg.svd(rows[:, :n])
        rows[:, :n], rows[:, n] = singular[:, None] * right, rows[:, n] @ left

    @staticmethod
    def cholesky(upper: np.ndarray, n: int) -> bool:
        """Whether the matrix is clearly positive definite. If not, it is left as it was."""
        try:
            root = np.linalg.cholesky(upper.reshape(n, n).T).T
        except np.linalg.LinAlgError:
            return False
        if not root.diagonal().min() > 1e-6:
            return False
        upper[:] = root.ravel()
        return True
