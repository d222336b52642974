"""The uncertainty of many small fits at once, from the matrices that they kept."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..abi import IS_FIXED, MARKS, ON_BOUND, Records, blank_records
from ..compiled.plan import Plan
from ..compiled.program import Origin
from ..linear.inverse import invert_stack
from ..signature import Signature
from ..status import CONVERGED
from .fit import Smoothing
from .uncertainty import Uncertainty, count_rows, default_kind, default_matrices, is_estimated


def kept_matrices(signature: Signature, plan: Plan) -> tuple[str, ...]:
    """The passes whose matrices are kept from each answer."""
    return default_matrices(signature) if plan.keeps_metric else ()


def records_for(signature: Signature, plan: Plan, count: int) -> Records:
    d, matrices = plan.layout.size, len(kept_matrices(signature, plan))
    information, meat = (d * (d + 1) // 2 * (matrices > k) for k in (0, 1))
    return blank_records(count, parameters=d, terms=len(signature.terms), information=information, meat=meat)


def observations(signature: Signature, rows: Sequence[int], records: Records) -> np.ndarray:
    return count_rows(signature, (rows - records.omitted).T) - records.zero_weights


def lower_triangles(packed: np.ndarray, d: int) -> np.ndarray:
    lower = np.zeros((*packed.shape[:-1], d, d))
    lower[..., *np.tril_indices(d)] = packed
    return lower


def batch_uncertainty(
    origin: Origin, rows: Sequence[int], records: Records, smoothing: Smoothing | None
) -> tuple[Uncertainty, np.ndarray]:
    """With the converged fits for which those matrices will not do, so that their rows must be read."""
    signature, flags, converged = origin.signature, records.flags, records.status == CONVERGED
    d, free, kind = flags.shape[1], flags & (ON_BOUND | IS_FIXED) == 0, default_kind(signature)
    information, counts = lower_triangles(records.information, d), observations(signature, rows, records)
    inverse, undetermined = invert_stack(origin.core(), information, records.is_factor, free)
    inverse = replace(inverse, rank=np.where(converged, inverse.rank, free.sum(axis=1)))
    scaled, will_do = inverse.covariance, ~np.isnan(records.information[:, 0])
    if kind == "sandwich":
        meat = inverse.stack_whitened(lower_triangles(records.meat, d), records.is_factor)
        scaled, dispersion = replace(scaled, left=scaled.left @ meat), np.linalg.trace(meat) / inverse.rank
        will_do &= (min(rows) > d) & ~undetermined.any(axis=1) & (smoothing is not None)
        if smoothing:
            will_do &= smoothing.is_needless(origin.problem, records.value, counts, inverse.rank, dispersion)
    undetermined |= free & (flags & MARKS != 0)
    facts = is_estimated(signature), records.value, counts, converged, flags & ON_BOUND != 0, undetermined
    return Uncertainty(kind, inverse, scaled, *facts), converged & ~will_do
