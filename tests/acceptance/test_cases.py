"""Small inputs of kinds that break other fitting tools, from cases.json."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from reference import parse
from scipy import special

import symopt as so

RECORDS = {record["id"]: record for record in json.loads(Path(__file__).with_name("cases.json").read_text())}
y, sigma = sp.symbols("y sigma")


class Case:
    def __init__(self, name):
        self.record = record = RECORDS[name]
        self.start, self.expected, self.data = record["start"], record["expected"], {}
        for column, value in [*record["data"].items(), *record.get("pass_as", {}).items()]:
            names = {"np": np, "pd": pd, "special": special, **self.data}
            self.data[column] = eval(value, names) if isinstance(value, str) else np.array(value, float)
        self.params = sp.symbols(list(self.start))
        self.model = self.parse(record["model"])

    def parse(self, text):
        return parse(text, [*self.start, *self.data])

    def problem(self, loss=None):
        if self.record["form"] == "curve":
            return so.Prediction(self.model, self.params, loss or so.Gaussian(y))
        return so.Objective(self.model, self.params, likelihood=self.record["form"] == "nll")

    def solve(self, loss=None, **options):
        return self.problem(loss).solve(self.start, self.data, bounds=self.record.get("bounds"), **options)

    def check(self, fit, errors="stderr"):
        expected = self.expected
        assert fit.converged and not fit.undetermined and not fit.at_bound
        assert fit.params == pytest.approx(expected["params"], rel=1e-6, abs=0)
        assert fit.stderr == pytest.approx(expected[errors], rel=1e-5, abs=0)
        if "sum_sq" in expected:
            assert (fit.chi2, fit.dof) == pytest.approx(
                (expected["sum_sq"], expected["dof"]), rel=1e-5, abs=0
            )


@pytest.mark.parametrize(
    "name", ["01b", "04", "06", "09", "12a", "17", "18a", "21", "22", "23a", "24", "29", "30a", "30b"]
)
def test_fits(name):
    case = Case(name)
    case.check(case.solve())


@pytest.mark.parametrize(
    ("name", "loss", "message"),
    [
        ("02", so.Gaussian(y, sigma=sigma), "y is NaN .*row 3"),
        ("05", None, "indexes of x and y differ"),
        ("07", so.Gaussian(y, sigma=sigma), "sigma must be positive.*Poisson.*5 and 7"),
    ],
)
def test_bad_data(name, loss, message):
    with pytest.raises(so.DataError, match=message):
        Case(name).solve(loss)


@pytest.mark.parametrize("name", ["02", "08"])
def test_absolute_and_relative_noise(name):
    case = Case(name)
    absolute = case.solve(so.Gaussian(y, sigma=sigma), missing="omit")
    relative = case.solve(so.Gaussian(y, weights=sigma**-2), missing="omit")
    case.check(absolute, "stderr_absolute_sigma")
    case.check(relative)
    assert "absolute" in str(absolute) and "estimated from the residuals" in str(relative)


@pytest.mark.parametrize(("name", "culprit"), [("11", "a, m"), ("15", "b1"), ("20", "c .*jump")])
def test_no_false_success(name, culprit):
    with pytest.raises((so.ConvergenceError, so.ModelError), match=culprit):
        Case(name).solve()


def test_start_outside_the_bounds():
    case = Case("12a")
    case.start = {**case.start, "c": -0.1}
    with pytest.raises(so.DataError, match="start of c"):
        case.solve()


def test_redundant_parameters():
    case = Case("13")
    fit, (a, b, c), expected = case.solve(), case.params, case.expected
    assert fit.undetermined == ("a", "b") and fit.dof == 4 and "rank 2 of 3" in str(fit)
    assert fit.stderr == pytest.approx({"a": np.inf, "b": np.inf, "c": expected["stderr"]["c"]})
    values, errors = fit.derived([a * b, a / b])
    assert (values[0], fit[c]) == pytest.approx((expected["params"]["ab"], expected["params"]["c"]))
    assert errors == pytest.approx([expected["stderr"]["ab"], np.inf])


def test_saddle():
    fit = Case("16a").solve()
    assert (fit["u"], abs(fit["v"]), fit.value) == pytest.approx((0, 2**0.5, -1), abs=1e-7)


def test_leaving_the_domain():
    case = Case("16b")
    assert case.solve()["u"] == pytest.approx(1)
    with pytest.raises(so.DataError, match=r"not finite at the start: log\(u\) is NaN, where u = -1"):
        case.problem().solve([-1])


def test_other_spelling_of_the_hill_curve():
    case = Case("17")
    case.model = case.parse("top/(1 + (K/x)**h)")
    case.check(case.solve())


def test_built_in_voigt_profile():
    case = Case("30a")
    a, c, s, g = case.params
    case.model = a * so.voigt(sp.Symbol("x") - c, s, g)
    case.check(case.solve())


def test_a_complex_model_is_not_fitted_to_real_data():
    case = Case("29")
    case.data["y"] = abs(case.data["y"])
    with pytest.raises(so.DataError, match="prediction is complex, but the data for y is real"):
        case.solve()


def test_count_in_a_bin_that_expects_none():
    case = Case("24")
    assert case.solve().value == pytest.approx(case.expected["objective"])
    case.data["y"][5] = 1
    with pytest.raises(so.DataError, match=r"row 5: log\(b\*z \+ s\*x\) is -inf"):
        case.solve()


def test_literals():
    case = Case("25a")
    assert case.problem().bind(case.data).value([1e-20]) == pytest.approx(7)


def test_awkward_names():
    case = Case("26a")
    for names in case.record["rename"]:
        renamed = [sp.Symbol(name) for name in names]
        model = case.model.xreplace(dict(zip(case.params, renamed, strict=True)))
        fit = so.Prediction(model, renamed, so.Gaussian(y)).solve(dict.fromkeys(names, 1), case.data)
        assert fit.params == pytest.approx(dict(zip(names, case.expected["params"].values(), strict=True)))


def test_one_name_for_two_symbols():
    case = Case("26c")
    case.model = case.model.subs("k", sp.Symbol("k", positive=True))
    with pytest.raises(so.ModelError, match="Two different symbols are named k"):
        case.solve()


def test_spawned_workers_with_an_empty_cache(tmp_path, monkeypatch):
    case = Case("27")
    monkeypatch.setenv("SYMOPT_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(case.problem().solve, case.start, case.data) for _ in range(2)]:
            case.check(pickle.loads(pickle.dumps(future.result())))


def test_models_that_differ_in_a_constant():
    case = Case("28")
    first = case.problem().bind(case.data)
    assert first.value([3]) == 7.5
    case.model = case.parse(case.expected["second_model"])
    assert (case.problem().bind(case.data).value([3]), first.value([3])) == (8.5, 7.5)
