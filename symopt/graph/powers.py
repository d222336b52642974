"""Powers: computed from roots, or from an exp and a log that can be shared, but differentiated whole."""

import math
from functools import reduce

from .nodes import Graph, Node, Times

_LARGEST_UNROLLED_POWER = 64


def power(graph: Graph, base: Node, exponent: Node) -> Node:
    if exponent.rank == 0 and abs(exponent.value) <= _LARGEST_UNROLLED_POWER:
        if exponent.value.is_integer():
            return graph.whole_power(base, int(exponent.value))
        if (2 * exponent.value).is_integer():
            value = graph.whole_power(graph.apply("sqrt", base), int(2 * exponent.value))
            if abs(exponent.value) == 0.5:
                return value
            return graph.apply("defined", value, base, exponent, value="pow")
    if exponent.axis is not None and not exponent.active:
        return graph.apply("pow", base, exponent)  # The powers of a polynomial need their last digits.
    sign, logarithm = signed_log_power(graph, base, exponent)
    return graph.apply("defined", sign * graph.apply("exp", logarithm), base, exponent, value="pow")


def polynomial(z: Node, coefficients: tuple[float, ...]) -> Node:
    """Σ cₖ·zᵏ"""
    graph = z.graph
    value = reduce(lambda rest, c: c + z * rest, map(graph.constant, reversed(coefficients)))
    if len(coefficients) < 2:
        return value
    return graph.apply("polynomial", graph.apply("frozen", value), z, value=coefficients)


def polynomial_slope(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    return polynomial(args[1], tuple(power * c for power, c in enumerate(node.value))[1:])


def log_magnitude(graph: Graph, node: Node) -> Node:
    if node.rank == 0 and node.value:
        return graph.constant(math.log(abs(node.value)))
    return graph.apply("log", graph.apply("abs", node))


def signed_log_power(graph: Graph, base: Node, exponent: Node) -> tuple[Node, Node]:
    """The sign of a power, NaN where it is not real, and the log of its size."""
    if base.rank == 0 and base.value > 0:
        return graph.one, exponent * log_magnitude(graph, base)
    logarithm = graph.apply("times_log", exponent, log_magnitude(graph, base))
    of_negative = parity(exponent)
    return graph.select(graph.apply("less", base, 0), of_negative, 1), logarithm


def parity(exponent: Node) -> Node:
    """(−1)**exponent, or NaN where that is not real."""
    graph = exponent.graph
    rest = exponent - 2 * graph.apply("floor", exponent * 0.5)
    odd = graph.select(graph.apply("equal", rest, 1), -1, math.nan)
    return graph.select(graph.apply("equal", rest, 0), 1, odd)


def partial(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    graph, (base, exponent) = node.graph, args
    if k == 0:
        return level_at_a_kink(base, times(exponent, power(graph, base, exponent - 1)))
    logarithm = log_magnitude(graph, base)  # In its exponent, a negative number's power has no derivative.
    if base.active and _may_have_a_kink(base):  # Or a first power's mixed derivative would be infinite there.
        logarithm = graph.select(graph.apply("not_equal", base, 0), logarithm, 0)
    return times(node, graph.select(graph.apply("less", base, 0), math.nan, logarithm))


def _may_have_a_kink(base: Node) -> bool:
    core = base.graph.split(base)[1]
    return core.row and core.op in ("add", "max", "min", "abs", "select")


def level_at_a_kink(base: Node, slope: Node) -> Node:
    """A power's slope, but zero in a row that happens to sit just where it is infinite, as √(x − c) at x = c.

    A base that is zero for want of a parameter keeps its infinite slope, which says that it is no minimum.
    """
    if not _may_have_a_kink(base):
        return slope
    graph = base.graph
    infinite = graph.apply("equal", graph.apply("abs", slope), math.inf)
    return graph.select(graph.apply("and", graph.apply("equal", base, 0), infinite), 0, slope)
