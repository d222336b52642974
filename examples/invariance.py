"""One model, two parametrisations: which methods follow the same path in both?"""

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symopt as so

a, k, t, y, u, v = sp.symbols("a k t y u v")
decay = so.Prediction(a * sp.exp(-k * t), [a, k], loss=so.Gaussian(y))
logarithms = {a: sp.exp(u), k: sp.exp(v)}
in_logarithms = decay.substitute(logarithms, [u, v])

times = np.linspace(0, 4, 30)
data = {t: times, y: 2 * np.exp(-0.8 * times) + np.random.default_rng(0).normal(0, 0.15, times.size)}
start = np.array([2.6, 0.65])
best = decay.solve(start, data)

# Each method's rate and number of steps. Small steps trace the continuous path.
RUNS = {"natural": (0.01, 800), "outer_product": (0.005, 4000), "newton": (0.01, 800), "gd": (0.0005, 4000)}


def path(problem, method, x):
    solver, (eta, steps) = problem.compile(method), RUNS[method]
    state, points = x, [x]
    for _ in range(steps):
        state = solver.step(state, data, eta=eta)
        points.append(state.x)
    return np.array(points)


amplitudes, rates = np.meshgrid(np.linspace(1.7, 2.7, 80), np.linspace(0.55, 1.15, 80))
value = decay.bind(data).value
heights = np.vectorize(lambda *x: value(np.array(x)))(amplitudes, rates)

figure, panels = plt.subplots(1, len(RUNS), figsize=(13, 3.8), sharey=True, layout="constrained")
for panel, method in zip(panels, RUNS, strict=True):
    verdict = so.check_invariance(decay, method, logarithms, [u, v])
    print(verdict, end="\n\n")
    panel.contour(amplitudes, rates, np.log(heights), levels=12, colors="0.85", linewidths=0.8)
    panel.plot(*path(decay, method, start).T, linewidth=4, alpha=0.6, label="steps in a, k")
    panel.plot(*np.exp(path(in_logarithms, method, np.log(start))).T, "--", label="steps in log a, log k")
    panel.plot(*start, "ko", label="start")
    panel.plot(*best.x, "k*", markersize=11, label="minimum")
    panel.set(title=f'{method}: "{verdict.level}"', xlabel="a")
panels[0].set_ylabel("k")
panels[0].legend()
figure.savefig("invariance.png", dpi=120)
