"""A formula: one expression, a matrix expression, or a tuple of scalars."""

from collections.abc import Callable
from typing import Any

import sympy as sp

from ..errors import ModelError
from .faddeeva import restore_faddeeva
from .functions import Entry
from .intermediates import Let, as_expression, with_lets


def as_formula(value: Any, what: str) -> Any:
    """One expression, a matrix expression, or a tuple for a list or an explicit matrix."""
    if not isinstance(value, list | tuple | sp.MatrixBase | sp.Tuple) and getattr(value, "ndim", 0) != 1:
        return as_one_formula(value, what)
    if not len(value):
        raise ModelError(f"{what} is an empty list.")
    entries = tuple(map(restore_faddeeva, with_lets(*(as_expression(entry, what) for entry in value))))
    if any(entry.is_Matrix for entry in entries):
        raise ModelError(f"{what} is a list that holds a matrix. List scalars, or give one column.")
    return entries


def as_one_formula(value: Any, what: str) -> Any:
    """A user's expression, in a form that the rest of symopt may walk."""
    return restore_faddeeva(*with_lets(as_expression(value, what)))


def expressions_of(formula: Any) -> tuple[sp.Expr, ...]:
    return () if formula is None else formula if isinstance(formula, tuple) else (formula,)


def map_formula(formula: Any, rewrite: Callable[[Any], Any]) -> Any:
    if isinstance(formula, tuple):
        return tuple(map(rewrite, formula))
    return None if formula is None else rewrite(formula)


def scalars_of(formula: Any) -> tuple[sp.Expr, ...]:
    """A formula's entries, with one `Entry` standing for all those of a column expression."""
    if isinstance(formula, tuple) or not formula.is_Matrix:
        return expressions_of(formula)
    if formula.shape[1] != 1:
        raise ModelError(f"{formula} has shape {formula.shape}, but a column is needed.")
    return (Entry(formula),)


def argument_of(function: Any, expr: sp.Expr) -> sp.Expr | None:
    """z where `expr` is function(z), also behind a let or along a column."""
    if isinstance(expr, Let):
        return argument_of(function, expr.definition)
    if isinstance(expr, Entry):
        applied = getattr(expr.args[0], "function", None)
        if applied is not None and applied.expr == function(*applied.variables):
            return Entry(expr.args[0].expr)
    return expr.args[0] if isinstance(expr, function) else None
