"""An exported solver, installed and run where NumPy is the only other package."""

import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symopt as so

ODD_NAME = 'k"""\n\'); raise SystemExit # {{ λ }}'
a, c, t, y, s = sp.symbols("a c t y s")
k = sp.Symbol(ODD_NAME, positive=True)
DECAY = so.Prediction(a * sp.exp(-k * t) + c, [a, k, c], so.Gaussian(y, sigma=2 * s))

CLIENT = """
import importlib.util, pickle, sys
sys.path += sys.argv[1:]
assert not any(map(importlib.util.find_spec, ["sympy", "symopt", "scipy", "Cython", "tqdm"]))
import numpy as np
import decay_solver

start, data = pickle.load(sys.stdin.buffer)
fit = pickle.loads(pickle.dumps(decay_solver.solver)).solve(start, data)
bounded = decay_solver.solve(start, data, bounds={"c": (None, 0.25)})
sys.stderr.isatty = lambda: True  # Where a batch would show a progress bar.
many = decay_solver.solve_many(start, {**data, "y": np.stack([data["y"]] * 3)})
try:
    decay_solver.solve(start, {**data, "s": -1.0})
except decay_solver.DataError as error:
    refusal = str(error)
found = {
    "names": decay_solver.parameters,
    "x": pickle.loads(pickle.dumps(fit)).x,
    "covariance": fit.covariance,
    "sandwich": fit.with_covariance("sandwich").covariance,
    "report": str(fit),
    "bounded": bounded.x,
    "many": np.array(many.x),
    "step": decay_solver.step(start, data).x,
    "refusal": refusal,
}
pickle.dump(found, sys.stdout.buffer)
"""


def run(*command, **options):
    process = subprocess.run([sys.executable, *command], capture_output=True, **options)
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout


def dependencies(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]


def test_an_installed_export_reproduces_the_fit(tmp_path, rng):
    solver = DECAY.compile()
    project, site = solver.export(tmp_path / "new" / "project", "decay_solver"), tmp_path / "site"
    assert dependencies(project) == ["numpy>=2.6"]
    run("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, project)
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)

    times = np.linspace(0, 5, 101)
    start = {"a": 1, ODD_NAME: 1, "c": 0}
    data = {"t": times, "y": 3 * np.exp(-0.8 * times) + 0.5 + rng.normal(0, 0.1, 101), "s": 0.05}
    found = pickle.loads(run("-I", "-S", "-c", CLIENT, site, input=pickle.dumps((start, data))))

    fit = solver.solve(start, data)
    assert found["names"] == ("a", ODD_NAME, "c")
    assert "Converged" in found["report"]
    assert "sigma" in found["refusal"]
    for name, expected in {
        "x": fit.x,
        "covariance": fit.covariance,
        "sandwich": fit.with_covariance("sandwich").covariance,
        "bounded": solver.solve(start, data, bounds={"c": (None, 0.25)}).x,
        "many": [fit.x] * 3,
        "step": solver.step(start, data).x,
    }.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "problem",
    [so.Residuals(sp.besselj(0, a * t) - y, [a]), so.Prediction(a * t, [a], so.Gaussian(y, sigma=sp.erf(s)))],
)
def test_scipy_is_required_where_the_model_or_its_checks_use_it(problem, tmp_path):
    assert "scipy>=1.18" in dependencies(problem.compile().export(tmp_path, "fit"))


@pytest.mark.parametrize("existing", ["setup.py", "README.md", "decay"])
def test_nothing_is_overwritten(existing, tmp_path):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(FileExistsError, match=existing):
        DECAY.compile().export(tmp_path, "decay")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(existing, "mine")]


@pytest.mark.parametrize("name", ["", "../up", "two words", "1st", "class", "numpy", "math", "a\n", None])
def test_a_name_that_cannot_be_imported_is_refused(name, tmp_path):
    with pytest.raises(so.DataError, match="name"):
        DECAY.compile().export(tmp_path, name)
    assert not any(tmp_path.iterdir())
