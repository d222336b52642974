"""SymPy expressions as the records that `runtime.formula` evaluates."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.printing.str import StrPrinter

from ..errors import ModelError
from ..expressions.intermediates import Let, expand_lets, expanded_size, replace_through_lets, subexpressions
from ..expressions.symbols import Variable, variables_in
from ..runtime.formula import OPERATORS, Callee, Formula, Step
from .arrays import factors_of, may_be_written_out
from .context import plain_condition
from .function_table import Composite, NumPyCall, arguments, record_of

_LONGEST_TEXT = 160
_LARGEST_SHOWN = 60
_PLAIN_MATRICES = sp.ZeroMatrix, sp.OneMatrix, sp.Identity, sp.MatrixSlice


class _Printer(StrPrinter):
    def _print_Entry(self, expr: sp.Expr) -> str:
        return self._print(expr.args[0])

    def _print_Dummy(self, expr: sp.Dummy) -> str:
        return expr.name


def text_of(expr: sp.Basic) -> str:
    """The expression for a message: short, and as the user would write it."""
    if expanded_size([expr]) <= _LARGEST_SHOWN:
        expr = expand_lets(expr)
    text = _Printer({"full_prec": False}).doprint(expr)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."


def formula_of(expr: sp.Basic) -> Formula:
    return Formula(
        tuple(steps_of(expr).values()), text_of(expr), tuple(sorted(v.name for v in variables_in([expr])))
    )


def steps_of(root: sp.Basic) -> dict[sp.Basic, Step]:
    """Each subexpression's step, in the order of evaluation."""
    steps: dict[sp.Basic, Step] = {}
    position: dict[sp.Basic, int] = {}
    read = cache(_read)
    for expr in subexpressions([root], lambda expr: read(expr)[1]):
        operation, parts, detail = read(expr)
        position[expr] = len(steps)
        steps[expr] = Step(operation, tuple(position[part] for part in parts), detail)
    return steps


def _read(expr: Any) -> tuple[str, tuple[sp.Basic, ...], Any]:
    """An expression's operation, the parts that it needs first, and its detail."""
    if isinstance(expr, Let):
        return "UnevaluatedExpr", (expr.definition,), None
    if isinstance(expr, Variable | sp.Idx):
        return "variable", (), expr.name
    if isinstance(expr, sp.logic.boolalg.BooleanAtom):
        return "number", (), bool(expr)
    if expr.is_Atom and expr.is_number:
        return "number", (), 1j if expr is sp.I else float(expr) if expr.is_extended_real else float("nan")
    if isinstance(expr, sp.MatrixBase):
        return "matrix", tuple(expr), tuple(map(int, expr.shape))
    if isinstance(expr, ElementwiseApplyFunction):
        return "apply", (expr.expr,), (expr.function.variables[0].name, formula_of(expr.function.expr))
    if isinstance(expr, sp.Sum):
        *inner, (counter, first, last) = expr.limits
        body = sp.Sum(expr.function, *inner) if inner else expr.function
        return "sum", (first, last), (counter.name, formula_of(body))
    if isinstance(expr, sp.Piecewise):
        return "Piecewise", tuple(part for pair in expr.args for part in pair.args), None
    name = type(expr).__name__
    if isinstance(expr, NumPyCall):
        return "call", expr.args, callee_of(name)
    if (record := record_of(expr)) is not None:
        form = record.numpy or (record.definition if isinstance(record, Composite) else None)
        if isinstance(form, str):
            return "call", expr.args, callee_of(form)
        if form:
            return "inline", expr.args, _inlined(form, len(expr.args))
    if name in OPERATORS and not isinstance(expr, sp.core.function.AppliedUndef):
        return name, expr.args, None
    if (equal := _written_out(expr)) is not None:
        return "UnevaluatedExpr", (equal,), None
    raise ModelError(
        f"{name} is not supported in {text_of(expr)}. Compute it beforehand and pass it as data."
    )


def _written_out(expr: Any) -> Any:
    """The same in forms that NumPy evaluates, for those that compile but have no step of their own."""
    if isinstance(expr, _PLAIN_MATRICES) or (expr.is_Matrix and may_be_written_out(expr)):
        return sp.ImmutableMatrix(expr.as_explicit())
    if isinstance(expr, sp.Trace):
        return sp.Add(*(expr.arg[k, k] for k in range(expr.arg.rows)))
    if isinstance(expr, sp.Product):
        return sp.Mul(*(replace_through_lets(factor, {index: k}) for factor, index, k in factors_of(expr)))
    return plain_condition(expr)


def callee_of(name: str) -> Callee:
    library, _, name = name.partition(".")
    name, _, part = name.removesuffix("]").partition("[")
    return Callee(library, name, int(part) if part else None)


@cache
def _inlined(form: Callable[..., Any], count: int) -> tuple[tuple[str, ...], Formula]:
    return tuple(z.name for z in arguments(count)), formula_of(sp.S(form(*arguments(count))))
