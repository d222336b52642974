"""One class out of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ...errors import ModelError
from ...expressions.functions import CrossEntropy, Entry, Softmax
from ..pieces import Condition, Piece, Row, new_slots
from .base import PredictionLoss
from .distribution import Observed


@dataclass(frozen=True)
class Categorical(PredictionLoss):
    """A class numbered from 0, with probabilities `so.softmax(logits)`."""

    label: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "label")
        if not isinstance(prediction, Softmax):
            raise ModelError("A Categorical loss needs the prediction so.softmax(logits).")
        if isinstance(self.label, tuple) or self.label.is_Matrix:
            raise ModelError("The label of Categorical is one column of class numbers, not one-hot columns.")
        logits, last = prediction.args[0], int(prediction.rows) - 1
        classes = Condition(self.label, f"a label must be a whole number from 0 to {last}", 0, last, True)
        if isinstance(logits, sp.MatrixBase):
            outputs, slots = tuple(logits), new_slots(len(logits))
            total = sp.log(sp.Add(*map(sp.exp, slots)))
            picks = [(slot, sp.Eq(self.label, k)) for k, slot in enumerate(slots[:-1])]
            loss = total - sp.Piecewise(*picks, (slots[-1], True))
        else:
            outputs, slots = (Entry(logits),), new_slots(1)
            loss = CrossEntropy(slots[0], self.label)
        # In the logits the Hessian holds no observation, so it is its own expectation.
        return Row((Piece(outputs, slots, loss, "hessian"),), "expected", conditions=(classes,))

    def observed(self, prediction: Any, params: tuple[Any, ...]) -> Observed:
        logits = prediction.args[0]
        return Observed(tuple(logits) if isinstance(logits, sp.MatrixBase) else logits, link="softmax")
