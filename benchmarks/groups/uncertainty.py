"""Uncertainty.

Each figure is a fit of Gauss1 and then what is asked of it. The peers have a hand-written Jacobian.
"""

import math
from collections.abc import Iterator
from typing import Any

import lmfit
import numpy as np
import scipy.optimize
import scipy.special

from ..curves import gauss1
from ..harness import Case, Row, compare, size
from ..peers import scipy_fits

NAMES = [symbol.name for symbol in gauss1.params]


def scipy_fit(data: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return scipy.optimize.curve_fit(
        gauss1.numpy, data["x"], data["y"], gauss1.start, jac=scipy_fits.gauss1, col_deriv=True
    )


def profile_intervals() -> Row:
    data = gauss1.data(250)
    x, y = data["x"], data["y"]

    def jacobian(params: Any) -> np.ndarray:
        return scipy_fits.gauss1(x, *params.valuesdict().values())[[p.vary for p in params.values()]]

    def with_lmfit() -> list[list[float]]:
        minimiser = lmfit.Minimizer(
            lambda params: gauss1.numpy(x, *params.valuesdict().values()) - y,
            lmfit.create_params(**dict(zip(NAMES, gauss1.start, strict=True))),
            Dfun=jacobian,
            col_deriv=True,
        )
        found = lmfit.conf_interval(minimiser, minimiser.leastsq(), sigmas=[0.95])
        return [[found[name][0][1], found[name][-1][1]] for name in NAMES]

    def ours() -> list[Any]:
        found = gauss1.problem.solve(gauss1.start, data).interval(0.95, method="profile")
        return [found[name] for name in NAMES]

    return compare(ours, {"lmfit `conf_interval`": with_lmfit}, 50, digits=3)


def standard_errors(rows: int) -> Row:
    data = gauss1.data(size(rows))
    peer = {scipy_fits.NAME: lambda: np.sqrt(scipy_fit(data)[1].diagonal())}
    return compare(lambda: [*gauss1.problem.solve(gauss1.start, data).stderr.values()], peer, digits=4)


def confidence_band(rows: int) -> Row:
    data = gauss1.data(size(rows))
    x = data["x"]

    def by_hand() -> np.ndarray:
        p, covariance = scipy_fit(data)
        jacobian = scipy_fits.gauss1(x, *p)
        spread = np.sqrt(np.einsum("ji,ji->i", covariance @ jacobian, jacobian))
        return gauss1.numpy(x, *p) + scipy.special.stdtrit(x.size - p.size, 0.975) * spread

    def ours() -> np.ndarray:
        return gauss1.problem.solve(gauss1.start, data).predict(data, interval="confidence")[-1]

    return compare(ours, {f"{scipy_fits.NAME} and NumPy": by_hand})


def derived_area() -> Row:
    import uncertainties

    data, area = gauss1.data(250), gauss1.params[2] * gauss1.params[4] * math.sqrt(math.pi)

    def propagated() -> tuple[float, float]:
        p = uncertainties.correlated_values(*scipy_fit(data))
        found = p[2] * p[4] * math.sqrt(math.pi)
        return found.nominal_value, found.std_dev

    peer = {f"{scipy_fits.NAME} and `uncertainties`": propagated}
    return compare(lambda: tuple(gauss1.problem.solve(gauss1.start, data).derived(area))[:2], peer, digits=4)


def cases() -> Iterator[Case]:
    yield Case("Profile intervals of 8 parameters, 250 rows", profile_intervals)
    for label, rows in (("250", 250), ("10⁵", 100_003)):
        yield Case(f"`stderr`, {label} rows", standard_errors, rows)
        yield Case(f"`predict` with a confidence band, {label} rows", confidence_band, rows)
    yield Case("`derived`, 250 rows", derived_area)
