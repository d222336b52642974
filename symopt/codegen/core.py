"""The solver core: the compiled module that holds every batch method and driver, and no model."""

from collections.abc import Iterable
from functools import cache
from types import ModuleType

from ..build import cache as module_cache
from ..methods import METHODS
from ..methods.batch import BatchMethod
from ..runtime import abi
from ..runtime.compiled.plan import LINEAR_SOLVERS
from .rendering import render

SHARED = ["abi/tables", "platform/memory", "platform/clock", "linear/vectors", "space/bounds"]
"""The templates that the stochastic methods use too."""


def source(templates: Iterable[str] | None = None, *, alone: bool = True) -> str:
    """The core's Cython, with these methods' templates or with all. Unless `alone`, it follows kernels."""
    methods = {method.template: method for method in METHODS if issubclass(method, BatchMethod)}
    return render(
        "core.pyx.j2",
        abi=abi,
        shared=SHARED,
        linear_solvers=LINEAR_SOLVERS,
        methods={name: methods[name] for name in templates or sorted(methods)},
        small_sizes=range(1, 9),
        alone=alone,
    )


@cache
def load() -> ModuleType:
    return module_cache.load("core", source, packages=())
