"""How a metric is stored."""

from dataclasses import dataclass

import numpy as np

from ..inputs.parameters import Layout
from ..signature import Signature


@dataclass(frozen=True)
class Blocks:
    """Groups of `size` parameters that meet only each other and the shared ones. A dense metric has none."""

    width: int
    size: int
    grouped: int
    """The parameters in all the groups."""
    slots: list[int]
    """Each parameter's column where kernels write the metric."""
    order: list[int]
    """The parameters in the order of their elimination: group by group, then the shared ones."""
    diagonal: list[int]
    """In that order, the column of each one's diagonal entry in the factor."""


def dense(size: int) -> Blocks:
    places = list(range(size))
    return Blocks(size, 0, 0, places, places, places)


def group_indices(signature: Signature, layout: Layout) -> np.ndarray:
    """For each group, the flat indices of its parameters, in the grouping that leaves fewest shared."""
    tables = ([np.r_[layout.span(k)] for k in grouping] for grouping in signature.groupings)
    return max(map(np.column_stack, tables), key=np.size, default=np.empty((0, 1), int))


def arrow(signature: Signature, layout: Layout) -> Blocks:
    """The structure that the model's grouped parameters allow."""
    if not signature.groupings:
        return dense(layout.size)
    places, members = np.arange(layout.size), group_indices(signature, layout)
    shared, size = np.delete(places, members.ravel()), members.shape[1]
    slots = np.empty_like(places)
    slots[shared], slots[members] = np.arange(shared.size), shared.size + np.arange(size)
    width = shared.size + size
    diagonal = [*range(size)] * len(members) + [*range(size, width)]
    return Blocks(width, size, members.size, slots.tolist(), np.append(members, shared).tolist(), diagonal)


def symmetric(lower: np.ndarray) -> np.ndarray:
    """A whole matrix from one that is zero above its diagonal."""
    whole = lower.T.copy()
    whole.flat[:: len(whole) + 1] = 0
    whole += lower
    return whole
