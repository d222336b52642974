"""Default settings against certified and published answers."""

import numpy as np
import pytest
import reference
import sympy as sp

import symopt as so


@pytest.mark.parametrize("name", reference.nist_names())
def test_nist_from_both_starts(name):
    case = reference.nist(name)
    for start in case.starts:
        fit = case.problem.solve(start, case.data)
        assert fit.method == "lm"
        assert reference.digits(fit.x, case.certified) >= 6
        assert not fit.undetermined


def test_nist_to_the_last_digits():
    digits = [
        reference.digits(case.problem.solve(start, case.data, tol=1e-15).x, case.certified)
        for case in map(reference.nist, reference.nist_names())
        for start in case.starts
    ]
    assert np.mean(digits) >= 10


@pytest.mark.parametrize("name", reference.nist_names())
def test_nist_in_other_units(name, rng):
    case = reference.nist(name)
    units = {param: sp.Symbol(f"unit_{param}") for param in case.params}
    model = case.formula().xreplace({param: param * unit for param, unit in units.items()})
    problem = so.Prediction(model, case.params, case.problem.loss)
    for start in case.starts * 5:
        scales = 10.0 ** rng.integers(-9, 10, len(units))
        fit = problem.solve(start / scales, {**case.data, **dict(zip(units.values(), scales, strict=True))})
        assert reference.digits(fit.x * scales, case.certified) >= 6


def test_nist_from_perturbed_starts(rng):
    """A pass from one start can be luck. Whatever is called converged must be a minimum."""
    reached = []
    for case in map(reference.nist, reference.nist_names()):
        for start in case.starts * 10:
            fit = case.problem.solve(start * rng.lognormal(0, 0.02, len(start)), case.data, strict=False)
            reached.append(fit.converged and reference.digits(fit.x, case.certified) >= 6)
            if fit.converged:
                assert case.problem.solve(fit.x, case.data).value > fit.value * (1 - 1e-9) - 1e-24
    assert np.mean(reached) >= 0.97


@pytest.mark.parametrize("name", reference.nist_linear_names())
def test_nist_linear_from_zeros(name):
    case = reference.nist_linear(name)
    fit = case.problem.solve(case.starts[0], case.data)
    assert reference.digits(fit.x, case.certified) >= (5 if name == "Wampler5" else 6)
    assert not fit.undetermined


def real_problems(case):
    if case.info["kind"] == "least_squares":
        response = case.formula("response")
        weights = 1 / case.formula("sigma") ** 2 if "sigma" in case.info else None
        return [so.Prediction(case.formula(), case.params, so.Gaussian(response, weights=weights))]
    problems = [so.Objective(-case.formula("loglik_per_row"), case.params, likelihood=True)]
    b, column = case.params, {name: sp.Symbol(name) for name in case.data}
    if case.name == "menarche":
        loss = so.Binomial(column["Menarche"], column["Total"])
        problems.append(so.Prediction(so.sigmoid(b[0] + b[1] * column["Age"]), b, loss))
    if case.name == "warpbreaks":
        effects = b[1] * column["woolB"] + b[2] * column["tensionM"] + b[3] * column["tensionH"]
        problems.append(so.Prediction(sp.exp(b[0] + effects), b, so.Poisson(column["breaks"])))
    return problems


@pytest.mark.parametrize("name", reference.real_names())
def test_real_data(name):
    case = reference.real(name)
    for problem in real_problems(case):
        fit = problem.solve(case.starts[0], case.data)
        assert reference.digits(fit.x, case.certified) >= 6
