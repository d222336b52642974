"""Derivatives of undefined functions such as f(x, y), in one canonical form."""

from functools import cache
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from .intermediates import Let, rebuild


class Partial(sp.Function):
    """A partial derivative of an undefined function, at any arguments.

    SymPy's own `Derivative` and `Subs` write one such value in several ways that do not cancel, and
    differentiating a `Subs` can leak an internal symbol into the result.
    """

    function: Any
    orders: tuple[int, ...]
    is_number = False

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        orders = tuple(order + (k == argindex) for k, order in enumerate(self.orders, start=1))
        return _partial(self.function, orders)(*self.args)


@cache
def _partial(function: Any, orders: tuple[int, ...]) -> Any:
    name = "_".join(["partial", function.name, *map(str, orders)])
    return type(name, (Partial,), {"function": function, "orders": orders})


def to_partials(root: Any, *, keep_lets: bool = False) -> Any:
    def rule(expr: Any, args: tuple[Any, ...]) -> Any:
        if isinstance(expr, AppliedUndef):
            return _partial(expr.func, (0,) * len(args))(*args)
        if isinstance(expr, sp.Derivative):
            return args[0].diff(*args[1:])
        if isinstance(expr, sp.Subs):
            return args[0].xreplace(dict(zip(args[1], args[2], strict=True)))
        return expr if keep_lets and isinstance(expr, Let) else None

    return rebuild(root, rule)


def from_partials(root: Any, *, keep_lets: bool = False) -> Any:
    def rule(expr: Any, args: tuple[Any, ...]) -> Any:
        if not isinstance(expr, Partial):
            return expr if keep_lets and isinstance(expr, Let) else None
        value = expr.function(*args)
        slots, held = list(args), {}
        for k, (arg, order) in enumerate(zip(args, expr.orders, strict=True)):
            if order and not (arg.is_Symbol and sum(other.has(arg) for other in args) == 1):
                slots[k] = sp.Dummy(f"xi_{k + 1}")
                held[slots[k]] = arg
        if any(expr.orders):
            counts = [(slot, order) for slot, order in zip(slots, expr.orders, strict=True) if order]
            value = expr.function(*slots).diff(*counts)
        return sp.Subs(value, tuple(held), tuple(held.values())) if held else value

    return rebuild(root, rule)
