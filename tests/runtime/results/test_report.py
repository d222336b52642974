"""Reports, predictions of several entries, plots, and the diagnosis of a start that is not finite."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special, stats

import symopt as so

a, k, c, x, y, g, i = sp.symbols("a k c x y g i")
DECAY = so.Prediction(a * sp.exp(-k * x) + c, [a, k, c], so.Gaussian(y))
X = np.linspace(0, 4, 25)


@pytest.fixture
def decay(rng):
    yield {x: X, y: 3 * np.exp(-1.2 * X) + 0.5 + rng.normal(0, 0.1, X.size)}
    plt.close("all")


def test_the_table_and_the_frame_hold_values_errors_and_notes(decay):
    fit = DECAY.solve([1, 1, 0], decay, bounds={c: (None, 0.3)})
    rows = {line.split()[0]: line.split()[1:] for line in str(fit).splitlines() if line}
    assert [float(cell) for cell in rows["k"]] == pytest.approx([fit[k], fit.stderr[k]], rel=5e-3)
    assert rows["c"] == ["0.3", "at", "bound"]
    frame = fit.to_frame()
    assert frame.loc["k"].tolist() == [fit[k], fit.stderr[k], ""] and frame.note["c"] == "at bound"
    assert "NOT CONVERGED (max_iter)" in str(DECAY.solve([1, 1, 0], decay, max_iter=1, strict=False))


def test_names_stay_text(decay):
    name, column = sp.Symbol("<script>&"), sp.Symbol(r"$\bad{$")
    problem = so.Prediction(name * sp.exp(-k * column) + c, [name, k, c], so.Gaussian(y))
    fit = problem.solve([1, 1, 0], {column: X, y: decay[y]})
    assert "<script>" not in fit._repr_html_() and "<td>&lt;script&gt;&amp;</td>" in fit._repr_html_()
    fit.plot().figure.canvas.draw()


def test_the_plot_shows_data_curve_band_and_residuals(decay):
    fit = DECAY.solve([1, 1, 0], decay, trace=True)
    _, (left, right) = plt.subplots(1, 2)
    assert fit.plot(left) is left and fit.plot_trace(right) is right
    (points, curve), (band,), below = left.lines, left.collections, left.figure.axes[-1]
    assert_allclose(points.get_xydata().T, [X, decay[y]])
    assert_allclose(curve.get_ydata(), fit[a] * np.exp(-fit[k] * curve.get_xdata()) + fit[c])
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(fit.predict({x: 0}, "confidence").high)
    assert_allclose(below.lines[-1].get_ydata(), decay[y] - fit.predict())
    assert right.lines[0].get_ydata()[0] == pytest.approx(fit.trace.value[0] - fit.value)
    with pytest.raises(so.DataError, match="trace=True"):
        DECAY.solve([1, 1, 0], decay).plot_trace()


@pytest.mark.parametrize(
    ("residual", "variance"),
    [
        ((y - a * x) / g, lambda a: 4),
        (a * x / g - y / g, lambda a: 4),
        ((y - a * x) / sp.sqrt(g + a**2), lambda a: 2 + a**2),
    ],
)
def test_residuals_predict_their_model(residual, variance, decay):
    fit = so.Residuals(residual, [a]).solve([1], {**decay, g: 2})
    band, half = fit.predict({x: 0, g: 2}, "prediction"), stats.t.ppf(0.975, fit.dof)
    assert_allclose(fit.predict(), fit[a] * X)
    assert band.high == pytest.approx(half * np.sqrt(variance(fit[a]) * fit.chi2 / fit.dof))


def test_the_data_chooses_the_term_of_a_sum_that_predicts(decay):
    joint = DECAY + so.Prediction(k * g, [k], so.Gaussian(i))
    fit = joint.solve([1, 1, 0], {**decay, g: [1, 2], i: [1.1, 2.5]})
    assert (fit.predict({x: 0}), fit.predict({g: 2})) == pytest.approx((fit[a] + fit[c], 2 * fit[k]))
    with pytest.raises(so.DataError, match="term="):
        fit.predict({x: 0, g: 2})


def test_complex_predictions(rng):
    observed = 2 / (1 + 1.5j * X) + rng.normal(0, 0.02, (X.size, 2)) @ [1, 1j]
    fit = so.Prediction(a / (1 + sp.I * k * x), [a, k], so.Gaussian(y)).solve([1, 1], {x: X, y: observed})
    assert_allclose(fit.predict(), fit[a] / (1 + 1j * fit[k] * X))
    assert fit.predict({x: 0}, "confidence").high == pytest.approx(fit.interval()[a][1])
    assert_allclose(fit.plot().lines[2].get_ydata(), observed.imag)
    plt.close("all")


def test_class_probabilities(rng):
    labels = rng.choice(3, 200, p=[0.2, 0.3, 0.5])
    fit = so.Prediction(so.softmax([0, a, k]), [a, k], so.Categorical(y)).solve([0, 0], {y: labels})
    share, band = np.bincount(labels) / 200, fit.predict(interval="confidence")
    assert_allclose(band.value, np.tile(share, (200, 1)), rtol=1e-6)
    reach = 1.959964 / np.sqrt(200 * share * (1 - share))
    assert_allclose(band.high[0], special.expit(special.logit(share) + reach), rtol=1e-6)
    assert fit.loglik == pytest.approx(200 * share @ np.log(share))


A = sp.IndexedBase("A")


@pytest.mark.parametrize(
    ("problem", "start", "data", "message"),
    [
        (
            so.Residuals(x * sp.log(x * k) + sp.sqrt(so.let(y - k)), [k]),
            [2],
            {x: [0, 1, np.nan, 1], y: [3, 3, 0, 1]},
            r"in row 3: sqrt\(-k \+ y\) is NaN, where -k \+ y = -1",
        ),
        (DECAY, [1, -1, 0], {x: [1, 800], y: 0}, r"in row 1: exp\(-k\*x\) is inf, where -k\*x = 800"),
        (DECAY, [1, -1, 0], {x: [1, 400], y: 0}, r"in row 1: .*\*\*2 is inf"),
        (
            so.Residuals(sp.asin(k * x) - y, [k]),
            [0.5],
            {x: [1, 2], y: 0},
            r"row 1: asin.* no finite derivative",
        ),
        (
            so.Objective(sp.Sum(A[i] - sp.log(A[i]), (i, 0, 2)), [A]),
            [1, 1, -1],
            {},
            r"log\(A\[i\]\) .* at i = 2",
        ),
    ],
)
def test_a_start_that_is_not_finite_is_explained(problem, start, data, message):
    with pytest.raises(so.DataError, match=message):
        problem.solve(start, data, missing="omit")
