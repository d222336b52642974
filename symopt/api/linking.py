"""A problem and a method, linked into the program that the engines run."""

from typing import Any

import numpy as np

from ..codegen import core
from ..codegen.model import Model
from ..methods import BY_NAME, Method, Metric, Stochastic, as_method
from ..methods.batch import BatchMethod
from ..runtime.compiled.plan import AUTO_CHOICES, Plan
from ..runtime.compiled.program import Program
from ..runtime.inputs.parameters import layout_of
from ..runtime.inputs.validation import Inputs
from .compilable import Compilable
lazy from ..inference.diagnosis import explain_edge, explain_non_finite


class LinkedProgram(Program):
    def __init__(self, problem: Compilable, method: str | Method = "auto") -> None:
        chosen = None if isinstance(method, str) and method == "auto" else as_method(method)
        self.method: str | Method = chosen or "auto"
        if isinstance(chosen, BatchMethod) and chosen.metric == "natural":
            problem.require_prediction(f'the method "{chosen.name}"', '"newton" or "bfgs"')
        self.model = Model(problem, metric=chosen) if isinstance(chosen, Metric) else problem.model
        batch = [chosen] if isinstance(chosen, BatchMethod) else [BY_NAME[name]() for name in AUTO_CHOICES]
        recipes = {choice.name: choice.recipe() for choice in batch}
        stochastic = chosen.recipe() if isinstance(chosen, Stochastic) else None
        super().__init__(self.model, recipes, stochastic, core.load, core.load_stochastic)
        self.problem = problem

    def automatic(self) -> LinkedProgram:
        return self if self.method == "auto" else LinkedProgram(self.problem)

    def explain_non_finite(self, inputs: Inputs) -> str:
        return explain_non_finite(self.automatic(), inputs, inputs.parameters.x)

    def explain_edge(self, inputs: Inputs, x: np.ndarray, suspects: np.ndarray) -> tuple[np.ndarray, str]:
        return (
            (suspects, "") if inputs.data.is_remote else explain_edge(self.automatic(), inputs, x, suspects)
        )

    def typical_plan(self) -> Plan:
        """With one entry in each table of parameters."""
        return self.plan(layout_of(self.signature, [(1,) * v.rank or v.shape for v in self.signature.params]))

    def __reduce__(self) -> tuple[Any, ...]:
        return LinkedProgram, (self.problem, self.method)
