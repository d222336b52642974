"""The 35 problems of Moré, Garbow and Hillstrom, from their standard starts with default settings."""

from functools import cache

import mgh_problems
import numpy as np
import pytest
import reference

import symopt as so

NAMES = [*reference.mgh_names(), *mgh_problems.DEFINITIONS]


@cache
def load(name):
    """The residuals, their sum of squares, the start, the data and the minima."""
    if name in mgh_problems.DEFINITIONS:
        given = mgh_problems.DEFINITIONS[name]()
        residuals = so.Residuals(given.residuals, mgh_problems.x[: len(given.start)])
        start, data, minima = given.start, given.data, given.minima
    else:
        case = reference.mgh(name)
        residuals, start, data = case.problem, case.starts[0], {}
        minima = [case.info["fmin"], *case.info["local_minima"]]
    squares = so.Objective(sum(r**2 for r in residuals.expressions) / 2, residuals.params)
    squares.model.prepare(["gradient", "hessian"])
    return residuals, squares, start, data, minima


def reaches_a_minimum(name, method):
    residuals, squares, start, data, minima = load(name)
    fit = (residuals if method == "lm" else squares).solve(start, data, method=method, strict=False)
    if fit.converged:
        bound = squares.bind(data)
        gradient, hessian = bound.gradient(fit.x), bound.hessian(fit.x)
        scale = np.sqrt(np.abs(hessian.diagonal()))
        assert np.all(np.abs(gradient) <= scale * (1e-6 * np.sqrt(fit.value) + 1e-9))
        assert np.linalg.eigvalsh(hessian / np.outer(scale, scale))[0] > -1e-6
    return fit.converged and any(abs(2 * fit.value - low) <= 1e-4 * low + 1e-15 for low in minima)


@pytest.mark.parametrize("method", ["lm", "newton"])
@pytest.mark.parametrize("name", NAMES)
def test_second_order_methods_solve_all(name, method):
    assert reaches_a_minimum(name, method)


@pytest.mark.parametrize(("method", "share"), [("bfgs", 0.9), ("lbfgs", 0.8), ("cg", 0.8)])
def test_first_order_methods_solve_most(method, share):
    assert np.mean([reaches_a_minimum(name, method) for name in NAMES]) >= share
