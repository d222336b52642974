"""The curves that are fitted, each written once for SymPy, NumPy, JAX and CasADi, and their data."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special
import sympy as sp

import symopt as so

X, Y = sp.symbols("x y")


def functions_of(library: Any, **others: Any) -> SimpleNamespace:
    """What a formula calls, from a library that has the usual names."""
    return SimpleNamespace(exp=library.exp, log=library.log, sin=library.sin, cos=library.cos, **others)


SYMPY = functions_of(
    sp, erf=sp.erf, let=so.let, where=lambda test, yes, no: sp.Piecewise((yes, test), (no, True))
)
NUMPY = functions_of(np, erf=scipy.special.erf, where=np.where)


def unaligned(values: np.ndarray) -> np.ndarray:
    """A copy that starts 8 bytes past a cache line, as a slice of a larger array may."""
    room = np.empty(values.size + 8)
    first = (8 - room.ctypes.data) % 64 // 8
    copy = room[first : first + values.size].reshape(values.shape)
    copy[...] = values
    return copy


@dataclass(frozen=True)
class Curve:
    formula: Callable[..., Any]
    """Takes a library's functions, x, and the parameters."""
    title: str
    truth: tuple[float, ...]
    start: tuple[float, ...]
    span: tuple[float, float]
    noise: float

    @property
    def name(self) -> str:
        return self.formula.__name__

    @cached_property
    def params(self) -> list[sp.Symbol]:
        return sp.symbols(list(inspect.signature(self.formula).parameters)[2:])

    @cached_property
    def expression(self) -> sp.Expr:
        return self.formula(SYMPY, X, *self.params)

    @cached_property
    def problem(self) -> so.Prediction:
        return so.Prediction(self.expression, self.params, so.Gaussian(Y))

    def numpy(self, x: np.ndarray, *params: Any) -> np.ndarray:
        return self.formula(NUMPY, x, *params)

    def data(self, rows: int) -> dict[str, np.ndarray]:
        x = np.linspace(*self.span, rows)
        y = self.numpy(x, *self.truth) + np.random.default_rng(rows).normal(0, self.noise, rows)
        return {"x": unaligned(x), "y": unaligned(y)}


def curve(*details: Any) -> Callable[[Callable[..., Any]], Curve]:
    """Make a `Curve` of a formula, from its title, true parameters, start, span of x and noise."""
    return lambda formula: Curve(formula, *details)


@curve(
    "Gauss1",
    (98.778, 0.010497, 100.49, 67.481, 23.13, 71.995, 179.0, 18.389),
    (97, 0.009, 100, 65, 20, 70, 178, 16.5),
    (1, 250),
    2.5,
)
def gauss1(m: Any, x: Any, b1: Any, b2: Any, b3: Any, b4: Any, b5: Any, b6: Any, b7: Any, b8: Any) -> Any:
    return b1 * m.exp(-b2 * x) + b3 * m.exp(-((x - b4) ** 2) / b5**2) + b6 * m.exp(-((x - b7) ** 2) / b8**2)


@curve("Decay", (3, 1.3, 1), (2, 1, 0.5), (0, 5), 0.05)
def decay(m: Any, x: Any, a: Any, k: Any, c: Any) -> Any:
    return a * m.exp(-k * x) + c


@curve(
    "Kirby2",
    (1.6745, -0.13927, 2.5961e-3, -1.7242e-3, 2.1665e-5),
    (2, -0.1, 3e-3, -1e-3, 1e-5),
    (10, 370),
    0.16,
)
def kirby2(m: Any, x: Any, b1: Any, b2: Any, b3: Any, b4: Any, b5: Any) -> Any:
    return (b1 + x * (b2 + x * b3)) / (1 + x * (b4 + x * b5))


@curve("Peak", (10, 0.3, 1.1, 2), (8, 0, 1.4, 1.5), (-5, 5), 0.2)
def peak(m: Any, x: Any, a: Any, mu: Any, s: Any, c: Any) -> Any:
    return a * m.exp(-(((x - mu) / s) ** 2) / 2) + c


@curve("Dose response (pow)", (1, 9, 3, 1.8), (0.5, 8, 2, 1.2), (0.05, 20), 0.1)
def hill(m: Any, x: Any, low: Any, high: Any, half: Any, slope: Any) -> Any:
    return low + (high - low) / (1 + (x / half) ** slope)


@curve("Two knees (log)", (2, 3, 0.5, -1.5, 6), (1.5, 2.5, 0.7, -1, 5), (0, 30), 0.05)
def knees(m: Any, x: Any, c: Any, a: Any, p: Any, b: Any, q: Any) -> Any:
    return c + a * m.log(1 + x / p) + b * m.log(1 + (x / q) ** 2)


@curve("Two tones (sin)", (2, 3, 0.4, 1, 7.1, -0.8, 1), (1.5, 2.98, 0.6, 1.3, 7.12, -1, 0.5), (0, 12), 0.1)
def tones(m: Any, x: Any, a: Any, u: Any, p: Any, b: Any, v: Any, q: Any, c: Any) -> Any:
    return a * m.sin(u * x + p) + b * m.sin(v * x + q) + c


@curve("Slit scan (erf)", (4, -2, 2.5, 0.8, 1), (3, -1.6, 2.1, 1.1, 0.5), (-6, 6), 0.1)
def slit(m: Any, x: Any, a: Any, left: Any, right: Any, s: Any, c: Any) -> Any:
    return a * (m.erf((x - left) / s) - m.erf((x - right) / s)) + c


@curve("Flare (Piecewise)", (5, 3, 0.7, 2.5, 1), (4, 2.7, 1, 2, 0.7), (0, 12), 0.1)
def flare(m: Any, x: Any, a: Any, top: Any, rise: Any, fall: Any, c: Any) -> Any:
    return c + a * m.where(x < top, m.exp(-(((x - top) / rise) ** 2)), 1 / (1 + ((x - top) / fall) ** 2))


@curve("Stretched ringing (pow, cos)", (3, 4, 0.7, 5, 0.3), (2.5, 3, 0.9, 4.95, 0.5), (0.01, 10), 0.05)
def ringing(m: Any, x: Any, a: Any, tau: Any, beta: Any, w: Any, p: Any) -> Any:
    return a * m.exp(-((x / tau) ** beta)) * m.cos(w * x + p)


SURVEYED = (hill, knees, tones, slit, flare, ringing)
