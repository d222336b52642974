"""The solver core: the compiled module that holds every method and driver, and no model."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from ..runtime.signature import PASSES
from ..runtime.status import STATUSES
from . import cache as module_cache
from .rendering import render, template_folder

MACHINERY = (
    "support/platform.pxi",
    "support/linear_algebra.pxi",
    "support/evaluator.pxi",
    "support/system.pxi",
    "support/small_system.pxi",
    "support/conjugate_gradient.pxi",
    "drivers/state.pxi",
    "drivers/line_search.pxi",
    "drivers/trust_region.pxi",
    "drivers/probes.pxi",
    "drivers/certificate.pxi",
    "drivers/kinks.pxi",
    "drivers/solve.pxi",
)
INTERFACE = ("support/passes.pxi", "support/workspace.pxi", "support/shortcut.pxi", "drivers/many.pxi")


def source(methods: Iterable[str] | None = None, *, alone: bool = True) -> str:
    """The core's Cython, with these methods' templates or with all. Unless `alone`, it follows kernels."""
    if methods is None:
        methods = sorted(path.stem for path in (template_folder() / "methods").glob("*.pxi"))
    return render(
        "core.pyx.j2",
        passes=tuple(PASSES),
        statuses=STATUSES,
        machinery=MACHINERY,
        methods=tuple(methods),
        interface=INTERFACE,
        small_sizes=range(1, 9),
        alone=alone,
    )


@cache
def load() -> ModuleType:
    parts = ("core.pyx.j2", "support/call.pxi", "methods", *MACHINERY, *INTERFACE)
    generators = [Path(__file__), *(template_folder() / part for part in parts)]
    return module_cache.load(repr(("core", tuple(PASSES), STATUSES)), source, generators, packages=())
