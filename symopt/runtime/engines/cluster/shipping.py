"""Getting a solver and pieces of arrays to the workers."""

import pickle
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cloudpickle
import dask.base
import numpy as np


def serialise(program: Any) -> bytes:
    """Its formulas and method. No binary travels: each worker compiles for its own CPU."""
    return cloudpickle.dumps(program)


@lru_cache(maxsize=16)
def deserialise(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def current_client() -> Any:
    """The distributed client that computations go to, or None under a local scheduler."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def spans(chunks: Sequence[int]) -> list[slice]:
    ends = np.cumsum(chunks).tolist()
    return [slice(end - length, end) for end, length in zip(ends, chunks, strict=True)]
