"""Profile-likelihood intervals: how far one parameter can move while the others follow it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ConvergenceError, ModelError
from ..runtime.compiled.program import Program
from ..runtime.engines.single import solve_one
from ..runtime.inputs.validation import Inputs
from ..runtime.results.base_result import BaseResult
from ..runtime.results.fit import Fit
from ..runtime.results.uncertainty import require_likelihood

_TOLERANCE = 1e-5
_MOST_REFITS = 300
_FARTHEST = 1e9
"""In first steps. A profile that is still low there never rises."""
_GROWTH = 4.0
_CLEARLY_LOWER = 1e-3
_AT_REST = ("converged", "diverged", "no_effect")
"""A parameter that has run off leaves f at its limit, which is what the profile is there."""


def profile_ends(fit: Fit, wanted: list[int], quantile: float, result_type: type[BaseResult]) -> np.ndarray:
    """The lower and the upper ends, for the wanted entries of x."""
    signature, uncertainty = fit.signature, fit.uncertainty
    require_likelihood(signature)
    if signature.robust or uncertainty.kind == "sandwich":
        raise ModelError(
            'A profile needs a likelihood. With a robust loss or sandwich errors, use method="wald".'
        )
    ends = np.full((2, fit.layout.size), np.nan)
    if math.isnan(uncertainty.multiplier):
        return ends
    (program, inputs), x, errors = fit.outcome.reread(), fit.x, uncertainty.stderr()
    program, scale = program.automatic(), uncertainty.inverse.scale
    for j in wanted:
        if errors[j] <= 4 * math.ulp(x[j]):  # Fixed, or an exact fit.
            ends[:, j] = x[j]
            continue
        if math.isfinite(errors[j]):
            column = uncertainty.scaled.column(j) * scale
            first_step, tangent = quantile * errors[j], column / column[j]
        else:
            first_step, tangent = 0.1 * abs(x[j]) if abs(x[j]) > 1e-300 else 1.0, np.zeros_like(x)
        profile = _Profile(
            program, result_type, inputs, j, x, scale, fit.value, uncertainty.multiplier, quantile
        )
        ends[:, j] = profile.end(-1, first_step, tangent), profile.end(1, first_step, tangent)
    return ends


@dataclass(frozen=True)
class _Point:
    distance: float
    height: float
    """√(2Δf)/s, which is proportional to the distance in a linear model. NaN if the refit failed."""
    x: np.ndarray


@dataclass(frozen=True)
class _Profile:
    program: Program
    result_type: type[BaseResult]
    inputs: Inputs
    j: int
    best: np.ndarray
    units: np.ndarray
    lowest: float
    noise_variance: float
    target: float

    def end(self, side: int, first_step: float, tangent: np.ndarray) -> float:
        """Where the height reaches the target, by a safeguarded secant; the bound, if it never does."""
        parameters, centre = self.inputs.parameters, self.best[self.j]
        bound = (parameters.high if side > 0 else parameters.low)[self.j]
        room = abs(bound - centre)
        inside = previous = _Point(0.0, 0.0, self.best)
        beyond, stride, last_rise = math.inf, math.inf, 0.0
        distance, tangent = first_step, side * tangent
        for refit in range(_MOST_REFITS):
            if inside.distance >= min(room, _FARTHEST * first_step):
                return bound
            distance = min(distance, room, inside.distance + stride)
            if not (step := distance - inside.distance) > 0:
                return inside.x[self.j]  # As near as rounding allows.
            guess = inside.x + step * tangent
            point = self._refit(
                distance, bound if distance == room else centre + side * distance, guess, inside
            )
            if abs(point.height - self.target) <= _TOLERANCE * self.target:
                return point.x[self.j]
            if point.height < self.target:
                if abs(point.height - inside.height) > _TOLERANCE * step / distance:
                    last_rise = distance
                tangent, inside, stride = (point.x - inside.x) / step, point, 2 * stride
            elif step <= _TOLERANCE * distance + 4 * math.ulp(centre):
                if not math.isfinite(point.height) and last_rise < distance / 2:
                    return bound  # It has long been level, and only the arithmetic has overflowed.
                if math.isnan(point.height):
                    break
                return inside.x[self.j]  # A jump, or the edge of the model's domain.
            elif math.isfinite(point.height) and self._is_near(point.x, guess, inside.x):
                tangent, beyond = (point.x - inside.x) / step, distance
            else:  # It may have fallen into another valley, so its height proves nothing.
                stride = step / _GROWTH
                continue
            slope = (point.height - previous.height) / (distance - previous.distance or math.inf)
            distance += (self.target - point.height) / slope if slope > 0 else math.inf
            previous = point
            if beyond - inside.distance <= _TOLERANCE * inside.distance:
                # Only a refit from close by can confirm a jump.
                distance, beyond = beyond, math.inf
            elif beyond == math.inf:
                distance = min(distance, _GROWTH * inside.distance)
            elif not inside.distance < distance < beyond or refit % 4 == 3:
                distance = (inside.distance + beyond) / 2
        raise ConvergenceError(
            f"The profile of {parameters.layout.label(self.j)} could not be followed beyond "
            f"{inside.x[self.j]:.8g}, where the other parameters cannot be refitted. Bounds on them may help."
        )

    def _is_near(self, x: np.ndarray, guess: np.ndarray, origin: np.ndarray) -> bool:
        """Whether a refit ended close to where the path so far pointed."""
        miss, step = (
            (a - b)[self.units > 0] / self.units[self.units > 0] for a, b in ((x, guess), (guess, origin))
        )
        return bool(np.hypot.reduce(miss, initial=0) <= np.hypot.reduce(step, initial=0) / 2)

    def _refit(self, distance: float, value: float, guess: np.ndarray, near: _Point) -> _Point:
        parameters = self.inputs.parameters
        fixed = parameters.fixed.copy()
        fixed[self.j] = True
        height = math.inf
        for start in guess, near.x:
            x = np.clip(start, parameters.low, parameters.high)
            x[self.j] = value
            inputs = replace(self.inputs, parameters=replace(parameters, x=x, fixed=fixed))
            if not math.isfinite(self.program.value(inputs, x)):
                continue
            refit = self.result_type(solve_one(self.program, inputs))
            if refit.status == "not_finite":
                continue
            squared = 2 * (refit.value - self.lowest) / self.noise_variance
            if squared < -_CLEARLY_LOWER - 1e-12 * abs(self.lowest) / self.noise_variance:
                raise ConvergenceError(
                    f"The profile of {parameters.layout.label(self.j)} found a lower f, {refit.value:.10g} "
                    f"against {self.lowest:.10g}: this fit is a local minimum. Solve again from the error's "
                    "result.params.",
                    refit,
                )
            # Any point below the target proves that the profile is below it, converged or not.
            if refit.status in _AT_REST or squared < self.target**2:
                return _Point(distance, math.sqrt(max(squared, 0)), refit.x)
            height = math.nan
        return _Point(distance, height, x)
