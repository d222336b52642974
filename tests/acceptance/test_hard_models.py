"""Other inputs of the kinds in cases.json: units, offsets, redundancy, separation and spellings."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special

import symopt as so

a, b, c, k, x, y, g = sp.symbols("a b c k x y g")
DECAY = so.Prediction(a * sp.exp(-k * x) + c, [a, k, c], so.Gaussian(y))
X = np.linspace(0, 4, 30)
NOISE = np.random.default_rng(0).normal(0, 0.05, X.size)
Y = 3 * np.exp(-1.2 * X) + 0.5 + NOISE


def answer(fit):
    return np.array([fit.x, np.hstack(list(fit.stderr.values()))])


@pytest.mark.parametrize(("height", "time"), [(1e-12, 1e-9), (1e-60, 1e30), (1e40, 1e-20)])
def test_units_change_no_answer_or_interval(height, time):
    units = np.array([height, 1 / time, height])
    plain = DECAY.solve([1, 1, 0], {x: X, y: Y})
    scaled = DECAY.solve(units * [1, 1, 0], {x: X * time, y: Y * height})
    assert_allclose(answer(scaled) / units, answer(plain), rtol=1e-7)
    ends = [np.transpose(list(fit.interval(method="profile").values())) for fit in (scaled, plain)]
    assert_allclose(ends[0] / units, ends[1], rtol=1e-5)


@pytest.mark.parametrize("offset", [1e6, 1.7e9])
def test_offsets_change_no_answer_or_band(offset):
    raised = answer(DECAY.solve([1, 1, 0], {x: X, y: Y + offset})) - [[0, 0, offset], [0, 0, 0]]
    assert_allclose(raised, answer(DECAY.solve([1, 1, 0], {x: X, y: Y})), rtol=1e-5)
    line = so.Prediction(a + b * x, [a, b], so.Gaussian(y))
    plain, late = (line.solve([0, 0], {x: X + shift, y: Y}) for shift in (0, offset))
    assert_allclose(answer(late)[:, 1], answer(plain)[:, 1], rtol=1e-5)
    assert_allclose(late.predict(interval="confidence"), plain.predict(interval="confidence"), atol=1e-5)


@pytest.mark.parametrize("method", ["lm", "newton", "bfgs"])
def test_a_redundant_parameter_leaves_the_others_errors_alone(method):
    problem = so.Prediction(a * sp.exp(b - k * x) + c, [a, b, k, c], so.Gaussian(y))
    fit, plain = (
        problem.solve([1, 0, 1, 0], {x: X, y: Y}, method=method),
        DECAY.solve([1, 1, 0], {x: X, y: Y}),
    )
    assert fit.undetermined == ("a", "b") and fit.stderr[a] == fit.stderr[b] == np.inf
    assert_allclose(answer(fit)[:, 2:], answer(plain)[:, 1:], rtol=1e-5)


@pytest.mark.parametrize("groups", [5, 300])
def test_redundant_and_empty_groups(groups, rng):
    level = sp.IndexedBase("level")
    problem = so.Prediction(level[g] + c + b * x, [b, c, level], so.Gaussian(y))
    data = {
        g: np.repeat(np.arange(groups), 4),
        x: rng.normal(size=4 * groups),
        y: rng.normal(size=4 * groups),
    }
    redundant = problem.solve([0, 0, np.zeros(groups)], data)
    spare = problem.solve([0, 0, np.zeros(groups + 1)], data, fixed=[c])
    assert len(redundant.undetermined) == groups + 1 and spare.undetermined == (f"level[{groups}]",)
    assert redundant.dof == spare.dof == 3 * groups - 1
    assert redundant.stderr[b] == pytest.approx(spare.stderr[b])
    assert redundant.derived(c + level[1]).stderr == pytest.approx(spare.stderr[level][1])


@pytest.mark.parametrize(
    "link", [so.sigmoid, lambda z: (1 + sp.erf(z / sp.sqrt(2))) / 2], ids=["logit", "probit"]
)
def test_separation_is_told_from_near_separation(link):
    problem = so.Prediction(link(a + b * x), [a, b], so.Bernoulli(y))
    for separated in {x: X, y: X > 2}, {x: [0, 1, 2, 2, 3, 4], y: [0, 0, 0, 1, 1, 1]}, {x: X, y: 1}:
        fit = problem.solve([0, 0], separated, strict=False)
        assert not fit.converged and not np.isfinite(answer(fit)[1]).any()
    fit = problem.solve([0, 0], {x: [0, 1, 2, 2.001, 3, 4], y: [0, 0, 1, 0, 1, 1]})
    assert np.isfinite(answer(fit)).all() and not fit.undetermined


DOSES = np.array([0, 0.1, 0.3, 1, 2, 3, 6, 10, 30, 1e6])
WIDE = np.concatenate([[-2000], X, [2000]])


@pytest.mark.parametrize(
    ("model", "grid", "exact"),
    [
        (
            a / (1 + 10 ** (b * (sp.log(k, 10) - sp.log(x, 10)))),
            DOSES,
            3 * DOSES**1.5 / (2**1.5 + DOSES**1.5),
        ),
        (a * (1 - sp.exp(-((x / k) ** b))), DOSES, -3 * np.expm1(-((DOSES / 2) ** 1.5))),
        (a * sp.exp(b * (x - k)) / (1 + sp.exp(b * (x - k))), WIDE, 3 * special.expit(1.5 * (WIDE - 2))),
        (a * sp.Max(0, x - k) ** b, X, 3 * np.maximum(0, X - 2) ** 1.5),
    ],
    ids=["hill", "weibull", "logistic", "onset"],
)
def test_models_with_singular_rows_are_recovered_from_exact_data(model, grid, exact):
    fit = so.Prediction(model, [a, b, k], so.Gaussian(y)).solve([2, 1.2, 1.7], {x: grid, y: exact})
    assert_allclose(answer(fit), [[3, 1.5, 2], [0, 0, 0]], atol=1e-9)
    assert fit.loglik > 100


@pytest.mark.parametrize("part", [sp.re, sp.im])
def test_the_textbook_faddeeva_function_is_real_and_finite_in_the_wings(part):
    x, b, k = sp.symbols("x b k", real=True)
    z = (x + sp.I * b) / k
    problem = so.Residuals(c + 3 * part(sp.exp(-(z**2)) * sp.erfc(-sp.I * z)), [b, k, c])
    exact = special.wofz((WIDE + 0.4j) / 0.7)
    found = problem.bind({x: WIDE}).residuals([0.4, 0.7, 0])
    assert_allclose(found, 3 * (exact.real if part is sp.re else exact.imag), rtol=1e-9, atol=1e-14)
