"""Arrays written out in scalars, for symbolic work on small problems."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from ..errors import ModelError
from ..expressions.functions import Dot, Softmax, dot
from ..expressions.intermediates import Let, let, parts, replace_through_lets, subexpressions
from .formulation import Formulation, PredictionTerm, SumOfTerms, Term
from .losses.categorical import Categorical

MOST_ENTRIES = 200
"""Of the parameters, and of any one array."""
MOST_OPERATIONS = 10_000

_NEEDS_WRITING_OUT = (sp.MatrixExpr, sp.Indexed, sp.Idx, sp.Sum, sp.Product)
_ADVICE = (
    "Symbolic derivatives and invariance checks write arrays out in scalars: use a small version of the "
    "model for them. solve and bind have no such limit."
)


@dataclass(frozen=True)
class Explicit:
    problem: Formulation  # The same problem in scalar symbols alone.
    entries: dict[sp.Symbol, sp.Expr]  # The array entry that each new symbol stands for.

    @property
    def params(self) -> tuple[sp.Symbol, ...]:
        return self.problem.params

    def restore(self, expr: Any) -> Any:
        """An expression or a matrix in the scalar symbols, back in the user's arrays."""
        return replace_through_lets(expr, self.entries) if self.entries else expr


def write_out(problem: Formulation) -> Explicit:
    """The problem in scalars named like `w[3]`, with its parameters in the order of the flat vector."""
    exprs = [expr for term in problem.terms for expr in term.expressions]
    if all(isinstance(param, sp.Symbol) for param in problem.params) and not any(
        isinstance(expr, _NEEDS_WRITING_OUT) for expr in subexpressions(exprs)
    ):
        return Explicit(problem, {})
    writer = Writer(problem.params)
    return Explicit(writer.problem(problem), writer.entries)


class Writer:
    """Writes expressions out in scalars. An entry gets the same symbol from every writer."""

    def __init__(self, params: Sequence[Any]) -> None:
        self.entries: dict[sp.Symbol, sp.Expr] = {}
        self._params = frozenset(params)
        self._extents: dict[sp.IndexedBase, tuple[int, ...]] = {}
        self._written: dict[frozenset[Any], dict[sp.Basic, Any]] = {}
        self._lets: dict[sp.Expr, sp.Expr] = {}
        self._operations = 0

    def problem(self, problem: Formulation) -> Formulation:
        # Known sizes are checked first, so that a large model is refused before any work.
        self.flatten(p for p in problem.params if not isinstance(p, sp.IndexedBase) or p.shape)
        terms = tuple(map(self._term, problem.terms))
        params = self.flatten(problem.params)
        if clashes := {s.name for s in self.entries}.intersection(v.name for v in problem.variables):
            raise ModelError(f"A symbol is named {min(clashes)}, like an entry of an array. Rename it.")
        return (SumOfTerms(terms) if len(terms) > 1 else terms[0]).mapped(lambda expr: expr, params)

    def _term(self, term: Term) -> Term:
        if isinstance(term, PredictionTerm) and isinstance(term.loss, Categorical):
            # This loss is stated in the logits, so its softmax stays whole.
            written = term.mapped(lambda e: e if e is term.y else self.write(e), term.params)
            vars(written)["y"] = Softmax(self.write(term.y.args[0]))
            return written
        return term.mapped(self.write, term.params)

    def flatten(self, variables: Iterable[Any]) -> tuple[sp.Symbol, ...]:
        """The scalars of the variables, each array in C order."""
        shapes = {variable: self.shape(variable) for variable in variables}
        if (count := sum(map(math.prod, shapes.values()))) > MOST_ENTRIES:
            raise ModelError(f"The parameters have {count} entries, more than {MOST_ENTRIES}. {_ADVICE}")
        return tuple(
            self._symbol(variable, index) if shape else variable
            for variable, shape in shapes.items()
            for index in itertools.product(*map(range, shape))
        )

    def shape(self, variable: Any) -> tuple[int, ...]:
        """The declared shape; failing that, what the constant indices written so far reach."""
        if isinstance(variable, sp.Symbol):
            return ()
        if variable.shape is not None and all(sp.S(size).is_Integer for size in variable.shape):
            return tuple(map(int, variable.shape))
        if variable in self._extents:
            return self._extents[variable]
        raise _unknown_size(variable)

    def write(self, root: Any, bound: dict[sp.Symbol, sp.Expr] | None = None) -> Any:
        """A scalar, or an explicit matrix. `bound` holds the values of the enclosing loops' variables."""
        bound = bound or {}
        written = self._written.setdefault(frozenset(bound.items()), dict(bound))
        stack = [root]
        while stack:
            expr = stack.pop()
            if expr in written:
                continue
            operands = _operands(expr)
            if pending := [operand for operand in operands if operand not in written]:
                stack += [expr, *pending]
            else:
                written[expr] = self._node(expr, [written[operand] for operand in operands], bound)
        return written[root]

    def _node(self, expr: Any, args: list[Any], bound: dict[sp.Symbol, sp.Expr]) -> Any:
        if isinstance(expr, sp.MatrixExpr):
            return sp.ImmutableMatrix(self._matrix(expr, args, bound))
        if isinstance(expr, sp.Sum | sp.Product):
            return self._loop(expr, expr.limits, bound)
        if isinstance(expr, sp.Indexed):
            return self._indexed(expr.base, tuple(args))
        if isinstance(expr, MatrixElement):
            return _select(expr.parent, args[0].shape, args[1:], args[0].__getitem__)
        if isinstance(expr, sp.Idx):
            return args[0]
        if isinstance(expr, Let):
            return expr if args[0] == expr.definition else self._named(args[0])
        if isinstance(expr, Dot):
            return dot(*args)
        if tuple(args) == expr.args:
            return expr
        self._spend(1)
        if isinstance(expr, sp.Trace | sp.Determinant):
            self._spend(math.factorial(args[0].rows) if isinstance(expr, sp.Determinant) else 0)
            return expr.func(*args).doit(deep=False)
        return expr.func(*args, evaluate=False) if isinstance(expr, sp.re | sp.im) else expr.func(*args)

    def _matrix(self, expr: Any, args: list[Any], bound: dict[sp.Symbol, sp.Expr]) -> Any:
        if not all(sp.S(size).is_Integer for size in expr.shape):
            raise _unknown_size(expr)
        rows, columns = map(int, expr.shape)
        if rows * columns > MOST_ENTRIES:
            raise ModelError(f"{expr} has {rows * columns} entries, more than {MOST_ENTRIES}. {_ADVICE}")
        self._spend(rows * columns)
        if isinstance(expr, sp.MatrixSymbol):
            return sp.Matrix(rows, columns, lambda i, j: self._symbol(expr, (int(i), int(j))))
        if isinstance(expr, sp.MatrixBase):
            return sp.Matrix(rows, columns, args)
        if isinstance(expr, ElementwiseApplyFunction):
            (variable,), body = expr.function.variables, expr.function.expr
            return args[0].applyfunc(lambda entry: self._named(self.write(body, {**bound, variable: entry})))
        if isinstance(expr, sp.MatMul):
            return reduce(self._product, args)
        if isinstance(expr, sp.MatAdd):
            return reduce(operator.add, args)
        if isinstance(expr, sp.MatPow):
            self._spend(math.factorial(rows) * rows if args[1].is_negative else rows**3)
            return args[0] ** args[1]
        if isinstance(expr, sp.BlockMatrix):
            blocks = [[self.write(block, bound) for block in row] for row in expr.blocks.tolist()]
            return sp.Matrix.vstack(*(sp.Matrix.hstack(*row) for row in blocks))
        return expr.func(*args).as_explicit()

    def _product(self, left: Any, right: Any) -> Any:
        if left.is_Matrix and right.is_Matrix:
            self._spend(left.rows * left.cols * right.cols)
        return left * right

    def _loop(self, expr: Any, limits: Sequence[Any], bound: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
        if not limits:
            return self.write(expr.function, bound)
        *inner, (index, low, high) = limits
        low, high = self.write(low, bound), self.write(high, bound)
        if not (low.is_Integer and high.is_Integer):
            raise ModelError(
                f"The limits of {expr} are not whole numbers, so its length is unknown. {_ADVICE}"
            )
        if high < low - 1:
            raise ModelError(f"The limits of {expr} are reversed.")
        self._spend(int(high - low) + 1)
        index = getattr(index, "label", index)
        terms = [self._loop(expr, inner, {**bound, index: sp.Integer(k)}) for k in range(low, high + 1)]
        return sp.Add(*terms) if isinstance(expr, sp.Sum) else sp.Mul(*terms)

    def _indexed(self, base: sp.IndexedBase, index: tuple[sp.Expr, ...]) -> sp.Expr:
        constant = all(k.is_Integer for k in index)
        if base.shape is None or not all(size.is_Integer for size in base.shape):
            if constant:
                reached = self._extents.get(base, (1,) * len(index))
                self._extents[base] = tuple(max(n, int(k) + 1) for n, k in zip(reached, index, strict=True))
            elif base in self._params:
                raise _unknown_size(base)
        if not constant and base not in self._params:
            return self._symbol(base, index)  # What a table of data gives for this row is data.
        shape = self.shape(base)
        self._spend(math.prod(n for n, k in zip(shape, index, strict=True) if not k.is_Integer))
        return _select(base, shape, index, lambda at: self._symbol(base, at))

    def _symbol(self, array: Any, index: tuple[Any, ...]) -> sp.Symbol:
        is_matrix = isinstance(array, sp.MatrixSymbol)
        shown = index[:1] if is_matrix and array.cols == 1 else index
        assumptions = {} if is_matrix else array.assumptions0
        symbol = sp.Symbol(f"{array.name}[{', '.join(map(str, shown))}]", **assumptions)
        if symbol not in self.entries:
            self.entries[symbol] = array[tuple(replace_through_lets(sp.Tuple(*index), self.entries))]
        return symbol

    def _named(self, expr: sp.Expr) -> sp.Expr:
        """A let, so that the size of nested layers adds up instead of multiplying."""
        if expr not in self._lets:
            self._lets[expr] = let(expr)
        return self._lets[expr]

    def _spend(self, operations: int) -> None:
        self._operations += operations
        if self._operations > MOST_OPERATIONS:
            raise ModelError(f"The model takes more than {MOST_OPERATIONS} operations. {_ADVICE}")


def _operands(expr: Any) -> Sequence[Any]:
    """The parts that are written before the whole. Loops write their own bodies."""
    if isinstance(expr, sp.Sum | sp.Product | sp.BlockMatrix):
        return ()
    if isinstance(expr, ElementwiseApplyFunction):
        return (expr.expr,)
    if isinstance(expr, sp.MatrixBase):
        return tuple(expr)
    if isinstance(expr, sp.Indexed):
        return expr.indices
    return (expr.label,) if isinstance(expr, sp.Idx) else parts(expr)


def _select(array: Any, shape: Sequence[int], index: Sequence[sp.Expr], entry: Any) -> sp.Expr:
    """`entry(index)`, as a choice among the entries where the index is data."""
    choices = []
    for size, k in zip(shape, index, strict=True):
        if k.is_number and not (k.is_Integer and 0 <= k < size):
            raise ModelError(f"The index {k} is outside {array}, whose entries are numbered from 0.")
        choices.append([int(k)] if k.is_number else range(size))
    *others, last = itertools.product(*choices)
    cases = [(entry(at), sp.And(*map(sp.Eq, index, at, strict=True))) for at in others]
    return sp.Piecewise(*cases, (entry(last), True))


def _unknown_size(array: Any) -> ModelError:
    example = f", as in IndexedBase({array.name!r}, shape=(3,))" if isinstance(array, sp.IndexedBase) else ""
    return ModelError(f"The size of {array} is unknown. Declare it in numbers{example}. {_ADVICE}")
