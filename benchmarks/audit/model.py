"""One formula, as symopt's problem and as NumPy and mpmath functions that owe nothing to symopt."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from scipy import special

import symopt as so

M, Y, SCALE = sp.symbols("m y scale")
_LARGEST_EXPONENT = 1e18  # mpmath would take forever over exp(exp(1e9)).


@dataclass(frozen=True)
class Loss:
    """What is done with a formula's value m."""

    row: str
    """One row's term of f. Like symopt's, it omits a likelihood's terms in the data alone."""
    problem: Callable[[sp.Expr, list[sp.Symbol]], so.Problem]
    observe: Callable[[np.random.Generator, Any, float], np.ndarray] | None = None
    """Draws y, given m and the level of noise."""
    scipy: str = ""
    """The `loss` of `least_squares`, if that applies."""
    likelihood: bool = False


def _normal(rng: np.random.Generator, m: np.ndarray, noise: float) -> np.ndarray:
    return rng.normal(m, noise)


def _outliers(rng: np.random.Generator, m: np.ndarray, noise: float) -> np.ndarray:
    return m + noise * rng.standard_t(2, m.size)


def _robust(row: str, loss: Any, name: str) -> Loss:
    return Loss(row, lambda m, p: so.Residuals(m - Y, p, loss(SCALE)), _outliers, name)


SQUARES = Loss("(m - y)**2/2", lambda m, p: so.Prediction(m, p, so.Gaussian(Y)), _normal, "linear")
DISTANCE = Loss("m**2/2", so.Residuals, scipy="linear")
SOFT_L1 = _robust("scale**2*(sqrt(1 + ((m - y)/scale)**2) - 1)", so.SoftL1, "soft_l1")
CAUCHY = _robust("scale**2*log(1 + ((m - y)/scale)**2)/2", so.Cauchy, "cauchy")
QUARTILE = Loss(
    "Abs(y - m)/2 + (y - m)/4", lambda m, p: so.Objective(sp.Max(3 * (Y - m) / 4, (m - Y) / 4), p), _normal
)
DENSITY = Loss("m", lambda m, p: so.Objective(m, p, likelihood=True), likelihood=True)
POISSON = Loss(
    "m - y*log(m)",
    lambda m, p: so.Prediction(m, p, so.Poisson(Y)),
    lambda rng, m, _: rng.poisson(m),
    likelihood=True,
)
LOGIT = Loss(
    "log(1 + exp(-Abs(m))) + (m + Abs(m))/2 - y*m",
    lambda m, p: so.Prediction(so.sigmoid(m), p, so.Bernoulli(Y)),
    lambda rng, m, _: rng.binomial(1, special.expit(m)),
    likelihood=True,
)
GAMMA = Loss(
    "5*(y/m + log(m))",
    lambda m, p: so.Prediction(m, p, so.Gamma(Y, 5)),
    lambda rng, m, _: rng.gamma(5, m / 5),
    likelihood=True,
)


@dataclass(frozen=True, eq=False)
class Model:
    """A formula in the columns x, z and y."""

    name: str
    formula: str
    truth: Callable[[float, float], dict[str, float]]
    """The true values, when x and y are multiplied by the arguments."""
    span: tuple[float, float] | None = None
    """The range of x, and of z."""
    loss: Loss = SQUARES
    _: KW_ONLY
    sample: Callable[..., Any] | None = None
    """Draws x, or x and z, from a generator, a number of rows and the true values, if there is no span."""
    awkward: tuple[float, ...] = (0.0, 1e-9)
    """Awkward values of x at which the model is defined."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    stable: str = ""
    """The formula without its cancellation, if it has one. It draws the data and judges the answers."""

    @cached_property
    def params(self) -> list[sp.Symbol]:
        return [sp.Symbol(name) for name in self.truth(1, 1)]

    @cached_property
    def problem(self) -> so.Problem:
        return self.loss.problem(self._parse(self.formula), self.params)

    @cached_property
    def named_bounds(self) -> dict[sp.Symbol, tuple[float, float]] | None:
        return {sp.Symbol(name): limits for name, limits in self.bounds.items()} or None

    @cached_property
    def box(self) -> np.ndarray:
        """The lower and the upper bounds."""
        return np.array([self.bounds.get(p.name, (-np.inf, np.inf)) for p in self.params], float).T

    @cached_property
    def columns(self) -> list[str]:
        return sorted(symbol.name for symbol in self._row(self.formula).free_symbols - set(self.params))

    @cached_property
    def typed(self) -> Functions:
        return self._functions(self.formula)

    @cached_property
    def careful(self) -> Functions:
        return self._functions(self.stable) if self.stable else self.typed

    @cached_property
    def exact_row(self) -> Callable[..., Any]:
        """One row's term of f in mpmath, from the parameters and then the columns."""
        guarded = {"exp": lambda u: mpmath.exp(max(-_LARGEST_EXPONENT, min(u, _LARGEST_EXPONENT)))}
        return self._lambdify(self._row(self.formula), [guarded, "mpmath"])

    def _functions(self, formula: str) -> Functions:
        # SymPy would choose gammaln, which is real where loggamma is not.
        modules = [{"loggamma": special.loggamma, "gammaln": special.loggamma}, "scipy", "numpy"]
        return Functions(*(self._lambdify(e, modules) for e in (self._parse(formula), self._row(formula))))

    def _lambdify(self, expression: sp.Expr, modules: list[Any]) -> Callable[..., Any]:
        return sp.lambdify([*self.params, *map(sp.Symbol, self.columns)], expression, modules, cse=True)

    def _parse(self, formula: str) -> sp.Expr:
        return sp.sympify(formula, {p.name: p for p in self.params})

    def _row(self, formula: str) -> sp.Expr:
        row, value = sp.sympify(self.loss.row), self._parse(formula)
        with sp.evaluate(False):
            return row.xreplace({M: value})


@dataclass(frozen=True)
class Functions:
    """NumPy functions of the parameters and then the columns."""

    formula: Callable[..., np.ndarray]
    rows: Callable[..., np.ndarray]
