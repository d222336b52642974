"""Solving a batch on threads. Each converts, checks and solves a chunk at a time, mostly without the GIL."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ..abi import Limits, Records
from ..compiled.host import Host
from ..compiled.plan import Plan
from ..compiled.program import Program
from ..compiled.time_limit import OutOfTime
from ..inputs.batch_inputs import Batch
from ..inputs.chunk import Chunk
from ..machine import default_threads
from ..results.batch_uncertainty import kept_matrices, records_for
from ..status import INVALID_DATA, INVALID_START, MAX_TIME, NOT_FINITE

CHUNK_VALUES = 2**18
"""The most doubles of input that a thread holds, unless one fit has more."""
CHUNK_WORK = 2 * 10**7
"""Roughly the most arithmetic in one pass over a chunk, so that the bar keeps moving."""
THREAD_WORK = 2 * 10**6
"""The least of that which repays a thread, and the Python that prepares a chunk."""
_DRIVER_WORK = 1500  # What a pass costs beside its rows


def solve_batch(program: Program, batch: Batch, limits: Limits, advance: Callable[[int], Any]) -> Records:
    """`advance` is told the number of fits in each chunk that is done."""
    plan = program.plan(batch.layout)
    records = records_for(batch.signature, plan, batch.size)
    metric = next(iter(kept_matrices(batch.signature, plan)), None)
    threads = limits.threads or default_threads()
    chunks = list(_divide(batch, plan, threads))
    try:
        limits = program.build(plan.passes, limits)
    except OutOfTime:
        for fits in chunks:
            _solve_chunk(None, Chunk(batch, fits), records.select(slice(fits.start, fits.stop)), metric)
        return records
    workspaces = [
        program.core().BatchWorkspace(Host(program.kernels), plan) for _ in range(min(threads, len(chunks)))
    ]
    for workspace in workspaces:  # Threads that find no chunk share the rows of a fit instead.
        workspace.set_limits(replace(limits, threads=threads // len(workspaces)))
    waiting = iter(chunks)  # Threads may share a list's iterator.

    @contextmanager
    def stopping_all_on_error() -> Iterator[None]:
        try:
            yield
        except BaseException:
            chunks.clear()
            for workspace in workspaces:
                workspace.interrupt()
            raise

    def work(workspace: Any) -> None:
        for fits in waiting:
            _solve_chunk(workspace, Chunk(batch, fits), records.select(slice(fits.start, fits.stop)), metric)
            advance(len(fits))

    if len(workspaces) == 1:
        work(workspaces[0])
        return records
    # No thread outlives the call, so a later fork is safe.
    with ThreadPoolExecutor(threads) as pool, stopping_all_on_error():
        helpers = pool.map(stopping_all_on_error()(work), workspaces[1:])
        list(chain(map(work, workspaces[:1]), helpers))
    return records


def _divide(batch: Batch, plan: Plan, threads: int) -> Iterator[range]:
    """Chunks that shrink towards the end. No result depends on where they fall."""
    terms, d = batch.signature.terms, batch.layout.size
    work = sum(rows * (3 * term.cost + 16) for rows, term in zip(batch.rows, terms, strict=True))
    work = (work + _DRIVER_WORK + 16 * d) * (1 if plan.recipe.metric else 4)  # Without one, more passes.
    # Omitting rows gives every fit its own copy of the columns that it shares.
    copied = (stack for stack in batch.columns if not stack.shared or batch.missing == "omit")
    values = sum(math.prod(stack.inner_shape) for stack in copied) + 4 * d + len(terms) * len(batch.columns)
    most, least = min(CHUNK_VALUES // values, CHUNK_WORK // work), -(-THREAD_WORK // work)
    first = 0
    while first < batch.size:
        left = batch.size - first
        share = left if threads == 1 or left < 2 * least else max(left // (2 * threads), least)
        count = max(min(share, most), 1)
        yield range(first, first + count)
        first += count


def _solve_chunk(workspace: Any, chunk: Chunk, records: Records, metric: str | None) -> None:
    """Without a workspace, time ran out while compiling."""
    records.status[chunk.bad_data], records.status[chunk.bad_start] = INVALID_DATA, INVALID_START
    if chunk.batch.missing == "omit":
        records.omitted[:] = chunk.batch.rows - chunk.rows
    if chunk.zero_weights.any():
        records.zero_weights[:] = chunk.zero_weights
    unsolved = chunk.bad_data | chunk.bad_start
    if stopped := workspace.solve_chunk(chunk, records, metric) if workspace else MAX_TIME:
        unsolved |= (records.status == 0) | (records.value == math.inf)  # Or its first pass was cut short.
        records.status[records.status == 0] = stopped
    if (unsolved := unsolved | (records.status == NOT_FINITE)).any():
        records.x[unsolved], records.value[unsolved] = chunk.x[unsolved], np.nan
