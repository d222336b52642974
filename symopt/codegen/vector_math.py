"""Picking out the SIMD routines that a module needs, so that no others are compiled.

Each is a `routine` block in templates/simd/routines/, which states the names that it defines and uses.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from ..graph.function_table import FUNCTIONS
from .rendering import render, template_folder

_FOLDER = "simd/routines"


class Routine(NamedTuple):
    text: str
    uses: tuple[str, ...]


def support(names: Iterable[str], besides: str = "") -> str:
    """The Cython that defines each name, or else `v_<name>`, less what the text `besides` holds.

    It belongs after simd/vector.pxi.
    """
    return "".join(f"{routine.text}\n\n" for routine in _needed(names) if routine.text not in besides)


def needs_scipy(names: Iterable[str]) -> bool:
    """Whether a module with these functions imports SciPy."""
    return library()["cython_special"] in _needed(names)


def _needed(names: Iterable[str]) -> dict[Routine, None]:
    """The routines for these names, each after those that it uses."""
    routines, ordered = library(), dict[Routine, None]()

    def include(routine: Routine) -> None:
        if routine not in ordered:
            for name in routine.uses:
                include(routines[name])
            ordered[routine] = None

    for name in sorted(names):
        include(routines.get(f"v_{name}") or routines[name])
    return ordered


@cache
def library() -> dict[str, Routine]:
    """Every routine, under each name that it defines."""
    routines: dict[str, Routine] = {}

    def routine(names: str, uses: str = "", *, caller: Callable[[], str]) -> str:
        routines.update(dict.fromkeys(names.split(), Routine(caller(), tuple(uses.split()))))
        return ""

    for path in (template_folder() / _FOLDER).glob("*.j2"):
        render(f"{_FOLDER}/{path.name}", routine=routine)
    for name, function in FUNCTIONS.items():
        if f"v_{name}" not in routines:
            render("simd/lane_by_lane.pxi.j2", routine=routine, name=name, function=function)
    return routines
