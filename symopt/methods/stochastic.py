"""The methods that step on minibatches. Each one's template is in templates/stochastic/."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Annotated, Any, Literal

from ..errors import ModelError
from ..runtime.compiled.recipes import Memory, StochasticRecipe, damping_share
from .method import COUNT, NOT_NEGATIVE, POSITIVE, Method, Totals, number

_SHARE = number(lambda value: 0 < value <= 1, "above 0 and at most 1")
_FEW = number(lambda value: value <= 500, "at most 500")
_SECANT = {"is_secant": True, "helpers": ("secant",)}
_SQUARE = Memory("The memory of online_bfgs", '"online_lbfgs", "tonga" or "sgd"', per_pair=3)


@dataclass(frozen=True)
class Stochastic(Method):
    """Base class of the methods that step on a minibatch's mean gradient, at η/(1 + decay·rows seen).

    Without `eta`, a short trial chooses it, and `decay` too unless that is given. With `eta`, the default
    is no decay. The default `epochs` is 10, or more if that would make fewer than 2,000 steps.
    `total_rows` tells `step` how many rows a penalty is spread over; the default is the minibatch's.
    """

    remembers = "averages"
    eta: Annotated[float | None, POSITIVE] = None
    _: KW_ONLY
    decay: Annotated[float | None, NOT_NEGATIVE] = None
    batch_size: Annotated[int, COUNT] = 100
    epochs: Annotated[int | None, COUNT] = None
    seed: Annotated[int, number(lambda v: 0 <= v < 2**53, "an integer from 0 to 2**53 - 1", Integral)] = 0
    total_rows: Annotated[int | None, COUNT] = None

    def recipe(self) -> StochasticRecipe:
        return StochasticRecipe(self.name, self.template, self.options(), self.metric, **self.needs)

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {self.metric: 1} if self.metric else {"identity": at.rows}


@dataclass(frozen=True, kw_only=True)
class SGD(Stochastic):
    """Steps along v = `momentum`·v + g. With `average`, the answer is a mean of the iterates."""

    name = "sgd"
    momentum: Annotated[float, number(lambda v: 0 <= v < 1, "at least 0 and less than 1")] = 0.0
    average: Literal[False, True] = False


@dataclass(frozen=True, kw_only=True)
class SecondOrderSGD(Stochastic):
    """Steps by the inverse of a running mean of the natural metric, or of an objective's Hessian."""

    name = "second_order_sgd"
    needs = {"learnt_directions": math.inf, "most_parameters": 2000}
    metric = "natural"


def _first_secant_metric(at: Totals, share: float, damping: float) -> dict[str, Any]:
    """The first step changes f by `share` of Σ|fᵢ|. Damping brings the plain identity into later ones."""
    weight = 1 / (share * at.magnitude)
    return {"identity": weight * at.squared_slope} if damping else {"scaled_identity": weight}


@dataclass(frozen=True, kw_only=True)
class OnlineBFGS(Stochastic):
    """BFGS without a line search, on the change of each minibatch's own gradient plus `damping`·step.

    Each update is scaled by `c` and the step by 1/`c`, so a small `c` explores new directions boldly.
    """

    name = "online_bfgs"
    needs = {**_SECANT, "learnt_directions": math.inf, "memory": _SQUARE}
    remembers = "differences"
    c: Annotated[float, _SHARE] = 0.001
    damping: Annotated[float, NOT_NEGATIVE] = 0.0

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return _first_secant_metric(at, min(1e-8 / self.c, 0.1), self.damping)


@dataclass(frozen=True, kw_only=True)
class OnlineLBFGS(Stochastic):
    """Online BFGS from the last `memory` steps alone."""

    name = "online_lbfgs"
    remembers = "differences"
    memory: Annotated[int, COUNT] = 10
    damping: Annotated[float, NOT_NEGATIVE] = 0.0

    @property
    def needs(self) -> dict[str, Any]:
        pairs = int(self.memory)
        memory = Memory("The memory of online_lbfgs", "a smaller memory", 3 * pairs, 2 * pairs)
        return {**_SECANT, "learnt_directions": 5 * pairs, "memory": memory}

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return _first_secant_metric(at, 1e-8, self.damping)


@dataclass(frozen=True, kw_only=True)
class Tonga(Stochastic):
    """Steps by (I + C/λ)⁻¹, where C = `gamma`·C + ggᵀ is cut to `rank` directions every `refresh` steps.

    λ is `damping`; by default, a block's mean ‖g‖² over the first 100 rows, times 10/(a minibatch's rows) or
    at least 0.1. With `blocks="auto"` each unit of a dense layer has a C of its own; with None all share one.
    """

    name = "tonga"
    rank: Annotated[int, COUNT, _FEW] = 5
    refresh: Annotated[int, COUNT, _FEW] = 10
    gamma: Annotated[float, _SHARE] = 0.995
    damping: Annotated[float | None, POSITIVE] = None
    blocks: Literal[None, "auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gamma**self.refresh > 1e-100:
            raise ModelError(
                f"Tonga: gamma must be such that gamma**refresh exceeds 1e-100, not {self.gamma!r}."
            )

    @property
    def needs(self) -> dict[str, Any]:
        width = int(self.rank + self.refresh)
        memory = Memory("The memory of tonga", "a lower rank or refresh", 0, 2 * width, 0, 2 * width**2)
        return {"has_blocks": True, "helpers": ("gram",), "memory": memory}

    def step_metric(self, at: Totals) -> dict[str, Any]:
        square, blocks = ("block_square", at.blocks) if self.blocks else ("gradient_square", 1)
        damping = self.damping or damping_share(at.rows) * at.squared_slope / (at.rows**2 * blocks)
        return {"identity": at.rows, square: 1 / (at.rows * damping)}
