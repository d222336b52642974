"""One seeded fit: its data, its start, and its f by NumPy and by mpmath."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import mpmath
import numpy as np

from .model import Functions, Model

ROWS = (20, 200)
NOISE = (0.005, 0.02, 0.05)
"""As shares of the curve's range."""
UNITS = (1e-3, 0.1, 10, 1e3)
SHARE_IN_OTHER_UNITS, SHARE_AWKWARD, SHARE_REPEATED = 0.25, 0.3, 0.15
DIGITS = 80


def _round(values: np.ndarray) -> np.ndarray:
    return np.array([float(f"{value:.0e}") for value in values])


def _magnitude(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * 10 ** np.round(np.log10(np.abs(values)))


def _one(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return np.arange(values.size) == rng.integers(values.size)


STARTS: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "ones": lambda rng, truth: np.ones_like(truth),
    "zeros": lambda rng, truth: np.where(rng.random(truth.size) < rng.choice([0.4, 1]), 0, _magnitude(truth)),
    "equal": lambda rng, truth: np.full_like(truth, rng.choice([0.1, 0.5, 2, 5, 10])),
    "powers of ten": lambda rng, truth: _magnitude(truth),
    "round": lambda rng, truth: _round(truth * rng.uniform(0.6, 1.5, truth.size)),
    "wrong sign": lambda rng, truth: np.where(_one(rng, truth), -1, 1) * _round(truth),
    "factor of two": lambda rng, truth: truth * rng.choice([0.5, 2], truth.size),
}


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    number: int
    seed: int
    traits: tuple[str, ...]
    """The kind of start, and whatever is unusual in the data."""
    truth: np.ndarray
    start: np.ndarray
    data: dict[str, np.ndarray]

    def __str__(self) -> str:
        return f"{self.model.name} #{self.number} ({', '.join(self.traits)}; {self.rows} rows)"

    @property
    def rows(self) -> int:
        return self.data["x"].size

    @cached_property
    def columns(self) -> list[np.ndarray]:
        return [self.data[name] for name in self.model.columns]

    def residuals(self, point: np.ndarray, functions: Functions | None = None) -> np.ndarray:
        return (functions or self.model.careful).formula(*point, *self.columns) - self.data.get("y", 0)

    def value(self, point: np.ndarray, functions: Functions | None = None) -> float:
        """f by NumPy, or infinity outside its domain."""
        value = float((functions or self.model.careful).rows(*point, *self.columns).sum())
        return value if math.isfinite(value) else math.inf

    def exact_value(self, point: np.ndarray) -> float:
        """f by mpmath, or infinity outside its domain."""
        rough, total = self.model.careful.rows(*point, *self.columns), mpmath.mpf(0)
        with mpmath.workdps(DIGITS):
            exact = list(map(mpmath.mpf, point.tolist()))
            for row, fallback in zip(np.broadcast(*self.columns), rough.tolist(), strict=True):
                try:
                    total += self.model.exact_row(*exact, *(mpmath.mpf(float(entry)) for entry in row))
                except ArithmeticError, TypeError, ValueError:
                    total += fallback  # mpmath has no infinite 0**-1 to pass through.
        return float(total) if isinstance(total, mpmath.mpf) and math.isfinite(total) else math.inf

    def unit(self, value: float) -> float:
        """Twice the rise of f over one standard error, about a point where f has this value."""
        return 1.0 if self.model.loss.likelihood else 2 * abs(value) / self.rows


def draw(model: Model, number: int, seed: int = 0) -> Trial:
    """The same trial for the same arguments, whatever else is in the catalogue."""
    rng = np.random.default_rng([zlib.crc32(model.name.encode()), number, seed])
    traits = [list(STARTS)[number % len(STARTS)]]
    rows = round(math.exp(rng.uniform(*np.log(ROWS))))
    units = rng.choice(UNITS, 2).tolist() if rng.random() < SHARE_IN_OTHER_UNITS else [1, 1]
    truth = np.array(list(model.truth(*units).values()), float)
    if model.truth(*units) != model.truth(1, 1):
        traits.append("units of {:g} and {:g}".format(*units))
    truth *= rng.uniform(0.97, 1.03, truth.size)

    if model.sample:
        inputs = np.array(model.sample(rng, rows, *truth), float, ndmin=2)
    else:
        inputs = units[0] * rng.uniform(*model.span, (2, rows))
        if rng.random() < 0.5:
            inputs[0] = units[0] * np.linspace(*model.span, rows + 1)[1:]
    if rng.random() < SHARE_REPEATED:
        inputs = inputs[:, np.arange(rows) // 2 * 2]
        traits.append("repeats")
    if model.awkward and rng.random() < SHARE_AWKWARD:
        inputs[0, 0] = rng.choice(model.awkward)
        traits.append(f"x = {inputs[0, 0]:g}")

    data = dict(zip("xz", inputs, strict=False))
    if model.loss.observe:
        clean = model.careful.formula(*truth, *(data.get(name) for name in model.columns))
        noise = rng.choice(NOISE) * np.ptp(clean)
        data |= {"y": model.loss.observe(rng, clean, noise).astype(float), "scale": noise}
    start = np.clip(STARTS[traits[0]](rng, truth), *model.box)
    return Trial(model, number, seed, tuple(traits), truth, start, {key: data[key] for key in model.columns})
