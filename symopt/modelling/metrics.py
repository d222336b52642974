"""Each metric, defined once for the symbolic display, the generated code and the invariance check.

For one piece with outputs y and loss L, every metric has the form JᵀWJ, where J = ∂y/∂θ. Some add the
outputs' own curvature, Σₖ (∂L/∂yₖ) ∇²yₖ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..errors import ModelError
from .pieces import Piece


@dataclass(frozen=True)
class Form:
    weights: Literal["stated", "loss_hessian", "slope_product"]
    """W: the piece's own M_Y, the Hessian of L in y, or the outer product of ∂L/∂y with itself."""
    curved: bool = False


def _hessian(piece: Piece) -> Form:
    return Form("loss_hessian", curved=True)


def _outer_product(piece: Piece) -> Form:
    return Form("slope_product")


def _natural(piece: Piece) -> Form:
    if piece.metric is None:  # A penalty predicts nothing, so it contributes its Hessian.
        return _hessian(piece)
    return Form("loss_hessian" if isinstance(piece.metric, str) else "stated")


_FORMS: dict[str, Callable[[Piece], Form]] = {
    "hessian": _hessian,
    "gauss_newton": _natural,
    "outer_product": _outer_product,
    "natural": _natural,
}


def canonical_kind(kind: str) -> str:
    """Check a metric's name, and give the two names of the pulled-back metric as one."""
    if not isinstance(kind, str) or kind not in _FORMS:
        raise ModelError(f"Unknown metric {kind!r}. Choose from {', '.join(map(repr, _FORMS))}.")
    return "natural" if kind == "gauss_newton" else kind


def form_of(kind: str, piece: Piece) -> Form:
    return _FORMS[kind](piece)
