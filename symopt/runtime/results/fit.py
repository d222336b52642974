"""One fit with its uncertainty: what a result shows, and what inference works from."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from ...errors import DataError
from ..compiled.program import Program
from ..inputs.containers import ByName
from ..inputs.validation import Inputs
from ..linear.blocks import group_indices
from ..linear.inverse import (
    ILL_CONDITIONED,
    Arrow,
    Factored,
    Inverse,
    Product,
    invert,
    invert_dense,
    invert_factor,
)
from .outcome import Outcome
from .uncertainty import (
    LARGEST_CHEAP,
    LARGEST_MATRIX,
    Uncertainty,
    count_observations,
    default_kind,
    inverted_metric,
    is_cheap,
    is_estimated,
    require_likelihood,
)


class Fit:
    def __init__(self, outcome: Outcome, kind: str | None = None) -> None:
        """`kind` is that of the covariance, or None for the default."""
        self.outcome, self.kind = outcome, kind
        self.signature, self.problem = outcome.origin.signature, outcome.origin.problem
        self.layout, self.x, self.value = outcome.layout, outcome.x, outcome.answer.value

    @property
    def params(self) -> ByName:
        return self.layout.unflatten(self.x)

    @property
    def observations(self) -> int:
        return count_observations(self.signature, self.outcome.inputs.data)

    @property
    def has_cheap_errors(self) -> bool:
        """Whether error bars may be computed without being asked for."""
        return self.outcome.converged and is_cheap(self.signature, self.layout)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        signature, outcome, kind = self.signature, self.outcome, self.kind or default_kind(self.signature)
        if kind != "sandwich":
            require_likelihood(signature)
        at_bound, matrices = outcome.at_bound, _Matrices(outcome)
        free = ~(outcome.inputs.parameters.fixed | at_bound)
        inverse = matrices.inverse(inverted_metric(signature, kind), free)
        undetermined = inverse.undetermined()
        if marked := outcome.undetermined:
            undetermined[marked] |= free[marked]
        scaled = matrices.sandwich(inverse) if kind == "sandwich" else inverse.covariance
        facts = is_estimated(signature), self.value, self.observations, outcome.converged
        return Uncertainty(kind, inverse, scaled, *facts, at_bound, undetermined)


class _Matrices:
    """The matrices at the answer: those that the solver kept, or else from the data."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, layout = outcome, outcome.layout
        self.groups = group_indices(outcome.origin.signature, layout)
        if (shared := layout.size - self.groups.size) > LARGEST_MATRIX:
            raise DataError(
                f"Error bars for {shared} parameters need a {shared}×{shared} matrix, and the limit is "
                f"{LARGEST_MATRIX}. Products with it are available from problem.bind(data).hvp."
            )
        self.is_dense = not self.groups.size or layout.size <= LARGEST_CHEAP // 5

    @cached_property
    def _reread(self) -> tuple[Program, Inputs]:
        return self.outcome.reread()

    def _evaluate(self, name: str) -> Arrow:
        program, inputs = self._reread
        matrix = program.sums(inputs, self.outcome.x, name, blocks=not self.is_dense)[2]
        return Arrow.dense(matrix) if self.is_dense else Arrow.packed(matrix, self.groups)

    def _times(self, name: str) -> Product:
        program, inputs = self._reread
        run = program.evaluation(self.outcome.layout).run
        return lambda v: run(f"{name}_times", inputs.data, self.outcome.x, v)

    def inverse(self, metric: str, free: np.ndarray) -> Inverse:
        outcome = self.outcome
        if not self.is_dense:
            return invert(self._evaluate(metric), free)
        if metric == "natural" and (factor := outcome.kept_factor()) is not None:
            return invert_factor(factor, free)
        kept = outcome.kept_matrix(metric)
        matrix = self._evaluate(metric).corner if kept is None else kept
        inverse = invert_dense(outcome.origin.core(), matrix, free)
        # A Hessian is singular only on the very floor of a curved valley, the natural metric also near it.
        is_doubtful = inverse.condition > ILL_CONDITIONED or outcome.undetermined
        if is_doubtful and outcome.origin.signature.terms[0].whitened:
            with suppress(DataError):  # If the data is gone, the kept matrix still gives several digits.
                program, inputs = self._reread
                factor = program.evaluation(outcome.layout).factor(inputs.data, outcome.x)
                if not np.isfinite(factor).all():  # A penalty curves downward.
                    return inverse
                natural = invert_factor(factor, free)
                return natural if metric == "natural" else natural.of_similar(self._times(metric)) or inverse
        return inverse

    def sandwich(self, inverse: Inverse) -> Factored:
        if self.is_dense and inverse.rank and inverse.condition > ILL_CONDITIONED:
            return inverse.sandwich_by_products(self._times("row_outer_product"))
        return inverse.sandwich(self._evaluate("row_outer_product"))
