"""Robust losses for `Residuals`, as SciPy's `loss` and `f_scale`."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from ...errors import ModelError
from ...expressions.intermediates import as_expression


@dataclass(frozen=True)
class RobustLoss:
    """½c²ρ(r²/c²) of a residual r, with scale c. Its metric is the weight ρ′."""

    scale: Any = 1

    def __post_init__(self) -> None:
        scale = as_expression(self.scale, "The scale of a robust loss")
        if scale.is_Matrix or scale.is_nonpositive or (scale.is_number and not scale.is_positive):
            raise ModelError(f"The scale of a robust loss must be one positive, finite value, not {scale}.")
        object.__setattr__(self, "scale", scale)

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        raise NotImplementedError


class Huber(RobustLoss):
    """Quadratic for residuals within `scale`, linear beyond."""

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        c, inside = self.scale, sp.Abs(r) <= self.scale
        loss = sp.Piecewise((r**2 / 2, inside), (c * (sp.Abs(r) - c / 2), True))
        return loss, sp.Piecewise((1, inside), (c / sp.Abs(r), True))


class SoftL1(RobustLoss):
    """A smooth passage from quadratic to linear."""

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        root = sp.sqrt(1 + (r / self.scale) ** 2)
        return r**2 / (1 + root), 1 / root  # c²(root - 1), without the cancellation


class Cauchy(RobustLoss):
    """Logarithmic in large residuals, so that far outliers lose all influence."""

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        spread = 1 + (r / self.scale) ** 2
        return self.scale**2 * sp.log(spread) / 2, 1 / spread
