"""Fit overlapping peaks that share one width, within bounds. Prints the report and saves peaks.png."""

import numpy as np
import sympy as sp

import symopt as so

wavelength, signal, width, background = sp.symbols("wavelength signal width background")
heights, centres = sp.symbols("height1:4"), sp.symbols("centre1:4")
model = background + sum(
    height * sp.exp(-(((wavelength - centre) / width) ** 2) / 2)
    for height, centre in zip(heights, centres, strict=True)
)
spectrum = so.Prediction(model, [*heights, *centres, width, background], loss=so.Gaussian(signal))

grid = np.linspace(650, 662, 120)
true_peaks = [(4.0, 654.8), (9.0, 656.3), (2.5, 658.4)]
measured = 1 + sum(height * np.exp(-(((grid - centre) / 0.55) ** 2) / 2) for height, centre in true_peaks)
measured += np.random.default_rng(1).normal(0, 0.4, grid.size)

guesses = dict(zip(centres, [654.5, 656.5, 658.5], strict=True))
fit = spectrum.solve(
    {**dict.fromkeys(heights, 5), **guesses, width: 0.8, background: 0},
    {wavelength: grid, signal: measured},
    bounds={
        **dict.fromkeys(heights, (0, None)),
        **{centre: (guess - 1, guess + 1) for centre, guess in guesses.items()},
        width: (0.1, 2),
    },
)
print(fit)

low, high = fit.interval(method="profile", params=[width])[width]
print(f"\n95% profile interval of the width: {low:.3f} to {high:.3f}")
area = fit.derived(sp.sqrt(2 * sp.pi) * width * sum(heights))
print(f"Total area: {area.value:.2f} +/- {area.stderr:.2f}")

fit.plot().figure.savefig("peaks.png", dpi=150)
