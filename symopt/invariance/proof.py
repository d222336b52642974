"""Proof that a method's direction, or its whole step, is the same in two parametrisations.

The gradient always transforms as g_ψ = Aᵀg_θ. So if each matrix that the step adds up satisfies
M_ψ = AᵀM_θA for one row, so does their sum over any data, and A·M_ψ⁻¹g_ψ = M_θ⁻¹g_θ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..expressions.intermediates import let, replace_through_lets
from ..methods import Method
from ..methods.method import Totals
from ..modelling.metrics import form_of
from ..modelling.symbolic import Calculus
from .change import Change, Side
from .identities import ROUNDING, proved_equal, seen_to_differ

_LARGEST_INVERSE = 3
_ONES = Totals(*[sp.S.One] * len(Totals._fields))

OF_GRADIENT: dict[str, Callable[[Any, Any, Any, bool], Any]] = {
    "identity": lambda g, i, j, together: int(i == j),
    "scaled_identity": lambda g, i, j, together: (g.T * g)[0] if i == j else 0,
    "gradient_square": lambda g, i, j, together: g[i] * g[j],
    "block_square": lambda g, i, j, together: g[i] * g[j] if together else 0,
}
"""The entries of the matrices of a step that need the total gradient at most."""


def of_gradient(name: str, side: Side, gradient: Any) -> list[list[Any]]:
    """The rows of such a matrix, for a gradient in SymPy or in mpmath."""
    blocks = list(enumerate(side.blocks))
    return [[OF_GRADIENT[name](gradient, i, j, ours == theirs) for j, theirs in blocks] for i, ours in blocks]


@dataclass(frozen=True)
class Obligation:
    """Two matrices that differ by M_ψ - AᵀM_θA, for the part `name` of the step's M."""

    name: str
    new: sp.Matrix
    old: sp.Matrix

    def is_proved(self) -> bool:
        return proved_equal(self.new, self.old)

    def is_seen_to_fail(self) -> bool:
        return seen_to_differ([(a, b) for a, b in zip(self.new, self.old, strict=True) if a != b])


def weights_of(method: Method, at: Totals = _ONES) -> dict[str, Any]:
    return {name: weight for name, weight in method.step_metric(at).items() if weight != 0}


def summed_matrices(method: Method) -> list[str]:
    """The matrices of the step that are sums over rows."""
    return [name for name in weights_of(method) if name not in OF_GRADIENT]


def obligations(change: Change, method: Method) -> list[Obligation]:
    """One for each matrix of the step, and for each term where the matrix is a sum over rows."""
    found = []
    for name in weights_of(method):
        if name in ("identity", "scaled_identity"):
            found.append(_identity(change, name))
        elif name == "block_square" and len({*change.old.blocks, *change.new.blocks}) > 1:
            found.append(_block_square(change))
        elif name not in OF_GRADIENT:  # The whole ggᵀ transforms as the gradient does.
            found += [_of_term(change, method, name, term) for term in change.terms]
    return found


def _identity(change: Change, name: str) -> Obligation:
    identity, gram = sp.eye(len(change.phi)), change.jacobian.T * change.jacobian
    if name == "scaled_identity":  # gᵀg takes up a common factor.
        gram /= gram[0, 0]
    # A rotation given in floating point is orthogonal only to its rounding.
    entries = [a if b.is_Float and abs(a - b) < ROUNDING else b for a, b in zip(identity, gram, strict=True)]
    return Obligation(name, identity, sp.Matrix(*gram.shape, entries))


def _block_square(change: Change) -> Obligation:
    gradient = sp.Matrix([sp.Dummy(f"g{k}") for k in range(len(change.phi))])
    new = sp.Matrix(of_gradient("block_square", change.new, change.jacobian.T * gradient))
    return Obligation(
        "block_square", new, change.pulled_back(of_gradient("block_square", change.old, gradient))
    )


def _of_term(change: Change, method: Method, name: str, term: int) -> Obligation:
    zero, jacobian = sp.zeros(len(change.phi)), change.jacobian
    kind = str(method.metric) if name == "diagonal" else name
    if kind == "custom":
        new, old = (side.matrix(term, name, method) for side in (change.new, change.old))
        return Obligation(name, new, change.pulled_back(old))
    defect = _curvature(change, kind, term)
    if name != "diagonal":
        return Obligation(name, defect, zero)
    if all(sum(entry != 0 for entry in jacobian[:, k]) == 1 for k in range(jacobian.cols)):
        return Obligation(name, sp.diag(*defect.diagonal()), zero)  # Such an A commutes with `diag`.
    metric = change.at_phi(change.old.matrix(term, kind, method)).applyfunc(let)
    diagonal = (jacobian[:, k].dot(metric * jacobian[:, k]) + defect[k, k] for k in range(jacobian.cols))
    return Obligation(name, sp.diag(*diagonal), jacobian.T * sp.diag(*metric.diagonal()) * jacobian)


def _curvature(change: Change, kind: str, term: int) -> sp.Matrix:
    """M_ψ - AᵀM_θA, from the metric's definition by the chain rule.

    JᵀWJ transforms exactly, as J_ψ = J_θA and W depends on the outputs alone. Where the definition adds
    the outputs' own curvature, Σₖ (∂f/∂θₖ) ∇²φₖ is left over.
    """
    defect = sp.zeros(len(change.phi))
    curved = [piece for piece in change.old.problem.terms[term].row.pieces if form_of(kind, piece).curved]
    if not curved:
        return defect
    calculus, value = Calculus(change.old.params), sp.Add(*(piece.value for piece in curved))
    for k, param in enumerate(change.old.params):
        bend = change.calculus.jacobian(change.jacobian[k, :])
        if any(entry != 0 for entry in bend):
            defect += let(change.at_phi([calculus.derivative(value, param)])[0]) * bend
    return defect


def directions_agree(change: Change, method: Method, unproved: list[Obligation]) -> bool:
    """A direct proof of A·v_ψ = v_θ, for a problem on which a defect happens not to matter."""
    if not summed_matrices(method) and all(owed.name != "block_square" for owed in unproved):
        # It is enough that A is orthogonal along each row's gradient.
        gradients = [change.at_phi(change.old.gradient(term)) for term in change.terms]
        return all(proved_equal(change.jacobian * (change.jacobian.T * g), g) for g in gradients)
    new, old = _direction(change, change.new, method), _direction(change, change.old, method)
    return new is not None and old is not None and proved_equal(change.jacobian * new, change.at_phi(old))


def steps_agree(change: Change, method: Method) -> bool:
    """A proof that a curved map is straight along the direction, given that the directions agree."""
    direction = _direction(change, change.new, method)
    if direction is None:
        return False
    step = -sp.Dummy("eta", positive=True) * direction
    moved = {param: param + move for param, move in zip(change.new.params, step, strict=True)}
    return proved_equal(replace_through_lets(change.phi, moved), change.phi + change.jacobian * step)


def _direction(change: Change, side: Side, method: Method) -> sp.Matrix | None:
    """M⁻¹g in symbols, for a small problem without data and a method without memory."""
    terms, size = range(len(side.problem.terms)), len(side.params)
    if (
        size > _LARGEST_INVERSE
        or method.remembers
        or change.old.problem.variables.difference(change.old.params)
    ):
        return None
    gradient = sum((side.gradient(term) for term in terms), sp.zeros(size, 1))
    count = sp.Integer(sum(len(term.row.pieces) for term in side.problem.terms))
    magnitude = sp.Add(*(abs(piece.value) for term in side.problem.terms for piece in term.row.pieces))
    at = Totals(count, sp.S.One, len(set(side.blocks)), magnitude, gradient.dot(gradient))
    metric = sp.zeros(size)
    for name, weight in weights_of(method, at).items():
        if name in OF_GRADIENT:
            metric += weight * sp.Matrix(of_gradient(name, side, gradient))
        else:
            metric += weight * sum((side.matrix(term, name, method) for term in terms), sp.zeros(size))
    metric = metric.applyfunc(let)
    general = sp.Matrix(size, size, lambda i, j: sp.Dummy())
    entries = dict(zip(general, metric, strict=True))
    determinant, diagonal = general.det().xreplace(entries), sp.Mul(*metric.diagonal())
    if not seen_to_differ([(diagonal + determinant, diagonal)]):
        return None
    return general.adjugate().xreplace(entries) * gradient / determinant
