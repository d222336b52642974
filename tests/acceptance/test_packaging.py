"""Installed copies work away from the source. They are built offline, with this environment's packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).absolute().parents[2]
SOURCES = ("pyproject.toml", "setup.py", "README.md", "symopt", "templates")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
ENVIRONMENT["CFLAGS"] = "-O0"  # The core is compiled anew in each test.


def run(*command, folder, **variables):
    process = subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture
def clone(tmp_path):
    def ignored(folder, names):
        return set(names).difference(SOURCES) if Path(folder) == ROOT else {"__pycache__", "prebuilt"}

    return shutil.copytree(ROOT, tmp_path / "clone", symlinks=True, ignore=ignored)


def install_and_fit(requirement, tmp_path, **variables):
    """How many modules the example had to compile, when run from another folder."""
    site, cache, elsewhere = tmp_path / "site", tmp_path / "cache", tmp_path / "elsewhere"
    elsewhere.mkdir()
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        site,
        requirement,
        folder=elsewhere,
        **variables,
    )
    script = "import runpy, sys, symopt; runpy.run_path(sys.argv[1]); print(symopt.__file__)"
    printed = run(
        *(sys.executable, "-c", script, ROOT / "examples" / "fit_curve.py"),
        folder=elsewhere,
        PYTHONPATH=str(site),
        SYMOPT_CACHE_DIR=str(cache),
    )
    assert "converged" in printed.lower()
    assert str(site) in printed
    return len(list(cache.glob("*.so")))


def test_a_wheel_runs_the_example_with_its_prebuilt_core(clone, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", folder=clone)  # By way of a source distribution.
    (wheel,) = clone.glob("dist/*.whl")
    assert install_and_fit(wheel, tmp_path) == 1


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_an_install_from_git_without_a_compiler_builds_the_core_later(clone, tmp_path):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *command, folder=clone)
    assert install_and_fit(f"git+{clone.as_uri()}", tmp_path, CC="no-such-compiler") == 2
