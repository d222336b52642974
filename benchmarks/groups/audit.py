"""The audit of convergence.

Everyday models and likelihoods from the starts that people type, beside SciPy at its defaults. Other solvers
try to refute each "converged". `python -m benchmarks.audit` lists the fits that went wrong.
"""

from collections.abc import Iterator

from ..audit.catalogue import MODELS
from ..audit.model import Model
from ..audit.trials import STARTS
from ..audit.verdicts import FITS, Verdict, audit, tally
from ..harness import QUICK, Case, Row, size


def fit_model(model: Model, verdicts: list[Verdict]) -> Iterator[Row]:
    """A model gets a row of its own only if it converges falsely."""
    verdicts += (found := audit(model, size(FITS, len(STARTS))))
    if false := tally(found).false:
        yield Row(false, unit="fits", target=0, detail="falsely converged")


def totals(verdicts: list[Verdict]) -> Iterator[Row]:
    total = tally(verdicts)
    ours, theirs, alone = (
        100 * count / total.fits for count in (total.symopt_best, total.scipy_best, total.scipy_alone)
    )
    yield Row(total.fits, unit="fits", target=None if QUICK else 10_000, at_least=True, detail="tried")
    yield Row(total.false, unit="fits", target=0, detail="falsely converged")
    yield Row(theirs, unit="%", detail="SciPy finds the best minimum")
    yield Row(ours, unit="%", target=theirs, at_least=True, detail="symopt converges to the best minimum")
    yield Row(alone, unit="%", target=1, detail="SciPy alone finds it")


def cases() -> Iterator[Case]:
    verdicts: list[Verdict] = []
    models = list(MODELS.values())[:: size(1, 20)]
    for model in models:
        yield Case(model.name, fit_model, model, verdicts)
    yield Case(f"{len(models)} models", totals, verdicts)
