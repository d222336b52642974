"""A curve's least-squares derivatives as CasADi's generated C, compiled and called through its buffers."""

from collections.abc import Callable
from typing import Any

import casadi
import numpy as np

from ..curves import Curve, functions_of
from .native import library

NAME = "CasADi's compiled C"
CASADI = functions_of(casadi, erf=casadi.erf, where=casadi.if_else, let=lambda node: node)


def _c_text(function: casadi.Function) -> str:
    generator = casadi.CodeGenerator("generated")
    generator.add(function)
    return generator.dump()


def jacobian_source(formula: Callable[..., Any], count: int) -> str:
    """C for one row's value and derivatives."""
    p, x = casadi.SX.sym("p", count), casadi.SX.sym("x")
    value = formula(CASADI, x, casadi.vertsplit(p))
    return _c_text(casadi.Function("row", [p, x], [value, casadi.gradient(value, p)], {"cse": True}))


def derivative(curve: Curve, kind: str, at: np.ndarray, data: dict[str, np.ndarray]) -> Callable[[], Any]:
    """A call for the "value", "gradient", "hessian", "hvp" (with `at`), "residuals" or "jacobian"."""
    p, x, y = casadi.SX.sym("p", at.size), casadi.SX.sym("x"), casadi.SX.sym("y")
    r = curve.formula(CASADI, x, *casadi.vertsplit(p)) - y
    hessian, gradient = casadi.hessian(r**2 / 2, p)
    one_row = {
        "value": r**2 / 2,
        "gradient": gradient,
        "hessian": hessian,
        "hvp": casadi.jtimes(gradient, p, p),
        "residuals": r,
        "jacobian": casadi.gradient(r, p),
    }[kind]
    row = casadi.Function("row", [p, x, y], [casadi.densify(one_row)], {"cse": True})
    summed = [] if kind in ("residuals", "jacobian") else [0]
    mapped = row.map("rows", "serial", data["x"].size, [0], summed)
    compiled = casadi.external(mapped.name(), library(_c_text(mapped), "c")._name)
    buffer, evaluate = compiled.buffer()
    out = np.empty(compiled.nnz_out(0))
    for index, array in enumerate((at, data["x"], data["y"])):
        buffer.set_arg(index, memoryview(array))
    buffer.set_res(0, memoryview(out))

    def call(_keep_alive: Any = (compiled, buffer)) -> np.ndarray:
        evaluate()
        return out

    return call
