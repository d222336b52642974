"""The choices that a solve makes before it begins: the method, its passes and how it stores the metric."""

from dataclasses import dataclass

from ..errors import ModelError
from .parameters import Layout
from .signature import Kernels
from .structure import Structure, arrow, dense, require_memory

TOL = 1e-8

ALWAYS_DENSE = 40
"""Up to this many parameters, groups are not worth exploiting."""
WIDEST_FOR_CERTIFICATE = 100
"""A method that forms no matrix has one this wide formed at its answer, and otherwise uses products."""
WIDEST_FOR_NEWTON = 200
"""Beyond this, "auto" does not form Hessians."""
WIDEST = 1000
"""Beyond this, a method that can do with products forms no matrix."""
MATRICES = 8
"""The copies of a metric that a solve may hold."""


@dataclass(frozen=True)
class Recipe:
    """A method as plain data."""

    name: str
    template: str
    metric: str | None
    options: tuple[float, ...]


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    layout: Layout
    structure: Structure
    method_pass: str
    """The pass that the method's own steps read."""
    metric: str
    """The metric in which the answer is certified."""
    stores_metric: bool
    predicts: bool
    squares: bool
    likelihood: bool
    linear: bool
    amplitudes: tuple[int, ...]
    """The parameters that enter the predictions linearly."""
    has_whitened: bool
    has_diagonal: bool
    max_iter: int
    tol: float = TOL

    @property
    def step_passes(self) -> tuple[str, ...]:
        """Those that a bare step surely needs."""
        metric = "hessian" if self.recipe.name == "newton_cg" else self.recipe.metric
        if metric is None or metric == self.method_pass:
            return (self.method_pass,)
        return (self.method_pass, *self._products(metric))

    @property
    def passes(self) -> tuple[str, ...]:
        """Those that a solve surely needs. Others are built if it comes to need them."""
        last = (self.metric,) if self.stores_metric else ("gradient", *self._products(self.metric))
        return tuple(dict.fromkeys(self.step_passes + last))

    def _products(self, metric: str) -> tuple[str, ...]:
        return (
            f"{metric}_times",
            *(["natural_diagonal"] if metric == "natural" and self.has_diagonal else []),
        )


def choose(kernels: Kernels, layout: Layout) -> str:
    """The method that "auto" stands for."""
    width = arrow(kernels.signature, layout).width
    if any(term.predicts for term in kernels.signature.terms):
        return "lm" if width <= WIDEST or kernels.offers("natural_diagonal") else "lbfgs"
    return "newton" if width <= WIDEST_FOR_NEWTON else "lbfgs"


def make_plan(kernels: Kernels, recipe: Recipe, layout: Layout) -> Plan:
    signature, size = kernels.signature, layout.size
    structure = (
        dense(size)
        if size <= ALWAYS_DENSE or recipe.metric in ("custom", "outer_product")
        else arrow(signature, layout)
    )
    predicts = any(term.predicts for term in signature.terms)
    second_order = recipe.metric in ("natural", "hessian")
    if recipe.metric in ("hessian", "custom"):
        stores = True
        what = f"The matrices of {recipe.name} for {size:,} parameters"
        require_memory(MATRICES * size * structure.width, what, '"newton_cg" or "lbfgs"')
    else:
        stores = structure.width <= (WIDEST if recipe.metric else WIDEST_FOR_CERTIFICATE)
    if recipe.name == "bfgs":
        require_memory(size * size, f"The matrix of bfgs for {size:,} parameters", '"lbfgs"')
    if recipe.name == "lbfgs":
        require_memory(int(recipe.options[0]) * (2 * size + 24), "The history of lbfgs", "a smaller memory")
    squares = all(term.squares for term in signature.terms)
    return Plan(
        recipe,
        layout,
        structure,
        method_pass=recipe.metric if recipe.metric and stores else "gradient",
        metric="natural" if predicts and recipe.metric != "hessian" else "hessian",
        stores_metric=stores,
        predicts=predicts,
        squares=squares,
        likelihood=any(term.noise in ("expected", "observed") for term in signature.terms),
        linear=squares and len(signature.linear) == len(signature.params),
        amplitudes=signature.linear if predicts else (),
        has_whitened=predicts and kernels.offers("whitened"),
        has_diagonal=predicts and not stores and kernels.offers("natural_diagonal"),
        max_iter=2000 if second_order else max(100_000 if recipe.name == "gd" else 20_000, 20 * size),
    )


def require_enough_terms(recipe: Recipe, terms: int, free: int) -> None:
    """Σgᵢgᵢᵀ is singular with fewer terms than parameters, and their covariance with as many."""
    if recipe.metric != "outer_product" or any(option > 0 for option in recipe.options):
        return
    needed = free + (recipe.name == "covariance_natural")
    if terms < needed:
        raise ModelError(
            f"{recipe.name} needs at least {needed} terms for {free} parameters, or its matrix is singular, "
            f'but f has {terms}. Use "newton" or "bfgs".'
        )
