"""Masks, units, labels and large integers are honoured or refused, in every entry point."""

import pickle
import re
from collections import deque, namedtuple

import astropy.units as u
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pint
import polars as pl
import pytest
import sympy as sp
import xarray as xr
from astropy.nddata import CCDData, NDData, NDDataArray
from astropy.table import Column, MaskedColumn, QTable, Table
from astropy.time import Time, TimeDelta
from astropy.utils.masked import Masked

import symopt as so
from symopt.graph.describe import describe
from symopt.runtime.inputs.batch_inputs import check_batch
from symopt.runtime.inputs.containers import as_numbers
from symopt.runtime.inputs.libraries import computed
from symopt.runtime.inputs.validation import check_data, check_inputs

a, b, c, g, s, t, y = sp.symbols("a b c g s t y")
w, v, A, T = sp.MatrixSymbol("w", 3, 1), sp.MatrixSymbol("v", 3, 1), *map(sp.IndexedBase, "AT")
LINE = so.Prediction(a + b * (t - c), [a, b], so.Gaussian(y))
LINEAR = so.Prediction(so.dot(w, v), [w], so.Gaussian(y, sigma=s))
RNG = np.random.default_rng(0)
TIMES = np.arange(8.0) / 2
Y = 1 + 2 * TIMES + RNG.normal(0, 0.1, 8)
GAP = TIMES == 1.5
SPOILT = np.where(GAP, 99, Y)
ORIGIN = 1_700_000_000_000_000_000


def line_through(times, heights):
    return np.polyfit(times, heights, 1)[::-1]


@pytest.fixture(scope="module", autouse=True)
def fit():
    """After it, plain inputs go through the compiled shortcut."""
    return LINE.solve([0, 0], {t: TIMES, y: Y, c: 0})


@pytest.fixture
def entry(request, fit):
    """A call that reads t, and all the other data unless it only predicts."""
    calls = {
        "solve": lambda data: LINE.solve([0, 0], data).x,
        "solve_many": lambda data: LINE.solve_many([0, 0], data).x,
        "step": lambda data: LINE.compile().step([0, 0], data).x,
        "bind": lambda data: LINE.bind(data).value([0, 0]),
        "stochastic": lambda data: LINE.solve([0, 0], {k: computed(data[k]) for k in data}, method="sgd").x,
        "stream": lambda data: LINE.compile("sgd").step([0, 0], data).x,
        "dask": lambda data: LINE.solve([0, 0], {**data, c: da.from_array(np.full(8, data[c]), 4)}).x,
        "predict": fit.predict,
    }
    return lambda data: calls[request.param]({t: TIMES, y: Y, c: 0} | data)


ENTRIES = ["solve", "solve_many", "step", "bind", "stochastic", "stream", "dask", "predict"]
everywhere = pytest.mark.parametrize("entry", ENTRIES, indirect=True)

MASKED = {
    "numpy": np.ma.array,
    "astropy": Masked,
    "column": MaskedColumn,
    "pure quantity": lambda x, mask: Masked(x * u.one, mask),
    "nddata": NDData,
    "nddata array": NDDataArray,
    "pint": lambda x, mask: pint.Quantity(np.ma.array(x, mask=mask), ""),
    "xarray": lambda x, mask: xr.DataArray(Masked(x, mask)),
    "dask": lambda x, mask: da.ma.masked_array(da.from_array(x, 3), mask),
    "dask in xarray": lambda x, mask: xr.DataArray(da.ma.masked_array(da.from_array(x, 3), mask)),
    "dask series": lambda x, mask: dd.from_pandas(pd.Series(x, dtype="Float64").mask(mask), 2),
    "numpy scalars": lambda x, mask: list(np.ma.array(x, mask=mask)),
    "astropy scalars": lambda x, mask: list(Masked(x, mask)),
    "deque": lambda x, mask: deque(Masked(x, mask)),
    "objects": lambda x, mask: np.fromiter(Masked(x, mask), object),
}


@pytest.mark.parametrize("holder", MASKED)
@pytest.mark.parametrize("solve", [LINE.solve, LINE.solve_many])
def test_masked_rows_are_omitted(holder, solve):
    found = solve([0, 0], {t: TIMES, y: MASKED[holder](SPOILT, mask=GAP), c: 0}, missing="omit")
    np.testing.assert_allclose(found.x, line_through(TIMES[~GAP], Y[~GAP]))


@everywhere
def test_masked_rows_are_otherwise_refused(entry):
    for holder in MASKED.values():
        with pytest.raises(so.DataError, match="t is NaN or missing in row 3"):
            entry({t: holder(TIMES, mask=GAP)})


def test_masks_in_tables_and_batches():
    expected = line_through(TIMES[~GAP], Y[~GAP])
    table = Table({"t": TIMES, "y": MaskedColumn(SPOILT, mask=GAP), "c": 0 * Y, "unused": Y * u.V})
    for data in table, QTable(table), table.as_array():
        np.testing.assert_allclose(LINE.solve([0, 0], data, missing="omit").x, expected)
    rows = [Y, Masked(SPOILT, GAP)]
    for stack in rows, np.stack(rows), [list(row) for row in rows]:
        fits = LINE.solve_many([0, 0], {t: TIMES, y: stack, c: 0}, missing="omit")
        np.testing.assert_allclose(fits.x, [line_through(TIMES, Y), expected])


QUANTITIES = {
    "astropy": lambda x: x * u.ms,
    "angle": lambda x: x * u.deg,
    "percent": lambda x: x * u.percent,
    "masked": lambda x: Masked(x * u.ms),
    "column": lambda x: Column(x, unit="ms"),
    "masked column": lambda x: MaskedColumn(x, unit="ms"),
    "image": lambda x: CCDData(x, unit="adu"),
    "pint": lambda x: pint.Quantity(x, "ms"),
    "pint angle": lambda x: pint.Quantity(x, "degree"),
    "series": lambda x: pd.Series(x * u.ms),
    "astropy in xarray": lambda x: xr.DataArray(x * u.ms),
    "pint in xarray": lambda x: xr.DataArray(pint.Quantity(x, "ms")),
    "attribute": lambda x: xr.DataArray(x, attrs={"units": "ms"}),
    "pint in dask": lambda x: da.from_array(pint.Quantity(x, "ms"), 4),
    "dask in pint": lambda x: pint.Quantity(da.from_array(x, 4), "ms"),
}


@pytest.mark.parametrize("holder", QUANTITIES)
def test_a_unit_is_refused_with_a_call_that_works(holder):
    quantity = QUANTITIES[holder](TIMES)
    with pytest.raises(so.DataError, match="t has the unit") as caught:
        LINE.solve([0, 0], {t: quantity, y: Y, c: 0})
    bare = eval(re.search("`(.*)`", str(caught.value))[1], {"v": quantity, "np": np})
    np.testing.assert_allclose(LINE.solve([0, 0], {t: bare, y: Y, c: 0}).x, line_through(TIMES, Y))


@everywhere
def test_units_are_refused_everywhere(entry):
    listed = [list(TIMES * u.percent), list(pint.Quantity(TIMES, "deg")), np.fromiter(TIMES * u.s, object)]
    for quantity in *(holder(TIMES) for holder in QUANTITIES.values()), *listed, 1 * u.s:
        with pytest.raises(so.DataError, match="t has the unit"):
            entry({t: quantity})


def test_a_unit_that_only_dasks_blocks_show_is_refused():
    hidden = da.from_array(np.stack([Y, Y]), 1).map_blocks(pint.Quantity, "V", meta=np.empty((0, 0)))
    for solve, heights in (LINE.solve, hidden[0]), (LINE.solve_many, hidden):
        with pytest.raises(so.DataError, match="y has the unit volt"):
            solve([0, 0], {t: TIMES, y: heights, c: 0})


def test_labels_called_unit_or_mask_are_only_labels():
    series = pd.Series(TIMES, ["unit", "units", "mask", "magnitude", "dims", "data", "dask", "a"])
    array = xr.DataArray(TIMES, dims="unit", coords={"units": ("unit", Y), "mask": ("unit", GAP)})
    for holder in series, array, TIMES * u.one, pint.Quantity(TIMES, ""), array.assign_attrs(units="1"):
        assert as_numbers(holder, "t").tolist() == TIMES.tolist()


def test_astropy_times_are_dates():
    for times, kind in (Time(5e4 + TIMES, format="mjd"), "dates"), (TimeDelta(TIMES * u.s), "durations"):
        with pytest.raises(so.DataError, match=f"{kind}.*to_value"):
            LINE.solve([0, 0], {t: times, y: Y, c: 0})


@pytest.mark.parametrize("solve", [LINE.solve, LINE.solve_many])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [1 * u.V, 0]}, "has the unit V"),
        ({"start": [0, 0] * u.V}, "has the unit V"),
        ({"start": {a: 0, b: pint.Quantity(5, "percent")}}, "b has the unit percent"),
        ({"start": pd.Series([0, 0] * u.V, ["a", "b"])}, "has the unit V"),
        ({"start": Masked([0.0, 0], [False, True])}, "start of b is nan"),
        ({"start": [0, np.ma.masked]}, "start of b is nan"),
        ({"start": pd.Series([0, 1], [1, 0])}, "numbered 1 and 0"),
        ({"bounds": {b: (0, 5 * u.mV)}}, "upper bound of b has the unit mV"),
        ({"bounds": {b: Column([0, 5], unit="mV")}}, "bounds of b has the unit mV"),
        ({"bounds": {b: Masked([0.0, 5], [False, True])}}, "bound of b is NaN"),
        ({"fixed": {b: Masked(True, True)}}, "boolean masks"),
    ],
)
def test_starts_and_bounds(solve, options, message):
    with pytest.raises(so.DataError, match=message):
        solve(**{"start": [0, 0], "data": {t: TIMES, y: Y, c: 0}, **options})


def test_a_labelled_point_is_read_by_name():
    bound, series = LINE.bind({t: TIMES, y: Y, c: 0}), pd.Series({"b": 2.0, "a": 1.0})
    others = series.to_frame(), namedtuple("Point", "b a")(2, 1), along([2, 1], name=["b", "a"])
    for x in (
        *others,
        series,
        series.to_xarray(),
        xr.Dataset(dict(series), {"note": 0}),
        Table([dict(series)])[0],
    ):
        assert bound.value(x) == pytest.approx(((1 + 2 * TIMES - Y) ** 2).sum() / 2)
    with pytest.raises(so.DataError, match="has the unit"):
        bound.value([1.0, 2.0] * u.V)


def along(values, dimension="time", **coordinates):
    return xr.DataArray(values, dims=dimension, coords={k: (dimension, c) for k, c in coordinates.items()})


def lazily(series):
    return dd.from_pandas(series, 2, sort=False)


PAIRS = {
    "pandas": (pd.Series(TIMES), pd.Series(Y)),
    "xarray": (along(TIMES, time=TIMES), along(Y, time=TIMES)),
    "other coordinate": (along(TIMES, shot=Y), along(Y, shot=Y)),
    "pandas and xarray": (pd.Series(TIMES, TIMES), along(Y, time=TIMES)),
    "own coordinate": (TIMES, along(Y, "t", t=TIMES)),
    "own index": (TIMES, pd.Series(Y, pd.Index(TIMES, name="t"))),
}


@pytest.mark.parametrize("entry", ENTRIES[:-1], indirect=True)
def test_rows_must_match(entry):
    expected = entry({})
    cases = [(times, heights, heights[::-1]) for times, heights in PAIRS.values()]
    series = pd.Series(TIMES), pd.Series(Y), pd.Series(Y)[::-1]
    cases += [tuple(map(lazily, series)), (series[0], *map(lazily, series[1:]))]
    cases += [(along(TIMES), along(Y), along(Y, "well"))]
    for times, matching, other in cases:
        np.testing.assert_allclose(entry({t: times, y: matching}), expected)
        with pytest.raises(so.DataError, match="to_numpy"):
            entry({t: times, y: other})


def test_a_datasets_coordinates_are_data():
    data = xr.Dataset({"y": ("t", Y[::-1]), "c": 0}, {"t": TIMES[::-1]})
    np.testing.assert_allclose(LINE.solve([0, 0], data).x, line_through(TIMES, Y))


SLOPES = np.linspace(1, 2, 8)
PLATE = xr.DataArray(np.outer(TIMES, SLOPES), {"time": TIMES, "well": list("abcdefgh")})
TURNED = PLATE.transpose(..., "time")


@pytest.mark.parametrize(
    ("start", "data", "message"),
    [
        (0, {t: PLATE.time, y: PLATE}, r"transpose\(\.\.\., 'time'\)"),
        (0, {t: PLATE.time, y: PLATE[:, :3].chunk()}, r"transpose\(\.\.\., 'time'\)"),
        (0, {t: TIMES, y: PLATE}, r"t labels axis 0 of y.*transpose\(\.\.\., 'time'\)"),
        (0, {t: TIMES, y: xr.DataArray(PLATE.values, dims=("t", "well"))}, "t labels axis 0 of y"),
        (0, {t: TIMES, y: PLATE.to_pandas()}, r"t labels axis 0 of y.*transpose\(\)"),
        (0, {t: PLATE.time.to_pandas(), y: PLATE.to_pandas()}, "indexes of t and y differ"),
        (0, {t: TIMES, y: [row.to_pandas()[::k] for row in TURNED for k in (1, -1)]}, r"y\[0\] and y\[1\]"),
        (0, {t: TIMES, y: TURNED, c: TURNED[:, 0]}, "dimension 'well'"),
        (TURNED[::-1, 0], {t: TIMES, y: TURNED}, "indexes of the start of a and the data for y differ"),
        (TURNED[0], {t: TIMES, y: TURNED}, "fits of the start of a run along the dimension 'time'"),
    ],
)
def test_a_batchs_axes_must_match(start, data, message):
    with pytest.raises(so.DataError, match=message):
        LINE.solve_many({a: start, b: 0}, {c: 0} | data)


def test_a_batch_with_matching_axes():
    for heights in TURNED, TURNED.chunk(well=3), TURNED.to_pandas():
        for times in TIMES, PLATE.time:
            fits = LINE.solve_many({a: TURNED[:, 1], b: 0}, {t: times, y: heights, c: TURNED[:, :1]})
            np.testing.assert_allclose(fits[b], SLOPES)
    with pytest.raises(so.DataError, match="bound of b"):
        LINE.solve_many([0, 0], {t: TIMES, y: TURNED, c: 0}, bounds={b: (None, TURNED[::-1, 1])})


FRAME = pd.DataFrame(RNG.normal(size=(8, 3)), columns=["p", "q", "r"])
DESIGN = {v: FRAME, y: Y, s: 1}
WEIGHTS = pd.Series([1.0, 2, 3], FRAME.columns)


@pytest.mark.parametrize("check", [check_inputs, check_batch])
def test_the_entries_of_vectors_must_match(check):
    def checked(start, data=DESIGN, bounds=None, fixed=()):
        return check(describe(LINEAR), {w: start}, data, bounds=bounds, fixed=fixed, missing="raise")

    checked(WEIGHTS, DESIGN | {v: pd.Series(list(FRAME.values))[::-1]})
    assert checked(WEIGHTS, bounds={w: (0, WEIGHTS)}, fixed={w: WEIGHTS > 1}).entries
    for changes in (
        {"start": WEIGHTS[::-1]},
        {"start": WEIGHTS, "data": DESIGN | {v: pl.from_dict(FRAME.to_dict("list"))[::1, ::-1]}},
        {"start": WEIGHTS, "bounds": {w: (0, WEIGHTS[::-1] + 5)}},
        {"start": WEIGHTS, "fixed": {w: WEIGHTS[::-1] > 1}},
        {"start": pd.Series([1, 2, 3])[::-1]},
    ):
        with pytest.raises(so.DataError, match="entries of .*to_numpy"):
            checked(**changes)


def test_later_data_keeps_to_the_labels_of_the_first():
    fit, swapped = LINEAR.solve({w: np.zeros(3)}, DESIGN), DESIGN | {v: FRAME.iloc[:, ::-1]}
    np.testing.assert_allclose(fit.predict(DESIGN), FRAME @ np.linalg.lstsq(FRAME, Y)[0])
    stream = LINEAR.compile("sgd")
    for call in (
        fit.predict,
        pickle.loads(pickle.dumps(fit)).predict,
        LINEAR.solve_many({w: np.zeros((2, 3))}, DESIGN).at(0).predict,
        lambda data: fit.derived(so.dot(w, v), data),
        lambda data: stream.step(stream.step({w: np.zeros(3)}, DESIGN), data),
        lambda data: LINEAR.bind(data).value({w: WEIGHTS}),
    ):
        call(DESIGN)
        with pytest.raises(so.DataError, match="p, q and r"):
            call(swapped)
    with pytest.raises(so.DataError, match="indexes of s and v differ"):
        fit.predict({v: FRAME, s: pd.Series(Y)[::-1]}, "prediction")


def test_a_tables_numbers_are_its_positions():
    signature, table = describe(so.Residuals(A[g] * T[g] - 1, [A])), pd.Series([5.0, 6, 7])
    assert check_inputs(signature, {A: table}, {g: [1, 2], T: table}).parameters.x.tolist() == [5, 6, 7]
    for other in table[::-1], table.set_axis([1, 2, 3]):
        for start, lookup in (table, other), (other, table):
            with pytest.raises(so.DataError, match="counts them by position"):
                check_inputs(signature, {A: start}, {g: [1, 2], T: lookup})
    grid = xr.DataArray(np.eye(3), dims=("x", "z"))
    with pytest.raises(so.DataError, match="one order"):
        check_inputs(describe(so.Residuals(A[g, s] - T[g, s], [A])), {A: grid}, {g: 0, s: 1, T: grid.T})


TICKS = np.arange(8)
INTEGERS = {
    "int64": np.array,
    "uint64": lambda n: n.astype(np.uint64),
    "big-endian": lambda n: n.astype(">i8"),
    "list": np.ndarray.tolist,
    "beside a float": lambda n: [float(n[0]), *n[1:]],
    "objects": lambda n: n.astype(object),
    "masked": np.ma.array,
    "series": pd.Series,
    "polars": pl.Series,
    "xarray": xr.DataArray,
    "dask": lambda n: da.from_array(n, 4),
}


@everywhere
def test_integers_are_refused_only_where_rounding_matters(entry):
    expected = entry({t: TICKS * 1e9})
    for holder in INTEGERS.values():
        with pytest.raises(so.DataError, match="t holds integers such as 17.*t - t"):
            entry({t: holder(ORIGIN + 100 * TICKS), c: ORIGIN})
        np.testing.assert_array_equal(entry({t: holder(ORIGIN + 10**9 * TICKS), c: ORIGIN}), expected)


@pytest.mark.parametrize(
    ("times", "origin", "is_refused"),
    [
        (ORIGIN + TICKS, 0, True),  # All round to one double.
        (-ORIGIN - 100 * TICKS, 0, True),
        (ORIGIN + 256 * TICKS, ORIGIN, False),  # Doubles hold these.
        (ORIGIN + 256 * TICKS, ORIGIN + 100, True),
        (ORIGIN + 10**9 * TICKS + 77, ORIGIN + 77, False),
        (ORIGIN + 10**13 * TICKS + 77, ORIGIN + 10**13 * TICKS - 500, True),  # Each row's own origin
        (ORIGIN + 10**15 * (TICKS > 3) + 100 * TICKS, 0, True),  # Two bursts
        (np.r_[0, ORIGIN + 100 * TICKS], 0, True),
        (ORIGIN + np.sort(RNG.integers(0, 10**12, 10**5)), 0, False),  # A few are close by chance.
        (ORIGIN + 50, ORIGIN, True),
        (TICKS, 602_214_076 * 10**15, False),
        (np.full(8, ORIGIN + 1), 0, False),
        ([10**n + 1 for n in range(40)], 0, False),
        (np.array([2**63 - 1, 2**62 + 1, -(2**63)]), 0, False),
        (np.ma.masked_equal(ORIGIN + 100 * TICKS, ORIGIN), 0, True),
        (pd.Series([None, ORIGIN, ORIGIN + 100], dtype="Int64"), 0, True),
        (pd.Series([None, ORIGIN, ORIGIN + 10**10 + 1], dtype="Int64"), 0, False),
        (pl.Series([None, ORIGIN, ORIGIN + 100]), 0, True),
    ],
)
def test_when_rounding_matters(times, origin, is_refused):
    data = {t: times, c: origin, y: 1}
    if is_refused:
        with pytest.raises(so.DataError, match="holds integers"):
            check_data(describe(LINE), data, "omit")
    else:
        kept = check_data(describe(LINE), data, "omit").of_term(0)[0][1]
        assert kept.ravel().tolist() == [float(n) for n in times if n is not pd.NA]


def test_integers_beside_floats_in_a_frame():
    columns = {"p": ORIGIN + 100 * TICKS, "q": Y, "r": Y}
    for frame in pd.DataFrame(columns), pl.DataFrame(columns), lazily(pd.DataFrame(columns)):
        with pytest.raises(so.DataError, match="v holds integers"):
            LINEAR.solve({w: np.zeros(3)}, DESIGN | {v: frame})


def test_a_fixed_parameter_is_rounded_like_data_and_a_free_one_is_a_guess():
    problem, data = so.Prediction(b * (t - c), [b, c], so.Gaussian(y)), {t: ORIGIN + 256 * TICKS, y: Y}
    assert check_inputs(describe(problem), [1, ORIGIN + 100], data).parameters.x[1] == ORIGIN
    for solve in problem.solve, problem.solve_many:
        with pytest.raises(so.DataError, match="value of c holds integers"):
            solve([1.0, ORIGIN + 100], data, fixed=[c])
    with pytest.raises(so.DataError, match="value of c holds integers"):
        problem.bind(data).value([1.0, ORIGIN + 100])


def test_rounding_fails_only_its_own_fit():
    times = ORIGIN + np.outer([10**9 + 1, 100], TICKS)
    fits = LINE.solve_many([0, 0], {t: times, y: Y, c: ORIGIN}, strict=False)
    assert fits.status.tolist() == ["converged", "invalid_data"]
    np.testing.assert_allclose(fits.x[0], line_through(times[0] - ORIGIN, Y))
