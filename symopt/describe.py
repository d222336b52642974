"""A problem's signature: what its solvers must know of it without SymPy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import sympy as sp

from .functions import Entry
from .intermediates import subexpressions
from .runtime.signature import Signature, TermSignature, Variable

if TYPE_CHECKING:
    from .problems import Problem, Term

_ENFORCED = ("positive", "nonnegative", "negative", "nonpositive", "nonzero", "integer", "even", "odd")


def data_symbols(problem: Problem) -> list[Any]:
    """The data, in the order of a kernel's columns."""
    return sorted(problem.variables.difference(problem.params), key=lambda symbol: symbol.name)


def describe(problem: Problem) -> Signature:
    data = data_symbols(problem)
    exprs = subexpressions(expr for term in problem.terms for expr in term.expressions)
    ranks = {expr.base: expr.rank for expr in exprs if isinstance(expr, sp.Indexed)}
    complex_data = frozenset().union(*(term.row.complex_data for term in problem.terms))

    def variable(symbol: Any) -> Variable:
        if isinstance(symbol, sp.MatrixSymbol):
            rows, columns = map(int, symbol.shape)
            return Variable(symbol.name, (rows,) if columns == 1 else (rows, columns))
        assumptions = frozenset(name for name in _ENFORCED if getattr(symbol, f"is_{name}"))
        return Variable(symbol.name, (), ranks.get(symbol, 0), assumptions, symbol in complex_data)

    return Signature(
        tuple(map(variable, problem.params)),
        tuple(map(variable, data)),
        tuple(_term(term, data) for term in problem.terms),
    )


def _term(term: Term, data: list[Any]) -> TermSignature:
    row = term.row
    return TermSignature(
        columns=tuple(k for k, symbol in enumerate(data) if symbol in term.variables),
        noise=row.noise,
        predicts=term.predicts,
        pieces=sum(_entries(piece.outputs) if piece.entries_are_terms else 1 for piece in row.pieces),
        residuals=_entries(row.residuals),
    )


def _entries(exprs: Iterable[sp.Expr]) -> int:
    return sum(max((int(entry.args[0].rows) for entry in expr.atoms(Entry)), default=1) for expr in exprs)
