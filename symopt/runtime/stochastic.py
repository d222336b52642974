"""`solve` and `step` for the stochastic methods. Compiled code takes the steps, in slices of time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ConvergenceError, DataError
from .gate import Inputs
from .observer import Observer, State
from .outcome import on_bounds
from .plan import WIDEST_FOR_CERTIFICATE
from .result import Result
from .status import MESSAGES
from .training import StochasticRecipe, Training

if TYPE_CHECKING:
    from .solver import CompiledSolver

_SLICE = 0.05
"""Seconds in compiled code between looks at Ctrl-C, the time limit and the progress bar."""
_HAS_TQDM = find_spec("tqdm") is not None  # An exported solver may be without it.
_BAR_AFTER = 2.0
_FEWEST_STEPS, _EPOCHS = 2000, 10
_RETRIES = 6
"""How often a run whose chosen rate proves too large is repeated at a quarter of it."""
_STREAM_STEPS = 1000
"""The length of a stream is unknown: its rate is chosen as for a run of this many steps."""


@dataclass
class StochasticOutcome:
    method: str
    inputs: Inputs
    x: np.ndarray
    value: float
    status: str
    message: str
    iterations: int
    evaluations: int
    trace: Any = None
    undetermined: list[int] = field(default_factory=list)
    information: np.ndarray | None = None
    information_kind: str | None = None
    factor: np.ndarray | None = None

    converged = property(lambda self: self.status == "converged")
    at_bound = property(lambda self: on_bounds(self.inputs.parameters, self.x))


class _OutOfTime(Exception):
    pass


class _Clock:
    """Advances steppers a slice at a time, and shows how far they are."""

    def __init__(self, name: str, max_time: float, progress: bool | None, exits: ExitStack) -> None:
        self._name, self._progress, self._exits = name, progress, exits
        self._began, self._max_time = time.perf_counter(), max_time
        self._slice, self._bar = 1, None
        self.watching = 0.0
        """The seconds spent on the trace and the callback."""

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    def advance(self, stepper: Any, steps: int, eta: float, decay: float) -> float:
        """The mean loss of these steps' minibatches."""
        losses, left = 0.0, steps
        while left and math.isfinite(losses):
            count, before = min(left, self._slice), self.elapsed
            if before >= self._max_time:
                raise _OutOfTime
            losses += stepper.advance(count, eta, decay)
            left -= count
            self._slice = max(1, int(min(count * _SLICE / (self.elapsed - before + 1e-9), 30 * self._slice)))
        return losses / steps

    def train(
        self, stepper: Any, steps: int, rate: tuple[float, float], per_epoch: int, epochs: int
    ) -> float:
        """`advance`, with the progress bar."""
        loss = 0.0
        while steps and math.isfinite(loss):
            count = min(steps, 4 * self._slice)
            loss = self.advance(stepper, count, *rate)
            steps -= count
            if self._progress or (self._progress is None and self.elapsed > _BAR_AFTER and _HAS_TQDM):
                self._show(stepper.memory["steps"] / per_epoch, epochs, loss)
        return loss

    def _show(self, done: float, epochs: int, loss: float) -> None:
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {n:.1f}/{total_fmt} epochs [{elapsed}<{remaining}{postfix}]"
            hidden = False if self._progress else None  # None hides it from files and pipes.
            bar = tqdm(desc=self._name, total=epochs, initial=done, bar_format=layout, disable=hidden)
            self._bar = self._exits.enter_context(bar)
        assert self._bar is not None
        self._bar.set_postfix_str(f"mean loss {loss:.4g}", refresh=False)
        self._bar.update(done - self._bar.n)


class StochasticRun:
    """One solve. Its iterations are epochs."""

    def __init__(self, solver: CompiledSolver, recipe: StochasticRecipe, inputs: Inputs) -> None:
        self._solver, self._recipe, self._inputs = solver, recipe, inputs
        self._training = Training(recipe, solver.kernels, inputs, recipe.options["batch_size"], stream=False)

    def solve(
        self,
        limits: tuple[float, int, float, int],
        callback: Callable[[State], Any] | None,
        trace: bool,
        progress: bool | None,
    ) -> StochasticOutcome:
        tol, max_iter, max_time, threads = limits
        recipe, training = self._recipe, self._training
        usual = max(_EPOCHS, math.ceil(_FEWEST_STEPS / training.per_epoch))
        self._epochs = int(recipe.option("epochs", usual if max_iter < 0 else max_iter))
        self._last_epoch = self._epochs if max_iter < 0 else min(max_iter, self._epochs)
        steps, eta = max(1, self._epochs * training.per_epoch), recipe.option("eta")
        self._automatic = eta is None
        self._stepper: Any = None
        self._rate, observer = (math.nan, 0.0), None
        with ExitStack() as exits:
            self._clock = _Clock(recipe.name, max_time, progress, exits)
            try:
                eta = eta or training.choose_rate(steps, self._clock.advance)
                for _ in range(_RETRIES if self._automatic else 1):
                    decay = training.decay_for(eta, steps) if self._automatic else recipe.option("decay", 0.0)
                    self._rate = eta, decay
                    if callback or trace:
                        observer = Observer(self._inputs.parameters.layout, callback, trace, None)
                    outcome = self._outcome(self._train(observer))
                    if outcome.status != "unstable":
                        break
                    eta /= 4
            except _OutOfTime:
                outcome = self._outcome("max_time")
        outcome.trace = observer and observer.trace()
        if outcome.status == "finished":
            self._certify(outcome, tol, threads)
        return outcome

    def _train(self, observer: Observer | None) -> str:
        """Run the epochs from the start, and give the status."""
        training, given = self._training, self._inputs.parameters
        half = self._epochs * training.per_epoch // 2
        stepper = self._stepper = training.stepper(average_from=half, cautious=self._automatic)
        bounded = bool((np.isfinite(given.low) | np.isfinite(given.high))[~given.fixed].any())
        stride = 1 if observer or bounded else max(1, self._last_epoch)
        self._observe(observer, 0)
        for epoch in range(stride, self._last_epoch + 1, stride):
            steps = stride * training.per_epoch
            if not math.isfinite(
                self._clock.train(stepper, steps, self._rate, training.per_epoch, self._epochs)
            ):
                return "unstable"
            if self._observe(observer, epoch):
                return "stopped"
            if bounded:
                self._hold_active_bounds()
        return "finished" if self._last_epoch == self._epochs else "max_iter"

    def _observe(self, observer: Observer | None, epoch: int) -> bool:
        if observer is None:
            return False
        clock, x = self._clock, self._stepper.answer()
        before = clock.elapsed
        value, gradient, _ = self._solver.evaluate(self._inputs, x, "gradient")
        stop = observer(epoch, x, value, gradient, before - clock.watching)
        clock.watching += clock.elapsed - before
        return stop

    def _hold_active_bounds(self) -> None:
        """Noise keeps lifting a parameter off its bound, unless the whole gradient is asked to hold it."""
        given, x = self._inputs.parameters, self._stepper.iterate()
        held = given.fixed
        if on_bounds(given, x):
            gradient = self._solver.evaluate(self._inputs, x, "gradient")[1]
            held = held | ((x <= given.low) & (gradient > 0)) | ((x >= given.high) & (gradient < 0))
        self._training.hold(self._stepper, held, x)

    def _outcome(self, status: str) -> StochasticOutcome:
        inputs, stepper, (eta, decay) = self._inputs, self._stepper, self._rate
        x = stepper.answer() if stepper else inputs.parameters.x
        epochs = int(stepper.memory["steps"]) // self._training.per_epoch if stepper else 0
        value = self._solver.evaluate(inputs, x, "value")[0]
        if not (math.isfinite(value) and np.isfinite(x).all()) or (stepper and self._has_soared(value)):
            status = "unstable"
        if status == "unstable":
            _require_finite_start(self._solver, inputs)
            message = _divergence(eta)
        elif status == "finished":
            message = (
                f"Ran {epochs} epochs with eta = {eta:.3g} and decay = {decay:.3g}. "
                "The answer has not been shown to be a minimum."
            )
        else:
            message = MESSAGES[status].format(iterations=epochs).replace("iterations", "epochs")
        evaluations = self._training.batches.evaluations
        return StochasticOutcome(self._recipe.name, inputs, x, value, status, message, epochs, evaluations)

    def _has_soared(self, value: float) -> bool:
        """Whether f has risen far more than noise explains. A bounded gradient may never make it infinite."""
        if value <= self._stepper.first_loss * self._training.rows:
            return False
        given = self._inputs.parameters
        first, magnitude = self._solver.evaluation(given.layout).run("value", self._inputs.data, given.x)[:2]
        return value - first > 10 * magnitude and not np.allclose(self._stepper.answer(), given.x, 1e-8, 0)

    def _certify(self, outcome: StochasticOutcome, tol: float, threads: int) -> None:
        """Apply the batch methods' test, unless the minibatches' noise leaves it no chance."""
        training = self._training
        vanished = abs(outcome.value) <= 1e-12 * abs(self._stepper.first_loss) * training.rows
        noiseless = training.per_epoch == 1 and outcome.x.size <= WIDEST_FOR_CERTIFICATE
        if not (tol >= 0 or vanished or noiseless):
            return
        there = replace(self._inputs, parameters=replace(self._inputs.parameters, x=outcome.x))
        verdict = self._solver.examine(there, tol, threads)
        if verdict.converged and np.array_equal(verdict.x, outcome.x):
            for name in ("status", "message", "undetermined", "information", "information_kind", "factor"):
                setattr(outcome, name, getattr(verdict, name))


def take_step(
    solver: CompiledSolver, recipe: StochasticRecipe, inputs: Inputs, earlier: State | None, eta: float
) -> State:
    """One step with all of `inputs` as the minibatch. A NaN for `eta` means the method's own rate."""
    method = f"{recipe.name} {recipe.options}"
    memory = earlier.memory if earlier and earlier.method == method else {}
    training = Training(recipe, solver.kernels, inputs, math.inf, stream=True)
    chosen, decay = memory.get("chosen"), 0.0
    automatic = math.isnan(eta) and recipe.option("eta") is None
    if automatic:
        eta, decay = chosen = chosen or _rate_for_stream(solver, recipe, inputs, training.rows)
    elif math.isnan(eta):
        eta, decay = recipe.options["eta"], recipe.option("decay", 0.0)
    stepper = training.stepper(memory, cautious=automatic)
    loss = stepper.advance(1, eta, decay)
    x, iteration = stepper.answer(), earlier.iteration if earlier else 0
    if not (math.isfinite(loss) and np.isfinite(x).all()):
        if not memory:
            _require_finite_start(solver, inputs)
        last, value = inputs.parameters.x, loss * training.rows
        outcome = StochasticOutcome(
            recipe.name, inputs, last, value, "unstable", _divergence(eta), iteration, 1
        )
        raise ConvergenceError(f"{recipe.name} did not converge. {outcome.message}", Result(solver, outcome))
    memory = {**stepper.memory, "chosen": chosen}
    return State(x, inputs.parameters.layout, iteration + 1, memory=memory, method=method)


def _rate_for_stream(
    solver: CompiledSolver, recipe: StochasticRecipe, inputs: Inputs, rows: int
) -> tuple[float, float]:
    """A trial on quarters of the first minibatch, so that it meets noise as the stream will."""
    trial = Training(recipe, solver.kernels, inputs, rows / min(rows, 4), stream=True)
    eta = trial.choose_rate(_STREAM_STEPS, lambda stepper, *schedule: stepper.advance(*schedule))
    decay = recipe.option("decay", trial.decay_for(eta, _STREAM_STEPS) / trial.per_epoch)
    return eta, decay


def _require_finite_start(solver: CompiledSolver, inputs: Inputs) -> None:
    value, gradient, _ = solver.evaluate(inputs, inputs.parameters.x, "gradient")
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        raise DataError(solver.explain_non_finite(inputs))


def _divergence(eta: float) -> str:
    return f"The run diverged with eta = {eta:.3g}. Try a smaller rate, such as eta={eta / 10:.2g}."
