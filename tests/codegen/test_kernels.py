"""Every pass of every kind of model, against SymPy's own derivatives of the model written out in scalars."""

import numpy as np
import pytest
import sympy as sp
from kernel_calls import Kernels
from numpy.testing import assert_allclose

import symopt as so
from symopt.expressions.intermediates import expand_lets
from symopt.runtime.abi import PASSES

ROWS = 139  # More than one tile, and no multiple of any vector's width.
a, b, c, t, y, z, g, h, n, lam = sp.symbols("a b c t y z g h n lam")
i, j = sp.symbols("i j", integer=True)
w, u, x, e = (sp.MatrixSymbol(name, 3, 1) for name in "wuxe")
W, bias, obs = sp.MatrixSymbol("W", 2, 3), sp.MatrixSymbol("bias", 2, 1), sp.MatrixSymbol("obs", 2, 1)
V, A = sp.MatrixSymbol("V", 2, 2), sp.MatrixSymbol("A", 2, 3)
p, q, table = (sp.IndexedBase(name, shape=(3,)) for name in ("p", "q", "table"))
grid = sp.IndexedBase("grid", shape=(2, 3))
many = sp.symbols("m0:16")
decay = a * sp.exp(-b * t) + c
hidden = (W * x + bias).applyfunc(sp.tanh)

PROBLEMS = {
    "curve": lambda: so.Prediction(decay, [a, b, c], so.Gaussian(y, sigma=z)),
    "no rows": lambda: so.Residuals([10 * (b - a**2), 1 - a, a * b, sp.sin(b)], [a, b]),
    "robust": lambda: so.Residuals([decay - y, a * b - z], [a, b, c], so.Huber(0.9)),
    "two outputs": lambda: so.Prediction(a * t, [a, b], so.Gaussian(y, sigma=b + a * z)),
    "classes": lambda: so.Prediction(so.softmax([a * t, b * z + a, 0]), [a, b], so.Categorical(g)),
    "many scalars": lambda: so.Prediction(
        sum(many[k] * sp.exp(-many[k + 8] * t * (k + 1)) for k in range(8)), many, so.Poisson(y)
    ),
    "regression": lambda: (
        so.Prediction(so.sigmoid(so.dot(w, x) + c), [c, w], so.Bernoulli(h))
        + so.Objective(lam * so.dot(w, w), [w])
    ),
    "priors": lambda: (
        so.Residuals(a * p[g] - b * y, [a, b, p])
        + so.Objective(sp.cosh(a - z) + sp.Sum((p[i] - i) ** 4, (i, 1, 2)), [a, p])
    ),
    "two regressions": lambda: so.Prediction(
        so.dot(w, x) * a + p[g], [w, a, p, u], so.Gaussian(y, sigma=sp.exp(so.dot(u, e)))
    ),
    "groups": lambda: (
        so.Prediction(p[g] * sp.exp(-q[g] * t) + c, [p, c, q], so.Gaussian(y))
        + so.Objective(sp.Sum((p[i] - c) ** 2 * q[i], (i, 0, 2)), [p, c, q])
    ),
    "paired comparisons": lambda: so.Residuals(p[g] * table[h] - p[h] ** 2 * t + grid[h, g] - y, [p, grid]),
    "chain": lambda: so.Objective(
        sp.Sum(100 * (p[i + 1] - p[i] ** 2) ** 2 + (a - p[i]) ** 2, (i, 0, 1)), [p, a]
    ),
    "sum of peaks": lambda: so.Residuals(
        sp.Sum(p[i] * sp.exp(-((t - q[i]) ** 2) * a), (i, 0, 2)) - y, [p, q, a]
    ),
    "nested sums": lambda: so.Objective(
        sp.Sum(sp.sin(t * q[i] + sp.Sum(grid[i, j] * p[j] * (j + i), (j, 0, 2))), (i, 0, 1)), [grid, p, q]
    ),
    "pairs": lambda: so.Objective(
        sp.Sum(q[i - j - 1] / (p[i] - p[j] + i - j), (j, 0, i - 1), (i, 0, 2)), [p, q]
    ),
    "classifier": lambda: so.Prediction(so.softmax(V * hidden), [W, bias, V], so.Categorical(h)),
    "scalar network": lambda: so.Prediction(
        so.dot(bias, so.sigmoid(W * x)) * a, [W, bias, a], so.Gaussian(y)
    ),
    "tied weights": lambda: so.Residuals(W.T * (W * x).applyfunc(sp.sin) - x, [W]),
    "factorisation": lambda: so.Objective(so.dot(W * W.T - V, W * W.T - V) + sp.exp((w.T * x)[0, 0]), [W, w]),
    "matrix data": lambda: so.Prediction(a * A * w + bias, [a, w, bias], so.Gaussian(obs, sigma=a)),
}


def values(problem):
    random = np.random.default_rng(0)

    def draw(symbol, *rows):
        shape = tuple(map(int, getattr(symbol, "shape", ())))
        if symbol in (g, h):
            indices = random.integers(0, 3 if symbol == g else 2, rows)
            indices[ROWS // 2 :].sort()  # Runs of one index take a path of their own.
            return indices
        own = shape[:1] if isinstance(symbol, sp.MatrixSymbol) and shape[1] == 1 else shape
        return random.uniform(0.3, 1.3, own if symbol in (lam, table) else rows + own)

    data = sorted(problem.variables - set(problem.params), key=str)
    return {s: draw(s) for s in problem.params}, {s: draw(s, ROWS) for s in data}


def reference(problem, start, data):
    """Each term's rows of f, g, H, and of the outputs' Jacobian, by SymPy's diff and NumPy."""
    explicit = problem.explicit()
    known = {**start, **data}

    def number(symbol):
        entry = explicit.restore(symbol)
        if entry.is_Symbol:
            return known[entry]
        array = entry.base if isinstance(entry, sp.Indexed) else entry.parent
        index = tuple(int(k) if k.is_Integer else known[k] for k in entry.args[1:])
        return known[array][(..., *index[: 1 if getattr(array, "cols", 0) == 1 else 2])]

    for term in explicit.problem.terms:
        symbols = list(term.variables | set(term.params))
        numbers = [number(symbol) for symbol in symbols]
        rows = np.broadcast_shapes(*map(np.shape, numbers), (1,))

        def evaluate(matrix, symbols=symbols, numbers=numbers, rows=rows):
            matrix = expand_lets(sp.Matrix(matrix))
            entries = sp.lambdify(symbols, list(matrix), cse=True)(*numbers)
            return (
                np.stack([np.broadcast_to(v, rows) for v in entries], -1)
                .reshape(-1, *matrix.shape)
                .astype(float)
            )

        yield term, evaluate


@pytest.mark.parametrize("name", PROBLEMS)
def test_passes_agree_with_sympy(name):
    problem = PROBLEMS[name]()
    start, data = values(problem)
    model = problem.model
    model.prepare(filter(model.offers, PASSES))
    kernels = Kernels(model, start, data)
    close = lambda actual, wanted: assert_allclose(actual, wanted, rtol=1e-10, atol=1e-10)  # noqa: E731

    f, gradient, metrics, residuals, jacobians = 0, 0, {}, [], []
    for term, evaluate in reference(problem, start, data):
        f += evaluate([term.row.value]).sum()
        scores = evaluate(term.gradient())[:, :, 0]
        gradient += scores.sum(0)
        found = {kind: evaluate(term.metric(kind)).sum(0) for kind in ("hessian", "natural", "outer_product")}
        for kind, matrix in {**found, "row_outer_product": scores.T @ scores}.items():
            metrics[kind] = metrics.get(kind, 0) + matrix
        if term.row.residuals:
            residuals.append(evaluate(term.row.residuals).reshape(-1, 1))
            jacobians.append(evaluate(term.jacobian()).reshape(-1, kernels.d))

    close(kernels.sums("value")[0], f)
    v = np.random.default_rng(1).normal(size=kernels.d)
    for kind in ("gradient", *metrics):
        found = kernels.sums(kind)
        close(found[0], f)
        close(found[1], gradient)
        close(found[2], np.tril(metrics[kind]) if kind in metrics else 0)
        if f"{kind}_times" in PASSES:
            close(kernels.sums(f"{kind}_times", v)[3], metrics[kind] @ v)
    if model.offers("natural_diagonal"):
        close(kernels.sums("natural_diagonal")[3], np.diag(metrics["natural"]))
    for order in "CF":
        if residuals:
            close(kernels.rows("residuals", order), np.concatenate(residuals))
            close(kernels.rows("jacobian", order), np.concatenate(jacobians))
        if model.offers("whitened"):
            rows = kernels.rows("whitened", order)
            close(rows[:, :-1].T @ rows, np.column_stack([metrics["natural"], gradient]))


@pytest.mark.parametrize("kind", ["natural", "hessian"])
def test_grouped_layout_holds_the_whole_metric(kind):
    problem = PROBLEMS["groups"]()
    assert problem.model.signature.groupings == ((0, 2),)
    problem.model.prepare(filter(problem.model.offers, PASSES))
    kernels = Kernels(problem.model, *values(problem))
    lower = kernels.sums(kind)[2]
    dense = lower + np.tril(lower, -1).T
    arrow = kernels.sums(kind, slot=np.array([1, 1, 1, 0, 2, 2, 2]), width=3)[2]
    assert_allclose(arrow[:, 0], dense[:, 3])
    assert_allclose(arrow[:3, 1], np.diag(dense)[:3])
    assert_allclose(arrow[4:, 1], np.diag(dense, 4))
    assert_allclose(arrow[4:, 2], np.diag(dense)[4:])


def test_only_penalties_on_single_parameters_are_whitened():
    offered = {name: PROBLEMS[name]().model.offers("whitened") for name in ("regression", "priors", "groups")}
    assert offered == {"regression": True, "priors": True, "groups": False}


def test_tables_that_meet_across_positions_are_not_grouped():
    assert PROBLEMS["paired comparisons"]().model.signature.groupings == ()
    smooth = so.Objective(sp.Sum((p[i + 1] - p[i]) ** 2, (i, 0, 1)), [p])
    assert (so.Residuals(p[g] - y, [p]) + smooth).model.signature.groupings == ()
