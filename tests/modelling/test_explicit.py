"""Array problems written out in scalars equal the same models written in scalars by hand."""

import numpy as np
import pytest
import sympy as sp

import symopt as so
from symopt.expressions.symbols import variables_in

KINDS = ("hessian", "natural", "outer_product")
y, t, lam, c = sp.symbols("y t lam c")
i, j, g, n = sp.symbols("i j g n", integer=True)
w, x, b, v = (sp.MatrixSymbol(name, 2, 1) for name in "wxbv")
W = sp.MatrixSymbol("W", 2, 2)
a, table = sp.IndexedBase("a"), sp.IndexedBase("table")
groups = sp.IndexedBase("groups", shape=(3,))


def scalars(name, rows, columns=1):
    names = [
        f"{name}[{r}, {k}]" if columns > 1 else f"{name}[{r}]" for r in range(rows) for k in range(columns)
    ]
    return sp.Matrix(rows, columns, [sp.Symbol(entry) for entry in names])


ws, xs, bs, vs, Ws = *(scalars(name, 2) for name in "wxbv"), scalars("W", 2, 2)
As, tables, gs = scalars("a", 3), scalars("table", 3), scalars("groups", 3)
layer, layer_by_hand = (W * x + b).applyfunc(sp.tanh), (Ws * xs + bs).applyfunc(sp.tanh)
squares = sp.Sum(a[i] ** 2, (i, 0, 2))
picked = sp.Piecewise((gs[0], sp.Eq(g, 0)), (gs[1], sp.Eq(g, 1)), (gs[2], True))

PAIRS = {
    "logistic": (
        so.Prediction(so.sigmoid(so.dot(w, x) + c), [c, w], so.Bernoulli(y)),
        so.Prediction(so.sigmoid(ws.dot(xs) + c), [c, *ws], so.Bernoulli(y)),
    ),
    "network": (
        so.Prediction(so.dot(v, layer), [W, b, v], so.Gaussian(y)),
        so.Prediction(vs.dot(layer_by_hand), [*Ws, *bs, *vs], so.Gaussian(y)),
    ),
    "classes": (
        so.Prediction(so.softmax(W * x + b), [b, W], so.Categorical(g)),
        so.Prediction(so.softmax(list(Ws * xs + bs)), [*bs, *Ws], so.Categorical(g)),
    ),
    "column of counts": (
        so.Prediction((W.T * x).applyfunc(sp.exp), [W], so.Poisson(v)),
        so.Prediction((Ws.T * xs).applyfunc(sp.exp), [*Ws], so.Poisson(vs)),
    ),
    "parameter in an activation": (
        so.Residuals((2 * w - x).applyfunc(lambda z: sp.sin(c * z)), [w, c], so.Cauchy(2)),
        so.Residuals([sp.sin(c * z) for z in 2 * ws - xs], [*ws, c], so.Cauchy(2)),
    ),
    "elementwise product": (
        so.Residuals(sp.HadamardProduct(w, w, x) - v, [w]),
        so.Residuals([ws[k] ** 2 * xs[k] - vs[k] for k in range(2)], [*ws]),
    ),
    "chain": (
        so.Objective(sp.Sum(table[i] * so.let(a[i + 1] - a[i] ** 2) ** 2, (i, 0, 1)), [a]),
        so.Objective(sum(tables[k] * (As[k + 1] - As[k] ** 2) ** 2 for k in range(2)), [*As]),
    ),
    "index used twice": (
        so.Objective(sp.Sum(sp.sin(a[i] * squares), (i, 0, 2)), [a]),
        so.Objective(sum(sp.sin(entry * As.dot(As)) for entry in As), [*As]),
    ),
    "triangle": (
        so.Objective(sp.Sum(w[i, 0] * w[j, 0] ** 2, (j, 0, i), (i, 0, 1)), [w]),
        so.Objective(ws[0] ** 3 + ws[1] * ws[0] ** 2 + ws[1] ** 3, [*ws]),
    ),
    "groups": (
        so.Residuals(groups[g] * sp.exp(-c * t) - y, [groups, c]),
        so.Residuals(picked * sp.exp(-c * t) - y, [*gs, c]),
    ),
}


def values(matrix, entries):
    """At one fixed point, found from the symbols' names."""
    matrix = matrix.xreplace({entry: symbol for symbol, entry in entries.items()})
    point = {s: np.random.default_rng(list(s.name.encode())).uniform(0.2, 0.9) for s in matrix.free_symbols}
    return np.array(matrix.xreplace({**point, g: 1}).evalf(), dtype=float)


@pytest.mark.parametrize("name", PAIRS)
def test_derivatives_equal_those_of_the_model_in_scalars(name):
    arrays, by_hand = PAIRS[name]
    explicit = arrays.explicit()
    assert explicit.params == by_hand.params
    members = [lambda p: p.gradient(), *(lambda p, kind=kind: p.metric(kind) for kind in KINDS)]
    for member in members + [lambda p: p.jacobian()] * arrays.predicts:
        np.testing.assert_allclose(values(member(arrays), explicit.entries), values(member(by_hand), {}))


def test_results_are_in_the_users_arrays():
    assert so.Objective(lam * so.dot(w, w), [w]).gradient() == 2 * lam * sp.Matrix(w)
    assert so.Objective(table[g] * a[1] ** 2, [a]).gradient() == sp.Matrix([0, 2 * a[1] * table[g]])


def test_a_sum_keeps_its_terms():
    total = so.Residuals(so.dot(w, x) + c - y, [c, w]) + so.Objective(so.dot(w, w), [w])
    assert [term.params for term in total.explicit().problem.terms] == [(c, *ws)] * 2
    assert total.terms[1].hessian() == sp.diag(0, 2, 2)


def test_entries_keep_the_assumptions_of_their_array():
    rates = sp.IndexedBase("rates", positive=True)
    assert all(p.is_positive for p in so.Objective(rates[0] * rates[1], [rates]).explicit().params)


def test_deep_layers_stay_small():
    hidden = x
    for _ in range(40):
        hidden = (W * hidden).applyfunc(sp.tanh)
    gradient = so.Objective(so.dot(hidden, hidden), [W]).gradient()
    assert variables_in(gradient) == {W, x}


big = sp.MatrixSymbol("big", 800, 784)


@pytest.mark.parametrize(
    ("f", "params", "message"),
    [
        (so.dot(big, big), [big], "627200 entries"),
        (c * so.dot(big, big), [c], "627200 entries"),
        (a[g] ** 2, [a], r"size of a is unknown.*shape="),
        (sp.Sum(a[i] ** 2, (i, 0, n)), [a], "length is unknown"),
        (sp.Sum(a[i] ** 2, (i, 0, 10**9)), [a], "operations"),
        (sp.Sum(a[i] ** 2, (i, 3, 0)), [a], "reversed"),
        (a[10**9] ** 2, [a], "entries"),
        (a[-1] ** 2, [a], "index -1 is outside a"),
        (groups[3] ** 2, [groups], "index 3 is outside groups"),
        (a[0] * sp.Symbol("a[0]"), [a], "Rename"),
    ],
)
def test_what_cannot_be_written_out_is_refused(f, params, message):
    with pytest.raises(so.ModelError, match=message):
        so.Objective(f, params).gradient()
