"""Which of the core's linear solvers serves a metric."""

from collections.abc import Callable
from dataclasses import dataclass

from .blocks import Blocks

LINEAR_SOLVERS: dict[str, Callable[[Blocks], bool] | None] = {
    "cholesky": lambda blocks: True,
    "qr": None,
    "reorthogonalised": None,
    "spectral": None,
    "conjugate_gradient": None,
}
"""The files of templates/linear/, each after those that it builds on, and the stored metrics that it suits.

A solve starts with the last that suits. The others take over where that loses digits, or no matrix is stored.
"""


@dataclass(eq=False)
class LinearPlan:
    """What the linear solvers are set up from."""

    blocks: Blocks
    stores_metric: bool = True
    has_whitened: bool = False
    has_diagonal: bool = False

    def __post_init__(self) -> None:
        self.stored_width = self.blocks.width * self.stores_metric
        self.linear_solver = [k for k, suits in LINEAR_SOLVERS.items() if suits and suits(self.blocks)][-1]
