"""Complex expressions, lowered to a node for each part."""

import math
from functools import reduce
from typing import Any, NamedTuple

import sympy as sp

from ..errors import ModelError
from ..expressions.functions import erfcx
from ..expressions.intermediates import Let
from . import limits, powers
from .context import Context
from .function_table import COMPOSITES
from .monomials import whole_power
from .nodes import Node
from .stable import without_cancellation

_LARGEST_SPLIT = 40
"""Operations in a product whose parts are written out. Their size may be exponential in this."""


class Pair(NamedTuple):
    re: Node
    im: Node

    def times(self, other: Pair) -> Pair:
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def inverse(self) -> Pair:
        square = self.re * self.re + self.im * self.im
        return Pair(self.re / square, -self.im / square)

    def modulus(self) -> Node:
        return self.re.graph.apply("hypot", self.re, self.im)

    def angle(self) -> Node:
        return self.re.graph.apply("atan2", self.im, self.re)


def real_valued(lower: Context, expr: Any) -> Node:
    graph, z = lower.graph, pair(lower, expr.args[0])
    if isinstance(expr, sp.re | sp.im):
        return z.re if isinstance(expr, sp.re) else z.im
    if not z.im.equals(0):
        return z.modulus() if isinstance(expr, sp.Abs) else z.angle()
    if isinstance(expr, sp.Abs):
        return graph.absolute(z.re)
    return graph.select(graph.apply("less", z.re, 0), math.pi, 0)


def pair(lower: Context, expr: Any) -> Pair:
    if not lower.is_complex(expr):
        return Pair(lower(expr), lower.graph.zero)
    if expr not in lower.pairs:
        lower.pairs[expr] = _lower(lower, expr)
    return lower.pairs[expr]


def _lower(lower: Context, expr: Any) -> Pair:
    graph = lower.graph
    if isinstance(expr, Let):
        return pair(lower, expr.definition)
    if isinstance(expr, sp.Symbol):
        return Pair(*(graph.read(lower.variables.sources[expr], part) for part in (0, 1)))
    if expr.is_number:
        return Pair(*map(lower, expr.evalf(25).as_real_imag()))
    if expr.is_Add:
        terms = [pair(lower, term) for term in expr.args]
        return Pair(graph.total(term.re for term in terms), graph.total(term.im for term in terms))
    if expr.is_Mul and (parts := _with_limit(lower, expr)):
        return Pair(*map(lower, parts))
    if expr.is_Mul:
        factors = [pair(lower, factor) for factor in _with_erfcx(expr.args)]
        return reduce(Pair.times, sorted(factors, key=lambda z: max(z.re.rank, z.im.rank)))
    if expr.is_Pow:
        return _power(lower, expr)
    if isinstance(expr, sp.Piecewise):
        branches = [(pair(lower, value), condition) for value, condition in expr.args]
        return Pair(*(lower.piecewise([(z[part], when) for z, when in branches]) for part in (0, 1)))
    if isinstance(expr, sp.Sum):
        return Pair(*(lower(sp.Sum(f(expr.function, evaluate=False), *expr.limits)) for f in (sp.re, sp.im)))
    return _function(lower, expr)


def _with_limit(lower: Context, expr: sp.Mul) -> list[sp.Expr] | None:
    """Its parts as real formulas, if one of them needs a series at the zero of a real denominator."""
    real, rest = sp.sift(expr.args, lambda factor: not lower.is_complex(factor), binary=True)
    if not any(whole_power(f)[1] < 0 for f in real) or not any(factor.is_Add for factor in rest):
        return None
    if sp.count_ops(rest) > _LARGEST_SPLIT or (split := _split(lower, sp.Mul(*rest))) is None:
        return None
    parts = [sp.Mul(*real, part) for part in split]
    return parts if any(map(limits.has_limit, parts)) else None


def _split(lower: Context, expr: Any) -> tuple[sp.Expr, sp.Expr] | None:
    """The real and the imaginary part of sums and products of exponentials."""
    if not lower.is_complex(expr):
        return expr, sp.S.Zero
    if expr.is_number:
        return expr.as_real_imag()
    if not (expr.is_Add or expr.is_Mul or isinstance(expr, sp.exp)):
        return None
    parts = [part for arg in expr.args if (part := _split(lower, arg))]
    if len(parts) < len(expr.args):
        return None
    if expr.is_Add:
        return sp.Add(*(re for re, _ in parts)), sp.Add(*(im for _, im in parts))
    if expr.is_Mul:
        return reduce(lambda z, w: Pair(*z).times(Pair(*w)), parts)
    ((growth, angle),) = parts
    return sp.exp(growth) * sp.cos(angle), sp.exp(growth) * sp.sin(angle)


def _with_erfcx(factors: tuple[Any, ...]) -> list[Any]:
    """Factors with exp(u)·erfc(z) as exp(u − z²)·erfcx(z), which is finite in a Voigt profile's wings."""
    exponentials = [factor for factor in factors if isinstance(factor, sp.exp)]
    for factor in factors if exponentials else ():
        scale, function = without_cancellation(factor) or (sp.S.One, factor)
        if isinstance(function, sp.erfc):
            z = function.args[0]
            exponent = sp.expand(sp.Add(*(e.exp for e in exponentials)) - z**2)
            others = [other for other in factors if other != factor and other not in exponentials]
            return [*others, scale, sp.exp(exponent), erfcx(z)]
    return list(factors)


def _polar(size: Node, angle: Node) -> Pair:
    return Pair(size * size.graph.apply("cos", angle), size * size.graph.apply("sin", angle))


def _power(lower: Context, expr: sp.Pow) -> Pair:
    if lower.is_complex(expr.exp):
        return pair(lower, sp.exp(expr.exp * sp.log(expr.base, evaluate=False), evaluate=False))
    z, exponent = pair(lower, expr.base), lower(expr.exp)
    if expr.exp.is_Integer and 0 < abs(expr.exp) <= 16:
        return reduce(Pair.times, [z if expr.exp > 0 else z.inverse()] * abs(int(expr.exp)))
    return _polar(powers.power(lower.graph, z.modulus(), exponent), exponent * z.angle())


def _function(lower: Context, expr: Any) -> Pair:
    name, apply = type(expr).__name__, lower.graph.apply
    if name in ("cot", "sec", "csc", "coth", "sech", "csch"):
        return pair(lower, COMPOSITES[name].definition(*expr.args))
    if name in ("erf", "erfc"):
        complement = sp.exp(-(expr.args[0] ** 2)) * erfcx(expr.args[0])
        return pair(lower, complement if name == "erfc" else 1 - complement)
    if name not in ("exp", "log", "conjugate", "erfcx", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
        raise ModelError(f"symopt cannot compile {name} of a complex argument, in {expr}.")
    z = a, b = pair(lower, expr.args[0])
    if name == "exp":
        return _polar(apply("exp", a), b)
    if name == "log":
        return Pair(apply("log", z.modulus()), z.angle())
    if name == "conjugate":
        return Pair(a, -b)
    if name == "erfcx":
        return Pair(apply("erfcx_re", a, b), apply("erfcx_im", a, b))
    if name.endswith("h"):
        return _hyperbolic(name, z)
    # cos z = cosh iz, sin z = −i sinh iz and tan z = −i tanh iz.
    turned = _hyperbolic(name + "h", Pair(-b, a))
    return turned if name == "cos" else Pair(turned.im, -turned.re)


def _hyperbolic(name: str, z: Pair) -> Pair:
    graph = z.re.graph
    if name == "tanh":  # By the addition formula, which cannot overflow.
        s, t = graph.apply("tanh", z.re), graph.apply("tan", z.im)
        return Pair(s, t).times(Pair(graph.one, s * t).inverse())
    same, other = (graph.apply(f, z.re) for f in (name, "sinh" if name == "cosh" else "cosh"))
    return Pair(same * graph.apply("cos", z.im), other * graph.apply("sin", z.im))
