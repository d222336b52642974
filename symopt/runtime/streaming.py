"""`step` for the stochastic methods, whose minibatches arrive one at a time."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ConvergenceError
from .gate import Inputs
from .observer import State
from .result import Result
from .stochastic import ATTEMPTS, StochasticOutcome, divergence, has_moved, require_finite, starting_at
from .training import StochasticRecipe, Training

if TYPE_CHECKING:
    from .solver import CompiledSolver

_ASSUMED_STEPS = 1000
"""The length of a stream is unknown: its rate is chosen as for a run of this many steps."""
_ROWS_TO_JUDGE = 30
"""Fewer say little about the rate, or about how well a point fits."""
_EARLY_STEPS = 200
"""Until then, little is lost by going back to the start."""


@dataclass(frozen=True)
class Course:
    """Where a stream began, the rate that was chosen for it, and how it has fared."""

    start: np.ndarray
    attempt: int = 0
    rates: tuple[float, ...] = ()
    """From trials on the first minibatches."""
    recent: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Fading sums over the rows: of 1, of the loss less that at the start, and of |loss| at the start."""

    @property
    def eta(self) -> float:
        """Any one trial may be far out, and a rate that is too large does the more harm."""
        return sorted(self.rates)[len(self.rates) // 3] / 4**self.attempt

    def with_losses(self, rows: int, rise: float, magnitude: float) -> Course:
        count, rises, magnitudes = (0.99**rows * total for total in self.recent)
        return replace(self, recent=(count + rows, rises + rows * rise, magnitudes + rows * magnitude))

    def has_risen(self, times: float) -> bool:
        count, rises, magnitudes = self.recent
        return count > 0 and rises > (times + (_ROWS_TO_JUDGE / count) ** 2) * magnitudes


def take_step(
    solver: CompiledSolver, recipe: StochasticRecipe, inputs: Inputs, earlier: State | None, eta: float
) -> State:
    """One step with all of `inputs` as the minibatch. A NaN for `eta` means the method's own rate."""
    given, method = inputs.parameters, f"{recipe.name} {recipe.options}"
    memory = earlier.memory if earlier and (earlier.method, earlier.layout) == (method, given.layout) else {}
    course, iteration = memory.get("course") or Course(given.x.copy()), earlier.iteration if earlier else 0
    training = Training(recipe, solver.kernels, inputs, math.inf, stream=True)
    automatic, decay = math.isnan(eta) and recipe.option("eta") is None, 0.0
    if automatic:
        if not course.rates or memory.get("rows_seen", math.inf) < _ROWS_TO_JUDGE:
            course = replace(course, rates=(*course.rates, _trial(solver, recipe, inputs, training.rows)))
        eta = course.eta
        decay = training.decay_for(eta, _ASSUMED_STEPS)
    elif math.isnan(eta):
        eta, decay = recipe.options["eta"], recipe.option("decay", 0.0)
    stepper = training.stepper(memory, cautious=automatic)
    loss, x = stepper.advance(1, eta, decay), stepper.answer()
    early = stepper.memory["steps"] <= _EARLY_STEPS
    if not (math.isfinite(loss) and np.isfinite(x).all()):
        require_finite(solver, starting_at(inputs, course.start))
    else:
        if automatic and has_moved(given.x, course.start):
            at_start, magnitude = training.sample_loss(course.start, training.rows)
            if math.isfinite(at_start):
                course = course.with_losses(training.rows, loss - at_start, magnitude)
        if not (automatic and course.has_risen(1 if early else 10)):
            return State(x, given.layout, iteration + 1, None, {**stepper.memory, "course": course}, method)
    if automatic and early and course.attempt + 1 < ATTEMPTS:
        afresh = {"course": Course(course.start, course.attempt + 1, course.rates)}
        state = State(course.start, given.layout, iteration, None, afresh, method)
        return take_step(solver, recipe, starting_at(inputs, course.start), state, math.nan)
    value, message = loss * training.rows, divergence(eta)
    outcome = StochasticOutcome(recipe.name, inputs, given.x, value, "unstable", message, iteration, 1)
    raise ConvergenceError(f"{recipe.name} did not converge. {message}", Result(solver, outcome))


def _trial(solver: CompiledSolver, recipe: StochasticRecipe, inputs: Inputs, rows: int) -> float:
    """On quarters of the minibatch, so that it meets noise as the stream will."""
    trial = Training(recipe, solver.kernels, inputs, rows / min(rows, 4), stream=True)
    return trial.choose_rate(_ASSUMED_STEPS, lambda stepper, *schedule: stepper.advance(*schedule))
