"""The gate for starts and data, alone and behind a solver that checks plain inputs in compiled code."""

import datetime
import decimal
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy as sp

import symopt as so
from symopt.graph.describe import describe
from symopt.graph.function_table import COMPOSITES, NAME_OF
from symopt.graph.numpy_lowering import formula_of
from symopt.runtime.formula import OPERATORS
from symopt.runtime.inputs.parameters import check_parameters, layout_for
from symopt.runtime.inputs.validation import check_data, check_inputs

a, k, x, y, z, s, g, n, i, j = sp.symbols("a k x y z s g n i j")
A, B, T = map(sp.IndexedBase, "ABT")
w, v = sp.MatrixSymbol("w", 3, 1), sp.MatrixSymbol("v", 3, 1)
PROBLEM = so.Prediction(a * sp.exp(-k * x), [a, k], so.Gaussian(y))
DECAY = describe(PROBLEM)
LINEAR = describe(so.Prediction(so.dot(w, v) + a, [w, a], so.Gaussian(y)))
GROUPED = describe(so.Residuals(A[g] - y, [A]))
X = np.arange(6.0)


@pytest.fixture(scope="module")
def solve():
    PROBLEM.solve([1, 1], {x: X, y: 1 / (1 + X)})
    return PROBLEM.solve


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1)


def in_packed_records(values):
    records = np.zeros(len(values), [("value", float), ("flag", "i4")])
    records["value"] = values
    return records["value"]


HOLDERS = {
    **{
        dtype: lambda v, dtype=dtype: v.astype(dtype)
        for dtype in ["u1", "i8", ">i2", "f2", "f4", ">f8", "g", "c16", "O"]
    },
    "list": list,
    "range": lambda v: range(len(v)),
    "column": lambda v: v[:, None],
    "reversed": lambda v: v[::-1].copy()[::-1],
    "unaligned": unaligned,
    "records": in_packed_records,
    "masked": np.ma.array,
    "decimal": lambda v: [decimal.Decimal(e) for e in v],
    "sympy": lambda v: [sp.Integer(e) for e in v],
    "nullable": lambda v: pd.Series(v).astype("Int64"),
    "categorical": lambda v: pd.Series(v).astype("category"),
    "frame": pd.DataFrame,
    "polars": lambda v: pl.Series(v).cast(pl.Int32),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_any_holder_gives_the_same_doubles(holder, solve):
    data = check_data(DECAY, {x: HOLDERS[holder](X), y: X})
    column = data.columns[0]
    assert column.dtype == np.float64 and column.dtype.isnative and column.flags.aligned
    assert column.tolist() == X.tolist() and column.strides == (8 * data.strides[0],)
    fits = [solve([1, 1], {x: given, y: 1 / (1 + X)}) for given in (HOLDERS[holder](X), X)]
    assert fits[0].params == fits[1].params and fits[0].stderr == fits[1].stderr


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).to_records(), lambda d: {x: X, "y": 2 * X}],
)
def test_any_table_is_read_by_name(table):
    data = check_data(DECAY, table({"y": 2 * X, "note": list("abcdef"), "x": X}))
    assert np.array_equal(data.columns, [X, 2 * X])


GAPS = {
    "nan": [0, 1, np.nan, 3, 4, 5],
    "none": [0, 1, None, 3, 4, 5],
    "masked": np.ma.masked_equal(np.arange(6), 2),
    "nullable": pd.Series([0, 1, None, 3, 4, 5], dtype="Int64"),
    "objects": pd.Series([0, 1, pd.NA, 3, 4, 5], dtype=object),
    "polars": pl.Series([0, 1, None, 3, 4, 5]),
}


@pytest.mark.parametrize("gap", GAPS)
def test_missing_values_are_named_or_omitted(gap, solve):
    with pytest.raises(so.DataError, match=r"y is NaN or missing in row 2.*omit"):
        solve([1, 1], {x: X, y: GAPS[gap]})
    data = check_data(DECAY, {x: X, y: GAPS[gap]}, "omit")
    assert data.rows == (5,) and data.original_row(0, 2) == 3
    assert np.array_equal(data.of_term(0)[0], [[0, 1, 3, 4, 5]] * 2)


def test_each_term_omits_its_own_rows():
    joint = describe(so.Residuals(a * x - y, [a]) + so.Prediction(a * x, [a], so.Poisson(z)))
    given = {x: X, y: np.where(X == 1, np.nan, X), z: np.where(X < 3, np.nan, X)}
    data = check_data(joint, given, "omit")
    assert [data.of_term(t)[0][0].tolist() for t in (0, 1)] == [[0, 2, 3, 4, 5], [3, 4, 5]]
    with pytest.raises(so.DataError, match="z is -1 in row 4"):
        check_data(joint, {**given, z: [np.nan, 1, 1, 1, -1, 1]}, "omit")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "needs data for x and y"),
        ([X, X], "must map symbols"),
        (pl.LazyFrame({"x": X, "y": X}), "not be a LazyFrame"),
        ({"x": X, "Y": X}, "no value for y. It has x and Y"),
        ({x: X, "x": X, y: X}, "more than one value for x"),
        ({x: X, y: X[:5]}, "x has 6 and y has 5"),
        ({x: X, y: [1.0]}, "x has 6 and y has 1"),
        ({x: X, y: X[None]}, r"y has shape \(1, 6\)"),
        ({x: [], y: []}, "x and y is empty"),
        ({x: X, y: [[1], [2, 3]]}, "y is not a rectangular"),
        ({x: X, y: list("123456")}, "y holds text"),
        ({x: X, y: pd.Series([1, 2, "3", 4, 5, 6])}, "y holds '3' .* in row 2"),
        ({x: pd.date_range("2020", periods=6), y: X}, "x holds dates"),
        ({x: X.astype("m8[s]"), y: X}, "x holds durations"),
        ({x: [datetime.date(2020, 1, 1)] * 6, y: X}, "x holds datetime.date.* in row 0"),
        ({x: X, y: X + 1j * (X == 4)}, "y is complex in row 4"),
        ({x: np.where(X == 5, -np.inf, X), y: X}, "x is -inf in row 5"),
        ({x: pd.Series(X), y: pd.Series(X)[::-1]}, "indexes of x and y differ"),
    ],
)
def test_bad_data_is_refused_by_name(data, message, solve):
    with pytest.raises(so.DataError, match=message):
        solve([1, 1], data)


def test_omitting_excuses_only_missing_rows():
    for column, message in ([np.nan] * 6, "No rows are left"), (np.nan, "y is NaN"), (X + np.inf, "y is inf"):
        with pytest.raises(so.DataError, match=message):
            check_data(DECAY, {x: X, y: column}, "omit")


@pytest.mark.parametrize(
    ("loss", "data", "message"),
    [
        (so.Gaussian(y, sigma=sp.sqrt(y)), {y: [1, 0, 2, 0]}, r"sqrt\(y\) is 0 in row 1.*Poisson.*1 and 3"),
        (so.Gaussian(y, weights=1 / y), {y: [1, 0]}, "1/y is inf in row 1"),
        (so.Gaussian(y, weights=s), {y: [1, 2], s: -1}, "s is -1, but weights"),
        (so.Poisson(y), {y: [1, -1]}, "row 1, but a Poisson"),
        (so.Bernoulli(y), {y: [2, 1]}, "row 0, but a Bernoulli"),
        (so.Binomial(y, n), {y: [2, 4], n: 3}, "row 1, but a Binomial observation must not exceed"),
        (so.Gamma(y, 2), {y: [1, 0]}, "row 1, but a Gamma"),
    ],
)
def test_observations_must_be_in_the_domain_of_their_loss(loss, data, message):
    with pytest.raises(so.DataError, match=message):
        check_data(describe(so.Prediction(a, [a], loss)), data)


@pytest.mark.parametrize(
    ("assumption", "good", "bad"),
    [
        *[("positive", 1e-320, 0), ("negative", -1, 0), ("nonnegative", 0, -1e-9), ("nonpositive", 0, 1)],
        *[("nonzero", -1, 0), ("integer", -2, 0.5), ("even", -2, 3), ("odd", -3, 2)],
    ],
)
def test_data_keeps_its_assumptions(assumption, good, bad):
    signature = describe(so.Residuals(a - sp.Symbol("q", **{assumption: True}), [a]))
    assert check_data(signature, {"q": [good, good]}).rows == (2,)
    with pytest.raises(so.DataError, match=f"in row 1, but the symbol q is declared .*{assumption}"):
        check_data(signature, {"q": [good, bad]})
    variable = signature.data[0]
    passes_quick_check = variable.low <= bad <= variable.high and not (variable.integer and bad % 1)
    assert not (signature.plain and passes_quick_check)


def test_vector_data_is_per_row_or_shared():
    table = np.arange(18.0).reshape(6, 3)
    for given in table, np.asfortranarray(table), table[:, :, None], pd.Series(list(table)), pl.Series(table):
        data = check_data(LINEAR, {v: given, y: X})
        assert data.columns[0].ravel("K").tolist() == list(range(18)) and data.strides == (3, 1)
    assert check_data(LINEAR, {v: [1, 2, 3], y: X[:3]}).strides == (0, 1)
    with pytest.raises(so.DataError, match=r"v\[2\] is NaN or missing in row 1"):
        check_data(LINEAR, {v: np.where(table == 5, np.nan, table), y: X})
    with pytest.raises(so.DataError, match=r"shape \(3, 6\), but must be \(rows, 3\)"):
        check_data(LINEAR, {v: table.T, y: X})


def test_many_rows_are_neither_copied_nor_matched_by_temporaries():
    signature = describe(so.Prediction(A[g], [A], so.Gaussian(y, sigma=sp.sqrt(y))))
    table = np.ones((2_000_000, 2))
    tracemalloc.start()
    inputs = check_inputs(signature, [[0, 0]], {g: table[:, 0], y: table[:, 1]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5e6 and all(np.shares_memory(column, table) for column in inputs.data.columns)
    table[-1, 0] = 2
    with pytest.raises(so.DataError, match="in row 1999999"):
        check_inputs(signature, [[0, 0]], {g: table[:, 0], y: table[:, 1]})


@pytest.mark.parametrize(
    "start", [[1, 2], (1.0, sp.Integer(2)), np.array([[1], [2]]), {k: 2, "a": 1}, pd.Series({"k": 2, "a": 1})]
)
def test_starts(start):
    assert check_parameters(DECAY, start).x.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {a: 1}}, "no value for k"),
        ({"start": {a: 1, k: 1, "c": 0}}, "c in the start is not a parameter"),
        ({"start": [1, 2, 3]}, "3 values .* 2 are needed, for a and k"),
        ({"start": [1, np.nan]}, "start of k is nan"),
        ({"start": {a: [1, 2], k: 1}}, "start of a .* must be one number"),
        ({"start": {a: "1", k: 1}}, "start of a holds text"),
        ({"bounds": {k: (2, None)}}, "start of k is 1, below its lower bound 2"),
        ({"bounds": {k: (2, 0)}}, "bounds of k leave no room"),
        ({"bounds": {k: (np.nan, 2)}}, "bound of k is NaN"),
        ({"bounds": {k: 0}}, "must be a pair"),
        ({"bounds": {x: (0, 1)}}, "x in bounds is not a parameter"),
        ({"bounds": ([0, 0], [2, 2])}, "bounds must map"),
        ({"fixed": ["c"]}, "c in fixed is not a parameter"),
        ({"fixed": {k: 3.0}}, "Put the value of k in the start"),
    ],
)
def test_bad_parameters_are_refused_by_name(options, message, solve):
    with pytest.raises(so.DataError, match=message):
        solve(**{"start": [1, 1], "data": {x: X, y: X}, **options})


def test_assumptions_narrow_the_bounds():
    p = sp.Symbol("p", positive=True)
    signature = describe(so.Objective(p, [p]))
    parameters = check_parameters(signature, [1], {p: (-5, 5)})
    assert 0 < parameters.low[0] < 1e-300 and parameters.high[0] == 5
    with pytest.raises(so.DataError, match="p is 0, but its symbol is declared positive"):
        check_parameters(signature, [0])


def test_arrays_are_bounded_and_fixed_whole_or_in_part():
    start = {w: np.ones((3, 1)), a: 2}
    parameters = check_parameters(LINEAR, start, {w: ([0, -1, 1], 1), "w[0]": (0.5, None)}, [w[1, 0], a])
    assert parameters.low.tolist() == [0.5, -1, 1, -np.inf]
    assert parameters.fixed.tolist() == [False, True, True, True]
    assert parameters.layout.unflatten(parameters.x)[w].shape == (3, 1)
    assert check_parameters(LINEAR, start, fixed=w).fixed.tolist() == [True, True, True, False]
    assert check_parameters(LINEAR, start, fixed={w: [True, False, True]}).fixed.sum() == 2
    assert [layout_for(GROUPED, 4).label(3), layout_for(LINEAR, 4).label(3)] == ["A[3]", "a"]


CHAIN = so.Objective(sp.Sum((A[i + 1] - A[i]) ** 2, (i, 0, n - 2)), [A])


@pytest.mark.parametrize(
    ("problem", "data", "message"),
    [
        *[(so.Residuals(A[g] - 1, [A]), {g: [0, bad]}, f"g of A is {bad} in row 1") for bad in (3, -1, 0.5)],
        (so.Residuals(so.let(A[g - 1]) ** 2, [A]), {g: [1, 0]}, "g - 1 of A is -1 in row 1"),
        (so.Residuals(A[3] - 1, [A]), {}, "the start of A has 3 entries"),
        (so.Residuals(A[T[g]], [A]), {g: [0, 2], T: [0, 1]}, "g of T is 2 in row 1"),
        (so.Residuals(A[T[g]], [A]), {g: [0, 1], T: [0, 7]}, r"T\[g\] of A is 7 in row 1"),
        (so.Residuals(A[0] * T[g, 2], [A]), {g: [0], T: [[0, 1]]}, "2 entries along axis 1"),
        (so.Residuals(w[g, 0], [w]), {g: [0, 3]}, "g of w is 3 in row 1"),
        (so.Residuals(sp.Sum(A[i + g], (i, 0, 1)), [A]), {g: [1, 2]}, "is 3 at i = 1 in row 1"),
        (so.Objective(sp.Sum(A[i * j], (i, 0, 2), (j, 1, 2)), [A]), {}, "is 4 at j = 2, i = 2"),
        (CHAIN, {n: 4}, r"i \+ 1 of A is 3 at i = 2"),
        (CHAIN, {n: 2e9}, "of A is 3"),
        (CHAIN, {n: 1e30}, "no larger than"),
        (CHAIN, {n: 0}, "from 0 to -2, but its limits must not be reversed"),
        (CHAIN, {n: 2.5}, "must be whole numbers"),
        (CHAIN, {n: [2, 3]}, "the same in all rows"),
    ],
)
def test_subscripts_stay_inside_their_arrays(problem, data, message):
    signature = pickle.loads(pickle.dumps(describe(problem)))
    with pytest.raises(so.DataError, match=message):
        check_inputs(signature, np.zeros(3), data)


def test_a_parameter_cannot_be_a_subscript():
    with pytest.raises(so.ModelError, match="index of T holds the parameter a"):
        describe(so.Objective(T[sp.floor(a)], [a]))


UNARY = [
    function
    for name in [*OPERATORS, *COMPOSITES, *(function.__name__ for function in NAME_OF)]
    if isinstance(function := getattr(so, name, getattr(sp, name, None)), sp.FunctionClass)
    and function.nargs == {1}
    and issubclass(function, sp.Expr)
    and not name.endswith("inv")
]


@pytest.mark.parametrize(
    "expr",
    [
        *(function(x) for function in UNARY),
        sp.erfinv(x / 2),
        *(
            function(2, x)
            for function in (sp.besselj, sp.bessely, sp.besseli, sp.besselk, sp.polygamma, sp.atan2)
        ),
        sp.Piecewise((sp.Mod(x, 0.3), (x > 0) & (x < 1)), (sp.Max(x, 1) + sp.Heaviside(x), True)),
        sp.Sum(x**i * j, (i, 0, 3), (j, 1, 2)),
    ],
    ids=str,
)
def test_formulas_mean_what_sympy_means(expr):
    points = [p for p in (-0.4, 0.4, 1.7) if expr.subs(x, p).doit().evalf().is_real]
    expected = [float(expr.subs(x, p).doit()) for p in points]
    assert formula_of(expr)({"x": np.array(points)}) == pytest.approx(expected, rel=1e-12) and points


def test_a_list_of_masked_rows_keeps_its_masks():
    rows = list(np.ma.masked_equal(np.arange(18.0).reshape(6, 3), 7))
    with pytest.raises(so.DataError, match=r"v\[1\] is NaN or missing in row 2"):
        check_data(LINEAR, {v: rows, y: X})
