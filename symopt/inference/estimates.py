"""What `derived` and `predict` return."""

from typing import Any, NamedTuple


class Derived(NamedTuple):
    value: Any
    stderr: Any


class Band(NamedTuple):
    value: Any
    low: Any
    high: Any
