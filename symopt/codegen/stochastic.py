"""The stochastic methods' compiled module. It is apart from the core, which most fits use alone."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from . import cache as module_cache
from . import vector_math
from .rendering import render, template_folder

_SHARED = ("arrays", "minibatches", "driver")
_PARTS = {
    "sgd": ("sgd",),
    "second_order_sgd": ("second_order_sgd",),
    "online_bfgs": ("secant", "online_bfgs"),
    "online_lbfgs": ("secant", "online_lbfgs"),
    "tonga": ("gram", "tonga"),
}
_FUNCTIONS = ("abs", "at_least", "axpys", "clear", "dots", "sqrt", "times_sign_of")


def source(methods: Iterable[str] = tuple(_PARTS), *, after: str = "") -> str:
    """The module's Cython with these methods. It may follow a model's kernels, given as `after`."""
    methods = tuple(methods)
    return after + render(
        "stochastic/module.pyx.j2",
        support=vector_math.support(_FUNCTIONS, besides=after),
        parts=dict.fromkeys([*_SHARED, *(part for method in methods for part in _PARTS[method])]),
        methods=methods,
        alone=not after,
    )


@cache
def load() -> ModuleType:
    parts = ("stochastic", "support/call.pxi", "support/vector.pxi", "support/functions")
    generators = [Path(__file__), Path(vector_math.__file__), *(template_folder() / part for part in parts)]
    return module_cache.load("stochastic", source, generators, packages=())
