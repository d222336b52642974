"""What every method declares."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

from ..errors import ModelError
from ..runtime.compiled.recipes import BaseRecipe


class Totals(NamedTuple):
    """What a step may read at a point, beside matrices: the counts of fᵢ, rows and blocks, Σ|fᵢ|, and gᵀg."""

    count: Any
    rows: Any
    blocks: Any
    magnitude: Any
    squared_slope: Any


@dataclass(frozen=True)
class Method:
    """Base class of the methods."""

    name: ClassVar[str]
    metric: ClassVar[str | None] = None
    """The metric that each step reads, if any."""
    remembers: ClassVar[str | None] = None
    """What later steps keep of earlier ones: "averages", or "differences" of gradients."""

    template: ClassVar[str]
    """Its file, which by default has its name."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "template" not in vars(cls):
            cls.template = cls.name

    def __post_init__(self) -> None:
        for option, choices in self.choices().items():
            self._require_choice(option, choices)

    def recipe(self) -> BaseRecipe:
        raise NotImplementedError

    def needs(self) -> dict[str, Any]:
        """The fields of its recipe that differ from their defaults."""
        return {}

    @classmethod
    def option_names(cls) -> list[str]:
        """Those that the compiled step reads, by name."""
        return [option.name for option in fields(cls)]

    @classmethod
    def choices(cls) -> dict[str, tuple[str, ...]]:
        return {
            option.name: get_args(option.type) for option in fields(cls) if get_origin(option.type) is Literal
        }

    def options(self) -> dict[str, float]:
        """The numbers that the compiled step reads at run time. NaN is None, and a choice is its place."""
        values = {name: getattr(self, name) for name in self.option_names()}
        values |= {name: choices.index(values[name]) for name, choices in self.choices().items()}
        return {name: math.nan if value is None else float(value) for name, value in values.items()}

    def step_metric(self, at: Totals) -> dict[str, Any]:
        """The M of a first bare step -ηM⁻¹g, as the weights of the matrices it adds up.

        They are the metrics by name, "diagonal" (of `metric`), "identity", "scaled_identity" (gᵀg·I),
        "gradient_square" (ggᵀ) and "block_square" (ggᵀ within each unit of a layer, and within the rest).
        A weight may depend on gᵀg only if "identity" is among them.
        """
        return {self.metric or "identity": 1}

    def _require(self, option: str, holds: Callable[[Any], bool], what: str) -> None:
        value = getattr(self, option)
        if not holds(value):
            raise ModelError(f"{type(self).__name__}: {option} must be {what}, not {value!r}.")

    def _require_positive(self, *options: str, optional: bool = False) -> None:
        for option in options:
            if not (optional and getattr(self, option) is None):
                self._require(option, lambda v: is_finite(v) and v > 0, "a positive number")

    def _require_not_negative(self, option: str) -> None:
        self._require(option, lambda v: is_finite(v) and v >= 0, "zero or a positive number")

    def _require_count(self, *options: str) -> None:
        for option in options:
            self._require(
                option, lambda v: isinstance(v, numbers.Integral) and int(v) > 0, "a positive integer"
            )

    def _require_choice(self, option: str, choices: tuple[Any, ...]) -> None:
        self._require(option, lambda v: v in choices, " or ".join(map(repr, choices)))


def is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
