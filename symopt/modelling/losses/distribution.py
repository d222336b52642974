"""What a loss says of its observations, for χ², bands and plots."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import sympy as sp

from ...expressions.formulas import argument_of, map_formula
from ...expressions.symbols import data_factor

type Values = np.ndarray


@dataclass(frozen=True, eq=False)
class Distribution:
    """How one observation scatters about its mean."""

    variance: Callable[[Values, Values], Values] = lambda mean, spread: spread
    """From the mean and the spread, less any estimated noise level."""
    predictive_quantile: Callable[[float, Values, Values, Values], Values] | None = None
    """Of a new observation, from a probability, the mean, the mean's standard error and the spread."""
    highest_mean: float | None = None
    """If given, means lie between zero and this."""
    per_trial: bool = False
    """Whether observations are counts, to be divided by the spread."""


NORMAL = Distribution()
"""Its prediction intervals add the variances of the mean and of the noise."""


@dataclass(frozen=True)
class Observed:
    mean: Any
    """The prediction, as one expression, a tuple or a column; so are the next two."""
    observation: Any = None
    spread: Any = sp.S.One
    """The distribution's other quantity: the variance less any estimated level, the trials or the shape."""
    distribution: Distribution | None = None
    link: Literal["log", "logit", "softmax"] | None = None
    """If given, `mean` is the prediction's log or logit, or a softmax's logits, in which bands are formed."""

    def linked(self, link: Literal["log", "logit"], inner: Callable[[sp.Expr], sp.Expr | None]) -> Observed:
        """The same through the link, if `inner` finds it in every entry."""
        linear = map_formula(self.mean, inner)
        if linear is None or (isinstance(linear, tuple) and None in linear):
            return self
        return replace(self, mean=linear, link=link)


def gamma_shape(mean: Values, error: Values) -> Values:
    """Of the gamma distribution with this mean and standard error. A larger one overflows the quantiles."""
    return np.minimum((mean / error) ** 2, 1e12)


def log_of(mean: sp.Expr, params: tuple[Any, ...]) -> sp.Expr | None:
    """The log of exponentials times an exposure, which holds no parameter."""
    if mean.is_Matrix:
        return argument_of(sp.exp, mean)
    exposure, factors = data_factor(mean, params)
    logs = [argument_of(sp.exp, factor) for factor in factors]
    return None if None in logs else sp.Add(sp.log(exposure), *logs)
