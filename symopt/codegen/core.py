"""The solver cores: compiled modules that hold every method and driver, and no model.

The stochastic methods have one of their own, which most fits never load.
"""

from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import Any

from ..build import cache as module_cache
from ..methods import METHODS
from ..methods.batch import BatchMethod
from ..methods.stochastic import Stochastic
from ..runtime import abi
from ..runtime.linear.solvers import LINEAR_SOLVERS
from .rendering import render
lazy from . import vector_math

_STOCHASTIC_ROUTINES = ("abs", "at_least", "axpys", "dots", "sqrt", "times_sign_of")
_SHARED = ["abi/tables", "platform/memory", "platform/clock", "linear/vectors", "space/bounds"]


def source(templates: Iterable[str] | None = None, *, after: str = "") -> str:
    """The batch core's Cython, with these methods' templates or with all. It may follow kernels, `after`."""
    methods = {method.template: method for method in METHODS if issubclass(method, BatchMethod)}
    chosen = {name: methods[name] for name in templates or sorted(methods)}
    return _render("core", after, methods=chosen, linear_solvers=LINEAR_SOLVERS, small_sizes=range(1, 9))


def stochastic_source(templates: Iterable[str] | None = None, *, after: str = "") -> str:
    recipes = {method.template: method().recipe() for method in METHODS if issubclass(method, Stochastic)}
    chosen = list(templates or recipes)
    parts = dict.fromkeys(f"stochastic/{part}" for name in chosen for part in (*recipes[name].helpers, name))
    support = vector_math.support(_STOCHASTIC_ROUTINES, besides=after)
    return _render("stochastic", after, methods=chosen, parts=list(parts), support=support)


def _render(name: str, after: str, **context: Any) -> str:
    shared = _SHARED if after else ["abi/call", "simd/vector", *_SHARED]
    return after + render(f"{name}.pyx.j2", abi=abi, shared=shared, alone=not after, **context)


@cache
def load() -> ModuleType:
    return module_cache.load("core", source, packages=())


@cache
def load_stochastic() -> ModuleType:
    return module_cache.load("stochastic", stochastic_source, packages=())
