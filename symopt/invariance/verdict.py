"""What an invariance check returns."""

import html
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sympy as sp

Level = Literal["step", "flow", "none", "undecided"]


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A point where the directions differ. Points and data are by name, as `Solver.step` takes them."""

    old_point: dict[str, Any]
    new_point: dict[str, Any]
    data: dict[str, Any]
    """Rows of data, and values for any constants of the substitution."""
    functions: dict[Any, sp.Lambda]
    """What each undefined function was taken to be."""
    old_direction: np.ndarray
    """v_θ, flat."""
    mapped_direction: np.ndarray
    """A·v_ψ: the direction taken in the new parameters, as it moves the old ones."""
    gap: float
    """The distance between the two, relative to the longer."""

    def __str__(self) -> str:
        lines = [f"at {_listed(self.new_point)}, that is {_listed(self.old_point)}"]
        lines += [f"with {_listed({name: value})}" for name, value in self.data.items()]
        lines += [f"with {f(*example.variables)} = {example.expr}" for f, example in self.functions.items()]
        lines += [
            f"the old parameters give the direction {_shown(self.old_direction)}",
            f"the new ones, mapped back, give       {_shown(self.mapped_direction)}",
            f"a relative gap of {self.gap:.2g}",
        ]
        return "\n".join(lines)


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    return f"[{', '.join(map(_shown, value))}]" if np.ndim(value) else f"{value:.6g}"


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether a method's bare steps depend on the parametrisation, for θ = φ(ψ) with A = ∂φ/∂ψ."""

    level: Level
    """The same iterates ("step"), the same directions ("flow"), refuted ("none"), or "undecided"."""
    method: str
    reasons: tuple[str, ...]
    defect: sp.Matrix | None = None
    """M_ψ - AᵀM_θA for one row of each term, in the new parameters. None if time ran out before it."""
    counterexample: Counterexample | None = None
    singular: Any = None
    """The SymPy condition under which A is singular or infinite; false if never. None if time ran out."""
    equivalent_metric: sp.Matrix | None = None
    """For a method that starts along the plain gradient, AᵀA: its metric as seen from the new parameters."""

    @property
    def explanation(self) -> str:
        lines = [f"{self.method}: {self.level}", *self.reasons]
        if self.singular is not None and self.singular is not sp.false:
            places = " or ".join(sorted(f"{case.lhs} = 0" for case in sp.Or.make_args(self.singular)))
            lines.append(f"The substitution is singular where {places}; the verdict holds elsewhere.")
        if self.counterexample is not None:
            lines += ["Counterexample:", *(f"  {line}" for line in str(self.counterexample).splitlines())]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.explanation

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self.explanation)}</pre>'
