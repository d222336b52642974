"""Models whose size tests derivation and compilation."""

from typing import Any

import sympy as sp

import symopt as so

from .curves import SYMPY, X, Y
from .networks import classifier


def euler_steps(m: Any, x: Any, params: Any) -> Any:
    """The prey at time x, after 100 Euler steps of the Lotka-Volterra equations."""
    a, b, c, d, prey, predators = params
    h = x / 100
    for _ in range(100):
        prey, predators = (
            m.let(prey + h * prey * (a - b * predators)),
            m.let(predators + h * predators * (d * prey - c)),
        )
    return prey


def many_peaks(m: Any, x: Any, params: Any) -> Any:
    """Pseudo-Voigt peaks of four parameters."""
    total = 0
    for first in range(0, len(params), 4):
        height, centre, width, mix = params[first : first + 4]
        square = ((x - centre) / width) ** 2
        total += height * (mix / (1 + square) + (1 - mix) * m.exp(-square / 2))
    return total


FORMULAS = {"100 Euler steps": (euler_steps, 6), "25 peaks, 100 parameters": (many_peaks, 100)}
"""Each with its number of parameters."""


def least_squares(name: str) -> so.Problem:
    formula, count = FORMULAS[name]
    params = sp.symbols(f"p:{count}")
    return so.Prediction(formula(SYMPY, X, params), params, so.Gaussian(Y))


def network() -> so.Problem:
    return classifier(784, 800, 10)
