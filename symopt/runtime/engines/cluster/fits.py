"""`solve_many` as one task for each chunk of the batch."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.callbacks
import numpy as np
lazy from distributed import as_completed

from ...abi import Limits, Records
from ...compiled.program import Program
from ...inputs.batch_inputs import Batch
from ...inputs.containers import unconverted
from ...inputs.libraries import is_dask
from ...inputs.stack import Stack
from ...results.batch_uncertainty import records_for
from ..threads import solve_batch
from .shipping import current_client, deserialise, serialise, spans


def solve_blocks(program: Program, batch: Batch, limits: Limits, advance: Callable[[int], Any]) -> Records:
    records = records_for(batch.signature, program.plan(batch.layout), batch.size)
    if not batch.size:
        return records
    chunks, pickled = _batch_chunks(batch), serialise(program)
    cuts = [spans(axis) for axis in chunks]
    blocks = [_blocks_of(stack, chunks, cuts) for stack in batch.stacks()]
    bare = batch.with_arrays(batch.shape, lambda stack: None)
    limits, deadline = replace(limits, threads=limits.threads or 1), time.time() + limits.max_time
    tasks, places = [], []
    for index in np.ndindex(*map(len, chunks)):
        places.append(tuple(cut[i] for cut, i in zip(cuts, index, strict=True)))
        shape = tuple(span.stop - span.start for span in places[-1])
        # As a partial, its arguments are not searched for Dask collections.
        solve = partial(_solve_block, pickled, replace(bare, shape=shape), limits, deadline)
        tasks.append(dask.delayed(solve, name="solve_many")(*(block(index) for block in blocks)))
    sizes = [math.prod(span.stop - span.start for span in place) for place in places]
    for k, part in _as_computed(tasks, lambda k: advance(sizes[k])):
        for whole, piece in zip(records, part, strict=True):
            target = whole.reshape(batch.shape + whole.shape[1:])[(*places[k], ...)]
            target[...] = piece.reshape(target.shape)
    return records


def _batch_chunks(batch: Batch) -> list[tuple[int, ...]]:
    """For each axis of the batch, the finest chunks that a Dask array has along it."""
    chunks: list[tuple[int, ...]] = [(n,) for n in batch.shape]
    for stack in batch.stacks():
        if is_dask(stack.array):
            # Gathering each fit's rows must not make a block larger than Dask likes.
            axes = range(len(stack.batch_shape), stack.array.ndim)
            is_cut = any(stack.array.numblocks[axis] > 1 for axis in axes)
            whole = {axis: -1 if axis in axes else "auto" for axis in range(stack.array.ndim)}
            own = (stack.array.rechunk(whole) if is_cut else stack.array).chunks[: axes.start]
            for axis, lengths in enumerate(own, len(batch.shape) - len(own)):
                if sum(lengths) == batch.shape[axis]:
                    chunks[axis] = max(chunks[axis], tuple(filter(None, lengths)), key=len)
    return chunks


def _blocks_of(stack: Stack, chunks: list[tuple[int, ...]], cuts: list[list[slice]]) -> Callable[..., Any]:
    """A function from a block's index to the stack's part of it."""
    own = stack.batch_shape
    skipped = len(chunks) - len(own)
    if is_dask(stack.array):
        cut = [lengths if n > 1 else 1 for n, lengths in zip(own, chunks[skipped:], strict=True)]
        delayed = stack.array.rechunk((*cut, *[-1] * stack.inner)).to_delayed()

    def block(index: tuple[int, ...]) -> Any:
        at = [i if n > 1 else 0 for n, i in zip(own, index[skipped:], strict=True)]
        if is_dask(stack.array):
            return delayed[(*at, *[0] * stack.inner)]
        return stack.array[(*(cut[i] for cut, i in zip(cuts[skipped:], at, strict=True)), ...)]

    return block


def _solve_block(pickled: bytes, bare: Batch, limits: Limits, deadline: float, *arrays: Any) -> Records:
    remaining = iter(arrays)
    batch = bare.with_arrays(bare.shape, lambda stack: unconverted(next(remaining), stack.what))
    limits = replace(limits, max_time=max(deadline - time.time(), 0))
    return solve_batch(deserialise(pickled), batch, limits, lambda count: None)


def _as_computed(tasks: list[Any], on_finish: Callable[[int], Any]) -> Iterator[tuple[int, Records]]:
    """Each task's number and result."""
    numbers = {task.key: k for k, task in enumerate(tasks)}
    if (client := current_client()) is None:
        with dask.callbacks.Callback(posttask=lambda key, *_: key in numbers and on_finish(numbers[key])):
            yield from enumerate(dask.compute(*tasks))
        return
    for future in as_completed(client.compute(tasks), loop=client.loop):
        # If its worker has died since, this waits while the scheduler computes it again.
        yield numbers[future.key], future.result()
        on_finish(numbers[future.key])
