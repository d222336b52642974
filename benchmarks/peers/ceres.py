"""Ceres's TinySolver on the hand-written models of ceres.cc."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .native import library

NAME = "Ceres TinySolver"


def fits(model: str, start: Any, x: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
    """A call that fits each row of `y`, or `y` itself if it has one axis, in a C++ loop."""
    source = Path(__file__).with_suffix(".cc").read_text()
    fit = getattr(library(source, "c++", "-std=c++17", "-I/usr/include/eigen3"), f"fit_{model}")
    fit.argtypes, fit.restype = [ctypes.c_long] * 2 + [ctypes.c_void_p] * 3, None
    starts = np.broadcast_to(np.asarray(start, float), (*y.shape[:-1], len(start)))

    def call() -> np.ndarray:
        params = starts.copy()
        fit(y.size // x.size, x.size, x.ctypes.data, y.ctypes.data, params.ctypes.data)
        return params

    return call
