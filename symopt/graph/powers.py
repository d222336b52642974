"""Powers: computed from roots, or from an exp and a log that can be shared, but differentiated whole."""

import math

from .nodes import Graph, Node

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


def log_magnitude(graph: Graph, node: Node) -> Node:
    if node.rank == 0 and node.value:
        return graph.constant(math.log(abs(node.value)))
    return graph.apply("log", graph.apply("abs", node))


def signed_log_power(graph: Graph, base: Node, exponent: Node) -> tuple[Node, Node]:
    """The sign of a power, NaN where it is not real, and the log of its size."""
    if base.rank == 0 and base.value > 0:
        return graph.one, exponent * log_magnitude(graph, base)
    logarithm = graph.apply("times_log", exponent, log_magnitude(graph, base))
    parity = exponent - 2 * graph.apply("floor", exponent * 0.5)
    odd = graph.select(graph.apply("equal", parity, 1), -1, math.nan)
    of_negative = graph.select(graph.apply("equal", parity, 0), 1, odd)
    return graph.select(graph.apply("less", base, 0), of_negative, 1), logarithm
