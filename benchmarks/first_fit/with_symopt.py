import sys

import numpy as np
import sympy as sp

import symopt as so

x, y = np.load(sys.argv[1])
t, observed = sp.symbols("t observed")
b1, b2, b3, b4, b5, b6, b7, b8 = params = sp.symbols("b1:9")
model = b1 * sp.exp(-b2 * t) + b3 * sp.exp(-((t - b4) ** 2) / b5**2) + b6 * sp.exp(-((t - b7) ** 2) / b8**2)
problem = so.Prediction(model, params, so.Gaussian(observed))
print(*problem.solve([97, 0.009, 100, 65, 20, 70, 178, 16.5], {t: x, observed: y}).x)
