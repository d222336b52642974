"""`so.curve_fit` against SciPy's."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import optimize

import symopt as so
from symopt.build import cache

RNG = np.random.default_rng(3)
X = np.linspace(0, 4, 60)
Y = 2.5 * np.exp(-1.3 * X) + 0.5 + RNG.normal(0, 0.05, X.size)
SIGMA = RNG.uniform(0.03, 0.1, X.size)
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.5 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
WITH_NAN = np.where(np.arange(X.size) % 7 == 3, np.nan, Y)
TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def assert_agrees(function, x, y, *args, **options):
    popt, pcov = so.curve_fit(function, x, y, *args, **options)
    expected, covariance = optimize.curve_fit(function, x, y, *args, **(TIGHT | options))
    errors = np.sqrt(covariance.diagonal())
    assert np.abs((popt - expected) / errors).max() < 1e-4
    assert np.abs((pcov - covariance) / np.outer(errors, errors)).max() < 1e-4


def test_the_signature_is_scipys():
    ours, theirs = (inspect.signature(f).parameters.values() for f in (so.curve_fit, optimize.curve_fit))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": [2, 1, 0]},
        {"absolute_sigma": True},
        {"sigma": SIGMA},
        {"sigma": SIGMA, "absolute_sigma": True},
        {"sigma": 0.1, "absolute_sigma": True},
        {"sigma": np.where(X > 3, np.inf, SIGMA)},
        {"sigma": np.diag(SIGMA**2)},
        {"sigma": COVARIANCE},
        {"sigma": COVARIANCE, "absolute_sigma": True, "bounds": (0, [3, 1, 1])},
        {"bounds": (0, [3, 1, 0.5])},
        {"bounds": optimize.Bounds([0, 0, -np.inf], [np.inf, 5, 1])},
        {"method": "dogbox", "jac": "3-point", "max_nfev": 1000},
        {"maxfev": 10_000, "ftol": 1e-13},
        {"method": "trf", "loss": "soft_l1", "f_scale": 0.05},
        {"method": "trf", "loss": "huber", "f_scale": 0.05},
        {"method": "trf", "loss": "cauchy", "f_scale": 0.1},
    ],
    ids=" ".join,
)
def test_options_agree(options):
    assert_agrees(decay, X, Y, **options)


def test_kinds_of_data_agree():
    assert_agrees(decay, list(X), tuple(Y))
    assert_agrees(decay, pd.Series(X), pd.Series(Y))
    assert_agrees(decay, np.arange(60), Y.astype("float32"), [2, 0.1, 0])
    assert_agrees(decay, X[::-2], Y[::-2])
    assert_agrees(decay, X, WITH_NAN, sigma=SIGMA, nan_policy="omit")
    assert_agrees(lambda x, a, k, c: decay(x[0] * x[1], a, k, c), (X, np.sqrt(X)), Y)
    assert_agrees(lambda frame, a, k, c: decay(frame["t"], a, k, c), pd.DataFrame({"t": X}), Y)
    assert_agrees(lambda x, *p: decay(x, *p), X, Y, [1, 1, 1])


def test_certified_errors_of_an_ill_conditioned_fit():
    case = reference.nist("Bennett5")
    popt, pcov = so.curve_fit(
        lambda x, a, b, c: a * (b + x) ** (-1 / c), case.data["x"], case.data["y"], case.starts[1]
    )
    assert reference.digits(popt, case.certified) > 6
    assert reference.digits(np.sqrt(pcov.diagonal()), case.info["certified_sd"]) > 5


def test_full_output():
    popt, pcov, details, message, status = so.curve_fit(decay, X, Y, absolute_sigma=True, full_output=True)
    assert details.keys() == optimize.curve_fit(decay, X, Y, full_output=True)[2].keys()
    assert status in (1, 2, 3, 4) and isinstance(message, str) and details["nfev"] > 1
    np.testing.assert_allclose(details["fvec"], decay(X, *popt) - Y, atol=1e-12)
    factor = np.triu(details["fjac"].T[:3])[:, np.argsort(details["ipvt"])]
    np.testing.assert_allclose(np.linalg.inv(factor.T @ factor), pcov, rtol=1e-6)


def test_changed_values_are_never_stale_and_compile_at_most_once_more():
    settings = {"shift": 1.0, "background": np.zeros(X.size), "function": np.exp}

    def model(x, a, k):
        return a * settings["function"](-k * x) + settings["shift"] + settings["background"]

    for count, shift in enumerate([0.5, 0.25, 0.4, np.pi / 7, 0]):
        settings["shift"] = shift
        settings["background"] += 0.01 * X
        assert_agrees(model, X, Y)
        if count == 1:
            modules = len(cache._loaded)
    assert len(cache._loaded) == modules
    settings["function"] = np.exp2
    assert_agrees(model, X, Y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_that_are_not_finite_on_the_way():
    assert_agrees(lambda x, a, h, c: c + a / (1 + np.exp(h * np.log(x))), X, Y)
    assert_agrees(lambda x, a, b: np.where(x > 1, a * np.sqrt(x - 1), 0) + b, X, Y)
    with pytest.raises(ValueError, match=r"not finite at p0.*\[0\]"):
        so.curve_fit(lambda x, a, b: a * np.log(x) + b, X, Y)
    with pytest.raises(ValueError, match=r"row 0.*xdata"):
        so.curve_fit(lambda x, a, b: a * np.sqrt(x - b), X, Y)


def test_the_users_arrays_are_not_changed():
    def model(x, a, k, c):
        x[x > 3] = 3
        return decay(x, a, k, c)

    x, start = X.copy(), np.ones(3)
    popt, _ = so.curve_fit(model, x, Y, start)
    np.testing.assert_allclose(popt, so.curve_fit(decay, np.minimum(X, 3), Y)[0])
    assert (x == X).all() and x.flags.writeable and (start == 1).all()


def test_a_function_that_deceives_the_tracer_is_caught():
    def model(x, a, k, c):
        return decay(x, a, k, c) * (2 if isinstance(a, float) else 1)

    for _ in range(2):
        with pytest.raises(so.ModelError, match="differ"):
            so.curve_fit(model, X, Y)


def test_what_tracing_misses_is_caught_even_if_it_did_not_matter_at_first():
    def through_a_view(x, a, k, c):
        y = decay(x, a, k, c)
        head = y[:10]
        head *= gain
        return y

    def by_labels(x, a, k, c):
        return a * np.exp(-k * pd.Series(x)) + c * pd.Series(x, labels)

    for model in (through_a_view, by_labels):
        gain, labels = 1, np.arange(X.size)
        assert_agrees(model, X, Y)
        gain, labels = 1.5, labels[::-1]
        with pytest.raises(so.ModelError, match="differ"):
            so.curve_fit(model, X, Y)


@pytest.mark.parametrize(
    ("function", "rows"),
    [(lambda x, a, b, unused: a * x + b, 60), (lambda x, a, b, c: (a + c) * x + b, 60), (decay, 3)],
)
def test_an_unknown_covariance_is_infinite_with_scipys_warning(function, rows):
    x, y = X[:: 60 // rows], Y[:: 60 // rows]
    with pytest.warns(optimize.OptimizeWarning, match="could not be estimated") as caught:
        popt, pcov = so.curve_fit(function, x, y)
    assert caught[0].filename == __file__
    assert pcov.shape == (3, 3) and np.isposinf(pcov).all()
    with warnings.catch_warnings(action="ignore"):
        expected = function(x, *optimize.curve_fit(function, x, y)[0])
    np.testing.assert_allclose(function(x, *popt), expected, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"ydata": WITH_NAN},
        {"xdata": np.where(X > 3, np.inf, X)},
        {"ydata": WITH_NAN, "nan_policy": "raise"},
        {"nan_policy": "propagate"},
        {"xdata": [], "ydata": []},
        {"xdata": X[:2], "ydata": Y[:2]},
        {"ydata": Y[1:]},
        {"f": lambda x, *p: x},
        {"p0": [1, 1]},
        {"p0": [1, 1, 1], "bounds": (2, 3)},
        {"bounds": (1, 1)},
        {"p0": [1, 1, 1], "bounds": ([0, 0], [1, 1])},
        {"bounds": (0, 1), "method": "lm"},
        {"method": "newton"},
        {"sigma": SIGMA[1:]},
        {"sigma": -COVARIANCE},
        {"args": (1,)},
        {"no_such_option": 1},
        {"maxfev": 2},
    ],
    ids=" ".join,
)
def test_exceptions_are_scipys(changes):
    arguments = {"f": decay, "xdata": X, "ydata": Y} | changes
    with pytest.raises((ValueError, TypeError, RuntimeError)) as theirs:
        optimize.curve_fit(**arguments)
    with pytest.raises(theirs.type):
        so.curve_fit(**arguments)


@pytest.mark.parametrize(
    "options", [{"epsfcn": 1e-3}, {"x_scale": "jac"}, {"loss": "arctan"}, {"verbose": 2}]
)
def test_an_unsupported_option_is_an_error(options):
    with pytest.raises(so.DataError, match=next(iter(options))):
        so.curve_fit(decay, X, Y, **options)
