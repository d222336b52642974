"""Functions that SymPy lacks, or that must stay whole to be evaluated stably."""

from typing import Any

import mpmath
import sympy as sp

from ..errors import ModelError
from .intermediates import Let, as_expression, shown
from .symbols import check_scalars


class _Defined(sp.Function):
    """A function that equals a formula in SymPy's own functions; `doit` gives that formula."""

    nargs = 1

    def __new__(cls, *args: Any, **options: Any) -> Any:
        args = tuple(as_expression(arg, f"The argument of {cls.__name__}") for arg in args)
        if len(args) == 1 and args[0].is_Matrix:
            if args[0].shape != (1, 1):
                return args[0].applyfunc(cls)
            args = (dot(args[0], [1]),)  # SymPy's applyfunc calls back here with a 1×1 matrix.
        return super().__new__(cls, *args, **options)

    @staticmethod
    def formula(*args: Any) -> sp.Expr:
        raise NotImplementedError

    def doit(self, **hints: Any) -> sp.Expr:
        return self.formula(*(arg.doit(**hints) for arg in self.args))

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not all(arg.is_number for arg in self.args):
            return None
        return self.doit().evalf(mpmath.libmp.prec_to_dps(prec))

    def _eval_is_extended_real(self) -> bool | None:
        return all(arg.is_extended_real for arg in self.args) or None

    def _print_as_formula(self, printer: Any) -> str:
        return f"({printer._print(self.formula(*self.args))})"

    # These hooks let sympy.lambdify print the function.
    _pythoncode = _numpycode = _mpmathcode = _print_as_formula


class sigmoid(_Defined):
    """The logistic function 1/(1 + exp(-z))."""

    @staticmethod
    def formula(*args: Any) -> sp.Expr:
        return 1 / (1 + sp.exp(-args[0]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])


def logit_of(expr: sp.Expr) -> sp.Expr | None:
    """z, if the expression is sigmoid(z) in a usual spelling, also behind a let or along a column."""
    if isinstance(expr, Let):
        return logit_of(expr.definition)
    if isinstance(expr, Entry) and (applied := getattr(expr.args[0], "function", None)) is not None:
        return Entry(expr.args[0].expr) if logit_of(applied.expr) == applied.variables[0] else None
    if expr.is_Add and len(expr.args) == 2 and expr.args[0] == 1 and isinstance(-expr.args[1], sigmoid):
        return -(-expr.args[1]).args[0]
    factors = sp.Mul.make_args(expr)
    below = [factor for factor in factors if factor.is_Pow and factor.exp == -1]
    if len(below) != 1:
        return expr.args[0] if isinstance(expr, sigmoid) else None
    numerator = sp.Mul(*(factor for factor in factors if factor is not below[0]))
    constant, odds = below[0].base.as_coeff_Add()
    if constant - 1 != 0 or (exponent := _exponent_of(odds)) is None:
        return None
    return exponent if numerator == odds else -exponent if numerator - 1 == 0 else None


def _exponent_of(expr: sp.Expr) -> sp.Expr | None:
    """z, if the expression is exp(z). SymPy splits exp(x + 1.5) into 4.48*exp(x)."""
    number, rest = expr.as_coeff_Mul()
    factors = sp.Mul.make_args(rest)
    if not number.is_positive or not all(isinstance(factor, sp.exp) for factor in factors):
        return None
    offset = sp.log(sp.Float(number, 30) if number.is_Float else number)
    return sp.Add(offset, *(factor.exp for factor in factors))


class softplus(_Defined):
    """log(1 + exp(z)), without overflow."""

    @staticmethod
    def formula(*args: Any) -> sp.Expr:
        return sp.log(1 + sp.exp(args[0]))

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        z = self.args[0].evalf(mpmath.libmp.prec_to_dps(prec) + 5)
        if not z.is_Float:
            return super()._eval_evalf(prec)
        with mpmath.workprec(prec):  # 1 + exp(z) would round a small exp(z) away.
            return sp.Float(mpmath.log1p(mpmath.exp(z)), precision=prec)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])


class erfcx(_Defined):
    """The scaled complementary error function exp(z²)·erfc(z)."""

    @staticmethod
    def formula(*args: Any) -> sp.Expr:
        return sp.exp(args[0] ** 2) * sp.erfc(args[0])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 2 * self.args[0] * self - 2 / sp.sqrt(sp.pi)


def voigt(x: Any, sigma: Any, gamma: Any) -> sp.Expr:
    """The Voigt profile of unit area, as SciPy's `voigt_profile`.

    `sigma` is the standard deviation of its Gaussian, and `gamma` the half width of its Lorentzian.
    """
    x, sigma, gamma = (as_expression(value, "An argument of voigt") for value in (x, sigma, gamma))
    scaled = erfcx((gamma - sp.I * x) / (sigma * sp.sqrt(2)))
    return sp.re(scaled, evaluate=False) / (sigma * sp.sqrt(2 * sp.pi))


class _OfArrays(sp.Expr):
    """A scalar made from matrix expressions."""

    is_commutative = True
    is_number = False


class Dot(_OfArrays):
    """The sum of the products of corresponding entries."""

    def doit(self, **hints: Any) -> sp.Expr:
        return dot(*(arg.as_explicit() for arg in self.args))

    def _latex(self, printer: Any) -> str:
        return r"\left\langle {}, {} \right\rangle".format(*map(printer._print, self.args))


class Entry(_OfArrays):
    """Each entry of a column expression in turn."""

    def _latex(self, printer: Any) -> str:
        return rf"{{\left({printer._print(self.args[0])}\right)_{{j}}}}"


class CrossEntropy(_OfArrays):
    """-log softmax(logits)[label], where the logits run over the entries of a column."""

    def _latex(self, printer: Any) -> str:
        logits, label = self.args
        return rf"\left(-\log {printer._print(Softmax(logits.args[0]))}_{{{printer._print(label)}}}\right)"


def dot(left: Any, right: Any) -> sp.Expr:
    """The scalar product of two columns. Of two matrices, the sum of their entries' products."""
    left, right = as_column(left, "An argument of dot"), as_column(right, "An argument of dot")
    if left.shape != right.shape:
        raise ModelError(f"dot needs two arrays of one shape, not {left.shape} and {right.shape}.")
    if isinstance(left, sp.MatrixBase) and isinstance(right, sp.MatrixBase):
        return sp.Add(*(a * b for a, b in zip(left, right, strict=True)))
    return Dot(left, right)


class Softmax(sp.MatrixExpr):
    """The column exp(z)/Σexp(z)."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.args[0].shape

    def _entry(self, i: Any, j: Any, **kwargs: Any) -> sp.Expr:
        logits = self.args[0]
        return sp.exp(logits[i, 0]) / sp.Add(*(sp.exp(logits[k, 0]) for k in range(self.rows)))

    def _latex(self, printer: Any) -> str:
        return rf"\operatorname{{softmax}}\left({printer._print(self.args[0])}\right)"


def softmax(logits: Any) -> Softmax:
    """Class probabilities from a list or a column of logits."""
    logits = as_column(logits, "The logits")
    if logits.shape[1] != 1:
        raise ModelError(f"softmax needs a list or a column of logits, not shape {logits.shape}.")
    return Softmax(logits)


def as_column(value: Any, what: str) -> Any:
    """A matrix expression as it is; a list or a NumPy array as an explicit one."""
    if getattr(value, "ndim", 0) == 2:
        return sp.ImmutableMatrix([as_column(row, what).T for row in value])
    if isinstance(value, list | tuple | sp.Tuple) or getattr(value, "ndim", 0) == 1:
        return sp.ImmutableMatrix([as_expression(entry, what) for entry in value])
    expr = as_expression(value, what)
    if not expr.is_Matrix:
        check_scalars([expr])
        raise ModelError(
            f"{what} must be a list or a column such as MatrixSymbol('w', d, 1), not {shown(expr)}."
        )
    return expr
