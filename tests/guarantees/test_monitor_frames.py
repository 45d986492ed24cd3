"""A monitor reads a frame by its names and values, whatever its dtypes."""

from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mapie.regression import SplitConformalRegressor
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rrl

pytestmark = pytest.mark.filterwarnings("error")
NUMBERS = ["a", "b", "code"]


def table(seed, n=200):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(5, 1, n) + rng.normal(0, 0.3, (3, n))
    code = np.digitize(c, [4.5, 5.5])
    X = pd.DataFrame({"a": a, "b": b, "code": code})
    X["plan"] = np.array(["basic", "plus", "gold"])[code]
    X["memo"] = [f"ticket t{seed}x{i}" for i in range(n)]
    return X, (a > 5).astype(int)


@pytest.fixture(scope="module")
def pipeline():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
        (CountVectorizer(min_df=2), "memo"),
        ("passthrough", ["a", "b"]),
    )
    return make_pipeline(columns, LogisticRegression()).fit(*table(0))


@pytest.fixture(scope="module")
def calibrated(pipeline):
    return rrl.Monitor(pipeline).calibrate(*table(1))


@pytest.fixture
def monitor(calibrated):
    return deepcopy(calibrated)


@pytest.fixture(scope="module")
def ours():
    X, y = table(0)
    return rrl.ReliableClassifier().fit(X[NUMBERS], y)


def faults(day):
    return [(fault.column, fault.kind) for fault in day.faults]


@pytest.mark.parametrize("dtype", [object, str, "category"])
def test_numbers_in_another_dtype_are_not_stuck(monitor, dtype):
    assert monitor.score(table(2)[0].astype({"code": dtype})).status == "ok"


def test_a_gap_among_objects_is_only_a_gap(ours):
    X, y = table(1)
    rows = table(2)[0][NUMBERS].astype(object)
    rows.iloc[0] = pd.NA
    assert rrl.Monitor(ours).calibrate(X[NUMBERS], y).score(rows).status == "ok"


@pytest.mark.parametrize("name", ["a", "plan", "memo"])
def test_any_column_that_goes_missing_is_named(monitor, name):
    X = table(2)[0]
    gaps = [None] if name in NUMBERS else [None, "", " "]
    for rows in (X.drop(columns=name), *(X.assign(**{name: gap}) for gap in gaps)):
        assert faults(monitor.score(rows)) == [(name, "missing")]


def test_a_category_can_stick_but_has_no_scale(monitor):
    X = table(2)[0]
    assert monitor.score(X).status == "ok"
    assert monitor.score(X.assign(plan="plus")).faults[0].note == "`plan` is stuck at 'plus'."
    day = monitor.score(X.assign(plan=X.plan.str.upper()))
    assert {fault.kind for fault in day.faults} <= {"renamed"} and "'PLUS'" in day.note


def test_calibration_rows_may_come_in_another_order():
    X, y = table(0)
    model = LogisticRegression().fit(X[NUMBERS], y)
    X, y = table(1)
    day = rrl.Monitor(model).calibrate(X[NUMBERS[::-1]], y).score(X[NUMBERS])
    assert (day.prediction == model.predict(X[NUMBERS])).all()


def test_times_are_ids_and_a_blank_is_no_label(monitor):
    X, y = table(2)
    day = monitor.score(X, ids=pd.date_range("2024", periods=len(X), freq="h", unit="ns"))
    assert monitor.reveal(day.ids, [" ", *y[1:]]).counted == len(X) - 1


@pytest.mark.parametrize(
    "form", [lambda X: X.to_records(index=False), lambda X: [row for _, row in X.iterrows()]]
)
def test_rows_with_names_are_read_as_their_frame(monitor, pipeline, form):
    X, _ = table(2)
    day = monitor.score(form(X.iloc[:, ::-1]))
    assert (day.prediction == pipeline.predict(X)).all() and not day.faults


@pytest.mark.parametrize("frame", [pl.from_pandas, pa.table])
def test_polars_and_arrow_frames_are_read_by_name(frame, ours):
    X, y = table(1)
    monitor = rrl.Monitor(ours).calibrate(frame(X[NUMBERS]), y)
    rows = table(2)[0][NUMBERS]
    assert (monitor.score(frame(rows.iloc[:, ::-1])).prediction == ours.predict(rows)).all()
    assert faults(monitor.score(frame(rows.assign(b=100 * rows.b)))) == [("b", "rescaled")]
    assert faults(monitor.score(frame(rows.drop(columns="a")))) == [("a", "missing")]


def test_nulls_in_a_dictionary_of_labels_are_gaps(monitor):
    X, y = table(2)
    labels = pa.chunked_array([pa.array([*map(str, y[:50]), *[None] * 150]).dictionary_encode()])
    assert monitor.reveal(monitor.score(X).ids, labels).counted == 50


PARIS = pd.date_range("2024-03-30", periods=200, freq="h", tz="Europe/Paris", unit="ns")
TICKS = pd.date_range("2024", periods=200, freq="ns")


@pytest.mark.parametrize(
    ("scored", "revealed"),
    [
        (PARIS, PARIS.tz_convert("UTC")),
        (PARIS, PARIS.astype(str)),
        (pl.Series(PARIS), PARIS.tz_convert("Asia/Tokyo").to_pydatetime()),
        (pa.array(PARIS), pl.Series(PARIS).dt.cast_time_unit("ms")),
        (pl.Series(TICKS), TICKS),
        (TICKS.to_numpy(), pa.array(TICKS)),
    ],
)
def test_ids_match_in_any_zone_unit_and_library(scored, revealed):
    y = np.arange(200.0)
    monitor = rrl.Monitor(None).calibrate(None, y, answers=y)
    day = monitor.score(None, ids=scored, answers=y)
    assert monitor.reveal(revealed, y).counted == monitor.reveal(day.ids, y).repeated == 200


def test_mapies_regressor_starts_from_its_own_intervals():
    X = table(0)[0]
    a = X[["a"]].to_numpy()
    model = SplitConformalRegressor(LinearRegression().fit(a, X.b)).conformalize(a, X.b)
    monitor = rrl.Monitor(model).calibrate(a, X.b)
    rows = table(1)[0][["a"]].to_numpy()
    assert monitor.score(rows).interval == pytest.approx(
        model.predict_interval(rows)[1][..., 0], abs=1e-3
    )


def test_bad_labels_at_calibration_name_their_cause(pipeline):
    X, y = table(1)
    with pytest.raises(ValueError, match=r"y has shape \(200, 2\)"):
        rrl.Monitor(pipeline).calibrate(X, np.c_[y, y])
    with pytest.raises(ValueError, match="Leave those rows out"):
        rrl.Monitor(pipeline).calibrate(X, np.r_[np.nan, y[1:]])


def test_a_row_that_the_model_refuses_is_refused_alone(monitor):
    X = table(2)[0]
    whole = monitor.score(X).accept
    day = monitor.score(X.assign(a=X.a.mask(X.index == 0)))
    assert not day.accept[0] and np.mean(day.accept == whole) > 0.95
