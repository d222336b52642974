"""`solve` on data in chunks of rows: workers sum each pass, and the solver's steps run on the client."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import numpy as np

from ....errors import DataError
from ...abi import Limits
from ...compiled.program import Program
from ...inputs.columns import Data, as_rows, packed
from ...inputs.containers import unconverted
from ...inputs.indices import check_indices
from ...inputs.libraries import is_dask
from ...inputs.parameters import Layout, Parameters
from ...inputs.validation import Inputs, NoRowsLeft, check_alignment, check_data, check_missing, pick_data
from ...signature import Signature
from ...status import MESSAGES
from .shipping import current_client, deserialise, serialise, spans


@dataclass(frozen=True)
class ChunkedData(Data):
    """Checked data that stays where Dask keeps it."""

    is_remote = True
    blocks: tuple[Any, ...] = ()
    """Each a delayed `Data` in which only one term has rows, or None if all were omitted."""
    worker: Any = field(default=None, repr=False)

    def run_pass(
        self, name: str, x: np.ndarray, v: np.ndarray | None, out: np.ndarray, grouped: bool
    ) -> None:
        if not out.size:
            raise _not_here()
        parts = self._map(self.worker.run_pass, name, x, v, grouped)
        if name == "whitened":
            out[:] = np.ravel(np.linalg.qr(np.reshape(parts, (-1, x.size + 1)), mode="r"))
            return
        with np.errstate(all="ignore"):
            for part in parts:  # In order, so that the sum does not depend on the workers.
                out += part

    def explain_non_finite(self, inputs: Inputs) -> str:
        return next(
            iter(self._map(self.worker.explain_non_finite, inputs.parameters)), MESSAGES["not_finite"]
        )

    def of_term(self, term: int) -> tuple[tuple[np.ndarray, ...], tuple[int, ...]]:
        raise _not_here()

    def _map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        task = dask.delayed(lambda data: data and function(data, *args), name="evaluate")
        return [found for found in dask.compute(*map(task, self.blocks)) if found is not None]


def _not_here() -> DataError:
    return DataError("This needs the rows in memory, but they are Dask arrays. Compute them, or a sample.")


def check_chunks(
    program: Program, parameters: Parameters, data: Any, missing: str, limits: Limits | None
) -> ChunkedData:
    """Validate every chunk, on the workers."""
    if program.stochastic:
        raise DataError(
            f"{program.stochastic.name} shuffles rows in memory, so it cannot solve on Dask arrays. "
            "Pass their blocks to step one by one, or use a batch method."
        )
    check_missing(missing)
    signature, pickled = program.signature, serialise(program)
    given, layout = pick_data(signature, data), parameters.layout
    columns = [
        as_rows(variable, unconverted(value, f"The data for {variable.name}"))
        for variable, value in zip(signature.data, given, strict=True)
    ]
    if is_dask(data):  # One frame's columns share its index, which would take a pass to compare.
        given = columns
    check = partial(_check_block, pickled, layout, parameters.held, missing)
    blocks = [
        dask.delayed(partial(check, term, first), name="check")(*arrays)
        for term in range(len(signature.terms))
        for first, arrays in _cut(signature, term, given, columns)
    ]
    # A cluster can spill to disk, but a local scheduler would have to hold all the data in memory.
    if current_client() is not None:
        blocks = dask.persist(*blocks)
    counts = np.sum(
        dask.compute(*(dask.delayed(_count)(block, len(signature.terms)) for block in blocks)), axis=0
    )
    *rows, zero_weights = counts.tolist()
    if not all(rows):
        raise NoRowsLeft("No rows are left after omitting those with NaN.")
    worker = _Worker(pickled, layout, (limits and limits.threads) or 1)
    return ChunkedData((), (), tuple(rows), zero_weights=zero_weights, blocks=tuple(blocks), worker=worker)


def _cut(
    signature: Signature, term: int, given: list[Any], columns: list[Any]
) -> Iterator[tuple[int, list[Any]]]:
    """Each chunk of a term's rows: the number of its first, and its part of each of the term's columns."""
    used = {k: columns[k] for k in signature.terms[term].columns}
    long = [k for k in used if not signature.data[k].rank and used[k].ndim > len(signature.data[k].shape)]
    check_alignment({signature.data[k].name: (given[k], used[k]) for k in long})
    lengths = (used[k].chunks[0] if is_dask(used[k]) else (len(used[k]),) for k in long)
    chunks = tuple(filter(None, max(lengths, key=len, default=(1,))))
    parts = []
    for k, column in used.items():
        if is_dask(column):
            whole = dict.fromkeys(range(column.ndim), -1)
            delayed = [*column.rechunk({**whole, 0: chunks} if k in long else whole).to_delayed().flat]
            parts.append(delayed if k in long else delayed * len(chunks))
        else:
            parts.append([column[span] if k in long else column for span in spans(chunks)])
    for i, span in enumerate(spans(chunks)):
        yield span.start, [part[i] for part in parts]


def _check_block(
    pickled: bytes,
    layout: Layout,
    held: dict[str, np.ndarray],
    missing: str,
    term: int,
    first: int,
    *arrays: Any,
) -> Data | None:
    signature = deserialise(pickled).signature
    alone = replace(signature, terms=(signature.terms[term],))
    given = {v.name: np.zeros((1,) * v.rank or v.shape) for v in signature.data}  # For other terms' columns
    given.update(zip((signature.data[k].name for k in alone.terms[0].columns), arrays, strict=True))
    try:
        data = check_data(alone, given, missing, first_row=first, held=held)
    except NoRowsLeft:
        return None
    check_indices(alone, layout, data)
    rows = tuple(data.rows[0] * (k == term) for k in range(len(signature.terms)))
    return replace(data, rows=rows, reduced={term: data.reduced[0]} if data.reduced else {})


def _count(data: Data | None, terms: int) -> tuple[int, ...]:
    return (0,) * (terms + 1) if data is None else (*data.rows, data.zero_weights)


@dataclass(frozen=True)
class _Worker:
    pickled: bytes
    layout: Layout
    threads: int

    def run_pass(self, data: Data, name: str, x: np.ndarray, v: Any, grouped: bool) -> np.ndarray:
        program, x, v = deserialise(self.pickled), np.array(x), None if v is None else np.array(v)
        data = packed(program.signature, data)  # Travel may change an array's strides and alignment.
        return program.evaluation(self.layout, grouped).run(name, data, x, v, self.threads)

    def explain_non_finite(self, data: Data, parameters: Parameters) -> str | None:
        if np.isfinite(self.run_pass(data, "gradient", parameters.x, None, False)).all():
            return None
        program = deserialise(self.pickled)
        return program.explain_non_finite(Inputs(parameters, packed(program.signature, data)))
