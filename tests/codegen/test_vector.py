"""The vector functions against mpmath and NumPy, at every vector width and with both compilers."""

import importlib.util
import platform
import shutil
import subprocess
import sys
import sysconfig

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from symopt.build.toolchain import PORTABLE_FLAGS
from symopt.codegen import vector_math
from symopt.codegen.rendering import template_folder

RANDOM = np.random.default_rng(0)
EDGES = np.array([0.0, 1.0, 0.5, 2.0, 3.0, 5e-324, 1e-300, 1e22, 1e300, 709.7, 710.3, 800, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


def between(low, high):
    return RANDOM.uniform(low, high, 150)


def decades(low, high):
    return 10 ** between(low, high)


def around(limit):
    return np.concatenate([between(-limit, limit), between(-1, 1), decades(-20, 0), -decades(-20, 0)])


def pairs(first, second):
    return RANDOM.choice(first, 300), RANDOM.choice(second, 300)


def complex_erfcx(a, b):
    z = mp.mpc(a, b)
    return mp.erfc(z) * mp.exp(z * z)


def sinc(n, x):
    return mp.diff(mp.sinc, x, int(n))


POSITIVE = np.concatenate([decades(-320, 308), between(0, 3), between(0, 12), 1 + around(0.01) / 2])
ANGLES = np.concatenate([around(10), between(-1e6, 1e6), decades(5, 30), np.pi / 2 * np.arange(1, 50)])
VOIGT = pairs(np.r_[decades(-12, 1), between(0, 8), decades(0, 15)], np.r_[around(9), decades(0, 15)])

# Each function's reference, its arguments, and the error allowed in units of the last place.
ACCURATE = {
    "sqrt": (mp.sqrt, [POSITIVE], 0.5),
    "exp": (mp.exp, [around(708)], 1.2),
    "expm1": (mp.expm1, [around(60)], 2),
    "log": (mp.log, [POSITIVE], 1.2),
    "log1p": (mp.log1p, [np.r_[around(1), POSITIVE]], 1.6),
    "pow": (mp.power, pairs(np.r_[decades(-9, 9), between(0, 3)], around(30)), 2),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), [around(700)], 2.5),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [np.r_[around(700), around(9)]], 2.5),
    "sin": (mp.sin, [ANGLES], 2.5),
    "cos": (mp.cos, [ANGLES], 2.5),
    "tan": (mp.tan, [ANGLES], 4),
    "asin": (mp.asin, [around(1)], 3),
    "acos": (mp.acos, [around(1)], 3),
    "atan": (mp.atan, [np.r_[around(5), POSITIVE]], 2),
    "atan2": (mp.atan2, pairs(around(5), around(5)), 2.5),
    "hypot": (mp.hypot, pairs(POSITIVE, around(5)), 1.5),
    "sinh": (mp.sinh, [around(710)], 3),
    "cosh": (mp.cosh, [around(710)], 3),
    "tanh": (mp.tanh, [around(25)], 3),
    "asinh": (mp.asinh, [np.r_[around(5), POSITIVE]], 3),
    "acosh": (mp.acosh, [1 + POSITIVE], 3),
    "atanh": (mp.atanh, [around(1)], 3),
    "erf": (mp.erf, [around(6)], 3),
    "erfc": (mp.erfc, [around(26)], 6),
    "erfcx": (lambda x: complex_erfcx(x, 0).real, [np.r_[around(26), decades(0, 9)]], 6),
    "gamma": (mp.gamma, [around(50)], 10),
    "loggamma": (mp.loggamma, [POSITIVE[POSITIVE < 1e300]], 8),
    "erfcx_re": (lambda a, b: complex_erfcx(a, b).real, VOIGT, 60),
    "erfcx_im": (lambda a, b: complex_erfcx(a, b).imag, VOIGT, 60),
    "lambertw": (lambda x: mp.lambertw(x).real, [np.r_[POSITIVE, between(-0.36, 0)]], 8),
}
# These have zeros, or come from SciPy: their error is measured against 1e-12*(|f| + 0.001).
CLOSE = {
    "sinc": (sinc, [np.repeat([0.0, 1, 2, 3], 64), RANDOM.choice(around(9), 256)]),
    "polygamma": (
        lambda n, x: mp.psi(int(n), x),
        [
            np.r_[np.repeat([0.0, 1, 2], 50), np.resize([0, 1, 3, 8], 150)],
            np.r_[decades(-3, 6), between(-40, 9)],
        ],
    ),
    "erfi": (mp.erfi, [between(-5, 5)]),
    "erfinv": (mp.erfinv, [between(-1, 1)]),
    "erfcinv": (lambda x: mp.erfinv(1 - x), [between(0, 2)]),
    "airyai": (mp.airyai, [between(-5, 5)]),
    "airybi": (mp.airybi, [between(-5, 5)]),
    "airyaiprime": (lambda x: mp.airyai(x, 1), [between(-5, 5)]),
    "airybiprime": (lambda x: mp.airybi(x, 1), [between(-5, 5)]),
    "ei": (mp.ei, [between(-9, 9)]),
    "si": (mp.si, [between(-9, 9)]),
    "ci": (mp.ci, [between(0, 9)]),
    "lowergamma": (lambda s, x: mp.gammainc(s, 0, x), pairs(between(0, 9), between(0, 9))),
    "uppergamma": (mp.gammainc, pairs([-2.0, -1.5, 0, 0.3, 1, 7.5], between(0, 9))),
    "expint": (mp.expint, pairs([-2.0, -1.5, 0, 0.3, 1, 7.5, 40], between(0, 9))),
    **{
        f"bessel{kind}": (getattr(mp, f"bessel{kind}"), [np.resize([0, 1, -1, 2.5], 40), between(0, 9)[:40]])
        for kind in "jyik"
    },
}
AT_EDGES = {
    **{
        name: getattr(np, name)
        for name in ["abs", "sign", "floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p"]
    },
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "mod"]},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]
    },
    **{name: getattr(special, name) for name in ["erf", "erfc", "erfcx"]},
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "loggamma": lambda x: np.array([np.nan if v < 0 else float(mp.loggamma(v)) if v else np.inf for v in x]),
}
ARITY = {name: getattr(function, "nin", 1) for name, function in AT_EDGES.items()}
ARITY |= {name: len(case[1]) for name, case in (ACCURATE | CLOSE).items()}

WRAPPER = """
def call_{name}(size_t out, Py_ssize_t n, size_t a, size_t b=0):
    cdef Py_ssize_t i = 0
    while i < n:
        store(<double*>out + i, v_{name}({arguments}))
        i += LANES
"""
PRODUCTS = """
def call_dots(m, n, k, size_t a, lda, size_t b, ldb, size_t c, ldc, lower):
    dots(m, n, k, <double*>a, lda, <double*>b, ldb, <double*>c, ldc, lower)

def call_axpys(m, n, k, size_t a, a_row, a_column, size_t b, ldb, size_t c, ldc, lower):
    axpys(m, n, k, <double*>a, a_row, a_column, <double*>b, ldb, <double*>c, ldc, lower)
"""
BUILDS = [("gcc", "-march=native"), ("clang", "-march=native"), ("gcc", "")]
if platform.machine() == "x86_64":
    BUILDS.append(("gcc", "-march=native -mno-avx512f"))


@pytest.fixture(scope="module")
def c_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("vector") / "vectors.pyx"
    loads = ["load(<double*>a + i)", "load(<double*>b + i)"]
    path.write_text(
        "# cython: language_level=3, cdivision=True, binding=False, infer_types=True\n"
        + (template_folder() / "simd/vector.pxi").read_text()
        + vector_math.support([*ARITY, "dots", "axpys"])
        + "".join(WRAPPER.format(name=name, arguments=", ".join(loads[:n])) for name, n in ARITY.items())
        + PRODUCTS
    )
    subprocess.run([sys.executable, "-m", "cython", path], check=True)
    return path.with_suffix(".c")


@pytest.fixture(scope="module", params=BUILDS, ids=" ".join)
def compiled(request, c_file):
    compiler, flags = request.param
    program = [compiler]
    if compiler == "clang" and not shutil.which(compiler):
        program = [sys.executable, "-m", "ziglang", "cc"]  # It is clang.
    if not shutil.which(program[0]):
        pytest.skip(f"{compiler} is not installed")
    library = c_file.with_name(f"{request.param_index}.so")
    command = [*program, *PORTABLE_FLAGS, "-shared", "-fPIC", *flags.split()]
    subprocess.run([*command, "-I", sysconfig.get_path("include"), c_file, "-o", library, "-lm"], check=True)
    spec = importlib.util.spec_from_file_location("vectors", library)
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def call(compiled, name, *arguments):
    size = len(arguments[0])
    padded = [np.resize(np.asarray(argument, float), size + 8) for argument in arguments]
    found = np.empty(size + 8)
    getattr(compiled, f"call_{name}")(found.ctypes.data, size, *(array.ctypes.data for array in padded))
    return found[:size]


@pytest.fixture(scope="module")
def exact():
    """Each function's values as the nearest doubles and what those leave out."""
    values = {}
    for name, (function, arguments, *_) in (ACCURATE | CLOSE).items():
        with mp.workdps(80 if name.startswith("erfcx") else 25):
            precise = [function(*map(mp.mpf, point)) for point in zip(*arguments, strict=True)]
            values[name] = np.array([(float(value), float(value - float(value))) for value in precise]).T
    return values


@pytest.mark.parametrize("name", ACCURATE)
def test_accurate_to_the_last_places(compiled, exact, name):
    _, arguments, allowed = ACCURATE[name]
    nearest, rest = exact[name]
    errors = abs(call(compiled, name, *arguments) - nearest - rest) / np.spacing(abs(nearest))
    assert errors.max() <= allowed, [argument[errors.argmax()] for argument in arguments]


@pytest.mark.parametrize("name", CLOSE)
def test_close_to_mpmath(compiled, exact, name):
    np.testing.assert_allclose(call(compiled, name, *CLOSE[name][1]), exact[name][0], rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", AT_EDGES)
def test_zeros_infinities_and_extremes(compiled, name):
    arguments = [grid.ravel() for grid in np.meshgrid(*[EDGES] * ARITY[name])]
    with np.errstate(all="ignore"):
        expected = AT_EDGES[name](*arguments)
    np.testing.assert_allclose(call(compiled, name, *arguments), expected, rtol=4e-15, atol=4e-308)


def test_complex_erfcx_in_the_whole_plane(compiled):
    steps = np.r_[np.arange(-24, 25) / 4, 30, 1e100, 1e200]
    a, b = (grid.ravel() for grid in np.meshgrid(steps, steps[:-1]))
    found = call(compiled, "erfcx_re", a, b) + 1j * call(compiled, "erfcx_im", a, b)
    np.testing.assert_allclose(found, special.erfcx(a + 1j * b), rtol=1e-12)


@pytest.mark.parametrize("form", ["dots", "axpys", "axpys of a transpose"])
def test_matrix_products(compiled, form):
    random = np.random.default_rng(1)

    def matrix(rows, columns):
        """One with NaN all round it, which would show in the result if it were used."""
        margin = random.integers(2)
        whole = np.full((rows + 2, columns + 3 * margin), np.nan)
        inner = whole[1:-1, margin : margin + columns]
        inner[:] = random.integers(-9, 9, inner.shape)
        return inner, whole, whole.shape[1]

    shapes = random.choice([1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 23, 24, 25, 50, 131], (600, 3)).tolist()
    for m, n, k in [*shapes, (300, 270, 140), (70, 9, 2051), (70, 70, 1027), (0, 3, 9), (3, 3, 0)]:
        lower = random.random() < 0.3
        a, _, lda = matrix(k, m) if form.endswith("transpose") else matrix(m, k)
        b, _, ldb = matrix(n, k) if form == "dots" else matrix(k, n)
        c, whole, ldc = matrix(m, n)
        product = (a.T if form.endswith("transpose") else a) @ (b.T if form == "dots" else b)
        expected = c + (np.tril(product) if lower else product)
        whole[np.isnan(whole)] = 0.5
        rest = (b.ctypes.data, ldb, c.ctypes.data, ldc, lower)
        if form == "dots":
            compiled.call_dots(m, n, k, a.ctypes.data, lda, *rest)
        else:
            compiled.call_axpys(m, n, k, a.ctypes.data, *((lda, 1) if form == "axpys" else (1, lda)), *rest)
        assert np.array_equal(c, expected), (m, n, k, lower)
        assert np.sum(whole == 0.5) == whole.size - c.size


def test_only_what_is_used_is_included():
    assert "v_exp(" in vector_math.support(["sigmoid"])
    assert "v_log(" not in vector_math.support(["sigmoid"])
    assert vector_math.support([]) == ""
    assert vector_math.needs_scipy(["exp", "besselj"])
    assert not vector_math.needs_scipy([*ACCURATE, "sinc", "polygamma", "dots"])
