"""Functions that soon overflow or underflow, each as mantissa·exp(exponent)."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from . import powers
from .nodes import Node, Operation, Times

_LARGEST_PLAIN_GAMMA = 20
_STIRLING_FROM = 1000
"""Beyond this, a difference of two loggammas has lost four digits."""
_HANKEL_FROM, _HANKEL_TERMS = 50, 12
_LARGEST_SMALL_ORDER = 8
_HARMLESS_EXPONENT = 100


class Scaled(NamedTuple):
    mantissa: Node
    exponent: Node

    @property
    def value(self) -> Node:
        return self.mantissa * self.exponent.graph.apply("exp", self.exponent)


def product(factors: Iterable[Scaled]) -> Scaled:
    mantissas, exponents = zip(*factors, strict=True)
    return Scaled(mantissas[0].graph.product(mantissas), mantissas[0].graph.total(exponents))


def total(terms: list[Scaled]) -> Scaled:
    graph = terms[0].exponent.graph
    exponents = sorted(dict.fromkeys(term.exponent for term in terms), key=lambda node: node.rank)
    if exponents[0].rank:
        exponents.insert(0, graph.constant(-math.ldexp(1, 1023)))  # Avoids −∞ − (−∞).
    # The sum is the same whatever is taken out, so that amount needs no derivative.
    largest = graph.apply("frozen", reduce(lambda a, b: graph.apply("max", a, b), exponents))
    return Scaled(graph.total(t.mantissa * graph.apply("exp", t.exponent - largest) for t in terms), largest)


def select(condition: Node, chosen: Scaled, otherwise: Scaled) -> Scaled:
    return Scaled(*(condition.graph.select(condition, a, b) for a, b in zip(chosen, otherwise, strict=True)))


def _less(a: Node | float, b: Node | float) -> Node:
    return next(side for side in (a, b) if isinstance(side, Node)).graph.apply("less", a, b)


def power(base: Node, exponent: Node) -> Scaled:
    graph, found = base.graph, Scaled(*powers.signed_log_power(base.graph, base, exponent))
    if not base.active or (exponent.rank == 0 and exponent.value > 2):
        return found
    plain = Scaled(powers.power(graph, base, exponent), graph.zero)  # The log would lose its slope at zero.
    return select(graph.apply("equal", base, 0), plain, found)


def expm1(z: Node) -> Scaled:
    """It keeps its digits near zero, and is exp(z)·(1 − exp(−z)) above."""
    side = z.graph.select(_less(0, z), -1, 1)
    return Scaled(side * z.graph.apply("expm1", side * z), z.graph.select(_less(0, z), z, 0))


def erfc(z: Node) -> Scaled:
    """With t = erfcx|z|, it is t·exp(−z²) above zero and 2 − t·exp(−z²) below."""
    graph = z.graph
    above = Scaled(graph.apply("erfcx", graph.select(_less(0, z), z, -z)), -(z * z))
    return select(_less(0, z), above, Scaled(2 - above.value, graph.zero))


def cosh(z: Node) -> Scaled:
    half = z.graph.constant(0.5)
    return total([Scaled(half, z), Scaled(half, -z)])


def sinh(z: Node) -> Scaled:
    return product([Scaled(z.graph.apply("tanh", z), z.graph.zero), cosh(z)])


def _without_poles(z: Node, sign: int) -> Scaled:
    """(Γ(z)·reflection(z))**sign, which below ½ is Γ(1 − z)**−sign."""
    graph, is_reflected = z.graph, _less(z, 0.5)
    w = graph.select(is_reflected, 1 - z, z)
    is_large, plain = _less(_LARGEST_PLAIN_GAMMA, w), graph.apply("gamma", w)
    sides = (graph.reciprocal(plain), plain)[::sign]
    return Scaled(
        graph.select(is_large, 1, graph.select(is_reflected, *sides)),
        graph.select(is_large, graph.select(is_reflected, -sign, sign) * graph.apply("loggamma", w), 0),
    )


def _reflection(z: Node) -> Node:
    """sin(πz)/π below ½, and 1 from there on."""
    return z.graph.apply("reflection", 0, z)


def gamma(z: Node) -> Scaled:
    mantissa, exponent = _without_poles(z, 1)
    return Scaled(mantissa / _reflection(z), exponent)


def reciprocal_gamma(z: Node) -> Scaled:
    mantissa, exponent = _without_poles(z, -1)
    return Scaled(mantissa * _reflection(z), exponent)


def gamma_ratio(top: Node, bottom: Node, gap: Node) -> Scaled:
    """Γ(top)/Γ(bottom), where top − bottom = gap. Where that is whole, their poles cancel."""
    graph, apply = top.graph, top.graph.apply
    mantissa, exponent = product([_without_poles(top, 1), _without_poles(bottom, -1)])
    cancel = apply("and", _less(apply("max", top, bottom), 0.5), apply("equal", apply("floor", gap), gap))
    if gap.active:
        cancel = apply("and", cancel, apply("equal", _reflection(top), 0))
    signs = graph.select(cancel, powers.parity(gap), _reflection(bottom) / _reflection(top))
    return Scaled(mantissa * signs, _by_stirling(top, bottom, gap, exponent))


def loggamma_difference(top: Node, bottom: Node, gap: Node) -> Node:
    return _by_stirling(
        top, bottom, gap, top.graph.apply("loggamma", top) - top.graph.apply("loggamma", bottom)
    )


def _by_stirling(top: Node, bottom: Node, gap: Node, as_written: Node) -> Node:
    graph = top.graph
    is_large = graph.apply("and", _less(_STIRLING_FROM, top), _less(_STIRLING_FROM, bottom))
    return graph.select(is_large, graph.apply("log_rising", 0, bottom, gap), as_written)


def rising(z: Node, k: Node) -> Scaled:
    return gamma_ratio(z + k, z, k)


def falling(z: Node, k: Node) -> Scaled:
    return gamma_ratio(z + 1, z - k + 1, k)


def binomial(n: Node, k: Node) -> Scaled:
    graph = n.graph
    k = graph.select(graph.apply("and", _less(_STIRLING_FROM, n), _less(n, 2 * k)), n - k, k)
    above, below = falling(n, k), reciprocal_gamma(k + 1)
    return Scaled(graph.apply("gated", below.mantissa, above.mantissa), above.exponent + below.exponent)


def beta(a: Node, b: Node | None = None) -> Scaled:
    graph, b = a.graph, b or a
    is_less = _less(graph.absolute(a), graph.absolute(b))
    small, large = graph.select(is_less, a, b), graph.select(is_less, b, a)
    return product([gamma(small), gamma_ratio(large, a + b, -small)])


def _scale(estimate: Node) -> Node:
    """An exponent to take out, with no derivative: the mantissa has it all."""
    graph, size = estimate.graph, estimate.graph.apply("abs", estimate)
    is_needed = graph.apply("and", _less(_HARMLESS_EXPONENT, size), _less(size, math.inf))
    return graph.apply("frozen", graph.select(is_needed, estimate, 0))


def _incomplete_gamma(op: str, s: Node, z: Node, is_tail: Node) -> Scaled:
    graph = s.graph
    whole = graph.apply("loggamma", graph.apply("max", s, 1))
    exponent = _scale(graph.select(is_tail, s * graph.apply("log", z) - z, whole))
    return Scaled(graph.apply(op, s, z, exponent), exponent)


def uppergamma(s: Node, z: Node) -> Scaled:
    return _incomplete_gamma("scaled_uppergamma", s, z, _less(s, z))


def lowergamma(s: Node, z: Node) -> Scaled:
    return _incomplete_gamma("scaled_lowergamma", s, z, _less(z, s.graph.apply("max", s, 1)))


def expint(order: Node, z: Node) -> Scaled:
    exponent = _scale(-z)
    return Scaled(z.graph.apply("scaled_expint", order, z, exponent), exponent)


def _bessel(op: str, sign: int, order: Node, z: Node) -> Scaled:
    """I, for a sign of 1, or K. Far out, Hankel's expansion keeps the digits of a ratio's derivatives."""
    graph, size = z.graph, z.graph.apply("abs", z) if sign > 0 else z
    estimate, nu = size, graph.absolute(order)
    if nu.rank or nu.value > _LARGEST_SMALL_ORDER:  # Debye's
        root = graph.apply("sqrt", nu * nu + z * z)
        estimate = root + nu * graph.apply("log", size / (nu + root))
    exponent = _scale(sign * estimate)
    series, inverse = graph.one, graph.reciprocal(size)
    for k in range(_HANKEL_TERMS, 0, -1):
        series = 1 + (order * order - (k - 0.5) ** 2) * (-sign / (2 * k)) * (inverse * series)
    side = graph.select(_less(z, 0), powers.parity(order), 1)
    far = Scaled(side * series * graph.apply("sqrt", inverse * (math.pi**-sign / 2)), sign * size)
    near = Scaled(graph.apply(op, order, z, exponent), exponent)
    return select(_less(_HANKEL_FROM + 2 * order * order, size), far, near)


def besseli(order: Node, z: Node) -> Scaled:
    return _bessel("scaled_besseli", 1, order, z)


def besselk(order: Node, z: Node) -> Scaled:
    return _bessel("scaled_besselk", -1, order, z)


def incomplete_gamma_slope(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    s, z, *scale = args
    mantissa, exponent = power(z, s - 1)
    density = Scaled(mantissa, exponent - z.graph.total([z, *scale])).value
    return -density if node.op.endswith("uppergamma") else density


def _by_neighbours(weights: dict[int, float]) -> Operation:
    """A function of an order and z, whose slope is a sum of the same at other orders."""

    def slope(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
        order, *others = args
        return node.graph.total(w * node.graph.apply(node.op, order + j, *others) for j, w in weights.items())

    return Operation(partial=slope)


def _next_derivative(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    """For the n-th derivative in z of a function of z, and perhaps of a gap that is added to z."""
    n, z, *gap = args
    return (
        node.graph.apply(node.op, n + 1, z, *gap) if k == 1 else node.graph.apply("polygamma", n, z + gap[0])
    )


OPERATIONS = {
    "reflection": Operation(partial=_next_derivative, is_total=True, cost=1),
    "log_rising": Operation(partial=_next_derivative, cost=1),
    "scaled_uppergamma": Operation(partial=incomplete_gamma_slope),
    "scaled_lowergamma": Operation(partial=incomplete_gamma_slope),
    "scaled_expint": _by_neighbours({-1: -1}),
    "scaled_besseli": _by_neighbours({-1: 0.5, 1: 0.5}),
    "scaled_besselk": _by_neighbours({-1: -0.5, 1: -0.5}),
}
"""Those named scaled_ take an order, z and an exponent, and give the function over exp(exponent)."""
