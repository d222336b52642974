"""A problem's compiled functions on fixed data."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from ..codegen import core
from ..errors import DataError
from ..modelling.metrics import canonical_kind
from ..runtime.compiled.evaluation import Evaluation
from ..runtime.inputs.columns import Data, data_of
from ..runtime.inputs.entries import check_consistent, check_entries
from ..runtime.inputs.indices import check_indices, smallest_layout
from ..runtime.inputs.parameters import Layout, flatten_start, large_values, layout_for
from ..runtime.inputs.validation import check_data
from ..runtime.signature import Signature
from .compilable import Compilable

LARGEST_DIAGONALISED = 2000
"""With more parameters, eigenvalues come from products with the Hessian."""
DOUBLE = np.dtype(float)


@dataclass(frozen=True)
class Conditioning:
    """What the Hessian's extreme eigenvalues say about gradient descent."""

    smallest: float
    largest: float

    @property
    def condition_number(self) -> float:
        """κ, to which the iterations needed are proportional. Infinite unless the point is in a bowl."""
        return self.largest / self.smallest if self.smallest > 0 else math.inf

    @property
    def best_rate(self) -> float:
        """1/λmax, which settles the stiffest direction in one step."""
        return 1 / self.largest if self.largest > 0 else math.inf

    @property
    def diverging_rate(self) -> float:
        """2/λmax, above which the steps grow."""
        return 2 * self.best_rate


def _with_own_indices(signature: Signature, data: Data) -> Data:
    """Indices are checked once, so what may hold them is copied: a later change must not reach a kernel."""
    if not any(term.indexing for term in signature.terms):
        return data
    pairs = zip(signature.data, data.columns, strict=True)
    return data_of(signature, [c if variable.shape else c.copy() for variable, c in pairs], data.rows)


class BoundProblem:
    """Functions of the flat parameter vector, usable as SciPy's callbacks. Each compiles at its first call.

    Arrays of float64 are read in place, not copied, unless the model has indices.
    """

    def __init__(self, problem: Compilable, data: Any = None) -> None:
        self.problem, self._given = problem, data
        self._model = problem.model
        self._predicts = problem.predicts
        self._data = _with_own_indices(self._model.signature, check_data(self._model.signature, data))
        self._entries = check_entries(self._model.signature, data=data)
        self._evaluations: dict[Layout, Evaluation] = {}
        self._by_shape: dict[tuple[int, ...], Evaluation] = {}

    def value(self, x: Any) -> float:
        return self._sums("value", x)[0]

    def gradient(self, x: Any) -> np.ndarray:
        return self._sums("gradient", x)[1]

    def hessian(self, x: Any) -> np.ndarray:
        return self._sums("hessian", x)[2]

    def metric(self, kind: str, x: Any) -> np.ndarray:
        """The "hessian", "gauss_newton", "outer_product" or "natural" metric, summed over the rows."""
        return self._sums(canonical_kind(kind), x)[2]

    def hvp(self, x: Any, v: Any) -> np.ndarray:
        """The Hessian times v, without forming it."""
        evaluation, x = self._at(x)
        v = self._at(v)[1]
        if v.size != x.size:
            raise DataError(f"v has {v.size} entries, but x has {x.size}.")
        return evaluation.run("hessian_times", self._data, x, v)

    def residuals(self, x: Any) -> np.ndarray:
        """(prediction − observation)/σ, flat, row by row."""
        if not self._predicts:
            self.problem.require_prediction("residuals(x)", "value(x)")
        evaluation, x = self._at(x)
        return evaluation.run("residuals", self._data, x)

    def jacobian(self, x: Any) -> np.ndarray:
        """The residuals' derivatives, one row for each."""
        if not self._predicts:
            self.problem.require_prediction("a Jacobian", "gradient(x)")
        evaluation, x = self._at(x)
        return evaluation.run("jacobian", self._data, x).reshape(-1, x.size)

    def conditioning(self, x: Any) -> Conditioning:
        """The Hessian's extreme eigenvalues at x, κ, and gradient descent's best and diverging rates."""
        size = self._at(x)[1].size
        if size <= LARGEST_DIAGONALISED:
            hessian = self.hessian(x)
            if not np.isfinite(hessian).all():
                raise DataError("The Hessian is not finite at this point.")
            values = np.linalg.eigvalsh(hessian)
        else:
            operator = LinearOperator((size, size), lambda v: self.hvp(x, v.ravel()), dtype=float)
            first = np.random.default_rng(0).normal(size=size)
            values = eigsh(operator, 2, which="BE", v0=first, ncv=40, tol=1e-6, return_eigenvectors=False)
        return Conditioning(float(values.min()), float(values.max()))

    def _sums(self, name: str, x: Any) -> tuple[float, Any, Any]:
        evaluation, x = self._at(x)
        return evaluation.sums(name, self._data, x)

    def _at(self, x: Any) -> tuple[Evaluation, np.ndarray]:
        """The passes for x's layout, and x as a flat vector."""
        is_flat = type(x) is np.ndarray and x.dtype is DOUBLE and x.ndim == 1
        if is_flat and (evaluation := self._by_shape.get(x.shape)):
            return evaluation, x.copy()
        signature = self._model.signature
        flat, layout = flatten_start(signature, x, self._layout_for)
        check_consistent(check_entries(signature, x), self._entries)
        if held := large_values(signature, x, flat, layout):
            check_data(signature, self._given, held=held)
        if layout not in self._evaluations:
            check_indices(signature, layout, self._data)
            self._evaluations[layout] = Evaluation(core.load(), self._model, layout, keep=True)
        if is_flat:
            self._by_shape[x.shape] = self._evaluations[layout]
        return self._evaluations[layout], flat

    def _layout_for(self, signature: Signature, size: int) -> Layout:
        """A flat vector does not say where a table ends. An earlier mapping does, or else the indices."""
        layouts = [layout for layout in self._evaluations if layout.size == size]
        if not layouts and sum(variable.rank for variable in signature.params) > 1:
            with suppress(DataError):  # `check_indices` words it better.
                layouts = [smallest_layout(signature, self._data)]
        return layouts[-1] if layouts and layouts[-1].size == size else layout_for(signature, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundProblem, (self.problem, self._given)
