"""Recurrences and deep nesting without `let`. Each of these would hang, or overflow the stack, as a tree."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize

import symopt as so
from symopt.expressions.intermediates import lets_in, replace_through_lets
from symopt.graph.numpy_lowering import formula_of

r, K, n0, t, y, u = sp.symbols("r K n0 t y u")
PARAMS, POINT = [r, K, n0], np.array([1.2, 0.8, 1.5])
TIMES = np.linspace(0.1, 3, 30)


def predator_prey(t, r, K, n0, steps=50):
    prey, predators, h = n0, 1, t / steps
    for _ in range(steps):
        prey, predators = prey + h * prey * (r - predators), predators + h * predators * (prey - K)
    return prey


def numeric_steps(t, r, K, n0):
    """SymPy multiplies the numbers into the sums."""
    n = n0 * t
    for _ in range(60):
        n = n + 0.01 * (K + r * n * (1 - n / 10))
    return n


def logistic_map(t, r, K, n0):
    n = n0 * t * K / 10
    for _ in range(200):
        n = r * n * (1 - n)
    return n


def fraction(t, r, K, n0, depth=1000, let=lambda n: n):
    n = n0
    for _ in range(depth):
        n = let(K + r * t / (1 + n))
    return n


def ladder(t, r, K, n0):
    z = n0 + (sp.I if isinstance(t, sp.Basic) else 1j) * t
    for _ in range(40):
        z = K + r * z / (1 + z)
    return sp.Abs(z, evaluate=False) if isinstance(t, sp.Basic) else abs(z)


@cache
def formula(model):
    return model(t, *PARAMS)


def value(expr, **more):
    scope = dict(zip(("r", "K", "n0"), POINT, strict=True)) | {"t": 2.0, "y": 1.0} | more
    return formula_of(expr)({name: np.array([number]) for name, number in scope.items()}).item()


def differences(function, step=1e-5):
    return np.array([(function(POINT + h) - function(POINT - h)) / (2 * step) for h in step * np.eye(3)])


@cache
def fitted():
    counts = predator_prey(TIMES, *POINT) + np.random.default_rng(0).normal(0, 0.01, TIMES.size)
    data = {t: TIMES, y: counts}
    problem = so.Residuals((formula(predator_prey) - y) / 2, PARAMS)
    return problem, data, problem.solve([1, 1, 1.3], data)


@pytest.mark.parametrize("model", [predator_prey, numeric_steps, logistic_map, fraction, ladder])
def test_values_and_symbolic_gradients_are_those_of_the_loop(model):
    problem = so.Objective(formula(model), PARAMS)
    assert value(problem.f) == pytest.approx(model(2.0, *POINT), rel=1e-12)
    expected = differences(lambda x: model(2.0, *x))
    assert_allclose([value(entry) for entry in problem.gradient()], expected, rtol=1e-6, atol=1e-9)
    assert pickle.loads(pickle.dumps(problem)) == copy.deepcopy(problem) == problem
    assert max(len(repr(problem)), len(problem._repr_latex_())) < 2000


def test_the_symbolic_hessian_is_that_of_the_loop():
    def gradient(x):
        return np.array([predator_prey(2.0, *(x + h)).imag for h in 1e-30j * np.eye(3)]) * 1e30

    hessian = so.Objective(formula(predator_prey), PARAMS).hessian()
    assert_allclose([value(entry) for entry in hessian], differences(gradient).ravel(), rtol=1e-6)


def test_a_fit_is_scipys():
    problem, data, fit = fitted()
    best, covariance = optimize.curve_fit(predator_prey, TIMES, data[y], POINT)
    assert_allclose(fit.x, best, rtol=1e-6)
    assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert_allclose(fit.predict({t: TIMES}), predator_prey(TIMES, *fit.x), rtol=1e-12)
    assert_allclose(fit.derived(formula(predator_prey), {t: TIMES}).value, fit.predict(), rtol=1e-12)
    assert_allclose(problem.solve_many([1, 1, 1.3], {t: TIMES, y: [data[y]] * 2}).x, [fit.x] * 2)


def test_a_start_that_overflows_is_explained():
    problem, data, _ = fitted()
    with pytest.raises(so.DataError, match=r"not finite at the start in row 0: .*part\d+"):
        problem.solve([1e9, 1, 1], data)


def test_operations_grow_in_proportion_to_the_steps():
    problem = so.Objective(predator_prey(t, *PARAMS, steps=200), PARAMS)
    assert problem.model.signature.terms[0].cost < 200 * 15


@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (
            lambda n: so.Prediction(n, PARAMS, so.Gaussian(y, sigma=n)),
            lambda n: (1 - 1 / n) ** 2 / 2 + np.log(n),
        ),
        (lambda n: so.Prediction(sp.exp(n), PARAMS, so.Poisson(y)), lambda n: np.exp(n) - n),
        (
            lambda n: so.Prediction(1 / (1 + sp.exp(-n)), PARAMS, so.Bernoulli(y)),
            lambda n: np.logaddexp(0, -n),
        ),
        (lambda n: so.Prediction(n, PARAMS, so.Gamma(y, 3)), lambda n: 3 * (1 / n + np.log(n))),
        (lambda n: so.Prediction(n, PARAMS, so.Loss((u - y) ** 4, u)), lambda n: (n - 1) ** 4),
        (lambda n: so.Residuals(so.let(n) - y, PARAMS, so.Cauchy(1)), lambda n: np.log1p((n - 1) ** 2) / 2),
        (lambda n: so.Objective(u**2, [u]).substitute({u: n}, PARAMS), lambda n: n**2),
    ],
)
def test_every_way_in_takes_a_recurrence(make, loss):
    (term,) = make(formula(predator_prey)).terms
    assert value(term.row.value) == pytest.approx(loss(predator_prey(2.0, *POINT)), rel=1e-12)
    assert term.model.digest


def test_a_loss_may_be_a_recurrence():
    loss = so.Loss(predator_prey(t, 1, 1, u), u, metric=1)
    row = (so.Prediction(r, [r], loss) + so.Objective(r**2, [r])).terms[0].row
    assert value(row.value) == pytest.approx(predator_prey(2.0, 1, 1, POINT[0]), rel=1e-12)


def test_invariance_is_decided():
    assert so.check_invariance(fitted()[0], "natural", {r: sp.exp(u)}, [u, K, n0]).level == "flow"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda n: so.Objective(y, n),
        lambda n: so.Objective(y, [n]),
        lambda n: so.Prediction(n, PARAMS, n),
        lambda n: so.Objective(sp.Function("f")(n), PARAMS).compile(),
        lambda n: so.Objective(r, [r]).substitute({n: u}, [u]),
    ],
)
def test_messages_show_a_recurrence_briefly(misuse):
    with pytest.raises(so.ModelError, match=r"part\d+") as caught:
        misuse(formula(predator_prey))
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("let", [lambda n: n, so.let], ids=["plain", "let"])
def test_nesting_beyond_the_size_limit_is_refused(let):
    with pytest.raises(so.ModelError, match="at most 8,000"):
        so.Objective(fraction(t, *PARAMS, 10_000, let), PARAMS).compile()


def test_matrices_that_repeat_cannot_be_named_and_are_refused():
    w = state = sp.MatrixSymbol("w", 2, 1)
    for _ in range(40):
        state = sp.HadamardProduct(state, state)
    with pytest.raises(so.ModelError, match="repeats its parts"):
        so.Residuals(state, [w])


def test_an_ordinary_formula_stays_as_it_is():
    few_steps = predator_prey(t, *PARAMS, steps=4)
    assert so.Objective(few_steps, PARAMS).f is few_steps


def test_a_form_built_on_a_recurrence_stays_whole():
    named = so.Objective(sp.sin(formula(predator_prey)) / formula(predator_prey), PARAMS).f
    state = lets_in([named])[-1]
    assert replace_through_lets(named, {state: u}) == sp.sin(u) / u


def test_a_long_sum_in_one_row_is_evaluated_in_blocks():
    i = sp.Symbol("i", integer=True)
    assert value(sp.Sum(t * i, (i, 1, 10**7))) == 10**7 * (10**7 + 1)
