"""The script that runs Cython: it translates each file named on its input, until that closes.

In a process of its own, Cython starts up while the model is still being derived, and its global state is
neither shared between threads nor changed for a user who runs Cython too.
"""

import gc
import json
import os
import sys

lazy from Cython.Compiler import Main

DIRECTIVES = {"language_level": 3, "auto_pickle": False, "emit_code_comments": False}
"""Defaults, which a module's own `# cython:` lines override."""

DONE, FAILED = "\0done", "\0failed"
"""The lines that end Cython's messages about one file."""


def translate(source: str) -> bool:
    options = Main.CompilationOptions(Main.default_options, compiler_directives=dict(DIRECTIVES))
    name = os.path.basename(source).removesuffix(".pyx")
    return not Main.compile_single(source, options, name).num_errors


def serve() -> None:
    gc.disable()  # Collecting only between files saves a fifth of the time.
    Main.default_options  # noqa: B018 (It loads Cython now, before the first file is ready.)
    for line in sys.stdin:
        print("\n" + (DONE if translate(json.loads(line)) else FAILED), flush=True)
        gc.collect()


if __name__ == "__main__":
    sys.path += sys.argv[1:]
    serve()
