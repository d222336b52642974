"""One fit with its uncertainty: what a result shows, and what inference works from."""

from functools import cached_property

import numpy as np

from ...errors import DataError
from ..compiled.program import Program
from ..inputs.containers import ByName
from ..inputs.validation import Inputs
from ..linear.blocks import group_indices
from ..linear.inverse import (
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

_NO_DIGITS = 1e11
"""Beyond this condition number, an inverse of the matrix itself has too few digits for an error bar."""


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
        run, x = program.evaluation(self.outcome.layout).run, self.outcome.x

        def times(columns: np.ndarray) -> np.ndarray:
            products = [run(f"{name}_times", inputs.data, x, column.copy()) for column in columns.T]
            return np.reshape(products, columns.T.shape).T

        return times

    def inverse(self, metric: str, free: np.ndarray) -> Inverse:
        outcome = self.outcome
        if (factor := outcome.kept_factor()) is not None and metric == outcome.answer.metric:
            return invert_factor(factor, free)
        if self.is_dense:
            kept = outcome.kept_matrix(metric)
            matrix = self._evaluate(metric).corner if kept is None else kept
            inverse = invert_dense(outcome.origin.core(), matrix, free)
        else:
            inverse = invert(self._evaluate(metric), free)
        if not (inverse.is_doubtful or outcome.undetermined):
            return inverse
        try:
            return self._refined(metric, free) or inverse
        except DataError:  # The data is gone. The kept matrix serves if it has digits, and the solver's rank.
            if inverse.condition > _NO_DIGITS or (inverse.null and not outcome.undetermined):
                raise
            return inverse

    def _refined(self, metric: str, free: np.ndarray) -> Inverse | None:
        # A Hessian is singular only on the very floor of a curved valley, the natural metric also near it.
        if metric == "hessian" and self.outcome.origin.signature.predicts:
            natural = self._refined("natural", free)
            if similar := natural and natural.of_similar(self._times(metric)):
                return similar
        program, inputs = self._reread
        evaluation, x = program.evaluation(self.outcome.layout, not self.is_dense), self.outcome.x
        if metric == "natural" and self.is_dense and program.kernels.offers("whitened"):
            factor = evaluation.factor(inputs.data, x)
            if np.isfinite(factor).all():  # Or else a penalty curves downward.
                return invert_factor(factor, free)
        if (rows := evaluation.refined_factor(metric, inputs.data, x, free)) is None:
            return None
        return invert_factor(rows if self.is_dense else Arrow.of_rows(rows, self.groups), free)

    def sandwich(self, inverse: Inverse) -> Factored:
        if inverse.is_doubtful:
            return inverse.sandwich(self._times("row_outer_product"))
        return inverse.sandwich(
            self._evaluate("row_outer_product").scaled(1.0 * (inverse.scale != 0)).__matmul__
        )
