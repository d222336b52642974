"""The forms of a problem, and their symbolic derivatives against SymPy's own."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
import sympy as sp

import symopt as so

a, b, t, y, m = sp.symbols("a b t y m")
g = sp.Symbol("g", integer=True)
w, x, W = sp.MatrixSymbol("w", 2, 1), sp.MatrixSymbol("x", 2, 1), sp.MatrixSymbol("W", 2, 2)
levels, f = sp.IndexedBase("levels"), sp.Function("f")
MODEL = a * sp.exp(-b * t)
POINT = {a: 1.3, b: 0.4, t: 0.7, y: 2.1}


def numbers(matrix):
    return np.array(sp.Matrix(matrix).doit().subs(POINT).evalf(), dtype=float)


def recurrence(steps, name=so.let):
    state = a
    for _ in range(steps):
        state = name(sp.sin(state) * state + b * t)
    return state


def test_derivatives_of_residuals():
    r = sp.Matrix([MODEL - y, a * b])
    problem, value, jacobian = so.Residuals(r, [a, b]), r.dot(r) / 2, r.jacobian([a, b])
    slopes = sp.diag(*r) * jacobian
    for found, expected in [
        (problem.gradient(), [value.diff(a), value.diff(b)]),
        (problem.hessian(), sp.hessian(value, [a, b])),
        (problem.jacobian(), jacobian),
        (problem.metric("gauss_newton"), jacobian.T * jacobian),
        (problem.metric("natural"), jacobian.T * jacobian),
        (problem.metric("outer_product"), slopes.T * slopes),
    ]:
        np.testing.assert_allclose(numbers(found), numbers(expected))
    assert problem.hessian() == problem.hessian().T


def test_all_symbols_are_real():
    assert so.Objective(sp.Abs(a - t), [a]).gradient()[0] == sp.sign(a - t)
    assert so.Objective(sp.Abs(a) + sp.Max(a, 0) + sp.floor(a), [a]).hessian()[0] == 0


def test_a_complex_residual_is_its_two_parts():
    found = so.Residuals(a / (1 + sp.I * b * t) - y, [a, b]).jacobian()
    parts = sp.Matrix([a, -a * b * t]) / (1 + (b * t) ** 2)
    np.testing.assert_allclose(numbers(found), numbers(parts.jacobian([a, b])))


def test_mixed_derivatives_of_an_undefined_function():
    problem = so.Objective(f(2 * a + b, a - b), [a, b])
    assert problem.hessian().free_symbols == {a, b}
    found = problem.hessian().replace(f, lambda p, q: p**3 * q**2)
    np.testing.assert_allclose(numbers(found), numbers(sp.hessian((2 * a + b) ** 3 * (a - b) ** 2, [a, b])))


def test_a_sum_orders_parameters_by_first_appearance_and_shares_them():
    total = so.Objective(b**2, [b]) + so.Residuals(a * b - y, [a, b]) + so.Objective(a * m, [m])
    assert total.params == (b, a, m)
    assert total.terms[2].gradient() == sp.Matrix([0, m, a])
    assert sum(so.Objective(p**2, [p]) for p in (m, a)).params == (m, a)
    with pytest.raises(so.ModelError, match="problem.terms"):
        total.gradient()


def test_derivatives_see_through_lets():
    named, plain = (so.Residuals(recurrence(3, name) - y, [a, b]) for name in (so.let, lambda expr: expr))
    assert named.r.doit() == plain.r
    assert named.variables == {a, b, t, y}
    np.testing.assert_allclose(numbers(named.hessian()), numbers(plain.hessian()))


def test_a_let_may_hold_a_variable_of_integration():
    assert so.Objective(sp.Integral(so.let(a * t) ** 2, (t, 0, 1)), [a]).gradient().doit()[0] == 2 * a / 3


def test_a_deep_recurrence_stays_small_and_pickles():
    problem = so.Residuals(recurrence(1500) - y, [a, b])
    restored = pickle.loads(pickle.dumps(problem))
    assert (restored, restored.variables) == (problem, {a, b, t, y})
    assert sum(entry.count_ops() for entry in so.Residuals(recurrence(100), [a, b]).gradient()) < 20


PROBLEMS = [
    (so.Objective(f(a, t), [a], likelihood=True), r"\min_{a} \sum_{\text{rows}} \left[f{\left(a,t \right)}"),
    (so.Objective(so.let(a + 1) ** 2, a), r"\min_{a} \left[\left(a + 1\right)^{2}\right]"),
    (so.Residuals([a - y, b], [a, b], so.Huber(2)) + so.Objective(b**4, [b]), r"+ \left[b^{4}\right]"),
    (so.Residuals(W * x - w, [W]), r"\sum_{j} \left[\frac{{\left(W x - w\right)_{j}}^{2}}{2}"),
    (so.Residuals(levels[g] - y, [levels]), "{levels}_{g}"),
    (so.Prediction(so.softmax(W * x), [W], so.Categorical(g)), r"{softmax}\left(W x\right)_{g}"),
    (so.Prediction(so.dot(w, x), [w], so.Gaussian(y, sigma=t)), r"\left\langle w, x \right\rangle"),
    (so.Prediction(a * t, [a], so.Loss((m - y) ** 4, m)), r"\left(a t - y\right)^{4}"),
]


@pytest.mark.parametrize(("problem", "latex"), PROBLEMS)
def test_problems_are_immutable_values_shown_as_latex(problem, latex):
    assert latex in problem._repr_latex_()
    for twin in (pickle.loads(pickle.dumps(problem)), copy.deepcopy(problem)):
        assert (twin, hash(twin), twin.variables) == (problem, hash(problem), problem.variables)
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.params = ()


def test_functions_take_columns_and_keep_their_digits():
    assert so.sigmoid(W * x)[1, 0] == so.sigmoid((W * x)[1, 0])
    for single in (so.sigmoid(w.T * x), (w.T * x).applyfunc(so.sigmoid)):
        assert so.Objective(single, [w]).gradient() == so.Objective(so.sigmoid(so.dot(w, x)), [w]).gradient()
    assert so.dot(np.array([1, 2]), [a, b]) == a + 2 * b
    assert float(so.softplus(-50.0)) == pytest.approx(np.exp(-50), rel=1e-14, abs=0)
    assert float(so.softplus(800.0)) == 800
    assert sp.lambdify(a, so.sigmoid(a))(0.0) == 0.5


BAD = {
    "never parsed": lambda: so.Objective("a**2", [a]),
    "argument of sigmoid is the string": lambda: so.sigmoid("a"),
    "not a Equality": lambda: so.Residuals(sp.Eq(a * t, y), [a]),
    "not a list": lambda: so.Objective([a, b], [a, b]),
    "empty list": lambda: so.Residuals([], [a]),
    "must be a scalar": lambda: so.Objective(W * x, [W]),
    "a column is needed": lambda: so.Residuals(W, [W]),
    "applyfunc": lambda: so.Residuals(sp.tanh(W * x), [W]),
    "without an index": lambda: so.Objective(levels * a, [a]),
    "Call it": lambda: so.Objective(sp.Lambda(t, a * t), [a]),
    "divides by zero": lambda: so.Objective(a / sp.S.Zero, [a]),
    "whole numbers": lambda: so.Objective(sp.MatrixSymbol("v", g, 1)[0] * a, [a]),
    "is complex": lambda: so.Objective(sp.I * a, [a]),
    "True or False": lambda: so.Objective(a, [a], likelihood="no"),
    "params is empty": lambda: so.Objective(a, []),
    "list of SymPy symbols": lambda: so.Objective(a * b, {a, b}),
    "arrays whole": lambda: so.Objective(levels[0], [levels[0]]),
    "listed twice": lambda: so.Objective(a, [a, a]),
    "declared an integer": lambda: so.Objective(g**2, [g]),
    "does not use the parameter b": lambda: so.Objective(a * b / b, [a, b]),
    "Two different symbols": lambda: so.Objective(a * sp.Symbol("a", positive=True), [a]),
    "Only problems can be added": lambda: so.Objective(a, [a]) + a**2,
    "Unknown metric": lambda: so.Objective(a, [a]).metric("fisher"),
    "bare Objective": lambda: so.Objective(a, [a]).jacobian(),
    "one shape": lambda: so.dot(w.T, x),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_explained(message):
    with pytest.raises(so.ModelError, match=message):
        BAD[message]()
