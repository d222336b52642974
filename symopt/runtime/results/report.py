"""A result as a short table: in text, in HTML and as a data frame."""

import math
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

import numpy as np
lazy import pandas as pd

from ...errors import SymoptError
from ..inputs.containers import listed
from .fit import Fit
from .uncertainty import Uncertainty, is_cheap

_MOST_ROWS = 40
_ENTRIES_SHOWN = 5
_STRONG_CORRELATION = 0.95


def text(fit: Fit, result: Any) -> str:
    """`result` gives χ² and the likelihood, which may need the formulas."""
    table, remarks = _contents(fit, result)
    return "\n".join([*_headline(fit), "", *aligned(table, "<>><"), "", *remarks])


def html(fit: Fit, result: Any) -> str:
    table, remarks = _contents(fit, result)
    above, below = ("<br>".join(map(escape, lines)) for lines in (_headline(fit), remarks))
    return f"<div><p>{above}</p>{html_table(table)}<p>{below}</p></div>"


def aligned(table: list[list[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, row, specs, strict=True)).rstrip() for row in table]


def html_table(table: list[list[str]], style: str = "") -> str:
    def row(cells: list[str], tag: str = "td") -> str:
        return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table><thead>{row(table[0], 'th')}</thead><tbody>{''.join(map(row, table[1:]))}</tbody></table>"


def frame(fit: Fit) -> Any:
    uncertainty, _ = _uncertainty(fit)
    errors = np.nan if uncertainty is None else uncertainty.stderr()
    index = pd.Index(map(fit.layout.label, range(fit.layout.size)), name="parameter")
    return pd.DataFrame({"value": fit.x, "stderr": errors, "note": _notes(fit, uncertainty)}, index)


def _uncertainty(fit: Fit) -> tuple[Uncertainty | None, str]:
    """The uncertainty, or why the report has none."""
    if not fit.outcome.converged:
        return None, "No standard errors, as this is not an established minimum."
    if "uncertainty" not in vars(fit) and not is_cheap(fit.signature, fit.layout):
        return None, "With so many parameters, standard errors are computed only on request: read stderr."
    try:
        absence = fit.uncertainty.absence
        return (None, f"No standard errors: {absence}") if absence else (fit.uncertainty, "")
    except SymoptError as error:
        return None, str(error)


def _headline(fit: Fit) -> list[str]:
    verdict = "Converged" if fit.outcome.converged else f"NOT CONVERGED ({fit.outcome.status})"
    count = fit.outcome.answer.iterations
    iterations = f"{count} iteration{'' if count == 1 else 's'}"
    return [
        f"{verdict} after {iterations} of {fit.outcome.method}, with f = {fit.value:.8g}.",
        fit.outcome.message,
    ]


def _notes(fit: Fit, uncertainty: Uncertainty | None) -> np.ndarray:
    notes = np.full(fit.layout.size, "", object)
    notes[fit.outcome.undetermined if uncertainty is None else uncertainty.undetermined] = "undetermined"
    notes[fit.outcome.at_bound] = "at bound"
    notes[fit.outcome.inputs.parameters.fixed] = "fixed"
    return notes


def _contents(fit: Fit, result: Any) -> tuple[list[list[str]], list[str]]:
    uncertainty, excuse = _uncertainty(fit)
    layout, x, notes = fit.layout, fit.x, _notes(fit, uncertainty)
    errors = np.full(layout.size, np.nan) if uncertainty is None else uncertainty.stderr()
    table = [["parameter", "value", "" if uncertainty is None else "std. error", ""]]
    for k, name in enumerate(layout.names):
        entries = range(layout.offsets[k], layout.offsets[k + 1])
        shown = entries if layout.size <= _MOST_ROWS else entries[:_ENTRIES_SHOWN]
        for j in shown:
            error = "" if notes[j] or math.isnan(errors[j]) else f"{errors[j]:#.3g}".rstrip(".")
            table.append([layout.label(j), _rounded(x[j], errors[j]), error, notes[j]])
        if hidden := list(notes[shown.stop : entries.stop]):
            counts = (f"{hidden.count(note)} {note}" for note in sorted(set(hidden)) if note)
            table.append([f"{name}: {len(hidden)} more", "", "", ", ".join(counts)])
    return table, [excuse] if uncertainty is None else list(_remarks(fit, result, uncertainty))


def _rounded(value: float, error: float) -> str:
    """With at least six digits, and as many as reach the error's third."""
    known = math.isfinite(error) and error > 0 and value != 0
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 3 if known else 8
    return f"{value:{'#' if known else ''}.{min(max(digits, 6), 15)}g}".rstrip(".")


def _remarks(fit: Fit, result: Any, uncertainty: Uncertainty) -> Iterator[str]:
    dof = uncertainty.dof
    yield _convention(fit, uncertainty)
    counts = f"{fit.observations} observations, {dof} degrees of freedom"
    if not fit.signature.squares:
        yield from [f"{counts}."] if dof >= 0 else []
    elif uncertainty.noise_variance is not None:
        yield f"{counts}; sum of squares = {result.chi2:.6g}."
    else:
        yield f"{counts}; chi-square = {result.chi2:.6g}" + (
            f", reduced {result.chi2 / dof:.4g}." if dof > 0 else "."
        )
    with suppress(SymoptError):
        bic = f", BIC = {result.bic:.7g}" if fit.observations else ""
        yield f"Log-likelihood = {result.loglik:.7g}, AIC = {result.aic:.7g}{bic}."
    label = fit.layout.label
    if (undetermined := np.flatnonzero(uncertainty.undetermined)).size:
        rank = f"rank {uncertainty.inverse.rank} of {np.count_nonzero(uncertainty.inverse.scale)}"
        names = listed(map(label, undetermined[:8]), 8, undetermined.size)
        yield f"The data does not determine {names} ({rank}), though it may determine combinations."
    if uncertainty.at_bound.any():
        yield "The errors take the parameters on a bound as known."
    if fit.layout.size <= _MOST_ROWS:
        matrix = np.triu(uncertainty.correlation(), 1)
        pairs = sorted(np.argwhere(abs(matrix) >= _STRONG_CORRELATION), key=lambda pair: -abs(matrix[*pair]))
        if pairs:
            strong = (f"({label(i)}, {label(j)}) {matrix[i, j]:+.4f}" for i, j in pairs)
            yield f"Strong correlations: {listed(strong, 3)}."


def _convention(fit: Fit, uncertainty: Uncertainty) -> str:
    terms = fit.signature.terms
    if math.isnan(uncertainty.multiplier):
        return "No standard errors: no degrees of freedom are left to estimate the noise from."
    if uncertainty.kind == "sandwich":
        return "Sandwich errors, from the scatter of the rows: no noise level is assumed."
    if uncertainty.noise_variance is not None:
        weights = "Weights are relative; the noise" if any(term.weights for term in terms) else "The noise"
        return f"{weights} level is estimated from the residuals: s = {uncertainty.noise_variance**0.5:.6g}."
    if fit.signature.squares:
        return "sigma is taken as the absolute noise level: errors are not rescaled by the residuals."
    matrix = "expected information" if uncertainty.kind == "natural" else "observed information (the Hessian)"
    return f"Errors are from the likelihood's {matrix}, and are not rescaled."
