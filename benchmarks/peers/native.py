"""Builds the peers that are written in C or C++."""

import ctypes
import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path

import platformdirs

FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-DNDEBUG", "-shared", "-fPIC", "-w")


def build(source: str, path: Path, language: str, *flags: str) -> None:
    command = [
        "c++" if language == "c++" else "cc",
        *FLAGS,
        *flags,
        "-x",
        language,
        "-",
        "-o",
        str(path),
        "-lm",
    ]
    subprocess.run(command, input=source, text=True, check=True)


@cache
def library(source: str, language: str, *flags: str) -> ctypes.CDLL:
    """The compiled text. It is kept between runs, since Eigen takes long to compile."""
    folder = platformdirs.user_cache_path("symopt-benchmarks", ensure_exists=True)
    path = folder / f"{hashlib.sha256(repr((FLAGS, flags, source)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        build(source, unfinished, language, *flags)
        unfinished.replace(path)
    return ctypes.CDLL(str(path))
