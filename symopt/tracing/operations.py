"""What each traced operation means in SymPy, by the name of its NumPy or scipy.special function."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy as sp

from ..functions import erfcx, sigmoid, softplus, voigt
from ..intermediates import let


def _whole(function: Any) -> Callable[..., Any]:
    """Unevaluated, because SymPy would expand the argument or spend long on comparing it."""
    return partial(function, evaluate=False)


def _normal_cdf(z: Any) -> sp.Expr:
    return sp.erfc(-z / sp.sqrt(2)) / 2


def _x_times(x: Any, logarithm: Any) -> sp.Expr:
    return sp.Piecewise((0, sp.Eq(x, 0)), (x * logarithm, True))


def _with_sign(size: Any, sign: Any) -> sp.Expr:
    return sp.Piecewise((-size, sign < 0), (size, True))


absolute = _whole(sp.Abs)

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: sp.floor(a / b),
    "remainder": _whole(sp.Mod),
    "fmod": lambda a, b: _with_sign(sp.Mod(absolute(a), absolute(b), evaluate=False), a),
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z**2,
    "sqrt": sp.sqrt,
    "cbrt": lambda z: _with_sign(absolute(z) ** sp.Rational(1, 3), z),
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "absolute": absolute,
    "fabs": absolute,
    "sign": _whole(sp.sign),
    "copysign": lambda a, b: _with_sign(absolute(a), b),
    "heaviside": lambda z, at_zero: sp.Piecewise((0, z < 0), (1, z > 0), (at_zero, True)),
    "floor": sp.floor,
    "ceil": sp.ceiling,
    "trunc": lambda z: _with_sign(sp.floor(absolute(z)), z),
    "maximum": _whole(sp.Max),
    "minimum": _whole(sp.Min),
    "fmax": _whole(sp.Max),
    "fmin": _whole(sp.Min),
    "imaginary_unit": lambda: sp.I,
    "real": _whole(sp.re),
    "imag": _whole(sp.im),
    "angle": _whole(sp.arg),
    "conjugate": _whole(sp.conjugate),
    "exp": sp.exp,
    "exp2": lambda z: 2**z,
    "exp10": lambda z: 10**z,
    "expm1": lambda z: sp.exp(z) - 1,
    "log": sp.log,
    "log2": lambda z: sp.log(z) / sp.log(2),
    "log10": lambda z: sp.log(z) / sp.log(10),
    "log1p": lambda z: sp.log(1 + z),
    "logaddexp": lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "sin": sp.sin,
    "cos": sp.cos,
    "tan": sp.tan,
    "sinc": lambda z: sp.sinc(sp.pi * z),
    "arcsin": sp.asin,
    "arccos": sp.acos,
    "arctan": sp.atan,
    "arctan2": _whole(sp.atan2),
    "sinh": sp.sinh,
    "cosh": sp.cosh,
    "tanh": sp.tanh,
    "arcsinh": sp.asinh,
    "arccosh": sp.acosh,
    "arctanh": sp.atanh,
    "deg2rad": lambda z: z * sp.pi / 180,
    "radians": lambda z: z * sp.pi / 180,
    "rad2deg": lambda z: z * 180 / sp.pi,
    "degrees": lambda z: z * 180 / sp.pi,
    "erf": sp.erf,
    "erfc": sp.erfc,
    "erfcx": erfcx,
    "erfi": sp.erfi,
    "erfinv": sp.erfinv,
    "erfcinv": sp.erfcinv,
    "wofz": lambda z: erfcx(-sp.I * z),
    "dawsn": lambda z: sp.im(erfcx(-sp.I * z), evaluate=False) * sp.sqrt(sp.pi) / 2,
    "voigt_profile": voigt,
    "ndtr": _normal_cdf,
    "log_ndtr": lambda z: sp.log(_normal_cdf(z)),
    "ndtri": lambda p: -sp.sqrt(2) * sp.erfcinv(2 * p),
    "expit": sigmoid,
    "log_expit": lambda z: -softplus(-z),
    "logit": lambda p: sp.log(p / (1 - p)),
    "exprel": lambda z: sp.Piecewise((1 + z / 2 + z**2 / 6, absolute(z) < 1e-5), ((sp.exp(z) - 1) / z, True)),
    "xlogy": lambda x, y: _x_times(x, sp.log(y)),
    "xlog1py": lambda x, y: _x_times(x, sp.log(1 + y)),
    "gamma": sp.gamma,
    "rgamma": lambda z: 1 / sp.gamma(z),
    "gammaln": sp.loggamma,
    "loggamma": sp.loggamma,
    "psi": lambda z: sp.polygamma(0, z),
    "beta": lambda a, b: sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b),
    "betaln": lambda a, b: sp.loggamma(a) + sp.loggamma(b) - sp.loggamma(a + b),
    "binom": _whole(sp.binomial),
    "gammainc": lambda s, z: sp.lowergamma(s, z, evaluate=False) / sp.gamma(s),
    "gammaincc": lambda s, z: sp.uppergamma(s, z, evaluate=False) / sp.gamma(s),
    "expi": sp.Ei,
    "exp1": lambda z: -sp.Ei(-z),
}
for _letter, _bessel in {"j": sp.besselj, "y": sp.bessely, "i": sp.besseli, "k": sp.besselk}.items():
    ARITHMETIC[f"{_letter}v"] = _whole(_bessel)
    ARITHMETIC[f"{_letter}0"], ARITHMETIC[f"{_letter}1"] = (partial(_whole(_bessel), n) for n in (0, 1))
ARITHMETIC.update(yn=ARITHMETIC["yv"], kn=ARITHMETIC["kv"])

COMPARISONS: dict[str, Callable[..., Any]] = {
    "less": sp.Lt,
    "less_equal": sp.Le,
    "greater": sp.Gt,
    "greater_equal": sp.Ge,
    "equal": sp.Eq,
    "not_equal": sp.Ne,
}

LOGIC: dict[str, Callable[..., Any]] = {
    "logical_and": sp.And,
    "logical_or": sp.Or,
    "logical_xor": sp.Xor,
    "logical_not": sp.Not,
    "bitwise_and": sp.And,
    "bitwise_or": sp.Or,
    "bitwise_xor": sp.Xor,
    "invert": sp.Not,
}

OPERATIONS = {*ARITHMETIC, *COMPARISONS, *LOGIC, "where"}


def apply(name: str, operands: list[Any]) -> Any:
    """An operation on numbers and conditions, which NumPy converts into each other as needed."""
    if name == "where":
        condition, chosen, other = operands
        return sp.Piecewise((as_number(chosen), _as_condition(condition)), (as_number(other), True))
    if name in LOGIC:
        return LOGIC[name](*map(_as_condition, operands))
    if name == "add" and not any(isinstance(operand, sp.Expr) for operand in operands):
        return sp.Or(*operands)
    numbers = list(map(as_number, operands))
    if name in COMPARISONS:  # SymPy would fold a Piecewise into the condition.
        return COMPARISONS[name](*(let(z) if z.has(sp.Piecewise) else z for z in numbers))
    return ARITHMETIC[name](*numbers)


def as_number(value: Any) -> sp.Expr:
    return value if isinstance(value, sp.Expr) else sp.Piecewise((1, value), (0, True))


def _as_condition(value: Any) -> Any:
    return sp.Ne(let(value), 0) if isinstance(value, sp.Expr) else value
