"""A problem and a method, compiled."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .codegen import core, stochastic
from .methods import Method, Metric, Stochastic, as_method
from .model import Model
from .runtime.gate import Inputs
from .runtime.parameters import layout_of
from .runtime.plan import Recipe
from .runtime.solver import CompiledSolver
from .runtime.training import StochasticRecipe

if TYPE_CHECKING:
    from .problems import Problem

AUTO_CHOICES = ("lm", "newton", "lbfgs")


class Solver(CompiledSolver):
    """Minimises `problem` by `method`. Code is generated and compiled when it is first needed."""

    def __init__(self, problem: Problem, method: str | Method = "auto") -> None:
        automatic = isinstance(method, str) and method == "auto"
        choices = [as_method(choice) for choice in (AUTO_CHOICES if automatic else [method])]
        self.problem, self.method = problem, "auto" if automatic else choices[0]
        if not automatic and choices[0].metric == "natural" and not isinstance(choices[0], Stochastic):
            problem.require_prediction(f'the method "{choices[0].name}"', '"newton" or "bfgs"')
        self.model = Model(problem, metric=method) if isinstance(method, Metric) else problem.model
        training = None
        if isinstance(choices[0], Stochastic):
            training = StochasticRecipe(choices[0].name, choices[0].options(), stochastic.load)
            choices = [as_method(choice) for choice in AUTO_CHOICES]
        self.recipes = {choice.name: _recipe(choice) for choice in choices}
        super().__init__(self.model, core.load, self.recipes, training)

    @property
    def source(self) -> str:
        """One Cython module: the model's kernels, and the core with this method alone."""
        signature = self.signature
        if self.stochastic:
            kernels = self.model.source(self.stochastic.passes(signature))
            return stochastic.source([self.stochastic.name], after=kernels + "\n\n")
        plan = self.plan(layout_of(signature, [(1,) * v.rank or v.shape for v in signature.params]))
        return self.model.source(plan.passes) + "\n\n" + core.source([plan.recipe.template], alone=False)

    def export(self, directory: str | PathLike[str], name: str) -> Path:
        """Write into `directory` a pip-installable package `name` that needs neither SymPy nor symopt."""
        from .export import export

        return export(self, directory, name)

    def explain_non_finite(self, inputs: Inputs) -> str:
        from .inference.diagnosis import explain_non_finite

        return explain_non_finite(self.problem, inputs, inputs.parameters.x)

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self.problem, self.method)

    def __repr__(self) -> str:
        return f"Solver({self.problem!r}, {self.method!r})"


def _recipe(method: Method) -> Recipe:
    return Recipe(method.name, method.template, method.metric, tuple(method.options().values()))
