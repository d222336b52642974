"""From Cython text to an extension module on disk."""

from __future__ import annotations

import contextlib
import io
import re
import subprocess
import sysconfig
from pathlib import Path

from ..errors import BuildError
from .toolchain import Compiler, link_flags

DIRECTIVES = {"language_level": 3, "auto_pickle": False, "emit_code_comments": False}
"""Defaults, which a module's own `# cython:` lines override."""

MACROS = ("-DNDEBUG", "-DCYTHON_CLINE_IN_TRACEBACK=0")
MESSAGE_LENGTH = 4000


def build(name: str, text: str, compiler: Compiler, folder: Path) -> Path:
    """Compile `text` in the scratch `folder`. Cython keeps global state: call from one thread at a time."""
    source = folder / f"{name}.pyx"
    source.write_text(text, encoding="utf-8")
    return _compile(_translate(source), libraries(text), compiler)


def libraries(text: str) -> list[str]:
    """The libraries that the text's `# distutils: libraries = ...` lines ask for."""
    lines = re.findall(r"^# distutils: libraries *=(.*)$", text, re.MULTILINE)
    return list(dict.fromkeys(re.findall(r"\w+", " ".join([*lines, "m"]))))


def _translate(source: Path) -> Path:
    from Cython.Compiler import Main

    target = source.with_suffix(".c")
    options = Main.CompilationOptions(
        Main.default_options, output_file=str(target), compiler_directives=dict(DIRECTIVES)
    )
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        result = Main.compile_single(str(source), options, source.stem)
    if result.num_errors:
        raise BuildError(f"Cython refused the generated code:\n{messages.getvalue()[:MESSAGE_LENGTH]}")
    return target


def _compile(source: Path, needed: list[str], compiler: Compiler) -> Path:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BuildError(
            f"Python's C headers are missing from {headers}. Install them with "
            "`apt install python3-dev` or `dnf install python3-devel`."
        )
    target = source.with_suffix(".so")
    command = [
        *compiler.command,
        *("-pipe", "-w", "-fPIC", "-fvisibility=hidden", f"-I{headers}"),
        *MACROS,
        *compiler.flags,
        *link_flags(),
        *(source.name, "-o", target.name),
        *(f"-l{library}" for library in needed),
    ]
    run = subprocess.run(
        command, cwd=source.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if run.returncode or not target.exists():
        raise BuildError(
            f"The C compiler failed with status {run.returncode}. Check CC and CFLAGS, if they are set.\n"
            f"{' '.join(command)}\n{run.stderr[:MESSAGE_LENGTH]}"
        )
    return target
