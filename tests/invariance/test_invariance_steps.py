"""Every verdict agrees with the compiled steps, run in both parametrisations.

The maps' coefficients are data of one compiled problem, so that random maps cost no compilation.
"""

from functools import cache

import numpy as np
import pytest
import sympy as sp

import symopt as so
from symopt import methods
from symopt.invariance.check import label

SIZE, ROWS = 3, 12
THETA, PSI = sp.symbols(f"theta:{SIZE}"), sp.Matrix(sp.symbols(f"psi:{SIZE}"))
LINEAR = sp.Matrix(SIZE, SIZE, sp.symbols(f"linear:{SIZE**2}"))
SHIFT, BEND, MIX = (sp.Matrix(sp.symbols(f"{name}:{SIZE}")) for name in ("shift", "bend", "mix"))
PHI = (
    LINEAR * PSI + SHIFT + sp.Matrix([BEND[k] * PSI[k] ** 3 + MIX[k] * PSI[k - 1] ** 2 for k in range(SIZE)])
)
t, y = sp.symbols("t y")

FAMILIES = ("orthogonal", "diagonal", "affine", "coordinate-wise", "general")
METHODS = [
    *(kind() for kind in methods.BY_NAME.values()),
    methods.LevenbergMarquardt(damping=0.5),
    methods.LevenbergMarquardt(damping=0.5, scaling="identity"),
    methods.CovarianceNatural(prior_variance=0.3),
    methods.ConjugateGradient(update="hager_zhang"),
    methods.SGD(momentum=0.5),
    methods.Tonga(damping=0.3, rank=1, refresh=2),
]
OWN = methods.Metric(lambda term: term.metric("natural") + term.metric("outer_product"))
FORMS = {
    "counts": lambda mean: so.Prediction(sp.exp(mean / 3), THETA, so.Poisson(y)),
    "robust": lambda mean: so.Residuals([mean - y, THETA[0] * t - 1], THETA, so.SoftL1(2)),
    "penalised": lambda mean: (
        so.Prediction(mean, THETA, so.Gaussian(y)) + so.Objective(sp.Add(*(p**2 for p in THETA)), THETA)
    ),
}


@cache
def problems(form):
    """A random model of this form, in θ and in ψ."""
    rng = np.random.default_rng(list(form.encode()))
    shapes = rng.permutation([sp.sin, sp.atan, sp.cos, lambda z: 1 / (1 + z**2)])
    mean = THETA[0] * shapes[0](THETA[1] * t) + shapes[1](THETA[2] + t) + THETA[2] * THETA[0] * t**2 / 4
    old = FORMS[form](mean)
    return old, old.substitute(dict(zip(THETA, PHI, strict=True)), list(PSI))


def random_map(family, rng):
    linear = np.diag(rng.uniform(1.3, 2, SIZE))
    if family == "orthogonal":
        linear = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    elif family in ("affine", "general"):
        linear = linear + rng.uniform(-0.4, 0.4, (SIZE, SIZE))
    shift, bend, mix = rng.uniform(0.1, 0.4, (3, SIZE))
    values = [*linear.flat, *shift, *bend * (family in FAMILIES[3:]), *mix * (family == "general")]
    return dict(zip([*LINEAR, *SHIFT, *BEND, *MIX], map(float, values), strict=True))


def walk(solver, state, data, eta, steps=1):
    for _ in range(steps):
        state = solver.step(state, data, eta=eta)
    return np.array(state.x)


def agree(form, family, method):
    rng = np.random.default_rng(list(f"{form} {family} {method.name}".encode()))
    old, new = problems(form)
    constants = random_map(family, rng)
    phi = PHI.subs({symbol: value or 0 for symbol, value in constants.items()})
    verdict = so.check_invariance(old, method, dict(zip(THETA, phi, strict=True)), list(PSI))
    old, new, to_theta = old.compile(method), new.compile(method), sp.lambdify([list(PSI)], list(phi))
    data = {t: rng.uniform(0, 3, ROWS), y: rng.integers(0, 4, ROWS), **constants}
    psi = rng.uniform(0.2, 0.6, SIZE)
    theta = np.array(to_theta(psi))
    unit = 1 / np.linalg.norm(walk(old, theta, data, 1.0) - theta)

    def gap(eta, steps):
        there = to_theta(walk(new, psi, data, eta * unit, steps))
        return np.linalg.norm(walk(old, theta, data, eta * unit, steps) - there)

    if verdict.level == "step" and method.name.startswith("online"):
        # Their first step is tiny by design, so the first secant pair has few correct digits.
        eta = 0.02 * getattr(method, "c", 1)
        assert gap(eta / unit, 4) < 1e-4 * np.linalg.norm(walk(old, theta, data, eta, 4) - theta)
    elif verdict.level == "step":
        assert gap(0.02, 4) < 1e-8
    else:
        order, steps = {"flow": (2, 3), "none": (1, 1)}[verdict.level]
        assert np.log2(gap(1e-4, steps) / gap(5e-5, steps)) == pytest.approx(order, abs=0.2)
    if example := verdict.counterexample:
        data = example.data | constants
        theta, psi = (np.array(list(point.values())) for point in (example.old_point, example.new_point))
        jacobian = np.array(phi.jacobian(PSI).subs(zip(PSI, psi, strict=True)), dtype=float)
        mapped = jacobian @ (psi - walk(new, psi, data, 1.0))
        np.testing.assert_allclose(theta - walk(old, theta, data, 1.0), example.old_direction, rtol=1e-5)
        np.testing.assert_allclose(mapped, example.mapped_direction, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS, ids=label)
@pytest.mark.parametrize("family", FAMILIES)
def test_verdicts_agree_with_compiled_steps(family, method):
    # The penalty changes the verdicts of those that read the natural metric; the rest take turns.
    turn = list(FORMS)[(METHODS.index(method) + FAMILIES.index(family)) % len(FORMS)]
    for form in FORMS if method.metric == "natural" else [turn]:
        agree(form, family, method)


@pytest.mark.parametrize("family", ["affine", "general"])
def test_a_metric_of_ones_own_is_checked_and_compiled(family):
    agree("counts", family, OWN)


def test_online_bfgs_ignores_a_common_scale():
    old, new = problems("counts")
    constants = dict.fromkeys([*LINEAR, *SHIFT, *BEND, *MIX], 0.0) | dict.fromkeys(LINEAR.diagonal(), 4.0)
    data, mapping = (
        {t: np.arange(5.0), y: [1, 0, 2, 4, 3], **constants},
        dict(zip(THETA, 4 * PSI, strict=True)),
    )
    for method, level in ((methods.OnlineBFGS(), "step"), (methods.OnlineBFGS(damping=1), "undecided")):
        assert so.check_invariance(old, method, mapping, list(PSI)).level == level
        ends = [walk(p.compile(method), [x] * SIZE, data, 1e-4, 3) for p, x in ((old, 1.0), (new, 0.25))]
        assert np.allclose(ends[0], 4 * ends[1], rtol=1e-6) == (level == "step")


def test_tonga_keeps_rotations_within_units_alone():
    W, V = sp.MatrixSymbol("W", 2, 2), sp.MatrixSymbol("V", 2, 2)
    x, target = sp.MatrixSymbol("x", 2, 1), sp.MatrixSymbol("target", 2, 1)
    layer = so.Residuals((W * x).applyfunc(sp.tanh) - target, [W])
    turn = sp.ImmutableMatrix([[3, -4], [4, 3]]) / 5
    assert so.check_invariance(layer, "tonga", {W: V * turn}, [V]).level == "step"
    assert so.check_invariance(layer, methods.Tonga(blocks=None), {W: turn * V}, [V]).level == "step"
    assert so.invariance_table(layer, "tonga")["tonga"]["orthogonal"].level == "none"
    example = so.check_invariance(layer, "tonga", {W: turn * V}, [V]).counterexample
    moved = walk(layer.compile("tonga"), example.old_point, example.data, 1.0)
    np.testing.assert_allclose(example.old_point["W"].ravel() - moved, example.old_direction)
