"""SGD against block TONGA on USPS, Rectangles and MNIST, after Le Roux's slides on gradient descent.

Each method gets as many candidate settings, rows and epochs for tuning, and the setting with the lowest
validation error, averaged over the epochs, is run in full. Training uses one core, so on a quiet machine its
elapsed time, which leaves out the scoring, is its CPU time.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from examples.rectangles import rectangles
from symopt.methods import SGD, Stochastic, Tonga

from .harness import OUTPUT
from .networks import Images, classifier, digits, error_rate, initial_weights

CANDIDATES: dict[str, list[Stochastic]] = {
    "SGD": [SGD(eta, batch_size=n) for eta, n in product((0.02, 0.06, 0.2, 0.6, 2, 6), (8, 32, 128))],
    "TONGA": [
        Tonga(eta, batch_size=128, damping=damping)
        for eta, damping in product((0.6, 2, 6, 20, 60, 200), (1e-4, 1e-3, 1e-2))
    ],
}


@dataclass(frozen=True)
class Experiment:
    images: Callable[[], tuple[Images, Images]]
    hidden: int
    epochs: int
    short_tuning: tuple[int, int] | None = None
    """The rows and the epochs to tune on, where all would take too long."""


def _rectangles() -> tuple[Images, Images]:
    rng = np.random.default_rng(0)
    return rectangles(6000, rng), rectangles(10_000, rng)


EXPERIMENTS = {
    "usps": Experiment(lambda: digits("usps"), hidden=50, epochs=20),
    "rectangles": Experiment(_rectangles, hidden=50, epochs=30),
    "mnist": Experiment(lambda: digits("mnist"), hidden=800, epochs=10, short_tuning=(20_000, 2)),
}


def _described(method: Stochastic) -> str:
    damping = f", λ = {method.damping:g}" if isinstance(method, Tonga) else ""
    return f"batch {method.batch_size}, η = {method.eta:g}{damping}"


def trained(
    network: Any, method: Stochastic, epochs: int, training: Images, scored: Images
) -> tuple[Any, list[float]]:
    """The fit, and the percentage of errors on `scored` after each epoch."""
    errors: list[float] = []
    fit = network.solve(
        initial_weights(network),
        {"x": training[0], "y": training[1]},
        method=replace(method, epochs=epochs),
        trace=True,
        callback=lambda state: errors.append(100 * error_rate(state.params, *scored)),
        progress=False,
        strict=False,
    )
    return fit, errors


def tuned(
    network: Any, candidates: list[Stochastic], training: Images, validation: Images, epochs: int
) -> Any:
    def mean_error(method: Stochastic) -> float:
        fit, errors = trained(network, method, epochs, training, validation)
        return np.inf if fit.status == "unstable" else float(np.mean(errors))

    return min(candidates, key=mean_error)


def run(name: str, experiment: Experiment, full: bool) -> None:
    (pixels, labels), test = experiment.images()
    kept, held = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) * 5 // 6])
    training, validation = (pixels[kept], labels[kept]), (pixels[held], labels[held])
    sizes = pixels.shape[1], experiment.hidden, int(labels.max()) + 1
    network, title = classifier(*sizes), f"{name}, {'-'.join(map(str, sizes))}"
    rows, epochs = (not full and experiment.short_tuning) or (len(kept), experiment.epochs)
    print(f"\n## {title}\n\n{len(kept):,} training rows, {len(held):,} for validation.", end=" ")
    print(
        f"Tuned on {rows:,} rows for {epochs} epochs"
        + (" (--full uses all).\n" if rows < len(kept) else ".\n")
    )
    print(
        "| Method | Setting | Epochs | Seconds | Training loss | Test error |\n" + "|---" * 6 + "|",
        flush=True,
    )

    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharex="col", sharey="row", layout="constrained")
    for label, candidates in CANDIDATES.items():
        method = tuned(network, candidates, (training[0][:rows], training[1][:rows]), validation, epochs)
        fit, errors = trained(network, method, experiment.epochs, training, test)
        losses, seconds = fit.trace.value[1:] / len(kept), fit.trace.time[1:]
        figures = f"{len(losses)} | {seconds[-1]:.2f} | {losses[-1]:.2g} | {errors[-1]:.2f}%"
        print(f"| {label} | {_described(method)} | {figures} |", flush=True)
        for column, along in enumerate([np.arange(len(losses)) + 1, seconds]):
            axes[0, column].semilogy(along, losses, ".-", label=f"{label}: {_described(method)}")
            axes[1, column].plot(along, errors, ".-")
    axes[0, 0].set(ylabel="Mean training loss")
    axes[1, 0].set(xlabel="Epochs", ylabel="Test error (%)")
    axes[1, 0].xaxis.get_major_locator().set_params(integer=True)
    axes[1, 1].set(xlabel="CPU time (s)")
    axes[1, 1].locator_params("x", nbins=5)
    figure.legend(handles=axes[0, 0].lines[:], loc="outside lower center", ncols=2)
    figure.suptitle(title)
    figure.savefig(OUTPUT / f"{name}.png")


def correlations() -> None:
    """Draw the correlations of the rows' gradients in a trained 16-12-10 network, unit by unit."""
    pixels, labels = digits("usps")[0]
    data = {"x": pixels.reshape(-1, 4, 4, 4, 4).mean(axis=(2, 4)).reshape(-1, 16), "y": labels}
    data["x"] -= data["x"].mean(axis=0)
    network = classifier(16, 12, 10)
    fit, bound = network.solve(initial_weights(network), data, method=Tonga(epochs=10)), network.bind(data)
    mean = bound.gradient(fit.x) / len(labels)
    covariance = bound.metric("outer_product", fit.x) / len(labels) - np.outer(mean, mean)
    hidden, outputs = np.arange(12), 12 + np.arange(10)
    unit = np.concatenate([hidden.repeat(16), hidden, outputs.repeat(12), outputs])
    order, deviation = np.argsort(unit, kind="stable"), np.sqrt(covariance.diagonal())
    strength = np.abs(covariance / np.outer(deviation, deviation))
    same = unit[:, None] == unit
    within, between = strength[same & ~np.eye(unit.size, dtype=bool)].mean(), strength[~same].mean()
    print(f"\nMean absolute correlation: {within:.2f} within a unit, {between:.2f} between units.")

    figure, axis = plt.subplots(figsize=(7, 6), layout="constrained")
    figure.colorbar(axis.imshow(strength[np.ix_(order, order)], cmap="Greys", vmin=0, vmax=1))
    axis.set(
        title="Absolute correlations of gradients, USPS at 4×4", xlabel="12 hidden units, then 10 outputs"
    )
    figure.savefig(OUTPUT / "correlations.png")


def main() -> None:
    known = [*EXPERIMENTS, "correlations"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(known)}; default all")
    parser.add_argument("--full", action="store_true", help="tune MNIST on all its rows and epochs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no experiment named {', '.join(sorted(unknown))}")
    OUTPUT.mkdir(exist_ok=True)
    for name in options.names or known:
        if name in EXPERIMENTS:
            run(name, EXPERIMENTS[name], options.full)
        else:
            correlations()
    print(f"\nThe plots are in {OUTPUT}.")


if __name__ == "__main__":
    main()
