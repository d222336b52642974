"""Many fits, and the drop-in `curve_fit`.

Each fit of a batch has 64 points. A peer's share of the work is the first fits of the same batch.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

import symopt as so

from ..curves import decay, gauss1, peak
from ..harness import Case, Row, Slow, compare, extra_memory, measure, size
from ..likelihoods import LIKELIHOODS
from ..peers import ceres, scipy_fits
from ..peers.jax_setup import JAX, jax, jitted, jnp, least_squares

FITS = size(10**5)


def peaks(fits: int) -> dict[str, np.ndarray]:
    rng, x = np.random.default_rng(0), np.linspace(*peak.span, 64)
    truth = np.array(peak.truth)[:, None, None] * rng.uniform(0.8, 1.2, (4, fits, 1))
    return {"x": x, "y": rng.normal(peak.numpy(x, *truth), peak.noise)}


def vmapped(fit: Any, start: Any, x: np.ndarray, y: np.ndarray) -> Slow:
    """A JAX function of one fit, mapped over a twentieth of the batch."""
    return Slow(jitted(jax.vmap(fit, (None, None, 0)), np.array(start, float), x, y[: FITS // 20]), 1 / 20)


def gaussian_peaks() -> Iterator[Row]:
    data = peaks(FITS)
    x, y, solve = data["x"], data["y"], partial(peak.problem.solve_many, peak.start, data)
    ours, alone = measure(lambda: solve().x), measure(lambda: solve(threads=1).x)
    loops = {
        "as usually called": lambda row: scipy.optimize.curve_fit(peak.numpy, x, row, peak.start)[0],
        "with a hand-written Jacobian": partial(scipy_fits.fit, peak, x),
    }
    for manner, fit in loops.items():
        loop = Slow(lambda fit=fit: np.array([*map(fit, y[: FITS // 50])]), 1 / 50)
        yield compare(ours, {f"A loop over {scipy_fits.NAME} {manner}": loop}, 200, digits=4)
    yield compare(
        ours, {"Optimistix, `jit(vmap)`": vmapped(least_squares(peak), peak.start, x, y)}, 50, digits=4
    )
    yield compare(alone, {ceres.NAME: ceres.fits("peak", peak.start, x, y)}, 3, digits=4, detail="one thread")
    two = measure(lambda: solve(threads=2).x)
    yield Row(two.seconds, "symopt, one thread", alone.seconds, 1.7, detail="two threads")


def poisson_decays() -> Iterator[Row]:
    rng, x, start = np.random.default_rng(0), np.linspace(*decay.span, 64), (80.0, 1.0, 8.0)
    truth = np.array([100, 1.3, 10])[:, None, None] * rng.uniform(0.8, 1.2, (3, FITS, 1))
    y = rng.poisson(decay.numpy(x, *truth)).astype(float)

    def scoring(p: Any, x: Any, y: Any) -> Any:
        def step(state: Any) -> Any:
            p = state[0]
            mean, jacobian = decay.formula(JAX, x, *p), jax.jacfwd(lambda q: decay.formula(JAX, x, *q))(p)
            change = jnp.linalg.solve(jacobian.T / mean @ jacobian, jacobian.T @ (1 - y / mean))
            return p - change, jnp.abs(change / p).max()

        return jax.lax.while_loop(lambda state: state[1] > 1e-5, step, (p, 1.0))[0]

    solve = partial(LIKELIHOODS["Poisson"].problem.solve_many, start, {"x": x, "y": y})
    yield compare(
        lambda: solve().x, {"Fisher scoring in JAX, `jit(vmap)`": vmapped(scoring, start, x, y)}, digits=4
    )
    tiny = Slow(ceres.fits("counts", start, x, y[: FITS // 5]), 1 / 5)
    peer = {f"{ceres.NAME} on deviance residuals": tiny}
    yield compare(lambda: solve(threads=1).x, peer, digits=4, detail="one thread")


def million_fits() -> Iterator[Row]:
    data = peaks(FITS)
    data["y"] = data["y"].astype(np.float32)
    base = measure(partial(peak.problem.solve_many, peak.start, data)).seconds
    data["y"] = np.tile(data["y"], (10, 1))
    solve = partial(peak.problem.solve_many, peak.start, data)
    output = len(data["y"]) * 8 * (2 * len(peak.start) + 1)  # Parameters, their errors and f
    detail = "memory beyond the input, the parameters, their errors and f"
    yield Row(max(extra_memory(solve) - output, 0), unit="bytes", target=100e6, detail=detail)
    yield Row(measure(Slow(solve)).seconds / base, unit="×", target=11, detail="time over that of 10⁵")


def drop_in(rows: int, target: float) -> Row:
    def model(x: Any, b1: Any, b2: Any, b3: Any, b4: Any, b5: Any, b6: Any, b7: Any, b8: Any) -> Any:
        return (
            b1 * np.exp(-b2 * x) + b3 * np.exp(-(((x - b4) / b5) ** 2)) + b6 * np.exp(-(((x - b7) / b8) ** 2))
        )

    def answer(curve_fit: Any) -> np.ndarray:
        popt, pcov = curve_fit(model, data["x"], data["y"], gauss1.start)
        return np.array([popt, pcov.diagonal()])

    data = gauss1.data(size(rows))
    peer = {f"{scipy_fits.NAME}, the same call": partial(answer, scipy.optimize.curve_fit)}
    return compare(partial(answer, so.curve_fit), peer, target, digits=4)


def cases() -> Iterator[Case]:
    yield Case("10⁵ Gaussian peaks", gaussian_peaks)
    yield Case("10⁵ Poisson decays", poisson_decays)
    yield Case("10⁶ Gaussian peaks in float32", million_fits)
    yield Case("`so.curve_fit`, Gauss1, 250 rows", drop_in, 250, 4)
    yield Case("`so.curve_fit`, Gauss1, 10⁶ rows", drop_in, 10**6, 15)
