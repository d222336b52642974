"""The cache of compiled modules, on a module that is quick to build."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import symopt as so
from symopt.__main__ import main
from symopt.build import cache, toolchain

TEXT = "cdef double half(double x) noexcept nogil:\n    return x / 2\nanswer = half(84)\n"

SCRIPT = f"""
import sys
from symopt.build import cache

def render():
    print("rendered")
    return {TEXT!r}

print(cache.load("model", render).answer, "Cython" in sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMOPT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_loaded", {})
    return tmp_path / "cache"


def start(script=SCRIPT, **options):
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, **options)


def output(process):
    words = process.communicate()[0].split()
    assert process.returncode == 0
    return words


def name(key="model", generators=()):
    cache._content_digest.cache_clear()
    with mock.patch.object(cache, "SOURCES", (*cache.SOURCES, *generators)):
        return cache.entry_name(key, cache.VERSION_FILES, toolchain.find_compiler())


def wrapped_compiler(path, before):
    """A script that runs some shell commands, then the real compiler."""
    path.write_text(f'#!/bin/sh\n{before}\nexec {" ".join(toolchain.find_compiler().command)} "$@"\n')
    path.chmod(0o755)
    return str(path)


def test_eight_processes_build_once_and_a_ninth_runs_no_compiler(tmp_path, monkeypatch):
    log = tmp_path / "runs"
    monkeypatch.setenv("CC", wrapped_compiler(tmp_path / "cc", f"echo run >> '{log}'"))
    outputs = [output(process) for process in [start() for _ in range(8)]]
    assert [words[-2] for words in outputs] == ["42.0"] * 8
    assert sum("rendered" in words for words in outputs) == 1
    assert output(start()) == ["42.0", "False"]
    assert log.read_text() == "run\n"


def test_threads_share_one_build():
    renders = []
    with ThreadPoolExecutor(4) as pool:
        modules = list(pool.map(lambda _: cache.load("model", lambda: renders.append(1) or TEXT), range(4)))
    assert len(renders) == 1
    assert all(module is modules[0] for module in modules)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".so", lambda content: content[: len(content) // 2]),
        (".so", lambda content: content[:5000] + bytes(100 * [255]) + content[5100:]),
        (".sha256", lambda content: b""),
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, suffix, damage):
    output(start())
    (part,) = folder.glob("*" + suffix)
    part.write_bytes(damage(part.read_bytes()))
    assert output(start())[:2] == ["rendered", "42.0"]


def test_a_killed_build_leaves_no_entry_and_holds_no_lock(tmp_path, folder, monkeypatch):
    once = tmp_path / "once"
    hang = f"[ -e '{once}' ] || {{ touch '{once}'; sleep 600; }}"
    monkeypatch.setenv("CC", wrapped_compiler(tmp_path / "cc", hang))
    process = start(start_new_session=True)
    while not once.exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not cache.entries()
    assert output(start())[:2] == ["rendered", "42.0"]

    (scratch,) = folder.glob("*.building.*")
    os.utime(scratch, (0, 0))
    cache.trim(cache.SIZE_LIMIT)
    assert not scratch.exists()


def test_a_fork_builds_without_disturbing_its_parent():
    script = f"""
import os
from symopt.build import cache
cache.load("before", lambda: {TEXT!r})
child = os.fork()
print(cache.load(str(bool(child)), lambda: f"answer = {{bool(child)}}").answer, flush=True)
if child:
    os.waitpid(child, 0)
    print(cache.load("after", lambda: {TEXT!r}).answer)
"""
    assert sorted("".join(output(start(script))).replace("e", "e ").split()) == ["42.0", "False", "True"]


def test_the_key_covers_what_shapes_the_binary(tmp_path, monkeypatch):
    templates = tmp_path / "templates"
    templates.mkdir()
    (templates / "a.j2").write_text("one")
    names = [name(), name("other"), name(generators=[templates])]
    assert name(generators=[shutil.copytree(templates, tmp_path / "moved")]) == names[-1]
    (templates / "a.j2").write_text("two")
    names.append(name(generators=[templates]))
    for change in [
        lambda: monkeypatch.setenv("CFLAGS", "-O1"),
        lambda: monkeypatch.setenv("CC", wrapped_compiler(tmp_path / "cc", "")),
        lambda: (tmp_path / "cc").write_text("upgraded"),
        lambda: monkeypatch.setattr(toolchain, "cpu_identity", lambda: ("another CPU",)),
        lambda: monkeypatch.setattr(sys, "version", "3.99"),
        lambda: monkeypatch.setattr(cache, "__version__", "99"),
        lambda: monkeypatch.setattr(cache, "_version_digest", lambda package: "upgraded"),
    ]:
        change()
        names.append(name())
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("module", ["expressions/functions.py", "graph/function_table.py", "runtime/abi.py"])
def test_the_key_covers_every_module(module, tmp_path, monkeypatch):
    package = shutil.copytree(cache.SOURCES[0], tmp_path / "symopt", symlinks=True)
    before = name()
    monkeypatch.setattr(cache, "SOURCES", (package, *cache.SOURCES[1:]))
    assert name() == before
    with open(package / module, "a") as file:
        file.write("\n")
    assert name() != before


@pytest.mark.parametrize("package", cache.VERSION_FILES)
def test_version_files_state_the_versions(package):
    text = (toolchain.package_folder(package) / cache.VERSION_FILES[package]).read_text()
    assert __import__(package).__version__ in text


def test_old_entries_make_room_and_other_files_stay(folder, monkeypatch, capsys):
    cache.load("old", lambda: TEXT)
    ((old, status),) = cache.entries()
    os.utime(folder / old, (0, 0))
    (folder / "mine.so").write_text("the user's")
    monkeypatch.setattr(cache, "SIZE_LIMIT", status.st_size * 3 // 2)
    cache.load("new", lambda: TEXT)
    assert [binary for binary, _ in cache.entries()] == [name("new") + ".so"]

    assert main([]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("Compiler", "Vectors", "Threads", str(folder), "1 modules"))
    assert main(["--clear-cache"]) == 0
    assert sorted(path.name for path in folder.iterdir()) == ["mine.so", "symopt.lock"]


def test_failures_are_build_errors_and_the_next_build_works(tmp_path, monkeypatch):
    with pytest.raises(so.BuildError, match="undeclared"):
        cache.load("bad", lambda: "answer = unknown")
    with monkeypatch.context() as patch, pytest.raises(so.BuildError, match="CFLAGS"):
        patch.setenv("CFLAGS", "--no-such-flag")
        cache.load("model", lambda: TEXT)
    assert cache.load("model", lambda: TEXT).answer == 42
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMOPT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(so.BuildError, match="SYMOPT_CACHE_DIR"):
        cache.load("other", lambda: TEXT)


def test_fast_math_is_never_used(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-Ofast -ffast-math -DMINE")
    flags = toolchain.find_compiler().flags
    assert flags[-1] == "-DMINE"
    assert not {"-Ofast", "-ffast-math"} & set(flags)


def test_without_a_compiler_the_error_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(so.BuildError, match="no-such-compiler.*pip install ziglang"):
        cache.load("model", lambda: TEXT)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(toolchain, "package_folder", lambda name: None)
    with pytest.raises(so.BuildError, match="no C compiler.*pip install ziglang"):
        cache.load("model", lambda: TEXT)


def test_without_a_system_compiler_the_cc_extra_is_used(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert Path(toolchain.find_compiler().command[0]).name == "zig"
    assert cache.load("model", lambda: TEXT).answer == 42
