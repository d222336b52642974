"""Why a solve ended."""

MESSAGES = {
    "running": "The solve has not ended.",
    "converged": "A further step would lower f by {gain:.1e}, which is within the tolerance of {limit:.1e}.",
    "max_iter": "The limit of {iterations} iterations was reached. Raise max_iter, or try a better start.",
    "max_time": "The time limit of {seconds:g} s was reached after {iterations} iterations.",
    "stopped": "The callback stopped the solve after {iterations} iterations.",
    "stalled": (
        "No step lowers f, although its slope promises a fall of {gain:.1e} and the tolerance is "
        "{limit:.1e}. The model may have a jump here, or be too flat. Try another start, or bounds."
    ),
    "imprecise": (
        "Precision ran out: rounding error hides whether f can fall by {gain:.1e}, and the tolerance is "
        "{limit:.1e}. Subtract large offsets from the data, write the model so that fewer digits cancel, "
        "or try another start."
    ),
    "diverged": (
        "f has no minimum this way: it only approaches a limit, or falls without one, with {names} "
        "running off ({values}). Try another start, bounds or a penalty."
    ),
    "no_effect": (
        "f does not respond to {names} here, so there is nothing to fit. Start where the model responds, "
        "or give bounds that keep it there."
    ),
    "edge": (
        "f is still falling where the model's domain ends, which {names} reached ({values}). Give bounds "
        "there, or write the model so that it cannot leave its domain."
    ),
    "too_small": "Residuals or derivatives are too small to square in double precision. Use other units.",
    "unstable": "f grew until it was not finite, so the rate is too large. Lower eta.",
    "not_finite": "f or its derivatives are not finite at the start.",
    "invalid_start": "The start is not finite, or is outside its bounds.",
    "invalid_data": "The data is missing or not finite, or breaks what the model requires of it.",
    "finished": "The epochs were run. The answer has not been shown to be a minimum.",
    "interrupted": "The solve was interrupted.",
    "out_of_memory": "The solve ran out of memory.",
}

SEPARATED = " With classes to predict, this usually means that the predictors separate them perfectly."

STATUSES = tuple(MESSAGES)
"""Compiled code knows each by its place here."""

CONVERGED, MAX_TIME, NOT_FINITE = map(STATUSES.index, ("converged", "max_time", "not_finite"))
INVALID_START, INVALID_DATA = map(STATUSES.index, ("invalid_start", "invalid_data"))
