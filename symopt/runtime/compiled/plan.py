"""The choices that a solve makes before it begins: the method, its passes and how it stores the metric."""

from ..abi import PASSES
from ..inputs.parameters import Layout
from ..linear.blocks import arrow, dense
from ..linear.solvers import LinearPlan
from ..machine import require_memory
from ..signature import Kernels
from .recipes import Recipe

ALWAYS_DENSE = 40
"""Up to this many parameters, groups are not worth exploiting."""
WIDEST_FOR_CERTIFICATE = 100
"""A method that forms no matrix has one this wide formed at its answer, and otherwise uses products."""
WIDEST_FOR_NEWTON_ALONE = 30
"""Beyond this, damping an indefinite Hessian costs as much as dozens of secant steps."""
WIDEST_FOR_NEWTON = 200
"""Beyond this, "auto" does not form Hessians."""
WIDEST = 1000
"""Beyond this, a method that can do with products forms no matrix."""
MATRICES = 16
"""The copies of a metric that a solve may hold, with the second solve that checks it."""
LARGEST_KEPT = 64
"""A result keeps the metric of up to this many parameters. Beyond, error bars read the data again."""
AUTO_CHOICES = ("lm", "newton", "lbfgs")


class Plan(LinearPlan):
    tol = 1e-8

    def __init__(
        self, kernels: Kernels, recipe: Recipe, layout: Layout, secant: Recipe | None = None
    ) -> None:
        """`secant` is a method that may take the first steps."""
        self.recipe, self.layout, signature, size = recipe, layout, kernels.signature, layout.size
        has_blocks = size > ALWAYS_DENSE and (recipe.metric is None or PASSES[recipe.metric].has_blocks)
        blocks, predicts = arrow(signature, layout) if has_blocks else dense(size), signature.predicts
        stores = recipe.needs_matrix or blocks.width <= (WIDEST if recipe.metric else WIDEST_FOR_CERTIFICATE)
        if recipe.needs_matrix:
            what = f"The matrices of {recipe.name} for {size:,} parameters"
            require_memory(MATRICES * size * blocks.width, what, '"newton_cg" or "lbfgs"')
        if recipe.memory:
            recipe.memory.require(size)
        has_diagonal = predicts and not stores and kernels.offers("natural_diagonal")
        super().__init__(blocks, stores, predicts and kernels.offers("whitened"), has_diagonal)
        self.method_pass = recipe.metric if recipe.metric and stores else "gradient"
        """The pass that the method's own steps read."""
        self.metric = "natural" if predicts and recipe.metric != "hessian" else "hessian"
        """The metric in which the answer is certified."""
        self.keeps_metric = size <= LARGEST_KEPT and stores and not blocks.size
        self.predicts, self.squares = predicts, signature.squares
        self.likelihood = any(term.noise in ("expected", "observed") for term in signature.terms)
        self.linear = self.squares and len(signature.linear) == len(signature.params)
        self.amplitudes = signature.linear if predicts else ()
        """The parameters that enter the predictions linearly."""
        is_dear = recipe.metric == "hessian" and blocks.width > WIDEST_FOR_NEWTON_ALONE
        self.opening = secant if is_dear else None
        """The method to begin with, if the Hessian is indefinite at the start."""
        self.max_iter = max(recipe.max_iter, recipe.max_iter_per_parameter * size)

    @property
    def step_passes(self) -> tuple[str, ...]:
        """Those that a bare step surely needs."""
        metric = self.recipe.multiplies or self.recipe.metric
        if metric is None or metric == self.method_pass:
            return (self.method_pass,)
        return (self.method_pass, *self._products(metric))

    @property
    def passes(self) -> tuple[str, ...]:
        """Those that a solve surely needs. Others are built if it comes to need them."""
        last = (self.metric,) if self.stores_metric else ("gradient", *self._products(self.metric))
        return tuple(dict.fromkeys(self.step_passes + last))

    def _products(self, metric: str) -> tuple[str, ...]:
        return str(PASSES[metric].times), *["natural_diagonal"] * (metric == "natural" and self.has_diagonal)


def choose(kernels: Kernels, layout: Layout) -> str:
    """The method that "auto" stands for."""
    width = arrow(kernels.signature, layout).width
    if kernels.signature.predicts:
        return "lm" if width <= WIDEST or kernels.offers("natural_diagonal") else "lbfgs"
    return "newton" if width <= WIDEST_FOR_NEWTON else "lbfgs"
