"""The functions that a formula may use, one record each: `FUNCTIONS` and `COMPOSITES`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sympy as sp

from ..errors import ModelError
from ..expressions.functions import erfcx, sigmoid, softplus
from . import powers, scaled_functions
from .nodes import Node, Operation, Times


class sinc_derivative(sp.Function):
    """The n-th derivative of sin(z)/z. SymPy's own formula for it is 0/0 at zero."""


class erfcx_re(sp.Function):
    """The real part of erfcx(a + ib)."""


class erfcx_im(sp.Function):
    """The imaginary part of erfcx(a + ib)."""


def _erfcx_slope(a: Any, b: Any) -> tuple[sp.Expr, sp.Expr]:
    """The real and imaginary parts of erfcx′(z) = 2z·erfcx(z) − 2/√π."""
    re, im = erfcx_re(a, b), erfcx_im(a, b)
    return 2 * (a * re - b * im) - 2 / sp.sqrt(sp.pi), 2 * (a * im + b * re)


class NumPyCall(sp.Function):
    """A function of NumPy or scipy.special, inside a NumPy form."""


@cache
def call(name: str) -> Any:
    return type(name, (NumPyCall,), {})


type NumPyForm = str | Callable[..., Any]
"""A name, such as "np.exp" or "special.airy[0]", or a formula that holds `call`s of such names."""


@dataclass(frozen=True)
class Function(Operation):
    """A function with a SIMD routine of its own. `curve_fit` traces it if `numpy` names a ufunc."""

    sympy: Any
    numpy: NumPyForm | None = None
    """None if only the lowering makes it, so that no formula holds it."""
    c: str | None = None
    """Its name in C's math.h. Without a SIMD routine, that is called lane by lane."""
    slopes: Callable[..., tuple[Any, ...]] | None = None
    """Its partial derivatives, where SymPy has none or its own are unstable."""
    jumps: bool = False
    """Whether one rounding error in an argument can cross a jump."""


@dataclass(frozen=True)
class Composite:
    """A function that is compiled through its definition in the others."""

    definition: Callable[..., Any]
    numpy: NumPyForm | None = None  # By default, NumPy evaluates the definition too.
    jumps: bool = False


def _of_extreme(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    """At a tie each side gets half, as in SymPy."""
    graph, own, other = node.graph, args[k], args[1 - k]
    wins = graph.apply("less", *((other, own) if node.op == "max" else (own, other)))
    return graph.select(wins, 1, graph.select(graph.apply("equal", *args), 0.5, 0))


def _of_root(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    return powers.level_at_a_kink(args[0], 0.5 * node.graph.reciprocal(node))


def _of_hypot(node: Node, args: tuple[Node, ...], k: int, times: Times) -> Node:
    return times(args[k], node.graph.reciprocal(node))


def _upper_gamma(s: sp.Expr, z: sp.Expr) -> sp.Expr:
    regularised = call("special.gammaincc")(s, z) * sp.gamma(s)
    return sp.Piecewise((regularised, s > 0), (sp.exp(-z) * call("special.hyperu")(1 - s, 1 - s, z), True))


def _lambert_w(z: sp.Expr) -> sp.Expr:
    return sp.Piecewise((sp.re(call("special.lambertw")(z), evaluate=False), z >= -math.exp(-1)))


_total = partial(Function, is_total=True)
_step = partial(Function, is_total=True, is_flat=True, jumps=True)


FUNCTIONS: dict[str, Function] = {
    "abs": _total(sp.Abs, "np.absolute", "fabs", passes_infinity=True),
    "sign": _step(sp.sign, "np.sign"),
    "floor": _step(sp.floor, "np.floor", "floor"),
    "ceil": _step(sp.ceiling, "np.ceil", "ceil"),
    "mod": Function(sp.Mod, "np.remainder", slopes=lambda a, b: (1, -sp.floor(a / b)), jumps=True),
    "max": _total(sp.Max, "np.maximum", partial=_of_extreme),
    "min": _total(sp.Min, "np.minimum", partial=_of_extreme),
    "sqrt": Function(sp.sqrt, "np.sqrt", "sqrt", partial=_of_root, passes_infinity=True),
    "exp": Function(sp.exp, "np.exp", "exp"),
    "expm1": Function(lambda z: sp.exp(z) - 1, "np.expm1", "expm1"),
    "log": Function(sp.log, "np.log", "log", passes_infinity=True),
    "log1p": Function(lambda z: sp.log(1 + z), "np.log1p", "log1p", passes_infinity=True),
    "sigmoid": _total(sigmoid, lambda z: sp.exp(-softplus(-z))),
    "softplus": _total(softplus, lambda z: call("np.logaddexp")(0, z)),
    "sin": _total(sp.sin, "np.sin", "sin", passes_infinity=True),
    "cos": _total(sp.cos, "np.cos", "cos", passes_infinity=True),
    "tan": _total(sp.tan, "np.tan", "tan"),
    "sinc": _total(sinc_derivative, slopes=lambda n, z: (None, sinc_derivative(n + 1, z))),
    "asin": Function(sp.asin, "np.arcsin", "asin"),
    "acos": Function(sp.acos, "np.arccos", "acos"),
    "atan": _total(sp.atan, "np.arctan", "atan"),
    "atan2": _total(sp.atan2, "np.arctan2", "atan2"),
    "hypot": _total(
        lambda a, b: sp.sqrt(a**2 + b**2), "np.hypot", "hypot", partial=_of_hypot, passes_infinity=True
    ),
    "sinh": Function(sp.sinh, "np.sinh", "sinh", passes_infinity=True),
    "cosh": Function(sp.cosh, "np.cosh", "cosh", passes_infinity=True),
    "tanh": _total(sp.tanh, "np.tanh", "tanh"),
    "asinh": _total(sp.asinh, "np.arcsinh", "asinh"),
    "acosh": Function(sp.acosh, "np.arccosh", "acosh"),
    "atanh": Function(sp.atanh, "np.arctanh", "atanh"),
    "erf": _total(sp.erf, "special.erf", "erf"),
    "erfc": _total(sp.erfc, "special.erfc", "erfc"),
    "erfcx": Function(erfcx, "special.erfcx"),
    "erfi": Function(sp.erfi, "special.erfi"),
    "erfinv": Function(sp.erfinv, "special.erfinv"),
    "erfcinv": Function(sp.erfcinv, "special.erfcinv"),
    "erfcx_re": Function(erfcx_re, slopes=lambda a, b: (_erfcx_slope(a, b)[0], -_erfcx_slope(a, b)[1])),
    "erfcx_im": Function(erfcx_im, slopes=lambda a, b: _erfcx_slope(a, b)[::-1]),
    "gamma": Function(sp.gamma, "special.gamma", "tgamma"),
    "loggamma": Function(sp.loggamma, "special.loggamma"),
    "polygamma": Function(
        sp.polygamma, call("special.polygamma"), slopes=lambda n, z: (None, sp.polygamma(n + 1, z))
    ),
    "lowergamma": Function(
        sp.lowergamma,
        lambda s, z: call("special.gammainc")(s, z) * sp.gamma(s),
        slopes=lambda s, z: (None, z ** (s - 1) * sp.exp(-z)),
        partial=scaled_functions.incomplete_gamma_slope,
    ),
    "uppergamma": Function(
        sp.uppergamma,
        _upper_gamma,
        slopes=lambda s, z: (None, -(z ** (s - 1)) * sp.exp(-z)),
        partial=scaled_functions.incomplete_gamma_slope,
    ),
    "expint": Function(
        sp.expint,
        lambda n, z: z ** (n - 1) * _upper_gamma(1 - n, z),
        slopes=lambda n, z: (None, -sp.expint(n - 1, z, evaluate=False)),
    ),
    "besselj": Function(sp.besselj, "special.jv"),
    "bessely": Function(sp.bessely, "special.yv"),
    "besseli": Function(sp.besseli, "special.iv"),
    "besselk": Function(sp.besselk, "special.kv"),
    "airyai": Function(sp.airyai, "special.airy[0]"),
    "airyaiprime": Function(sp.airyaiprime, "special.airy[1]"),
    "airybi": Function(sp.airybi, "special.airy[2]"),
    "airybiprime": Function(sp.airybiprime, "special.airy[3]"),
    "lambertw": Function(
        sp.LambertW, _lambert_w, slopes=lambda z: (sp.exp(-sp.LambertW(z)) / (1 + sp.LambertW(z)),)
    ),
    "ei": Function(sp.Ei, "special.expi"),
    "si": _total(sp.Si, "special.sici[0]"),
    "ci": Function(sp.Ci, lambda z: sp.Piecewise((call("special.sici[1]")(z), z >= 0))),
}

HAVE_ORDERS = ("lowergamma", "uppergamma", "expint", "besseli", "besselk")
NAME_OF = {function.sympy: name for name, function in FUNCTIONS.items()}


def _side(z: sp.Expr) -> sp.Expr:
    return sp.Piecewise((-1, z < 0), (1, True))


def _spherical(bessel: Any, n: sp.Expr, z: sp.Expr) -> sp.Expr:
    size = sp.Abs(z, evaluate=False)
    return _side(z) ** n * sp.sqrt(sp.pi / (2 * size)) * bessel(n + sp.S.Half, size)


def _spherical_j(n: sp.Expr, z: sp.Expr) -> sp.Expr:
    series = (2 * z) ** n * sp.gamma(n + 1) / sp.gamma(2 * n + 2) * (1 - z**2 / (4 * n + 6))
    return sp.Piecewise((series, z**2 < 1e-8), (_spherical(sp.besselj, n, z), True))


COMPOSITES: dict[str, Composite] = {
    "cot": Composite(lambda z: 1 / sp.tan(z, evaluate=False)),
    "sec": Composite(lambda z: 1 / sp.cos(z)),
    "csc": Composite(lambda z: 1 / sp.sin(z)),
    "coth": Composite(lambda z: 1 / sp.tanh(z)),
    "sech": Composite(lambda z: 1 / sp.cosh(z)),
    "csch": Composite(lambda z: 1 / sp.sinh(z)),
    "acot": Composite(lambda z: sp.atan2(_side(z), _side(z) * z, evaluate=False)),
    "asec": Composite(lambda z: sp.acos(1 / z)),
    "acsc": Composite(lambda z: sp.asin(1 / z)),
    "acoth": Composite(lambda z: sp.atanh(1 / z)),
    "asech": Composite(lambda z: sp.acosh(1 / z)),
    "acsch": Composite(lambda z: sp.asinh(1 / z)),
    "sinc": Composite(lambda z: sinc_derivative(0, z), lambda z: call("np.sinc")(z / sp.pi)),
    "frac": Composite(lambda z: z - sp.floor(z), jumps=True),
    "Rem": Composite(lambda a, b: _side(a) * sp.Mod(_side(a) * a, abs(b), evaluate=False)),
    "Heaviside": Composite(
        lambda z, at_zero=sp.S.Half: sp.Piecewise((0, z < 0), (1, z > 0), (at_zero, True)),
        "np.heaviside",
        jumps=True,
    ),
    "KroneckerDelta": Composite(lambda a, b: sp.Piecewise((1, sp.Eq(a, b)), (0, True))),
    "erf2": Composite(lambda a, b: sp.erf(b) - sp.erf(a)),
    "factorial": Composite(lambda z: sp.gamma(z + 1)),
    "binomial": Composite(
        lambda n, k: sp.gamma(n + 1) / (sp.gamma(k + 1) * sp.gamma(n - k + 1)), "special.binom"
    ),
    "beta": Composite(
        lambda a, b=None: sp.gamma(a) * sp.gamma(b or a) / sp.gamma(a + (b or a)), "special.beta"
    ),
    "RisingFactorial": Composite(lambda z, k: sp.gamma(z + k) / sp.gamma(z)),
    "FallingFactorial": Composite(lambda z, k: sp.gamma(z + 1) / sp.gamma(z - k + 1)),
    "digamma": Composite(lambda z: sp.polygamma(0, z)),
    "trigamma": Composite(lambda z: sp.polygamma(1, z)),
    "jn": Composite(_spherical_j),
    "yn": Composite(lambda n, z: _side(z) * _spherical(sp.bessely, n, z)),
    "exp2": Composite(lambda z: 2**z, "np.exp2"),
    "log2": Composite(lambda z: sp.log(z) / sp.log(2), "np.log2"),
    "log10": Composite(lambda z: sp.log(z) / sp.log(10), "np.log10"),
    "logaddexp": Composite(lambda a, b: sp.log(sp.exp(a) + sp.exp(b)), "np.logaddexp"),
    "UnevaluatedExpr": Composite(lambda z: z),
    **{name: Composite(FUNCTIONS[name].sympy, FUNCTIONS[name].numpy) for name in ("expm1", "log1p", "hypot")},
}
"""By the name of SymPy's class, since some are in modules that are slow to import."""


def record_of(expr: Any) -> Function | Composite | None:
    """Of the function that an expression applies, if it is supported."""
    kind = type(expr)
    if kind in NAME_OF:
        return None if kind in (sp.LambertW, sp.log) and len(expr.args) > 1 else FUNCTIONS[NAME_OF[kind]]
    return COMPOSITES.get(kind.__name__) if (kind.__module__ or "").startswith("sympy.") else None


@cache
def arguments(count: int) -> tuple[sp.Dummy, ...]:
    return tuple(sp.Dummy(f"z{k}", real=True) for k in range(count))


@cache
def slope_rule(name: str, count: int, k: int) -> sp.Expr:
    """A function's derivative in its k-th argument, written in `arguments(count)`."""
    function, args = FUNCTIONS[name], arguments(count)
    slope = function.slopes(*args)[k] if function.slopes else function.sympy(*args).diff(args[k])
    if slope is None or sp.S(slope).has(sp.Derivative):
        raise ModelError(
            f"{name} has no known derivative in argument {k + 1}, so that argument cannot hold a parameter."
        )
    return sp.S(slope)
