"""From Cython text to an extension module on disk."""

import atexit
import json
import os
import re
import select
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from ..errors import BuildError
from ..runtime.compiled.time_limit import POLL_SECONDS, check_time
from . import cython_process
from .toolchain import Compiler, link_flags

MACROS = ("-DNDEBUG", "-DCYTHON_CLINE_IN_TRACEBACK=0", "-DCYTHON_PEP489_MULTI_PHASE_INIT=0")
"""They leave out boilerplate, which is much of a small module's compile time."""
MESSAGE_LENGTH = 4000
_GUARD = 'exec 3<&0; (read _ <&3; kill -9 0) & "$@" </dev/null; status=$?; kill $!; wait; exit $status'
"""Runs a command, and ends its process group if the input closes, as it does when this process is killed."""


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
        process.stdin.write(json.dumps(str(source)).encode() + b"\n")
        for output in _lines(process.stdout):
            line = output.decode(errors="replace").rstrip()
            if line == cython_process.DONE:
                return source.with_suffix(".c")
            if line == cython_process.FAILED:
                break
            messages.append(line)
        raise BuildError("Cython failed on the generated code:\n" + "\n".join(messages)[:MESSAGE_LENGTH])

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
    check_time()
    try:
        _translator.start()
        text = render()
        source = folder / f"{name}.pyx"
        source.write_text(text, encoding="utf-8")
        flags = re.findall(r"^# distutils: extra_compile_args = (-fno-[a-z-]+)$", text, re.MULTILINE)
        return _compile(_translator.translate(source), flags, libraries(text), compiler)
    except BaseException:
        _translator.stop()  # Or a late answer would be taken for the next file's.
        raise


def _lines(pipe: IO[bytes]) -> Iterator[bytes]:
    """Of an unbuffered pipe, for as long as there is time."""
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    while True:
        check_time()
        if waiting.poll(1000 * POLL_SECONDS):
            if not (line := pipe.readline()):
                return
            yield line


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
    status, messages = _run(command, source.parent)
    if status or not target.exists():
        raise BuildError(
            f"The C compiler failed with status {status}. Check CC and CFLAGS, if they are set.\n"
            f"{' '.join(command)}\n{messages[:MESSAGE_LENGTH]}"
        )
    return target


def _run(command: list[str], folder: Path) -> tuple[int, str]:
    """A compiler starts programs of its own, so it is stopped as a group. Its files stay in `folder`."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", *command],
        bufsize=0,
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as process:
        assert process.stdout
        try:
            messages = b"".join(_lines(process.stdout))
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            process.wait()
    return process.returncode, messages.decode(errors="replace")
