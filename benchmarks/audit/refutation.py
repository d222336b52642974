"""The search for a way down from a point that is claimed to be a minimum.

SciPy's solvers look for a clearly lower point. It counts only if mpmath agrees, and if a path leads there
on which f does not rise: a local minimum is not refuted by a better one beyond a barrier.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import optimize

from .trials import Trial

# These two are in `Trial.unit`s.
CLEAR_FALL = 1e-4
"""What a step of 0.014 standard errors would gain."""
BARRIER = 1e-8
"""The least rise that counts as one."""
RELATIVE_ROUNDING = 1e-13
# These three are relative to the parameters.
NUDGE, SIMPLEX, DIFFERENCE = 1e-2, 1e-4, 1e-4
FLOWN_OFF = 100
"""Beyond this multiple of its true value, a parameter is also tried in small steps, as an angle needs."""
EVALUATIONS = 40
"""For each parameter and each attempt; least squares, which seldom uses them up, gets more."""
HALVINGS, HALVINGS_AT_ENDS = 5, 30
"""How finely a segment is checked. A long one can hide a barrier close to either end."""


class _Lower(Exception):
    """Stops a solver that has got low enough."""


class _Search:
    """f about a claimed minimum, in steps relative to each parameter's size."""

    def __init__(self, trial: Trial, answer: np.ndarray, sizes: np.ndarray):
        self.trial, self.answer, self.sizes = trial, answer, sizes
        self.origin = np.zeros(answer.size)
        self.level = trial.value(answer)
        self.unit = trial.unit(self.level)
        rounding = RELATIVE_ROUNDING * abs(self.level)
        self.barrier, self.fall = BARRIER * self.unit + rounding, CLEAR_FALL * self.unit + 100 * rounding
        self.lows: list[np.ndarray] = []
        self.lowest = math.inf

    def point(self, step: np.ndarray) -> np.ndarray:
        point = self.answer + self.sizes * step
        return point.clip(*self.trial.model.box) if self.trial.model.bounds else point

    def rise(self, step: np.ndarray) -> float:
        return self.trial.value(self.point(step)) - self.level

    def _note(self, step: np.ndarray, rise: float) -> None:
        if rise < self.lowest:
            self.lowest = rise
            self.lows.append(step.copy())
            if rise < -self.fall:
                raise _Lower

    def _noted_rise(self, step: np.ndarray) -> float:
        self._note(step, rise := self.rise(step))
        return rise / self.unit

    def _noted_residuals(self, shifted: np.ndarray) -> np.ndarray:
        residuals = self.trial.residuals(self.point(shifted - 1))
        self._note(shifted - 1, residuals @ residuals / 2 - self.level)
        return residuals

    def _descend(self, step: np.ndarray) -> None:
        if self.rise(step) == math.inf:
            return
        if self.trial.model.loss.scipy == "linear":
            # MINPACK's differences are relative, so it works about one rather than zero.
            limit = 4 * EVALUATIONS * step.size
            options = {"ftol": 1e-12, "xtol": 1e-12, "maxfev": limit, "factor": 0.1}
            optimize.leastsq(self._noted_residuals, 1 + step, **options)
        else:
            options = {"gtol": 1e-4, "maxiter": EVALUATIONS}
            optimize.minimize(self._noted_rise, step, method="BFGS", options=options)

    def _crawl(self) -> None:
        size = self.origin.size
        simplex = np.vstack([self.origin, SIMPLEX * np.eye(size)])
        options = {"initial_simplex": simplex, "maxfev": EVALUATIONS * size, "xatol": 1e-6, "fatol": 1e-7}
        optimize.minimize(self._noted_rise, self.origin, method="Nelder-Mead", options=options)

    def _head_for(self, lead: np.ndarray) -> None:
        for share in np.geomspace(1e-6, 1, 13):
            self._noted_rise(share * (lead - self.answer) / self.sizes)

    def _attempts(self, lead: np.ndarray | None) -> Iterator[Callable[[], None]]:
        yield partial(self._descend, self.origin)
        yield self._crawl
        if lead is not None:
            yield partial(self._head_for, lead)
        nudge = np.random.default_rng(self.trial.number).normal(0, NUDGE, self.origin.size)
        yield partial(self._descend, nudge)
        for step in self._along_the_flattest_direction():
            yield partial(self._descend, step)

    def _along_the_flattest_direction(self) -> list[np.ndarray]:
        """A step each way, of one standard error at most: an inflection is too level to be left otherwise."""
        steps = DIFFERENCE * np.eye(self.origin.size)
        bends = np.array([[self.rise(a + b) + self.rise(-a - b) for a in steps] for b in steps])
        own = bends.diagonal() / 4
        hessian = (bends - own - own[:, None]) / (2 * DIFFERENCE**2 * self.unit)
        if not np.isfinite(hessian).all():
            return []
        curvatures, directions = np.linalg.eigh(hessian)
        step = directions[:, 0] / math.sqrt(max(curvatures[0], 1))
        return [step, -step]

    def lower_points(self, lead: np.ndarray | None) -> Iterator[list[np.ndarray]]:
        """The ever lower steps of each attempt that ends clearly below the answer."""
        for attempt in self._attempts(lead):
            self.lows, self.lowest = [], math.inf
            with suppress(_Lower):
                attempt()
            if self.lowest < -self.fall:
                yield [step for step in self.lows if self.rise(step) < 0]

    def joined(self, a: np.ndarray, b: np.ndarray, halvings: int, at_a: int, at_b: int) -> bool:
        """Whether f stays level or lower along a path from a to b, which may bend to follow a valley."""
        if max(halvings, at_a, at_b) <= 0:
            return True
        middle = (a + b) / 2
        if self.rise(middle) > self.barrier:
            across = np.linalg.svd([b - a])[2][1:] * np.linalg.norm(b - a) / 2
            sideways = optimize.minimize(
                lambda u: self.rise(middle + u @ across) / self.fall if u @ u < 1 else math.inf,
                np.zeros(len(across)),
                method="Nelder-Mead",
                options={"initial_simplex": 0.1 * np.eye(a.size, a.size - 1), "xatol": 1e-7, "fatol": 1e-5},
            )
            middle = middle + sideways.x @ across
            if self.rise(middle) > self.barrier:
                return False
        halves = (a, middle, halvings - 1, at_a - 1, 0), (middle, b, halvings - 1, 0, at_b - 1)
        return all(self.joined(*half) for half in halves)


def refute(trial: Trial, answer: np.ndarray, lead: np.ndarray | None = None) -> np.ndarray | None:
    """A clearly lower point that lies downhill from `answer`, if one is found. `lead` is a place to try."""
    sizes = np.maximum(np.abs(answer), 0.1 * np.abs(trial.truth))
    capped = np.minimum(sizes, FLOWN_OFF * np.abs(trial.truth))
    searches = [_Search(trial, answer, s) for s in ([sizes, capped] if (capped < sizes).any() else [sizes])]
    for search, path in ((each, path) for each in searches for path in each.lower_points(lead)):
        lower = search.point(path[-1])
        if not trial.exact_value(lower) < trial.exact_value(answer) - search.fall / 2:
            continue
        if all(
            search.joined(a, b, HALVINGS, HALVINGS_AT_ENDS, HALVINGS_AT_ENDS)
            for a, b in pairwise([search.origin, *path])
        ):
            return lower
    return None
