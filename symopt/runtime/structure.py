"""How a metric is stored."""

import os
from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from .parameters import Layout
from .signature import Signature


@dataclass(frozen=True)
class Structure:
    """An arrow: groups of `arms` parameters that meet only each other and the shared ones. Dense has none."""

    width: int
    arms: int
    grouped: int
    """The parameters in all the groups."""
    slots: list[int]
    """Each parameter's column where kernels write the metric."""
    order: list[int]
    """The parameters in the order of their elimination: group by group, then the shared ones."""
    leads: list[int]
    """In that order, each one's column in the factor."""


def dense(size: int) -> Structure:
    places = list(range(size))
    return Structure(size, 0, 0, places, places, places)


def group_indices(signature: Signature, layout: Layout) -> np.ndarray:
    """For each group, the flat indices of its parameters, in the grouping that leaves fewest shared."""
    choices = (
        np.column_stack([np.arange(layout.offsets[k], layout.offsets[k + 1]) for k in tables])
        for tables in signature.groupings
    )
    return max(choices, key=np.size, default=np.empty((0, 1), int))


def arrow(signature: Signature, layout: Layout) -> Structure:
    """The structure that the model's grouped parameters allow."""
    if not signature.groupings:
        return dense(layout.size)
    places, members = np.arange(layout.size), group_indices(signature, layout)
    shared, arms = np.delete(places, members.ravel()), members.shape[1]
    slots = np.empty_like(places)
    slots[shared], slots[members] = np.arange(shared.size), shared.size + np.arange(arms)
    width = shared.size + arms
    leads = [*range(arms)] * len(members) + [*range(arms, width)]
    return Structure(width, arms, members.size, slots.tolist(), np.append(members, shared).tolist(), leads)


def require_memory(doubles: int, what: str, alternative: str) -> None:
    """Refuse at once what would take more than half of the machine's memory."""
    if doubles > 2**24 and 16 * doubles > (
        memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    ):
        raise ModelError(
            f"{what} would take {8 * doubles / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB. "
            f"Use {alternative}."
        )


def symmetric(lower: np.ndarray) -> np.ndarray:
    """A whole matrix from one that is zero above its diagonal."""
    whole = lower.T.copy()
    whole.flat[:: len(whole) + 1] = 0
    whole += lower
    return whole
