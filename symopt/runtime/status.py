"""Why a solve ended."""

MESSAGES = {
    "running": "The solve has not ended.",
    "converged": "A further step would lower f by {gain:.1e}, which is within the tolerance.",
    "max_iter": "The limit of {iterations} iterations was reached. Raise max_iter, or try a better start.",
    "max_time": "The time limit was reached after {iterations} iterations.",
    "stopped": "The callback stopped the solve after {iterations} iterations.",
    "stalled": (
        "No step lowers f, yet this is not a stationary point. The model may have a kink, a jump or the "
        "edge of its domain here, or be too flat. Try another start, or bounds."
    ),
    "diverged": (
        "f has no minimum this way: it only approaches a limit, or falls without one, as {names} run off. "
        "In a logistic regression, this means that the classes are separated. Try another start, bounds "
        "or a penalty."
    ),
    "no_effect": (
        "f does not respond to {names} here, so they were not fitted. Start where they have an effect, "
        "or fix them."
    ),
    "edge": (
        "f is still falling at the edge of the model's domain, such as a mean of zero, which {names} "
        "reached. Give bounds there, or a model that cannot leave the domain."
    ),
    "imprecise": "Precision ran out.",
    "too_small": "Residuals or derivatives are too small to square in double precision. Use other units.",
    "unstable": "f grew until it was not finite, so the rate is too large. Lower eta.",
    "not_finite": "f or its derivatives are not finite at the start.",
    "invalid_start": "The start is not finite, or is outside its bounds.",
    "invalid_data": "The data is missing or not finite, or breaks what the model requires of it.",
    "finished": "The epochs were run. The answer has not been shown to be a minimum.",
    "interrupted": "The solve was interrupted.",
    "out_of_memory": "The solve ran out of memory.",
}

STATUSES = tuple(MESSAGES)
"""Compiled code knows each by its place here."""

CONVERGED, NOT_FINITE = map(STATUSES.index, ("converged", "not_finite"))
INVALID_START, INVALID_DATA = map(STATUSES.index, ("invalid_start", "invalid_data"))
