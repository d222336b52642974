"""`step` for the stochastic methods, whose minibatches arrive one at a time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..abi import Answer
from ..compiled.program import Program
from ..inputs.entries import check_consistent
from ..inputs.labels import Entries
from ..inputs.validation import Inputs
from ..results.outcome import Outcome
from ..results.state import State
from ..status import STATUSES
from .epochs import ATTEMPTS, divergence, has_moved, require_finite
from .training import Training

_ASSUMED_STEPS = 1000
"""The length of a stream is unknown: its rate is chosen as for a run of this many steps."""
_ROWS_TO_JUDGE = 30
"""Fewer say little about the rate, or about how well a point fits."""
_EARLY_STEPS = 200
"""Until then, little is lost by going back to the start."""


@dataclass(frozen=True)
class History:
    """Where a stream began, the rate that was chosen for it, and how it has fared."""

    start: np.ndarray
    attempt: int = 0
    rates: tuple[float, ...] = ()
    """From trials on the first minibatches."""
    recent: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Fading sums over the rows: of 1, of the loss less that at the start, and of |loss| at the start."""
    entries: tuple[Entries, ...] = ()
    """The labels that later minibatches must keep to."""

    @property
    def eta(self) -> float:
        """Any one trial may be far out, and a rate that is too large does the more harm."""
        return sorted(self.rates)[len(self.rates) // 3] / 4**self.attempt

    def with_losses(self, rows: int, rise: float, magnitude: float) -> History:
        count, rises, magnitudes = (0.99**rows * total for total in self.recent)
        return replace(self, recent=(count + rows, rises + rows * rise, magnitudes + rows * magnitude))

    def has_risen(self, times: float) -> bool:
        count, rises, magnitudes = self.recent
        return count > 0 and rises > (times + (_ROWS_TO_JUDGE / count) ** 2) * magnitudes


def take_step(program: Program, inputs: Inputs, earlier: State | None, eta: float) -> State | Outcome:
    """One step with all of `inputs` as the minibatch, or the failure. An `eta` of NaN is the method's own."""
    training = Training(program, inputs, math.inf, stream=True)
    given, recipe, method = inputs.parameters, training.recipe, training.recipe.key
    memory = earlier.memory if earlier and (earlier.method, earlier.layout) == (method, given.layout) else {}
    history, iteration = memory.get("history") or History(given.x.copy()), earlier.iteration if earlier else 0
    if inputs.entries:
        check_consistent(inputs.entries, history.entries, "an earlier minibatch")
        history = replace(history, entries=history.entries or inputs.entries)
    automatic, decay = math.isnan(eta) and recipe.option("eta") is None, 0.0
    if automatic:
        if not history.rates or memory.get("rows_seen", math.inf) < _ROWS_TO_JUDGE:
            history = replace(history, rates=(*history.rates, _trial(program, inputs, training.rows)))
        eta = history.eta
        decay = training.decay_for(eta, _ASSUMED_STEPS)
    elif math.isnan(eta):
        eta, decay = recipe.options["eta"], recipe.option("decay", 0.0)
    stepper = training.stepper(memory, cautious=automatic)
    loss, x = stepper.advance(1, eta, decay), stepper.answer()
    early = stepper.memory["steps"] <= _EARLY_STEPS
    if not (math.isfinite(loss) and np.isfinite(x).all()):
        require_finite(program, inputs.starting_at(history.start))
    else:
        if automatic and has_moved(given.x, history.start):
            at_start, magnitude = training.sample_loss(history.start, training.rows)
            if math.isfinite(at_start):
                history = history.with_losses(training.rows, loss - at_start, magnitude)
        if not (automatic and history.has_risen(1 if early else 10)):
            return State(x, given.layout, iteration + 1, None, {**stepper.memory, "history": history}, method)
    if automatic and early and history.attempt + 1 < ATTEMPTS:
        afresh = {
            "history": History(history.start, history.attempt + 1, history.rates, entries=history.entries)
        }
        state = State(history.start, given.layout, iteration, None, afresh, method)
        return take_step(program, inputs.starting_at(history.start), state, math.nan)
    answer = Answer(STATUSES.index("unstable"), given.x.tobytes(), loss * training.rows, iteration, 1)
    return Outcome(program, recipe.name, answer, inputs, divergence(eta))


def _trial(program: Program, inputs: Inputs, rows: int) -> float:
    """On quarters of the minibatch, so that it meets noise as the stream will."""
    return Training(program, inputs, rows / min(rows, 4), stream=True).choose_rate(_ASSUMED_STEPS)
