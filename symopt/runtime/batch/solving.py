"""`solve_many`, from the user's inputs to the result."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import ConvergenceWarning, DataError
from ..arrays import is_dask
from ..gate import Data, Inputs, Parameters
from ..status import CONVERGED
from .inputs import Batch
from .records import Records
from .result import BatchResult
from .running import INVALID_DATA, INVALID_START, Limits, progress_bar, solve_batch

if TYPE_CHECKING:
    from ..solver import CompiledSolver


def solve_many(
    solver: CompiledSolver, batch: Batch, limits: Limits, progress: bool | None, strict: bool
) -> BatchResult:
    plan = solver.plan(batch.layout)
    # A parameter counts as fixed only if it is in every fit.
    fixed = batch.fixed | (batch.low == batch.high)
    parameters = Parameters(np.zeros(batch.layout.size), batch.low, batch.high, fixed, batch.layout)
    solver._require_applicable(plan, Inputs(parameters, Data((), (), batch.rows)))
    with progress_bar(batch.size, progress) as advance:
        if any(is_dask(stack.array) for stack in batch.stacks()):
            from ..cluster.fits import solve_blocks

            records = solve_blocks(solver, batch, limits, advance)
        else:
            records = solve_batch(solver, batch, limits, advance)
    result = BatchResult(solver, batch, records, plan.recipe.name)
    if strict and (failed := records.status != CONVERGED).any():
        records.x[failed] = records.value[failed] = np.nan
        _warn(f"{result.summary()} Their parameters are NaN. {_first_failure(batch, records, result)}")
    return result


def _first_failure(batch: Batch, records: Records, result: BatchResult) -> str:
    first = int((records.status != CONVERGED).argmax())
    index = tuple(map(int, np.unravel_index(first, batch.shape)))
    reason = result.at(index).message
    if records.status[first] in (INVALID_START, INVALID_DATA):
        try:
            batch.check_one(first)
        except DataError as error:
            reason = str(error)
    return f"The first is fit {list(index)}: {reason}"


def _warn(message: str) -> None:
    """Warn at the user's own line."""
    import inspect

    package, frame, level = str(Path(__file__).parents[2]), inspect.currentframe(), 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
