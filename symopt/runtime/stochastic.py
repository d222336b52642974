"""`solve` for the stochastic methods. Compiled code takes the steps, in slices of time."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError
from .evaluation import SUMS_HEAD
from .gate import Inputs
from .observer import Observer, State
from .outcome import on_bounds
from .plan import WIDEST_FOR_CERTIFICATE
from .status import MESSAGES
from .training import StochasticRecipe, Training

if TYPE_CHECKING:
    from .solver import CompiledSolver

_SLICE = 0.05
"""Seconds in compiled code between looks at Ctrl-C, the time limit and the progress bar."""
_HAS_TQDM = find_spec("tqdm") is not None  # An exported solver may be without it.
_BAR_AFTER = 2.0
_FEWEST_STEPS, _EPOCHS = 2000, 10
ATTEMPTS = 6
"""A run whose chosen rate proves too large is repeated at a quarter of it, up to this many runs in all."""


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
        tol, max_iter, max_time, self._threads = limits
        recipe, training = self._recipe, self._training
        usual = max(_EPOCHS, math.ceil(_FEWEST_STEPS / training.per_epoch))
        self._epochs = int(recipe.option("epochs", usual if max_iter < 0 else max_iter))
        self._last_epoch = self._epochs if max_iter < 0 else min(max_iter, self._epochs)
        steps, eta = max(1, self._epochs * training.per_epoch), recipe.option("eta")
        self._automatic = eta is None
        self._at_start = training.sample_loss(self._inputs.parameters.x, 200)
        self._stepper: Any = None
        self._rate, observer = (math.nan, 0.0), None
        with ExitStack() as exits:
            self._clock = _Clock(recipe.name, max_time, progress, exits)
            try:
                eta = eta or training.choose_rate(steps, self._clock.advance)
                for _ in range(ATTEMPTS if self._automatic else 1):
                    decay = training.decay_for(eta, steps) if self._automatic else recipe.option("decay", 0.0)
                    self._rate = eta, decay
                    if callback or trace:
                        observer = Observer(self._inputs.parameters.layout, callback, trace, None)
                    status = self._train(observer)
                    outcome = self._outcome(status)
                    if outcome.status != "unstable" or status == "stopped":
                        break
                    eta /= 4
            except _OutOfTime:
                outcome = self._outcome("max_time")
        outcome.trace = observer and observer.trace()
        if outcome.status == "finished":
            self._certify(outcome, tol)
        return outcome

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
        value, gradient = self._value_and_gradient(x)
        stop = observer(epoch, x, value, gradient, before - clock.watching)
        clock.watching += clock.elapsed - before
        return stop

    def _hold_active_bounds(self) -> None:
        """Noise keeps lifting a parameter off its bound, unless the whole gradient is asked to hold it."""
        given, x = self._inputs.parameters, self._stepper.iterate()
        held = given.fixed
        if on_bounds(given, x):
            gradient = self._value_and_gradient(x)[1]
            held = held | ((x <= given.low) & (gradient > 0)) | ((x >= given.high) & (gradient < 0))
        self._training.hold(self._stepper, held, x)

    def _outcome(self, status: str) -> StochasticOutcome:
        inputs, stepper, (eta, decay) = self._inputs, self._stepper, self._rate
        x = stepper.answer() if stepper else inputs.parameters.x
        epochs = int(stepper.memory["steps"]) // self._training.per_epoch if stepper else 0
        value = float(self._total("value", x)[0])
        # A chosen rate can be lowered and tried again. A run that was cut short may yet have recovered.
        allowed = 10.0 if status != "finished" else 0.01 if self._automatic else 0.5
        if not (math.isfinite(value) and np.isfinite(x).all()) or self._has_risen(value, x, allowed):
            status = "unstable"
        if status == "unstable":
            require_finite(self._solver, inputs)
            message = divergence(eta)
        elif status == "finished":
            message = (
                f"Ran {epochs} epochs from eta = {eta:.3g}, with decay = {decay:.3g}. "
                "The answer has not been shown to be a minimum."
            )
        else:
            message = MESSAGES[status].format(iterations=epochs).replace("iterations", "epochs")
        evaluations = self._training.batches.evaluations
        return StochasticOutcome(self._recipe.name, inputs, x, value, status, message, epochs, evaluations)

    def _has_risen(self, value: float, x: np.ndarray, times: float) -> bool:
        """Whether f exceeds its start by this many times Σ|fᵢ| there. It may well have stayed finite."""
        given, (sampled, magnitude) = self._inputs.parameters, self._at_start
        if value <= (sampled - 0.5 * magnitude) * self._training.rows or not has_moved(x, given.x):
            return False
        first, magnitude = self._total("value", given.x)[:2]
        return value - first > times * magnitude

    def _total(self, name: str, x: np.ndarray) -> np.ndarray:
        evaluation = self._solver.evaluation(self._inputs.parameters.layout)
        return evaluation.run(name, self._inputs.data, x, threads=self._threads)

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        sums = self._total("gradient", x)
        return float(sums[0]), sums[SUMS_HEAD : SUMS_HEAD + x.size]

    def _certify(self, outcome: StochasticOutcome, tol: float) -> None:
        """Apply the batch methods' test, unless the minibatches' noise leaves it no chance."""
        training = self._training
        vanished = abs(outcome.value) <= 1e-12 * abs(self._at_start[0]) * training.rows
        still = not has_moved(outcome.x, self._inputs.parameters.x)
        noiseless = (still or training.per_epoch == 1) and outcome.x.size <= WIDEST_FOR_CERTIFICATE
        if not (tol >= 0 or vanished or noiseless):
            return
        verdict = self._solver.examine(starting_at(self._inputs, outcome.x), tol, self._threads)
        if verdict.converged and np.array_equal(verdict.x, outcome.x):
            for name in ("status", "message", "undetermined", "information", "information_kind", "factor"):
                setattr(outcome, name, getattr(verdict, name))


def starting_at(inputs: Inputs, x: np.ndarray) -> Inputs:
    return replace(inputs, parameters=replace(inputs.parameters, x=x))


def has_moved(x: np.ndarray, start: np.ndarray) -> bool:
    """If not, a rise from a start that fits exactly is only rounding."""
    return bool((abs(x - start) > 1e-8 * abs(start)).any())


def require_finite(solver: CompiledSolver, inputs: Inputs) -> None:
    value, gradient, _ = solver.evaluate(inputs, inputs.parameters.x, "gradient")
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        raise DataError(solver.explain_non_finite(inputs))


def divergence(eta: float) -> str:
    return f"The run diverged with eta = {eta:.3g}. Try a smaller rate, such as eta={eta / 10:.2g}."
