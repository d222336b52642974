"""A problem on its way to compiled kernels: lowered, planned, printed, compiled and loaded."""

from collections.abc import Iterable
from functools import cached_property

from ..build import cache
from ..graph.describe import describe
from ..graph.problem import LoweredProblem, triangle_of
from ..methods import Metric
from ..modelling.formulation import Formulation
from ..runtime.abi import PASSES
from ..runtime.compiled.time_limit import check_time
from .size_limits import MOST_IN_FORMULA, check_size
lazy from .module import module_source  # A warm start prints no code.


class Model:
    """The `Kernels` of a problem. With `metric`, they include the "custom" pass."""

    def __init__(self, problem: Formulation, metric: Metric | None = None) -> None:
        self.problem, self.signature = problem, describe(problem)
        self._custom = [triangle_of(metric, term) for term in problem.terms] if metric else []
        self._addresses: dict[str, tuple[int, ...]] = {}
        lowered = self._lowered()
        check_size("The formula needs", lowered.operations, MOST_IN_FORMULA)
        self.digest, self._has_rows = lowered.digest(), lowered.has_rows
        self.signature = lowered.completed_signature()

    def _lowered(self) -> LoweredProblem:
        return LoweredProblem(self.problem, self.signature, self._custom)

    def source(self, passes: Iterable[str]) -> str:
        """The Cython module that holds these passes."""
        plans = {}
        for name in passes:
            check_time()
            plans[name] = self._lowered().plans(name)
        return module_source(self.signature, plans, self._has_rows)

    def prepare(self, passes: Iterable[str]) -> None:
        if missing := sorted(set(passes).difference(self._addresses)):
            module = cache.load(f"{self.digest} {missing}", lambda: self.source(missing))
            self._addresses = {**module.kernels, **self._addresses}

    def addresses(self, name: str) -> tuple[int, ...]:
        self.prepare([name])
        return self._addresses[name]

    def offers(self, name: str) -> bool:
        if name == "whitened":
            return self.signature.terms[0].whitened > 0
        if name == "natural_diagonal":
            return self._has_diagonal
        return name in PASSES and (name != "custom" or bool(self._custom))

    @cached_property
    def _has_diagonal(self) -> bool:
        return self._lowered().has_diagonal()
