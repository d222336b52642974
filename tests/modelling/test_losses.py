"""Each loss against SciPy's distributions and robust losses."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special, stats

import symopt as so

a, b, t, y, m, s = sp.symbols("a b t y m s")
AT = np.array([0.6, 1.7])


def logistic(z):
    return 1 / (1 + np.exp(-z))


def classes(*logits):
    return stats.rv_discrete(values=(range(len(logits)), np.exp(logits) / np.exp(logits).sum()))


# The prediction, its loss, and the distribution that they state.
FAMILIES = {
    "gaussian": (a * b, so.Gaussian(y, sigma=2), lambda a, b: stats.norm(a * b, 2)),
    "gaussian, fitted sigma": (a * b, so.Gaussian(y, sigma=b**2), lambda a, b: stats.norm(a * b, b**2)),
    "bernoulli": (a / b, so.Bernoulli(y), lambda a, b: stats.bernoulli(a / b)),
    "bernoulli of a logit": (
        so.sigmoid(a * b),
        so.Bernoulli(y),
        lambda a, b: stats.bernoulli(logistic(a * b)),
    ),
    "binomial": (a / b, so.Binomial(y, 7), lambda a, b: stats.binom(7, a / b)),
    "binomial of a logit": (
        1 / (1 + sp.exp(a - b)),
        so.Binomial(y, 7),
        lambda a, b: stats.binom(7, logistic(b - a)),
    ),
    "poisson": (a + b**2, so.Poisson(y), lambda a, b: stats.poisson(a + b**2)),
    "poisson of a logarithm": (sp.exp(a * b), so.Poisson(y), lambda a, b: stats.poisson(np.exp(a * b))),
    "gamma": (a * b, so.Gamma(y, 3), lambda a, b: stats.gamma(3, scale=a * b / 3)),
    "gamma, fitted shape": (a * b, so.Gamma(y, 2 * b), lambda a, b: stats.gamma(2 * b, scale=a / 2)),
    "categorical": (so.softmax([0, a, a * b]), so.Categorical(y), lambda a, b: classes(0, a, a * b)),
}


def log_density(distribution, observed):
    return (getattr(distribution, "logpmf", None) or distribution.logpdf)(observed)


def score(family, observed, h=1e-5):
    ends = [[log_density(family(*(AT + sign * h * e)), observed) for sign in (1, -1)] for e in np.eye(2)]
    return np.array([(up - down) / (2 * h) for up, down in ends])


def quadrature(distribution):
    """Observations and their weights."""
    low, high = distribution.ppf([1e-13, 1 - 1e-13])
    if hasattr(distribution, "pmf"):
        points = np.arange(low, high + 1)
        return points, distribution.pmf(points)
    nodes, weights = np.polynomial.legendre.leggauss(400)
    points = low + (high - low) * (nodes + 1) / 2
    return points, weights * (high - low) / 2 * distribution.pdf(points)


def numbers(expr, **values):
    point = {a: AT[0], b: AT[1], **{sp.Symbol(name): value for name, value in values.items()}}
    return np.array(sp.Matrix([expr]).subs(point).evalf(), dtype=float).squeeze()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_natural_metric_is_the_expected_outer_product_of_the_score(name):
    prediction, loss, family = FAMILIES[name]
    points, weights = quadrature(family(*AT))
    scores = score(family, points)
    metric = so.Prediction(prediction, [a, b], loss).metric("natural")
    assert not metric.has(y)
    np.testing.assert_allclose(numbers(metric), (scores * weights) @ scores.T, rtol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_loss_is_the_negative_log_likelihood(name):
    prediction, loss, family = FAMILIES[name]
    problem = so.Prediction(prediction, [a, b], loss)
    assert numbers(problem.row.value + sum(problem.row.constants), y=1) == pytest.approx(
        -log_density(family(*AT), 1)
    )
    np.testing.assert_allclose(numbers(problem.gradient(), y=1), -score(family, 1), rtol=1e-6)


def test_weights_are_inverse_variances():
    weighted, known = (
        so.Prediction(a * b, [a, b], so.Gaussian(y, **o)) for o in ({"weights": 4}, {"sigma": 0.5})
    )
    for member in (lambda p: p.gradient(), lambda p: p.jacobian(), lambda p: p.metric("natural")):
        np.testing.assert_allclose(numbers(member(weighted), y=3), numbers(member(known), y=3))


@pytest.mark.parametrize(
    "probability",
    [
        1 / (1 + sp.exp(-a * t)),
        1.0 / (1.0 + sp.exp(-a * t - 1.5)),
        sp.exp(a * t + 1.5) / (1 + sp.exp(a * t + 1.5)),
        1 / (1 + sp.exp(-a) * sp.exp(-a * t)),
        1 - so.sigmoid(-a * t),
        so.let(so.sigmoid(a * t)),
    ],
)
def test_every_spelling_of_the_logistic_is_stable(probability):
    value = so.Prediction(probability, [a], so.Bernoulli(y)).row.value
    exact = -sp.log(1 - probability.doit()).subs({a: sp.Float(1, 90), t: 100})
    assert not value.has(sp.log)
    assert float(value.subs({a: 1, t: 100, y: 0})) == pytest.approx(float(exact.evalf(90)), rel=1e-12)


@pytest.mark.parametrize(
    ("loss", "name"), [(so.Huber, "huber"), (so.SoftL1, "soft_l1"), (so.Cauchy, "cauchy")]
)
@pytest.mark.parametrize("observed", [0.4, -3.0])
def test_robust_losses_are_scipys(loss, name, observed):
    problem = so.Residuals(a - y, [a], loss(0.7))
    scipys = optimize.least_squares(lambda x: x - observed, AT[:1], loss=name, f_scale=0.7, max_nfev=1)
    assert numbers(problem.row.value, y=observed) == pytest.approx(scipys.cost)
    assert numbers(problem.gradient(), y=observed) == pytest.approx(scipys.grad[0])
    assert numbers(problem.metric("natural"), y=observed) == pytest.approx(scipys.grad[0] / scipys.fun[0])


def test_the_metric_of_ones_own_loss():
    assert so.Prediction(a * t, [a], so.Loss(sp.cosh(m - y), m)).metric("natural")[0] == t**2 * sp.cosh(
        a * t - y
    )
    for identity in (sp.eye(2), sp.Identity(2), np.eye(2, dtype=int), [[1, 0], [0, 1]]):
        loss = so.Loss(sp.Abs(m - s), [m, s], metric=identity)
        assert so.Prediction([a, 2 * b], [a, b], loss).metric("natural") == sp.diag(1, 4)


def test_the_outputs_of_a_loss_are_local_names():
    shadowing = so.Prediction(a * t, [a], so.Loss((a - y) ** 2, a))
    assert shadowing.substitute({a: 2 * b}, [b]).row.value == (2 * b * t - y) ** 2
    captured = so.Prediction(a * t, [a], so.Loss((m - y) ** 2, m)).substitute({y: 3 * m}, [a])
    assert captured.row.value == (a * t - 3 * m) ** 2


def predict(loss, prediction=a * t):
    return so.Prediction(prediction, [a], loss)


BAD = {
    "obs of Gaussian must be a SymPy": lambda: so.Gaussian(None),
    "never parsed": lambda: so.Poisson("y"),
    "not both": lambda: so.Gaussian(y, sigma=s, weights=t),
    "arrays of data go to solve": lambda: predict(so.Gaussian(np.arange(5.0))),
    "obs of Poisson holds the parameter a": lambda: predict(so.Poisson(a * y)),
    "weights of Gaussian holds the parameter a": lambda: predict(so.Gaussian(y, weights=a)),
    "trials of Binomial holds": lambda: predict(so.Binomial(y, a)),
    "obs of Gaussian holds the parameter y": lambda: predict(so.Gaussian(y)) + so.Objective(y**2, [y]),
    "needs real values": lambda: predict(so.Poisson(y), sp.I * a),
    "must be real": lambda: predict(so.Gaussian(y, sigma=sp.I * s)),
    "so.softmax": lambda: predict(so.Categorical(y)),
    "one-hot": lambda: predict(so.Categorical([y, t]), so.softmax([a, 0])),
    "For a robust loss": lambda: predict(so.Huber(1)),
    "For a likelihood": lambda: so.Residuals(a, [a], so.Poisson(y)),
    "positive, finite value, not 0": lambda: so.Huber(0),
    "positive, finite value, not nan": lambda: so.Cauchy(float("nan")),
    "not a parameter": lambda: so.Residuals(a - y, [a], so.SoftL1(a)),
    "vanishes.*metric=": lambda: predict(so.Loss(sp.Abs(m - y), m)),
    "not positive semidefinite.*metric=": lambda: predict(so.Loss(sp.log(1 + (m - y) ** 2), m)),
    "symmetric": lambda: predict(so.Loss(m * s, [m, s], metric=[[1, 1], [0, 1]]), [a, t]),
    "must be a 1×1": lambda: so.Loss(m**2, m, metric=sp.eye(2)),
    "empty list": lambda: so.Loss(m**2, m, metric=[]),
    "distinct symbols": lambda: so.Loss(m**2, [m, m]),
    "does not use its outputs": lambda: so.Loss(y**2, m),
    "loss holds the parameter a": lambda: predict(so.Loss((m - a) ** 2, m)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_explained(message):
    with pytest.raises(so.ModelError, match=message):
        BAD[message]()


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_a_row_far_in_a_tail_still_counts(link, rng):
    slope, x, y = sp.symbols("slope x y")
    xs = np.append(rng.normal(size=4000), 12 if link == "probit" else 4)
    if link == "probit":
        probability = (1 + sp.erf(slope * x / sp.sqrt(2))) / 2
        log_failure, log_success = (lambda z: special.log_ndtr(-z)), special.log_ndtr
    else:
        probability = 1 - sp.exp(-sp.exp(slope * x))
        log_failure, log_success = (lambda z: -np.exp(z)), lambda z: np.log(-np.expm1(-np.exp(z)))
    ys = np.append(np.log(rng.random(4000)) < log_success(1.5 * xs[:-1]), False)

    def loss(b):
        return -np.where(ys, log_success(b * xs), log_failure(b * xs)).sum()

    fit = so.Prediction(probability, [slope], so.Bernoulli(y)).solve([3], {x: xs, y: ys})
    assert np.exp(log_failure(fit.x[0] * xs[-1])) < 1e-16
    assert fit.value == pytest.approx(loss(fit.x[0]), rel=1e-12)
    assert min(loss(fit.x[0] - 1e-5), loss(fit.x[0] + 1e-5)) > fit.value
