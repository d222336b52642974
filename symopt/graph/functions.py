"""The functions that a formula may use. Adding one is a row in one of these two tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy as sp

from ..errors import ModelError
from ..functions import erfcx, sigmoid, softplus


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


@dataclass(frozen=True)
class Function:
    """A function with compiled code of its own."""

    sympy: Any
    is_total: bool = False
    """Whether it is finite for all finite arguments."""
    slopes: Callable[..., tuple[Any, ...]] | None = None
    """Its partial derivatives, where SymPy has none or its own are unstable."""


FUNCTIONS: dict[str, Function] = {
    "abs": Function(sp.Abs, True),
    "sign": Function(sp.sign, True),
    "floor": Function(sp.floor, True),
    "ceil": Function(sp.ceiling, True),
    "mod": Function(sp.Mod, slopes=lambda a, b: (1, -sp.floor(a / b))),
    "max": Function(sp.Max, True),
    "min": Function(sp.Min, True),
    "sqrt": Function(sp.sqrt),
    "exp": Function(sp.exp),
    "expm1": Function(lambda z: sp.exp(z) - 1),
    "log": Function(sp.log),
    "log1p": Function(lambda z: sp.log(1 + z)),
    "sigmoid": Function(sigmoid, True),
    "softplus": Function(softplus, True),
    "sin": Function(sp.sin, True),
    "cos": Function(sp.cos, True),
    "tan": Function(sp.tan, True),
    "sinc": Function(sinc_derivative, True, lambda n, z: (None, sinc_derivative(n + 1, z))),
    "asin": Function(sp.asin),
    "acos": Function(sp.acos),
    "atan": Function(sp.atan, True),
    "atan2": Function(sp.atan2, True),
    "hypot": Function(lambda a, b: sp.sqrt(a**2 + b**2), True),
    "sinh": Function(sp.sinh),
    "cosh": Function(sp.cosh),
    "tanh": Function(sp.tanh, True),
    "asinh": Function(sp.asinh, True),
    "acosh": Function(sp.acosh),
    "atanh": Function(sp.atanh),
    "erf": Function(sp.erf, True),
    "erfc": Function(sp.erfc, True),
    "erfcx": Function(erfcx),
    "erfi": Function(sp.erfi),
    "erfinv": Function(sp.erfinv),
    "erfcinv": Function(sp.erfcinv),
    "erfcx_re": Function(erfcx_re, slopes=lambda a, b: (_erfcx_slope(a, b)[0], -_erfcx_slope(a, b)[1])),
    "erfcx_im": Function(erfcx_im, slopes=lambda a, b: _erfcx_slope(a, b)[::-1]),
    "gamma": Function(sp.gamma),
    "loggamma": Function(sp.loggamma),
    "polygamma": Function(sp.polygamma, slopes=lambda n, z: (None, sp.polygamma(n + 1, z))),
    "lowergamma": Function(sp.lowergamma, slopes=lambda s, z: (None, z ** (s - 1) * sp.exp(-z))),
    "uppergamma": Function(sp.uppergamma, slopes=lambda s, z: (None, -(z ** (s - 1)) * sp.exp(-z))),
    "besselj": Function(sp.besselj),
    "bessely": Function(sp.bessely),
    "besseli": Function(sp.besseli),
    "besselk": Function(sp.besselk),
    "airyai": Function(sp.airyai),
    "airybi": Function(sp.airybi),
    "airyaiprime": Function(sp.airyaiprime),
    "airybiprime": Function(sp.airybiprime),
    "lambertw": Function(sp.LambertW, slopes=lambda z: (sp.exp(-sp.LambertW(z)) / (1 + sp.LambertW(z)),)),
    "ei": Function(sp.Ei),
    "si": Function(sp.Si, True),
    "ci": Function(sp.Ci),
}

NAME_OF = {function.sympy: name for name, function in FUNCTIONS.items()}


def _side(z: sp.Expr) -> sp.Expr:
    return sp.Piecewise((-1, z < 0), (1, True))


def _spherical(bessel: Any, n: sp.Expr, z: sp.Expr) -> sp.Expr:
    size = sp.Abs(z, evaluate=False)
    return _side(z) ** n * sp.sqrt(sp.pi / (2 * size)) * bessel(n + sp.S.Half, size)


def _spherical_j(n: sp.Expr, z: sp.Expr) -> sp.Expr:
    series = (2 * z) ** n * sp.gamma(n + 1) / sp.gamma(2 * n + 2) * (1 - z**2 / (4 * n + 6))
    return sp.Piecewise((series, z**2 < 1e-8), (_spherical(sp.besselj, n, z), True))


# Functions written in terms of the others, by the name of SymPy's class.
REWRITES: dict[str, Callable[..., Any]] = {
    "cot": lambda z: 1 / sp.tan(z, evaluate=False),
    "sec": lambda z: 1 / sp.cos(z),
    "csc": lambda z: 1 / sp.sin(z),
    "coth": lambda z: 1 / sp.tanh(z),
    "sech": lambda z: 1 / sp.cosh(z),
    "csch": lambda z: 1 / sp.sinh(z),
    "acot": lambda z: sp.atan2(_side(z), _side(z) * z, evaluate=False),
    "asec": lambda z: sp.acos(1 / z),
    "acsc": lambda z: sp.asin(1 / z),
    "acoth": lambda z: sp.atanh(1 / z),
    "asech": lambda z: sp.acosh(1 / z),
    "acsch": lambda z: sp.asinh(1 / z),
    "sinc": lambda z: sinc_derivative(0, z),
    "frac": lambda z: z - sp.floor(z),
    "Rem": lambda a, b: _side(a) * sp.Mod(_side(a) * a, abs(b), evaluate=False),
    "Heaviside": lambda z, at_zero=sp.S.Half: sp.Piecewise((0, z < 0), (1, z > 0), (at_zero, True)),
    "KroneckerDelta": lambda a, b: sp.Piecewise((1, sp.Eq(a, b)), (0, True)),
    "erf2": lambda a, b: sp.erf(b) - sp.erf(a),
    "factorial": lambda z: sp.gamma(z + 1),
    "binomial": lambda n, k: sp.gamma(n + 1) / (sp.gamma(k + 1) * sp.gamma(n - k + 1)),
    "beta": lambda a, b=None: sp.gamma(a) * sp.gamma(b or a) / sp.gamma(a + (b or a)),
    "RisingFactorial": lambda z, k: sp.gamma(z + k) / sp.gamma(z),
    "FallingFactorial": lambda z, k: sp.gamma(z + 1) / sp.gamma(z - k + 1),
    "digamma": lambda z: sp.polygamma(0, z),
    "trigamma": lambda z: sp.polygamma(1, z),
    "jn": _spherical_j,
    "yn": lambda n, z: _side(z) * _spherical(sp.bessely, n, z),
    "expm1": lambda z: sp.exp(z) - 1,
    "log1p": lambda z: sp.log(1 + z),
    "exp2": lambda z: 2**z,
    "log2": lambda z: sp.log(z) / sp.log(2),
    "log10": lambda z: sp.log(z) / sp.log(10),
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "logaddexp": lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "UnevaluatedExpr": lambda z: z,
}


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
