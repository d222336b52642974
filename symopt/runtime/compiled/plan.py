"""The choices that a solve makes before it begins: the method, its passes and how it stores the metric."""

from collections.abc import Callable
from dataclasses import dataclass

from ..abi import PASSES
from ..inputs.parameters import Layout
from ..linear.blocks import Blocks, LinearPlan, arrow, dense
from ..machine import require_memory
from ..signature import Kernels
from .recipes import Recipe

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
LARGEST_KEPT = 64
"""A result keeps the metric of up to this many parameters. Beyond, error bars read the data again."""

LINEAR_SOLVERS: dict[str, Callable[[Blocks], bool] | None] = {
    "cholesky": lambda blocks: True,
    "qr": None,
    "spectral": None,
    "conjugate_gradient": None,
}
"""The files of templates/linear/, each after those that it builds on, and the stored metrics that it suits.

A solve starts with the last that suits. The others take over where that loses digits, or no matrix is stored.
"""

AUTO_CHOICES = ("lm", "newton", "lbfgs")


@dataclass(frozen=True, kw_only=True)
class Plan(LinearPlan):
    recipe: Recipe
    layout: Layout
    method_pass: str
    """The pass that the method's own steps read."""
    metric: str
    """The metric in which the answer is certified."""
    predicts: bool
    squares: bool
    likelihood: bool
    linear: bool
    amplitudes: tuple[int, ...]
    """The parameters that enter the predictions linearly."""
    max_iter: int
    tol: float = TOL

    @property
    def keeps_metric(self) -> bool:
        return self.layout.size <= LARGEST_KEPT and self.stores_metric and not self.blocks.size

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
        return (
            str(PASSES[metric].times),
            *(["natural_diagonal"] if metric == "natural" and self.has_diagonal else []),
        )


def choose(kernels: Kernels, layout: Layout) -> str:
    """The method that "auto" stands for."""
    width = arrow(kernels.signature, layout).width
    if kernels.signature.predicts:
        return "lm" if width <= WIDEST or kernels.offers("natural_diagonal") else "lbfgs"
    return "newton" if width <= WIDEST_FOR_NEWTON else "lbfgs"


def make_plan(kernels: Kernels, recipe: Recipe, layout: Layout) -> Plan:
    signature, size = kernels.signature, layout.size
    has_blocks = size > ALWAYS_DENSE and (recipe.metric is None or PASSES[recipe.metric].has_blocks)
    blocks, predicts = arrow(signature, layout) if has_blocks else dense(size), signature.predicts
    stores = recipe.needs_matrix or blocks.width <= (WIDEST if recipe.metric else WIDEST_FOR_CERTIFICATE)
    if recipe.needs_matrix:
        what = f"The matrices of {recipe.name} for {size:,} parameters"
        require_memory(MATRICES * size * blocks.width, what, '"newton_cg" or "lbfgs"')
    if recipe.memory:
        recipe.memory.require(size)
    return Plan(
        recipe=recipe,
        layout=layout,
        blocks=blocks,
        linear_solver=[name for name, suits in LINEAR_SOLVERS.items() if suits and suits(blocks)][-1],
        method_pass=recipe.metric if recipe.metric and stores else "gradient",
        metric="natural" if predicts and recipe.metric != "hessian" else "hessian",
        stores_metric=stores,
        predicts=predicts,
        squares=signature.squares,
        likelihood=any(term.noise in ("expected", "observed") for term in signature.terms),
        linear=signature.squares and len(signature.linear) == len(signature.params),
        amplitudes=signature.linear if predicts else (),
        has_whitened=predicts and kernels.offers("whitened"),
        has_diagonal=predicts and not stores and kernels.offers("natural_diagonal"),
        max_iter=max(recipe.max_iter, recipe.max_iter_per_parameter * size),
    )
