"""The models. In their true values, X and Y are the factors by which other units multiply x and y."""

# ruff: noqa: C408

import numpy as np
from scipy import stats

from .model import CAUCHY, DENSITY, DISTANCE, GAMMA, LOGIT, POISSON, QUARTILE, SOFT_L1, Model

POSITIVE = (0, np.inf)
ABOVE_ZERO = (1e-9, np.inf)
TINY = (1e-9,)


def _arc(rng: np.random.Generator, rows: int, a: float, b: float, r: float) -> np.ndarray:
    angle = rng.uniform(0, rng.uniform(2, 6.3), rows)
    return rng.normal([a + r * np.cos(angle), b + r * np.sin(angle)], r / 30)


def _two_normals(rng: np.random.Generator, rows: int, w: float, *rest: float) -> np.ndarray:
    return np.where(rng.random(rows) < w, rng.normal(*rest[:2], rows), rng.normal(*rest[2:], rows))


def _density(name, formula, truth, sample, awkward=(), **options) -> Model:
    return Model(name, formula, truth, None, DENSITY, sample=sample, awkward=awkward, **options)


# fmt: off
CURVES = [
    Model("decay", "a*exp(-k*x) + c", lambda X, Y: dict(a=3*Y, k=.7/X, c=.5*Y), (0, 6)),
    Model("lifetime", "a*exp(-x/tau)", lambda X, Y: dict(a=120*Y, tau=14*X), (0, 60)),
    Model("two decays", "a*exp(-k*x) + b*exp(-q*x)",
          lambda X, Y: dict(a=4*Y, k=2.5/X, b=2*Y, q=.25/X), (0, 10)),
    Model("two lifetimes, bounded", "a*exp(-x/s) + b*exp(-x/t) + c",
          lambda X, Y: dict(a=6*Y, s=.4*X, b=3*Y, t=4*X, c=.3*Y), (0, 16),
          bounds=dict(a=POSITIVE, s=ABOVE_ZERO, b=POSITIVE, t=ABOVE_ZERO)),
    Model("stretched exponential", "a*exp(-(x/tau)**b)", lambda X, Y: dict(a=2*Y, tau=3*X, b=.6), (0, 15)),
    Model("saturation", "a*(1 - exp(-k*x))", lambda X, Y: dict(a=210*Y, k=.55/X), (0, 10)),
    Model("Gaussian peak", "a*exp(-(x - mu)**2/(2*s**2)) + c",
          lambda X, Y: dict(a=5*Y, mu=1.7*X, s=.8*X, c=Y), (-3, 6)),
    Model("two Gaussian peaks", "a*exp(-(x - u)**2/(2*s**2)) + b*exp(-(x - v)**2/(2*t**2))",
          lambda X, Y: dict(a=3*Y, u=1.2*X, s=.6*X, b=2*Y, v=3.4*X, t=.9*X), (-2, 7)),
    Model("Lorentzian peak", "a*g**2/((x - mu)**2 + g**2) + b*x + c",
          lambda X, Y: dict(a=8*Y, mu=2.3*X, g=.6*X, b=.2*Y/X, c=Y), (-2, 7)),
    Model("pseudo-Voigt peak, bounded", "a*(h/(1 + ((x - mu)/w)**2) + (1 - h)*exp(-log(2)*((x - mu)/w)**2))",
          lambda X, Y: dict(a=12*Y, mu=.6*X, w=1.3*X, h=.4), (-6, 7), bounds=dict(h=(0, 1))),
    Model("tailed peak", "a*exp(k*(mu - x) + (k*s)**2/2)*erfc((mu + k*s**2 - x)/(sqrt(2)*s))",
          lambda X, Y: dict(a=4*Y, mu=2*X, s=.5*X, k=.8/X), (0, 9)),
    Model("log-normal peak", "a*exp(-log(x/mu)**2/(2*s**2))/x",
          lambda X, Y: dict(a=9*X*Y, mu=3*X, s=.5), (.2, 10), awkward=TINY),
    Model("turned 2-D Gaussian",
          "a*exp(-((x - u)*cos(t) + (z - v)*sin(t))**2/(2*s**2)"
          " - ((z - v)*cos(t) - (x - u)*sin(t))**2/(2*w**2)) + c",
          lambda X, Y: dict(a=5*Y, u=.4*X, v=-.3*X, s=1.8*X, w=.9*X, t=.5, c=.5*Y), (-3, 3)),
    Model("Michaelis-Menten", "V*x/(K + x)", lambda X, Y: dict(V=12*Y, K=2.5*X), (0, 20)),
    Model("substrate inhibition", "V*x/(K + x + x**2/J)", lambda X, Y: dict(V=9*Y, K=1.5*X, J=12*X), (0, 40)),
    Model("Hill", "V*x**h/(K**h + x**h)", lambda X, Y: dict(V=7*Y, K=3*X, h=2.2), (0, 12)),
    Model("four-parameter logistic", "d + (a - d)/(1 + (x/c)**b)",
          lambda X, Y: dict(a=2.4*Y, b=1.6, c=4*X, d=.2*Y), (0, 30)),
    Model("logistic growth", "K/(1 + exp(-r*(x - t)))", lambda X, Y: dict(K=40*Y, r=.9/X, t=5*X), (0, 12)),
    Model("Gompertz growth", "a*exp(-b*exp(-k*x))", lambda X, Y: dict(a=8*Y, b=4, k=.6/X), (0, 12)),
    Model("Richards growth", "K/(1 + v*exp(-r*(x - t)))**(1/v)",
          lambda X, Y: dict(K=6*Y, r=1.2/X, t=4*X, v=1.8), (0, 10)),
    Model("erf edge", "a*erf((x - mu)/w) + c", lambda X, Y: dict(a=2*Y, mu=1.5*X, w=.7*X, c=3*Y), (-2, 5)),
    Model("power law", "a*x**b", lambda X, Y: dict(a=2.5*Y/X**1.4, b=1.4), (0, 20)),
    Model("offset power law", "a + b*x**c", lambda X, Y: dict(a=2*Y, b=3*Y/X**.6, c=.6), (0, 10)),
    Model("Arrhenius", "A*exp(-E/(8.314*x))", lambda X, Y: dict(A=2e5*Y, E=3e4*X), (290, 400), awkward=()),
    Model("Antoine", "A - B/(C + x)", lambda X, Y: dict(A=8*Y, B=1700*X*Y, C=230*X), (0, 300)),
    Model("damped sine", "a*exp(-k*x)*sin(w*x + p)", lambda X, Y: dict(a=2*Y, k=.3/X, w=1.7/X, p=.6), (0, 8)),
    Model("resonance", "a/sqrt((w**2 - x**2)**2 + (g*x)**2)",
          lambda X, Y: dict(a=5*Y*X**2, w=2.2*X, g=.5*X), (0, 5)),
    Model("rational", "(a + b*x)/(1 + c*x + d*x**2)",
          lambda X, Y: dict(a=Y, b=4*Y/X, c=.3/X, d=.5/X**2), (0, 8)),
    Model("Langmuir, bounded", "q*K*x/(1 + K*x)", lambda X, Y: dict(q=35*Y, K=.2/X), (0, 40),
          bounds=dict(q=POSITIVE, K=POSITIVE)),
    Model("Freundlich", "K*x**(1/n)", lambda X, Y: dict(K=4*Y/X**.4, n=2.5), (0, 50)),
    Model("Bateman", "D*p/(p - k)*(exp(-k*x) - exp(-p*x))",
          lambda X, Y: dict(D=10*Y, p=1.5/X, k=.2/X), (0, 20)),
    Model("broken line", "a + b*x + c*Max(x - t, 0)",
          lambda X, Y: dict(a=Y, b=.5*Y/X, c=-1.6*Y/X, t=3.7*X), (0, 8)),
    Model("critical exponent", "a*Piecewise(((1 - x/T)**b, x < T), (0, True))",
          lambda X, Y: dict(a=3*Y, T=2.3*X, b=.35), (0, 2.2)),
    Model("sphere form factor", "a*(3*(sin(x*R) - x*R*cos(x*R))/(x*R)**3)**2 + c",
          lambda X, Y: dict(a=20*Y, R=2.6/X, c=.4*Y), (.02, 3), awkward=TINY,
          stable="a*Piecewise((1 - (x*R)**2/10 + (x*R)**4/280, (x*R)**2 < 1e-3),"
                 " (3*(sin(x*R) - x*R*cos(x*R))/(x*R)**3, True))**2 + c"),
    Model("Debye coil", "2*a*(exp(-(x*R)**2) - 1 + (x*R)**2)/(x*R)**4",
          lambda X, Y: dict(a=15*Y, R=1.8/X), (.02, 3), awkward=TINY,
          stable="a*Piecewise((1 - (x*R)**2/3 + (x*R)**4/12, (x*R)**2 < 1e-3),"
                 " (2*(exp(-(x*R)**2) - 1 + (x*R)**2)/(x*R)**4, True))"),
    Model("Planck", "a*x**3/(exp(x/T) - 1)", lambda X, Y: dict(a=2*Y/X**3, T=1.6*X), (.1, 15), awkward=TINY),
    Model("circle", "sqrt((x - a)**2 + (z - b)**2) - r", lambda X, Y: dict(a=2*X, b=-1.5*X, r=3*X),
          loss=DISTANCE, sample=_arc, awkward=()),
    Model("decay, soft L1", "a*exp(-k*x) + c", lambda X, Y: dict(a=5*Y, k=.4/X, c=Y), (0, 10), SOFT_L1),
    Model("peak, Cauchy loss", "a*exp(-((x - mu)/w)**2)",
          lambda X, Y: dict(a=4*Y, mu=.8*X, w=1.5*X), (-4, 5), CAUCHY),
]

LIKELIHOODS = [
    _density("normal", "log(s) + (x - mu)**2/(2*s**2)", lambda X, Y: dict(mu=5*X, s=2*X),
             lambda rng, n, mu, s: rng.normal(mu, s, n), (0, 1e-9)),
    _density("gamma", "loggamma(k) + k*log(s) - (k - 1)*log(x) + x/s", lambda X, Y: dict(k=2.5, s=1.7*X),
             lambda rng, n, k, s: rng.gamma(k, s, n), TINY),
    _density("Weibull", "-log(k/s) - (k - 1)*log(x/s) + (x/s)**k", lambda X, Y: dict(k=1.8, s=6*X),
             lambda rng, n, k, s: s*rng.weibull(k, n), TINY),
    _density("shifted Weibull", "-log(k/s) - (k - 1)*log((x - c)/s) + ((x - c)/s)**k",
             lambda X, Y: dict(k=2.6, s=4*X, c=2*X), lambda rng, n, k, s, c: c + s*rng.weibull(k, n)),
    _density("beta", "loggamma(a) + loggamma(b) - loggamma(a + b) - (a - 1)*log(x) - (b - 1)*log(1 - x)",
             lambda X, Y: dict(a=2.2, b=5), lambda rng, n, a, b: rng.beta(a, b, n), TINY),
    _density("Student t",
             "loggamma(v/2) - loggamma((v + 1)/2) + log(v)/2 + log(s) + (v + 1)/2*log(1 + ((x - mu)/s)**2/v)",
             lambda X, Y: dict(mu=1.5*X, s=.8*X, v=3),
             lambda rng, n, mu, s, v: mu + s*rng.standard_t(v, n), (0, 1e-9)),
    _density("Cauchy", "log(g) + log(1 + ((x - mu)/g)**2)", lambda X, Y: dict(mu=3*X, g=.6*X),
             lambda rng, n, mu, g: mu + g*rng.standard_cauchy(n), (0, 1e-9)),
    _density("skew-normal", "log(s) + ((x - mu)/s)**2/2 - log(erfc(-a*(x - mu)/(s*sqrt(2))))",
             lambda X, Y: dict(mu=.5*X, s=2*X, a=2.5),
             lambda rng, n, mu, s, a: stats.skewnorm.rvs(a, mu, s, n, random_state=rng), (0, 1e-9)),
    _density("extreme value", "log(s) + (1 + 1/k)*log(1 + k*(x - mu)/s) + (1 + k*(x - mu)/s)**(-1/k)",
             lambda X, Y: dict(mu=4*X, s=1.3*X, k=.2),
             lambda rng, n, mu, s, k: stats.genextreme.rvs(-k, mu, s, n, random_state=rng)),
    _density("negative binomial", "loggamma(r) - loggamma(x + r) - r*log(r/(r + mu)) - x*log(mu/(r + mu))",
             lambda X, Y: dict(mu=6, r=2.5), lambda rng, n, mu, r: rng.negative_binomial(r, r/(r + mu), n),
             (0,)),
    _density("normal mixture, bounded",
             "-log(w*exp(-(x - u)**2/(2*s**2))/s + (1 - w)*exp(-(x - v)**2/(2*t**2))/t)",
             lambda X, Y: dict(w=.4, u=-X, s=.7*X, v=3*X, t=1.2*X), _two_normals, (0, 1e-9),
             bounds=dict(w=(0, 1), s=ABOVE_ZERO, t=ABOVE_ZERO)),
    Model("logistic regression", "a + b*x + c*z", lambda X, Y: dict(a=-.5, b=.9/X, c=-.6/X), (-3, 3), LOGIT),
    Model("Poisson regression", "exp(a + b*x + c*z)",
          lambda X, Y: dict(a=.8, b=.4/X, c=-.2/X), (0, 5), POISSON),
    Model("bump hunt", "b*exp(-k*x) + a*exp(-(x - mu)**2/(2*s**2))",
          lambda X, Y: dict(b=60, k=.3/X, a=25, mu=3*X, s=.5*X), (0, 8), POISSON),
    Model("gamma regression", "a*x/(K + x) + c", lambda X, Y: dict(a=8*Y, K=2*X, c=.7*Y), (0, 15), GAMMA),
    Model("quantile regression", "a + b*x", lambda X, Y: dict(a=2*Y, b=.7*Y/X), (0, 10), QUARTILE),
]
# fmt: on

MODELS = {model.name: model for model in CURVES + LIKELIHOODS}
