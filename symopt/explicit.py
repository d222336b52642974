"""Arrays written out in scalars, for symbolic work on small problems."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sympy as sp

if TYPE_CHECKING:
    from .problems import Problem


@dataclass(frozen=True)
class Explicit:
    problem: Problem
    """The same problem in scalar symbols alone."""
    entries: dict[sp.Symbol, sp.Expr]
    """The array entry that each new symbol stands for."""

    @property
    def params(self) -> tuple[sp.Symbol, ...]:
        return self.problem.params

    def restore(self, expr: Any) -> Any:
        return expr.xreplace(self.entries)


def write_out(problem: Problem) -> Explicit:
    return Explicit(problem, {})
