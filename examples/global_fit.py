"""500 decays of unequal length, each with its own amplitude and rate, on one shared background."""

import numpy as np
import sympy as sp

import symopt as so

amplitude, rate = sp.IndexedBase("amplitude"), sp.IndexedBase("rate")
background, t, y = sp.symbols("background t y")
curve = sp.Symbol("curve", integer=True)
decays = so.Prediction(
    amplitude[curve] * sp.exp(-rate[curve] * t) + background, [amplitude, rate, background], so.Gaussian(y)
)

# The curves lie end to end, and a column says which one each row belongs to.
CURVES = 500
rng = np.random.default_rng(0)
lengths = rng.integers(15, 80, CURVES)
curves = np.repeat(np.arange(CURVES), lengths)
times = np.concatenate([np.linspace(0, 6, length) for length in lengths])
true_amplitudes, true_rates = rng.uniform(2, 5, CURVES), rng.uniform(0.4, 1.5, CURVES)
signal = true_amplitudes[curves] * np.exp(-true_rates[curves] * times) + 0.3
data = {curve: curves, t: times, y: signal + rng.normal(0, 0.05, len(times))}

fit = decays.solve({amplitude: np.ones(CURVES), rate: np.ones(CURVES), background: 0}, data)

print(f"{len(times)} rows, {len(fit.x)} parameters, {fit.iterations} iterations of {fit.method}")
print(f"background = {fit[background]:.4f} ± {fit.stderr['background']:.4f} (true 0.3)")
covered = np.abs(fit[rate] - true_rates) < 1.96 * fit.stderr["rate"]
print(f"{covered.mean():.0%} of the true rates lie within their 95% intervals")
