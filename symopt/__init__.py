"""Compiled, vectorised optimisers generated from SymPy formulas."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import methods
from .errors import BuildError, ConvergenceError, ConvergenceWarning, DataError, ModelError, SymoptError
from .functions import dot, erfcx, sigmoid, softmax, softplus, voigt
from .intermediates import let
from .losses import Bernoulli, Binomial, Categorical, Gamma, Gaussian, Loss, Poisson
from .problems import Objective, Prediction, Problem, Residuals
from .robust import Cauchy, Huber, SoftL1

if TYPE_CHECKING:
    from .invariance import Verdict, check_invariance, invariance_table
    from .runtime.observer import State
    from .runtime.result import Result
    from .solver import Solver
    from .tracing.curve_fit import curve_fit

__version__ = "0.1.0"

# Imported on first use, so that importing symopt stays light.
_LAZY = {
    "Result": ".runtime.result",
    "Solver": ".solver",
    "State": ".runtime.observer",
    "Verdict": ".invariance",
    "check_invariance": ".invariance",
    "invariance_table": ".invariance",
    "curve_fit": ".tracing.curve_fit",
}

__all__ = [
    "Bernoulli",
    "Binomial",
    "BuildError",
    "Categorical",
    "Cauchy",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "Gamma",
    "Gaussian",
    "Huber",
    "Loss",
    "ModelError",
    "Objective",
    "Poisson",
    "Prediction",
    "Problem",
    "Residuals",
    "Result",
    "SoftL1",
    "Solver",
    "State",
    "SymoptError",
    "Verdict",
    "check_invariance",
    "curve_fit",
    "dot",
    "erfcx",
    "invariance_table",
    "let",
    "methods",
    "sigmoid",
    "softmax",
    "softplus",
    "voigt",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_LAZY[name], __name__), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
