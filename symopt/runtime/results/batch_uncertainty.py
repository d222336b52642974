"""The uncertainty of many small fits at once, from the matrices that they kept."""

from collections.abc import Sequence

import numpy as np

from ..abi import IS_FIXED, MARKS, ON_BOUND, Records, blank_records
from ..compiled.plan import Plan
from ..compiled.program import Origin
from ..linear.inverse import invert_stack
from ..signature import Signature
from ..status import CONVERGED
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


def batch_uncertainty(origin: Origin, rows: Sequence[int], records: Records) -> Uncertainty:
    signature, flags, converged = origin.signature, records.flags, records.status == CONVERGED
    d, free, kind = flags.shape[1], flags & (ON_BOUND | IS_FIXED) == 0, default_kind(signature)
    information = lower_triangles(records.information, d)
    inverse, undetermined = invert_stack(origin.core(), information, records.is_qr, free)
    meat = lower_triangles(records.meat, d) if kind == "sandwich" else None
    scaled = inverse.covariance if meat is None else inverse.stacked_sandwich(meat, records.is_qr)
    facts = is_estimated(signature), records.value, observations(signature, rows, records), converged
    without_errors = (flags & ON_BOUND != 0) | ~converged[:, None]
    undetermined |= free & (flags & MARKS != 0)
    return Uncertainty(kind, inverse, scaled, *facts, without_errors, undetermined)
