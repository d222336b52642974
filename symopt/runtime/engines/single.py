"""One fit by a batch method, and its bare steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import DataError
from ..abi import Answer, Limits
from ..compiled.plan import Plan
from ..compiled.program import Program
from ..compiled.time_limit import WHILE_COMPILING, OutOfTime
from ..inputs.validation import Inputs
from ..results.outcome import Outcome
from ..results.state import State
from ..status import MAX_TIME
from .observer import Observer
from .progress import Progress


def solve_one(
    program: Program,
    inputs: Inputs,
    limits: Limits | None = None,
    callback: Callable[[State], Any] | None = None,
    trace: bool = False,
    progress: bool | None = None,
) -> Outcome:
    plan = program.plan(inputs.parameters.layout)
    try:
        left = program.build(() if inputs.data.is_remote else plan.passes, limits or Limits())
    except OutOfTime:
        return unstarted(program, plan.recipe.name, inputs)
    with program.workspace(plan.layout) as workspace, Progress(bool(progress), desc=plan.recipe.name) as bar:
        observer = Observer(plan.layout, callback, trace, bar) if callback or trace or progress else None
        answer = workspace.solve(inputs, left, observer)
    if answer.status == MAX_TIME and answer.value == math.inf:  # The first pass was cut short.
        answer = answer._replace(value=math.nan, metric=None, matrix=None)
    if limits and answer.status == MAX_TIME:
        answer = answer._replace(limit=limits.max_time)
    outcome = Outcome(program, plan.recipe.name, answer, inputs)
    outcome.trace = observer.trace() if observer else None
    if not program.stochastic:
        program.open_shortcut(plan)
    return outcome


def unstarted(program: Program, method: str, inputs: Inputs) -> Outcome:
    """Of a solve whose time ran out while it was compiling."""
    answer = Answer(MAX_TIME, inputs.parameters.x.tobytes(), math.nan, 0, 0)
    return Outcome(program, method, answer, inputs, WHILE_COMPILING)


def step_quickly(program: Program, state: Any, data: Any, eta: float) -> State | None:
    """By the shortcut, if there is one and it accepts the inputs."""
    earlier = state if isinstance(state, State) else None
    if not program.shortcut or (earlier and earlier.layout != program.shortcut.plan.layout):
        return None
    plan = program.shortcut.plan
    stepped = program.shortcut.attempt_step(
        earlier.x if earlier else state, data, _memory(earlier, plan), eta
    )
    return stepped and _next_state(earlier, plan, *stepped)


def step_one(program: Program, inputs: Inputs, earlier: State | None, eta: float) -> State:
    plan = program.plan(inputs.parameters.layout)
    program.kernels.prepare(plan.step_passes)
    with program.workspace(plan.layout) as workspace:
        stepped = workspace.step(inputs, _memory(earlier, plan), eta)
    if stepped is None:
        raise DataError(program.explain_non_finite(inputs))
    program.open_shortcut(plan)
    return _next_state(earlier, plan, *stepped)


def _memory(earlier: State | None, plan: Plan) -> Any:
    """Another method's memory means nothing to this one."""
    return earlier.memory if earlier and earlier.method == plan.recipe.key else None


def _next_state(earlier: State | None, plan: Plan, x: np.ndarray, memory: Any) -> State:
    return State(x, plan.layout, earlier.iteration + 1 if earlier else 1, None, memory, plan.recipe.key)
