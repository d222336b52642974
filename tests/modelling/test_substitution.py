import numpy as np
import pytest
import sympy as sp

import symopt as so

a, k, t, y, u, v = sp.symbols("a k t y u v")
i, g = sp.symbols("i g", integer=True)
w, z, x = (sp.MatrixSymbol(name, 2, 1) for name in "wzx")
A = sp.MatrixSymbol("A", 2, 2)
levels, logs = sp.IndexedBase("levels"), sp.IndexedBase("logs")
DECAY = so.Prediction(a * sp.exp(-k * t), [a, k], so.Gaussian(y, sigma=k))


def test_it_is_the_problem_written_in_the_new_parameters():
    expected = so.Prediction(a * sp.exp(-sp.exp(u) * t), [u, a], so.Gaussian(y, sigma=sp.exp(u)))
    assert DECAY.substitute({k: sp.exp(u)}, [u, a]) == expected
    assert DECAY.substitute({"k": sp.exp(u)}, [u, a]) == expected


def test_all_symbols_are_replaced_at_once_also_behind_lets():
    inner = so.let(a + 2 * k)
    problem = so.Objective(so.let(inner**2 * a), [a, k])
    assert problem.substitute({a: k, k: a}, [a, k]).f.doit() == (k + 2 * a) ** 2 * k
    assert problem.substitute({a: inner}, [a, k]).f.doit() == (a + 4 * k) ** 2 * (a + 2 * k)


def test_parameters_can_be_tied_or_fixed_and_data_replaced():
    assert DECAY.substitute({a: 2 * k, t: t - 1}, [k]).y == 2 * k * sp.exp(-k * (t - 1))
    assert DECAY.substitute({a: 3}, k).params == (k,)


def test_every_term_of_a_sum_changes():
    total = (DECAY + so.Objective(k**2, [k], likelihood=True)).substitute({k: u * v}, [a, u, v])
    assert [term.params for term in total.terms] == [(a, u, v)] * 2
    assert (total.terms[1].f, total.terms[1].likelihood) == (u**2 * v**2, True)


def test_derivatives_of_undefined_functions():
    f = sp.Function("f")
    changed = so.Objective(f(a).diff(a) * a, [a]).substitute({a: 2 * u}, [u])
    assert changed.f.subs(f, sp.Lambda(t, t**3)).doit() == 24 * u**3


@pytest.mark.parametrize(
    ("value", "params", "entries"),
    [
        (A * z, [z], sp.Matrix(A) * sp.Matrix(z)),
        (z.applyfunc(sp.exp), [z], sp.Matrix(z).applyfunc(sp.exp)),
        ([u, u * v], [u, v], sp.Matrix([u, u * v])),
        (sp.Matrix(np.array([[1, 2], [0, 3]])) * z, [z], sp.Matrix([z[0] + 2 * z[1], 3 * z[1]])),
    ],
)
def test_a_column(value, params, entries):
    problem = so.Objective(so.dot((2 * w + x).applyfunc(sp.sin), x) + w[1, 0] ** 2, [w])
    explicit = problem.substitute({w: value}, params).explicit()
    expected = (2 * entries + sp.Matrix(x)).applyfunc(sp.sin).dot(sp.Matrix(x)) + entries[1] ** 2
    assert sp.expand(explicit.restore(explicit.problem.f).doit() - expected) == 0


def test_indexed_parameters():
    problem = so.Objective(levels[g] + sp.Sum(levels[i + 1] ** 2, (i, 0, 3)), [levels])
    changed = problem.substitute({levels[i]: sp.exp(logs[i])}, [logs])
    assert changed.f == sp.exp(logs[g]) + sp.Sum(sp.exp(2 * logs[i + 1]), (i, 0, 3))
    assert problem.substitute({levels: logs}, [logs]).f == logs[g] + sp.Sum(logs[i + 1] ** 2, (i, 0, 3))


def test_a_declared_sign_must_be_kept():
    rate, other = sp.symbols("rate other", positive=True)
    problem = so.Objective(sp.Abs(rate) * t, [rate])
    for value in (sp.exp(u), so.softplus(u), so.sigmoid(so.let(u + 1)), u**2):
        assert problem.substitute({rate: value}, [u]).f == value * t
    assert problem.substitute({rate: 1 / other}, [other]).f == t / other
    for value, message in ((2 * u, "might not be"), (-sp.exp(u), "is not|might not be")):
        with pytest.raises(so.ModelError, match=f"rate is declared positive.*({message})"):
            problem.substitute({rate: value}, [u])


@pytest.mark.parametrize(
    ("problem", "mapping", "params", "message"),
    [
        (DECAY, [(k, u)], [a, u], "is a mapping"),
        (DECAY, {k: "exp(u)"}, [a, u], "never parsed"),
        (DECAY, {v: u}, [a, k], "Cannot substitute for v"),
        (DECAY, {sp.Symbol("k", real=True): u}, [a, u], "Two different symbols"),
        (DECAY, {k: u, "k": v}, [a, u], "twice"),
        (DECAY, {k: u}, [u], "a is neither"),
        (DECAY, {k: a * u, a: v}, [u, v], "hold the old parameter a"),
        (DECAY, {k: u}, [a, u, v], "does not use the parameter v"),
        (DECAY, {k: sp.I * u}, [a, u], "must be real"),
        (DECAY, {k: z}, [a, z], "must be a scalar"),
        (DECAY, {k: y}, [a, y], "must be data"),
        (so.Objective(so.dot(w, w), [w]), {w: A}, [A], "has shape"),
        (so.Objective(levels[0] ** 2, [levels]), {levels[0]: u}, [u], "all entries"),
        (so.Objective(sp.Sum(a**i, (i, 0, 3)), [a]), {a: u * i}, [u], "index of a Sum"),
    ],
)
def test_bad_substitutions(problem, mapping, params, message):
    with pytest.raises(so.ModelError, match=message):
        problem.substitute(mapping, params)
