"""From a tape to a problem, which is kept for later tapes with the same steps."""

import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np
import sympy as sp

from ..api.problems import Residuals
from ..errors import ModelError
from ..expressions.complexes import is_complex
from ..expressions.intermediates import let, subexpressions
from ..expressions.symbols import variables_in
from ..modelling.losses.robust import RobustLoss
from .fidelity import is_faithful
from .operations import apply, as_number
from .tape import Tape, is_round
from .traced import Traced

OBSERVED, WEIGHT, SCALE = "the ydata", "1/sigma", "the f_scale"
"""The data symbols that do not come from the tape. No argument can have these names."""

MOST_CURVES = 256
DEEPEST_NESTING = 12
STANDS_FOR_INFINITY = 1e100


class Curve:
    """The least-squares problem of a traced function.

    Round constants such as 2 or 0.5 are written into the formula. Any other is data, as is one that has been
    seen to change, so that a loop over some setting does not compile again and again.

    A `verbatim` formula hides each step from the next, so that nothing cancels and NaN passes as in NumPy.
    """

    def __init__(
        self,
        result: Traced,
        names: list[str],
        varying: set[int],
        weighted: bool,
        loss: type[RobustLoss] | None,
        verbatim: bool = False,
    ) -> None:
        tape, needed = result.tape, result.tape.needed_by(result.position)
        constants = {k: tape.constants[k] for k in needed if k in tape.constants}
        self.varying = varying | {k for k, value in constants.items() if not is_round(value)}
        self.literals = {k: value for k, value in constants.items() if k not in self.varying}
        self.is_verified = False
        self._settings, self._verbatim = (names, weighted, loss), self if verbatim else None
        self._has_unused_steps = len(needed) < len(tape.steps)

        leaves: dict[int, Any] = dict(enumerate(map(sp.Symbol, names)))
        data = {
            k: sp.Symbol(f"{tape.steps[k][0]}#{k}") for k in needed if k in tape.arrays or k in self.varying
        }
        leaves |= data | {k: sp.Rational(repr(value)) for k, value in self.literals.items()}
        values = _formulas(result, needed, leaves, verbatim)
        prediction = as_number(values[result.position])
        if is_complex(prediction):
            raise ModelError("The function's values are complex. Return their .real, .imag or np.abs.")
        used = variables_in([prediction])
        self.used = np.flatnonzero([leaves[j] in used for j in range(len(names))])
        """The parameters that the function depends on."""
        if not self.used.size:
            raise ModelError("The function's values do not depend on any of its parameters.")
        steps, kept = {k: tape.steps[k] for k in needed}, set(subexpressions([prediction]))
        is_whole = len(self.used) == len(names) and kept.issuperset(data.values())
        self.is_faithful = is_whole and is_faithful(steps, self.literals, values, kept)
        self._data = [(k, symbol.name) for k, symbol in data.items() if symbol in used]

        residual = (prediction - sp.Symbol(OBSERVED)) * (sp.Symbol(WEIGHT) if weighted else 1)
        self.problem = Residuals(
            residual, [leaves[j] for j in self.used.tolist()], loss(sp.Symbol(SCALE)) if loss else None
        )

    def is_trusted(self, tape: Tape) -> bool:
        """Whether an earlier check against the function holds for this call's numbers too.

        It need not where a write went unused, as one into a view does, or where pandas aligned by labels.
        """
        is_opaque = tape.met_container or (tape.was_written and self._has_unused_steps)
        return self.is_verified and not is_opaque

    def verbatim(self, result: Traced) -> Curve:
        """The same curve with the function's own domain, which is slower and may overflow."""
        if self._verbatim is None:
            names, weighted, loss = self._settings
            zeros = {k for k, value in self.literals.items() if not value}  # As data, they erase nothing.
            self._verbatim = Curve(result, names, self.varying | zeros, weighted, loss, verbatim=True)
        return self._verbatim

    def data(self, result: Traced, rows: int, finite: Any) -> tuple[dict[str, Any], bool]:
        """The tape's numbers as data, and whether all are as they were. `finite` needs no check.

        Data must be finite, but a function may pass through log(0), or discard NaN with np.where. Finite
        numbers stand in for those, and the answer must then be checked against the function itself.
        """
        data, is_exact = {}, True
        for position, name in self._data:
            values: Any = result.tape.arrays.get(position)
            if values is None:
                values = result.tape.constants[position]
            if values is not finite and not np.isfinite(values).all():
                values = np.nan_to_num(values, nan=1, posinf=STANDS_FOR_INFINITY, neginf=-STANDS_FOR_INFINITY)
                is_exact = False
            if getattr(values, "shape", ()) not in ((), (rows,)):
                values = np.broadcast_to(values, rows)
            data[name] = values
        return data, is_exact


_curves: dict[Any, Curve] = {}


def curve_for(
    function: Callable[..., Any], result: Traced, count: int, weighted: bool, loss: type[RobustLoss] | None
) -> Curve:
    """The curve for this tape. The function's identity only names parameters: the tape alone decides."""
    origin = getattr(function, "__code__", type(function))
    key = (origin, result.position, weighted, loss, *result.tape.steps)
    curve, constants, varying = _curves.get(key), result.tape.constants, set()
    if curve:
        if curve.literals.items() <= constants.items():
            return curve
        varying = curve.varying | {k for k, value in curve.literals.items() if value != constants[k]}
    curve = _curves[key] = Curve(result, parameter_names(function, count), varying, weighted, loss)
    for oldest in list(_curves)[:-MOST_CURVES]:
        _curves.pop(oldest, None)
    return curve


def argument_names(function: Callable[..., Any]) -> list[str]:
    """The function's positional arguments after the first, so far as they can be known."""
    if type(function) is FunctionType and not vars(function):  # inspect would take as long as a small fit.
        return list(function.__code__.co_varnames[1 : function.__code__.co_argcount])
    try:
        arguments = inspect.signature(function).parameters.values()
    except TypeError, ValueError:
        return []
    return [a.name for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][1:]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    named, rest = argument_names(function), "p"
    with suppress(TypeError):
        rest = inspect.getfullargspec(function).varargs or rest
    return [*named, *(f"{rest}[{j}]" for j in range(count))][:count]


def _formulas(result: Traced, needed: list[int], leaves: dict[int, Any], verbatim: bool) -> dict[int, Any]:
    """Each step in SymPy."""
    steps, values, depths = result.tape.steps, dict(leaves), Counter[int]()
    uses = Counter(operand for position in needed for operand in steps[position][1:])
    for position in needed:
        name, *operands = steps[position]
        if name == "mask":
            values[position] = leaves[position] > 0
        elif position not in leaves:
            given = [values[operand] for operand in operands]
            try:
                value = apply(name, list(map(_hidden, given)) if verbatim else given)
            except (TypeError, ValueError) as error:
                raise ModelError(f"The function's use of {name} cannot be compiled: {error}") from error
            depths[position] = 1 + max((depths[operand] for operand in operands), default=0)
            # SymPy's trees would repeat what is shared, and it recurses through what is deep.
            if isinstance(value, sp.Expr) and (uses[position] > 1 or depths[position] > DEEPEST_NESTING):
                value, depths[position] = value if value.is_number else let(value), 0
            values[position] = value
    return values


def _hidden(value: Any) -> Any:
    """A new name for each use. The compiler looks through a let, but not through what is unevaluated."""
    is_formula = isinstance(value, sp.Expr) and not value.is_number
    return let(sp.UnevaluatedExpr(value)) if is_formula else value
