"""The operations that are not functions in a formula: arithmetic, conditions, reads and loops."""

from functools import partial

from . import powers, scaled_functions
from .function_table import FUNCTIONS
from .nodes import Node, Operation, Times


def _one(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    return node.graph.one


def _other_factor(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    return 2 * args[0] if args[0] is args[1] else args[1 - k]


_arithmetic = partial(Operation, is_total=True, passes_infinity=True)
_condition = partial(Operation, is_condition=True, is_flat=True, is_always_finite=True)
_gated_product = Operation(partial=_other_factor, is_product=True, is_gate=True, is_total=True)

OPERATIONS: dict[str, Operation] = {
    "constant": Operation(cost=0),
    "add": _arithmetic(partial=_one, linear_in=2, cost=1),
    "multiply": _arithmetic(partial=_other_factor, is_product=True, linear_in=1, cost=1),
    "reciprocal": Operation(partial=lambda node, args, k, times: -(node * node)),
    "divide": Operation(partial=lambda node, args, k, times: (-node if k else node.graph.one) / args[1]),
    "pow": Operation(partial=powers.partial),
    **dict.fromkeys(("gated", "both_gated", "times_log"), _gated_product),
    "select": Operation(is_gate=True, is_total=True, simd="select({}, {}, {})"),
    **{name: _condition(simd=name + "({}, {})") for name in ("less", "less_equal", "equal", "not_equal")},
    "and": _condition(simd="{} & {}"),
    "or": _condition(simd="{} | {}"),
    "not": _condition(simd="~{}"),
    "slot": _arithmetic(partial=_one, is_alias=True, linear_in=1, cost=0),
    "frozen": _arithmetic(is_alias=True, is_flat=True),
    "defined": Operation(is_alias=True),
    "polynomial": Operation(partial=powers.polynomial_slope, is_alias=True, cost=0),
    **dict.fromkeys(("read", "slice"), Operation(is_always_finite=True, cost=1)),
    **dict.fromkeys(("position", "extent"), Operation(is_always_finite=True)),
    "spread": _arithmetic(partial=_one, linear_in=1),
    "sum": _arithmetic(linear_in=1),
    "largest": Operation(is_flat=True, is_total=True),
    "matvec": _arithmetic(linear_in=1, cost=1),
    "outer": _arithmetic(),
    **scaled_functions.OPERATIONS,
    **FUNCTIONS,
}
