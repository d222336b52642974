"""Functions whose own values have lost their digits in a row near zero."""

import numpy as np
import pytest
from scipy import optimize, special

import symopt as so


def sphere(q, height, size):
    amplitude = np.sin(np.pi * q * size) - np.pi * q * size * np.cos(np.pi * q * size)
    return 3 * height * amplitude / (np.pi * q * size) ** 3


def exact_sphere(q, height, size):
    return 3 * height * special.spherical_jn(1, np.pi * q * size) / (np.pi * q * size)


def debye(q, height, size):
    return 2 * height * (np.exp(-(q**2) * size**2) - 1 + q**2 * size**2) / (q**2 * size**2) ** 2


def exact_debye(q, height, size):
    return height * special.hyp1f1(1, 3, -((q * size) ** 2))


@pytest.mark.parametrize(("written", "exact"), [(sphere, exact_sphere), (debye, exact_debye)])
def test_the_fit_is_that_of_the_exact_function(written, exact, rng):
    q = np.r_[1e-9, 1e-6, np.linspace(0.1, 5, 30)]
    y = exact(q, 2, 1.5) + rng.normal(0, 0.01, q.size)
    found, best = so.curve_fit(written, q, y, [1, 1.3]), optimize.curve_fit(exact, q, y, [1, 1.3])
    np.testing.assert_allclose(found[0], best[0], rtol=1e-6)
    np.testing.assert_allclose(found[1], best[1], rtol=1e-4)
