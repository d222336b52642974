"""The end of a solve, unpacked only as far as it is read."""

from functools import cached_property
from typing import Any

import numpy as np

from .arrays import listed
from .columns import data_of
from .gate import Inputs, Parameters
from .plan import Plan
from .signature import PASSES, Signature
from .status import CONVERGED, MESSAGES, STATUSES
from .structure import symmetric

RUNS_OFF, WITHOUT_EFFECT = 2, 3
"""The marks that the certificate puts on the parameters that made a solve fail."""


def on_bounds(given: Parameters, x: np.ndarray) -> list[int]:
    return np.flatnonzero(((x <= given.low) | (x >= given.high)) & ~given.fixed).tolist()


class Outcome:
    def __init__(self, answer: Any, method: str, inputs: Inputs, trace: Any = None) -> None:
        self._answer, self.method, self.inputs, self.trace = answer, method, inputs, trace

    value = property(lambda self: self._answer.value)
    iterations = property(lambda self: self._answer.iterations)
    evaluations = property(lambda self: self._answer.evaluations)
    converged = property(lambda self: self._answer.status == CONVERGED)
    status = property(lambda self: STATUSES[self._answer.status])
    x = property(lambda self: np.frombuffer(self._answer.x))

    @property
    def message(self) -> str:
        blamed = np.flatnonzero(self._marks == (WITHOUT_EFFECT if self.status == "no_effect" else RUNS_OFF))
        names = listed(map(self.inputs.parameters.layout.label, blamed[:8]), 8, blamed.size)
        return MESSAGES[self.status].format(
            names=names or "the parameters", iterations=self.iterations, gain=self._answer.decrement / 2
        )

    @property
    def at_bound(self) -> list[int]:
        return on_bounds(self.inputs.parameters, self.x)

    @property
    def undetermined(self) -> list[int]:
        return self._marks.nonzero()[0].tolist()

    @property
    def information(self) -> np.ndarray | None:
        matrix = self._answer.matrix
        return matrix and symmetric(np.frombuffer(matrix).reshape(self.x.size, -1))

    @property
    def information_kind(self) -> str | None:
        return self._answer.matrix and list(PASSES)[self._answer.metric]

    def natural_inverse(self) -> np.ndarray | None:
        """A quick inverse of `information`, if that is the natural metric and well-conditioned."""
        return self._answer.natural_inverse()

    @property
    def factor(self) -> np.ndarray | None:
        root = self._answer.root
        return root and np.frombuffer(root).reshape(self.x.size + 1, -1)[:-1, :-1]

    @property
    def _marks(self) -> np.ndarray:
        return np.frombuffer(self._answer.marks, np.uint8)


class ShortcutOutcome(Outcome):
    """Of a solve whose inputs compiled code checked. Their record is made when it is first needed."""

    trace = None

    def __init__(self, attempt: tuple[Any, ...], plan: Plan, signature: Signature) -> None:
        self._answer, self._columns, self._request = attempt
        self.method, self._plan, self._signature = plan.recipe.name, plan, signature

    @cached_property
    def inputs(self) -> Inputs:  # type: ignore[override]
        vectors, fixed = self._request
        start, low, high = np.frombuffer(vectors).reshape(3, -1)[:, : len(fixed)].copy()
        columns = [np.frombuffer(c) if isinstance(c, bytes) else np.asarray(c, float) for c in self._columns]
        lengths = [column.size for column in columns]
        rows = [max((lengths[k] for k in term.columns), default=1) for term in self._signature.terms]
        parameters = Parameters(start, low, high, np.frombuffer(fixed, bool).copy(), self._plan.layout)
        return Inputs(parameters, data_of(self._signature, columns, rows))
