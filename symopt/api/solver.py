"""A problem and a method, compiled."""

from os import PathLike
from pathlib import Path
from typing import Any

from ..codegen import core
from ..methods import Method
from ..runtime.base_solver import BaseSolver
from .compilable import Compilable
from .linking import LinkedProgram
from .result import Result
lazy from .export import export


class Solver(BaseSolver[Result]):
    """Minimises `problem` by `method`. Code is generated and compiled when it is first needed."""

    _program: LinkedProgram

    def __init__(self, problem: Compilable, method: str | Method = "auto") -> None:
        super().__init__(LinkedProgram(problem, method), Result)
        self.problem, self.method = problem, self._program.method

    @property
    def source(self) -> str:
        """One Cython module: the model's kernels, and the core with this method alone."""
        model, recipe = self._program.model, self._program.stochastic
        if recipe:
            kernels = model.source(recipe.passes(model.signature))
            return core.stochastic_source([recipe.template], after=kernels)
        plan = self._program.typical_plan()
        return core.source(
            [recipe.template for recipe in (plan.recipe, plan.opening) if recipe],
            after=model.source(plan.passes),
        )

    def export(self, directory: str | PathLike[str], name: str) -> Path:
        """Write into `directory` a pip-installable package `name` that needs neither SymPy nor symopt."""
        return export(self._program, directory, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self.problem, self.method)

    def __repr__(self) -> str:
        return f"Solver({self.problem!r}, {self.method!r})"
