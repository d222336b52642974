"""Writing a solver as a package of its own: its Cython, a copy of the runtime, and its signature."""

import keyword
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from pprint import pformat
from typing import Any

from ..build.building import libraries
from ..build.cython_process import DIRECTIVES
from ..build.toolchain import PORTABLE_FLAGS
from ..codegen import core
from ..codegen.model import Model
from ..codegen.rendering import render
from ..errors import DataError, ModelError
from ..runtime.abi import PASSES
from ..runtime.compiled.plan import WIDEST
from ..runtime.formula import Callee
from ..version import __version__
from .linking import LinkedProgram

PACKAGE = Path(__file__).parents[1]
PROJECT_FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md")
TAKEN_NAMES = {"build", "cython", "numpy", "pip", "scipy", "setup", "setuptools", "symopt", "sympy"}


def export(program: LinkedProgram, directory: str | os.PathLike[str], name: str) -> Path:
    _check_name(name)
    root = Path(directory)
    if taken := [entry for entry in (name, *PROJECT_FILES) if os.path.lexists(root / entry)]:
        raise FileExistsError(f"{root} already holds {', '.join(taken)}. Export to a new or an empty folder.")
    for relative, text in _files(program, name).items():
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        with open(root / relative, "x", encoding="utf-8") as file:
            file.write(text)
    return root


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII):
        raise DataError(
            f"{name!r} cannot name a package. Use ASCII letters, digits and inner underscores, starting "
            "with a letter."
        )
    if keyword.iskeyword(name) or name in sys.stdlib_module_names or name.lower() in TAKEN_NAMES:
        raise DataError(f"The name {name!r} belongs to Python or to another package. Choose another.")


def _files(program: LinkedProgram, name: str) -> dict[str, str]:
    """The text of every file, by its path in the project."""
    modules = {
        "_kernels": program.model.source(_passes(program)),
        "_core": core.source(dict.fromkeys(recipe.template for recipe in program.recipes.values())),
    }
    if program.stochastic:
        modules["_stochastic"] = core.stochastic_source([program.stochastic.template])
    copied = [PACKAGE / "errors.py", *sorted((PACKAGE / "runtime").rglob("*.py"))]
    package = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in copied}
    context = _context(program, name, modules)
    context["packages"] = sorted({".".join([name, *Path(path).parent.parts]) for path in package})
    package |= {f"{module}.pyx": text for module, text in modules.items()}
    package["__init__.py"] = render("export/__init__.py.j2", **context)
    project = {file: render(f"export/{file}.j2", **context) for file in PROJECT_FILES}
    return project | {f"{name}/{path}": text for path, text in package.items()}


def _passes(program: LinkedProgram) -> list[str]:
    """Those that a solve may come to need, whatever its data, and those that error bars read."""
    signature, model = program.signature, program.model
    plan = program.typical_plan()
    metrics = {"hessian", plan.recipe.metric or "hessian"}
    possible = {"gradient", "value", *(f"{metric}_times" for metric in metrics)}
    if program.problem.predicts:
        metrics.add("natural")
        possible |= {"natural_times", "natural_diagonal", "whitened"}
    if plan.layout.size <= WIDEST:
        possible |= {*metrics, "row_outer_product", "row_outer_product_times"}
    sure = plan.passes + (program.stochastic.passes(signature) if program.stochastic else ())
    return [name for name in PASSES if name in sure or (name in possible and _can_derive(model, name))]


def _can_derive(model: Model, name: str) -> bool:
    try:
        return model.offers(name) and bool(model.source([name]))
    except ModelError:  # Such as a Hessian that is too large. A solve that needs it fails, as it does here.
        return False


def _context(program: LinkedProgram, name: str, modules: dict[str, str]) -> dict[str, Any]:
    records = list(_records((program.signature, program.stochastic, *program.recipes.values())))
    classes: dict[str, list[str]] = {}
    for module, kind in sorted({(type(r).__module__.partition(".")[2], type(r).__name__) for r in records}):
        classes.setdefault(module, []).append(kind)
    links_scipy = any("from scipy." in text for text in modules.values())
    checks_with_scipy = any(isinstance(record, Callee) and record.library == "special" for record in records)
    return {
        "name": name,
        "version": __version__,
        "method": getattr(program.method, "name", program.method),
        "modules": sorted(modules),
        "libraries": {module: libraries(text) for module, text in modules.items()},
        "flags": pformat(["-fno-fast-math", *PORTABLE_FLAGS, "-w"], width=100, compact=True),
        "directives": DIRECTIVES,
        "build_requirements": ["setuptools>=84.2", "cython>=3.3", *["scipy>=1.18"] * links_scipy],
        "requirements": ["numpy>=2.6", *["scipy>=1.18"] * (links_scipy or checks_with_scipy)],
        "parameters": tuple(variable.name for variable in program.signature.params),
        "data": tuple(variable.name for variable in program.signature.data),
        "records": classes,
        # The text of a record is its repr, in which a user's names are quoted strings.
        "signature": pformat(program.signature, width=120),
        "recipes": pformat(program.recipes, width=120, sort_dicts=False),
        "offered": tuple(filter(program.model.offers, PASSES)),
        "stochastic": program.stochastic,
    }


def _records(value: Any) -> Iterator[Any]:
    """The dataclasses and named tuples in a value, at any depth."""
    if is_dataclass(value) or hasattr(value, "_fields"):
        yield value
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        for part in value:
            yield from _records(part)
