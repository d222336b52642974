"""Builds the peers that are written in C or C++."""

from __future__ import annotations

import ctypes
import hashlib
import os
import subprocess
from functools import cache

import platformdirs

FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-DNDEBUG", "-shared", "-fPIC", "-w")


@cache
def library(source: str, language: str, *flags: str) -> ctypes.CDLL:
    """The compiled text. It is kept between runs, since Eigen takes long to compile."""
    command = ["c++" if language == "c++" else "cc", *FLAGS, *flags, "-x", language, "-"]
    folder = platformdirs.user_cache_path("symopt-benchmarks", ensure_exists=True)
    path = folder / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", unfinished, "-lm"], input=source, text=True, check=True)
        unfinished.replace(path)
    return ctypes.CDLL(str(path))
