"""The stochastic methods' compiled module. It is apart from the core, which most fits use alone."""

from collections.abc import Iterable
from functools import cache
from types import ModuleType

from ..build import cache as module_cache
from ..methods import METHODS
from ..methods.stochastic import Stochastic
from ..runtime import abi
from . import vector_math
from .core import SHARED
from .rendering import render

_ROUTINES = ("abs", "at_least", "axpys", "dots", "sqrt", "times_sign_of")


def source(templates: Iterable[str] | None = None, *, after: str = "") -> str:
    """The module's Cython with these methods' templates or with all. It may follow kernels, as `after`."""
    recipes = {method.template: method().recipe() for method in METHODS if issubclass(method, Stochastic)}
    chosen = list(templates or recipes)
    parts = ["minibatches", "driver", *(part for name in chosen for part in (*recipes[name].helpers, name))]
    return after + render(
        "stochastic.pyx.j2",
        abi=abi,
        support=vector_math.support(_ROUTINES, besides=after),
        shared=SHARED,
        parts=[f"stochastic/{part}" for part in dict.fromkeys(parts)],
        methods=chosen,
        alone=not after,
    )


@cache
def load() -> ModuleType:
    return module_cache.load("stochastic", source, packages=())
