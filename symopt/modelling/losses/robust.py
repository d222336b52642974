"""Robust losses for `Residuals`, as SciPy's `loss` and `f_scale`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from ...errors import ModelError
from ...expressions.formulas import as_one_formula


@dataclass(frozen=True)
class RobustLoss:
    """½c²ρ(r²/c²) of a residual r, with scale c. Its metric is the weight ρ′."""

    scale: Any = 1
    is_convex: ClassVar[bool] = True

    def __post_init__(self) -> None:
        scale = as_one_formula(self.scale, "The scale of a robust loss")
        if scale.is_Matrix or scale.is_nonpositive or (scale.is_number and not scale.is_positive):
            raise ModelError(f"The scale of a robust loss must be one positive, finite value, not {scale}.")
        object.__setattr__(self, "scale", scale)

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        raise NotImplementedError

    def share_within(self, mean_loss: Any, dispersion: Any) -> Any:
        """Roughly the share of the residuals that lie within the scale, without reading them.

        `dispersion` is Σψ²/Σψ′, for the loss's slope ψ. Outside the scale c, ψ is ±c and ψ′ is zero.
        """
        return float(self.scale) ** 2 / dispersion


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

    is_convex = False

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        spread = 1 + (r / self.scale) ** 2
        return self.scale**2 * sp.log(spread) / 2, 1 / spread

    def share_within(self, mean_loss: Any, dispersion: Any) -> Any:
        """The geometric mean of the weights. The dispersion says nothing, since ψ returns to zero."""
        return np.exp(-2 * mean_loss / float(self.scale) ** 2)


@dataclass(frozen=True)
class Smoothed(RobustLoss):
    """A loss whose metric is its mean curvature within `width` scales of each residual."""

    loss: Any = None
    width: Any = 1

    def loss_and_weight(self, r: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        reach = self.width * self.scale
        above, below = (end * self.loss.loss_and_weight(end)[1] for end in (r + reach, r - reach))
        return self.loss.loss_and_weight(r)[0], (above - below) / (2 * reach)
