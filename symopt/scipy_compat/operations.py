"""What each traced operation means in SymPy, by the name of its NumPy or scipy.special function."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sympy as sp

from ..expressions.functions import erfcx, sigmoid, softplus, voigt
from ..expressions.intermediates import let
from ..graph.function_table import COMPOSITES, FUNCTIONS, Composite, Function
from ..graph.numpy_lowering import callee_of


def _whole(function: Any) -> Callable[..., Any]:
    """Unevaluated, because SymPy would expand the argument or spend long on comparing it."""
    return partial(function, evaluate=False)


def _normal_cdf(z: Any) -> sp.Expr:
    return sp.erfc(-z / sp.sqrt(2)) / 2


def _x_times(x: Any, logarithm: Any) -> sp.Expr:
    return sp.Piecewise((0, sp.Eq(x, 0)), (x * logarithm, True))


def _with_sign(size: Any, sign: Any) -> sp.Expr:
    return sp.Piecewise((-size, sign < 0), (size, True))


def _from_records() -> Iterator[tuple[str, Callable[..., Any]]]:
    """The functions whose NumPy form is a ufunc."""
    records: list[Function | Composite] = [*FUNCTIONS.values(), *COMPOSITES.values()]
    for record in records:
        function = record.sympy if isinstance(record, Function) else record.definition
        if isinstance(record.numpy, str) and (callee := callee_of(record.numpy)).part is None:
            yield callee.name, _whole(function) if function in _SLOW_TO_EVALUATE else function


_BESSELS = {"j": sp.besselj, "y": sp.bessely, "i": sp.besseli, "k": sp.besselk}
_SLOW_TO_EVALUATE = {sp.Abs, sp.sign, sp.Mod, sp.Max, sp.Min, sp.atan2, *_BESSELS.values()}
absolute = _whole(sp.Abs)

ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict(_from_records()),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: sp.floor(a / b),
    "fmod": lambda a, b: _with_sign(sp.Mod(absolute(a), absolute(b), evaluate=False), a),
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z**2,
    "cbrt": lambda z: _with_sign(absolute(z) ** sp.Rational(1, 3), z),
    "fabs": absolute,
    "copysign": lambda a, b: _with_sign(absolute(a), b),
    "trunc": lambda z: _with_sign(sp.floor(absolute(z)), z),
    "fmax": _whole(sp.Max),
    "fmin": _whole(sp.Min),
    "imaginary_unit": lambda: sp.I,
    "real": _whole(sp.re),
    "imag": _whole(sp.im),
    "angle": _whole(sp.arg),
    "conjugate": _whole(sp.conjugate),
    "exp10": lambda z: 10**z,
    "sinc": lambda z: sp.sinc(sp.pi * z),
    "deg2rad": lambda z: z * sp.pi / 180,
    "radians": lambda z: z * sp.pi / 180,
    "rad2deg": lambda z: z * 180 / sp.pi,
    "degrees": lambda z: z * 180 / sp.pi,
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
    "rgamma": lambda z: 1 / sp.gamma(z),
    "gammaln": sp.loggamma,
    "psi": lambda z: sp.polygamma(0, z),
    "betaln": lambda a, b: sp.loggamma(a) + sp.loggamma(b) - sp.loggamma(a + b),
    "binom": _whole(sp.binomial),
    "gammainc": lambda s, z: sp.lowergamma(s, z, evaluate=False) / sp.gamma(s),
    "gammaincc": lambda s, z: sp.uppergamma(s, z, evaluate=False) / sp.gamma(s),
    "exp1": lambda z: -sp.Ei(-z),
}
for _letter, _bessel in _BESSELS.items():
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
