"""The covariances of many small fits at once. They are those that `runtime.uncertainty` gives one by one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..covariance import Arrow, invert, invert_factor
from ..signature import Signature
from ..status import CONVERGED
from ..uncertainty import count_rows, is_estimated
from .records import IS_FIXED, MARKS, ON_BOUND, Records

_LEAST_PIVOT = 1e-6
"""With a smaller one, a fit needs the care that a single fit gets."""


class Spread(NamedTuple):
    """Each with the fits along its last axis."""

    stderr: np.ndarray
    covariance: np.ndarray
    dof: np.ndarray
    undetermined: np.ndarray


def observations(signature: Signature, rows: Sequence[int], records: Records) -> np.ndarray:
    return count_rows(signature, (rows - records.omitted).T) - records.weightless


def spread_of(signature: Signature, rows: Sequence[int], records: Records) -> Spread:
    flags, converged = records.flags.T, records.status == CONVERGED
    d, free = len(flags), flags & (ON_BOUND | IS_FIXED) == 0
    with np.errstate(all="ignore"):
        covariance, undetermined, rank = _invert(records, free, converged)
        dof = observations(signature, rows, records) - rank
        if records.filling.size:
            filling = np.where(free & free[:, None], _unpack(records.filling, d), 0)
            covariance = np.einsum("ikn,kjn->ijn", np.einsum("ikn,kjn->ijn", covariance, filling), covariance)
            covariance *= np.where(dof > 0, 1, np.nan)
        elif is_estimated(signature):
            covariance *= np.where(dof > 0, 2 * records.value / dof, np.nan)
        undetermined |= free & (flags & MARKS != 0)
        stderr = np.sqrt(np.maximum(covariance.diagonal().T, 0))
    stderr[~free], stderr[undetermined], stderr[flags & ON_BOUND != 0] = 0, np.inf, np.nan
    stderr[:, ~converged] = np.nan
    if not (known := np.isfinite(stderr)).all() or not free.all():
        covariance[~(known & known[:, None])] = np.nan
        covariance[(stderr == 0) | (stderr == 0)[:, None]] = 0
    covariance[range(d), range(d)] = stderr**2
    return Spread(stderr, covariance, dof, undetermined)


def _unpack(triangles: np.ndarray, d: int) -> np.ndarray:
    places = np.zeros((d, d), int)
    places[np.tril_indices(d)] = range(triangles.shape[1])
    return np.ascontiguousarray(triangles.T)[np.maximum(places, places.T)]


def _invert(records: Records, free: np.ndarray, converged: np.ndarray) -> tuple[np.ndarray, ...]:
    """The inverses over the free parameters, those of them that have no information, and the ranks."""
    d = len(free)
    matrices = _unpack(records.information, d)
    factors = matrices[..., records.rooted] * np.tri(d)[..., None]
    matrices[..., records.rooted] = np.einsum("ikn,jkn->ijn", factors, factors)
    lengths = np.sqrt(np.abs(matrices.diagonal().T))
    undetermined = free & (lengths == 0) & converged
    moving = free & (lengths != 0)
    scale = np.where(moving, 1 / lengths, 0)
    matrices *= scale * scale[:, None]
    matrices[range(d), range(d)] += ~moving
    clear = _invert_in_place(matrices) > _LEAST_PIVOT
    matrices *= scale * scale[:, None]
    rank = moving.sum(axis=0)
    for i in np.flatnonzero(~clear & converged):
        stored = _unpack(records.information[i : i + 1], d)[..., 0]
        if records.rooted[i]:
            inverse = invert_factor(np.triu(stored), free[:, i])
        else:
            inverse = invert(Arrow.dense(stored), free[:, i])
        matrices[..., i] = inverse.covariance.dense() * inverse.scale * inverse.scale[:, None]
        undetermined[:, i], rank[i] = inverse.undetermined(), inverse.rank
    return matrices, undetermined, rank


def _invert_in_place(matrices: np.ndarray) -> np.ndarray:
    """Gauss-Jordan across the last axis, much quicker than LAPACK on each. Gives the least pivots."""
    least = np.full(matrices.shape[-1], np.inf)
    for k in range(len(matrices)):
        column = matrices[:, k].copy()
        least = np.minimum(least, column[k])
        matrices[:, k] = 0
        matrices[k, k] = 1
        row = matrices[k] / column[k]
        matrices -= column[:, None] * row
        matrices[k] = row
    return least
