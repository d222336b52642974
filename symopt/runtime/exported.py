"""The solver of an exported package, whose kernels were all compiled at installation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from ..errors import ModelError
from .abi import PASSES
from .base_solver import BaseSolver
from .compiled.program import Program
from .results.base_result import BaseResult
from .signature import Signature


@dataclass(frozen=True, eq=False)
class ExportedKernels:
    signature: Signature
    compiled: Mapping[str, tuple[int, ...]]
    offered: tuple[str, ...]
    """What the model offered, so that a solve makes the choices that it made before the export."""

    def prepare(self, passes: Iterable[str]) -> None:
        for name in passes:
            if name not in self.compiled:
                raise ModelError(
                    f"This needs {PASSES[name].purpose}, which the exported solver does not compute."
                )

    def offers(self, name: str) -> bool:
        return name in self.offered

    def addresses(self, name: str) -> tuple[int, ...]:
        self.prepare([name])
        return self.compiled[name]


class ExportedProgram(Program):
    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, ("_PROGRAM",)


class ExportedSolver(BaseSolver[BaseResult]):
    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program, BaseResult)

    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, ("solver",)


def _installed(name: str) -> Any:
    return getattr(import_module("..", __package__), name)


load_core, load_stochastic_core = partial(_installed, "_core"), partial(_installed, "_stochastic")
