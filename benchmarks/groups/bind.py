"""Bound functions and single steps.

The peer is the faster of jitted JAX and CasADi's compiled C. `jacobian` and `residuals` write their whole
result, so memory bounds them; CasADi writes into a buffer that it reuses.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..curves import Curve, gauss1, hill, slit, tones
from ..harness import Case, Row, compare, size
from ..peers import casadi_c
from ..peers.jax_setup import jax, jitted, jnp, residuals_of

KINDS = ("gradient", "hessian", "jacobian", "value", "residuals", "hvp")


def in_jax(curve: Curve) -> dict[str, Any]:
    """Each kind of function. For so few parameters forward mode may beat reverse, so both are offered."""
    residuals = residuals_of(curve)

    def value(*args: Any) -> Any:
        return jnp.sum(residuals(*args) ** 2) / 2

    def hvp(p: Any, x: Any, y: Any) -> Any:
        return jax.jvp(lambda q: jax.grad(value)(q, x, y), (p,), (p,))[1]

    return {
        "value": [value],
        "gradient": [jax.grad(value), jax.jacfwd(value)],
        "hessian": [jax.hessian(value)],
        "hvp": [hvp],
        "residuals": [residuals],
        "jacobian": [jax.jacfwd(residuals)],
    }


def bound_function(curve: Curve, kind: str, rows: int) -> Row:
    data, at = curve.data(size(rows)), np.array(curve.start, float)
    function = getattr(curve.problem.bind(data), kind)
    peers = {
        name: jitted(version, at, data["x"], data["y"])
        for name, version in zip(("JAX", "JAX, forward mode"), in_jax(curve)[kind], strict=False)
    }
    peers[casadi_c.NAME] = casadi_c.derivative(curve, kind, at, data)
    return compare(partial(function, *[at] * (2 if kind == "hvp" else 1)), peers, digits=9)


def step(method: str, rows: int) -> Row:
    data, at, residuals = gauss1.data(size(rows)), np.array(gauss1.start, float), residuals_of(gauss1)
    eta = 1e-12 if method == "gd" else 1.0

    def jax_step(p: Any, x: Any, y: Any) -> Any:
        if method == "gd":
            return p - eta * in_jax(gauss1)["gradient"][0](p, x, y)
        jacobian = jax.jacfwd(residuals)(p, x, y)
        return p - eta * jnp.linalg.solve(jacobian.T @ jacobian, jacobian.T @ residuals(p, x, y))

    solver = gauss1.problem.compile(method)
    peer = {"JAX": jitted(jax_step, at, data["x"], data["y"])}
    return compare(lambda: solver.step(at, data, eta).x, peer, digits=8)


def cases() -> Iterator[Case]:
    for curve, kinds in ((gauss1, KINDS), (hill, KINDS[:3]), (tones, KINDS[:3]), (slit, KINDS[:3])):
        for kind in kinds:
            yield Case(f"`{kind}`, {curve.title}, 10⁵ rows", bound_function, curve, kind, 100_003)
    for kind in KINDS[:3]:
        yield Case(f"`{kind}`, Gauss1, 250 rows", bound_function, gauss1, kind, 250)
    for method in ("gauss_newton", "gd"):
        for label, rows in (("250", 250), ("10⁵", 100_003)):
            yield Case(f"`step` of `{method}`, Gauss1, {label} rows", step, method, rows)
