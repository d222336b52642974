"""`curve_fit`'s covariance with a robust loss of small scale, against simulation."""

import numpy as np
import pytest
from scipy.optimize import OptimizeWarning

import symopt as so

X = np.linspace(0, 1, 100)


def line(x, a, b):
    return a + b * x


@pytest.mark.parametrize(("loss", "scale"), [("huber", 1e-3), ("soft_l1", 0.01), ("cauchy", 0.35)])
def test_errors_cover_the_truth(loss, scale, rng):
    options = {"method": "trf", "loss": loss, "f_scale": scale}
    fits = [so.curve_fit(line, X, 2 * X + noise, **options) for noise in rng.normal(0, 1, (200, 100))]
    assert 0.89 < np.mean([(popt[1] - 2) ** 2 < 1.96**2 * pcov[1, 1] for popt, pcov in fits]) < 0.995


def test_a_cauchy_loss_of_tiny_scale_has_none(rng):
    with pytest.warns(OptimizeWarning):
        pcov = so.curve_fit(line, X, rng.normal(0, 1, 100), method="trf", loss="cauchy", f_scale=0.01)[1]
    assert np.isinf(pcov).all()
