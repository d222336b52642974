"""Each bare step against its formula in dense NumPy, and the claims that are made for the methods."""

import pickle

import numpy as np
import pytest
import sympy as sp
from models import COUNTS, DECAY, METHODS, QUADRATIC, ROSENBROCK, decay_data, quadratic_data, t, u, v, y
from numpy.linalg import norm, solve
from numpy.testing import assert_allclose

import symopt as so
from symopt import methods

DATA = decay_data()
START = np.array([2.0, 1.0, 0.3])
N, EYE = len(DATA[t]), np.eye(3)


def derivatives(x):
    """Of DECAY: the residuals, their Jacobian, each row's gradient, and the Hessian."""
    times, fall = DATA[t], np.exp(-x[1] * DATA[t])
    r = x[0] * fall + x[2] - DATA[y]
    jacobian = np.column_stack([fall, -x[0] * times * fall, np.ones(N)])
    mixed, bend = -r @ (times * fall), x[0] * r @ (times**2 * fall)
    hessian = jacobian.T @ jacobian + np.array([[0, mixed, 0], [mixed, bend, 0], [0, 0, 0]])
    return r, jacobian, r[:, None] * jacobian, hessian


def gradient(x):
    return derivatives(x)[2].sum(axis=0)


R, J, ROWS, H = derivatives(START)
G, JJ, C = gradient(START), J.T @ J, np.cov(ROWS.T, bias=True)
OWN_METRIC = methods.Metric(lambda term: term.metric("natural") + sp.eye(3))
DIRECTIONS = [
    ("gd", G),
    ("newton", solve(H, G)),
    ("newton_cg", solve(H, G)),
    ("gauss_newton", solve(JJ, G)),
    ("natural", solve(JJ, G)),
    (methods.LevenbergMarquardt(0.3), solve(JJ + 0.3 * np.diag(JJ.diagonal()), G)),
    (methods.LevenbergMarquardt(0.3, "identity"), solve(JJ + 0.3 * EYE, G)),
    ("outer_product", solve(ROWS.T @ ROWS, G)),
    ("covariance_natural", solve(C / N, G / N)),
    (methods.CovarianceNatural(0.01), solve(EYE + C / (N * 0.01), G / N)),
    (OWN_METRIC, solve(JJ + N * EYE, G)),
]


@pytest.mark.parametrize(("method", "direction"), DIRECTIONS, ids=range(len(DIRECTIONS)))
def test_a_step_is_its_formula(method, direction):
    assert_allclose(START - DECAY.compile(method).step(START, DATA, eta=0.7).x, 0.7 * direction, rtol=1e-8)


def test_the_natural_step_of_a_likelihood_is_fisher_scoring():
    mean = R + DATA[y]
    direction = solve(J.T @ (J / mean[:, None]), J.T @ (R / mean))
    assert_allclose(COUNTS.compile("natural").step(START, DATA).x, START - direction, rtol=1e-10)


def test_newtons_step_is_not_safeguarded():
    x, bound = np.array([0.0, 1.0]), ROSENBROCK.bind()
    assert np.linalg.eigvalsh(bound.hessian(x))[0] < 0
    assert_allclose(ROSENBROCK.compile("newton").step(x).x, x - solve(bound.hessian(x), bound.gradient(x)))


def iterates(problem, method, start, data, count, eta=None):
    state, points = start, [np.array(start, float)]
    for _ in range(count):
        state = pickle.loads(pickle.dumps(problem.compile(method).step(state, data, eta)))
        points.append(state.x)
    return np.array(points)


def secant_updates(pairs, scale):
    b = scale * EYE
    for s, change in pairs:
        left = EYE - np.outer(s, change) / (s @ change)
        b = left @ b @ left.T + np.outer(s, s) / (s @ change)
    return b


@pytest.mark.parametrize("method", ["bfgs", methods.LBFGS(memory=2)], ids=["bfgs", "lbfgs"])
def test_quasi_newton_steps_are_their_formulas(method):
    x, b, pairs = START, EYE, []
    for found in iterates(DECAY, method, START, DATA, 6, eta=0.02)[1:]:
        s = -0.02 * b @ gradient(x)
        pairs.append((s, gradient(x + s) - gradient(x)))
        x = x + s
        assert_allclose(found, x, rtol=1e-9)
        kept, (s, change) = (pairs, pairs[0]) if method == "bfgs" else (pairs[-2:], pairs[-1])
        b = secant_updates(kept, s @ change / (change @ change))


def test_bfgs_satisfies_the_secant_equation():
    solver = DECAY.compile("bfgs")
    before = solver.step(START, DATA)
    for _ in range(4):
        after = solver.step(before, DATA)
        inverse_hessian = after.memory[1:].reshape(3, 3)
        assert_allclose(inverse_hessian @ (gradient(after.x) - gradient(before.x)), after.x - before.x, 1e-8)
        before = after


BETAS = {
    "polak_ribiere": lambda g, old, p: max(g @ (g - old) / (old @ old), 0),
    "fletcher_reeves": lambda g, old, p: g @ g / (old @ old),
    "hager_zhang": lambda g, old, p: (
        (g - old - 2 * p * norm(g - old) ** 2 / (p @ (g - old))) @ g / (p @ (g - old))
    ),
}


@pytest.mark.parametrize("update", BETAS)
@pytest.mark.parametrize("eta", [0.002, 0.03])
def test_conjugate_gradient_steps_are_their_formulas(update, eta):
    x, p = START, -G
    for found in iterates(DECAY, methods.ConjugateGradient(update), START, DATA, 4, eta)[1:]:
        old, x = gradient(x), x + eta * p
        assert_allclose(found, x, rtol=1e-9)
        g = gradient(x)
        p = -g + BETAS[update](g, old, p) * p
        p = p if p @ g < 0 else -g


def test_newton_solves_a_quadratic_in_one_step():
    data = quadratic_data(np.geomspace(1, 1e4, 6))
    assert_allclose(QUADRATIC.compile("newton").step(np.zeros(6), data).x, 1, rtol=1e-10)


def test_newton_converges_quadratically():
    answer = DECAY.solve(START, DATA, tol=1e-15).x
    errors = norm(iterates(DECAY, "newton", answer + 0.02, DATA, 3) - answer, axis=1)
    assert np.all(errors[1:] < 5 * errors[:-1] ** 2 + 1e-14)


def test_gradient_descent_diverges_just_above_twice_the_best_rate():
    data = quadratic_data(np.linspace(1, 10, 6))
    conditioning = QUADRATIC.bind(data).conditioning(np.zeros(6))
    assert_allclose([conditioning.smallest, conditioning.largest, conditioning.condition_number], [1, 10, 10])
    assert_allclose([conditioning.best_rate, conditioning.diverging_rate], [0.1, 0.2])
    assert QUADRATIC.solve(np.zeros(6), data, method=methods.GradientDescent(0.198)).converged
    with pytest.raises(so.ConvergenceError, match="Lower eta"):
        QUADRATIC.solve(np.zeros(6), data, method=methods.GradientDescent(0.202))


def test_gradient_descent_needs_iterations_in_proportion_to_kappa():
    counts = [
        QUADRATIC.solve(
            np.zeros(6), quadratic_data(np.linspace(1, kappa, 6)), method=methods.GradientDescent(1 / kappa)
        ).iterations
        for kappa in (10, 100, 1000)
    ]
    assert_allclose(np.diff(np.log10(counts)), 1, atol=0.12)


@pytest.mark.parametrize("update", BETAS)
def test_conjugate_gradient_finishes_a_quadratic_in_about_d_steps(update):
    data = quadratic_data(np.geomspace(1, 100, 6))
    points = iterates(QUADRATIC, methods.ConjugateGradient(update), np.zeros(6), data, 7)
    assert norm(points[4] - 1) > 1e-3
    assert norm(points[7] - 1) < 1e-7


def test_the_natural_metric_of_a_gaussian_is_gauss_newton():
    assert_allclose(DECAY.bind(DATA).metric("natural", START), JJ, rtol=1e-12)


def test_the_outer_product_step_of_two_terms():
    solver = (so.Objective(u**2 - u, [u]) + so.Objective(u, [u])).compile("outer_product")
    for x in (-1.5, 0.2, 3.0):
        assert x - solver.step([x])[u] == pytest.approx(2 * x / ((2 * x - 1) ** 2 + 1))


def test_the_outer_product_step_without_a_matrix_keeps_a_rows_terms_apart(rng):
    size, rows = 1001, 2000
    w, first, second = (sp.MatrixSymbol(name, size, 1) for name in ("w", "first", "second"))
    problem = so.Residuals([so.dot(w, first) - 1, so.dot(w, second) - 2], [w])
    features = rng.normal(size=(2, rows, size))
    step = problem.compile("outer_product").step(
        {w: np.zeros(size)}, {first: features[0], second: features[1]}
    )
    gradients = np.vstack([-features[0], -2 * features[1]])
    assert_allclose(step.x, -solve(gradients.T @ gradients, gradients.sum(axis=0)), atol=1e-9)


def test_the_outer_product_step_spreads_its_gain_most_evenly(rng):
    step = DECAY.compile("outer_product").step(START, DATA).x - START
    others = rng.normal(size=(200, 3)) * 0.01 * norm(step)
    others = step + others - np.outer(others @ G / (G @ G), G)
    assert_allclose(others @ G, step @ G)
    assert np.var(ROWS @ step) < np.var(ROWS @ others.T, axis=0).min()


def test_the_outer_product_step_changes_when_f_is_rescaled():
    solver = so.Objective(v * (u - y) ** 2, [u]).compile("outer_product")
    once, tenfold = (solver.step([0.0], {y: DATA[y], v: scale})[u] for scale in (1, 10))
    assert tenfold == pytest.approx(once / 10)


@pytest.mark.parametrize(
    ("method", "metric"), [("gd", EYE), ("natural", JJ), ("outer_product", ROWS.T @ ROWS)]
)
def test_a_step_solves_the_penalised_problem_to_first_order(method, metric):
    """It minimises f(θ + δ) + δᵀMδ/2η but for an error of order η²."""

    def error(eta):
        exact = np.zeros(3)
        for _ in range(10):
            slope = gradient(START + exact) + metric @ exact / eta
            exact -= solve(derivatives(START + exact)[3] + metric / eta, slope)
        return norm(DECAY.compile(method).step(START, DATA, eta).x - START - exact)

    assert error(1e-4) / error(1e-5) == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_steps_stay_at_a_minimum(method):
    answer = DECAY.solve(START, DATA, tol=1e-15).x
    assert_allclose(iterates(DECAY, method, answer, DATA, 1)[-1], answer, rtol=1e-6)
