"""One row's derivatives and metrics as SymPy matrices, in the user's own symbols."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..errors import ModelError
from ..expressions.complexes import is_complex, split
from ..expressions.intermediates import (
    Let,
    expand_lets,
    expanded_size,
    let,
    parts,
    rebuild,
    replace_through_lets,
    subexpressions,
)
from ..expressions.sharing import operands
from ..expressions.undefined import from_partials, to_partials
from .metrics import form_of
from .pieces import Piece, Row

_LARGEST_EXPANSION = 2000
_LARGEST_INTEGRAL = 100_000


class Calculus:
    """SymPy's `diff`, with every symbol real and the chain rule through lets."""

    def __init__(self, params: Sequence[sp.Symbol]) -> None:
        self.params = tuple(params)
        self._of_lets: dict[tuple[Let, sp.Symbol], sp.Expr] = {}
        self._partial, self._is_complex = cache(real_derivative), cache(is_complex)
        self._stand_ins = cache(lambda k: (sp.Dummy(), sp.Dummy()))

    def derivative(self, expr: sp.Expr, param: sp.Symbol) -> sp.Expr:
        for inner in subexpressions([expr], lambda e: () if (e, param) in self._of_lets else parts(e)):
            if isinstance(inner, Let) and (inner, param) not in self._of_lets:
                self._of_lets[inner, param] = let(self._chain(inner.definition, param))
        return self._chain(expr, param)

    def _chain(self, expr: sp.Expr, param: sp.Symbol) -> sp.Expr:
        if integrals := expr.atoms(sp.Integral):  # A let may hold the variable of integration.
            if expanded_size(integrals) > _LARGEST_INTEGRAL:
                raise ModelError("An Integral holds a formula that is too large for SymPy to differentiate.")
            expr = expr.xreplace({integral: expand_lets(integral) for integral in integrals})
        # The steps of a recurrence differ only in their lets, so SymPy's slow `diff` sees one of them.
        stand_ins, values, slopes = {}, {}, {param: sp.S.One}
        for k, inner in enumerate(sorted(expr.atoms(Let), key=lambda inner: inner.dummy_index)):
            (u, v), slope = self._stand_ins(k), self._of_lets[inner, param]
            if expr.has(*_REAL_ONLY) and self._is_complex(inner):  # These have no complex derivative.
                stand_ins[inner] = u + sp.I * v
                (values[u], values[v]), (slopes[u], slopes[v]) = split(inner), split(slope)
            else:
                stand_ins[inner], values[u], slopes[u] = u, inner, slope
        shape = _renamed(expr, stand_ins)
        return sp.Add(*(_renamed(self._partial(shape, u), values) * d for u, d in slopes.items() if d != 0))

    def jacobian(self, exprs: Sequence[sp.Expr]) -> sp.Matrix:
        return sp.Matrix([[self.derivative(expr, param) for param in self.params] for expr in exprs])


def _renamed(expr: sp.Expr, names: dict[Any, Any]) -> sp.Expr:
    """Unlike `xreplace`, this does not make SymPy expand a real or an imaginary part."""
    return rebuild(expr, lambda part, args: names.get(part), operands) if names else expr


def real_derivative(expr: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """The derivative between jumps, with every symbol real."""
    if expr.has(AppliedUndef):
        return from_partials(real_derivative(to_partials(expr, keep_lets=True), symbol), keep_lets=True)
    held = [(function, stand_in) for function, stand_in in _STAND_INS.items() if expr.has(function)]
    for function, stand_in in held:
        expr = expr.replace(function, stand_in)
    result = expr.diff(symbol).replace(sp.DiracDelta, lambda *args: sp.S.Zero)
    if held:
        result = result.replace(lambda e: isinstance(e, _StandIn), lambda e: e.restored())
    return result


class _StandIn(sp.Function):
    """Stands for a function whose derivative SymPy states only if it can prove the argument real."""

    original: Any

    def restored(self) -> sp.Expr:
        return self.original(*self.args, evaluate=False)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        arg, *others = self.args
        slope = arg.diff(symbol)
        if self.original in (sp.re, sp.im, sp.conjugate):
            return self.func(slope) if slope != 0 else slope
        if self.original is sp.Mod:
            return slope - _STAND_INS[sp.floor](arg / others[0]) * others[0].diff(symbol)
        if self.original is sp.arg:
            return _STAND_INS[sp.im](slope / arg)
        if self.original is sp.Abs and is_complex(arg):
            return self * _STAND_INS[sp.re](slope / arg)
        if self.original is sp.Abs:
            return _STAND_INS[sp.sign](arg) * slope
        return slope if self.original is sp.frac else sp.S.Zero


_REAL_ONLY = sp.Abs, sp.sign, sp.re, sp.im, sp.arg, sp.conjugate, sp.floor, sp.ceiling, sp.frac, sp.Mod
_STAND_INS: dict[Any, Any] = {f: type(f"real_{f.__name__}", (_StandIn,), {"original": f}) for f in _REAL_ONLY}


def gradient(row: Row, params: Sequence[sp.Symbol]) -> sp.Matrix:
    return readable(Calculus(params).jacobian([row.value]).T)


def jacobian(row: Row, params: Sequence[sp.Symbol]) -> sp.Matrix:
    exprs = row.residuals or [output for piece in row.pieces for output in piece.outputs]
    return readable(Calculus(params).jacobian(exprs))


def metric(row: Row, params: Sequence[sp.Symbol], kind: str) -> sp.Matrix:
    calculus = Calculus(params)
    total = sp.zeros(len(params))
    for piece in row.pieces:
        outputs = calculus.jacobian(piece.outputs)
        total += outputs.T * output_weights(piece, kind) * outputs
        if form_of(kind, piece).curved:
            for k, slope in enumerate(output_slopes(piece)):
                total += slope * calculus.jacobian(outputs[k, :])
    # Mirrored, so that it is symmetric as written and not only in value.
    return readable(sp.Matrix(*total.shape, lambda i, j: total[min(i, j), max(i, j)]))


def output_slopes(piece: Piece) -> sp.Matrix:
    """∂L/∂y at the piece's outputs."""
    return _at_outputs(piece, Calculus(piece.slots).jacobian([piece.loss]).T)


def output_weights(piece: Piece, kind: str) -> sp.Matrix:
    """The W of a metric's JᵀWJ."""
    weights = form_of(kind, piece).weights
    if weights == "slope_product":
        slopes = output_slopes(piece)
        return slopes * slopes.T
    if weights == "stated":
        return _at_outputs(piece, sp.Matrix(piece.metric))
    calculus = Calculus(piece.slots)
    return _at_outputs(piece, calculus.jacobian(calculus.jacobian([piece.loss])))


def _at_outputs(piece: Piece, matrix: sp.Matrix) -> sp.Matrix:
    return replace_through_lets(matrix, dict(zip(piece.slots, piece.outputs, strict=True)))


def readable(matrix: Any) -> sp.Matrix:
    """Expand the lets unless that would undo their purpose."""
    return expand_lets(matrix) if expanded_size(matrix) <= _LARGEST_EXPANSION * len(matrix) else matrix
