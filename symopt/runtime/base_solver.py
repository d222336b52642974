"""Solving with compiled kernels and the compiled core. Nothing here needs the model's formulas."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from ..errors import ConvergenceError, DataError, ModelError
from .abi import Limits
from .compiled.program import Program
from .engines.single import solve_one, step_one, step_quickly
from .inputs.entries import check_entries
from .inputs.libraries import is_dask
from .inputs.options import check_eta, check_limits
from .inputs.parameters import check_parameters
from .inputs.validation import Inputs, check_inputs, pick_data
from .results.base_result import BaseResult
from .results.outcome import Outcome
from .results.state import State
from .results.uncertainty import default_matrices
from .status import CONVERGED
lazy from .engines.cluster.rows import check_chunks
lazy from .engines.epochs import solve_in_epochs
lazy from .engines.many import solve_many
lazy from .engines.streaming import take_step
lazy from .inputs.batch_inputs import check_batch
lazy from .results.batch_result import BatchResult


class BaseSolver[R: BaseResult]:
    """Minimises one problem by one method. Threads may share it."""

    def __init__(self, program: Program, result_type: type[R]) -> None:
        self._program, self._result_type = program, result_type
        self._covariance_passes = default_matrices(program.signature)

    def solve(
        self,
        start: Any,
        data: Any = None,
        *,
        bounds: Any = None,
        fixed: Any = (),
        missing: Literal["raise", "omit"] = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        callback: Callable[[State], Any] | None = None,
        trace: bool = False,
        progress: bool | None = None,
        strict: bool = True,
    ) -> R:
        """Minimise f from `start`. Unless `strict` is false, a solve that does not converge raises.

        `bounds` maps parameters to (low, high), with None for open. `fixed` lists parameters held at their
        start. `missing="omit"` drops rows with NaN. `callback` gets a `State` after each iteration, and
        stops the solve by returning True.
        """
        program = self._program
        defaults = tol is max_iter is max_time is threads is None
        limits = None if defaults else check_limits(tol, max_iter, max_time, threads)
        quick = missing == "raise" and max_time is callback is None and not (trace or progress)
        shortcut = quick and program.shortcut
        if shortcut and (found := shortcut.attempt(start, data, bounds, fixed, limits)):
            answer, request = found
            outcome = Outcome(program, request.plan.recipe.name, answer, request)
            is_done = answer.status == CONVERGED
            return self._result_type(outcome) if is_done else self._conclude(outcome, strict)
        if "dask" in sys.modules and any(map(is_dask, pick_data(program.signature, data))):
            parameters = check_parameters(program.signature, start, bounds, fixed)
            chunks = check_chunks(program, parameters, data, missing, limits)
            inputs = Inputs(parameters, chunks, check_entries(program.signature, start, data, bounds, fixed))
        else:
            inputs = check_inputs(program.signature, start, data, bounds=bounds, fixed=fixed, missing=missing)
        if callback is not None and not callable(callback):
            raise DataError(f"callback must be a function of the state, not a {type(callback).__name__}.")
        program.require_applicable(inputs.parameters, inputs.data.rows)
        if program.stochastic:
            outcome = solve_in_epochs(program, inputs, limits or Limits(), callback, trace, progress)
        else:
            outcome = solve_one(program, inputs, limits, callback, trace, progress)
        return self._conclude(outcome, strict)

    def solve_many(
        self,
        start: Any,
        data: Any = None,
        *,
        bounds: Any = None,
        fixed: Any = (),
        missing: Literal["raise", "omit"] = "raise",
        tol: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        strict: bool = True,
    ) -> BatchResult[R]:
        """Independent fits. Data has shape (batch…, rows, *own shape); starts and bounds may have (batch…).

        A fit that fails gets NaN parameters, and one warning counts them. With `strict=False` it keeps its
        last state instead. `max_time` is for the whole batch.
        """
        if stochastic := self._program.stochastic:
            raise ModelError(
                f"solve_many needs a batch method, and {stochastic.name} is stochastic. "
                'Use method="auto", or call solve for each fit.'
            )
        limits = check_limits(tol, max_iter, max_time, threads)
        batch = check_batch(self._program.signature, start, data, bounds, fixed, missing)
        return solve_many(self._program, self._result_type, batch, limits, progress, strict)

    def step(self, state: Any, data: Any = None, eta: float | None = None) -> State:
        """One bare textbook step from a start or an earlier `State`.

        A given `eta` is used as it is. None means the method's own rate or line search, or else 1.
        """
        program, rate, earlier = self._program, check_eta(eta), state if isinstance(state, State) else None
        if stepped := step_quickly(program, state, data, rate):
            return stepped
        inputs = check_inputs(program.signature, earlier.params if earlier else state, data)
        program.require_applicable(inputs.parameters, inputs.data.rows)
        found = (take_step if program.stochastic else step_one)(program, inputs, earlier, rate)
        if isinstance(found, Outcome):
            raise self._failure(found)
        return found

    def _conclude(self, outcome: Outcome, strict: bool) -> R:
        if outcome.status == "not_finite":
            inputs = outcome.inputs
            explainer: Any = inputs.data if inputs.data.is_remote else self._program
            raise DataError(explainer.explain_non_finite(inputs))
        if outcome.converged and self._covariance_passes not in ((), (outcome.answer.metric,)):
            outcome.copy_small_data()  # Error bars need further passes. This is far cheaper than making them.
        if strict and outcome.status not in ("converged", "finished"):
            raise self._failure(outcome)
        return self._result_type(outcome)

    def _failure(self, outcome: Outcome) -> ConvergenceError:
        return ConvergenceError(
            f"{outcome.method} did not converge. {outcome.message}", self._result_type(outcome)
        )
