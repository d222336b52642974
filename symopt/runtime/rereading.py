"""Going back to a fit's data, which the user may have changed or pickling left behind."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import DataError
from .columns import copy_of
from .gate import Inputs, check_indices
from .requirements import check_values
from .signature import Signature

_ROUNDING = 64 * np.finfo(float).eps
_LARGEST_DRIFT = 1e-10
_LARGEST_COPIED = 1 << 17
_CHANGED = (
    "The data has changed since this fit, and this needs to read it again. Ask before refilling the arrays."
)


@dataclass(frozen=True)
class Detached:
    """What a pickled result keeps of its solver."""

    signature: Signature
    problem: Any


def with_own_data(signature: Signature, inputs: Inputs) -> Inputs:
    """Inputs that refilling the user's arrays cannot change, if they are small."""
    if (
        hasattr(inputs.data, "run_pass")
        or sum(column.size for column in inputs.data.columns) > _LARGEST_COPIED
    ):
        return inputs
    return replace(inputs, data=copy_of(signature, inputs.data))


def value_at(solver: Any, inputs: Inputs, x: np.ndarray) -> float:
    """f, by a pass that solving has already built."""
    layout = inputs.parameters.layout
    plan = solver.plan(layout)
    evaluation = solver.evaluation(layout, blocks=plan.structure.width < layout.size)
    return float(evaluation.run(plan.method_pass, inputs.data, x)[0])


def unchanged_inputs(source: Any, outcome: Any) -> Inputs:
    """The fit's inputs, if they still give its f."""
    if isinstance(source, Detached):
        raise DataError("A pickled result leaves its data behind, and this needs it. Ask before pickling.")
    signature, inputs = source.signature, outcome.inputs
    try:  # An index that has changed must not reach a kernel.
        if not hasattr(inputs.data, "run_pass"):  # Dask's chunks are checked where they are read.
            for term in range(len(signature.terms)):
                check_values(signature, inputs.data, term, set())
            check_indices(signature, inputs.parameters.layout, inputs.data)
    except DataError:
        raise DataError(_CHANGED) from None

    def f(x: np.ndarray) -> float:
        return value_at(source, inputs, x)

    drift = abs(f(outcome.x) - outcome.value)
    if drift <= _LARGEST_DRIFT * abs(outcome.value):
        return inputs
    # Kernels round differently, which matters where f is all cancellation, as in an exact fit. Moving x by a
    # few roundings shows how much.
    signs = np.random.default_rng(0).choice([-1, 1], (8, len(outcome.x)))
    if drift <= 8 * np.ptp([f(outcome.x * (1 + _ROUNDING * sign)) for sign in signs]):
        return inputs
    raise DataError(_CHANGED)
