"""A small network learns whether a rectangle's outline is tall or wide, by SGD and by TONGA."""

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symopt as so
from symopt.methods import SGD, Tonga

SIDE, HIDDEN = 28, 50


def rectangles(count, rng):
    """Flattened outlines whose sides differ by at least 3 pixels, and 1 for each that is tall."""
    sides = rng.integers(3, SIDE + 1, (4 * count, 2))
    sides = sides[abs(sides[:, 0] - sides[:, 1]) >= 3][:count]
    images = np.zeros((count, SIDE, SIDE))
    for image, (height, width), (top, left) in zip(
        images, sides, rng.integers(SIDE + 1 - sides), strict=True
    ):
        image[top : top + height, left : left + width] = 1
        image[top + 1 : top + height - 1, left + 1 : left + width - 1] = 0
    return images.reshape(count, -1), (sides[:, 0] > sides[:, 1]).astype(float)


def main():
    W, x = sp.MatrixSymbol("W", HIDDEN, SIDE**2), sp.MatrixSymbol("x", SIDE**2, 1)
    b, v = sp.MatrixSymbol("b", HIDDEN, 1), sp.MatrixSymbol("v", HIDDEN, 1)
    c, tall = sp.symbols("c tall")
    probability = so.sigmoid(so.dot(v, (W * x + b).applyfunc(sp.tanh)) + c)
    network = so.Prediction(probability, [W, b, v, c], so.Bernoulli(tall))

    rng = np.random.default_rng(0)
    (images, labels), (test_images, test_labels) = rectangles(5000, rng), rectangles(5000, rng)
    start = {W: rng.normal(0, 0.1, W.shape), b: np.zeros(HIDDEN), v: rng.normal(0, 0.1, HIDDEN), c: 0}

    for method in SGD(epochs=20), Tonga(epochs=20):  # Each chooses its own rate.
        fit = network.solve(start, {x: images, tall: labels}, method=method, trace=True)
        guesses = np.tanh(test_images @ fit[W].T + fit[b]) @ fit[v] + fit[c] > 0
        print(f"{fit.method}: test error {np.mean(guesses != test_labels):.1%}. {fit.message}")
        plt.semilogy(fit.trace.value / len(labels), label=fit.method)
    plt.gca().set(xlabel="Epoch", ylabel="Mean training loss", xticks=range(0, 21, 5))
    plt.legend()
    plt.savefig("rectangles.png")


if __name__ == "__main__":
    main()
