import sys

import numpy as np
from scipy.optimize import curve_fit


def model(t, b1, b2, b3, b4, b5, b6, b7, b8):
    return (
        b1 * np.exp(-b2 * t) + b3 * np.exp(-((t - b4) ** 2) / b5**2) + b6 * np.exp(-((t - b7) ** 2) / b8**2)
    )


x, y = np.load(sys.argv[1])
print(*curve_fit(model, x, y, [97, 0.009, 100, 65, 20, 70, 178, 16.5])[0])
