"""From a method and a substitution to a verdict."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, replace
from typing import Any

import sympy as sp

from ..errors import DataError, ModelError
from ..methods import Method, Stochastic, as_method
from ..modelling.formulation import Formulation, ObjectiveTerm
from .change import Change
from .deadline import last_within
from .proof import Obligation, directions_agree, obligations, steps_agree, weights_of
from .refutation import find_counterexample
from .verdict import Verdict

TIME_LIMIT = 20.0

_WHY_NOT = {
    "identity": "The step uses the identity matrix, which only an orthogonal map keeps: here AᵀA ≠ I.",
    "scaled_identity": "The step uses a multiple of the identity matrix, but AᵀA is not one.",
    "block_square": "Each unit of a dense layer has an estimate of its own, and this map mixes the units.",
    "diagonal": "The step uses the metric's diagonal, which this map does not keep.",
    "hessian": (
        "The Hessian's defect is Σₖ (∂f/∂θₖ) ∇²φₖ. It vanishes for affine maps, and for any map at "
        "critical points, where the gradient is zero."
    ),
    "natural": (
        "A term without residuals or a prediction, such as a penalty, contributes its Hessian to the metric. "
        "That part is only affine-invariant."
    ),
}


def check_invariance(
    problem: Formulation,
    method: str | Method,
    substitution: Mapping[Any, Any],
    params: Any,
    *,
    time_limit: float = TIME_LIMIT,
) -> Verdict:
    """Prove or refute that `method` takes the same steps after `problem.substitute(substitution, params)`.

    The verdict is "undecided" if neither succeeds within `time_limit` seconds.
    """
    check_arguments(problem, time_limit)
    method = read_method(method)
    if not applies(method, problem):
        problem.require_prediction(f"the method {method.name!r}", "'newton'")
    return judge(lambda: Change(problem, substitution, params), method, time_limit)


def check_arguments(problem: Any, time_limit: Any) -> None:
    if not isinstance(problem, Formulation):
        raise ModelError(
            f"Invariance is checked on a problem, not a {type(problem).__name__}. "
            "Write it as so.Objective(expression, params)."
        )
    if not (isinstance(time_limit, numbers.Real) and float(time_limit) > 0):
        raise DataError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")


def read_method(method: Any) -> Method:
    if isinstance(method, str) and method == "auto":
        raise ModelError("Name the method to check. What 'auto' chose for a fit is in fit.method.")
    return as_method(method)


def applies(method: Method, problem: Formulation) -> bool:
    return problem.predicts or isinstance(method, Stochastic) or "natural" not in weights_of(method)


def label(method: Method) -> str:
    """The method's name, with the options that differ from their defaults."""
    changed = [f for f in fields(method) if f.default is MISSING or getattr(method, f.name) != f.default]
    values = {field.name: getattr(method, field.name) for field in changed}
    options = ", ".join(getattr(v, "__name__", None) or f"{name}={v!r}" for name, v in values.items())
    return f"{method.name}({options})" if options else method.name


def judge(make_change: Callable[[], Change], method: Method, time_limit: float) -> Verdict:
    late = Verdict("undecided", label(method), (f"Neither proved nor refuted in {float(time_limit):g} s.",))
    return last_within(float(time_limit), _verdicts(make_change, method, late)) or late


def _verdicts(make_change: Callable[[], Change], method: Method, verdict: Verdict) -> Iterator[Verdict]:
    """Ever more complete verdicts, each of them true if time runs out after it."""
    change = make_change()
    owed = obligations(change, method)
    weights = weights_of(method)
    if set(weights) == {"identity"}:
        verdict = replace(verdict, equivalent_metric=change.shown(change.jacobian.T * change.jacobian))
    failing = [obligation for obligation in owed if obligation.is_seen_to_fail()]
    unproved = owed if failing else [obligation for obligation in owed if not obligation.is_proved()]
    defect = sum((weights[o.name] * (o.new - o.old) for o in unproved), sp.zeros(len(change.phi)))
    yield (verdict := replace(verdict, defect=change.shown(defect)))

    if unproved and (counterexample := find_counterexample(change, method)):
        reasons = _why_not(change, failing or unproved)
        yield (verdict := replace(verdict, level="none", reasons=reasons, counterexample=counterexample))
    elif unproved and not directions_agree(change, method, unproved):
        reasons = (
            "M_ψ = AᵀM_θA was not proved, but no point was found where both directions exist and differ.",
        )
        yield (verdict := replace(verdict, reasons=reasons))
    else:
        how = (
            "On this problem A·v_ψ = v_θ is proved directly, although the defect is not zero."
            if unproved
            else "M_ψ = AᵀM_θA holds for one row, so the directions agree on any data that makes M regular."
        )
        for level, reason in _levels(change, method):
            yield (verdict := replace(verdict, level=level, reasons=(how, reason)))
    yield replace(verdict, singular=change.singular_where())


def _levels(change: Change, method: Method) -> Iterator[tuple[Any, str]]:
    """What follows once the directions of a first step are known to agree."""
    if change.is_affine():
        yield "step", "The map is affine, so the iterates are the same points for every η."
    elif method.remembers == "differences":
        yield "undecided", "Later steps use differences of gradients, which a curved map need not keep."
    else:
        yield "flow", "The map is not affine: the continuous path is the same, but steps differ at order η²."
        if steps_agree(change, method):
            yield "step", "The map is straight along that direction, so the iterates are the same points."


def _why_not(change: Change, unproved: list[Obligation]) -> tuple[str, ...]:
    penalised = any(isinstance(term, ObjectiveTerm) for term in change.old.problem.terms)
    names = dict.fromkeys(o.name for o in unproved if penalised or o.name != "natural")
    causes = (_WHY_NOT.get(name, "The metric does not transform as M_ψ = AᵀM_θA.") for name in names)
    return ("The directions differ, so the two parametrisations follow different paths.", *causes)
