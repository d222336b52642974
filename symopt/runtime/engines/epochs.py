"""`solve` for the stochastic methods."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import DataError
from ..abi import SUMS_HEAD, Answer, Limits
from ..compiled.plan import WIDEST_FOR_CERTIFICATE
from ..compiled.program import Program
from ..compiled.time_limit import OutOfTime
from ..inputs.validation import Inputs
from ..results.outcome import Outcome
from ..results.state import State
from ..status import MESSAGES, STATUSES
from .observer import Observer
from .progress import Progress
from .single import solve_one, unstarted
from .training import Training

_BAR = "{l_bar}{bar}| {n:.1f}/{total_fmt} epochs [{elapsed}<{remaining}{postfix}]"
_FEWEST_STEPS, _EPOCHS = 2000, 10
ATTEMPTS = 6
"""A run whose chosen rate proves too large is repeated at a quarter of it, up to this many runs in all."""


def solve_in_epochs(
    program: Program,
    inputs: Inputs,
    limits: Limits,
    callback: Callable[[State], Any] | None,
    trace: bool,
    progress: bool | None,
) -> Outcome:
    recipe = program.stochastic
    assert recipe
    try:
        limits = program.build(recipe.passes(program.signature), limits)
    except OutOfTime:
        return unstarted(program, recipe.name, inputs)
    return StochasticRun(program, inputs, limits).solve(callback, trace, progress)


class StochasticRun:
    """One solve. Its iterations are epochs."""

    def __init__(self, program: Program, inputs: Inputs, limits: Limits) -> None:
        assert program.stochastic
        self._program, self._recipe, self._inputs, self._limits = program, program.stochastic, inputs, limits
        self._training = Training(program, inputs, self._recipe.options["batch_size"], stream=False)
        usual = max(_EPOCHS, math.ceil(_FEWEST_STEPS / self._training.per_epoch))
        self._epochs = int(
            self._recipe.option("epochs", usual if limits.max_iter is None else limits.max_iter)
        )
        self._last_epoch = self._epochs if limits.max_iter is None else min(limits.max_iter, self._epochs)
        self._automatic = self._recipe.option("eta") is None
        self._at_start = self._training.sample_loss(inputs.parameters.x, 200)
        self._stepper: Any = None
        self._rate, self._began = (math.nan, 0.0), time.perf_counter()

    def solve(self, callback: Callable[[State], Any] | None, trace: bool, progress: bool | None) -> Outcome:
        recipe, training, observer = self._recipe, self._training, None
        steps = max(1, self._epochs * training.per_epoch)
        with Progress(progress, desc=recipe.name, total=self._epochs, bar_format=_BAR) as self._progress:
            training.batches.limit(self._limits.max_time, self._show)
            try:
                eta = recipe.option("eta") or training.choose_rate(steps)
                for _ in range(ATTEMPTS if self._automatic else 1):
                    decay = training.decay_for(eta, steps) if self._automatic else recipe.option("decay", 0.0)
                    self._rate = eta, decay
                    if callback or trace:
                        observer = Observer(self._inputs.parameters.layout, callback, trace)
                    status = self._train(observer)
                    outcome = self._outcome(status)
                    if outcome.status != "unstable" or status == "stopped":
                        break
                    eta /= 4
            except OutOfTime:
                outcome = self._outcome("max_time")
            finally:
                training.batches.limit(math.inf, None)  # The reference to this run would keep its memory.
        outcome = self._certified(outcome) if outcome.status == "finished" else outcome
        outcome.trace = observer.trace() if observer else None
        return outcome

    def _show(self) -> None:
        if stepper := self._stepper:
            epochs = float(stepper.memory["steps"]) / self._training.per_epoch
            self._progress.show(epochs, f"mean loss {stepper.recent_loss():.4g}")

    def _train(self, observer: Observer | None) -> str:
        """Run the epochs from the start, and give the status."""
        training, given = self._training, self._inputs.parameters
        stepper = self._stepper = training.stepper(
            end=self._epochs * training.per_epoch, cautious=self._automatic
        )
        bounded = bool((np.isfinite(given.low) | np.isfinite(given.high))[~given.fixed].any())
        stride = 1 if observer or bounded else max(1, self._last_epoch)
        self._observe(observer, 0)
        for epoch in range(stride, self._last_epoch + 1, stride):
            losses = training.advance(stepper, stride * training.per_epoch, *self._rate)
            self._show()
            if not math.isfinite(losses):
                return "unstable"
            if self._observe(observer, epoch):
                return "stopped"
            if bounded:
                self._hold_active_bounds()
        return "finished" if self._last_epoch == self._epochs else "max_iter"

    def _observe(self, observer: Observer | None, epoch: int) -> bool:
        if observer is None:
            return False
        before, x = time.perf_counter(), self._stepper.answer()
        stop = observer(epoch, x, *self._value_and_gradient(x), before - self._began)
        self._began += time.perf_counter() - before  # The trace leaves out its own cost.
        return stop

    def _hold_active_bounds(self) -> None:
        """Noise keeps lifting a parameter off its bound, unless the whole gradient is asked to hold it."""
        x = self._stepper.iterate()
        on_bounds = self._inputs.parameters.on_bounds(x).any()
        self._stepper.pin_active(self._value_and_gradient(x)[1] if on_bounds else np.zeros_like(x))

    def _outcome(self, status: str) -> Outcome:
        inputs, stepper, (eta, decay) = self._inputs, self._stepper, self._rate
        x = stepper.answer() if stepper else inputs.parameters.x
        epochs = int(stepper.memory["steps"]) // self._training.per_epoch if stepper else 0
        value = float(self._total("value", x)[0])
        # A chosen rate can be lowered and tried again. A run that was cut short may yet have recovered.
        allowed = 10.0 if status != "finished" else 0.01 if self._automatic else 0.5
        if not (math.isfinite(value) and np.isfinite(x).all()) or self._has_risen(value, x, allowed):
            status = "unstable"
        if status == "unstable":
            require_finite(self._program, inputs)
            message = divergence(eta)
        elif status == "finished":
            message = (
                f"Ran {epochs} epochs from eta = {eta:.3g}, with decay = {decay:.3g}. "
                "The answer has not been shown to be a minimum."
            )
        else:
            message = MESSAGES[status].replace("} iterations", "} epochs")
            message = message.format(iterations=epochs, seconds=self._limits.max_time)
        evaluations = self._training.batches.evaluations
        answer = Answer(STATUSES.index(status), x.tobytes(), value, epochs, evaluations)
        return Outcome(self._program, self._recipe.name, answer, inputs, message)

    def _has_risen(self, value: float, x: np.ndarray, times: float) -> bool:
        """Whether f exceeds its start by this many times Σ|fᵢ| there. It may well have stayed finite."""
        given, (sampled, magnitude) = self._inputs.parameters, self._at_start
        if value <= (sampled - 0.5 * magnitude) * self._training.rows or not has_moved(x, given.x):
            return False
        first, magnitude = self._total("value", given.x)[:2]
        return value - first > times * magnitude

    def _total(self, name: str, x: np.ndarray) -> np.ndarray:
        evaluation = self._program.evaluation(self._inputs.parameters.layout)
        return evaluation.run(name, self._inputs.data, x, threads=self._limits.threads)

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        sums = self._total("gradient", x)
        return float(sums[0]), sums[SUMS_HEAD : SUMS_HEAD + x.size]

    def _certified(self, outcome: Outcome) -> Outcome:
        """Apply the batch methods' test, unless the minibatches' noise leaves it no chance."""
        training = self._training
        vanished = abs(outcome.answer.value) <= 1e-12 * abs(self._at_start[0]) * training.rows
        still = not has_moved(outcome.x, self._inputs.parameters.x)
        noiseless = (still or training.per_epoch == 1) and outcome.x.size <= WIDEST_FOR_CERTIFICATE
        if not (self._limits.tol is not None or vanished or noiseless):
            return outcome
        limits = replace(self._limits, max_iter=0, max_time=math.inf)
        verdict = solve_one(self._program, self._inputs.starting_at(outcome.x), limits)
        if not (verdict.converged and np.array_equal(verdict.x, outcome.x)):
            return outcome
        own = {name: getattr(outcome.answer, name) for name in ("value", "iterations", "evaluations")}
        return Outcome(self._program, outcome.method, verdict.answer._replace(**own), self._inputs)


def has_moved(x: np.ndarray, start: np.ndarray) -> bool:
    """If not, a rise from a start that fits exactly is only rounding."""
    return bool((abs(x - start) > 1e-8 * abs(start)).any())


def require_finite(program: Program, inputs: Inputs) -> None:
    value, gradient, _ = program.sums(inputs, inputs.parameters.x, "gradient")
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        raise DataError(program.explain_non_finite(inputs))


def divergence(eta: float) -> str:
    return f"The run diverged with eta = {eta:.3g}. Try a smaller rate, such as eta={eta / 10:.2g}."
