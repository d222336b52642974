"""The cache of compiled modules.

An entry is a binary and its checksum, named after a digest of all that shapes the binary. Both are moved
into place whole, and a binary is loaded only if it matches its checksum.
"""

import hashlib
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
lazy from tempfile import TemporaryDirectory

lazy import platformdirs
lazy from filelock import FileLock

from .. import templates
from ..errors import BuildError
from ..runtime.compiled.time_limit import POLL_SECONDS, check_time
from ..version import __version__
from .toolchain import Compiler, find_compiler, package_folder
lazy from .building import build

PREBUILT = Path(__file__).parents[1] / "prebuilt"
"""Entries made at installation."""

SIZE_LIMIT = 256 * 2**20
ABANDONED_AFTER = 24 * 3600
"""The age in seconds at which a scratch folder is taken to be a killed build's."""

NAME_LENGTH = 32
ENTRY = f"symopt_[0-9a-f]{{{NAME_LENGTH}}}"
"""Only what matches is ever deleted, because the folder may hold a user's own files."""

SOURCES = Path(__file__).parents[1], Path(templates.__file__).parent
"""The whole package is in every key, so that nothing that shapes a binary can be left out."""
_NOT_SOURCES = ("__pycache__", "prebuilt", "templates")
VERSION_FILES = {
    "Cython": "Shadow.py",
    "jinja2": "__init__.py",
    "scipy": "version.py",
    "sympy": "release.py",
}
"""Where packages state their versions. Importing them, or importlib.metadata, would slow a warm start."""

_loaded: dict[str, ModuleType] = {}
_loading = threading.RLock()


def cache_folder() -> Path:
    if chosen := os.environ.get("SYMOPT_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("symopt")


def load(key: str, render: Callable[[], str], packages: Iterable[str] = tuple(VERSION_FILES)) -> ModuleType:
    """The module whose Cython text `render` gives, which is called only if the module must be built.

    The text must depend only on `key`, on symopt's own source, and on the versions of `packages`.
    """
    compiler = find_compiler()
    name = entry_name(key, packages, compiler)
    if name not in _loaded:
        with _one_at_a_time():
            if name not in _loaded:
                _loaded[name] = (
                    _open(PREBUILT, name) or _open(cache_folder(), name) or _build(name, render, compiler)
                )
    return _loaded[name]


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """A second thread would be handed a module that is still initialising."""
    lock = _loading
    while not lock.acquire(timeout=POLL_SECONDS):
        check_time()
    try:
        yield
    finally:
        lock.release()


def entry_name(key: str, packages: Iterable[str], compiler: Compiler) -> str:
    shaping = (
        key,
        [_content_digest(path) for path in SOURCES],
        [_version_digest(package) for package in packages],
        compiler.identity(),
        (__version__, sys.version, EXTENSION_SUFFIXES[0]),
    )
    return "symopt_" + _digest(repr(shaping).encode())[:NAME_LENGTH]


def entries() -> list[tuple[str, os.stat_result]]:
    """The cached binaries' file names, most recently used first."""
    return sorted(_listing(r"\.so"), key=lambda entry: -entry[1].st_mtime_ns)


def trim(limit: int) -> None:
    """Delete the least recently used entries beyond `limit` bytes, and what killed builds left."""
    folder, size = cache_folder(), 0
    for binary, status in entries():
        size += status.st_size
        if size > limit or not limit:
            (folder / binary).with_suffix(".sha256").unlink(missing_ok=True)
            (folder / binary).unlink(missing_ok=True)
    for scratch, status in _listing(r"\.building\.\w+"):
        if time.time() - status.st_mtime > ABANDONED_AFTER:
            shutil.rmtree(folder / scratch, ignore_errors=True)
            (folder / f"{scratch.partition('.')[0]}.lock").unlink(missing_ok=True)


def _listing(suffix: str) -> Iterator[tuple[str, os.stat_result]]:
    folder = cache_folder()
    for name in filter(re.compile(ENTRY + suffix).fullmatch, os.listdir(folder) if folder.is_dir() else ()):
        with suppress(FileNotFoundError):  # Another process may be trimming too.
            yield name, os.stat(f"{folder}/{name}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@cache
def _content_digest(path: Path) -> str:
    """Independent of where the path lies, so that an entry made at installation is found afterwards."""
    if not path.is_dir():
        return _digest(path.read_bytes())
    names = sorted(name for name in os.listdir(path) if name not in _NOT_SOURCES and name[0] != ".")
    return _digest(repr([(name, _content_digest(path / name)) for name in names]).encode())


@cache
def _version_digest(package: str) -> str | None:
    folder = package_folder(package)
    return _content_digest(folder / VERSION_FILES[package]) if folder else None


def _open(folder: Path, name: str) -> ModuleType | None:
    """The entry's module, unless it is absent or damaged."""
    binary = folder / f"{name}.so"
    try:
        if binary.with_suffix(".sha256").read_bytes() != _digest(binary.read_bytes()).encode():
            return None
        module = _import(binary)
    except OSError, ImportError:
        return None
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(binary)
    return module


def _import(binary: Path) -> ModuleType:
    spec = spec_from_file_location(binary.stem, binary)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _build(name: str, render: Callable[[], str], compiler: Compiler) -> ModuleType:
    folder = cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(lock := folder / f"{name}.lock").acquire(cancel_check=check_time):  # type: ignore[arg-type]
            try:
                module = _open(folder, name) or _publish(folder, name, render, compiler)
            finally:
                lock.unlink(missing_ok=True)
        with FileLock(folder / "symopt.lock"):
            trim(SIZE_LIMIT)
        return module
    except ImportError as error:
        raise BuildError(f"The compiled module could not be loaded: {error}") from error
    except OSError as error:
        raise BuildError(
            f"Building in the cache folder {folder} failed: {error}. "
            "The SYMOPT_CACHE_DIR environment variable chooses another folder."
        ) from error


def _publish(folder: Path, name: str, render: Callable[[], str], compiler: Compiler) -> ModuleType:
    with TemporaryDirectory(prefix=f"{name}.building.", dir=folder) as scratch:
        binary = build(name, render, compiler, Path(scratch))
        checksum = binary.with_suffix(".sha256")
        checksum.write_text(_digest(binary.read_bytes()))
        module = _import(binary)  # First, so that what cannot be loaded is never published.
        for part in (binary, checksum):
            part.replace(folder / part.name)
    return module


def _renew_lock() -> None:
    """A fork copies the lock, but not the thread that may hold it."""
    global _loading
    _loading = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
