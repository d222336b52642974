"""The end of a solve, whichever engine ran it, unpacked only as far as it is read."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import DataError, SymoptError
from ..abi import AT_EDGE, LARGEST_COPIED, RUNS_OFF, WITHOUT_EFFECT, Answer, Request
from ..compiled.program import Origin, Program
from ..inputs.columns import Data, data_of, packed
from ..inputs.containers import listed
from ..inputs.indices import check_indices
from ..inputs.parameters import Layout, Parameters
from ..inputs.requirements import check_values
from ..inputs.validation import Inputs
from ..linear.blocks import symmetric
from ..linear.inverse import ILL_CONDITIONED, inverter
from ..status import CONVERGED, MESSAGES, SEPARATED, STATUSES
from .state import Trace

_BLAMED = {"no_effect": WITHOUT_EFFECT, "edge": AT_EDGE}
_MOST_NAMED = 8
_ROUNDING = 64 * np.finfo(float).eps
_LARGEST_DRIFT = 1e-10
_CHANGED = (
    "The data has changed since this fit, and this needs to read it again. Ask before refilling the arrays."
)


class Outcome:
    trace: Trace | None = None

    def __init__(self, origin: Origin, method: str, answer: Answer, inputs: Inputs | Request, why: str = ""):
        self.origin, self.method, self.answer, self._given, self._why = origin, method, answer, inputs, why

    @property
    def x(self) -> np.ndarray:
        return np.frombuffer(self.answer.x)

    @property
    def converged(self) -> bool:
        return self.answer.status == CONVERGED

    @property
    def status(self) -> str:
        return STATUSES[self.answer.status]

    @cached_property
    def message(self) -> str:
        if self._why:
            return self._why
        answer, status, label = self.answer, self.status, self.layout.label
        blamed = np.flatnonzero(self._marks == _BLAMED.get(status, RUNS_OFF))
        classifies = any(term.classifies for term in self.origin.signature.terms)
        detail = SEPARATED if status == "diverged" and classifies else ""
        if status == "edge":
            with suppress(SymoptError):  # The data may be gone.
                program, inputs = self.reread()
                blamed, detail = program.explain_edge(inputs, self.x, blamed)
        message = MESSAGES[status].format(
            names=listed(map(label, blamed[:_MOST_NAMED]), _MOST_NAMED, blamed.size) or "the parameters",
            values=", ".join(f"{label(j)} = {self.x[j]:.6g}" for j in blamed[:_MOST_NAMED])
            or f"f = {answer.value:g}",
            iterations=answer.iterations,
            seconds=answer.limit,
            gain=answer.decrement / 2,
            limit=answer.limit / 2,
        )
        return message + detail

    @cached_property
    def inputs(self) -> Inputs:
        if isinstance(given := self._given, Inputs):
            return given
        signature = self.origin.signature
        start, low, high = (np.frombuffer(vector).copy() for vector in (given.start, given.low, given.high))
        columns = [np.frombuffer(c) if isinstance(c, bytes) else np.asarray(c, float) for c in given.columns]
        rows = [max((columns[k].size for k in term.columns), default=1) for term in signature.terms]
        parameters = Parameters(start, low, high, np.frombuffer(given.fixed, bool).copy(), given.plan.layout)
        return Inputs(parameters, data_of(signature, columns, rows))

    @property
    def layout(self) -> Layout:
        return self._given.parameters.layout if isinstance(self._given, Inputs) else self._given.plan.layout

    @property
    def at_bound(self) -> np.ndarray:
        return self.inputs.parameters.on_bounds(self.x)

    @property
    def undetermined(self) -> list[int]:
        return self._marks.nonzero()[0].tolist()

    @property
    def _marks(self) -> np.ndarray:
        return np.frombuffer(self.answer.marks, np.uint8)

    def kept_matrix(self, metric: str) -> np.ndarray | None:
        if self.answer.matrix is None or self.answer.metric != metric:
            return None
        return symmetric(np.frombuffer(self.answer.matrix).reshape(self.x.size, -1))

    def kept_factor(self) -> np.ndarray | None:
        """The triangle R whose RᵀR is the natural metric."""
        qr = self.answer.qr
        return None if qr is None else np.frombuffer(qr).reshape(self.x.size + 1, -1)[:-1, :-1]

    def natural_inverse(self) -> np.ndarray | None:
        """Over all the parameters, if that metric was kept and is well-conditioned."""
        answer = self.answer
        if answer.metric != "natural":
            return None
        return inverter(self.origin.core(), len(answer.marks)).inverse(answer.matrix, ILL_CONDITIONED)

    def copy_small_data(self) -> None:
        """So that refilling the user's arrays cannot change it."""
        data = self.inputs.data
        if not data.is_remote and sum(column.size for column in data.columns) <= LARGEST_COPIED:
            own = packed(self.origin.signature, data, copy=True)
            self.inputs = self._given = replace(self.inputs, data=own)

    def reread(self) -> tuple[Program, Inputs]:
        """What further passes need, if the data is still there and still gives the same f."""
        program, inputs, x, value = self.origin, self.inputs, self.x, self.answer.value
        if not isinstance(program, Program):
            raise DataError(
                "A pickled result leaves its data behind, and this needs it. Ask before pickling."
            )
        try:  # An index that has changed must not reach a kernel.
            if not inputs.data.is_remote:  # Dask's chunks are checked where they are read.
                for term in range(len(program.signature.terms)):
                    check_values(program.signature, inputs.data, term, set())
                check_indices(program.signature, self.layout, inputs.data)
        except DataError:
            raise DataError(_CHANGED) from None
        drift = abs(program.value(inputs, x) - value)
        if drift <= _LARGEST_DRIFT * abs(value):
            return program, inputs
        # Kernels round differently, which matters where f is all cancellation, as in an exact fit. Moving x
        # by a few roundings shows how much.
        signs = np.random.default_rng(0).choice([-1, 1], (8, len(x)))
        if drift <= 8 * np.ptp([program.value(inputs, x * (1 + _ROUNDING * sign)) for sign in signs]):
            return program, inputs
        raise DataError(_CHANGED)

    def __getstate__(self) -> dict[str, Any]:
        data = self.inputs.data
        inputs = replace(self.inputs, data=Data((), (), data.rows, zero_weights=data.zero_weights))
        return {**vars(self), "origin": self.origin.detached(), "inputs": inputs, "_given": inputs}
