"""Finding and checking the parameters and the data of a formula."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from ..errors import ModelError
from .intermediates import Let, parts, shown, subexpressions

Variable = sp.Symbol | sp.MatrixSymbol | sp.IndexedBase


def variables_in(exprs: Iterable[sp.Basic]) -> set[Any]:
    """The free symbols, matrix symbols and indexed bases, seen through lets."""
    exprs = list(exprs)
    free: dict[sp.Basic, frozenset[Any]] = {}
    for expr in subexpressions(exprs):
        if isinstance(expr, sp.Idx):
            free[expr] = frozenset([expr.label])
        elif isinstance(expr, Variable) and not isinstance(expr, Let):
            free[expr] = frozenset([expr])
        else:
            free[expr] = frozenset().union(*(free[part] for part in parts(expr)))
            if isinstance(expr, sp.Sum | sp.Product | sp.Lambda | sp.Integral):
                free[expr] -= {getattr(bound, "label", bound) for bound in expr.variables}
    return set().union(*(free[expr] for expr in exprs))


def as_parameters(params: Any) -> tuple[Any, ...]:
    """Check a parameter list, or a lone parameter, and return it as a tuple."""
    if isinstance(params, Variable):
        params = [params]
    if isinstance(params, str | set | frozenset) or not isinstance(params, Iterable | sp.MatrixBase):
        raise ModelError(f"params must be a list of SymPy symbols, not {shown(params)}.")
    params = tuple(params)
    if not params:
        raise ModelError("params is empty: list at least one parameter.")
    seen = set()
    for param in params:
        if not isinstance(param, Variable) or isinstance(param, Let):
            raise ModelError(
                f"The parameter {shown(param)} is not a Symbol, a MatrixSymbol or an IndexedBase. "
                "List the symbols themselves, and arrays whole."
            )
        if param in seen:
            raise ModelError(f"The parameter {param.name} is listed twice.")
        if not isinstance(param, sp.MatrixSymbol) and param.is_integer:
            raise ModelError(
                f"The parameter {param.name} is declared an integer, but gradients move it continuously. "
                "Drop the assumption, or pass it as data and solve once for each value."
            )
        seen.add(param)
    return params


def check_scalars(exprs: Iterable[sp.Basic]) -> None:
    """Refuse what SymPy lets stand for a number although it is none."""
    exprs = list(exprs)
    operands = list(exprs)
    for expr in subexpressions(exprs):
        if expr is sp.zoo:
            raise ModelError("The formula divides by zero: SymPy has turned a part of it into zoo.")
        if isinstance(expr, sp.MatrixSymbol) and not all(size.is_Integer for size in expr.shape):
            raise ModelError(f"The shape of {expr.name} must be whole numbers, not {expr.shape}.")
        if isinstance(expr, sp.Function) and any(arg.is_Matrix for arg in expr.args):
            raise ModelError(
                f"{expr} is a function of a whole matrix. Use matrix.applyfunc({expr.func}) for each entry, "
                "or so.dot(a, b) to get a scalar."
            )
        if isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.Function | Let):
            operands += parts(expr)
    for operand in operands:
        if isinstance(operand, sp.IndexedBase):
            raise ModelError(f"{operand} is used without an index. Write {operand}[i].")
        if isinstance(operand, sp.Lambda):
            raise ModelError(f"{operand} is a function. Call it to get an expression.")


def check_variables(params: Iterable[Any], used: set[Any]) -> None:
    """Refuse two different symbols of one name, and parameters that the formula does not use."""
    by_name: dict[str, Any] = {}
    for variable in (*params, *used):
        first = by_name.setdefault(variable.name, variable)
        if first != variable:
            raise ModelError(
                f"Two different symbols are named {variable.name}: {sp.srepr(first)} and "
                f"{sp.srepr(variable)}. Create it once and use it everywhere."
            )
    if unused := [param.name for param in params if param not in used]:
        raise ModelError(
            f"The model does not use the parameter {', '.join(unused)}. Remove it from params, "
            "or check whether SymPy has cancelled it."
        )


def is_data(expr: sp.Expr, params: Iterable[Any]) -> bool:
    return variables_in([expr]).isdisjoint(params)


def data_factor(expr: sp.Expr, params: tuple[Any, ...]) -> tuple[sp.Expr, list[sp.Expr]]:
    """The product of the factors that hold no parameter, and the other factors."""
    data, others = sp.sift(sp.Mul.make_args(expr), lambda factor: is_data(factor, params), binary=True)
    return sp.Mul(*data), others
