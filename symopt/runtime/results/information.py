"""The matrices at an answer: those that the solver kept, or else from the data."""

from collections.abc import Container
from functools import cached_property

import numpy as np

from ...errors import DataError
from ..abi import FEW_FAILURES, STEEP
from ..compiled.evaluation import Evaluation, only_terms
from ..compiled.program import Program
from ..inputs.columns import Data
from ..inputs.containers import listed
from ..inputs.validation import Inputs
from ..linear.blocks import group_indices
from ..linear.inverse import ILL_CONDITIONED, Arrow, Inverse, Product, invert, invert_dense, invert_factor
from ..linear.rank import rank_by_products
from ..machine import require_memory
from .outcome import Outcome
from .uncertainty import LARGEST_CHEAP, LARGEST_MATRIX, NoErrorBars

_NO_DIGITS = 1e11
"""Beyond this condition number, an inverse of the matrix itself has too few digits for an error bar."""
_COPIES = 12
"""Of a matrix, while it is inverted."""
_MISMATCH = 2.0
"""Kinks matter if f's rise over a standard error is off the Hessian's forecast by this factor."""


class Information:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.signature, self.at_bound = outcome, outcome.origin.signature, outcome.at_bound
        self.free = ~(outcome.inputs.parameters.fixed | self.at_bound)
        self._groups = group_indices(self.signature, outcome.layout)
        self._shared = outcome.layout.size - self._groups.size
        self._is_dense = not self._groups.size or outcome.layout.size <= LARGEST_CHEAP // 5
        self._formed: dict[tuple[str, Container[int] | None], Arrow] = {}
        self._inverses: dict[str, Inverse] = {}

    @cached_property
    def _reread(self) -> tuple[Program, Inputs]:
        return self.outcome.reread()

    @property
    def passes(self) -> Evaluation:
        return self._reread[0].evaluation(self.outcome.layout, not self._is_dense)

    def data(self, terms: Container[int] | None = None) -> Data:
        """Of these terms, or of all."""
        data = self._reread[1].data
        return data if terms is None else only_terms(data, terms)

    def gradient(self, by_pass: str, terms: Container[int] | None = None) -> np.ndarray:
        """Over the free parameters."""
        return np.where(self.free, self.passes.sums(by_pass, self.data(terms), self.outcome.x)[1], 0)

    def matrix(self, metric: str, terms: tuple[int, ...] | None = None) -> Arrow:
        if (metric, terms) not in self._formed:
            matrix = self.passes.sums(metric, self.data(terms), self.outcome.x)[2]
            arrow = Arrow.dense(matrix) if self._is_dense else Arrow.packed(matrix, self._groups)
            self._formed[metric, terms] = arrow
        return self._formed[metric, terms]

    def times(self, metric: str, terms: Container[int] | None = None) -> Product:
        return self.passes.times(metric, self.data(terms), self.outcome.x)

    def rank_by_products(self) -> int | None:
        """Without a matrix. None if that is not possible."""
        if not self._reread[0].kernels.offers("natural_diagonal"):
            return None
        diagonal = self.passes.run("natural_diagonal", self.data(), self.outcome.x)
        return rank_by_products(self.times("natural"), np.where(self.free, diagonal, 0))

    def inverse(self, metric: str) -> Inverse:
        if metric not in self._inverses:
            self._inverses[metric] = self._invert(metric)
        return self._inverses[metric]

    def _invert(self, metric: str) -> Inverse:
        outcome, free = self.outcome, self.free
        if (factor := outcome.kept_factor()) is not None and metric == outcome.answer.metric:
            return invert_factor(factor, free)
        if self._shared > LARGEST_CHEAP:
            self._require_room()
        if self._is_dense:
            kept = outcome.kept_matrix(metric)
            inverse = invert_dense(
                outcome.origin.core(), self.matrix(metric).corner if kept is None else kept, free
            )
        else:
            inverse = invert(self.matrix(metric), free)
        is_sound = inverse.condition < ILL_CONDITIONED
        if is_sound and not (inverse.null or outcome.undetermined):
            return inverse
        try:
            if is_sound and self._shared > LARGEST_CHEAP and inverse.is_null(self.times(metric)):
                return inverse  # A factor so large takes long, and would only say the same.
            return self._refined(metric) or inverse
        except DataError:  # The data is gone. The kept matrix serves if it has digits, and the solver's rank.
            if inverse.condition > _NO_DIGITS or (inverse.null and not outcome.undetermined):
                raise
            return inverse

    def _require_room(self) -> None:
        size, shared = self.outcome.layout.size, self._shared
        if shared > LARGEST_MATRIX:
            raise DataError(
                f"Error bars and the exact rank of {shared} parameters need a {shared}×{shared} matrix, and "
                f"the limit is {LARGEST_MATRIX}. Products with it are available from problem.bind(data).hvp."
            )
        what = f"The matrices for the error bars and the exact rank of {size:,} parameters"
        require_memory(_COPIES * size * shared, what, "fewer parameters, or problem.bind(data).hvp")

    def _refined(self, metric: str) -> Inverse | None:
        # A Hessian is singular only on the very floor of a curved valley, the natural metric also near it.
        if metric == "hessian" and self.signature.predicts:
            natural = self._refined("natural")
            if similar := natural and natural.of_similar(self.times(metric)):
                return similar
        if metric == "natural" and self._is_dense and self._reread[0].kernels.offers("whitened"):
            factor = self.passes.factor(self.data(), self.outcome.x)
            if np.isfinite(factor).all():  # Or else a penalty curves downward.
                return invert_factor(factor, self.free)
        if (rows := self.passes.refined_factor(metric, self.data(), self.outcome.x, self.free)) is None:
            return None
        return invert_factor(rows if self._is_dense else Arrow.of_rows(rows, self._groups), self.free)

    def rises(self, inverse: Inverse, size: float, *, is_mixed: bool = False) -> np.ndarray:
        """f's rise to both sides along each direction of an inverse Hessian, as a share of its forecast.

        The forecast is `size`, in each group that takes part. With `is_mixed`, one direction serves for all.
        """
        (program, inputs), x, root = self._reread, self.outcome.x, inverse.covariance
        directions = inverse.directions(root).T * np.sqrt(size)
        counts = np.append(root.left.any(axis=0), root.block_left.any(axis=1).sum(axis=0))[: len(directions)]
        directions, counts = directions[counts > 0], counts[counts > 0]
        if is_mixed and counts.size:
            directions, counts = directions.sum(axis=0, keepdims=True) / np.sqrt(counts.sum()), np.ones(1)
        values = [program.value(inputs, x + v) + program.value(inputs, x - v) for v in directions]
        return (np.array(values) - 2 * self.outcome.answer.value) / (size * counts)

    def may_be_on_kinks(self, inverse: Inverse) -> bool:
        answer = self.outcome.answer
        return inverse.null is not None or answer.evaluations - answer.iterations > FEW_FAILURES

    def refuse_kinks(self, inverse: Inverse, unit: float) -> None:
        """Raise NoErrorBars if it is kinks, sharp or barely rounded, that hold the minimum in place.

        The covariance is roughly `unit` times the inverse Hessian.
        """
        outcome, diagonal = self.outcome, self.matrix("hessian").diagonal()
        blamed = self.free & (diagonal == 0)
        blamed[outcome.undetermined] = False
        if unit and not blamed.any():
            is_steep = self.gradient("hessian") ** 2 > STEEP * unit * abs(diagonal)
            rises = self.rises(inverse, unit, is_mixed=not is_steep.any())
            blamed = is_steep & (inverse.undetermined() | ~(rises < _MISMATCH).all())
            if (rises < 1 / _MISMATCH).any():
                blamed = self.free
        if (places := np.flatnonzero(blamed)).size:
            names = listed(map(outcome.layout.label, places[:8]), 8, places.size)
            raise NoErrorBars(
                f"f is not quadratic in {names} at this minimum, as on a kink, so its Hessian says "
                "nothing of the errors. For least absolute deviations, Residuals with a Huber loss of small "
                "scale has them."
            )
