"""Integers that doubles cannot hold, such as times in nanoseconds: refused where the lost digits count."""

from collections.abc import Mapping

import numpy as np

from ...errors import DataError

LARGEST_EXACT = 2**53
SHARE_OF_RANGE = 1e-5
"""Rounding may move a value by this share of the values' range, which moves a fitted slope by less."""
SHARE_OF_GAP = 1e-3
"""It may change the gaps between neighbours by this share: a model may resolve them, whatever the range."""
CLOSE_GAPS = 0.25
"""The share of the gaps that may change by more, since random times come close by chance."""
_LOW_BITS = 2**11  # The rest of 64 bits fits a double.


def is_large(array: np.ndarray) -> bool:
    """Whether any number is where doubles skip integers."""
    if not array.size:
        return False
    if array.dtype.kind in "iu" and array.flags.c_contiguous:  # Quicker for a few, but it would stop at NaN.
        return max(array.item(array.argmax()), -array.item(array.argmin())) >= LARGEST_EXACT
    return bool(np.fmax.reduce(array, None) >= LARGEST_EXACT or np.fmin.reduce(array, None) <= -LARGEST_EXACT)


def may_round(array: np.ndarray) -> bool:
    """`as_numbers` leaves objects only where they hold such integers."""
    kind = array.dtype.kind
    return kind == "O" or (kind in "iuf" and array.itemsize >= 8 + (kind == "f") and is_large(array))


def check_rounding(arrays: Mapping[str, np.ndarray]) -> None:
    """Judge each array among the values of its size in all of them, as a model may subtract any two."""
    if not (suspects := [what for what, array in arrays.items() if may_round(array)]):
        return
    with np.errstate(all="ignore"):
        parts = {what: _split(array) for what, array in arrays.items() if array.dtype.kind in "iufO"}
    for what in suspects:
        doubles, lost = parts[what]
        for side in (doubles > 0, doubles < 0):
            if not (changed := side & (lost != 0)).any():
                continue
            ends = np.outer([doubles[changed].min(), doubles[changed].max()], [0.5, 2])
            near = [(d[kept := (ends.min() <= d) & (d <= ends.max())], e[kept]) for d, e in parts.values()]
            if _matters(*map(np.concatenate, zip(*near, strict=True))):
                first = int(changed.argmax())
                raise DataError(
                    f"{what} holds integers such as {int(doubles[first]) + int(lost[first])}, which double "
                    f"precision would move by up to {np.abs(lost).max():.0f}: too much for values so close "
                    "together. Subtract a common origin while they are integers, as with t - t[0]."
                )


def _split(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest doubles, and what they lack."""
    array = array.ravel()
    doubles = array.astype(float)
    if not may_round(array):
        return doubles, np.zeros(array.size)
    if array.dtype.kind == "O":
        return doubles, np.array([n - int(float(n)) if isinstance(n, int) else 0 for n in array], float)
    if array.dtype.kind == "f":  # Long doubles
        return doubles, np.nan_to_num(array - doubles).astype(float)
    low = array % _LOW_BITS
    return doubles, (array - low).astype(float) - doubles + low


def _matters(doubles: np.ndarray, lost: np.ndarray) -> bool:
    order = np.lexsort((lost, doubles))
    doubles, lost = doubles[order], lost[order]
    errors = np.diff(lost)
    gaps = np.diff(doubles) + errors
    touched = (gaps > 0) & ((lost[1:] != 0) | (lost[:-1] != 0))
    spoilt = np.count_nonzero(np.abs(errors) > SHARE_OF_GAP * gaps)
    return bool(np.ptp(lost) > SHARE_OF_RANGE * gaps.sum() or spoilt > CLOSE_GAPS * touched.sum())
