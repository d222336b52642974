"""Telling other libraries' containers by their attributes, so that none of them need be imported."""

from functools import lru_cache
from typing import Any

import numpy as np

BARE = frozenset({np.ndarray, float, np.float64, int, bool, complex, type(None)})
"""The types that hold nothing but numbers."""


@lru_cache(maxsize=1024)
def defines(kind: type, name: str) -> bool:
    """The class is asked because instances may answer to the user's labels too, and slowly."""
    return hasattr(kind, name)


def is_xarray(value: Any) -> bool:
    kind: type = type(value)
    return defines(kind, "dims") and defines(kind, "data")


def is_pandas(value: Any) -> bool:
    kind: type = type(value)
    return defines(kind, "iloc") and defines(kind, "axes")


def is_dask(value: Any) -> bool:
    kind: type = type(value)
    return defines(kind, "compute") and hasattr(value, "dask")


def computed(value: Any) -> Any:
    return value.compute() if is_dask(value) else value
