"""What reaches the generated code, and what decides whether it is compiled again."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import symopt as so

a, b, x, y = sp.symbols("a b x y")


def test_names_cannot_inject_code():
    names = ['"""\nimport os', "*/ system(); /*", "{{ 7*7 }}", "cdef", "1", "µ", "call.x[0]", "live"]
    symbols = [sp.Symbol(name) for name in names]
    problem = so.Objective(sum((k + 1) * s**2 for k, s in enumerate(symbols)), symbols[:4])
    source = problem.model.source(["gradient"])
    assert not any(
        text in source for text in ("import os", "system()", "49", "µ") if text not in plain_source()
    )
    bound = problem.bind(dict.fromkeys(names[4:], 1.0))
    assert bound.value(np.ones(4)) == 36
    assert list(bound.gradient(np.ones(4))) == [2, 4, 6, 8]


def plain_source():
    return so.Objective(a * x, [a]).model.source(["gradient"])


def test_models_that_differ_in_a_last_digit_or_in_order_get_their_own_code():
    values = [so.Objective(a * constant, [a]).bind().value([1.0]) for constant in (0.3, 0.1 + 0.2)]
    assert values == [0.3, 0.1 + 0.2]
    values = [so.Objective(a - 2 * b, params).bind().value([1.0, 0.0]) for params in ([a, b], [b, a])]
    assert values == [1, -2]


def test_the_code_is_the_same_in_every_process():
    script = """
import sympy as sp, symopt as so
a, b, c, x, y = sp.symbols("a b c x y")
u = so.let(a * sp.Max(x, b, c)) + so.let(sp.sin(c * x))
mean = sp.Piecewise((u, (x > a) & (x < c)), (sp.log(sp.exp(u) + sp.exp(b)), True))
model = so.Prediction(mean, [a, b, c], so.Poisson(y)).model
print(model.digest, model.source(["natural", "hessian"]))
"""
    runs = [
        subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        )
        for seed in "123"
    ]
    assert len({run.stdout for run in runs}) == 1


def network(inputs, hidden):
    W, v, features = (
        sp.MatrixSymbol("W", hidden, inputs),
        sp.MatrixSymbol("v", hidden, 1),
        sp.MatrixSymbol("x", inputs, 1),
    )
    return so.Prediction(so.dot(v, (W * features).applyfunc(sp.tanh)), [W, v], so.Gaussian(y))


def test_code_does_not_grow_with_the_sizes_of_arrays():
    tiny, small, large, huge = (
        network(*sizes).model.source(["gradient", "hessian_times"]).count("\n")
        for sizes in ((3, 2), (12, 9), (2000, 3000), (20_000, 30_000))
    )
    assert tiny == small <= large == huge <= 1.1 * small  # Long loops look for Ctrl-C.


def euler(steps):
    n = b
    for _ in range(steps):
        n = so.let(n + x / steps * a * n * (1 - n))
    return so.Residuals(n - y, [a, b])


def test_a_long_recurrence_has_the_derivatives_of_a_complex_step():
    times = np.linspace(0, 2, 9)[:, None]
    rate, n = np.array([1 + 1e-30j, 1]), np.array([0.25, 0.25 + 1e-30j])
    for _ in range(200):
        n = n + times / 200 * rate * n * (1 - n)
    jacobian = euler(200).bind({x: times[:, 0], y: 0}).jacobian([1.0, 0.25])
    assert np.allclose(jacobian, n.imag / 1e-30, rtol=1e-12, atol=0)


def test_a_model_too_large_to_compile_is_refused():
    with pytest.raises(so.ModelError, match=r"operations for each row.*Sum"):
        euler(2000).solve([1.0, 0.25], {x: 1, y: 1})
