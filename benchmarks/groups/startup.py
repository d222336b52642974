"""Derivation, compilation and the first fit.

A first fit is a whole script of `benchmarks/first_fit/` in a new process. An empty cache holds only the
solver core, which installation builds.
"""

from __future__ import annotations

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sympy.core.cache import clear_cache

import symopt as so
from symopt.codegen import core

from .. import large_models
from ..curves import decay, gauss1
from ..harness import ROOT, Case, Row, compare, measure_once


def python(cache: Path, *arguments: str | Path) -> np.ndarray:
    """The numbers that a new process prints."""
    environment = {**os.environ, "SYMOPT_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, check=True)
    return np.array(done.stdout.split(), float)


def empty_cache(folder: Path) -> Path:
    cache = Path(tempfile.mkdtemp(dir=folder))
    binary = Path(core.load().__file__)
    for part in binary.parent.glob(f"{binary.stem}.*"):
        shutil.copy(part, cache)
    return cache


def first_fit() -> Iterator[Row]:
    compileall.compile_dir(ROOT / "symopt", quiet=1)  # As pip has done for the peers.
    with tempfile.TemporaryDirectory() as name:
        folder, scripts = Path(name), ROOT / "benchmarks" / "first_fit"
        np.save(folder / "data.npy", [*gauss1.data(250).values()])
        kept = empty_cache(folder)

        def script(tool: str, cache: Path = kept) -> np.ndarray:
            return python(cache, scripts / f"with_{tool}.py", folder / "data.npy")

        peer = {"Optimistix": lambda: script("optimistix")}
        yield compare(lambda: script("symopt", empty_cache(folder)), peer, 2, detail="empty cache")
        yield compare(
            lambda: script("symopt"), {"SciPy": lambda: script("scipy")}, 1 / 1.3, detail="warm cache"
        )


def derivation(make: Callable[[], so.Problem]) -> Row:
    decay.problem.model.source(["natural"])  # Imports are no part of it.
    clear_cache()
    return Row(measure_once(lambda: make().model.source(["natural"])).seconds, target=2)


def compilation(model: str, kernel: str, target: float | None) -> Row:
    code = (
        "import time; from benchmarks import large_models; started = time.perf_counter(); "
        f"large_models.{model}().model.prepare([{kernel!r}]); print(time.perf_counter() - started)"
    )
    with tempfile.TemporaryDirectory() as name:
        return Row(python(Path(name), "-c", code)[0], target=target)


def cases() -> Iterator[Case]:
    yield Case("First fit of Gauss1", first_fit)
    yield Case("Derive and render 100 Euler steps", derivation, large_models.euler_steps)
    yield Case("Derive and render 25 peaks, 100 parameters", derivation, large_models.many_peaks)
    yield Case("Derive and compile 100 Euler steps", compilation, "euler_steps", "natural", None)
    yield Case("Derive and compile 25 peaks", compilation, "many_peaks", "natural", None)
    yield Case(
        "Derive and compile the gradient of a 784-800-10 network", compilation, "network", "gradient", 10
    )
