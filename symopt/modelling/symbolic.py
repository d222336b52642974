"""One row's derivatives and metrics as SymPy matrices, in the user's own symbols."""

from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..expressions.complexes import is_complex
from ..expressions.intermediates import Let, expand_lets, expanded_size, let, lets_in
from ..expressions.undefined import from_partials, to_partials
from .metrics import form_of
from .pieces import Piece, Row

_LARGEST_EXPANSION = 2000


class Calculus:
    """SymPy's `diff`, with every symbol real and the chain rule through lets."""

    def __init__(self, params: Sequence[sp.Symbol]) -> None:
        self.params = tuple(params)
        self._of_lets: dict[tuple[Let, sp.Symbol], sp.Expr] = {}

    def derivative(self, expr: sp.Expr, param: sp.Symbol) -> sp.Expr:
        for inner in lets_in([expr]):
            if (inner, param) not in self._of_lets:
                self._of_lets[inner, param] = let(self._chain(inner.definition, param))
        return self._chain(expr, param)

    def _chain(self, expr: sp.Expr, param: sp.Symbol) -> sp.Expr:
        if expr.has(sp.Integral):  # A let may hold the variable of integration.
            expr = expand_lets(expr)
        through = (real_derivative(expr, inner) * self._of_lets[inner, param] for inner in expr.atoms(Let))
        return sp.Add(real_derivative(expr, param), *through)

    def jacobian(self, exprs: Sequence[sp.Expr]) -> sp.Matrix:
        return sp.Matrix([[self.derivative(expr, param) for param in self.params] for expr in exprs])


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
    return matrix.xreplace(dict(zip(piece.slots, piece.outputs, strict=True)))


def readable(matrix: Any) -> sp.Matrix:
    """Expand the lets unless that would undo their purpose."""
    return expand_lets(matrix) if expanded_size(matrix) <= _LARGEST_EXPANSION * len(matrix) else matrix
