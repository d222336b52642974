"""The optimisation methods and their options.

Each is a frozen record that declares what it needs; its step is the template of the same name.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

from .errors import ModelError
from .runtime.training import damping_share


class Totals(NamedTuple):
    """What a step may read at a point, beside matrices: the counts of fᵢ, rows and blocks, Σ|fᵢ|, and gᵀg."""

    count: Any
    rows: Any
    blocks: Any
    magnitude: Any
    squared_slope: Any


@dataclass(frozen=True)
class Method:
    """Base class of the methods."""

    name: ClassVar[str]
    metric: ClassVar[str | None] = None
    """The metric that each step reads, if any."""
    remembers: ClassVar[str | None] = None
    """What later steps keep of earlier ones: "averages", or "differences" of gradients."""

    @property
    def template(self) -> str:
        return self.name

    def options(self) -> dict[str, float]:
        """The numbers that the compiled step reads at run time. NaN stands for None."""
        return _as_numbers(vars(self))

    def step_metric(self, at: Totals) -> dict[str, Any]:
        """The M of a first bare step -ηM⁻¹g, as the weights of the matrices it adds up.

        They are the metrics by name, "diagonal" (of `metric`), "identity", "scaled_identity" (gᵀg·I),
        "gradient_square" (ggᵀ) and "block_square" (ggᵀ within each unit of a layer, and within the rest).
        A weight may depend on gᵀg only if "identity" is among them.
        """
        return {self.metric or "identity": 1}

    def _require(self, option: str, holds: Callable[[Any], bool], what: str) -> None:
        value = getattr(self, option)
        if not holds(value):
            raise ModelError(f"{type(self).__name__}: {option} must be {what}, not {value!r}.")

    def _require_positive(self, *options: str, optional: bool = False) -> None:
        for option in options:
            if not (optional and getattr(self, option) is None):
                self._require(option, lambda v: _is_finite(v) and v > 0, "a positive number")

    def _require_not_negative(self, option: str) -> None:
        self._require(option, lambda v: _is_finite(v) and v >= 0, "zero or a positive number")

    def _require_count(self, *options: str) -> None:
        for option in options:
            self._require(
                option, lambda v: isinstance(v, numbers.Integral) and int(v) > 0, "a positive integer"
            )

    def _require_choice(self, option: str, choices: tuple[Any, ...]) -> None:
        self._require(option, lambda v: v in choices, " or ".join(map(repr, choices)))


def _as_numbers(options: dict[str, Any]) -> dict[str, float]:
    return {key: math.nan if value is None else float(value) for key, value in options.items()}


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


@dataclass(frozen=True)
class GradientDescent(Method):
    """Steps along the gradient, at the rate `eta` or by a line search."""

    name = "gd"
    eta: float | None = None

    def __post_init__(self) -> None:
        self._require_positive("eta", optional=True)


@dataclass(frozen=True)
class Newton(Method):
    """Steps by the inverse Hessian. `solve` safeguards it where it is not positive definite."""

    name = "newton"
    metric = "hessian"


@dataclass(frozen=True)
class GaussNewton(Method):
    """Steps by the inverse of JᵀJ, with a line search."""

    name = "gauss_newton"
    metric = "natural"

    @property
    def template(self) -> str:
        return "natural"


@dataclass(frozen=True)
class LevenbergMarquardt(Method):
    """Steps by the inverse of JᵀJ + λD. `step` uses λ = `damping`; `solve` sets λ by a trust region.

    D is diag(JᵀJ) with `scaling="marquardt"`, and the identity with `scaling="identity"`.
    """

    name = "lm"
    metric = "natural"
    damping: float = 1e-3
    scaling: str = "marquardt"

    def __post_init__(self) -> None:
        self._require_not_negative("damping")
        self._require_choice("scaling", ("marquardt", "identity"))

    def options(self) -> dict[str, float]:
        return {"damping": float(self.damping), "identity": float(self.scaling == "identity")}

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {"natural": 1, "identity" if self.scaling == "identity" else "diagonal": self.damping}


@dataclass(frozen=True)
class OuterProduct(Method):
    """Steps by the inverse of Σ gᵢgᵢᵀ. It needs at least as many terms as parameters."""

    name = "outer_product"
    metric = "outer_product"


@dataclass(frozen=True)
class NaturalGradient(Method):
    """Steps by the inverse of the loss's metric pulled back to the parameters: Fisher scoring."""

    name = "natural"
    metric = "natural"


@dataclass(frozen=True)
class CovarianceNatural(Method):
    """Steps by the covariance C of the terms' gradients.

    Without `prior_variance` the direction is (C/N)⁻¹ḡ, the conservative strategy. With it, it is
    (I + C/(Nσ²))⁻¹ḡ, the aggressive one.
    """

    name = "covariance_natural"
    metric = "outer_product"
    prior_variance: float | None = None

    def __post_init__(self) -> None:
        self._require_positive("prior_variance", optional=True)

    def step_metric(self, at: Totals) -> dict[str, Any]:
        covariance = {"outer_product": 1 / at.count, "gradient_square": -1 / at.count**2}
        if self.prior_variance is None:
            return covariance
        return {"identity": at.count} | {name: w / self.prior_variance for name, w in covariance.items()}


@dataclass(frozen=True)
class BFGS(Method):
    """Secant updates of a dense inverse Hessian, with a strong Wolfe search."""

    name = "bfgs"
    remembers = "differences"


@dataclass(frozen=True)
class LBFGS(Method):
    """BFGS from the last `memory` steps alone."""

    name = "lbfgs"
    remembers = "differences"
    memory: int = 10

    def __post_init__(self) -> None:
        self._require_count("memory")


@dataclass(frozen=True)
class ConjugateGradient(Method):
    """Nonlinear conjugate gradient with restarts and a strong Wolfe search."""

    name = "cg"
    remembers = "differences"
    updates: ClassVar[tuple[str, ...]] = ("polak_ribiere", "fletcher_reeves", "hager_zhang")
    update: str = "polak_ribiere"

    def __post_init__(self) -> None:
        self._require_choice("update", self.updates)

    def options(self) -> dict[str, float]:
        return {"update": float(self.updates.index(self.update))}


@dataclass(frozen=True)
class NewtonCG(Method):
    """Newton's step by conjugate gradient on exact Hessian-vector products. It forms no matrix."""

    name = "newton_cg"

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {"hessian": 1}


@dataclass(frozen=True)
class Metric(Method):
    """Steps by the inverse of a metric of your own.

    `matrix` maps a problem, or each term of a sum, to one row's symmetric SymPy matrix.
    """

    name = "metric"
    metric = "custom"
    matrix: Callable[[Any], Any]

    def __post_init__(self) -> None:
        self._require("matrix", callable, "a function from a problem to a SymPy matrix")

    def options(self) -> dict[str, float]:
        return {}

    def of(self, term: Any) -> Any:
        """The checked matrix for one term."""
        import sympy as sp

        matrix, size = self.matrix(term), len(term.explicit().params)
        if not getattr(matrix, "is_Matrix", False) or matrix.shape != (size, size):
            found = matrix.shape if getattr(matrix, "is_Matrix", False) else f"a {type(matrix).__name__}"
            raise ModelError(f"Metric's function must return a {size}×{size} SymPy matrix, not {found}.")
        matrix = sp.ImmutableMatrix(matrix)
        if matrix != matrix.T and not matrix.is_symmetric():
            raise ModelError("Metric's function must return a symmetric matrix.")
        return matrix


@dataclass(frozen=True)
class Stochastic(Method):
    """Base class of the methods that step on a minibatch's mean gradient, at η/(1 + decay·rows seen).

    Without `eta`, a short trial chooses it, and `decay` too unless that is given. With `eta`, the default
    is no decay. The default `epochs` is 10, or more if that would make fewer than 2,000 steps.
    `total_rows` tells `step` how many rows a penalty is spread over; the default is the minibatch's.
    """

    remembers = "averages"
    eta: float | None = None
    _: KW_ONLY
    decay: float | None = None
    batch_size: int = 100
    epochs: int | None = None
    seed: int = 0
    total_rows: int | None = None

    def __post_init__(self) -> None:
        self._require_positive("eta", optional=True)
        self._require_count("batch_size")
        self._require_count(*(name for name in ("epochs", "total_rows") if getattr(self, name) is not None))
        if self.decay is not None:
            self._require_not_negative("decay")
        self._require(
            "seed",
            lambda v: isinstance(v, numbers.Integral) and 0 <= int(v) < 2**53,
            "an integer from 0 to 2**53 - 1",
        )

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return {self.metric: 1} if self.metric else {"identity": at.rows}


@dataclass(frozen=True, kw_only=True)
class SGD(Stochastic):
    """Steps along v = `momentum`·v + g. With `average`, the answer is a mean of the iterates."""

    name = "sgd"
    momentum: float = 0.0
    average: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("momentum", lambda v: _is_finite(v) and 0 <= v < 1, "at least 0 and less than 1")
        self._require_choice("average", (False, True))


@dataclass(frozen=True, kw_only=True)
class SecondOrderSGD(Stochastic):
    """Steps by the inverse of a running mean of the natural metric, or of an objective's Hessian."""

    name = "second_order_sgd"
    metric = "natural"


def _first_secant_metric(at: Totals, share: float, damping: float) -> dict[str, Any]:
    """The first step changes f by `share` of Σ|fᵢ|. Damping brings the plain identity into later ones."""
    weight = 1 / (share * at.magnitude)
    return {"identity": weight * at.squared_slope} if damping else {"scaled_identity": weight}


@dataclass(frozen=True, kw_only=True)
class OnlineBFGS(Stochastic):
    """BFGS without a line search, on the change of each minibatch's own gradient plus `damping`·step.

    Each update is scaled by `c` and the step by 1/`c`, so a small `c` explores new directions boldly.
    """

    name = "online_bfgs"
    remembers = "differences"
    c: float = 0.001
    damping: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("c", lambda v: _is_finite(v) and 0 < v <= 1, "above 0 and at most 1")
        self._require_not_negative("damping")

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return _first_secant_metric(at, min(1e-8 / self.c, 0.1), self.damping)


@dataclass(frozen=True, kw_only=True)
class OnlineLBFGS(Stochastic):
    """Online BFGS from the last `memory` steps alone."""

    name = "online_lbfgs"
    remembers = "differences"
    memory: int = 10
    damping: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("memory")
        self._require_not_negative("damping")

    def step_metric(self, at: Totals) -> dict[str, Any]:
        return _first_secant_metric(at, 1e-8, self.damping)


@dataclass(frozen=True, kw_only=True)
class Tonga(Stochastic):
    """Steps by (I + C/λ)⁻¹, where C = `gamma`·C + ggᵀ is cut to `rank` directions every `refresh` steps.

    λ is `damping`; by default, a block's mean ‖g‖² over the first 100 rows, times 10/(a minibatch's rows) or
    at least 0.1. With `blocks="auto"` each unit of a dense layer has a C of its own; with None all share one.
    """

    name = "tonga"
    rank: int = 5
    refresh: int = 10
    gamma: float = 0.995
    damping: float | None = None
    blocks: str | None = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("rank", "refresh")
        for option in ("rank", "refresh"):
            self._require(option, lambda v: v <= 500, "at most 500")
        self._require("gamma", lambda v: _is_finite(v) and 0 < v <= 1, "above 0 and at most 1")
        self._require("gamma", lambda v: v**self.refresh > 1e-100, "such that gamma**refresh exceeds 1e-100")
        self._require_positive("damping", optional=True)
        self._require_choice("blocks", ("auto", None))

    def options(self) -> dict[str, float]:
        return _as_numbers({**vars(self), "blocks": self.blocks is not None})

    def step_metric(self, at: Totals) -> dict[str, Any]:
        square, blocks = ("block_square", at.blocks) if self.blocks else ("gradient_square", 1)
        damping = self.damping or damping_share(at.rows) * at.squared_slope / (at.rows**2 * blocks)
        return {"identity": at.rows, square: 1 / (at.rows * damping)}


BY_NAME: dict[str, type[Method]] = {
    method.name: method
    for method in (
        GradientDescent,
        Newton,
        GaussNewton,
        LevenbergMarquardt,
        OuterProduct,
        NaturalGradient,
        CovarianceNatural,
        BFGS,
        LBFGS,
        ConjugateGradient,
        NewtonCG,
        SGD,
        SecondOrderSGD,
        OnlineBFGS,
        OnlineLBFGS,
        Tonga,
    )
}


def as_method(method: str | Method) -> Method:
    """The method of that name with its defaults, or the given one."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in BY_NAME:
        return BY_NAME[method]()
    raise ModelError(
        f"Unknown method {method!r}. Give 'auto', one of {', '.join(map(repr, BY_NAME))}, "
        "or an instance from symopt.methods."
    )
