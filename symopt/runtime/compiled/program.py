"""A model's kernels, joined to the solver core and to the methods that may run them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ...errors import ModelError
from ..abi import Limits
from ..inputs.containers import listed
from ..inputs.parameters import Layout, Parameters, check_bounds
from ..inputs.validation import Inputs
from ..signature import Kernels, Signature
from ..status import MESSAGES
from .evaluation import Evaluation
from .host import Host
from .plan import Plan, choose
from .recipes import Recipe, StochasticRecipe
from .time_limit import build_within

LAYOUTS_KEPT = 8
LARGEST_IDLE = 2**20
"""A workspace is kept for the next solve if its metric has at most this many entries."""


@dataclass(eq=False)
class Origin:
    """What a result knows of its solver, even after pickling."""

    signature: Signature
    core: Callable[[], ModuleType]  # Loads the solver core.
    problem: Any = None  # None in an export, which leaves the formulas behind.

    def detached(self) -> Origin:
        return Origin(self.signature, self.core, self.problem)


class Program(Origin):
    """Threads may share it. Subclasses pickle, so that it can be sent to workers."""

    def __init__(
        self,
        kernels: Kernels,
        recipes: Mapping[str, Recipe],
        stochastic: StochasticRecipe | None,
        core: Callable[[], ModuleType],
        stochastic_core: Callable[[], ModuleType],
    ) -> None:
        """Among several recipes it chooses as "auto" does. With `stochastic`, they only judge its answers."""
        super().__init__(kernels.signature, core)
        self.kernels, self.recipes = kernels, recipes
        self.stochastic, self.stochastic_core = stochastic, stochastic_core
        self.shortcut: Any = None
        """The core's `Shortcut` once a solve has run, or False if the problem has none."""
        self._plans: dict[Layout, tuple[Plan, list[Any]]] = {}
        self._evaluations: dict[tuple[Layout, bool], Evaluation] = {}

    def automatic(self) -> Program:
        """The same model by the method "auto"."""
        raise NotImplementedError

    def explain_non_finite(self, inputs: Inputs) -> str:
        return MESSAGES["not_finite"]

    def explain_edge(self, inputs: Inputs, x: np.ndarray, suspects: np.ndarray) -> tuple[np.ndarray, str]:
        """Those of these parameters that are at the domain's edge, and a sentence on what fails beyond it."""
        return suspects, ""

    def plan(self, layout: Layout) -> Plan:
        """How parameters of this layout are solved for."""
        return self._planned(layout)[0]

    def _planned(self, layout: Layout) -> tuple[Plan, list[Any]]:
        """The plan, and its idle workspaces."""
        planned = self._plans.get(layout)
        if planned is None:
            name = choose(self.kernels, layout) if len(self.recipes) > 1 else next(iter(self.recipes))
            planned = Plan(self.kernels, self.recipes[name], layout, self.recipes.get("lbfgs")), []
            _remember(self._plans, layout, planned)
        return planned

    def build(self, passes: Sequence[str], limits: Limits) -> Limits:
        """Load the core and these passes. Gives the limits that are left, or raises OutOfTime."""

        def load() -> None:
            self.kernels.prepare(passes)
            self.core()
            if self.stochastic:
                self.stochastic_core()

        return build_within(limits, load)

    @contextmanager
    def workspace(self, layout: Layout) -> Iterator[Any]:
        plan, idle = self._planned(layout)
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self.core().Workspace(Host(self.kernels), plan)
        yield workspace
        if layout.size * (plan.stored_width or 8) <= LARGEST_IDLE:
            idle.append(workspace)

    def open_shortcut(self, plan: Plan) -> None:
        if self.shortcut is not None:
            return
        signature = self.signature
        scalars = not any(v.shape or v.rank or v.is_complex for v in signature.params + signature.data)
        needs_python = (
            signature.jumps
            or plan.recipe.spare_terms is not None
            or any("nonzero" in v.assumptions and v.low < 0 < v.high for v in signature.params)
        )
        self.shortcut = (signature.plain and scalars and not needs_python) and self.core().Shortcut(
            Host(self.kernels), plan, *check_bounds(signature, plan.layout, None)
        )

    def require_applicable(self, given: Parameters, rows: Sequence[int]) -> None:
        signature = self.signature
        if stuck := [k for k in signature.jumps if not given.fixed[given.layout.span(k)].all()]:
            names = listed(signature.params[k].name for k in stuck)
            raise ModelError(
                f"f depends on {names} only through a jump, so no gradient can move it. Smooth the jump, "
                "as with so.sigmoid((x - c)/width), or list the parameter in fixed= and scan its values."
            )
        if self.stochastic or (recipe := self.plan(given.layout).recipe).spare_terms is None:
            return
        terms = sum(n * term.pieces for n, term in zip(rows, signature.terms, strict=True))
        if terms < (needed := (free := int((~given.fixed).sum())) + recipe.spare_terms):
            raise ModelError(
                f"{recipe.name} needs at least {needed} terms for {free} parameters, or its matrix is "
                f'singular, but f has {terms}. Use "newton" or "bfgs".'
            )

    def evaluation(self, layout: Layout, blocks: bool = False) -> Evaluation:
        """Single passes for parameters of this layout."""
        evaluation = self._evaluations.get((layout, blocks))
        if evaluation is None:
            evaluation = Evaluation(self.core(), self.kernels, layout, blocks=blocks)
            _remember(self._evaluations, (layout, blocks), evaluation)
        return evaluation

    def sums(self, inputs: Inputs, x: Any, name: str, *, blocks: bool = False) -> tuple[float, Any, Any]:
        """f, g and the metric of a pass."""
        evaluation = self.evaluation(inputs.parameters.layout, blocks)
        return evaluation.sums(name, inputs.data, np.ascontiguousarray(x, float))

    def value(self, inputs: Inputs, x: np.ndarray) -> float:
        """f, by a pass that solving has already built."""
        plan = self.plan(inputs.parameters.layout)
        evaluation = self.evaluation(plan.layout, blocks=plan.blocks.width < plan.layout.size)
        return float(evaluation.run(plan.method_pass, inputs.data, x)[0])


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    if len(memory) >= LAYOUTS_KEPT:
        memory.clear()
    memory[key] = value
