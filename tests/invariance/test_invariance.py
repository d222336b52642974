"""Verdicts on concrete problems and undefined functions. Nothing here compiles."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import reference
import sympy as sp

import symopt as so
from symopt import methods
from symopt.modelling import metrics

a, k, t, obs, lam, x, y, u, v = sp.symbols("a k t obs lam x y u v")
f, g, phi, chi = (sp.Function(name) for name in ("f", "g", "phi", "chi"))
DECAY = so.Prediction(a * sp.exp(-k * t), [a, k], so.Gaussian(obs))
UNDEFINED = so.Prediction(f(x, y, t), [x, y], so.Gaussian(obs))
CURVED = (sp.exp(u), v + u**2)
AFFINE = (2 * u + v, u - 3 * v + 1)

ORTHOGONAL_ONLY = "step none none none none"
AFFINE_ONLY = "step step step none none"
ALL_MAPS = "step step step flow flow"
EXPECTED = {  # Under orthogonal, diagonal, affine, coordinate-wise and general maps.
    "gd": ORTHOGONAL_ONLY,
    "newton": AFFINE_ONLY,
    "gauss_newton": ALL_MAPS,
    "lm": "none step none flow none",
    "lm(scaling='identity')": ORTHOGONAL_ONLY,
    "outer_product": ALL_MAPS,
    "natural": ALL_MAPS,
    "covariance_natural": ALL_MAPS,
    "covariance_natural(prior_variance=1)": ORTHOGONAL_ONLY,
    "bfgs": ORTHOGONAL_ONLY,
    "lbfgs": ORTHOGONAL_ONLY,
    "cg": ORTHOGONAL_ONLY,
    "newton_cg": AFFINE_ONLY,
    "sgd": ORTHOGONAL_ONLY,
    "second_order_sgd": ALL_MAPS,
    "online_bfgs": ORTHOGONAL_ONLY,
    "online_lbfgs": ORTHOGONAL_ONLY,
    "tonga": ORTHOGONAL_ONLY,
}


def check(problem, method, values, **options):
    return so.check_invariance(
        problem, method, dict(zip(problem.params, values, strict=True)), [u, v], **options
    )


@pytest.mark.parametrize("problem", [DECAY, UNDEFINED], ids=["concrete", "undefined"])
def test_the_table_of_methods(problem):
    table = so.invariance_table(problem)
    assert {name: " ".join(v.level for v in row.values()) for name, row in table.items()} == EXPECTED
    assert str(table).splitlines()[2].split() == ["gd", *ORTHOGONAL_ONLY.split()]
    assert str(table) in (Path(__file__).parents[2] / "docs" / "invariance.md").read_text("utf-8")
    assert table._repr_html_().count("<tr>") == len(EXPECTED) + 1


def test_the_table_marks_what_needs_a_prediction_and_escapes_names():
    def own(term):
        return term.hessian()

    own.__name__ = "<b>"
    table = so.invariance_table(
        so.Objective(u**4 + sp.Symbol("u1") ** 2, [u]), ["natural", methods.Metric(own)]
    )
    assert set(table["natural"].values()) == {None}
    assert " ".join(v.level for v in table["metric(<b>)"].values()) == AFFINE_ONLY
    assert "n/a" in str(table)
    assert "<b>" not in table._repr_html_()


def test_newton_on_a_square_under_a_logarithm():
    verdict = so.check_invariance(so.Objective(x**2, [x]), "newton", {x: sp.log(y)}, [y])
    assert verdict.level == "none"
    assert sp.simplify(verdict.defect[0] + 2 * sp.log(y) / y**2) == 0
    assert verdict.defect.subs(y, 1).is_zero_matrix
    assert "critical points" in verdict.explanation
    example = verdict.counterexample
    old = np.log(example.new_point["y"])
    assert example.old_point == {"x": pytest.approx(old)}
    assert example.old_direction == pytest.approx([old])
    assert example.mapped_direction == pytest.approx([old / (1 - old)])


def test_newtons_defect_for_undefined_functions():
    maps = sp.Matrix([phi(u, v), chi(u, v)])
    verdict = check(so.Objective(f(x, y), [x, y]), "newton", maps)
    assert verdict.level == "none"
    jacobian, at_maps = maps.jacobian([u, v]), {x: maps[0], y: maps[1]}
    expected = (
        sp.hessian(f(*maps), [u, v]) - jacobian.T * sp.hessian(f(x, y), [x, y]).subs(at_maps) * jacobian
    )

    example = verdict.counterexample
    point = {symbol: example.new_point[symbol.name] for symbol in (u, v)}

    def numbers(matrix):
        for function, chosen in example.functions.items():
            matrix = matrix.replace(function, chosen) if function != f else matrix
        return np.array(matrix.doit().subs(point), dtype=float)

    concrete = example.functions[f]
    slopes = sp.Matrix([concrete(x, y)]).jacobian([x, y]).subs(at_maps)
    by_theorem = slopes[0] * sp.hessian(maps[0], [u, v]) + slopes[1] * sp.hessian(maps[1], [u, v])
    assert (verdict.defect - expected).doit().expand().is_zero_matrix
    assert abs(numbers(by_theorem)).max() > 0
    newton = sp.hessian(concrete(*maps), [u, v]), sp.Matrix([concrete(*maps)]).jacobian([u, v]).T
    direction = numbers(jacobian) @ np.linalg.solve(*map(numbers, newton))
    np.testing.assert_allclose(direction.ravel(), example.mapped_direction)


def test_the_outer_product_step_changes_when_f_is_rescaled():
    plain, scaled = (so.Objective(scale * f(x, t), [x]) for scale in (1, 3))
    steps = [p.gradient()[0] / p.metric("outer_product")[0] for p in (plain, scaled)]
    assert steps[1] == steps[0] / 3


def test_equivalent_metric_of_gradient_descent():
    assert check(DECAY, "gd", AFFINE).equivalent_metric == sp.Matrix([[5, -1], [-1, 10]])
    verdict = check(DECAY, "gd", (u, sp.exp(v)))
    assert verdict.equivalent_metric == sp.diag(1, sp.exp(2 * v))
    assert verdict.defect == sp.diag(0, 1 - sp.exp(2 * v))
    assert check(DECAY, "newton", AFFINE).equivalent_metric is None


m, trials, label = sp.symbols("m trials label")
RATE = a * sp.exp(-k * t)
PREDICTING = {
    "weights": so.Prediction(RATE, [a, k], so.Gaussian(obs, weights=lam)),
    "fitted sigma": so.Prediction(a * t, [a, k], so.Gaussian(obs, sigma=k)),
    "bernoulli": so.Prediction(so.sigmoid(a + k * t), [a, k], so.Bernoulli(obs)),
    "binomial": so.Prediction(RATE, [a, k], so.Binomial(obs, trials)),
    "poisson": so.Prediction(RATE, [a, k], so.Poisson(obs)),
    "gamma": so.Prediction(a * t, [a, k], so.Gamma(obs, k)),
    "categorical": so.Prediction(so.softmax([0, a * t, k + t]), [a, k], so.Categorical(label)),
    "own loss": so.Prediction(RATE, [a, k], so.Loss(sp.cosh(m - obs), m)),
    "huber": so.Residuals(RATE - obs, [a, k], so.Huber(lam)),
    "soft_l1": so.Residuals(RATE - obs, [a, k], so.SoftL1(0.3)),
    "cauchy": so.Residuals([RATE - obs, a - k], [a, k], so.Cauchy(2)),
    "complex": so.Residuals(a / (1 + sp.I * k * t) - obs, [a, k]),
    "voigt": so.Residuals(so.voigt(t, a, k) - obs, [a, k]),
    "kinks": so.Residuals(sp.Max(0, a - t) + sp.Abs(k * t) + sp.LambertW(k) * t**2 - obs, [a, k]),
    "joint": DECAY + so.Prediction(a + k * x, [a, k], so.Poisson(y)),
    "far from one": so.Residuals(sp.sqrt(t - 656.3) * a + sp.log(k * t) - obs, [a, k]),
}


@pytest.mark.parametrize("name", PREDICTING)
def test_every_kind_of_problem(name):
    problem = PREDICTING[name]
    levels = {m: check(problem, m, CURVED).level for m in ("natural", "outer_product", "newton", "lm", "gd")}
    assert levels == {
        "natural": "flow",
        "outer_product": "flow",
        "newton": "none",
        "lm": "none",
        "gd": "none",
    }


@pytest.mark.parametrize("name", ["fitted sigma", "poisson", "categorical", "soft_l1"])
@pytest.mark.parametrize("kind", ["natural", "outer_product"])
def test_the_proof_agrees_with_the_metric_of_the_substituted_problem(name, kind):
    problem, maps = PREDICTING[name], sp.Matrix(CURVED)
    values = dict(zip(problem.params, maps, strict=True))
    jacobian = maps.jacobian([u, v])
    defect = (
        problem.substitute(values, [u, v]).metric(kind)
        - jacobian.T * problem.metric(kind).subs(values) * jacobian
    )
    point = {u: 0.3, v: 0.7, t: 1.1, obs: 2, label: 1}
    np.testing.assert_allclose(np.array(defect.subs(point).evalf(), dtype=float), 0, atol=1e-12)


def test_a_penalty_is_only_affine_invariant():
    penalised = DECAY + so.Objective(lam * k**2, [k])
    verdict = check(penalised, "natural", (u, sp.exp(v)))
    assert verdict.level == "none"
    assert verdict.defect == sp.diag(0, 2 * lam * sp.exp(2 * v))
    assert "only affine-invariant" in verdict.explanation
    assert check(penalised, "natural", AFFINE).level == "step"
    assert check(penalised, "natural", (sp.exp(u), v)).level == "flow"
    assert check(DECAY + so.Residuals(lam * k, [k]), "natural", CURVED).level == "flow"


def test_verdicts_follow_the_definitions_and_not_the_names(monkeypatch):
    @dataclass(frozen=True)
    class Damped(methods.NaturalGradient):
        def step_metric(self, at):
            return {"natural": 1, "identity": 0.5}

    assert check(DECAY, Damped(), CURVED).level == "none"
    assert check(DECAY, methods.LevenbergMarquardt(damping=0), CURVED).level == "flow"
    monkeypatch.setitem(metrics._FORMS, "natural", metrics._FORMS["hessian"])
    assert check(DECAY, "natural", CURVED).level == "none"


@pytest.mark.parametrize(
    ("matrix", "affine", "curved"),
    [
        (lambda p: p.metric("natural") + 0.1 * p.metric("outer_product"), "step", "flow"),
        (lambda p: p.metric("natural") / (1 + p.y**2), "step", "flow"),
        (lambda p: p.hessian(), "step", "none"),
        (lambda p: sp.diag(*(lam + param**2 for param in p.params)), "none", "none"),
    ],
)
@pytest.mark.parametrize("problem", [DECAY, UNDEFINED], ids=["concrete", "undefined"])
def test_a_metric_of_ones_own(problem, matrix, affine, curved):
    assert [check(problem, methods.Metric(matrix), maps).level for maps in (AFFINE, CURVED)] == [
        affine,
        curved,
    ]


def test_agreement_at_every_sample_is_not_proof():
    def hidden(term):
        return term.metric("natural") + sp.eye(2) * sp.Piecewise((1, sp.Eq(sp.sin(t) + t, 5)), (0, True))

    verdict = check(DECAY, methods.Metric(hidden), AFFINE, time_limit=3)
    assert (verdict.level, verdict.counterexample) == ("undecided", None)


def test_a_metric_that_names_one_sides_parameter_is_refused():
    with pytest.raises(so.ModelError, match="uses k, which only one"):
        check(DECAY, methods.Metric(lambda term: sp.diag(1, 1 / k**2)), CURVED)


@pytest.mark.parametrize("jump", [sp.floor(v), sp.Piecewise((0, v < 1), (1, True)), sp.Heaviside(v - 50)])
def test_a_map_that_jumps_is_not_affine(jump):
    assert check(DECAY, "gd", (u, v + jump)).level == "flow"


def test_a_faint_defect_is_still_refuted():
    assert check(DECAY, "gd", (u * (1 + sp.Rational(1, 10**20)), v)).level == "none"
    assert check(DECAY, "newton", (u + 1e-12 * u**2, v)).level == "none"


def test_a_rotation_in_floating_point_or_by_a_symbolic_angle(rng):
    rotation = sp.Matrix(np.linalg.qr(rng.normal(size=(2, 2)))[0])
    assert check(DECAY, "gd", rotation * sp.Matrix([u, v])).level == "step"
    assert check(DECAY, "bfgs", sp.rot_axis3(x)[:2, :2] * sp.Matrix([u, v])).level == "step"
    assert check(DECAY, "gd", (sp.log(sp.exp(u)), v)).level == "step"


def test_a_defect_that_does_not_matter_to_this_problem():
    bowl, polar = so.Objective((x**2 + y**2) ** 2, [x, y]), (u * sp.cos(v), u * sp.sin(v))
    # The angle cancels only after simplification, so the new problem still holds it.
    verdict = check(bowl, "gd", polar)
    assert verdict.level == "step"
    assert not verdict.defect.is_zero_matrix
    assert check(bowl, "bfgs", polar).level == "undecided"


@pytest.mark.parametrize(
    ("maps", "where"),
    [
        (CURVED, sp.false),
        ((u**3, v), sp.Eq(u, 0)),
        ((sp.tan(u), v), sp.Eq(sp.cos(u), 0)),
        ((u * sp.cos(v), u * sp.sin(v)), sp.Eq(u, 0)),
        ((u + v, u * v), sp.Eq(u - v, 0)),
        ((1 / u, lam * v), sp.Eq(u, 0) | sp.Eq(lam, 0)),
        ((so.sigmoid(u), so.softplus(v)), sp.false),
    ],
)
def test_the_verdict_says_where_the_map_is_singular(maps, where):
    verdict = check(DECAY, "natural", maps)
    assert (verdict.level, verdict.singular) == ("flow", where)
    assert ("singular where" in str(verdict)) == (where is not sp.false)


@pytest.mark.parametrize(
    ("mapping", "params", "message"),
    [
        ({a: u + v, k: sp.exp(u + v)}, [u, v], "singular"),
        ({a: u, k: u**2}, [u, v], "singular"),
        ({a: phi(u * v), k: chi(u * v)}, [u, v], "singular"),
        ({a: 0.1 * u + 0.3 * v, k: 0.7 * u + 2.1 * v}, [u, v], "singular"),
        ({a: u, k: 2 * u}, [u], "from 2 to 1"),
        ({k: u * v}, [a, u, v], "from 2 to 3"),
        ({k: u * t}, [a, u], "t is data"),
        ({k: u}, [u, v], "a is neither"),
    ],
)
def test_what_is_not_a_change_of_parameters_is_refused(mapping, params, message):
    with pytest.raises(so.ModelError, match=message):
        so.check_invariance(DECAY, "natural", mapping, params)


def test_other_bad_arguments():
    with pytest.raises(so.ModelError, match="bare Objective"):
        check(so.Objective(f(x, y), [x, y]), "natural", CURVED)
    with pytest.raises(so.ModelError, match="Name the method"):
        check(DECAY, "auto", CURVED)
    with pytest.raises(so.ModelError, match="so.Objective"):
        so.check_invariance(x**2, "gd", {x: u}, [u])
    with pytest.raises(so.DataError, match="time_limit"):
        check(DECAY, "gd", CURVED, time_limit=float("nan"))


def test_a_counterexample_respects_assumptions():
    rate = sp.Symbol("rate", positive=True)
    problem = so.Objective(sp.sqrt(rate**2) ** 3, [rate])
    assert so.check_invariance(problem, "gd", {rate: -2 * u}, [u]).counterexample.old_point["rate"] > 0
    with pytest.raises(so.ModelError, match="declared positive"):
        so.check_invariance(problem, "gd", {rate: -sp.exp(u)}, [u])


def test_arrays():
    w, z, features = (sp.MatrixSymbol(name, 2, 1) for name in ("w", "z", "features"))
    A = sp.MatrixSymbol("A", 2, 2)
    logistic = so.Prediction(so.sigmoid(so.dot(w, features)), [w], so.Bernoulli(obs))
    assert so.check_invariance(logistic, "newton", {w: A * z}, [z]).level == "step"
    assert so.check_invariance(logistic, "natural", {w: z.applyfunc(sp.exp)}, [z]).level == "flow"
    verdict = so.check_invariance(logistic, "gd", {w: A * z}, [z])
    assert verdict.equivalent_metric == sp.Matrix(A).T * sp.Matrix(A)
    example = verdict.counterexample
    rows, matrix = example.data["features"], example.data["A"]
    gradient = rows.T @ (1 / (1 + np.exp(-rows @ example.old_point["w"])) - example.data["obs"])
    np.testing.assert_allclose(example.old_direction, gradient)
    np.testing.assert_allclose(example.mapped_direction, matrix @ matrix.T @ gradient)


def test_grouped_parameters():
    levels, logs = (sp.IndexedBase(name, shape=(3,)) for name in ("levels", "logs"))
    i, group = sp.symbols("i group", integer=True)
    problem = so.Residuals(levels[group] * sp.exp(-k * t) - sp.IndexedBase("offsets")[group], [levels, k])
    mapping = {levels[i]: sp.exp(logs[i])}
    assert so.check_invariance(problem, "lm", mapping, [logs, k]).level == "flow"
    data = so.check_invariance(problem, "newton", mapping, [logs, k]).counterexample.data
    assert set(data["group"]) == {0, 1, 2}
    assert data["offsets"].shape == (3,)


def test_a_deep_recurrence():
    state = a
    for _ in range(40):
        state = so.let(state + t * sp.sin(k * state) / 40)
    problem = so.Residuals(state - obs, [a, k])
    assert [check(problem, method, CURVED).level for method in ("natural", "newton")] == ["flow", "none"]


def test_a_verdict_pickles():
    verdict = check(UNDEFINED, "newton", (phi(u), v))
    assert str(pickle.loads(pickle.dumps(verdict))) == str(verdict)


def test_work_past_the_time_limit_is_stopped_in_any_thread():
    def endless(term):
        while True:
            sp.expand((x + y + sp.Dummy()) ** 9)

    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(check, DECAY, methods.Metric(endless), CURVED, time_limit=0.2).result()
    assert verdict.level == "undecided"
    for _ in range(100):
        if not (left := [thread for thread in threading.enumerate() if "invariance" in thread.name]):
            break
        time.sleep(0.1)
    assert not left


def test_a_blocked_metric_does_not_hold_the_caller():
    release = threading.Event()
    verdict = check(DECAY, methods.Metric(lambda term: release.wait()), CURVED, time_limit=0.1)
    release.set()
    assert verdict.level == "undecided"


@pytest.mark.parametrize("name", reference.nist_names())
def test_nist_models_in_logarithms(name):
    problem = reference.nist(name).problem
    logs = sp.symbols(f"u:{len(problem.params)}")
    mapping = dict(zip(problem.params, map(sp.exp, logs), strict=True))
    levels = [
        so.check_invariance(problem, method, mapping, logs).level for method in ("natural", "newton", "gd")
    ]
    assert levels == ["flow", "none", "none"]
