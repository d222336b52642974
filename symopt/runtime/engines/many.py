"""`solve_many`, from the user's inputs to the result."""

import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ConvergenceWarning, DataError
from ..abi import Limits, Records
from ..compiled.program import Program
from ..inputs.batch_inputs import Batch
from ..inputs.libraries import is_dask
from ..inputs.parameters import Parameters
from ..results.base_result import BaseResult
from ..results.batch_result import BatchResult
from ..status import CONVERGED, INVALID_DATA, INVALID_START, MAX_TIME
from .progress import Progress
from .threads import solve_batch
lazy from .cluster.fits import solve_blocks

_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def solve_many[R: BaseResult](
    program: Program, result_type: type[R], batch: Batch, limits: Limits, progress: bool | None, strict: bool
) -> BatchResult[R]:
    plan = program.plan(batch.layout)
    # A parameter counts as fixed only if it is in every fit.
    fixed = batch.fixed | (batch.low == batch.high)
    parameters = Parameters(np.zeros(batch.layout.size), batch.low, batch.high, fixed, batch.layout)
    program.require_applicable(parameters, batch.rows)
    solve = solve_blocks if any(is_dask(stack.array) for stack in batch.stacks()) else solve_batch
    with Progress(progress, total=batch.size, unit="fit", unit_scale=True) as bar:
        records = solve(program, batch, limits, bar.add)
    if limits.max_time < math.inf:
        records.limit[records.status == MAX_TIME] = limits.max_time
    result = BatchResult(program, result_type, batch, records, plan.recipe.name)
    if strict and (failed := records.status != CONVERGED).any():
        records.x[failed] = records.value[failed] = np.nan
        message = f"{result.summary()} Their parameters are NaN. {_first_failure(batch, records, result)}"
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(_PACKAGE,))
    return result


def _first_failure(batch: Batch, records: Records, result: BatchResult[Any]) -> str:
    first = int((records.status != CONVERGED).argmax())
    index = tuple(map(int, np.unravel_index(first, batch.shape)))
    reason = result.at(index).message
    if records.status[first] in (INVALID_START, INVALID_DATA):
        try:
            batch.check_one(first)
        except DataError as error:
            reason = str(error)
    return f"The first is fit {list(index)}: {reason}"
