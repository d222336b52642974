"""symopt's own SymPy functions, as SymPy evaluates, prints and differentiates them."""

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symopt as so

z = sp.Symbol("z", real=True)
POINTS = [-3.0, -0.5, 0.0, 0.25, 4.0]
REFERENCES = [
    (so.sigmoid, special.expit),
    (so.softplus, lambda x: np.logaddexp(0, x)),
    (so.erfcx, special.erfcx),
]


@pytest.mark.parametrize(("function", "reference"), REFERENCES)
def test_values_by_evalf_and_by_lambdify(function, reference):
    expected = reference(np.array(POINTS))
    np.testing.assert_allclose([float(function(x).evalf()) for x in POINTS], expected, rtol=1e-13)
    np.testing.assert_allclose(sp.lambdify(z, function(z))(np.array(POINTS)), expected, rtol=1e-13)


@pytest.mark.parametrize("function", [function for function, _ in REFERENCES])
def test_the_derivative_is_that_of_the_plain_formula(function):
    assert sp.simplify(function(z).diff(z).doit() - function(z).doit().diff(z)) == 0


def test_softplus_keeps_a_tiny_value():
    assert float(so.softplus(-100).evalf()) == pytest.approx(np.exp(-100), rel=1e-13, abs=0)
