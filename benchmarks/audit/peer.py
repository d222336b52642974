"""SciPy at its defaults, as its users call it."""

import numpy as np
from scipy import optimize

from .model import Functions
from .trials import Trial


def scipy_fit(trial: Trial, start: np.ndarray, functions: Functions) -> np.ndarray | None:
    """The point that SciPy returns, whether or not it claims success; None if it raises."""
    model, loss = trial.model, trial.model.loss.scipy
    box = optimize.Bounds(*model.box)
    try:
        if not loss:
            return optimize.minimize(trial.value, start, (functions,), bounds=box if model.bounds else None).x
        robust = {} if loss == "linear" else {"method": "trf", "loss": loss, "f_scale": trial.data["scale"]}
        zeros = np.zeros(trial.rows)
        return optimize.curve_fit(
            lambda _, *point: trial.residuals(point, functions), zeros, zeros, start, bounds=box, **robust
        )[0]
    except RuntimeError, ValueError:
        return None


def scipy_answers(trial: Trial) -> tuple[np.ndarray | None, np.ndarray | None]:
    """SciPy's answer from the trial's start, and a reference answer from the true values."""
    model = trial.model
    return scipy_fit(trial, trial.start, model.typed), scipy_fit(trial, trial.truth, model.careful)
