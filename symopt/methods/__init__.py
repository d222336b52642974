"""The optimisation methods and their options.

Each is a frozen record that declares what it needs; its step is the template of the same name.
"""

from typing import Any

from ..errors import ModelError
from .batch import *  # noqa: F403
from .batch import BatchMethod, Metric
from .method import Method
from .stochastic import *  # noqa: F403
from .stochastic import Stochastic

METHODS: list[Any] = [*BatchMethod.__subclasses__(), *Stochastic.__subclasses__()]
BY_NAME = {method.name: method for method in METHODS if method is not Metric}


def as_method(method: str | Method) -> Method:
    """The method of that name with its defaults, or the given one."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in BY_NAME:
        return BY_NAME[method]()
    raise ModelError(
        f"Unknown method {method!r}. Give 'auto', one of {', '.join(map(repr, BY_NAME))}, "
        "or an instance from symopt.methods."
    )
