"""Who found the best minimum of a trial, and whether symopt's claim stands."""

import math
import warnings
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import symopt as so

from .model import Model
from .peer import scipy_answers
from .refutation import CLEAR_FALL, refute
from .trials import Trial, draw

FITS = 189
"""For each model, in a full run: 27 from each kind of start."""
SAME_MINIMUM = 1e-3
"""In `Trial.unit`s: the rise of f over 0.045 standard errors."""
SAME_VALUE = 1e-10
"""The relative error that a reported f may have, however large it is."""

type Memo = MutableMapping[str, Any]


@dataclass(frozen=True)
class Verdict:
    trial: Trial
    status: str
    ours: float = math.inf
    theirs: float = math.inf
    best: float = math.inf
    falsehood: str = ""
    """Why symopt's "converged" is false, if it is."""

    def _is_best(self, value: float) -> bool:
        return value < math.inf and value <= self.best + SAME_MINIMUM * self.trial.unit(self.best)

    @property
    def symopt_best(self) -> bool:
        return self.status == "converged" and not self.falsehood and self._is_best(self.ours)

    @property
    def scipy_best(self) -> bool:
        return self._is_best(self.theirs)

    @property
    def scipy_alone(self) -> bool:
        return self.scipy_best and not self.symopt_best

    def __str__(self) -> str:
        values = f"f = {self.ours:.8g}, SciPy {self.theirs:.8g}, best {self.best:.8g}"
        return f"{self.trial}: {self.status}, {values}. {self.falsehood}".strip()


@dataclass(frozen=True)
class Tally:
    fits: int
    false: int
    symopt_best: int
    scipy_best: int
    scipy_alone: int


def tally(verdicts: Iterable[Verdict]) -> Tally:
    marks = [(1, bool(v.falsehood), v.symopt_best, v.scipy_best, v.scipy_alone) for v in verdicts]
    return Tally(*np.reshape(marks, (-1, 5)).sum(axis=0, dtype=int).tolist())


def audit(model: Model, fits: int = FITS, seed: int = 0, memo: Memo | None = None) -> list[Verdict]:
    return [judge(draw(model, number, seed), memo) for number in range(fits)]


def judge(trial: Trial, memo: Memo | None = None) -> Verdict:
    """Fit the trial both ways. `memo`, such as a shelf, keeps all that does not depend on symopt's code."""
    memo = {} if memo is None else memo

    def recall(work: Callable[..., Any], *points: np.ndarray | None) -> Any:
        places = [None if point is None else point.tolist() for point in points]
        key = repr((work.__name__, trial.model.name, trial.number, trial.seed, places))
        if key not in memo:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                memo[key] = work(trial, *points)
        return memo[key]

    if recall(Trial.value, trial.start) == math.inf:
        return Verdict(trial, "no start")
    their_point, reference = recall(scipy_answers)
    model = trial.model
    with warnings.catch_warnings(action="ignore", category=so.ConvergenceWarning):
        try:
            fit = model.problem.solve(trial.start, trial.data, bounds=model.named_bounds, strict=False)
        except so.SymoptError as error:
            fit, status = None, type(error).__name__
        else:
            status = fit.status
    points = [fit.x if fit is not None and np.isfinite(fit.x).all() else None, their_point, reference]

    values = [math.inf if point is None else recall(Trial.value, point) for point in points]
    settled = values[2]
    for i, point in enumerate(points):
        # Rounding can make f look low, so whatever beats the reference, or differs from symopt, is checked.
        suspect = values[i] < settled - SAME_MINIMUM * trial.unit(settled)
        if point is not None and (suspect or (i == 0 and not _agree(trial, fit.value, values[0]))):
            values[i] = recall(Trial.exact_value, point)

    falsehood = ""
    if status == "converged":
        if not _agree(trial, fit.value, values[0]):
            falsehood = f"It reports f = {fit.value:.8g}."
        elif (lower := recall(refute, fit.x, reference)) is not None:
            falsehood = f"f falls from {fit.x.tolist()} to {lower.tolist()}."
    return Verdict(trial, status, values[0], values[1], min(values), falsehood)


def _agree(trial: Trial, reported: float, value: float) -> bool:
    return math.isclose(reported, value, rel_tol=SAME_VALUE, abs_tol=CLEAR_FALL * trial.unit(reported))
