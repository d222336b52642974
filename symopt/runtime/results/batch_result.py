"""What `solve_many` returns."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from ...errors import ConvergenceError, DataError, SymoptError
from ..abi import IS_FIXED, MARKS, ON_BOUND, Answer, Records
from ..compiled.program import Origin
from ..inputs.batch_inputs import Batch
from ..inputs.columns import Data
from ..inputs.containers import ByName, listed
from ..inputs.parameters import Parameters, check_bounds
from ..inputs.validation import Inputs
from ..machine import require_memory
from ..status import CONVERGED, STATUSES
from .base_result import BaseResult
from .batch_uncertainty import batch_uncertainty, lower_triangles, observations
from .fit import Fit
from .outcome import Outcome
from .uncertainty import default_matrices, require_likelihood

_BLOCK = 2**16  # Entries of covariance matrices at a time


def _member(owner: Any, name: str) -> Any:
    member = getattr(owner, name)
    return member() if callable(member) else member


class BatchResult[R: BaseResult]:
    """The members of a `Result`, as arrays over the batch."""

    trace = None
    __iter__ = None  # Or Python would iterate by indexing, which is by parameter.

    def __init__(
        self, origin: Origin, result_type: type[R], batch: Batch, records: Records, method: str
    ) -> None:
        self.shape, self.method, self._origin, self._result_type = batch.shape, method, origin, result_type
        self._records, self._layout, self._rows = records, batch.layout, batch.rows
        self._inputs_of: Callable[[int], Inputs] | None = batch.check_one

    x = property(lambda self: self._shaped(self._records.x), doc="(batch…, parameters)")
    value = property(lambda self: self._shaped(self._records.value))
    iterations = property(lambda self: self._shaped(self._records.iterations))
    evaluations = property(lambda self: self._shaped(self._records.evaluations))
    converged = property(lambda self: (self._records.status == CONVERGED).reshape(self.shape))

    @cached_property
    def status(self) -> np.ndarray:
        return self._shaped(np.array(STATUSES, object)[self._records.status])

    @cached_property
    def message(self) -> np.ndarray:
        status, origin = self._records.status, self._origin.detached()
        messages = np.empty(len(status), object)
        messages.fill("A further step would lower f by less than the tolerance.")
        for i in np.flatnonzero(status != CONVERGED).tolist():
            messages[i] = Outcome(origin, self.method, self._answer(i), self._bare_inputs(i)).message
        return self._shaped(messages)

    @property
    def params(self) -> ByName:
        return self._layout.unflatten(self.x)

    def __getitem__(self, parameter: Any) -> np.ndarray:
        try:
            span, shape = self._layout.locate(parameter, "the result")
        except DataError as error:
            raise KeyError(f"{error} For one fit of the batch, use at().") from None
        return self._records.x[:, span].reshape(self.shape + shape).copy()

    @cached_property
    def at_bound(self) -> np.ndarray:
        """A tuple of names for each fit."""
        return self._names(self._records.flags & ON_BOUND != 0)

    @cached_property
    def undetermined(self) -> np.ndarray:
        """A tuple of names for each fit."""
        return self._names(self._records.flags & MARKS != 0)

    @property
    def stderr(self) -> ByName:
        """As a single fit's, and NaN where the fit failed."""
        return self._layout.unflatten(self._stderr)

    @cached_property
    def covariance(self) -> np.ndarray:
        """(batch…, parameters, parameters)"""
        count, d = math.prod(self.shape), self._layout.size
        require_memory(count * d * d, f"The covariances of {count:,} fits of {d:,} parameters", "stderr")
        return self._gather("covariance", (d, d))

    @property
    def correlation(self) -> np.ndarray:
        errors = np.where(np.isfinite(self._stderr) & (self._stderr > 0), self._stderr, np.nan)
        return (self.covariance / (errors[..., None] * errors[..., None, :])).clip(-1, 1)

    @property
    def observations(self) -> np.ndarray:
        return observations(self._origin.signature, self._rows, self._records).reshape(self.shape)

    @cached_property
    def dof(self) -> np.ndarray:
        return self._gather("dof", (), int)

    def at(self, *index: Any) -> R:
        """One fit, with all that a single result can do."""
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        if len(index) != len(self.shape):
            raise IndexError(
                f"A batch of shape {self.shape} needs {len(self.shape)} indices, not {len(index)}."
            )
        if not all(-n <= operator.index(i) < n for n, i in zip(self.shape, index, strict=True)):
            raise IndexError(f"A batch of shape {self.shape} has no fit {[*map(int, index)]}.")
        places = [i % n for n, i in zip(self.shape, index, strict=True)]
        return self._result_type(self._with_inputs(int(np.ravel_multi_index(places, self.shape))))

    def best(self, axis: int | tuple[int, ...] | None = None) -> Any:
        """The converged fit with the least f, as a `Result`; or the best along some axes, as a batch."""
        values = np.where(self.converged, self.value, np.inf)
        if axis is None:
            if not self.converged.any():
                raise ConvergenceError(f"No fit converged, so there is no best. {self.summary()}", self)
            return self._result_type(self._with_inputs(int(values.argmin())))
        numbers = np.arange(values.size).reshape(self.shape)
        is_least = values == values.min(axis, keepdims=True)
        winners = np.asarray(np.where(is_least, numbers, values.size).min(axis))
        chosen, inputs_of = object.__new__(BatchResult), self._inputs_of
        vars(chosen).update(
            self._essentials(),
            shape=winners.shape,
            _records=self._records.select(winners.ravel()),
            _inputs_of=inputs_of and (lambda i: inputs_of(int(winners.flat[i]))),
        )
        return chosen

    def summary(self) -> str:
        """How many fits ended in each way."""
        counts = np.bincount(self._records.status, minlength=len(STATUSES))
        total, reasons = len(self._records.status), np.argsort(-counts, kind="stable")
        failures = [f"{counts[k]:,} {STATUSES[k]}" for k in reasons if counts[k] and k != CONVERGED]
        if not failures:
            return f"All {total:,} fits converged."
        return f"{total - counts[CONVERGED]:,} of {total:,} fits failed: {listed(failures, len(failures))}."

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each fit: parameters, their errors if any, f and the status."""
        records, labels = self._records, list(map(self._layout.label, range(self._layout.size)))
        columns = [*zip(labels, records.x.T, strict=True)]
        if default_matrices(self._origin.signature):
            errors = self._stderr.reshape(records.x.shape).T
            columns += zip((f"{label} stderr" for label in labels), errors, strict=True)
        columns += [("value", records.value), ("status", self.status.ravel())]
        index = pd.MultiIndex.from_product(map(range, self.shape)) if len(self.shape) > 1 else None
        frame = pd.DataFrame({k: values for k, (_, values) in enumerate(columns)}, index)
        return frame.set_axis([name for name, _ in columns], axis=1)  # A parameter may be named "value".

    def __repr__(self) -> str:
        return f"<BatchResult of shape {self.shape} by {self.method}. {self.summary()}>"

    def __getstate__(self) -> dict[str, Any]:
        information = self._records.information
        if information.size and (self._origin.signature.robust or np.isnan(information[:, 0]).any()):
            with suppress(SymoptError):  # Some fits may need the data, which is left behind.
                self._stderr  # noqa: B018
        # Without their matrices, error bars cannot be worked out again.
        names = ("_reread",) if information.size else ("_stderr", "covariance", "dof")
        known = {name: vars(self)[name] for name in names if name in vars(self)}
        return {**self._essentials(), **known, "_origin": self._origin.detached(), "_inputs_of": None}

    def _essentials(self) -> dict[str, Any]:
        names = "shape", "method", "_origin", "_result_type", "_records", "_layout", "_rows"
        return {name: vars(self)[name] for name in names}

    def _shaped(self, array: np.ndarray) -> np.ndarray:
        """Over the batch's axes. It is not a copy, so it is read-only."""
        view = array.reshape(self.shape + array.shape[1:])
        view.flags.writeable = False
        return view

    def _names(self, mask: np.ndarray) -> np.ndarray:
        names, marked = np.empty(len(mask), object), np.flatnonzero(mask.any(axis=1))
        names.fill(())
        patterns, which = np.unique(mask[marked], axis=0, return_inverse=True)
        labels = (tuple(map(self._layout.label, np.flatnonzero(pattern).tolist())) for pattern in patterns)
        names[marked] = np.fromiter(labels, object, len(patterns))[which.ravel()]
        return self._shaped(names)

    @cached_property
    def _stderr(self) -> np.ndarray:
        return self._gather("stderr", (self._layout.size,))

    def _gather(self, name: str, shape: tuple[int, ...], kind: type = float) -> np.ndarray:
        """A member of each fit's `Uncertainty`."""
        require_likelihood(self._origin.signature)
        out: np.ndarray = np.empty((len(self._records.status), *shape), kind)
        if not self._records.information.size:
            for i in range(len(out)):
                out[i] = _member(self._fit(i) if name == "dof" else self._fit(i).uncertainty, name)
            return self._shaped(out)
        step, smoothing = _BLOCK // self._layout.size**2, self._result_type._smoothing
        for first in range(0, len(out), step):
            records = self._records.select(slice(first, first + step))
            with np.errstate(all="ignore"):
                uncertainty, needs_rows = batch_uncertainty(self._origin, self._rows, records, smoothing)
                out[first : first + step] = _member(uncertainty, name)
            for i in (first + np.flatnonzero(needs_rows)).tolist():
                if i not in self._reread:
                    one = self._fit(i).uncertainty
                    self._reread[i] = {"stderr": one.stderr(), "covariance": one.covariance(), "dof": one.dof}
                out[i] = self._reread[i][name]
        return self._shaped(out)

    @cached_property
    def _reread(self) -> dict[int, dict[str, Any]]:
        """What was found for the fits whose kept matrices would not do."""
        return {}

    def _fit(self, i: int) -> Fit:
        return Fit(self._with_inputs(i), None, self._result_type._smoothing)

    def _with_inputs(self, i: int) -> Outcome:
        bare = self._bare_inputs(i)
        with suppress(DataError):  # The inputs never were valid, or have been overwritten.
            if self._inputs_of and (inputs := self._inputs_of(i)).data.rows == bare.data.rows:
                return Outcome(self._origin, self.method, self._answer(i), inputs)
        return Outcome(self._origin.detached(), self.method, self._answer(i), bare)

    def _bare_inputs(self, i: int) -> Inputs:
        """What is known of a fit's inputs without them."""
        fit, layout = self._records.select(i), self._layout
        low, high = check_bounds(self._origin.signature, layout, None)
        low[fit.flags & ON_BOUND != 0] = fit.x[fit.flags & ON_BOUND != 0]
        data = Data((), (), tuple((self._rows - fit.omitted).tolist()), zero_weights=int(fit.zero_weights))
        return Inputs(Parameters(fit.x, low, high, fit.flags & IS_FIXED != 0, layout), data)

    def _answer(self, i: int) -> Answer:
        fit = self._records.select(i)
        numbers = {
            name: getattr(fit, name).item()
            for name in ("value", "decrement", "limit", "iterations", "evaluations")
        }
        answer = Answer(int(fit.status), fit.x.tobytes(), marks=(fit.flags & MARKS).tobytes(), **numbers)
        if not (fit.information.size and fit.status == CONVERGED) or np.isnan(fit.information[0]):
            return answer
        lower = lower_triangles(fit.information, self._layout.size)
        return answer._replace(
            metric=default_matrices(self._origin.signature)[0],
            matrix=(np.tril(lower @ lower.T) if fit.is_factor else lower).tobytes(),
            qr=np.pad(lower.T, (0, 1)).tobytes() if fit.is_factor else None,
        )
