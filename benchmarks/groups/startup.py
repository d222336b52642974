"""Derivation, compilation and the first fit.

A first fit is a whole script of `benchmarks/first_fit/` in a new process. An empty cache holds only the
solver core, which installation builds. For the large models CasADi generates one row's scalar Jacobian, and
symopt the whole vectorised pass, with JᵀJ.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sympy.core.cache import clear_cache

from symopt.codegen import core

from .. import large_models
from ..curves import decay, gauss1
from ..harness import ROOT, Case, Row, Slow, Timing, compare, measure_once
from ..peers import casadi_c, native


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


def derivation(name: str) -> Iterator[Row]:
    decay.problem.model.source(["natural"])  # Imports are no part of it.
    clear_cache()
    ours = measure_once(lambda: large_models.least_squares(name).model.source(["natural"]))
    yield Row(ours.seconds, target=2)
    yield compare(
        ours, {"CasADi": lambda: casadi_c.jacobian_source(*large_models.FORMULAS[name])}, digits=None
    )


def seconds_to_compile(problem: str, kernel: str) -> float:
    code = (
        "import time; from benchmarks import large_models; started = time.perf_counter(); "
        f"large_models.{problem}.model.prepare([{kernel!r}]); print(time.perf_counter() - started)"
    )
    with tempfile.TemporaryDirectory() as name:
        return python(Path(name), "-c", code)[0]


def compilation(name: str) -> Row:
    def with_casadi() -> None:
        with tempfile.TemporaryDirectory() as folder:
            native.build(casadi_c.jacobian_source(*large_models.FORMULAS[name]), Path(folder, "row.so"), "c")

    ours = Timing(seconds_to_compile(f"least_squares({name!r})", "natural"), None)
    return compare(ours, {casadi_c.NAME: Slow(with_casadi)}, digits=None)


def cases() -> Iterator[Case]:
    yield Case("First fit of Gauss1", first_fit)
    for name in large_models.FORMULAS:
        yield Case(f"Derive and render {name}", derivation, name)
        yield Case(f"Derive and compile {name}", compilation, name)
    work = "Derive and compile the gradient of a 784-800-10 network"
    yield Case(work, lambda: Row(seconds_to_compile("network()", "gradient"), target=10))
