"""Compiled, vectorised optimisers generated from SymPy formulas."""

from . import methods
from .api.problems import Objective, Prediction, Problem, Residuals
from .errors import BuildError, ConvergenceError, ConvergenceWarning, DataError, ModelError, SymoptError
from .expressions.functions import dot, erfcx, sigmoid, softmax, softplus, voigt
from .expressions.intermediates import let
from .modelling.losses.binomial import Bernoulli, Binomial
from .modelling.losses.categorical import Categorical
from .modelling.losses.custom import Loss
from .modelling.losses.gamma import Gamma
from .modelling.losses.gaussian import Gaussian
from .modelling.losses.poisson import Poisson
from .modelling.losses.robust import Cauchy, Huber, SoftL1
from .version import __version__ as __version__
lazy from .api.result import Result
lazy from .api.solver import Solver
lazy from .invariance import Verdict, check_invariance, invariance_table
lazy from .runtime.results.state import State
lazy from .scipy_compat.curve_fit import curve_fit

__all__ = [
    "Bernoulli", "Binomial", "BuildError", "Categorical", "Cauchy", "ConvergenceError", "ConvergenceWarning",
    "DataError", "Gamma", "Gaussian", "Huber", "Loss", "ModelError", "Objective", "Poisson", "Prediction",
    "Problem", "Residuals", "Result", "SoftL1", "Solver", "State", "SymoptError", "Verdict",
    "check_invariance", "curve_fit", "dot", "erfcx", "invariance_table", "let", "methods", "sigmoid",
    "softmax", "softplus", "voigt",
]  # fmt: skip
