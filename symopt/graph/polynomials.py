"""Taylor series cut short: how many terms they need, and how far they reach."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
import sympy as sp

from ..expressions.intermediates import let
from .monomials import NoSeries, Terms, as_expr, atom, raised, scaled, times

type Taylor = Callable[[int], Fraction]

_LEAST_REACH = 1 / 16
"""As written, the second derivative of a quotient such as sin(z)/z loses a factor 1/z² in precision."""
_REACH_PER_ORDER = 1 / 4
"""Each order that cancels loses a further 1/z."""
_MOST_TERMS = 18
_HIGHEST_ORDER = 48
_LONGEST_GAP = 4
"""This many negligible terms in a row end a series."""
_VALUE_ERROR, _CURVATURE_ERROR = 1e-16, 1e-13
_MOST_HALVINGS = 12
_QUADRATURE_NODES, _QUADRATURE_REACH = 5, 1 / 8


class Polynomial(sp.Expr):
    """Σ cₖ·zᵏ, of z and the tuple of the cₖ."""

    is_commutative = True
    is_number = False


class Truncation:
    """Makes the polynomials of one series in `root`, and keeps the greatest size of each one's argument."""

    def __init__(self, root: sp.Expr, cancelled: int) -> None:
        self._root, self._reach = root, max(_LEAST_REACH, _REACH_PER_ORDER * cancelled)
        self.reaches: dict[sp.Expr, float] = {}

    def root(self, exponent: int) -> Terms:
        return atom(self._root, exponent)

    def polynomial(self, taylor: Taylor, z: Terms) -> Terms:
        """Σ taylor(k)·zᵏ"""
        first = next((k for k in range(_HIGHEST_ORDER) if taylor(k)), None)
        if first is None:
            return {}
        coefficients, reach = enough(lambda k: taylor(first + k) / taylor(first), self._reach)
        argument = as_expr(z)
        self.reaches[argument] = min(reach, self.reaches.get(argument, reach))
        if not any(coefficients[1::2]):  # This also takes the kink out of a function of a square root.
            argument, coefficients = argument**2, coefficients[::2]
        polynomial = Polynomial(argument, sp.Tuple(*map(sp.Float, coefficients)))
        return scaled(times(raised(z, first), atom(polynomial)), taylor(first))

    def mean(self, function: sp.Lambda, centre: sp.Expr, change: Terms, weight: int) -> Terms:
        """The mean of a function between centre and centre + change, with the weight (1 − s)**weight."""
        step = as_expr(change)
        self.reaches[step] = _QUADRATURE_REACH
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES + weight // 2)
        weights = weights * (1 - nodes) ** weight
        points = zip((1 + nodes) / 2, weights / weights.sum(), strict=True)
        return atom(sp.Add(*(w * function(let(centre + s * step)) for s, w in points)))


def enough(taylor: Taylor, widest: float) -> tuple[list[float], float]:
    """The coefficients for full precision in the value and the second derivative, and their reach."""
    for reach in (widest / 2**halvings for halvings in range(_MOST_HALVINGS)):
        coefficients, needed, curvature = [1.0], 1, 0.0
        for k in range(1, _HIGHEST_ORDER):
            coefficients.append(float(taylor(k)))
            size = abs(coefficients[k]) * reach**k
            curvature = curvature or size * k * (k - 1)
            if size > _VALUE_ERROR or size * k * (k - 1) > _CURVATURE_ERROR * curvature:
                needed = k + 1
            if sum(map(bool, coefficients[:needed])) > _MOST_TERMS:
                break
            if k >= needed + _LONGEST_GAP - 1 and (curvature or k > _MOST_TERMS):
                return coefficients[:needed], reach
    raise NoSeries
