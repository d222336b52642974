"""Rewrite the samples of generated code in this folder: `python generated/refresh.py`."""

from pathlib import Path

import sympy as sp

import symopt as so
from symopt.codegen import core

FOLDER = Path(__file__).absolute().parent


def samples() -> dict[str, str]:
    """The text of each file."""
    a, k, c, t, y, u, v = sp.symbols("a k c t y u v")
    w, x = sp.MatrixSymbol("w", 20, 1), sp.MatrixSymbol("x", 20, 1)
    decay = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], so.Gaussian(y))
    rosenbrock = so.Objective(100 * (v - u**2) ** 2 + (1 - u) ** 2, [u, v])
    logistic = so.Prediction(so.sigmoid(so.dot(w, x) + c), [w, c], so.Bernoulli(y))
    return {
        "decay_kernels.pyx": decay.model.source(["natural"]),
        "rosenbrock_kernels.pyx": rosenbrock.model.source(["hessian"]),
        "logistic_kernels.pyx": logistic.model.source(["gradient"]),
        "lm_core.pyx": core.source(["lm"]),
    }


if __name__ == "__main__":
    for name, text in samples().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
