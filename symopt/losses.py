"""Losses of a prediction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import sympy as sp

from . import families
from .complexes import is_complex, split
from .errors import ModelError
from .faddeeva import restore_faddeeva
from .functions import CrossEntropy, Entry, Softmax, logit_of
from .intermediates import Let, as_expression, expand_lets
from .pieces import Condition, Noise, Piece, Row, new_slots
from .symbols import variables_in

ABOVE_ZERO = math.ulp(0.0)


def as_formula(value: Any, what: str) -> Any:
    """One expression, a matrix expression, or a tuple for a list or an explicit matrix."""
    if not isinstance(value, list | tuple | sp.MatrixBase | sp.Tuple) and getattr(value, "ndim", 0) != 1:
        return restore_faddeeva(as_expression(value, what))
    if not len(value):
        raise ModelError(f"{what} is an empty list.")
    entries = tuple(restore_faddeeva(as_expression(entry, what)) for entry in value)
    if any(entry.is_Matrix for entry in entries):
        raise ModelError(f"{what} is a list that holds a matrix. List scalars, or give one column.")
    return entries


def expressions_of(formula: Any) -> tuple[sp.Expr, ...]:
    return () if formula is None else formula if isinstance(formula, tuple) else (formula,)


def map_formula(formula: Any, rewrite: Callable[[Any], Any]) -> Any:
    if isinstance(formula, tuple):
        return tuple(map(rewrite, formula))
    return None if formula is None else rewrite(formula)


def scalars_of(formula: Any) -> tuple[sp.Expr, ...]:
    """A formula's entries, with one `Entry` standing for all those of a column expression."""
    if isinstance(formula, tuple) or not formula.is_Matrix:
        return expressions_of(formula)
    if formula.shape[1] != 1:
        raise ModelError(f"{formula} has shape {formula.shape}, but a column is needed.")
    return (Entry(formula),)


def _length(formula: Any) -> int:
    return len(formula) if isinstance(formula, tuple) else formula.shape[0] if formula.is_Matrix else 1


def _align(prediction: Any, obs: Any, other: Any) -> list[tuple[sp.Expr, ...]]:
    """Pair each predicted entry with its observation; a scalar `other` serves them all."""
    count = _length(prediction)
    if _length(obs) != count or _length(other) not in (1, count):
        raise ModelError(
            f"The prediction has {count} entries, but the loss was given "
            f"{_length(obs) if _length(obs) != count else _length(other)}. Give one for each. A problem "
            "is written for one row, in symbols: arrays of data go to solve."
        )
    columns = [prediction, obs, other]
    if any(isinstance(column, tuple) for column in columns):
        columns = [tuple(c.as_explicit()) if getattr(c, "is_Matrix", False) else c for c in columns]
    entries = [scalars_of(column) for column in columns]
    width = max(map(len, entries))
    return list(zip(*(entry * (width // len(entry)) for entry in entries), strict=True))


def argument_of(function: Any, expr: sp.Expr) -> sp.Expr | None:
    """z where `expr` is function(z), also behind a let or along a column."""
    if isinstance(expr, Let):
        return argument_of(function, expr.definition)
    if isinstance(expr, Entry):
        applied = getattr(expr.args[0], "function", None)
        if applied is not None and applied.expr == function(*applied.variables):
            return Entry(expr.args[0].expr)
    return expr.args[0] if isinstance(expr, function) else None


@dataclass(frozen=True)
class PredictionLoss:
    """Base class of the losses that `Prediction` takes."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                what = f"The {field.name} of {type(self).__name__}"
                object.__setattr__(self, field.name, as_formula(value, what))

    @property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return tuple(expr for field in fields(self) for expr in expressions_of(getattr(self, field.name)))

    def mapped(self, rewrite: Callable[[Any], Any]) -> Self:
        return replace(self, **{f.name: map_formula(getattr(self, f.name), rewrite) for f in fields(self)})

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        raise NotImplementedError

    def refuse_complex(self, prediction: Any) -> None:
        if any(map(is_complex, (*expressions_of(prediction), *self.expressions))):
            raise ModelError(
                f"A {type(self).__name__} loss needs real values. Take the Abs or the re of a complex one."
            )

    def _refuse_parameters(self, params: Sequence[Any], *names: str) -> None:
        for name in names:
            if held := variables_in(expressions_of(getattr(self, name))).intersection(params):
                raise ModelError(
                    f"The {name} of {type(self).__name__} holds the parameter "
                    f"{', '.join(sorted(param.name for param in held))}, but must be data. "
                    "Move the parameter into the prediction, or write the likelihood as an Objective."
                )


@dataclass(frozen=True)
class _Observed:
    """One observation: its family, and what the family's m, y and s stand for."""

    family: families.Family
    values: tuple[sp.Expr, sp.Expr, sp.Expr]
    residual: sp.Expr
    constant: sp.Expr = sp.S.Zero
    conditions: tuple[Condition, ...] = ()


def _independent(observations: Sequence[_Observed], noise: Noise = "expected") -> Row:
    """The row of independent observations: their losses add, and their Fisher matrices are blocks."""
    outputs: list[sp.Expr] = []
    slots: list[sp.Dummy] = []
    losses, blocks = [], []
    for observed in observations:
        family = observed.family
        values = dict(zip((families.m, families.y, families.s), observed.values, strict=True))
        own = new_slots(len(family.coordinates))
        outputs += [values[coordinate] for coordinate in family.coordinates]
        slots += own
        values.update(zip(family.coordinates, own, strict=True))
        losses.append(family.loss.xreplace(values))
        blocks.append(family.fisher.xreplace(values))
    return Row(
        (Piece(tuple(outputs), tuple(slots), sp.Add(*losses), sp.ImmutableMatrix(sp.diag(*blocks))),),
        noise,
        tuple(observed.residual for observed in observations),
        tuple(observed.constant for observed in observations),
        tuple(condition for observed in observations for condition in observed.conditions),
    )


def _holds(expr: sp.Expr, params: Sequence[Any]) -> bool:
    return not variables_in([expr]).isdisjoint(params)


@dataclass(frozen=True)
class Gaussian(PredictionLoss):
    """Normal noise around the prediction.

    `sigma` is the true standard deviation, and may hold parameters. `weights` are proportional to
    1/σ². Without `sigma`, the noise level is estimated from the residuals.
    """

    obs: Any
    _: KW_ONLY
    sigma: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        if self.sigma is not None and self.weights is not None:
            raise ModelError("Give Gaussian either sigma (the true noise) or weights (relative), not both.")
        super().__post_init__()

    def refuse_complex(self, prediction: Any) -> None:
        if any(map(is_complex, (*expressions_of(self.sigma), *expressions_of(self.weights)))):
            raise ModelError("The sigma and the weights of Gaussian must be real.")

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs", "weights")
        spread = next(value for value in (self.sigma, self.weights, sp.S.One) if value is not None)
        observations, complex_data = [], set()
        for mean, obs, scale in _align(prediction, self.obs, spread):
            pairs = [(mean, obs)]
            if is_complex(mean):
                complex_data |= variables_in([obs]) - variables_in([mean, scale])
                pairs = list(zip(split(mean), split(obs), strict=True))
            observations += [self._observed(*pair, scale, params) for pair in pairs]
        row = _independent(observations, "estimated" if self.sigma is None else "expected")
        weights = () if self.weights is None else tuple(observed.values[2] for observed in observations)
        return replace(
            row,
            complex_data=frozenset(s for s in complex_data if not s.is_real),
            weights=weights,
            squares=all(observed.family is families.gaussian() for observed in observations),
        )

    def _observed(self, mean: sp.Expr, obs: sp.Expr, scale: sp.Expr, params: Sequence[Any]) -> _Observed:
        if self.sigma is None:
            weights = Condition(scale, "weights must not be negative", low=0)
            residual = (mean - obs) * sp.sqrt(scale)
            return _Observed(families.gaussian(), (mean, obs, scale), residual, conditions=(weights,))
        residual, constant = (mean - obs) / scale, sp.log(2 * sp.pi) / 2
        if _holds(scale, params):
            return _Observed(families.gaussian_with_sigma(), (mean, obs, scale), residual, constant)
        advice = "sigma must be positive (for counts that can be zero, use a Poisson loss)"
        positive = (Condition(scale, advice, low=ABOVE_ZERO),)
        return _Observed(
            families.gaussian(), (mean, obs, scale**-2), residual, constant + sp.log(scale), positive
        )


@dataclass(frozen=True)
class Binomial(PredictionLoss):
    """`obs` successes in `trials`, each with the predicted probability."""

    obs: Any
    trials: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs", "trials")
        entries = _align(prediction, self.obs, self.trials)
        row = _independent([_binomial(*entry) for entry in entries])
        return replace(row, weights=tuple(trials for *_, trials in entries))


@dataclass(frozen=True)
class Bernoulli(PredictionLoss):
    """An outcome of 0 or 1, with the predicted probability of 1."""

    obs: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        return _independent([_binomial(*entry) for entry in _align(prediction, self.obs, sp.S.One)])


def _binomial(probability: sp.Expr, obs: sp.Expr, trials: sp.Expr) -> _Observed:
    if trials == 1:
        conditions = [Condition(obs, "a Bernoulli observation must lie between 0 and 1", 0, 1)]
        constant = sp.S.Zero
    else:
        conditions = [
            Condition(obs, "a Binomial observation must not be negative", low=0),
            Condition(trials - obs, "a Binomial observation must not exceed its trials", low=0),
        ]
        constant = sp.loggamma(obs + 1) + sp.loggamma(trials - obs + 1) - sp.loggamma(trials + 1)
    logit = logit_of(probability)
    if logit is None:
        logit = _logit_from_tails(probability)
    family = families.binomial() if logit is None else families.binomial_of_logit()
    values = (probability if logit is None else logit, obs, trials)
    return _Observed(family, values, probability - obs / trials, constant, tuple(conditions))


def _logit_from_tails(probability: sp.Expr) -> sp.Expr | None:
    """The logit of a probit or a complementary log-log, whose 1 − p would round to zero within the data."""
    if isinstance(probability, Let):
        return _logit_from_tails(probability.definition)
    constant, rest = probability.as_coeff_Add()
    coefficient, function = rest.as_coeff_Mul()
    form = type(function), float(constant), float(coefficient)
    if form == (sp.exp, 1, -1) and isinstance(-function.exp, sp.exp):
        return sp.log(sp.exp(-function.exp) - 1)
    if form not in ((sp.erf, 0.5, 0.5), (sp.erf, 0.5, -0.5), (sp.erfc, 0, 0.5), (sp.erfc, 1, -0.5)):
        return None
    z = function.args[0] if (coefficient > 0) == isinstance(function, sp.erf) else -function.args[0]
    return sp.log(sp.erfc(-z, evaluate=False)) - sp.log(sp.erfc(z, evaluate=False))


@dataclass(frozen=True)
class Poisson(PredictionLoss):
    """A count with the predicted mean."""

    obs: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        observations = []
        for mean, obs, one in _align(prediction, self.obs, sp.S.One):
            log_mean = argument_of(sp.exp, mean)
            family = families.poisson() if log_mean is None else families.poisson_of_log()
            counts = (Condition(obs, "a Poisson observation must not be negative", low=0),)
            values = (mean if log_mean is None else log_mean, obs, one)
            observations.append(_Observed(family, values, mean - obs, sp.loggamma(obs + 1), counts))
        return _independent(observations)


@dataclass(frozen=True)
class Gamma(PredictionLoss):
    """A positive observation with the predicted mean, and variance mean²/shape."""

    obs: Any
    shape: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "obs")
        observations = []
        for mean, obs, shape in _align(prediction, self.obs, self.shape):
            conditions = [Condition(obs, "a Gamma observation must be positive", low=ABOVE_ZERO)]
            family, constant = families.gamma_with_shape(), sp.S.Zero
            if not _holds(shape, params):
                conditions.append(Condition(shape, "a Gamma shape must be positive", low=ABOVE_ZERO))
                family = families.gamma()
                constant = families.gamma_shape_terms().xreplace({families.y: obs, families.s: shape})
            observations.append(_Observed(family, (mean, obs, shape), mean - obs, constant, (*conditions,)))
        return _independent(observations)


@dataclass(frozen=True)
class Categorical(PredictionLoss):
    """A class numbered from 0, with probabilities `so.softmax(logits)`."""

    label: Any

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        self._refuse_parameters(params, "label")
        if not isinstance(prediction, Softmax):
            raise ModelError("A Categorical loss needs the prediction so.softmax(logits).")
        if isinstance(self.label, tuple) or self.label.is_Matrix:
            raise ModelError("The label of Categorical is one column of class numbers, not one-hot columns.")
        logits, last = prediction.args[0], int(prediction.rows) - 1
        classes = Condition(self.label, f"a label must be a whole number from 0 to {last}", 0, last, True)
        if isinstance(logits, sp.MatrixBase):
            outputs, slots = tuple(logits), new_slots(len(logits))
            total = sp.log(sp.Add(*map(sp.exp, slots)))
            picks = [(slot, sp.Eq(self.label, k)) for k, slot in enumerate(slots[:-1])]
            loss = total - sp.Piecewise(*picks, (slots[-1], True))
        else:
            outputs, slots = (Entry(logits),), new_slots(1)
            loss = CrossEntropy(slots[0], self.label)
        # In the logits the Hessian holds no observation, so it is its own expectation.
        return Row((Piece(outputs, slots, loss, "hessian"),), "expected", conditions=(classes,))


@dataclass(frozen=True)
class Loss(PredictionLoss):
    """Any loss `L`, in which the prediction stands for the symbols `outputs`.

    `metric` is M_Y in those symbols. The default is the Hessian of `L` in them.
    """

    L: Any
    outputs: Any
    metric: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.metric, sp.MatrixExpr):
            object.__setattr__(self, "metric", self.metric.as_explicit())
        elif np.ndim(rows := np.array(self.metric, dtype=object)) == 2:
            object.__setattr__(self, "metric", list(rows.flat))
        super().__post_init__()
        outputs = expressions_of(self.outputs)
        plain = all(isinstance(o, sp.Symbol) and not isinstance(o, Let) for o in outputs)
        if not plain or len(set(outputs)) < len(outputs):
            raise ModelError(f"The outputs of Loss must be distinct symbols, not {self.outputs}.")
        if isinstance(self.L, tuple) or self.L.is_Matrix:
            raise ModelError("The L of Loss must be one scalar expression.")
        if variables_in([self.L]).isdisjoint(outputs):
            raise ModelError(f"The L of Loss does not use its outputs, {self.outputs}.")
        if self.metric is not None and len(expressions_of(self.metric)) != len(outputs) ** 2:
            raise ModelError(f"The metric of Loss must be a {len(outputs)}×{len(outputs)} matrix.")

    def mapped(self, rewrite: Callable[[Any], Any]) -> Self:
        # The outputs are local names, which may be those of parameters or data outside.
        hidden = {
            output: sp.Dummy(output.name, **output.assumptions0) for output in expressions_of(self.outputs)
        }
        formulas = {"L": self.L, "outputs": self.outputs, "metric": self.metric}

        def each(change: Callable[[Any], Any]) -> dict[str, Any]:
            return {name: map_formula(formula, change) for name, formula in formulas.items()}

        formulas = each(lambda expr: rewrite(expand_lets(expr).xreplace(hidden)))
        if variables_in(e for formula in formulas.values() for e in expressions_of(formula)).isdisjoint(
            hidden
        ):
            formulas = each(lambda expr: expr.xreplace({dummy: name for name, dummy in hidden.items()}))
        return replace(self, **formulas)

    def row(self, prediction: Any, params: Sequence[Any]) -> Row:
        from .output_metric import custom_piece

        if not isinstance(prediction, tuple) and prediction.is_Matrix:
            prediction = tuple(prediction.as_explicit())
        predicted, names = expressions_of(prediction), expressions_of(self.outputs)
        if len(predicted) != len(names):
            raise ModelError(
                f"The prediction has {len(predicted)} entries, but Loss has {len(names)} outputs."
            )
        if held := variables_in([self.L, *expressions_of(self.metric)]).intersection(params) - set(names):
            raise ModelError(
                f"The loss holds the parameter {', '.join(sorted(param.name for param in held))}. "
                "Make it an entry of the prediction with an output of its own, or add an Objective."
            )
        piece = custom_piece(predicted, names, self.L, expressions_of(self.metric))
        return Row((piece,), "expected", predicted)
