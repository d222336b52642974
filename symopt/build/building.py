"""From Cython text to an extension module on disk."""

import atexit
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ..errors import BuildError
from . import cython_process
from .toolchain import Compiler, link_flags

MACROS = ("-DNDEBUG", "-DCYTHON_CLINE_IN_TRACEBACK=0", "-DCYTHON_PEP489_MULTI_PHASE_INIT=0")
"""They leave out boilerplate, which is much of a small module's compile time."""
MESSAGE_LENGTH = 4000


class Translator:
    """Cython's process, which is kept for later models because starting it is most of a small build."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self.process is None or self.process.poll() is not None:
            self.release()
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-u", cython_process.__file__, *map(os.path.abspath, sys.path)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is this process's to handle.
            )
        return self.process

    def translate(self, source: Path) -> Path:
        process = self.start()
        assert process.stdin and process.stdout
        messages = []
        try:
            process.stdin.write(json.dumps(str(source)).encode() + b"\n")
            for output in process.stdout:
                line = output.decode(errors="replace").rstrip()
                if line == cython_process.DONE:
                    return source.with_suffix(".c")
                if line == cython_process.FAILED:
                    break
                messages.append(line)
            raise BuildError("Cython failed on the generated code:\n" + "\n".join(messages)[:MESSAGE_LENGTH])
        except BaseException:
            self.stop()  # Or a late answer would be taken for the next file's.
            raise

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.release()

    def release(self) -> None:
        """Let go of the process: it has ended, or after a fork it is the parent's."""
        if process := self.process:
            assert process.stdin and process.stdout
            self.process = None
            process.stdin.close()
            process.stdout.close()
            process.poll()


_translator = Translator()
atexit.register(_translator.stop)
os.register_at_fork(after_in_child=_translator.release)


def build(name: str, render: Callable[[], str], compiler: Compiler, folder: Path) -> Path:
    """Compile the rendered text in the scratch `folder`. Call from one thread at a time."""
    _translator.start()
    text = render()
    source = folder / f"{name}.pyx"
    source.write_text(text, encoding="utf-8")
    flags = re.findall(r"^# distutils: extra_compile_args = (-fno-[a-z-]+)$", text, re.MULTILINE)
    return _compile(_translator.translate(source), flags, libraries(text), compiler)


def libraries(text: str) -> list[str]:
    """The libraries that the text's `# distutils: libraries = ...` lines ask for."""
    lines = re.findall(r"^# distutils: libraries *=(.*)$", text, re.MULTILINE)
    return list(dict.fromkeys(re.findall(r"\w+", " ".join([*lines, "m"]))))


def _compile(source: Path, flags: list[str], needed: list[str], compiler: Compiler) -> Path:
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
        *flags,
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
