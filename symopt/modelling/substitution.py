"""The same problem in new parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from ..errors import ModelError
from ..expressions.complexes import is_complex
from ..expressions.functions import Dot, as_column
from ..expressions.intermediates import (
    Let,
    as_expression,
    expanded_size,
    rebuild,
    shown,
    subexpressions,
    with_lets,
)
from ..expressions.symbols import Variable, as_parameters, variables_in
from .formulation import Formulation

# For each assumption, what keeps the formulas that SymPy simplified with it true (by continuity, at
# zero), and what rules it out.
_SIGNS = {
    "nonnegative": ("is_nonnegative", "is_negative"),
    "nonpositive": ("is_nonpositive", "is_positive"),
}
_LARGEST_SIGN_TEST = 500


def substitute[P: Formulation](problem: P, mapping: Mapping[Any, Any], params: Any) -> P:
    """`problem` in the parameters `params`, with all the symbols of `mapping` replaced at once."""
    params = as_parameters(params)
    values = read_mapping(problem, mapping, params)
    for old, value in values.items():
        check_sign(old, value, must_prove=True)
    return apply(problem, values, params)


def apply[P: Formulation](problem: P, values: Mapping[Any, Any], params: tuple[Any, ...]) -> P:
    changed = problem.mapped(lambda expr: replaced(expr, values), params)
    changed.check()
    return changed


def replaced(root: Any, values: Mapping[Any, Any]) -> Any:
    """An expression with its variables replaced. The value of an `IndexedBase` is a Lambda of the indices."""

    def rule(expr: Any, args: tuple[Any, ...]) -> Any:
        if isinstance(expr, sp.Indexed) and expr.base in values:
            return replaced(
                values[expr.base].expr, dict(zip(values[expr.base].variables, args[1:], strict=True))
            )
        if isinstance(expr, sp.Derivative | sp.Subs):  # Their variables must stay symbols.
            scalars = {old: value for old, value in values.items() if isinstance(old, sp.Symbol)}
            return expr.subs(scalars, simultaneous=True)
        if isinstance(expr, sp.IndexedBase):
            return expr
        return values.get(expr.label if isinstance(expr, sp.Idx) else expr)

    return rebuild(root, rule)


def read_mapping(problem: Formulation, mapping: Mapping[Any, Any], params: tuple[Any, ...]) -> dict[Any, Any]:
    """Check a substitution, and key it by the problem's own variables."""
    if not isinstance(mapping, Mapping):
        raise ModelError(
            f"A substitution is a mapping from old symbols to expressions in the new parameters, such as "
            f"{{k: sp.exp(u)}}, not a {type(mapping).__name__}."
        )
    values: dict[Any, Any] = {}
    for key, value in mapping.items():
        old = _variable(problem, key)
        if old in values:
            raise ModelError(f"The substitution gives {old.name} twice.")
        values[old] = _indexed_value(problem, old, key, value) if _is_indexed(old) else _value(old, value)
    if lost := [param.name for param in problem.params if param not in values and param not in params]:
        raise ModelError(
            f"The parameter {', '.join(lost)} is neither substituted nor listed in the new params. "
            "Keep it in params, or map it to an expression or a number."
        )
    introduced = variables_in(values.values())
    if stale := [p.name for p in problem.params if p in introduced and p not in params]:
        raise ModelError(
            f"The substitution's values hold the old parameter {', '.join(stale)}. All symbols are replaced "
            "at once: write each value in the new parameters."
        )
    if captured := introduced.union(values) & _loop_variables(problem):
        raise ModelError(f"{min(s.name for s in captured)} is the index of a Sum. Use another symbol.")
    return values


def _is_indexed(variable: Any) -> bool:
    return isinstance(variable, sp.IndexedBase)


def _variable(problem: Formulation, key: Any) -> Any:
    known = {variable.name: variable for variable in problem.variables}
    variable = key.base if isinstance(key, sp.Indexed) else key
    if isinstance(variable, str) and variable in known:
        return known[variable]
    if isinstance(variable, Variable) and variable in problem.variables:
        return variable
    if isinstance(variable, Variable) and variable.name in known:
        raise ModelError(
            f"Two different symbols are named {variable.name}: the problem has "
            f"{sp.srepr(known[variable.name])}, and the substitution {sp.srepr(variable)}."
        )
    raise ModelError(
        f"Cannot substitute for {shown(key)}: the keys are the problem's own symbols, arrays whole, or their "
        f"names ({', '.join(sorted(known))})."
    )


def _value(old: Any, value: Any) -> Any:
    what = f"The value of {old.name}"
    if isinstance(old, sp.MatrixSymbol):
        (value,) = with_lets(as_column(value, what))
        if value.shape != old.shape:
            raise ModelError(f"{what} has shape {value.shape}, but {old.name} has shape {old.shape}.")
    else:
        (value,) = with_lets(as_expression(value, what))
        if value.is_Matrix or isinstance(value, sp.IndexedBase | sp.Lambda):
            raise ModelError(f"{what} must be a scalar, not {value}.")
    never_real = not value.is_Matrix and _with_real_leaves(value).is_extended_real is False
    if never_real or is_complex(value) or value.has(sp.nan, sp.zoo):
        raise ModelError(f"{what} must be real, not {value}.")
    return value


def _indexed_value(problem: Formulation, old: sp.IndexedBase, key: Any, value: Any) -> sp.Lambda:
    rank = next(e.rank for e in _subexpressions(problem) if isinstance(e, sp.Indexed) and e.base == old)
    if isinstance(key, sp.Indexed):
        indices = tuple(getattr(index, "label", index) for index in key.indices)
        if len(set(indices)) == rank and all(isinstance(index, sp.Symbol) for index in indices):
            return sp.Lambda(indices, _value(old, value))
    elif _is_indexed(value):
        indices = tuple(sp.Dummy(integer=True) for _ in range(rank))
        return sp.Lambda(indices, value[indices])
    raise ModelError(
        f"Substitute for all entries of {old.name} at once, with a symbol for each index, as in "
        f"{{{old.name}[i]: sp.exp(u[i])}}."
    )


def _subexpressions(problem: Formulation) -> Iterable[sp.Basic]:
    return subexpressions(expr for term in problem.terms for expr in term.expressions)


def _loop_variables(problem: Formulation) -> set[sp.Symbol]:
    loops = (expr for expr in _subexpressions(problem) if isinstance(expr, sp.Sum | sp.Product))
    return {getattr(index, "label", index) for loop in loops for index in loop.variables}


def check_sign(old: Any, value: Any, *, must_prove: bool) -> None:
    """Refuse a value that breaks the sign that `old` was declared with, or, if asked, that might."""
    if isinstance(old, sp.MatrixSymbol):
        return
    for assumption, (keeps, breaks) in _SIGNS.items():
        if not getattr(old, f"is_{assumption}"):
            continue
        body = value.expr if isinstance(value, sp.Lambda) else value
        real = _with_real_leaves(body)
        unproved = must_prove and not getattr(real, keeps) and not real.has(AppliedUndef)
        if getattr(real, breaks) or unproved:
            declared = "positive" if old.is_positive else "negative" if old.is_negative else assumption
            raise ModelError(
                f"{old.name} is declared {declared}, and SymPy may have simplified the model on that, but "
                f"its value {body} {'might not be' if unproved else 'is not'}. Declare the new symbols' "
                "signs, as in sp.Symbol('u', positive=True), which a solve then keeps; or use a map that "
                f"keeps the sign, such as exp(u); or declare {old.name} without it."
            )


def _with_real_leaves(value: sp.Expr) -> sp.Expr:
    """The value in a form whose sign SymPy can judge: it takes a plain symbol for complex."""

    def rule(expr: Any, args: tuple[Any, ...]) -> Any:
        if isinstance(expr, Let):
            return args[0] if expanded_size([expr]) <= _LARGEST_SIGN_TEST else sp.Dummy(real=True)
        if isinstance(expr, sp.Symbol | sp.Indexed | MatrixElement | Dot | sp.Sum):
            return expr if expr.is_real else sp.Dummy(real=True)
        return expr if expr.is_Matrix else None

    return rebuild(value, rule).doit()
