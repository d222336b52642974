"""A change of parameters θ = φ(ψ), with the problem written out in scalars on both sides of it."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from ..errors import ModelError
from ..expressions.intermediates import expand_lets, expanded_size, replace_through_lets
from ..expressions.symbols import as_parameters, variables_in
from ..expressions.undefined import from_partials, to_partials
from ..graph.describe import describe
from ..methods import Method, Metric
from ..modelling import symbolic
from ..modelling.explicit import Writer
from ..modelling.formulation import Formulation
from ..modelling.substitution import apply, check_sign, read_mapping, replaced
from .examples import Examples
from .identities import proved_equal
from .numeric import Arithmetic, draw

_LARGEST_DETERMINANT = 4
_LARGEST_FACTORISATION = 300


def blocks_of(problem: Formulation, entries: Sequence[sp.Expr]) -> list[Any]:
    """For each entry of the parameters, the unit of a dense layer that it belongs to, or None."""
    if not any(isinstance(param, sp.MatrixSymbol) for param in problem.params):
        return [None] * len(entries)
    layers = {problem.params[k]: layer for layer in describe(problem).layers for k in layer if k is not None}
    return [(layers[e.parent], e.i) if getattr(e, "parent", None) in layers else None for e in entries]


class Side:
    """The problem in one parametrisation. Its matrices are for one row of a term, and made once."""

    def __init__(self, given: Formulation, writer: Writer, others: Iterable[Any]) -> None:
        self.given, self.writer = given, writer
        self._foreign = set(others).difference(given.params)
        scalars = writer.problem(given)
        self.problem = scalars.mapped(to_partials, scalars.params)
        self.params = scalars.params
        self.blocks = blocks_of(given, [writer.entries.get(param, param) for param in self.params])
        self._made: dict[Any, sp.Matrix] = {}

    def gradient(self, term: int) -> sp.Matrix:
        return self._once(term, lambda: symbolic.gradient(self.problem.terms[term].row, self.params))

    def matrix(self, term: int, name: str, method: Method) -> sp.Matrix:
        """A metric, or the "diagonal" of the method's metric."""
        if name == "diagonal":
            return sp.diag(*self.matrix(term, str(method.metric), method).diagonal())
        if isinstance(method, Metric):
            return self._once((term, method), lambda: self._custom(term, method))
        row = self.problem.terms[term].row
        return self._once((term, name), lambda: symbolic.metric(row, self.params, name))

    def _custom(self, term: int, method: Metric) -> sp.Matrix:
        matrix = method.of(self.given.terms[term])
        if foreign := variables_in(matrix) & self._foreign:
            raise ModelError(
                f"Metric's function uses {min(p.name for p in foreign)}, which only one parametrisation has. "
                "It is called in both, so take the symbols from its argument's `params`."
            )
        return sp.Matrix(to_partials(self.writer.write(matrix)))

    def _once(self, key: Any, make: Callable[[], sp.Matrix]) -> sp.Matrix:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class Change:
    """`old` is the problem in θ, `new` the same in ψ; `phi` is θ in terms of ψ, and `jacobian` is A."""

    def __init__(self, problem: Formulation, substitution: Mapping[Any, Any], params: Any) -> None:
        params = as_parameters(params)
        values = read_mapping(problem, substitution, params)
        _check_roles(problem, values, params)
        self.old = Side(problem, Writer(problem.params), params)
        writer = Writer(params)
        entries = [self.old.writer.entries.get(param, param) for param in self.old.params]
        self.phi = sp.Matrix([to_partials(writer.write(replaced(entry, values))) for entry in entries])
        if (count := len(writer.flatten(params))) != len(self.phi):
            raise ModelError(
                f"The substitution changes the number of parameters from {len(self.phi)} to {count}. "
                "Invariance compares two ways to write the same parameters, so the map must be invertible."
            )
        self.calculus = symbolic.Calculus(writer.flatten(params))
        self.jacobian = symbolic.readable(self.calculus.jacobian(self.phi))
        self.constants = sorted(variables_in(self.phi).difference(self.calculus.params), key=str)
        self._refuse_if_singular()
        self.new = Side(apply(problem, values, params), writer, problem.params)

    @property
    def terms(self) -> range:
        return range(len(self.old.problem.terms))

    def at_phi(self, matrix: Any) -> sp.Matrix:
        """A matrix in θ, as one in ψ."""
        return replace_through_lets(sp.Matrix(matrix), dict(zip(self.old.params, self.phi, strict=True)))

    def pulled_back(self, matrix: Any) -> sp.Matrix:
        """AᵀMA, for a matrix M in θ."""
        return self.jacobian.T * self.at_phi(matrix) * self.jacobian

    def is_affine(self) -> bool:
        """Whether φ follows its tangent everywhere. A constant A is not enough: φ may jump."""
        elsewhere = {param: sp.Dummy(**param.assumptions0) for param in self.new.params}
        move = sp.Matrix([there - here for here, there in elsewhere.items()])
        return proved_equal(replace_through_lets(self.phi, elsewhere), self.phi + self.jacobian * move)

    def shown(self, expr: Any) -> Any:
        """An expression or a matrix in the user's own arrays and functions."""
        if isinstance(expr, sp.MatrixBase):
            return sp.Matrix(self.shown(sp.Tuple(*symbolic.readable(expr)))).reshape(*expr.shape)
        return replace_through_lets(from_partials(expr), self.old.writer.entries | self.new.writer.entries)

    def singular_where(self) -> Any:
        """The condition on ψ under which A has no inverse, or is infinite."""
        factors: set[sp.Expr] = set()
        _, triangular = self.jacobian.strongly_connected_components_decomposition()
        for k in range(triangular.blockshape[0]):
            block = sp.ImmutableMatrix(triangular.blocks[k, k])
            if variables_in(block) and (block.rows > _LARGEST_DETERMINANT or block != expand_lets(block)):
                factors.add(sp.Determinant(block))
            else:
                factors.update(_factors(block.det(method="laplace" if variables_in(block) else "lu")))
        vanishing = (sp.Eq(self.shown(factor), 0, evaluate=False) for factor in factors)
        return sp.Or(*vanishing)

    def _refuse_if_singular(self) -> None:
        arithmetic, generator = Arithmetic(), random.Random(0)
        evaluate, size = arithmetic.evaluator(self.jacobian), len(self.phi)
        symbols, singular = [*self.calculus.params, *self.constants], False
        for scales in [(1,), (1, -1), (10,), (-10,), (0.1,), (1e3,), (-1e3,), (1e6,), (-1e6,)] * 3:
            values = evaluate({s: draw(s, generator, scales) for s in symbols}, Examples(generator))
            if all(map(arithmetic.is_real, values)):
                rows = [values[k : k + size] for k in range(0, len(values), size)]
                limit = 1e14 if self.jacobian.has(sp.Float) else 1e30
                if arithmetic.inverse(arithmetic.context.matrix(rows), limit) is not None:
                    return
                singular = True
        if singular:
            raise ModelError(
                "The substitution is singular: its Jacobian has no inverse at any point tried, so the new "
                "parameters cannot reach all values of the old ones."
            )


def _check_roles(problem: Formulation, values: Mapping[Any, Any], params: tuple[Any, ...]) -> None:
    data = problem.variables.difference(problem.params)
    if touched := data.intersection([*values, *params, *variables_in(values.values())]):
        raise ModelError(
            f"{', '.join(sorted(symbol.name for symbol in touched))} is data of the problem. A change of "
            "parameters is the same for every row, so it cannot hold or replace data."
        )
    for old, value in values.items():
        check_sign(old, value, must_prove=False)


def _factors(determinant: sp.Expr) -> list[sp.Expr]:
    """The factors, above or below the line, that might be zero for real symbols."""
    if not variables_in([determinant]):
        return []
    real = {symbol: sp.Dummy(real=True) for symbol in determinant.free_symbols if not symbol.is_real}
    if expanded_size([determinant]) <= _LARGEST_FACTORISATION and not determinant.has(sp.Float):
        is_trigonometric = determinant.has(sp.sin, sp.cos, sp.tan, sp.cot, sp.sinh, sp.cosh, sp.tanh)
        determinant = sp.factor(sp.trigsimp(determinant) if is_trigonometric else determinant)
    bases = (f.base if f.is_Pow else f for f in sp.Mul.make_args(sp.factor_terms(determinant)))
    return [base for base in bases if base.xreplace(real).doit().is_zero is not False]
