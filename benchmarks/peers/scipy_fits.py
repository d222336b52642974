"""SciPy's `curve_fit` with hand-written Jacobians, each with one row per parameter."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from ..curves import Curve

NAME = "SciPy `curve_fit`"


def gauss1(x: np.ndarray, *b: float) -> np.ndarray:
    d = np.empty((8, x.size))
    d[0] = np.exp(-b[1] * x)
    d[1] = -b[0] * x * d[0]
    for k in (2, 5):
        u = (x - b[k + 1]) / b[k + 2]
        d[k] = np.exp(-u * u)
        d[k + 1] = 2 * b[k] / b[k + 2] * d[k] * u
        d[k + 2] = d[k + 1] * u
    return d


def decay(x: np.ndarray, a: float, k: float, c: float) -> np.ndarray:
    d = np.empty((3, x.size))
    d[0] = np.exp(-k * x)
    d[1] = -a * x * d[0]
    d[2] = 1
    return d


def kirby2(x: np.ndarray, *b: float) -> np.ndarray:
    d = np.empty((5, x.size))
    d[0] = 1 / (1 + x * (b[3] + x * b[4]))
    d[1] = x * d[0]
    d[2] = x * d[1]
    d[3:] = (-b[0] - x * (b[1] + x * b[2])) * d[0] * d[1:3]
    return d


def peak(x: np.ndarray, a: float, mu: float, s: float, c: float) -> np.ndarray:
    d, u = np.empty((4, x.size)), (x - mu) / s
    d[0] = np.exp(-0.5 * u * u)
    d[1] = a / s * d[0] * u
    d[2] = d[1] * u
    d[3] = 1
    return d


JACOBIANS: dict[str, Callable[..., np.ndarray]] = {f.__name__: f for f in (gauss1, decay, kirby2, peak)}


def fit(curve: Curve, x: np.ndarray, y: np.ndarray, **options: Any) -> np.ndarray:
    # `col_deriv` spares MINPACK a transpose.
    jacobian = JACOBIANS[curve.name]
    return scipy.optimize.curve_fit(curve.numpy, x, y, curve.start, jac=jacobian, col_deriv=True, **options)[
        0
    ]
