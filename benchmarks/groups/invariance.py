"""Invariance.

The 27 NIST models with each parameter replaced by exp(u). No other tool does this, so there is no peer.
"""

import json
import statistics
from collections.abc import Iterator
from functools import partial

import sympy as sp

import symopt as so

from ..harness import REFERENCE_DATA, Case, Row, measure_once, size


def nist(method: str) -> Iterator[Row]:
    records = json.loads((REFERENCE_DATA / "nist" / "models.json").read_text())
    seconds = {}
    for name, record in list(records.items())[: size(len(records), 3)]:
        symbols = {name: sp.Symbol(name) for name in record["params"] + record["columns"]}
        model, response = (sp.sympify(record[key], symbols) for key in ("model", "response"))
        old, new = sp.symbols(record["params"]), sp.symbols(f"u:{len(record['params'])}")
        problem, mapping = (
            so.Prediction(model, old, so.Gaussian(response)),
            dict(zip(old, map(sp.exp, new), strict=True)),
        )
        timing = measure_once(partial(so.check_invariance, problem, method, mapping, new))
        if timing.answer.level == "undecided":
            raise ValueError(f"{name} is undecided")
        seconds[name] = timing.seconds
    slowest = max(seconds, key=seconds.__getitem__)
    yield Row(statistics.median(seconds.values()), detail="median")
    yield Row(seconds[slowest], target=2, detail=f"slowest ({slowest})")


def cases() -> Iterator[Case]:
    for method in ("natural", "newton", "gd"):
        yield Case(f"`check_invariance` of `{method}`", nist, method)
