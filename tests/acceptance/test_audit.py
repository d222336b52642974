"""A seeded sample of the audit in benchmarks/audit, and checks of the audit itself."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.audit.catalogue import MODELS
from benchmarks.audit.model import DENSITY, Model
from benchmarks.audit.peer import scipy_answers
from benchmarks.audit.refutation import refute
from benchmarks.audit.trials import STARTS, Trial, draw
from benchmarks.audit.verdicts import audit, judge, tally

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SAMPLE = [
    "two decays", "two lifetimes, bounded", "Gaussian peak", "turned 2-D Gaussian", "Hill", "Richards growth",
    "offset power law", "Bateman", "broken line", "Debye coil", "peak, Cauchy loss", "shifted Weibull",
    "skew-normal", "logistic regression", "bump hunt", "quantile regression",
]  # fmt: skip


@cache
def verdicts():
    return [verdict for name in SAMPLE for verdict in audit(MODELS[name], 3 * len(STARTS))]


def test_no_convergence_is_false():
    assert sum(verdict.status == "converged" for verdict in verdicts()) > len(verdicts()) / 2
    assert [str(verdict) for verdict in verdicts() if verdict.falsehood] == []


def test_the_best_minimum_is_found_as_often_as_by_scipy():
    total = tally(verdicts())
    assert total.symopt_best >= total.scipy_best > total.fits / 2


def test_a_decay_that_only_the_first_row_sees_is_not_taken_for_redundancy():
    assert not judge(draw(MODELS["two decays"], 2, 6)).falsehood


def surface(formula):
    """A trial whose f is this formula in a and b."""
    model = Model(formula, f"x*({formula})", lambda X, Y: {"a": 1, "b": 1}, loss=DENSITY)
    return Trial(model, 0, 0, (), np.ones(2), np.ones(2), {"x": np.ones(1)})


@pytest.mark.parametrize(
    ("formula", "point"),
    [
        ("(a - 1)**2 + (b - 1)**2", (1, 1.02)),  # A slope
        ("a**2 - b**2 + b**4", (0, 0)),  # A saddle
        ("100*(b - a**2)**2 + a**3", (0, 0)),  # An inflection in a bent valley
        ("10*(b - a**2)*(b - 2*a**2)", (0, 0)),  # Peano's saddle, which rises along every line
        ("3*Abs(a - b) + Abs(a + b - 4)", (1, 1)),  # A kink that rises along both axes
    ],
)
def test_a_planted_non_minimum_is_refuted(formula, point):
    trial, point = surface(formula), np.array(point, float)
    assert trial.value(refute(trial, point)) < trial.value(point)


@pytest.mark.parametrize("width", [1, 0.01])
def test_a_local_minimum_is_not_refuted_by_a_better_one(width):
    trial = surface(f"((a - 1)/{width})**2*(1 + (a - 1)/{width}) + (b - 1)**2")
    better = np.array([1 - 3 * width, 1])
    assert trial.value(better) < trial.value(np.ones(2)) - 1
    assert refute(trial, np.ones(2), better) is None


def test_rounding_noise_refutes_nothing():
    trial = draw(MODELS["Debye coil"], 0)
    trial.data["x"][0], trial.data["y"][0] = 1e-4, trial.truth[0] * 1.2
    answer = scipy_answers(trial)[1]
    naive = replace(trial, model=replace(trial.model, stable=""))
    assert naive.value(answer) != pytest.approx(trial.value(answer), rel=1e-3)
    assert refute(naive, answer) is None


@pytest.mark.parametrize("name", MODELS)
def test_numpy_and_mpmath_agree_on_each_model(name):
    trial = draw(MODELS[name], 0)
    assert np.isfinite(trial.value(trial.truth))
    assert trial.value(trial.truth) == pytest.approx(trial.exact_value(trial.truth), rel=1e-8)
