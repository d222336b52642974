"""Fit an exponential decay to noisy counts, and print the result."""

import numpy as np
import sympy as sp

import symopt as so

times = np.linspace(0, 10, 200)
counts = 5 * np.exp(-0.7 * times) + 1 + np.random.default_rng(0).normal(0, 0.05, times.size)

a, k, c, t, y = sp.symbols("a k c t y")
decay = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], loss=so.Gaussian(y))

fit = decay.solve({a: 1, k: 1, c: 0}, {t: times, y: counts})
print(fit)
