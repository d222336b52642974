"""Reference data, read in place from ../shared/data. A test that needs it skips where it is absent.

The `*_names` functions are for `parametrize`: without the data they give one name, whose loader skips.
Problems are made once per formula, so that tests share compiled models.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symopt as so

DATA = Path(__file__).absolute().parents[2] / "shared" / "data"
MOST_DIGITS = 11


@dataclass(frozen=True)
class Case:
    name: str
    problem: so.Problem | None
    """None for a real data set that is not plain least squares: build it from `info` and `formula`."""
    params: tuple
    data: dict
    starts: tuple
    certified: np.ndarray | None
    """The known answer, in the order of `params`."""
    info: dict
    """The whole record, such as `certified_sd`, `certified_rss`, `fmin` or `computed`."""

    def formula(self, key="model"):
        return parse(self.info[key], [*map(str, self.params), *self.data])


def path(relative):
    if not (DATA / relative).exists():
        pytest.skip(f"the reference data {relative} is not in ../shared/data")
    return DATA / relative


def parse(text, names):
    return sp.sympify(text, locals={name: sp.Symbol(name) for name in names})


def digits(estimate, certified):
    """The correct digits of the worst entry."""
    error = np.max(np.abs(np.asarray(estimate) / np.asarray(certified) - 1))
    return float(-np.log10(np.maximum(error, 10.0**-MOST_DIGITS)))


@cache
def _records(relative):
    return json.loads(path(relative).read_text())


def _names(relative):
    return list(_records(relative)) if (DATA / relative).exists() else ["absent"]


@cache
def _least_squares(model, response, params, columns):
    loss = so.Gaussian(parse(response, columns))
    return so.Prediction(parse(model, params + columns), sp.symbols(params), loss=loss)


def _curve(info):
    return _least_squares(info["model"], info["response"], tuple(info["params"]), tuple(info["columns"]))


def _nist(folder, name):
    info = _records(f"{folder}/models.json")[name]
    table = np.loadtxt(path(f"{folder}/{info['file']}"), skiprows=info["skiprows"])
    data = dict(zip(info["columns"], table.T.copy(), strict=True))
    starts = (info["start1"], info["start2"]) if "start1" in info else ([0.0] * len(info["params"]),)
    problem = _curve(info)
    return Case(name, problem, problem.params, data, starts, np.array(info["certified"]), info)


def nist_names():
    return _names("nist/models.json")


def nist(name):
    """A nonlinear set, with its two starts."""
    return _nist("nist", name)


def nist_linear_names():
    return _names("nist_linear/models.json")


def nist_linear(name):
    """A linear set, started from zeros."""
    return _nist("nist_linear", name)


def mgh_names():
    return _names("mgh.json")


@cache
def mgh(name):
    """A Moré-Garbow-Hillstrom problem. Its `fmin` is a plain sum of squares: twice the problem's f."""
    info = _records("mgh.json")[name]
    names = [f"x{i + 1}" for i in range(info["n"])]
    problem = so.Residuals([parse(text, names) for text in info["residuals"]], sp.symbols(names))
    answer = np.array(info["xmin"], float) if "xmin" in info else None
    return Case(name, problem, problem.params, {}, (info["x0"],), answer, info)


def real_names():
    return _names("real/cases.json")


def real(name):
    """A small real data set with its usual model."""
    info = _records("real/cases.json")[name]
    table = np.genfromtxt(path(f"real/{info['file']}"), delimiter=",", names=True)
    data = {column: table[column].copy() for column in table.dtype.names}
    problem = _curve(info) if info["kind"] == "least_squares" else None
    answer = np.array(info["computed"]["estimates"])
    return Case(name, problem, tuple(sp.symbols(info["params"])), data, (info["start"],), answer, info)


@cache
def usps():
    """X_train, y_train, X_test and y_test, as stored."""
    return dict(np.load(path("usps/usps.npz")))


@cache
def mnist():
    """X_train, y_train, X_test and y_test, as stored."""
    return dict(np.load(path("mnist/mnist.npz")))
