"""The exceptions that symopt raises."""

from typing import Any


class SymoptError(Exception):
    """Base class of symopt's errors."""


class ModelError(SymoptError, ValueError):
    """The formula, the parameters or the method cannot be used as given."""


class DataError(SymoptError, ValueError):
    """The data, the start, the bounds or an option cannot be used as given."""


class BuildError(SymoptError):
    """The generated code could not be compiled."""


class ConvergenceWarning(RuntimeWarning):
    """Some fits of a batch failed."""


class ConvergenceError(SymoptError):
    """A solve ended without reaching a minimum. `result` holds its last state."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
