"""`python -m symopt`: what this installation compiles with, and its cache."""

import argparse
import re
import shlex
import subprocess
import sys

from .build import cache
from .build.toolchain import Compiler, find_compiler
from .errors import BuildError
from .runtime.machine import default_threads
from .version import __version__

VECTOR_MACROS = {
    "__AVX512F__": "AVX-512, 8 doubles",
    "__AVX2__": "AVX2, 4 doubles",
    "__AVX__": "AVX, 4 doubles",
    "__SSE2__": "SSE2, 2 doubles",
    "__ARM_NEON": "NEON, 2 doubles",
}


def _macros(compiler: Compiler) -> dict[str, str]:
    """What the compiler predefines under symopt's flags."""
    command = [*compiler.command, *compiler.flags, "-dM", "-E", "-x", "c", "-"]
    run = subprocess.run(command, input="", capture_output=True, text=True)
    if run.returncode:
        raise BuildError(f"{shlex.join(command)} failed:\n{run.stderr}")
    return dict(re.findall(r"^#define (\w+) (.*)$", run.stdout, re.MULTILINE))


def _show(name: str, value: object) -> None:
    print(f"{name:<10}{value}")


def _show_cache() -> None:
    sizes = [status.st_size for _, status in cache.entries()]
    _show("Cache", cache.cache_folder())
    _show("", f"{len(sizes)} modules, {sum(sizes) / 2**20:.1f} of at most {cache.SIZE_LIMIT // 2**20} MiB")


def _show_compiler() -> None:
    compiler = find_compiler()
    macros = _macros(compiler)
    version = macros.get("__VERSION__", "unknown version").strip('"')
    _show("Compiler", f"{shlex.join(compiler.command)} ({version})")
    _show("Flags", shlex.join(compiler.flags))
    _show("Vectors", next((text for macro, text in VECTOR_MACROS.items() if macro in macros), "none"))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m symopt", description="Show the compiler, vector and thread support, and the cache."
    )
    parser.add_argument("--clear-cache", action="store_true", help="delete the cache's compiled modules")
    if parser.parse_args(arguments).clear_cache:
        cache.trim(0)
        _show_cache()
        return 0
    _show("symopt", f"{__version__}, on Python {sys.version.split()[0]}")
    _show("Threads", default_threads())
    _show_cache()
    try:
        _show_compiler()
    except BuildError as error:
        _show("Compiler", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
