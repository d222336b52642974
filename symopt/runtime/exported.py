"""The solver of an exported package, whose kernels were all compiled at installation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ..errors import ModelError
from .signature import PASSES, Signature
from .solver import CompiledSolver


@dataclass(frozen=True, eq=False)
class ExportedKernels:
    signature: Signature
    compiled: Mapping[str, tuple[int, ...]]
    offered: tuple[str, ...]
    """What the model offered, so that a solve makes the choices that it made before the export."""

    def prepare(self, passes: Iterable[str]) -> None:
        for name in passes:
            if name not in self.compiled:
                raise ModelError(f"This needs {PASSES[name]}, which the exported solver does not compute.")

    def offers(self, name: str) -> bool:
        return name in self.offered

    def addresses(self, name: str) -> tuple[int, ...]:
        self.prepare([name])
        return self.compiled[name]


class ExportedSolver(CompiledSolver):
    def __reduce__(self) -> tuple[Any, ...]:
        return _installed_solver, ()


def _installed_solver() -> ExportedSolver:
    return import_module("..", __package__).solver
