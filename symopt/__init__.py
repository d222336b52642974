"""Compiled, vectorised optimisers generated from SymPy formulas."""

from . import methods
from .errors import BuildError, ConvergenceError, DataError, ModelError, SymoptError
from .functions import dot, erfcx, sigmoid, softmax, softplus, voigt
from .intermediates import let
from .losses import Bernoulli, Binomial, Categorical, Gamma, Gaussian, Loss, Poisson
from .problems import Objective, Prediction, Problem, Residuals
from .robust import Cauchy, Huber, SoftL1

__version__ = "0.1.0"

__all__ = [
    "Bernoulli",
    "Binomial",
    "BuildError",
    "Categorical",
    "Cauchy",
    "ConvergenceError",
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
    "SoftL1",
    "SymoptError",
    "dot",
    "erfcx",
    "let",
    "methods",
    "sigmoid",
    "softmax",
    "softplus",
    "voigt",
]
