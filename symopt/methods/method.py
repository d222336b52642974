"""What every method declares."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

from ..errors import ModelError


class Totals(NamedTuple):
    """What a step may read at a point, beside matrices: the counts of fᵢ, rows and blocks, Σ|fᵢ|, and gᵀg."""

    count: Any
    rows: Any
    blocks: Any
    magnitude: Any
    squared_slope: Any


class Rule(NamedTuple):
    """What an option must be, stated in its annotation. None is allowed where that is the default."""

    holds: Callable[[Any], bool]
    text: str


def number(holds: Callable[[Any], bool], text: str, kind: Any = numbers.Real) -> Rule:
    return Rule(lambda value: isinstance(value, kind) and -math.inf < value < math.inf and holds(value), text)


POSITIVE = number(lambda value: value > 0, "a positive number")
NOT_NEGATIVE = number(lambda value: value >= 0, "zero or a positive number")
COUNT = number(lambda value: value > 0, "a positive integer", numbers.Integral)


@dataclass(frozen=True)
class Method:
    """Base class of the methods."""

    name: ClassVar[str]
    metric: ClassVar[str | None] = None
    """The metric that each step reads, if any."""
    remembers: ClassVar[str | None] = None
    """What later steps keep of earlier ones: "averages", or "differences" of gradients."""
    needs: ClassVar[Any] = {}
    """The fields of its recipe that differ from their defaults."""
    template: ClassVar[str]
    """Its file, which by default has its name."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "template" not in vars(cls):
            cls.template = cls.name

    def __post_init__(self) -> None:
        choices = self.choices()
        for option in fields(self):
            value, rules = getattr(self, option.name), getattr(option.type, "__metadata__", ())
            if allowed := choices.get(option.name):
                rules = [Rule(allowed.__contains__, " or ".join(map(repr, allowed)))]
            for rule in () if value is None is option.default else rules:
                if not rule.holds(value):
                    raise ModelError(
                        f"{type(self).__name__}: {option.name} must be {rule.text}, not {value!r}."
                    )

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
