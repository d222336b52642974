"""Sums, products, powers and logs, lowered so that they are finite and accurate however they are spelled.

The main tool is to hold a value as mantissa·exp(exponent), and to let exponents cancel before any is
raised. That turns a logistic, a log of a sum of exponentials and exp·erfc into their stable forms.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import mpmath
import sympy as sp

from ..expressions.functions import logit_of, sigmoid, softplus
from ..expressions.intermediates import Let, subexpressions
from . import gratings, limits, powers
from . import scaled_functions as scaled
from .context import Context
from .function_table import erfcx_im, erfcx_re, sinc_derivative
from .monomials import whole_power
from .nodes import Node
from .scaled_functions import Scaled

INTERNAL = (sinc_derivative, erfcx_re, erfcx_im)
_DEPTH = 7
"""How far below a product or a log to look for exponentials."""
_EXTREME_BITS = 144
"""A constant beyond 2**±this is taken for one that SymPy pulled out of an exponent or a power."""
_DOUBLE_BITS = 1000
_HIGH_POWER = 32

GAMMA_RATIOS: dict[Any, Any] = {
    sp.binomial: scaled.binomial,
    sp.beta: scaled.beta,
    sp.rf: scaled.rising,
    sp.ff: scaled.falling,
}
_OFFSET_BY_POWERS: dict[Any, Any] = {
    **GAMMA_RATIOS,
    sp.gamma: scaled.gamma,
    sp.factorial: lambda z: scaled.gamma(z + 1),
    sp.uppergamma: scaled.uppergamma,
    sp.lowergamma: scaled.lowergamma,
    sp.besseli: scaled.besseli,
    sp.besselk: scaled.besselk,
}
"""Beside these, a power such as xⁿ may overflow too."""
_SCALED_FORMS: dict[Any, Any] = {
    **_OFFSET_BY_POWERS,
    sp.expint: scaled.expint,
    sp.erfc: scaled.erfc,
    sp.cosh: scaled.cosh,
    sp.sinh: scaled.sinh,
}


def arithmetic(lower: Context, expr: Any) -> Node:
    """A sum, a product or a power, with a series wherever it needs one."""
    expr = gratings.in_first_period(lower, expr) if expr.is_Mul else expr
    if (parts := limits.with_series(expr)) is None:
        return _as_written(lower, expr)
    return _product(lower, parts) if expr.is_Mul else lower.graph.total(map(lower, parts))


def _as_written(lower: Context, expr: Any) -> Node:
    if expr.is_Add:
        return _add(lower, expr)
    if (logit := logit_of(expr)) is not None:
        return lower(sigmoid(logit))
    if expr.is_Pow and (_bits(expr.base) > _DOUBLE_BITS or _as_gamma(expr)[1] < 0):
        return _scaled_as_written(lower, expr, _DEPTH, False).value
    if expr.is_Pow:
        return powers.power(lower.graph, _base(lower, expr), lower(expr.exp))
    return _product(lower, expr.args)


def _base(lower: Context, power: sp.Pow) -> Node:
    """A root's 1 − x/c is divided truly: at x = c, one rounding error would make its slope huge, or NaN."""
    base = _unlet(power.base)
    is_clipped = isinstance(base, sp.Max | sp.Abs)
    if power.exp.is_Integer or not any(map(_is_edge, base.args if is_clipped else [base])):
        return lower(power.base)
    if isinstance(base, sp.Abs):
        return lower.graph.absolute(lower.exact(base.args[0]))
    return reduce(partial(lower.graph.apply, "max"), map(lower.exact, base.args if is_clipped else [base]))


def _is_edge(expr: Any) -> bool:
    constant, rest = _unlet(expr).as_coeff_Add()
    coefficient, ratio = rest.as_coeff_Mul()
    factors = sp.Mul.make_args(_unlet(ratio))
    is_plain = all(whole_power(factor)[0].is_Symbol for factor in factors)
    return (
        is_plain
        and constant.is_negative != coefficient.is_negative
        and constant != 0
        and any(map(_is_divisor, factors))
    )


def near_zero(lower: Context, expr: limits.NearZero) -> Node:
    found = _as_written(lower, expr.args[0])
    for series, holds in _cases(lower, expr):
        found = lower(series) if holds is None else lower.graph.select(holds, lower(series), found)
    return found


def _cases(lower: Context, expr: limits.NearZero) -> Iterator[tuple[sp.Expr, Node | None]]:
    """Each series and its condition, if it has one. The later ones take precedence."""
    graph = lower.graph
    for series, *reaches in reversed(expr.args[1:]):
        tests = [graph.apply("less", graph.apply("abs", lower(z)), float(reach)) for z, reach in reaches]
        yield series, reduce(partial(graph.apply, "and"), tests) if tests else None


def _add(lower: Context, expr: sp.Add) -> Node:
    if (found := _as_expm1(expr)) is not None:
        coefficient, z = map(lower, found)
        return coefficient * lower.graph.apply("expm1", z)
    if (closed := without_cancellation(expr)) is not None:
        return lower(closed[0]) * lower(closed[1])
    terms, differences = list(expr.args), []
    for weight, logs in limits.logs_by_weight(terms, sp.loggamma).items():
        for pair, arguments in _gamma_pairs(lower, [log for log in logs if log[0] in terms]):
            differences.append(lower(weight) * scaled.loggamma_difference(*arguments))
            terms = [term for term in terms if term not in pair]
    return lower.graph.total([*map(lower, terms), *differences])


def _gamma_pairs(
    lower: Context, gammas: Sequence[tuple[Any, int, Any]]
) -> Iterator[tuple[set[Any], tuple[Node, Node, Node]]]:
    """Gamma functions above and below whose arguments share a term, with those arguments and their gap.

    Each is given as itself, its side and its argument. Those that share a parameter pair up first.
    """
    sides = [[(own, w) for own, side, z in gammas if side == s for w in (z, _unlet(z))] for s in (1, -1)]
    candidates = []
    for (above, top), (below, bottom) in itertools.product(*sides):
        if shared := [t for t in sp.Add.make_args(top) if t in sp.Add.make_args(bottom) and not t.is_number]:
            candidates.append((sum(lower(term).active for term in shared), {above, below}, top, bottom))
    used = set[Any]()
    for _, pair, top, bottom in sorted(candidates, key=lambda candidate: -candidate[0]):
        if used.isdisjoint(pair):
            used |= pair
            yield pair, (lower(top), lower(bottom), lower(top - bottom))


def _as_gamma(expr: Any) -> tuple[Any, int]:
    """z and n, if the expression is Γ(z)**n. Otherwise n is 0."""
    base, exponent = whole_power(_unlet(expr))
    if not isinstance(base := _unlet(base), sp.gamma | sp.factorial) or base.is_number:
        return None, 0
    return base.args[0] + int(isinstance(base, sp.factorial)), exponent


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


def _product(lower: Context, factors: tuple[Any, ...]) -> Node:
    graph = lower.graph
    with_powers = _offsets_powers(factors)
    growing = [f for f in factors if _is_extreme(f) or _grows(f, _DEPTH) or _is_steep(f, with_powers)]
    may_cancel = _may_cancel(growing)
    for k, factor in enumerate(factors):
        if not (may_cancel and factor in growing) and _is_gate(lower, factor, factors):
            return graph.apply("gated", lower(factor), _product(lower, factors[:k] + factors[k + 1 :]))
    if may_cancel:
        return _scaled_product(lower, factors, _DEPTH).value
    logs = [factor for factor in factors if isinstance(_unlet(factor.as_base_exp()[0]), sp.log)]
    logs = [factor for factor in logs if not factor.is_number and factor.as_base_exp()[1].is_positive]
    others = graph.product(lower(factor) for factor in factors if factor not in logs)
    logarithm = graph.product(map(lower, logs))
    return graph.apply("times_log", others, logarithm) if logs and others.rank else others * logarithm


def _is_gate(lower: Context, factor: Any, factors: tuple[Any, ...]) -> bool:
    """Whether the product is zero where this factor is, whatever the others are there."""
    if isinstance(factor, sp.Piecewise):
        return any(value == 0 for value, _ in factor.args)
    if isinstance(factor, sp.exp):  # As in exp(−1/x)/x, or a lognormal density at x = 0.
        divisors = {other.base for other in factors if _is_divisor(other) and other.base.is_Symbol}
        inner = subexpressions([factor], lambda expr: expr.args) if divisors else ()
        poles = {part.args[0] for part in inner if isinstance(part, sp.log) or _is_divisor(part)}
        return any(not lower(base).active for base in divisors & poles)
    return isinstance(factor, sp.Heaviside | sp.KroneckerDelta)


def _is_divisor(expr: Any) -> bool:
    return bool(expr.is_Pow and expr.exp.is_negative)


def logarithm(lower: Context, argument: sp.Expr) -> Node:
    graph, expr = lower.graph, _unlet(argument)
    closed = without_cancellation(expr)
    if (logit := logit_of(closed[1] if closed and closed[0] == 1 else expr)) is not None:
        return -lower(softplus(-logit))
    if expr.is_Add and (logit := logit_of(1 / expr)) is not None:
        return lower(softplus(-logit))
    constant, rest = expr.as_coeff_Add()
    is_one_apart = constant - 1 == 0 and (
        not expr.is_Add or constant in (limits.with_series(expr) or expr.args)
    )
    if is_one_apart and closed is None and not _grows(rest, _DEPTH):
        return graph.apply("log1p", lower(rest))
    if not _grows(expr, _DEPTH) and not (
        expr.is_Mul and any(_is_free_power(f) or _is_extreme(f) for f in expr.args)
    ):
        return graph.apply("log", lower(expr))
    mantissa, exponent = _scaled(lower, expr, _DEPTH, of_log=True)
    return exponent if mantissa.equals(1) else graph.apply("log", mantissa) + exponent


def _unlet(expr: Any) -> Any:
    return expr.definition if isinstance(expr, Let) else expr


@lru_cache(4096)
def _bits(expr: Any) -> int:
    """How far a constant is from 1, in powers of 2. It is 0 for anything else."""
    if expr.is_Rational:
        return abs(expr.p.bit_length() - expr.q.bit_length())
    value = expr.evalf(5) if expr.is_number else expr
    return abs(mpmath.mag(value)) if value.is_Float and value else 0


def _is_extreme(expr: sp.Expr) -> bool:
    return _bits(expr) > _EXTREME_BITS


def _offsets_powers(factors: Sequence[Any]) -> float:
    """The least constant exponent of a power that these may make up for. Below ∞, any other counts too."""
    if any(_bits(factor) > _DOUBLE_BITS for factor in factors):
        return 0
    bases = (_unlet(whole_power(_unlet(factor))[0]) for factor in factors)
    return (
        _HIGH_POWER
        if any(_is_extreme(b) or (type(b) in _OFFSET_BY_POWERS and not b.is_number) for b in bases)
        else math.inf
    )


def _is_steep(factor: Any, least: float) -> bool:
    """Whether it is a power that should join the exponent."""
    if not (factor := _unlet(factor)).is_Pow or factor.is_number:
        return False
    return abs(factor.exp) >= min(least, _HIGH_POWER) if factor.exp.is_Number else least < math.inf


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
    if isinstance(expr, limits.NearZero):
        return _grows(expr.args[0], depth)
    if not depth or expr.is_Atom or expr.is_number:
        return False
    if _exponent_of(expr) is not None or type(expr) in _SCALED_FORMS:
        return True
    if (closed := without_cancellation(expr)) is not None:
        return isinstance(closed[1], sp.erfc)
    if expr.is_Pow or (isinstance(expr, sp.Abs) and isinstance(expr.args[0], sp.gamma)):
        return _grows(expr.args[0], depth - 1)
    return (expr.is_Add or expr.is_Mul) and any(
        _grows(arg, depth - 1) or _bits(arg) > _DOUBLE_BITS for arg in expr.args
    )


def _may_cancel(growing: list[sp.Expr]) -> bool:
    """Whether one of these factors can overflow while another makes up for it."""
    plain_sums = [f for f in map(_unlet, growing) if f.is_Add and without_cancellation(f) is None]
    divides = any(map(_is_divisor, growing))
    return len(growing) > 1 and (divides or len(growing) - len(plain_sums) > 1)


def _scaled(lower: Context, expr: Any, depth: int, of_log: bool = False) -> Scaled:
    expr = _unlet(expr)
    if isinstance(expr, limits.NearZero):
        found = _scaled_as_written(lower, expr.args[0], depth, of_log)
        for series, holds in _cases(lower, expr):
            own = _scaled(lower, series, depth, of_log)
            found = own if holds is None else scaled.select(holds, own, found)
        return found
    if not (depth and (expr.is_Add or expr.is_Mul or expr.is_Pow) and (parts := limits.with_series(expr))):
        return _scaled_as_written(lower, expr, depth, of_log)
    if expr.is_Add and len(parts) > 1:
        return scaled.total([_scaled(lower, term, depth - 1) for term in parts])
    return _scaled_product(lower, parts, depth + 1, of_log)


def _scaled_product(lower: Context, factors: Sequence[Any], depth: int, of_log: bool = False) -> Scaled:
    found, least = [], _offsets_powers(factors)
    gammas = [(factor, n, z) for factor in factors for z, n in [_as_gamma(factor)] if abs(n) == 1]
    for pair, arguments in _gamma_pairs(lower, gammas):
        found.append(scaled.gamma_ratio(*arguments))
        factors = [factor for factor in factors if factor not in pair]
    for factor in factors:
        is_in_log = of_log and _is_free_power(_unlet(factor))
        if _is_steep(factor, least) and not is_in_log and not _grows(factor, depth - 1):
            found.append(scaled.power(_base(lower, _unlet(factor)), lower(_unlet(factor).exp)))
        else:
            found.append(_scaled(lower, factor, depth - 1, of_log))
    return scaled.product(found)


def _scaled_as_written(lower: Context, expr: Any, depth: int, of_log: bool) -> Scaled:
    graph = lower.graph
    if _is_extreme(expr):
        value = expr.evalf(30)
        return Scaled(lower(sp.sign(value)), lower(sp.log(abs(value))))
    if expr.is_Mul and depth:
        return _scaled_product(lower, expr.args, depth, of_log)
    if of_log and _is_free_power(expr) and not _grows(expr, depth):
        return Scaled(*powers.signed_log_power(graph, lower(expr.base), lower(expr.exp)))
    if not _grows(expr, depth):
        return Scaled(lower(expr), graph.zero)
    if (exponent := _exponent_of(expr)) is not None:
        return Scaled(graph.one, lower(exponent))
    if expr.is_Pow:
        z, n = _as_gamma(expr)
        base = scaled.reciprocal_gamma(lower(z)) if n < 0 else _scaled(lower, expr.base, depth - 1)
        power = lower(sp.S(-n) if n < 0 else expr.exp)
        return Scaled(powers.power(graph, base.mantissa, power), power * base.exponent)
    if isinstance(expr, sp.Abs):
        mantissa, exponent = _scaled(lower, expr.args[0], depth - 1)
        return Scaled(graph.absolute(mantissa), exponent)
    if (closed := without_cancellation(expr)) is not None:
        return scaled.product([Scaled(lower(closed[0]), graph.zero), _scaled(lower, closed[1], depth)])
    if expr.is_Add and (found := _as_expm1(expr)) is not None:
        return scaled.product([Scaled(lower(found[0]), graph.zero), scaled.expm1(lower(found[1]))])
    if expr.is_Add:
        return scaled.total([_scaled(lower, term, depth - 1) for term in expr.args])
    return _SCALED_FORMS[type(expr)](*map(lower, expr.args))
