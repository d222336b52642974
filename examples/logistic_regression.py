"""A logistic regression in 20 features, with a ridge penalty whose strength is chosen on held-out rows."""

import numpy as np
import sympy as sp

import symopt as so

FEATURES = 20
w, x = sp.MatrixSymbol("w", FEATURES, 1), sp.MatrixSymbol("x", FEATURES, 1)
intercept, label, strength = sp.symbols("intercept label strength")

likelihood = so.Prediction(so.sigmoid(so.dot(w, x) + intercept), [w, intercept], so.Bernoulli(label))
penalised = likelihood + so.Objective(strength / 2 * so.dot(w, w), [w])

rng = np.random.default_rng(0)
features = rng.normal(size=(5200, FEATURES))
labels = features @ rng.normal(0, 0.4, FEATURES) - 0.5 + rng.logistic(size=len(features)) > 0
training = {x: features[:200], label: labels[:200]}
held_out = likelihood.bind({x: features[200:], label: labels[200:]})

# The strength is data, so changing it compiles nothing.
start = {w: np.zeros(FEATURES), intercept: 0}
fits = {value: penalised.solve(start, {**training, strength: value}) for value in (0.1, 1, 3, 10, 30, 100)}
losses = {value: held_out.value(fit.x) / 5000 for value, fit in fits.items()}
for value, loss in losses.items():
    print(f"strength {value:>5}: held-out loss {loss:.4f}")

best = min(losses, key=losses.get)
print(f"\nWeights at strength {best}:\n{fits[best][w].round(2)}")
