"""`max_time` and Ctrl-C end a build. Its compiler never finishes, so these tests hang if they do not."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import symopt as so
from symopt.build import building, cache
from symopt.codegen import core
from symopt.runtime.compiled.time_limit import OutOfTime, building_until

a, t, y = sp.symbols("a t y")
DATA = {t: [1.0, 2.0, 3.0], y: [2.0, 4.0, 7.0]}
SLOPE = 31 / 14
_fresh = count(2)


def line():
    """A model that has not been compiled."""
    return so.Residuals(next(_fresh) * (a * t - y), [a])


class Compiler:
    """The real one, except that while it `hangs` it starts a program that does not end."""

    def __init__(self, folder):
        self.script, self._flag, self._pid = folder / "cc", folder / "hangs", folder / "pid"
        self.script.write_text(
            f"#!/bin/sh\n[ -e '{self._flag}' ] && {{ sleep 600 & echo $! > '{self._pid}'; wait; }}\n"
            f'exec {" ".join(cache.find_compiler().command)} "$@"\n'
        )
        self.script.chmod(0o755)

    def hangs(self, on):
        self._flag.touch() if on else self._flag.unlink()

    def wait_for_start(self):
        while not (self._pid.exists() and self._pid.read_text()):
            time.sleep(0.01)

    def wait_for_end(self):
        command = ["ps", "-o", "stat=", "-p", self._pid.read_text().strip()]
        while subprocess.run(command, capture_output=True, text=True).stdout.strip()[:1] not in ("", "Z"):
            time.sleep(0.01)

    def interrupt_once_started(self):
        main = threading.get_ident()
        threading.Thread(
            target=lambda: self.wait_for_start() or signal.pthread_kill(main, signal.SIGINT)
        ).start()


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    core.load()
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CC", str(compiler.script))
    monkeypatch.setenv("SYMOPT_CACHE_DIR", str(tmp_path / "cache"))
    compiler.hangs(True)
    return compiler


def assert_nothing_is_left():
    assert building._translator.process is None
    assert not [
        path for path in cache.cache_folder().iterdir() if path.suffix not in (".so", ".sha256", ".lock")
    ]


@pytest.mark.parametrize("seconds", [0, 0.1, 2])
def test_max_time_ends_the_first_build(compiler, seconds):
    problem = line()
    with pytest.raises(so.ConvergenceError, match="being compiled") as caught:
        problem.solve([5], DATA, max_time=seconds)
    fit = caught.value.result
    assert (fit.status, fit.iterations, fit.x[0], np.isnan(fit.value)) == ("max_time", 0, 5, True)
    assert "NOT CONVERGED (max_time)" in str(fit)
    assert not cache.entries()
    if seconds:
        assert_nothing_is_left()
    compiler.hangs(False)
    assert problem.solve([5], DATA, max_time=600)[a] == pytest.approx(SLOPE)


def test_max_time_ends_the_build_for_a_stochastic_method(compiler):
    assert line().solve([5], DATA, method="sgd", max_time=0.1, strict=False).status == "max_time"


def test_max_time_ends_the_build_of_a_batch(compiler):
    fits = line().solve_many({a: [4, 5, np.nan]}, DATA, max_time=0.1, strict=False)
    assert list(fits.status) == ["max_time", "max_time", "invalid_start"]
    assert_array_equal(fits[a], [4, 5, np.nan])


def test_max_time_ends_a_build_on_the_way(compiler, monkeypatch):
    centre = next(_fresh)
    problem = so.Objective(sp.cosh(a - centre), [a])
    compiler.hangs(False)
    problem.model.prepare(["gradient"])
    compiler.hangs(True)
    # As if the Hessian, by which the answer is certified, had not been foreseen.
    monkeypatch.setattr("symopt.runtime.compiled.plan.Plan.passes", ("gradient",))
    fit = problem.solve([0], method="bfgs", max_time=0.5, strict=False)
    assert fit.status == "max_time"
    assert fit.value == pytest.approx(np.cosh(fit[a] - centre))
    assert_nothing_is_left()


def test_ctrl_c_ends_the_compiler_and_what_it_started(compiler):
    compiler.interrupt_once_started()
    with pytest.raises(KeyboardInterrupt):
        line().solve([5], DATA)
    compiler.wait_for_end()
    assert_nothing_is_left()


def test_the_compiler_does_not_outlive_a_killed_process(compiler):
    script = "from symopt.build import cache; cache.load('key', lambda: 'x = 1')"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(so.__file__).parents[1]) as process:
        compiler.wait_for_start()
        os.kill(process.pid, signal.SIGKILL)
    compiler.wait_for_end()


def test_time_runs_out_while_another_builds(compiler):
    cache.cache_folder().mkdir()
    with open(
        cache.cache_folder() / f"{cache.entry_name('x = 1', (), cache.find_compiler())}.lock", "w"
    ) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with building_until(lambda: True), pytest.raises(OutOfTime):
            cache.load("x = 1", lambda: "x = 1", ())
