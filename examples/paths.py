"""The paths of all the batch methods, on a quadratic bowl and in Rosenbrock's valley."""

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symopt as so

u, v, e = sp.symbols("u v e")
METHODS = [
    "gd", "cg", "bfgs", "lbfgs", "newton_cg", "newton", "gauss_newton", "natural", "lm", "outer_product",
    "covariance_natural",
]  # fmt: skip

# As residuals, both suit every method. Two rows with opposite errors e add only a constant to f, and give the
# methods that are built on the spread of the rows' gradients something to work with.
DATA = {e: [-0.3, 0.3]}
LANDSCAPES = [
    ("Quadratic bowl", [u + v, 4 * (v - u / 2)], (-1.6, -1.6), (-2, 2, -2, 2)),
    ("Rosenbrock's valley", [10 * (v - u**2), 1 - u], (-1.2, 1), (-1.7, 1.7, -1.2, 2.2)),
]

figure = plt.figure(figsize=(13, 10), layout="constrained")
for part, (title, residuals, start, window) in zip(figure.subfigures(2), LANDSCAPES, strict=True):
    problem = so.Residuals([r + e for r in residuals], [u, v])
    grid = np.meshgrid(np.linspace(*window[:2], 200), np.linspace(*window[2:], 200))
    height = sp.lambdify([u, v], sum(r**2 for r in residuals))(*grid)
    part.suptitle(title, fontweight="bold")
    panels = part.subplots(2, 6).ravel()
    for panel, method in zip(panels, METHODS, strict=False):
        fit = problem.solve(start, DATA, method=method, trace=True)
        panel.contour(*grid, height, np.geomspace(0.03, height.max(), 10), colors="0.8", linewidths=0.7)
        panel.plot(*fit.trace.x.T, ".-", markersize=4, linewidth=1)
        panel.plot(*start, "ko", *fit.x, "r*", markersize=6)
        panel.axis(window)
        panel.set(xticks=[], yticks=[], aspect="equal")
        panel.set_title(f"{method}\n{fit.iterations:,} iterations", fontsize=10)
    panels[-1].legend(panels[0].lines, ["iterates", "start", "minimum"], loc="center", frameon=False)
    panels[-1].set_axis_off()
figure.savefig("paths.png", dpi=100)
print("Saved paths.png")
