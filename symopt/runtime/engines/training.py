"""A stochastic method set up on one problem's inputs, and the trial that chooses its rate."""

import math
import sys
from typing import Any

import numpy as np

from ...errors import ModelError
from ..abi import MinibatchTerm
from ..compiled.program import Program
from ..compiled.recipes import StochasticRecipe, damping_share
from ..compiled.time_limit import OutOfTime
from ..inputs.columns import Data, has_rows
from ..inputs.parameters import Layout
from ..inputs.validation import Inputs
from ..signature import Signature

_RATIO = 3.0
"""Between one rate of a trial and the next."""


class Training:
    """Makes steppers: compiled objects that hold a point and a method's memory, and `advance` them."""

    def __init__(self, program: Program, inputs: Inputs, batch_size: float, *, stream: bool) -> None:
        """With `stream`, the inputs are one piece of the data."""
        assert program.stochastic
        recipe, kernels = program.stochastic, program.kernels
        self.recipe, self._given, self._core = recipe, inputs.parameters, program.stochastic_core()
        self._is_dense = recipe.learnt_directions == math.inf
        signature, layout = kernels.signature, inputs.parameters.layout
        layers = signature.layers if recipe.options.get("blocks") else ()
        _require_room(recipe, layout.size, 8 + sum(layout.shapes[weights][0] for weights, _ in layers))
        name, value = recipe.passes(signature)
        kernels.prepare([name, value])
        terms = [
            _term_of(signature, inputs.data, t, *addresses)
            for t, addresses in enumerate(zip(kernels.addresses(name), kernels.addresses(value), strict=True))
        ]
        self.rows = max(1, sum(term.rows for term in terms))
        self.per_epoch = max(1, math.ceil(self.rows / batch_size))
        self.batch_rows = self.rows / self.per_epoch
        self._stream = stream and any(term.columns for term in signature.terms)
        spread_over = recipe.option("total_rows", self.rows) if stream else self.rows
        # A term of a few rows, such as a prior, would be absent from most minibatches and jolt the others.
        few = 0 if stream else min(self.batch_rows, self.per_epoch - 1)
        spread = [term.rows <= few for term in terms]
        if self._stream and all(spread):  # One row, given without its axis
            spread = [not term.columns or term.predicts != signature.predicts for term in signature.terms]
        self.batches = self._core.Minibatches(
            [term._replace(spread=whole) for term, whole in zip(terms, spread, strict=True)],
            layout.offsets,
            layout.extents + inputs.data.extents,
            self.batch_rows,
            self.per_epoch,
            self.batch_rows / spread_over,
            int(recipe.options["seed"]),
        )
        self._noisy = self.per_epoch > 1 or self._stream
        self._options: dict[str, Any] = dict(recipe.options)
        if recipe.has_blocks:
            self._options |= _blocks(layers, layout)
            self._options["damping_share"] = damping_share(self.rows if stream else self.batch_rows)

    def stepper(self, memory: dict[str, Any] | None = None, *, end: float = math.inf, cautious: bool) -> Any:
        """One at the start, with the memory of earlier steps, if any. A whole run has `end` steps."""
        given, options = self._given, {**self._options, "cautious": cautious, "end": end}
        options["average_from"] = end // 2 if end < math.inf else 0
        # The noise left in the answer is that of the last rate, which only the dense methods bring low.
        cools = cautious and self._noisy and not self._is_dense
        cools = cools and end < math.inf and self.recipe.option("decay") is None
        options["cooling"] = end / 5 if cools else 1.0
        if cautious and self._noisy and self.recipe.is_secant:
            options |= self._secant_safeguards()
        stepper = self._core.STEPPERS[self.recipe.template](self.batches, given.x, memory or {}, options)
        if given.fixed.any() or np.isfinite(given.low).any() or np.isfinite(given.high).any():
            stepper.confine(given)
        return stepper

    def _secant_safeguards(self) -> dict[str, float]:
        """For minibatches so small that their own loss and curvature say little about the other rows'."""
        pools, rows_each = self.batch_rows < 32, self.batch_rows / self._given.x.size
        # A stream has no trial to scale its bold steps, and may end before they have paid off.
        boldness = 15 * max(1, rows_each / 2) ** 2 if self._stream else 50 if pools else math.inf
        return {"pair_rows": 100 * pools, "capped": pools or rows_each < 10, "boldness": boldness}

    def advance(self, stepper: Any, steps: int, eta: float, decay: float) -> float:
        """The sum of these steps' mean losses."""
        losses = stepper.advance(min(steps, sys.maxsize), eta, decay)
        if self.batches.is_out_of_time:
            raise OutOfTime
        return losses

    def sample_loss(self, x: np.ndarray, rows: float) -> tuple[float, float]:
        """The means of the loss and of its size, over this many rows if there are as many."""
        return self.batches.sample_loss(x, min(self.per_epoch, math.ceil(rows / self.batch_rows)))

    def decay_for(self, eta: float, steps: int) -> float:
        """The decay for a run of this many steps whose rate is chosen by a trial."""
        if (given := self.recipe.option("decay")) is not None:
            return given
        if not self._noisy and not self.recipe.has_blocks:
            return 0.0  # There is no noise to average out. TONGA's steps still grow as its C fades.
        if self._is_dense:
            return eta / (3 * self.batch_rows)  # The rate tends to 3/t; 1/t is optimal once M is exact.
        # A longer run needs a lower final rate, but an ill-conditioned one cannot afford 1/t.
        return 2 * math.sqrt(steps / self._trial_steps(steps)) / (steps * self.batch_rows)

    def _trial_steps(self, steps: int) -> int:
        longest = max(500, int(20_000 / self.batch_rows)) if self._noisy else 500
        return max(1, min(max(steps // 20, 30), longest, steps))

    def choose_rate(self, steps: int) -> float:
        """The rate on a geometric grid that ends a short run with the lowest loss on a sample of the rows."""
        length = self._trial_steps(steps)
        sample = max(length // 2 * self.batch_rows, 1000)
        unit_free = self.recipe.learnt_directions > 0
        first = 1.0 if unit_free else self.stepper(cautious=True).natural_rate()
        size = self._given.x.size
        if unit_free and self._stream:  # Each direction that is rescaled adds its own noise.
            rescaled = min(size, self.recipe.learnt_directions)
            return min(0.25, 0.2 * self.rows / max(rescaled, 2))
        # A few rows can be learnt by heart at any rate, so they may only lower a safe guess.
        bounded = unit_free or (self._stream and self.rows < 10 * size)
        losses: dict[int, float] = {}

        def loss(k: int) -> float:
            if k not in losses:
                eta, stepper = first * _RATIO**k, self.stepper(cautious=True)
                on_the_way = self.advance(stepper, length, eta, self.decay_for(eta, steps))
                found = self.sample_loss(stepper.iterate(), sample)[0]
                losses[k] = found if math.isfinite(found + on_the_way) else math.inf
            return losses[k]

        # Large rates can end anywhere, so only a loss below that of the start shows the right region.
        at_start, best = self.sample_loss(self._given.x, sample)[0], 0
        if not math.isfinite(at_start):
            return first
        while best > -40 and loss(best) > at_start:
            best -= 2
        while abs(best) < 40:
            near = [k for k in (best, best - 1, best - 2, best + 1) if k <= 0 or not bounded]
            if (lowest := min(near, key=loss)) == best:
                break
            best = lowest
        # From a good start, a short run's noise outweighs its gain. The whole run must still get somewhere.
        return max(first * _RATIO**best, min(30 / steps, 0.01) if unit_free and self._noisy else 0.0)


def _term_of(signature: Signature, data: Data, term: int, gradient: int, value: int) -> MinibatchTerm:
    (columns, strides), described = data.of_term(term), signature.terms[term]
    own = [k for k in described.columns if has_rows(signature.data[k], columns[k])]
    widths = [math.prod(column.shape[1:]) if k in own else 0 for k, column in enumerate(columns)]
    return MinibatchTerm(
        gradient, value, described.cost, data.rows[term] if own else 0, columns, strides, widths
    )


def _blocks(layers: tuple[tuple[int, int | None], ...], layout: Layout) -> dict[str, np.ndarray]:
    """A block for each unit's weights and bias, and one for all else, as runs of the flat vector."""
    spans, counts, others = [], [], set(range(len(layout.names)))
    for weights, bias in layers:
        units, width = layout.shapes[weights]
        runs = [(weights, width)] if bias is None else [(weights, width), (bias, 1)]
        spans += [(layout.offsets[k] + unit * length, length) for unit in range(units) for k, length in runs]
        counts += [len(runs)] * units
        others -= {weights, bias}
    if others:
        spans += [(layout.offsets[k], layout.offsets[k + 1] - layout.offsets[k]) for k in sorted(others)]
        counts.append(len(others))
    return {"spans": np.array(spans), "first_span": np.cumsum([0, *counts])}


def _require_room(recipe: StochasticRecipe, size: int, blocks: int) -> None:
    if size > recipe.most_parameters:
        raise ModelError(
            f"{recipe.name} factorises a matrix at every step, so it takes at most "
            f'{recipe.most_parameters:,} parameters, not {size:,}. Use "online_lbfgs", "tonga" or "sgd".'
        )
    if recipe.memory:
        recipe.memory.require(size, blocks)
