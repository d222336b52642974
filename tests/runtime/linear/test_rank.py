"""The rank of crossed factors, which is their levels less the connected parts of their graph."""

import tracemalloc

import numpy as np
import pytest
import sympy as sp
from scipy import sparse

import symopt as so

b, t, y = sp.symbols("b t y")
A, B, (i, j) = sp.IndexedBase("A"), sp.IndexedBase("B"), sp.symbols("i j", integer=True)
CROSSED = so.Prediction(A[i] + B[j], [A, B], so.Gaussian(y))


def crossed(levels, parts, rng):
    first = rng.integers(0, levels, 6 * levels)
    second = rng.integers(0, levels // parts, first.size) * parts + first % parts
    graph = sparse.coo_array((first * 0 + 1, (first, levels + second)), (2 * levels, 2 * levels))
    fit = CROSSED.solve([np.zeros(levels)] * 2, {i: first, j: second, y: rng.normal(0, 1, first.size)})
    return fit, 2 * levels - sparse.csgraph.connected_components(graph)[0]


@pytest.mark.parametrize(("levels", "parts"), [(5000, 1), (5000, 5), (10_000, 2), (600, 100)])
def test_degrees_of_freedom(levels, parts, rng):
    fit, rank = crossed(levels, parts, rng)
    tracemalloc.start()
    assert fit.dof == 6 * levels - rank and fit.aic == pytest.approx(2 * (rank + 1) - 2 * fit.loglik)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and "Converged" in str(fit)


def test_what_cannot_be_counted_is_refused(rng):
    fit, _ = crossed(10_000, 100, rng)
    with pytest.raises(so.DataError, match="rank of 10000 parameters"):
        _ = fit.dof


@pytest.mark.parametrize("origin", [0, 2.46e6, 1.7e9])
def test_a_distant_covariate_counts(origin, rng):
    problem, (first, second) = (
        so.Prediction(A[i] + B[j] + b * t, [A, B, b], so.Gaussian(y)),
        rng.integers(0, 510, (2, 9000)),
    )
    data = {i: first, j: second, t: origin + rng.integers(0, 200, 9000), y: rng.normal(0, 1, 9000)}
    assert problem.solve([np.zeros(510), np.zeros(510), 0], data).dof == 9000 - 1020
