"""Single passes over checked data."""

from collections.abc import Container
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from ..abi import PASSES, SUMS_HEAD
from ..inputs.columns import Data
from ..inputs.parameters import Layout
from ..linear.blocks import arrow, dense, symmetric
from ..linear.inverse import Product
from ..linear.solvers import LinearPlan
from ..signature import Kernels
from .host import Host


class Evaluation:
    """A model's passes for one layout of its parameters. Threads may share it."""

    def __init__(
        self, core: ModuleType, kernels: Kernels, layout: Layout, blocks: bool = False, keep: bool = False
    ) -> None:
        """With `blocks`, metrics come as the kernels write them for grouped parameters.

        With `keep`, the last data is kept alive, which makes the next pass over it quicker.
        """
        self._core, self._host, self._layout, self._by_groups = core, Host(kernels), layout, blocks
        self._keeps_data = keep
        self._blocks = arrow(kernels.signature, layout) if blocks else dense(layout.size)
        self._idle: list[Any] = []

    def run(
        self, name: str, data: Data, x: np.ndarray, v: np.ndarray | None = None, threads: int = 0
    ) -> np.ndarray:
        """A pass's flat result. Sums are f and Σ|fᵢ|, then g and the metric, each from a multiple of 8."""
        try:
            passes = self._idle.pop()
        except IndexError:
            passes = self._core.Passes(self._host, self._layout, self._blocks)
        out = passes.run(name, data, x, v, threads, self._keeps_data)
        self._idle.append(passes)
        return out

    def sums(self, name: str, data: Data, x: np.ndarray) -> tuple[float, Any, Any]:
        """f, g and the metric, with None for what the pass does not give."""
        out, d = self.run(name, data, x), x.size
        gradient = None if name == "value" else out[SUMS_HEAD : SUMS_HEAD + d]
        if PASSES[name].output != "metric":
            return float(out[0]), gradient, None
        metric = out[-d * self._blocks.width :].reshape(d, -1)
        return float(out[0]), gradient, metric if self._by_groups else symmetric(metric)

    def times(self, metric: str, data: Data, x: np.ndarray) -> Product:
        """Products with a metric, by a pass for each column."""

        def multiply(columns: np.ndarray) -> np.ndarray:
            products = [self.run(f"{metric}_times", data, x, column.copy()) for column in columns.T]
            return np.reshape(products, columns.T.shape).T

        return multiply

    def factor(self, data: Data, x: np.ndarray) -> np.ndarray:
        """The triangle R whose RᵀR is the natural metric, by QR of the whitened rows."""
        return self.run("whitened", data, x).reshape(x.size + 1, -1)[:-1, :-1]

    def refined_factor(self, name: str, data: Data, x: np.ndarray, free: np.ndarray) -> np.ndarray | None:
        """The same for any metric, over the `free` parameters, by products. None if it is not finite.

        With groups, its rows and columns are in the order of elimination.
        """
        factoriser = self._core.Factoriser(self._host, self._layout, LinearPlan(self._blocks))
        return factoriser.factor(name, data, x, ~free)


def only_terms(data: Any, terms: Container[int]) -> Data:
    """The data with no rows for the other terms, so that passes leave those out."""
    kept = replace(data, rows=tuple(rows * (k in terms) for k, rows in enumerate(data.rows)))
    return replace(kept, worker=_OnlyTerms(data.worker, terms)) if data.is_remote else kept


@dataclass(frozen=True)
class _OnlyTerms:
    """Does the same to each chunk of remote data, where it lies."""

    worker: Any
    terms: Container[int]

    def run_pass(self, data: Data, *args: Any) -> np.ndarray:
        return self.worker.run_pass(only_terms(data, self.terms), *args)
