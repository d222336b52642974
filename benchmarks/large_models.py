"""Models whose size tests derivation and compilation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy as sp

import symopt as so

from .curves import X, Y
from .networks import classifier


def predator_prey(params: Any, span: Any, name: Callable[[Any], Any], steps: int = 100) -> Any:
    """The prey after Euler steps of the Lotka-Volterra equations. `name` is applied to each state."""
    a, b, c, d, prey, predators = params
    h = span / steps
    for _ in range(steps):
        prey, predators = (
            name(prey + h * prey * (a - b * predators)),
            name(predators + h * predators * (d * prey - c)),
        )
    return prey


def euler_steps() -> so.Problem:
    params = sp.symbols("a b c d u0 v0")
    return so.Prediction(predator_prey(params, X, so.let), params, so.Gaussian(Y))


def many_peaks() -> so.Problem:
    """25 pseudo-Voigt peaks of four parameters."""
    params, peaks = [], []
    for k in range(25):
        height, centre, width, mix = own = sp.symbols(f"a{k} m{k} s{k} e{k}")
        square = ((X - centre) / width) ** 2
        peaks.append(height * (mix / (1 + square) + (1 - mix) * sp.exp(-square / 2)))
        params += own
    return so.Prediction(sp.Add(*peaks), params, so.Gaussian(Y))


def network() -> so.Problem:
    return classifier(784, 800, 10)
