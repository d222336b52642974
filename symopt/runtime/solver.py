"""Solving with compiled kernels and the compiled core. Nothing here needs the model's formulas."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ConvergenceError, DataError, ModelError
from .arrays import is_dask, listed
from .evaluation import Evaluation
from .gate import Inputs, Layout, check_inputs, check_parameters, pick_data
from .host import Host
from .observer import Observer, State
from .options import check_eta, check_max_iter, check_max_time, check_threads, check_tol
from .outcome import Outcome, ShortcutOutcome
from .parameters import check_bounds
from .plan import Plan, Recipe, choose, make_plan, require_enough_terms
from .rereading import with_own_data
from .result import Result
from .signature import Kernels
from .status import CONVERGED, MESSAGES, NOT_FINITE
from .stochastic import StochasticOutcome, StochasticRun
from .streaming import take_step
from .training import StochasticRecipe
from .uncertainty import default_matrices

if TYPE_CHECKING:
    from .batch.result import BatchResult

LAYOUTS_KEPT = 8
LARGEST_IDLE = 2**20
"""A workspace is kept for the next solve if its metric has at most this many entries."""


class CompiledSolver:
    """Minimises one problem by one method. Threads may share it."""

    def __init__(
        self,
        kernels: Kernels,
        core: Callable[[], ModuleType],
        recipes: Mapping[str, Recipe],
        stochastic: StochasticRecipe | None = None,
    ) -> None:
        """Given several recipes, it chooses among them as "auto" does. `core` loads the core.

        With `stochastic`, that is the method, and the recipes serve only to judge its answers.
        """
        self.stochastic = stochastic
        self.kernels, self.signature = kernels, kernels.signature
        self._core, self._recipes = core, recipes
        self._plans: dict[Layout, tuple[Plan, list[Any]]] = {}
        self._evaluations: dict[tuple[Layout, bool], Evaluation] = {}
        self._covariance_passes = default_matrices(self.signature)
        self._shortcut: Any = None
        self._shortcut_plan: Plan

    def solve(
        self,
        start: Any,
        data: Any = None,
        *,
        bounds: Any = None,
        fixed: Any = (),
        missing: str = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        callback: Callable[[State], Any] | None = None,
        trace: bool = False,
        progress: bool | None = None,
        strict: bool = True,
    ) -> Result:
        """Minimise f from `start`. Unless `strict` is false, a solve that does not converge raises.

        `bounds` maps parameters to (low, high), with None for open. `fixed` lists parameters held at their
        start. `missing="omit"` drops rows with NaN. `callback` gets a `State` after each iteration, and
        stops the solve by returning True.
        """
        if self._shortcut and missing == "raise" and max_time is callback is None and not (trace or progress):
            attempt = self._shortcut.attempt(
                start,
                data,
                bounds,
                fixed,
                -1.0 if tol is None else check_tol(tol),
                -1 if max_iter is None else check_max_iter(max_iter),
                0 if threads is None else check_threads(threads),
            )
            if attempt:
                outcome = ShortcutOutcome(attempt, self._shortcut_plan, self.signature)
                if attempt[0].status == CONVERGED:
                    return Result(self, outcome)
                return self._conclude(outcome, strict)
        if "dask" in sys.modules and any(map(is_dask, pick_data(self.signature, data))):
            if self.stochastic:
                raise DataError(
                    f"{self.stochastic.name} shuffles rows in memory, so it cannot solve on Dask arrays. "
                    "Pass their blocks to step one by one, or use a batch method."
                )
            from .cluster.rows import check_chunks

            parameters = check_parameters(self.signature, start, bounds, fixed)
            inputs = Inputs(
                parameters, check_chunks(self, parameters.layout, data, missing, check_threads(threads))
            )
        else:
            inputs = check_inputs(self.signature, start, data, bounds=bounds, fixed=fixed, missing=missing)
        return self.run(
            inputs,
            tol=tol,
            max_iter=max_iter,
            max_time=max_time,
            threads=threads,
            callback=callback,
            trace=trace,
            progress=progress,
            strict=strict,
        )

    def solve_many(
        self,
        start: Any,
        data: Any = None,
        *,
        bounds: Any = None,
        fixed: Any = (),
        missing: str = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        strict: bool = True,
    ) -> BatchResult:
        """Independent fits. Data has shape (batch…, rows, *own shape); starts and bounds may have (batch…).

        A fit that fails gets NaN parameters, and one warning counts them. With `strict=False` it keeps its
        last state instead. `max_time` is for the whole batch.
        """
        if self.stochastic:
            raise ModelError(
                f"solve_many needs a batch method, and {self.stochastic.name} is stochastic. "
                'Use method="auto", or call solve for each fit.'
            )
        from .batch.inputs import check_batch
        from .batch.solving import Limits, solve_many

        limits = Limits(
            check_tol(tol), check_max_iter(max_iter), check_max_time(max_time), check_threads(threads)
        )
        batch = check_batch(self.signature, start, data, bounds, fixed, missing)
        return solve_many(self, batch, limits, progress, strict)

    def run(
        self,
        inputs: Inputs,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        callback: Callable[[State], Any] | None = None,
        trace: bool = False,
        progress: bool | None = None,
        strict: bool = True,
    ) -> Result:
        """`solve` on inputs that have passed the gate."""
        limits = check_tol(tol), check_max_iter(max_iter), check_max_time(max_time), check_threads(threads)
        if callback is not None and not callable(callback):
            raise DataError(f"callback must be a function of the state, not a {type(callback).__name__}.")
        if self.stochastic:
            self._require_slopes(inputs)
            run = StochasticRun(self, self.stochastic, inputs)
            return self._conclude(run.solve(limits, callback, trace, progress), strict)
        layout = inputs.parameters.layout
        plan = self.plan(layout)
        self._require_applicable(plan, inputs)
        if not hasattr(inputs.data, "run_pass"):
            self.kernels.prepare(plan.passes)
        with (
            self._workspace(layout) as workspace,
            _bar(plan.recipe.name) if progress else nullcontext() as bar,
        ):
            observer = Observer(layout, callback, trace, bar) if callback or trace or progress else None
            answer = workspace.solve(inputs, *limits, observer)
        self._open_shortcut(plan)
        return self._conclude(
            Outcome(answer, plan.recipe.name, inputs, observer and observer.trace()), strict
        )

    def step(self, state: Any, data: Any = None, eta: float | None = None) -> State:
        """One bare textbook step from a start or an earlier `State`.

        A given `eta` is used as it is. None means the method's own rate or line search, or else 1.
        """
        rate, earlier = check_eta(eta), state if isinstance(state, State) else None
        if self._shortcut:
            plan = self._shortcut_plan
            if not earlier or earlier.layout == plan.layout:
                start = earlier.x if earlier else state
                stepped = self._shortcut.attempt_step(start, data, _memory(earlier, plan), rate)
                if stepped and stepped[0] != NOT_FINITE:
                    return _next_state(earlier, plan, *stepped[1:])
        inputs = check_inputs(self.signature, earlier.params if earlier else state, data)
        if self.stochastic:
            self._require_slopes(inputs)
            return take_step(self, self.stochastic, inputs, earlier, rate)
        plan = self.plan(inputs.parameters.layout)
        self._require_applicable(plan, inputs)
        self.kernels.prepare(plan.step_passes)
        with self._workspace(plan.layout) as workspace:
            status, x, memory = workspace.step(inputs, _memory(earlier, plan), rate)
        if status == NOT_FINITE:
            raise DataError(self.explain_non_finite(inputs))
        self._open_shortcut(plan)
        return _next_state(earlier, plan, x, memory)

    def examine(self, inputs: Inputs, tol: float, threads: int) -> Outcome:
        """A solve of no iterations, which tells whether the start is a minimum."""
        plan = self.plan(inputs.parameters.layout)
        self.kernels.prepare(plan.passes)
        with self._workspace(plan.layout) as workspace:
            return Outcome(workspace.solve(inputs, tol, 0, np.inf, threads, None), plan.recipe.name, inputs)

    def evaluation(self, layout: Layout, blocks: bool = False) -> Evaluation:
        """Single passes for parameters of this layout."""
        evaluation = self._evaluations.get((layout, blocks))
        if evaluation is None:
            evaluation = Evaluation(self._core(), self.kernels, layout, blocks=blocks)
            _remember(self._evaluations, (layout, blocks), evaluation)
        return evaluation

    def evaluate(self, inputs: Inputs, x: Any, name: str, *, blocks: bool = False) -> tuple[float, Any, Any]:
        """f, g and the metric of a pass, on checked inputs."""
        evaluation = self.evaluation(inputs.parameters.layout, blocks)
        return evaluation.sums(name, inputs.data, np.ascontiguousarray(x, float))

    def factor(self, inputs: Inputs, x: Any) -> np.ndarray | None:
        """The triangle R whose RᵀR is the natural metric, if the model has whitened rows."""
        if not self.kernels.offers("whitened"):
            return None
        return self.evaluation(inputs.parameters.layout).factor(inputs.data, np.ascontiguousarray(x, float))

    def rows(self, inputs: Inputs, x: Any, name: str) -> np.ndarray:
        """The "residuals" or their "jacobian", on checked inputs."""
        x = np.ascontiguousarray(x, float)
        rows = self.evaluation(inputs.parameters.layout).run(name, inputs.data, x)
        return rows.reshape(-1, x.size) if name == "jacobian" else rows

    def plan(self, layout: Layout) -> Plan:
        """How parameters of this layout are solved for."""
        return self._planned(layout)[0]

    def explain_non_finite(self, inputs: Inputs) -> str:
        return MESSAGES["not_finite"]

    def _planned(self, layout: Layout) -> tuple[Plan, list[Any]]:
        """The plan, and its idle workspaces."""
        planned = self._plans.get(layout)
        if planned is None:
            name = choose(self.kernels, layout) if len(self._recipes) > 1 else next(iter(self._recipes))
            planned = make_plan(self.kernels, self._recipes[name], layout), []
            _remember(self._plans, layout, planned)
        return planned

    @contextmanager
    def _workspace(self, layout: Layout) -> Iterator[Any]:
        plan, idle = self._planned(layout)
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self._core().Workspace(Host(self.kernels), plan)
        yield workspace
        if layout.size * (plan.structure.width if plan.stores_metric else 8) <= LARGEST_IDLE:
            idle.append(workspace)

    def _require_slopes(self, inputs: Inputs) -> None:
        signature, given = self.signature, inputs.parameters
        if stuck := [k for k in signature.jumps if not given.fixed[given.layout.span(k)].all()]:
            names = listed(signature.params[k].name for k in stuck)
            raise ModelError(
                f"f depends on {names} only through a jump, so no gradient can move it. Smooth the jump, "
                "as with so.sigmoid((x - c)/width), or list the parameter in fixed= and scan its values."
            )

    def _require_applicable(self, plan: Plan, inputs: Inputs) -> None:
        signature, given = self.signature, inputs.parameters
        self._require_slopes(inputs)
        if plan.recipe.metric == "outer_product":
            terms = sum(n * term.pieces for n, term in zip(inputs.data.rows, signature.terms, strict=True))
            require_enough_terms(plan.recipe, terms, int((~given.fixed).sum()))

    def _open_shortcut(self, plan: Plan) -> None:
        if self._shortcut is not None:
            return
        signature = self.signature
        scalars = not any(v.shape or v.rank or v.is_complex for v in signature.params + signature.data)
        checked_elsewhere = (
            signature.jumps
            or plan.recipe.metric == "outer_product"
            or any("nonzero" in v.assumptions and v.low < 0 < v.high for v in signature.params)
        )
        if signature.plain and scalars and not checked_elsewhere:
            self._shortcut_plan = plan
            self._shortcut = self._core().Shortcut(
                Host(self.kernels), plan, *check_bounds(signature, plan.layout, None)
            )
        else:
            self._shortcut = False

    def _conclude(self, outcome: Outcome | StochasticOutcome, strict: bool) -> Result:
        if outcome.status == "not_finite":
            explainer = getattr(outcome.inputs.data, "explain_non_finite", self.explain_non_finite)
            raise DataError(explainer(outcome.inputs))
        if outcome.converged and self._covariance_passes not in ((), (outcome.information_kind,)):
            # Error bars need further passes. A copy of small data is far cheaper than making them now.
            outcome.inputs = with_own_data(self.signature, outcome.inputs)
        result = Result(self, outcome)
        if strict and not outcome.converged and outcome.status != "finished":
            raise ConvergenceError(f"{outcome.method} did not converge. {outcome.message}", result)
        return result


def _memory(earlier: State | None, plan: Plan) -> Any:
    """Another method's memory means nothing to this one."""
    return earlier.memory if earlier and earlier.method == plan.recipe else None


def _next_state(earlier: State | None, plan: Plan, x: np.ndarray, memory: Any) -> State:
    return State(x, plan.layout, earlier.iteration + 1 if earlier else 1, None, memory, plan.recipe)


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    if len(memory) >= LAYOUTS_KEPT:
        memory.clear()
    memory[key] = value


def _bar(name: str) -> Any:
    from tqdm.auto import tqdm

    return tqdm(desc=name)
