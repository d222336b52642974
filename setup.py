"""Maps templates/ into the package, and compiles the solver core so that a first fit need not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithCore(build_py):
    def run(self) -> None:
        super().run()
        root = Path("." if self.editable_mode else self.build_lib).absolute()
        prebuilt = root / "symopt" / "prebuilt"
        shutil.rmtree(prebuilt, ignore_errors=True)
        script = "from symopt.codegen import core; core.load(); core.load_stochastic()"
        command = [sys.executable, "-B", "-c", script]
        if subprocess.run(
            command, cwd=root, env={**os.environ, "SYMOPT_CACHE_DIR": str(prebuilt)}
        ).returncode:
            self.warn("The solver core could not be compiled now. The first fit will compile it.")
        (prebuilt / "symopt.lock").unlink(missing_ok=True)


class WithBinaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    # symopt/templates is a link that serves a plain checkout. No build relies on it.
    packages=[*find_packages(include=["symopt*"], exclude=["symopt.templates*"]), "symopt.templates"],
    package_dir={"symopt.templates": "templates"},
    include_package_data=False,
    cmdclass={"build_py": BuildWithCore},
    distclass=WithBinaries,
)
