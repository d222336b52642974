"""The script that runs Cython: it translates each file named on its input, until that closes.

In a process of its own, Cython starts up while the model is still being derived, and its global state is
neither shared between threads nor changed for a user who runs Cython too.
"""

import gc
import json
import os
import sys
from functools import cache
from types import ModuleType

DIRECTIVES = {"language_level": 3, "auto_pickle": False, "emit_code_comments": False}
"""Defaults, which a module's own `# cython:` lines override."""

DONE, FAILED = "\0done", "\0failed"
"""The lines that end Cython's messages about one file."""


def start_cython() -> None:
    """Import Cython's compiler, with shortcuts that do not change what it writes."""
    # The HTML annotator, which is never run, would import the whole network stack.
    sys.modules["urllib.request"] = ModuleType("urllib.request")

    from Cython import Tempita
    from Cython.Compiler import Lexicon

    # Generated names are ASCII, and tabulating Unicode's letters is over half of Cython's start-up.
    Lexicon.unicode_start_ch_any, Lexicon.unicode_start_ch_range = "_", "AZaz"
    Lexicon.unicode_continuation_ch_any, Lexicon.unicode_continuation_ch_range = "_", "09"

    # Half of the rest goes to compiling the same few template expressions thousands of times.
    compiled = cache(lambda code, mode: compile(code.strip(), "<template>", mode))

    class Template(Tempita.Template):
        def _eval(self, code: str, *context: object) -> object:
            return super()._eval(compiled(code, "eval"), *context)

        def _exec(self, code: str, *context: object) -> None:
            super()._exec(compiled(code, "exec"), *context)

    vars(Tempita)["Template"] = Template

    from Cython.Compiler import CythonScope, ModuleNode, Optimize  # noqa: F401


def translate(source: str) -> bool:
    from Cython.Compiler import Main

    options = Main.CompilationOptions(Main.default_options, compiler_directives=dict(DIRECTIVES))
    name = os.path.basename(source).removesuffix(".pyx")
    return not Main.compile_single(source, options, name).num_errors


def serve() -> None:
    gc.disable()  # Collecting only between files saves a fifth of the time.
    start_cython()
    for line in sys.stdin:
        print("\n" + (DONE if translate(json.loads(line)) else FAILED), flush=True)
        gc.collect()


if __name__ == "__main__":
    sys.path += sys.argv[1:]
    serve()
