"""What a method needs of the engines, as plain data that an export can carry."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..machine import require_memory
from ..signature import Signature


class Memory(NamedTuple):
    """The doubles that a method keeps between steps."""

    what: str
    alternative: str
    constant: int = 0
    per_parameter: int = 0
    per_pair: int = 0
    per_block: int = 0

    def require(self, size: int, blocks: int = 0) -> None:
        doubles = self.constant + (self.per_parameter + self.per_pair * size) * size + self.per_block * blocks
        require_memory(doubles, f"{self.what} for {size:,} parameters", self.alternative)


@dataclass(frozen=True)
class BaseRecipe:
    name: str
    template: str
    options: dict[str, float]  # NaN stands for None.
    metric: str | None = None  # The metric that each step reads, if any.
    memory: Memory | None = None

    @cached_property
    def key(self) -> str:
        """Tells whose memory a `State` holds."""
        return f"{self.name} {self.options}"


@dataclass(frozen=True)
class Recipe(BaseRecipe):
    """Of a batch method."""

    multiplies: str | None = None
    """A metric that steps only multiply by vectors."""
    needs_matrix: bool = False
    """Whether its metric is formed however large it is."""
    spare_terms: int | None = None
    """If its metric is singular unless there are enough fᵢ: how many beyond the free parameters."""
    max_iter: int = 20_000
    max_iter_per_parameter: int = 20


@dataclass(frozen=True)
class StochasticRecipe(BaseRecipe):
    helpers: tuple[str, ...] = ()
    """The templates that its own builds on."""
    learnt_directions: float = 0
    """In how many it learns the curvature. If in any, steps have the parameters' units: 1 is the top rate."""
    is_secant: bool = False
    has_blocks: bool = False
    """Whether it preconditions each block of parameters by their gradients' fading covariance."""
    most_parameters: float = math.inf
    """Finite if it factorises a matrix at every step."""

    def option(self, name: str, default: Any = None) -> Any:
        return default if math.isnan(self.options[name]) else self.options[name]

    def passes(self, signature: Signature) -> tuple[str, str]:
        """The one that steps read, and the one that scores a trial."""
        if self.metric is None:
            return "gradient", "value"
        return self.metric if signature.predicts else "hessian", "value"


def damping_share(rows: float) -> float:
    """TONGA's default damping, over a block's mean ‖g‖².

    A step divides g by about 1 + ‖g‖²/damping. If g came from a few rows and the damping were small, the rows
    that fit worst would count least, and the run would settle away from the minimum.
    """
    return max(0.1, 10 / rows)
