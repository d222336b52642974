"""SymPy expressions evaluated in high precision, at random points."""

import operator
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import mpmath
import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from ..expressions.intermediates import Let, parts, subexpressions
from ..expressions.undefined import Partial
from .examples import Examples

DIGITS = 60
# exp(exp(exp(9))) would occupy the interpreter in one operation, which no time limit can interrupt.
_LARGEST_ARGUMENT = 1e8
_TAME = (sp.log, sp.Abs, sp.sign, sp.re, sp.im, sp.arg, sp.atan, sp.atan2)
_PLAIN: dict[Any, Callable[..., Any]] = {
    Let: lambda value: value,
    ExprCondPair: lambda *pair: pair,
    sp.Tuple: lambda *args: args,
    sp.Piecewise: lambda *pairs: next(value for value, holds in pairs if _truth(holds)),
    sp.ITE: lambda holds, yes, no: yes if _truth(holds) else no,
    sp.And: lambda *args: all(map(_truth, args)),
    sp.Or: lambda *args: any(map(_truth, args)),
    sp.Not: lambda holds: not _truth(holds),
    sp.Eq: operator.eq,
    sp.Ne: operator.ne,
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Max: lambda *args: max(args),
    sp.Min: lambda *args: min(args),
    sp.Abs: abs,
    sp.Mod: operator.mod,
    sp.Heaviside: lambda x, at_zero: at_zero if x == 0 else x**0 * (x > 0),
}
_UNDEFINED = (ArithmeticError, ValueError, TypeError, StopIteration, mpmath.libmp.NoConvergence)


def _truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("The condition is undefined.")
    return value


class Arithmetic:
    """Numbers of `digits` digits, apart from mpmath's global precision.

    With `shake`, each floating-point constant is moved by about its rounding error, so that whatever
    is only an effect of that rounding changes.
    """

    def __init__(self, digits: int = DIGITS, *, shake: bool = False) -> None:
        self.context = mpmath.mp.clone()
        self.context.dps = digits
        self._shake = shake

    def evaluator(self, exprs: Iterable[sp.Basic]) -> Callable[[Mapping[Any, Any], Examples], list[Any]]:
        """A function from the symbols' values to those of `exprs`, with NaN where they are undefined."""
        exprs, context = list(exprs), self.context
        nodes = list(subexpressions(exprs))
        place = {node: k for k, node in enumerate(nodes)}
        steps = [(node, self._operation(node), [place[part] for part in parts(node)]) for node in nodes]

        def evaluate(point: Mapping[Any, Any], examples: Examples) -> list[Any]:
            values: list[Any] = []
            for node, operation, operands in steps:
                args = [values[k] for k in operands]
                try:
                    if operation is not None:
                        values.append(operation(*args))
                    elif isinstance(node, Partial):
                        values.append(context.convert(examples.value(node, args)))
                    else:
                        values.append(context.convert(point.get(node, context.nan)))
                except _UNDEFINED:
                    values.append(context.nan)
            return [values[place[expr]] for expr in exprs]

        return evaluate

    def is_real(self, value: Any) -> bool:
        return isinstance(value, self.context.mpf) and self.context.isfinite(value)

    def inverse(self, matrix: Any, worst_condition: float) -> Any:
        """None if the matrix is singular, or too close to it whatever the units of its rows and columns."""
        context = self.context
        try:
            left = context.diag([1 / max(map(abs, row)) for row in matrix.tolist()])
            right = context.diag([1 / max(map(abs, column)) for column in (left * matrix).T.tolist()])
            inverse = context.inverse(left * matrix * right)
        except ZeroDivisionError, TypeError:  # mpmath raises the second where it finds no pivot.
            return None
        return right * inverse * left if context.mnorm(inverse, 1) < worst_condition else None

    def _operation(self, node: Any) -> Callable[..., Any] | None:
        """None for what the sample decides: symbols and undefined functions."""
        context = self.context
        if type(node) in _PLAIN:
            return _PLAIN[type(node)]
        if isinstance(node, sp.Symbol | Partial):
            return None
        if node.is_Atom:
            constant = bool(node) if node in (sp.true, sp.false) else self._constant(node)
            return lambda: constant
        if node.is_Add or node.is_Mul:
            combine = context.fsum if node.is_Add else context.fprod
            return lambda *args: combine(args)
        if node.is_Pow:
            return lambda base, exponent: context.power(base, _moderate(exponent))
        if hasattr(node, "formula"):
            slots = [sp.Dummy() for _ in node.args]
            formula = self.evaluator([node.formula(*slots)])
            return lambda *args: formula(dict(zip(slots, args, strict=True)), None)[0]  # type: ignore[arg-type]
        function = getattr(context, type(node).__name__, None) or (lambda *args: self._by_sympy(node, args))
        return function if isinstance(node, _TAME) else lambda *args: function(*map(_moderate, args))

    def _constant(self, number: sp.Expr) -> Any:
        context = self.context
        if not number.is_Float:
            return self._from_sympy(number) if number.is_finite or number.is_extended_real else context.nan
        value = context.convert(number)
        if self._shake and not context.isint(value * 1024):  # Short binary fractions were never rounded.
            value *= 1 + context.ldexp(random.Random(hash(value)).uniform(1, 4), -53)
        return value

    def _by_sympy(self, node: Any, args: Sequence[Any]) -> Any:
        context = self.context
        numbers = [
            given if given.is_number else sp.Float(x.real, context.dps) + sp.I * sp.Float(x.imag, context.dps)
            for given, x in zip(node.args, args, strict=True)
        ]
        return self._from_sympy(node.func(*numbers))

    def _from_sympy(self, number: sp.Expr) -> Any:
        context = self.context
        if number.is_Rational:
            return context.mpf(number.p) / number.q
        real, imaginary = map(context.convert, number.evalf(context.dps).as_real_imag())
        return context.mpc(real, imaginary) if imaginary else real


def _moderate(value: Any) -> Any:
    if not abs(value) <= _LARGEST_ARGUMENT:
        raise OverflowError
    return value


def draw(symbol: Any, generator: random.Random, scales: Sequence[float] = (1,)) -> float:
    """A short decimal near one of `scales`, or a small whole number, that meets the symbol's assumptions."""
    value = float(f"{generator.randint(10, 150) / 100 * generator.choice(scales):.3g}")
    if symbol.is_integer:
        whole = generator.randint(1, 4)
        value = 2 * whole if symbol.is_even else 2 * whole - 1 if symbol.is_odd else whole
    return abs(value) if symbol.is_nonnegative else -abs(value) if symbol.is_nonpositive else value


def meets_assumptions(symbol: Any, value: Any) -> bool:
    if symbol.is_nonzero and value == 0:
        return False
    return not ((symbol.is_nonnegative and value < 0) or (symbol.is_nonpositive and value > 0))
