"""Sums, products, powers and logs, lowered so that they are finite and accurate however they are spelled.

The main tool is to hold a value as mantissa·exp(exponent), and to let exponents cancel before any is
raised. That turns a logistic, a log of a sum of exponentials and exp·erfc into their stable forms.
"""

import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import sympy as sp

from ..expressions.functions import logit_of, sigmoid, softplus
from ..expressions.intermediates import Let
from . import limits, powers
from .context import Context
from .function_table import COMPOSITES, erfcx_im, erfcx_re, sinc_derivative
from .nodes import Node

INTERNAL = (sinc_derivative, erfcx_re, erfcx_im)
_DEPTH = 7
"""How far below a product or a log to look for exponentials."""
_EXTREME_LOG = 100
"""A coefficient beyond exp(±this) is taken for a constant that SymPy pulled out of an exponent."""
_GAMMAS = (sp.factorial, sp.binomial, sp.beta)


class Scaled(NamedTuple):
    mantissa: Node
    exponent: Node


def add(lower: Context, expr: sp.Add) -> Node:
    if (found := _as_expm1(expr)) is not None:
        coefficient, z = map(lower, found)
        return coefficient * lower.graph.apply("expm1", z)
    if (closed := without_cancellation(expr)) is not None:
        return lower(closed[0]) * lower(closed[1])
    return lower.graph.total(map(lower, expr.args))


def _as_expm1(expr: sp.Add) -> tuple[sp.Expr, sp.Expr] | None:
    """c and z, if the sum is c·(exp z − 1)."""
    constant, rest = expr.as_coeff_Add()
    coefficient, function = rest.as_coeff_Mul()
    is_expm1 = isinstance(function, sp.exp) and coefficient + constant == 0
    return (coefficient, function.exp) if is_expm1 else None


def without_cancellation(expr: Any) -> tuple[sp.Expr, sp.Expr] | None:
    """c·(1 ± erf z), c·(2 − erfc z) or c·(1 − sigmoid z), as c and a single function."""
    if not expr.is_Add or len(expr.args) != 2:
        return None
    constant, rest = expr.as_coeff_Add()
    coefficient, function = rest.as_coeff_Mul()
    if isinstance(function, sp.erf) and abs(coefficient) - abs(constant) == 0:
        z = function.args[0]
        return constant, sp.erfc(-z if coefficient * constant > 0 else z, evaluate=False)
    if isinstance(function, sp.erfc) and constant + 2 * coefficient == 0:
        return -coefficient, sp.erfc(-function.args[0], evaluate=False)
    if constant != 0 and constant + coefficient == 0 and (logit := logit_of(function)) is not None:
        return constant, sigmoid(-logit)
    return None


def multiply(lower: Context, expr: sp.Mul) -> Node:
    if (logit := logit_of(expr)) is not None:
        return lower(sigmoid(logit))
    graph, product = lower.graph, _product(lower, expr.args)
    if (found := limits.near_zero(expr)) is None:
        return product
    is_small = graph.apply("less", graph.apply("abs", lower(found[0])), limits.NEAR_ZERO)
    return graph.select(is_small, graph.product(map(lower, found[1])), product)


def _product(lower: Context, factors: tuple[Any, ...]) -> Node:
    graph = lower.graph
    growing = [factor for factor in factors if _is_extreme(factor) or _grows(factor, _DEPTH)]
    may_cancel = _may_cancel(growing)
    for k, factor in enumerate(factors):
        if not (may_cancel and factor in growing) and limits.is_gate(lower, factor, factors):
            return graph.apply("gated", lower(factor), _product(lower, factors[:k] + factors[k + 1 :]))
    if may_cancel:
        mantissa, exponent = _scaled(lower, sp.Mul(*factors, evaluate=False), _DEPTH)
        return mantissa * graph.apply("exp", exponent)
    logs = [factor for factor in factors if isinstance(_unlet(factor.as_base_exp()[0]), sp.log)]
    logs = [factor for factor in logs if not factor.is_number and factor.as_base_exp()[1].is_positive]
    others = graph.product(lower(factor) for factor in factors if factor not in logs)
    logarithm = graph.product(map(lower, logs))
    return graph.apply("times_log", others, logarithm) if logs and others.rank else others * logarithm


def power(lower: Context, expr: sp.Pow) -> Node:
    if (logit := logit_of(expr)) is not None:
        return lower(sigmoid(logit))
    return powers.power(lower.graph, lower(expr.base), lower(expr.exp))


def logarithm(lower: Context, argument: sp.Expr) -> Node:
    graph, expr = lower.graph, _unlet(argument)
    closed = without_cancellation(expr)
    if (logit := logit_of(closed[1] if closed and closed[0] == 1 else expr)) is not None:
        return -lower(softplus(-logit))
    if expr.is_Add and (logit := logit_of(1 / expr)) is not None:
        return lower(softplus(-logit))
    constant, rest = expr.as_coeff_Add()
    if constant - 1 == 0 and closed is None and not _grows(rest, _DEPTH):
        return graph.apply("log1p", lower(rest))
    if not _grows(expr, _DEPTH) and not (expr.is_Mul and any(map(_is_free_power, expr.args))):
        return graph.apply("log", lower(expr))
    mantissa, exponent = _scaled(lower, expr, _DEPTH, of_log=True)
    return exponent if mantissa.equals(1) else graph.apply("log", mantissa) + exponent


def _unlet(expr: Any) -> Any:
    return expr.definition if isinstance(expr, Let) else expr


def _is_extreme(expr: sp.Expr) -> bool:
    return bool(expr.is_Float and expr and abs(sp.log(abs(expr))) > _EXTREME_LOG)


def _exponent_of(expr: sp.Expr) -> sp.Expr | None:
    """z, where the expression is exp(z) or a positive constant's power."""
    if isinstance(expr, sp.exp):
        return expr.exp
    return expr.exp * sp.log(expr.base) if expr.is_Pow and expr.base.is_Number and expr.base > 0 else None


def _is_free_power(expr: sp.Expr) -> bool:
    return expr.is_Pow and not expr.exp.is_number


@lru_cache(4096)
def _grows(expr: Any, depth: int) -> bool:
    """Whether it holds something that soon overflows or underflows."""
    expr = _unlet(expr)
    if not depth or expr.is_Atom or expr.is_number:
        return False
    if _exponent_of(expr) is not None or isinstance(expr, (sp.erfc, sp.cosh, sp.sinh, sp.gamma, *_GAMMAS)):
        return True
    if expr.is_Add and without_cancellation(expr) is not None:
        return expr.has(sp.erf, sp.erfc)
    if expr.is_Pow:
        return _grows(expr.base, depth - 1)
    return (expr.is_Add or expr.is_Mul) and any(_grows(arg, depth - 1) for arg in expr.args)


def _may_cancel(growing: list[sp.Expr]) -> bool:
    """Whether one of these factors can overflow while another makes up for it."""
    plain_sums = [f for f in map(_unlet, growing) if f.is_Add and without_cancellation(f) is None]
    divides = any(factor.is_Pow and factor.exp.is_negative for factor in growing)
    return len(growing) > 1 and (divides or len(growing) - len(plain_sums) > 1)


def _scaled(lower: Context, expr: Any, depth: int, of_log: bool = False) -> Scaled:
    graph, expr = lower.graph, _unlet(expr)
    if _is_extreme(expr):
        return Scaled(lower(sp.sign(expr)), lower(sp.log(abs(sp.Float(expr, 30)))))
    if expr.is_Mul and depth:
        factors = [_scaled(lower, factor, depth - 1, of_log) for factor in expr.args]
        return Scaled(graph.product(f.mantissa for f in factors), graph.total(f.exponent for f in factors))
    if of_log and _is_free_power(expr) and not _grows(expr, depth):
        return Scaled(*powers.signed_log_power(graph, lower(expr.base), lower(expr.exp)))
    if not _grows(expr, depth):
        return Scaled(lower(expr), graph.zero)
    if (exponent := _exponent_of(expr)) is not None:
        return Scaled(graph.one, lower(exponent))
    if isinstance(expr, _GAMMAS):
        return _scaled(lower, COMPOSITES[type(expr).__name__].definition(*expr.args), depth + 1)
    if expr.is_Pow:
        base, power = _scaled(lower, expr.base, depth - 1), lower(expr.exp)
        return Scaled(powers.power(graph, base.mantissa, power), power * base.exponent)
    if (closed := without_cancellation(expr)) is not None:
        function = _scaled(lower, closed[1], depth)
        return Scaled(lower(closed[0]) * function.mantissa, function.exponent)
    if expr.is_Add:
        return _scaled_add(lower, expr, depth)
    return _scaled_function(expr, lower(expr.args[0]))


def _scaled_add(lower: Context, expr: sp.Add, depth: int) -> Scaled:
    graph = lower.graph
    if (found := _as_expm1(expr)) is not None:
        # exp(z) − 1 keeps its digits near zero, and is exp(z)·(1 − exp(−z)) above.
        coefficient, z = map(lower, found)
        side = graph.select(graph.apply("less", 0, z), -1, 1)
        mantissa = coefficient * side * graph.apply("expm1", side * z)
        return Scaled(mantissa, graph.select(graph.apply("less", 0, z), z, 0))
    return _common_scale([_scaled(lower, term, depth - 1) for term in expr.args])


def _common_scale(terms: list[Scaled]) -> Scaled:
    graph = terms[0].exponent.graph
    exponents = sorted(dict.fromkeys(term.exponent for term in terms), key=lambda node: node.rank)
    if exponents[0].rank:
        exponents.insert(0, graph.constant(-math.ldexp(1, 1023)))  # Avoids −∞ − (−∞).
    # The sum is the same whatever is taken out, so that amount needs no derivative.
    largest = graph.apply("frozen", reduce(lambda a, b: graph.apply("max", a, b), exponents))
    return Scaled(graph.total(t.mantissa * graph.apply("exp", t.exponent - largest) for t in terms), largest)


def _scaled_function(expr: Any, z: Node) -> Scaled:
    graph = z.graph
    apply, positive = graph.apply, graph.apply("less", 0, z)
    if isinstance(expr, sp.erfc):
        # With t = erfcx|z|, erfc z is t·exp(−z²) above zero and 2 − t·exp(−z²) below.
        tail = apply("erfcx", graph.select(positive, z, -z))
        below = 2 - tail * apply("exp", -(z * z))
        return Scaled(graph.select(positive, tail, below), graph.select(positive, -(z * z), 0))
    if isinstance(expr, sp.gamma):
        large = apply("less", 20, z)
        return Scaled(graph.select(large, 1, apply("gamma", z)), graph.select(large, apply("loggamma", z), 0))
    half = graph.constant(0.5)
    cosh = _common_scale([Scaled(half, z), Scaled(half, -z)])
    return cosh if isinstance(expr, sp.cosh) else Scaled(apply("tanh", z) * cosh.mantissa, cosh.exponent)
