"""A fluorescence lifetime for each pixel of a simulated image, from its photon counts."""

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symopt as so

height, lifetime, t, counts = sp.symbols("height lifetime t counts")
dark = sp.Symbol("dark")  # Counts in each bin without light: known, so it is data.
decay = so.Prediction(height * sp.exp(-t / lifetime) + dark, [height, lifetime], so.Poisson(counts))

# A cell with a nucleus of shorter lifetime, lit more brightly from the left.
SIZE = 256
times = np.linspace(0, 12, 64)
down, across = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
cell = np.hypot(across / 0.9, down / 0.7) < 1 + 0.08 * np.sin(5 * np.arctan2(down, across))
nucleus = np.hypot(across - 0.15, down + 0.1) < 0.28
true_lifetime = np.where(nucleus, 1.4, np.where(cell, 2.8 + 0.5 * down, 2.0))
true_height = np.where(cell, 130 - 80 * across, 15)
expected = true_height[..., None] * np.exp(-times / true_lifetime[..., None]) + 0.5
image = np.random.default_rng(0).poisson(expected).astype(np.uint16)  # (256, 256, 64)

start = {height: image[..., :4].mean(axis=-1), lifetime: 2}
fits = decay.solve_many(start, {t: times, counts: image, dark: 0.5}, bounds={lifetime: (0.05, 20)})

print(fits.summary())
covered = np.abs(fits[lifetime] - true_lifetime) < 1.96 * fits.stderr[lifetime]
print(f"{covered.mean():.1%} of the true lifetimes lie within their 95% intervals")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
panels = {
    "Photons": (image.sum(axis=-1), "gray"),
    "Lifetime (ns)": (fits[lifetime], "viridis"),
    "Its standard error (ns)": (fits.stderr[lifetime], "magma"),
}
for ax, (title, (values, colours)) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.imshow(values, cmap=colours))
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("lifetime_image.png", dpi=110)
