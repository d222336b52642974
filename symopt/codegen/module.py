"""A model's passes as the text of one Cython module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..graph.schedule import schedule
from ..graph.sinks import Plan
from ..runtime.abi import PASSES
from ..runtime.compiled.time_limit import check_time
from ..runtime.signature import Signature
from . import vector_math
from .accumulation import with_scales_apart
from .kernels import Kernel, KernelWriter
from .rendering import render
from .scope import Scope
from .size_limits import MOST_IN_PASS, check_size


@dataclass(frozen=True)
class Pass:
    """One term's kernel, and the functions that it calls if a routine combines several."""

    name: str
    purpose: str
    kernels: list[Kernel]
    call: str | None


def module_source(
    signature: Signature, plans: Mapping[str, Sequence[Plan | None]], has_rows: Sequence[bool]
) -> str:
    helpers: set[str] = set()
    passes = {
        name: [
            plan and _pass(f"{name}_of_term{k}", PASSES[name].purpose, plan, has_rows[k], signature, helpers)
            for k, plan in enumerate(by_term)
        ]
        for name, by_term in plans.items()
    }
    support = vector_math.support(helpers | {"rows_in_tile"})
    return render("kernels.pyx.j2", passes=passes, support=support)


def _pass(
    name: str, purpose: str, plan: Plan, has_rows: bool, signature: Signature, helpers: set[str]
) -> Pass:
    kernels = []
    for number, body in enumerate(plan.bodies):
        check_time()
        body = replace(body, sinks=list(map(with_scales_apart, body.sinks)))
        scheduled = schedule(body.sinks, has_rows)
        check_size("The derivatives need", scheduled.operations, MOST_IN_PASS)
        writer = KernelWriter(body, scheduled, signature, helpers)
        kernels.append(writer.write(f"{name}_part{number}" if plan.routine else name))
    if plan.routine is None:
        return Pass(name, purpose, kernels, None)
    scope = Scope(signature, scheduled, helpers)
    parts = [kernel.name for kernel in kernels]
    parts += ["NULL"] * (plan.routine == "rows_from_products" and len(parts) == 1)
    length = scope.offset(len(signature.params))
    return Pass(
        name, purpose, kernels, scope.use(plan.routine, "call", length, *parts, *map(str, plan.arguments))
    )
