"""`curve_fit` keeps to the user's function, containers and words."""

import re

import astropy.units as u
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy.table import Column, MaskedColumn, Table
from astropy.utils.masked import Masked
from scipy import optimize, special

import symopt as so
from symopt.scipy_compat.curves import curve_for
from symopt.scipy_compat.trace import trace

RNG = np.random.default_rng(0)
X = np.linspace(0, 2, 20)
NOISE = RNG.normal(0, 0.01, X.size)
Y = 3 * np.exp(-1.5 * X) + NOISE
SIGMA = RNG.uniform(0.01, 0.02, X.size)
GAP = np.arange(X.size) == 3


def decay(x, a, k):
    return a * np.exp(-k * x)


def assert_agrees(found, x=X, y=Y, **options):
    expected = optimize.curve_fit(decay, x, y, ftol=1e-14, xtol=1e-14, **options)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4)


CANCELLING = {
    "exp of log": lambda x, a: np.exp(np.log(a) - x),
    "root squared": lambda x, a: np.sqrt(a) ** 2 * x,
    "powers": lambda x, a: a**1.5 / a**0.5 * x,
    "arcsin": lambda x, a: np.sin(np.arcsin(a)) * x,
    "times zero": lambda x, a: a * x + 0 * np.log(a),
    "difference": lambda x, a: a * x + np.log(a) - np.log(a),
    "gate": lambda x, a: a * x + (x > 9) * np.sqrt(a),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_the_answer_is_in_the_functions_domain(name):
    model = CANCELLING[name]
    assert so.curve_fit(model, X, model(X, 0.5), [0.9])[0] == pytest.approx(0.5)  # So it has been trusted.
    with pytest.raises(RuntimeError, match="a = -.*not finite in row 0"):
        so.curve_fit(model, X, -2 * X + NOISE, [0.9])


def test_a_minimum_inside_the_domain_is_found():
    def model(x, width):  # Without the root, -width would fit as well.
        return np.exp(-((x / np.sqrt(width) ** 2) ** 2))

    for start in 1, 2:
        assert so.curve_fit(model, X, model(X, 0.3), [start])[0] == pytest.approx(0.3)


def test_a_row_that_is_zero_over_zero_has_its_limit():
    def model(x, a, k):
        return a * np.sin(k * x) / (k * x)

    np.testing.assert_allclose(so.curve_fit(model, X[1:], model(X[1:], 2, 1.2))[0], [2, 1.2])
    np.testing.assert_allclose(so.curve_fit(model, X, 2 * np.sinc(1.2 * X / np.pi))[0], [2, 1.2])


def test_a_row_outside_the_domain_is_refused_although_the_formula_has_a_value():
    with pytest.raises(ValueError, match=r"not finite at p0.*\[0\]"):
        so.curve_fit(lambda x, a, c: a * np.sqrt(x - c) ** 2, X, 2 * (X - 0.01), [1, 0.01])


def is_trusted(function):
    start = np.ones(function.__code__.co_argcount - 1)
    result = trace(function, X + 1, start)
    curve = curve_for(function, result, start.size, False, None)
    curve.is_verified = True
    return curve.is_trusted(result.tape) and curve.is_faithful


def test_only_functions_that_may_differ_are_checked_on_every_call():
    for function in (
        decay,
        lambda x, a, k, b, h: decay(x, a, k) + decay(x, b, h),
        lambda x, a, m, s: a / (s * np.sqrt(2 * np.pi)) * np.exp(-((x - m) ** 2) / (2 * s**2)),
        lambda x, a, m, s: a / (1 + ((x - m) / s) ** 2),
        lambda x, a, m, s: a / (1 + np.exp(-s * (x - m))),
        lambda x, a, k, w: decay(x, a, k) * np.cos(w * x),
        lambda x, a, k: a * x / (k + x),
        lambda x, a, k: a * x**k,
        lambda x, a, k, h: a * np.exp(-((x / k) ** h)),
        lambda x, a, k: a * np.log(k * x),
        lambda x, a, k: np.where(x > k, a * (x - k), 0),
    ):
        assert is_trusted(function)
    for function in (
        *CANCELLING.values(),
        lambda x, a: (a**0.5) ** 2 * x,
        lambda x, a: x**a / x**a + a,
        lambda x, a: 10 ** np.log10(a * x),
        lambda x, a: special.expit(special.logit(a)) * x,
        lambda x, a: x * np.log(a * x),
        lambda x, a: (x > a) * np.sqrt(x - a),
        lambda x, a: (x > a) * np.exp(a - x),
        lambda x, a: np.exp(a * x) / (1 + np.exp(a * x)),
        lambda x, a: 1 / np.tanh(a * x) - 1 / (a * x),
        lambda x, a: x / (np.exp(a * x) - 1),
        lambda x, a: np.sin(a * x) * (a * x) ** -1,
        lambda x, a, b: a * b / a * x,
    ):
        assert not is_trusted(function)


@pytest.mark.parametrize("masked", [np.ma.array, Masked, MaskedColumn, lambda v, mask: list(Masked(v, mask))])
def test_masks(masked):
    spoilt = masked(np.where(GAP, 99, Y), mask=GAP)
    assert_agrees(so.curve_fit(decay, X, spoilt, nan_policy="omit"), X[~GAP], Y[~GAP])
    assert_agrees(so.curve_fit(decay, masked(X, mask=GAP), Y, nan_policy="omit"), X[~GAP], Y[~GAP])
    for changes in (
        {"ydata": spoilt},
        {"xdata": spoilt},
        {"sigma": spoilt},
        {"p0": masked([1.0, 1], mask=[0, 1])},
    ):
        with pytest.raises(so.DataError, match=next(iter(changes))):
            so.curve_fit(**{"f": decay, "xdata": X, "ydata": Y} | changes)
    with pytest.raises(so.DataError, match=r"p0\)\[3\]"):
        so.curve_fit(lambda d, a, k: decay(d["t"], a, k), {"t": Masked(X, GAP)}, Y)


def in_xarray(values, unit):
    return xr.DataArray(pint.Quantity(values, unit))


@pytest.mark.parametrize("quantity", [u.Quantity, pint.Quantity, in_xarray, lambda v, k: Column(v, unit=k)])
def test_quantities_are_read_as_by_scipy_with_sigma_in_ydatas_unit(quantity):
    x, y, options = quantity(X, "s"), quantity(Y, "V"), {"absolute_sigma": True}
    for sigma in (
        quantity(1e3 * SIGMA, "mV"),
        quantity(SIGMA, "V"),
        SIGMA,
        quantity(np.diag(1e3 * SIGMA) ** 2, "mV**2"),
    ):
        assert_agrees(so.curve_fit(decay, x, y, sigma=sigma, **options), sigma=SIGMA, **options)
    for changes in (
        {"sigma": quantity(SIGMA, "s")},
        {"sigma": quantity(SIGMA, "V"), "ydata": Y},
        {"f_scale": quantity([1.0], "mV")},
        {"p0": quantity([1.0, 1], "mV")},
        {"bounds": (0, quantity([9.0, 9], "mV"))},
        {"bounds": quantity([0.0, 9], "mV")},
    ):
        with pytest.raises(so.DataError, match=f"{next(iter(changes))}.* has the unit"):
            so.curve_fit(**{"f": decay, "xdata": x, "ydata": y} | changes)


def test_a_function_may_convert_pints_xdata_and_temperatures_are_not_shifted():
    assert_agrees(so.curve_fit(lambda x, a, k: decay(x.m_as("s"), a, k), pint.Quantity(1e3 * X, "ms"), Y))
    with pytest.raises(so.DataError, match="no factor"):
        so.curve_fit(decay, X, pint.Quantity(Y, "K"), sigma=pint.Quantity(SIGMA, "degC"))


@pytest.mark.parametrize("labelled", [pd.Series, lambda v: pd.Series(v).to_xarray()])
def test_rows_must_match(labelled):
    x, y, sigma = map(labelled, (X, Y, SIGMA))
    assert_agrees(so.curve_fit(decay, x[::-1], y[::-1], sigma=sigma[::-1]), sigma=SIGMA)
    for function, xdata, ydata, errors in (
        (decay, x, y[::-1], None),
        (decay, x, y, sigma[::-1]),
        (decay, x, Y, sigma[::-1]),
        (lambda x, a, k: decay(x[0], a, k), (x, x), y[::-1], None),
        (lambda x, a, k: decay(x[0], a, k), (x, x[::-1]), Y, None),
        (lambda x, a, k: decay(x["t"], a, k), {"t": x}, y[::-1], None),
        (lambda x, a, k: decay(x["t"].values, a, k), pd.DataFrame({"t": X}), y[::-1], None),
    ):
        with pytest.raises(so.DataError, match="indexes of .* differ"):
            so.curve_fit(function, xdata, ydata, sigma=errors)


def test_p0_and_bounds_are_read_by_their_labels():
    high = pd.Series({"k": 1.0, "a": 9.0})
    found = so.curve_fit(decay, X, Y, pd.Series({"k": 0.5, "a": 2.0}), bounds=(0, high))
    assert_agrees(found, p0=[2, 0.5], bounds=(0, [9, 1]), gtol=1e-14)
    with pytest.raises(so.DataError, match="labelled k and amplitude"):
        so.curve_fit(decay, X, Y, pd.Series({"k": 1, "amplitude": 1}))


def test_integers_are_refused_only_where_rounding_matters():
    origin, ticks = 1_700_000_000_000_000_000, np.arange(X.size)

    def model(x, a, b):
        return a + b * (x - x.min())

    for holder in np.array, list:
        with pytest.raises(so.DataError, match="`xdata` holds integers"):
            so.curve_fit(model, holder(origin + 100 * ticks), Y)
    for times in origin + (10**9 + 1) * ticks, pd.Series(origin + 100 * ticks):  # pandas subtracts exactly.
        np.testing.assert_allclose(so.curve_fit(model, times, Y)[0][::-1], np.polyfit(times - origin, Y, 1))
    with pytest.raises(so.DataError, match="holds integers"):
        so.curve_fit(lambda x, a, b: a * (x - b), pd.Series(origin + 100 * ticks), Y)


def test_numerals_and_durations_are_read_as_by_scipy():
    ticks = np.arange(X.size).astype("m8[s]")
    assert_agrees(so.curve_fit(decay, ticks, list(map(str, Y))), np.arange(X.size))
    table = Table({"t": X * u.s})
    assert_agrees(so.curve_fit(lambda x, a, k: decay(x["t"], a, k), table, Y))


BACKGROUND = X - 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"maxfev": 3}, "maxfev = 3. Raise maxfev.* p0"),
        ({"max_nfev": 2, "sigma": np.eye(X.size) + 0.1}, "max_nfev = 2"),
        ({"f": lambda x, a: np.sqrt(a) * x, "ydata": -X, "sigma": np.eye(X.size) + 0.1}, "not found.*domain"),
        ({"p0": [1, np.nan]}, "p0 for k is nan"),
        (
            {"ydata": np.where(GAP, np.nan, Y), "check_finite": False},
            '^ydata is NaN.*row 3.*nan_policy="omit"',
        ),
        ({"p0": [1, 1e6], "xdata": X + 1}, "respond to a and k.*p0"),
        ({"f": lambda x, a, k: a * np.sqrt(x[1] - k), "xdata": (X + 5, X)}, r"at p0.*xdata\[1\] = 0"),
        ({"f": lambda x, a, k: a * np.sqrt(x.t - k), "xdata": pd.DataFrame({"t": X})}, r"xdata\['t'\] = 0"),
        ({"f": lambda x, *q: np.log(q[0] * BACKGROUND) + x * q[1], "p0": [1, 1]}, r"BACKGROUND\*q\[0\]"),
        ({"f": lambda x, a, k: a * np.log(k * (x - 1))}, "<array 1> = -1"),
        ({"f": lambda x, a, k: a * (x > k)}, "k only through a jump.*expit"),
        ({"f": lambda x, a, k: special.jv(a, k * x)}, "besselj"),
    ],
)
def test_messages_are_in_the_callers_terms(changes, message):
    with pytest.raises((RuntimeError, ValueError), match=message) as caught:
        so.curve_fit(**{"f": decay, "xdata": X, "ydata": Y} | changes)
    assert not re.search(r"#|max_iter|\bstart\b|fixed|strict|missing=|so\.", str(caught.value))
