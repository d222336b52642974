"""Finding a C compiler and choosing its flags. Nothing here runs it, so a warm cache stays cheap."""

import os
import shlex
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..errors import BuildError

PORTABLE_FLAGS = (
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=fast",
    "-fopenmp-simd",  # Only the loop pragmas: no OpenMP library is involved.
    "-fwrapv",
    "-pthread",
)
NATIVE_FLAGS = {
    "x86_64": ("-march=native", "-mprefer-vector-width=512"),
    "aarch64": ("-mcpu=native",),
    "arm64": ("-mcpu=native",),
}
UNSAFE_FLAGS = {
    "-Ofast",
    "-fassociative-math",
    "-ffast-math",
    "-ffinite-math-only",
    "-ffp-model=fast",
    "-fno-honor-infinities",
    "-fno-honor-nans",
    "-funsafe-math-optimizations",
}
"""Dropped from CFLAGS: they remove the checks for NaN and reorder exact arithmetic."""

CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")

HOW_TO_GET_A_COMPILER = (
    "Install one with `pip install ziglang` (symopt's `cc` extra), `apt install gcc`, "
    "`dnf install gcc` or `xcode-select --install`, or name one in the CC environment variable."
)


class Compiler(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]

    def identity(self) -> tuple[object, ...]:
        """What changes when the compiler is upgraded, or would write other code."""
        programs = [os.stat(path) for word in self.command if (path := shutil.which(word))]
        return self, [(program.st_size, program.st_mtime_ns) for program in programs], cpu_identity()


def find_compiler() -> Compiler:
    """The compiler in CC, else the system's, else that of the `cc` extra."""
    chosen = [flag for flag in shlex.split(os.environ.get("CFLAGS", "")) if flag not in UNSAFE_FLAGS]
    return Compiler(_command(), (*PORTABLE_FLAGS, *NATIVE_FLAGS.get(os.uname().machine, ()), *chosen))


def _command() -> tuple[str, ...]:
    if words := shlex.split(os.environ.get("CC", "")):
        if program := shutil.which(words[0]):
            return (os.path.abspath(program), *words[1:])
        raise BuildError(
            f"The CC environment variable names the C compiler {words[0]!r}, which was not found. "
            + HOW_TO_GET_A_COMPILER
        )
    for name in ("cc", "gcc", "clang"):
        if program := shutil.which(name):
            return (os.path.abspath(program),)
    if zig := package_folder("ziglang"):
        return (str(zig / "zig"), "cc")
    raise BuildError("symopt compiles each model, and found no C compiler. " + HOW_TO_GET_A_COMPILER)


def link_flags() -> tuple[str, ...]:
    return ("-bundle", "-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-shared",)


def package_folder(name: str) -> Path | None:
    """Where a package is installed, without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def cpu_identity() -> tuple[str, ...]:
    """What tells apart the processors of machines that share a cache."""
    if sys.platform != "linux":
        return tuple(os.uname())
    with open("/proc/cpuinfo") as lines:
        first_core = takewhile(str.strip, lines)
        return tuple(line for line in first_core if line.partition(":")[0].strip() in CPU_FIELDS)
