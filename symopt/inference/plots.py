"""Pictures of a fit and of its convergence."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from ..errors import DataError, ModelError
from ..expressions.formulas import expressions_of
from ..expressions.symbols import variables_in
from ..graph.numpy_lowering import text_of
from ..runtime.inputs.containers import listed, name_of
from ..runtime.results.fit import Fit
from .comparison import Comparison, compare
from .observed import predicting_terms
from .prediction import predicted_tables
from .propagation import Propagation

_CURVE_POINTS = 600
_MOST_CURVES = 10
_MANY_POINTS = 300


def plot_fit(fit: Fit, ax: Any, x: Any, level: float, term: int | None) -> Any:
    panels = [_Panel(fit, k, x, level) for k in predicting_terms(fit.problem, term)]
    ax = plt.subplots(layout="tight")[1] if ax is None else ax
    below = make_axes_locatable(ax).append_axes("bottom", size="28%", pad=0.08, sharex=ax)
    below.axhline(0, color="0.4", linewidth=0.8)
    colours = (f"C{k}" for k in count())
    for panel in panels:
        panel.draw(ax, below, colours, alone=len(panels) == 1)
    ax.tick_params(labelbottom=False)
    ax.set_ylabel(_literal(", ".join(dict.fromkeys(name for panel in panels for name in panel.names))))
    below.set_xlabel(_literal(", ".join(dict.fromkeys(panel.x or "row" for panel in panels))))
    scaled = any((panel.comparison.variances != 1).any() for panel in panels)
    below.set_ylabel("scaled\nresidual" if scaled else "residual")
    if len(ax.get_legend_handles_labels()[0]) <= _MOST_CURVES:
        ax.legend(frameon=False)
    return ax


def _literal(text: str) -> str:
    """Keep a name from being read as matplotlib's mathematics."""
    return text.replace("$", r"\$")


class _Panel:
    """One term against one of its columns."""

    def __init__(self, fit: Fit, term: int, x: Any, level: float) -> None:
        self.fit, self.level = fit, level
        self.comparison: Comparison = compare(fit, term)
        observed, data = self.comparison.observed, self.comparison.data
        self.names = [text_of(expr) for expr in expressions_of(observed.observation)]
        if observed.distribution and observed.distribution.per_trial and observed.spread != 1:
            self.names = [f"{name}, as a proportion" for name in self.names]
        variables = {variable.name: variable for variable in fit.signature.data}
        per_row = [
            name for name in data if data[name].ndim > (variables[name].rank or len(variables[name].shape))
        ]
        self.inputs = [v.name for v in variables_in(expressions_of(observed.mean)) if v.name in per_row]
        self.inputs.sort()
        choices = [name for name in per_row if data[name].ndim == 1 and not variables[name].is_complex]
        if x is not None and name_of(x) not in choices:
            raise DataError(
                f"x must be a column of the data, one of {listed(choices, 12)}, not {name_of(x)}."
            )
        indexing = fit.signature.terms[term].indexing
        discrete = {name for item in indexing if hasattr(item, "index") for name in item.index.names}
        discrete |= {name for name in choices if variables[name].integer}

        def merit(name: str) -> tuple[bool, int]:
            return name not in discrete, len(np.unique(data[name]))

        usable = [name for name in choices if name in self.inputs]
        self.x = max(usable, key=merit, default=None) if x is None else name_of(x)
        self.is_discrete = self.x in discrete
        self.abscissa = np.arange(len(self.comparison.means)) if self.x is None else data[self.x]
        assumed = variables[self.x].assumptions if self.x else frozenset()
        self.has_curve = self.x in self.inputs and not assumed & {"even", "odd"}

    def groups(self) -> list[tuple[str, np.ndarray]] | None:
        """The sets of rows that lie on one curve, or None if there are too many."""
        data, others = self.comparison.data, [name for name in self.inputs if name != self.x]
        if not self.has_curve or any(data[name].ndim > 1 for name in others):
            return None
        if not others:
            return [("", np.arange(len(self.abscissa)))]
        keys, group = np.unique(np.column_stack([data[name] for name in others]), axis=0, return_inverse=True)
        if len(keys) > min(_MOST_CURVES, len(group) // 2):
            return None
        labels = (
            ", ".join(f"{name} = {value:g}" for name, value in zip(others, key, strict=True)) for key in keys
        )
        return [(label, np.flatnonzero(group.ravel() == k)) for k, label in enumerate(labels)]

    def curve(self, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """A fine grid, with the prediction and, if there is one, its band."""
        fit, observed, grid = self.fit, self.comparison.observed, np.unique(self.abscissa[rows])
        if not self.is_discrete and len(grid) > 1:
            # Evenly spaced, and also as dense as the data, which suits a logarithmic axis.
            quantiles = np.quantile(grid, np.linspace(0, 1, _CURVE_POINTS))
            grid = np.union1d(quantiles, np.linspace(grid[0], grid[-1], _CURVE_POINTS))
        data = {**self.comparison.data, **{name: self.comparison.data[name][rows[0]] for name in self.inputs}}
        data[str(self.x)] = grid
        propagation = Propagation(fit, observed.mean, data, with_errors=True)
        interval = "confidence" if fit.has_cheap_errors else None
        try:
            return grid, predicted_tables(fit, observed, propagation, data, interval, self.level)
        except ModelError:  # The problem has no error bars.
            return grid, predicted_tables(fit, observed, propagation, data, None, self.level)

    def entry_names(self) -> list[str]:
        entries = self.comparison.means.shape[1] // (1 + self.comparison.is_complex)
        names = (
            self.names if len(self.names) == entries else [f"{self.names[0]}[{k}]" for k in range(entries)]
        )
        parts = ("Re ", "Im ") if self.comparison.is_complex else ("",)
        return [part + name for name in names for part in parts]

    def draw(self, ax: Any, below: Any, colours: Iterator[str], alone: bool) -> None:
        comparison, groups, names = self.comparison, self.groups(), self.entry_names()
        residuals, many = comparison.standardised(), len(self.abscissa) > _MANY_POINTS
        dots: dict[str, Any] = {
            "marker": "o",
            "linestyle": "",
            "markersize": 2 if many else 4,
            "markeredgewidth": 0,
        }
        dots |= {"rasterized": many, "alpha": 0.6 if many else 1}
        single = alone and len(names) == 1 and len(groups or ()) <= 1
        for label, rows in groups or [("", np.arange(len(self.abscissa)))]:
            x = self.abscissa[rows]
            grid, (means, *band) = self.curve(rows) if groups else (x, [comparison.means])
            for k, name in enumerate(names):
                colour = next(colours)
                model = next(colours) if single else colour
                legend = "data" if single else label if alone and len(names) == 1 else f"{name} {label}"
                ax.plot(x, comparison.observations[rows, k], color=colour, label=_literal(legend), **dots)
                below.plot(x, residuals[rows, k], color=colour, **dots)
                style = {} if groups else {"marker": "_", "linestyle": "", "rasterized": many}
                ax.plot(grid, means[:, k], color=model, label="fit" if single else None, **style)
                if band:
                    covered = f"{100 * self.level:g}% confidence" if single else None
                    low, high = (end[:, k] for end in band)
                    ax.fill_between(grid, low, high, color=model, alpha=0.25, linewidth=0, label=covered)


def plot_trace(fit: Fit, ax: Any) -> Any:
    if fit.outcome.trace is None:
        raise DataError("This fit has no trace. Solve with trace=True.")
    values = np.asarray(fit.outcome.trace.value)
    excess = values - min(np.nanmin(values), fit.value)
    ax = plt.subplots(layout="tight")[1] if ax is None else ax
    ax.plot(np.where(excess > 0, excess, np.nan), marker="o", markersize=3, label=fit.outcome.method)
    if (excess > 0).any():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="iteration", ylabel="f above its lowest value")
    ax.legend(frameon=False)
    return ax
