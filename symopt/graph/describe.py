"""A problem's signature: what its solvers must know of it without SymPy."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from ..errors import ModelError
from ..expressions.formulas import expressions_of
from ..expressions.functions import Entry
from ..expressions.intermediates import parts, subexpressions
from ..expressions.symbols import variables_in
from ..modelling.formulation import Formulation, Term
from ..modelling.losses.binomial import Bernoulli, Binomial
from ..modelling.losses.categorical import Categorical
from ..modelling.pieces import Condition
from ..runtime.signature import (
    LARGEST,
    SIGNS,
    Loop,
    Requirement,
    Signature,
    Subscript,
    TermSignature,
    Variable,
)
from .numpy_lowering import formula_of, text_of

_TINY = sys.float_info.min
_RANGES = SIGNS | {"positive": (_TINY, LARGEST), "negative": (-LARGEST, -_TINY)}
"""As bounds they stop short of the subnormal numbers, whose reciprocals overflow."""
_ENFORCED = (*_RANGES, "nonzero", "integer", "even", "odd")


def data_symbols(problem: Formulation) -> list[Any]:
    """The data, in the order of a kernel's columns."""
    return sorted(problem.variables.difference(problem.params), key=lambda symbol: symbol.name)


def describe(problem: Formulation) -> Signature:
    data = data_symbols(problem)
    exprs = list(subexpressions(expr for term in problem.terms for expr in term.expressions))
    ranks = {expr.base: expr.rank for expr in exprs if isinstance(expr, sp.Indexed)}
    complex_data = frozenset().union(*(term.row.complex_data for term in problem.terms))
    variables = {s: _variable(s, ranks.get(s, 0), s in complex_data) for s in (*problem.params, *data)}
    for term in problem.terms:
        observations = expressions_of(getattr(getattr(term, "loss", None), "obs", None))
        for symbol in term.row.complex_data.intersection(observations):
            variables[symbol] = replace(variables[symbol], must_be_complex=True)
    terms = tuple(_term(term, data) for term in problem.terms)

    plain = not any(term.indexing for term in terms) and all(map(_is_plain, variables.values()))
    for term in problem.terms:
        positive_weights = [Condition(weight, "", low=_TINY) for weight in term.row.weights]
        for condition in (*_open_conditions(term), *positive_weights):
            if (known := variables.get(condition.expr)) is None:
                plain = False
                continue
            low, high = float(max(known.low, condition.low)), float(min(known.high, condition.high))
            variables[condition.expr] = replace(
                known, low=low, high=high, integer=known.integer or condition.integer
            )
    return Signature(
        tuple(variables[s] for s in problem.params),
        tuple(variables[s] for s in data),
        terms,
        layers=_layers(exprs, problem.params),
        plain=plain,
    )


def _layers(exprs: list[sp.Basic], params: tuple[Any, ...]) -> tuple[tuple[int, int | None], ...]:
    arrays = {param: k for k, param in enumerate(params) if isinstance(param, sp.MatrixSymbol)}
    biases: dict[int, int | None] = {k: None for param, k in arrays.items() if param.cols != 1}
    for total in exprs:
        if isinstance(total, sp.MatAdd) and total.cols == 1:
            factors = [part.as_coeff_matrices()[1][0] for part in total.args if isinstance(part, sp.MatMul)]
            weights = [arrays[factor] for factor in factors if arrays.get(factor) in biases]
            added = [arrays[part] for part in total.args if part in arrays]
            if weights and added and added[0] not in biases.values():
                biases[weights[0]] = added[0]
    return tuple(biases.items())


def _variable(symbol: Any, rank: int, is_complex: bool) -> Variable:
    if isinstance(symbol, sp.MatrixSymbol):
        if not all(size.is_Integer for size in symbol.shape):
            raise ModelError(f"The shape of {symbol.name} must be whole numbers, not {symbol.shape}.")
        rows, columns = map(int, symbol.shape)
        return Variable(symbol.name, (rows,) if columns == 1 else (rows, columns), is_complex=is_complex)
    assumptions = frozenset(name for name in _ENFORCED if getattr(symbol, f"is_{name}"))
    low, high = next((_RANGES[name] for name in _RANGES if name in assumptions), (-LARGEST, LARGEST))
    return Variable(symbol.name, (), rank, assumptions, is_complex, low, high, "integer" in assumptions)


def _is_plain(variable: Variable) -> bool:
    has_hole = "nonzero" in variable.assumptions and variable.low < 0 < variable.high
    return not (has_hole or variable.is_complex or variable.assumptions & {"even", "odd"})


def _open_conditions(term: Term) -> list[Condition]:
    """The conditions that depend on data. Those on a number in the formula are settled here."""
    for c in term.row.conditions:
        if c.expr.is_Number and not (c.low <= c.expr <= c.high and not (c.integer and c.expr % 1)):
            raise ModelError(f"The loss was given {c.expr}, but {c.requirement}.")
    return [condition for condition in dict.fromkeys(term.row.conditions) if not condition.expr.is_Number]


def _term(term: Term, data: list[Any]) -> TermSignature:
    row = term.row
    return TermSignature(
        columns=tuple(k for k, symbol in enumerate(data) if symbol in term.variables),
        noise=row.noise,
        predicts=term.predicts,
        pieces=sum(_entries(piece.outputs) if piece.entries_are_terms else 1 for piece in row.pieces),
        residuals=_entries(row.residuals),
        requirements=tuple(
            Requirement(
                formula_of(c.expr), c.requirement, max(c.low, -LARGEST), min(c.high, LARGEST), c.integer
            )
            for c in _open_conditions(term)
        ),
        indexing=tuple(dict.fromkeys(_indexing(term.expressions, (), term.params))),
        weights=tuple(map(formula_of, row.weights)),
        robust=row.robust,
        classifies=isinstance(getattr(term, "loss", None), Binomial | Bernoulli | Categorical),
        squares=row.squares,
    )


def _entries(exprs: Iterable[sp.Expr]) -> int:
    return sum(max((int(entry.args[0].rows) for entry in expr.atoms(Entry)), default=1) for expr in exprs)


def _indexing(
    exprs: Iterable[sp.Basic], loops: tuple[Loop, ...], params: tuple[Any, ...]
) -> Iterator[Subscript | Loop]:
    def checked(index: sp.Expr, what: str) -> Any:
        if held := variables_in([index]).intersection(params):
            raise ModelError(f"{what} holds the parameter {min(p.name for p in held)}, but must be data.")
        return formula_of(index)

    for expr in _outside_sums(exprs):
        if isinstance(expr, sp.Sum):
            nest = loops
            for counter, *ends in reversed(expr.limits):
                yield from _indexing(ends, nest, params)
                first, last = (checked(end, "A limit of a Sum") for end in ends)
                nest += (Loop(counter.name, first, last, nest),)
                yield nest[-1]
            yield from _indexing([expr.function], nest, params)
        elif isinstance(expr, sp.Indexed):
            for axis, index in enumerate(expr.indices):
                yield Subscript(expr.base.name, axis, checked(index, f"An index of {expr.base.name}"), loops)
        elif isinstance(expr, MatrixElement):
            name = text_of(expr.parent)
            for axis, (index, extent) in enumerate(zip(expr.args[1:], expr.parent.shape, strict=True)):
                if not (index.is_Integer and 0 <= index < extent):
                    yield Subscript(name, axis, checked(index, f"An index of {name}"), loops, int(extent))


def _outside_sums(exprs: Iterable[sp.Basic]) -> Iterator[sp.Basic]:
    """The subexpressions, parts first, taking each Sum as a whole."""
    return subexpressions(exprs, lambda expr: () if isinstance(expr, sp.Sum) else parts(expr))
