"""Classifiers with one hidden layer, and the images that they learn."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import sympy as sp

import symopt as so

from .harness import REFERENCE_DATA

Images = tuple[np.ndarray, np.ndarray]
"""Pixels, one image to a row, and labels."""


@cache
def classifier(inputs: int, hidden: int, classes: int) -> so.Problem:
    """A tanh network of the data x and the labels y."""
    shapes = {"W": (hidden, inputs), "b": (hidden, 1), "V": (classes, hidden), "c": (classes, 1)}
    w, b, v, c = params = [sp.MatrixSymbol(name, *shape) for name, shape in shapes.items()]
    units = (w * sp.MatrixSymbol("x", inputs, 1) + b).applyfunc(sp.tanh)
    return so.Prediction(so.softmax(v * units + c), params, so.Categorical(sp.Symbol("y")))


def initial_weights(network: so.Problem, seed: int = 0) -> dict[str, np.ndarray]:
    rng, shapes = np.random.default_rng(seed), {p.name: tuple(map(int, p.shape)) for p in network.params}
    return {
        name: rng.normal(0, width**-0.5, (height, width)) if width > 1 else np.zeros(height)
        for name, (height, width) in shapes.items()
    }


def error_rate(weights: Mapping[str, np.ndarray], pixels: np.ndarray, labels: np.ndarray) -> float:
    logits = np.tanh(pixels @ weights["W"].T + weights["b"]) @ weights["V"].T + weights["c"]
    return float(np.mean(logits.argmax(axis=1) != labels))


@cache
def digits(name: str) -> tuple[Images, Images]:
    """The training and the test images of "usps" or "mnist"."""
    stored = np.load(REFERENCE_DATA / name / f"{name}.npz")

    def part(which: str) -> Images:
        pixels, labels = stored[f"X_{which}"], stored[f"y_{which}"]
        return pixels.reshape(len(labels), -1) / np.float64(np.abs(pixels).max()), labels.astype(float)

    return part("train"), part("test")
