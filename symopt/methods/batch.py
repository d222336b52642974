"""The methods that read all the rows at each step. Each one's template is in templates/methods/."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import sympy as sp

from ..errors import ModelError
from ..modelling.explicit import write_out
from ..runtime.compiled.recipes import Memory, Recipe
from .method import COUNT, NOT_NEGATIVE, POSITIVE, Method, Rule, Totals

_SECOND_ORDER: dict[str, Any] = {"max_iter": 2000, "max_iter_per_parameter": 0}


@dataclass(frozen=True)
class BatchMethod(Method):
    def recipe(self) -> Recipe:
        return Recipe(self.name, self.template, self.options(), self.metric, **self.needs)


@dataclass(frozen=True)
class GradientDescent(BatchMethod):
    """Steps along the gradient, at the rate `eta` or by a line search."""

    name = "gd"
    needs = {"max_iter": 100_000}
    eta: Annotated[float | None, POSITIVE] = None


@dataclass(frozen=True)
class Newton(BatchMethod):
    """Steps by the inverse Hessian. `solve` safeguards it where it is not positive definite."""

    name = "newton"
    needs = _SECOND_ORDER | {"needs_matrix": True}
    metric = "hessian"


@dataclass(frozen=True)
class GaussNewton(BatchMethod):
    """Steps by the inverse of JᵀJ, with a line search."""

    name = "gauss_newton"
    needs = _SECOND_ORDER
    template = "natural"
    metric = "natural"


@dataclass(frozen=True)
class LevenbergMarquardt(BatchMethod):
    """Steps by the inverse of JᵀJ + λD. `step` uses λ = `damping`; `solve` sets λ by a trust region.

    D is diag(JᵀJ) with `scaling="marquardt"`, and the identity with `scaling="identity"`.
    """

    name = "lm"
    needs = _SECOND_ORDER
    metric = "natural"
    damping: Annotated[float, NOT_NEGATIVE] = 1e-3
    scaling: Literal["marquardt", "identity"] = "marquardt"

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {"natural": 1, "identity" if self.scaling == "identity" else "diagonal": self.damping}


@dataclass(frozen=True)
class OuterProduct(BatchMethod):
    """Steps by the inverse of Σ gᵢgᵢᵀ. It needs at least as many terms as parameters."""

    name = "outer_product"
    needs = {"spare_terms": 0}
    metric = "outer_product"


@dataclass(frozen=True)
class NaturalGradient(BatchMethod):
    """Steps by the inverse of the loss's metric pulled back to the parameters: Fisher scoring."""

    name = "natural"
    needs = _SECOND_ORDER
    metric = "natural"


@dataclass(frozen=True)
class CovarianceNatural(BatchMethod):
    """Steps by the covariance C of the terms' gradients.

    Without `prior_variance` the direction is (C/N)⁻¹ḡ, the conservative strategy. With it, it is
    (I + C/(Nσ²))⁻¹ḡ, the aggressive one.
    """

    name = "covariance_natural"
    needs = property(lambda self: {"spare_terms": 1} if self.prior_variance is None else {})
    metric = "outer_product"
    prior_variance: Annotated[float | None, POSITIVE] = None

    def step_metric(self, at: Totals) -> dict[str, Any]:
        covariance = {"outer_product": 1 / at.count, "gradient_square": -1 / at.count**2}
        if self.prior_variance is None:
            return covariance
        return {"identity": at.count} | {name: w / self.prior_variance for name, w in covariance.items()}


@dataclass(frozen=True)
class BFGS(BatchMethod):
    """Secant updates of a dense inverse Hessian, with a strong Wolfe search."""

    name = "bfgs"
    needs = {"memory": Memory("The matrix of bfgs", '"lbfgs"', per_pair=1)}
    remembers = "differences"


@dataclass(frozen=True)
class LBFGS(BatchMethod):
    """BFGS from the last `memory` steps alone."""

    name = "lbfgs"
    remembers = "differences"
    memory: Annotated[int, COUNT] = 10

    @property
    def needs(self) -> dict[str, Any]:
        pairs = int(self.memory)
        return {"memory": Memory("The history of lbfgs", "a smaller memory", 24 * pairs, 2 * pairs)}


@dataclass(frozen=True)
class ConjugateGradient(BatchMethod):
    """Nonlinear conjugate gradient with restarts and a strong Wolfe search."""

    name = "cg"
    remembers = "differences"
    update: Literal["polak_ribiere", "fletcher_reeves", "hager_zhang"] = "polak_ribiere"


@dataclass(frozen=True)
class NewtonCG(BatchMethod):
    """Newton's step by conjugate gradient on exact Hessian-vector products. It forms no matrix."""

    name = "newton_cg"
    needs = {"multiplies": "hessian"}

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {"hessian": 1}


@dataclass(frozen=True)
class Metric(BatchMethod):
    """Steps by the inverse of a metric of your own.

    `matrix` maps a problem, or each term of a sum, to one row's symmetric SymPy matrix.
    """

    name = "metric"
    needs = {"needs_matrix": True}
    metric = "custom"
    matrix: Annotated[Callable[[Any], Any], Rule(callable, "a function from a problem to a SymPy matrix")]

    @classmethod
    def option_names(cls) -> list[str]:
        return []

    def of(self, term: Any) -> Any:
        """The checked matrix for one term."""
        matrix, size = self.matrix(term), len(write_out(term).params)
        if not getattr(matrix, "is_Matrix", False) or matrix.shape != (size, size):
            found = matrix.shape if getattr(matrix, "is_Matrix", False) else f"a {type(matrix).__name__}"
            raise ModelError(f"Metric's function must return a {size}×{size} SymPy matrix, not {found}.")
        matrix = sp.ImmutableMatrix(matrix)
        if matrix != matrix.T and not matrix.is_symmetric():
            raise ModelError("Metric's function must return a symmetric matrix.")
        return matrix
