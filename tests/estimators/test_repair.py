import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from rrl import ReliableClassifier, ReliableRegressor, shifts

pytestmark = pytest.mark.usefixtures("quick")


@pytest.mark.parametrize("model", [ReliableClassifier(), ReliableRegressor(LinearRegression())])
def test_gaps_and_broken_cells_are_filled_and_nothing_else_changes(table, model):
    X, y, new, _ = table
    model.fit(X, np.sign(y))
    rows = shifts.subsample(new, 0.1, 0, fill=np.nan)
    rows[::2, 3] = X[:, 3].mean() + 8 * X[:, 3].std()
    given = rows.copy()
    repaired = model.repair(rows)
    np.testing.assert_array_equal(rows, given)
    np.testing.assert_array_equal(repaired != rows, model.diagnose(rows).cells > 0.5)
    errors = np.abs(repaired - new) / X.std(axis=0)
    assert np.median(errors[np.isnan(rows)]) < 0.2
    assert np.median(errors[rows != new]) < 0.22  # some far cells pass for noise, and stay
    assert np.mean(repaired[rows == new] != new[rows == new]) < 0.01


def test_a_frame_keeps_its_index_order_and_types(table):
    X, y = table[:2]
    frame = pd.DataFrame(X[:, :4], np.arange(len(X)) % 7, list("abcd")).astype({"d": "float32"})
    frame["count"] = pd.array(X[:, 4].round(), dtype="Int64")
    frame["tier"] = pd.Categorical(np.digitize(X[:, 5], [8, 12]))
    frame["flag"] = X[:, 6] > 10
    frame["time"] = 2**60 + 1 + np.random.default_rng(0).integers(2**40, size=len(X))
    model = ReliableClassifier().fit(frame, y > 0)
    holes = frame.iloc[:20, ::-1].copy()
    for row, column in enumerate(["a", "d", "count", "tier"]):
        holes.iloc[row, holes.columns.get_loc(column)] = np.nan
    repaired = model.repair(holes)
    assert repaired.notna().all(axis=None)
    assert repaired.dtypes.equals(holes.dtypes)
    pd.testing.assert_frame_equal(repaired.iloc[4:], holes.iloc[4:], check_exact=True)
    assert abs(repaired["a"].iloc[0] - X[0, 0]) < 0.5 * X[:, 0].std()


def test_a_cell_takes_a_value_that_its_column_holds(table):
    X, y, new, _ = table
    codes = np.array([-3.0, 0.1, 0.2, 7.0])
    model = ReliableClassifier().fit(np.c_[X, codes[np.digitize(X[:, 0], [9, 10, 11])]], y > 0)
    assert set(model.repair(np.c_[new, np.full(len(new), np.nan)])[:, -1]) == set(codes)


def test_a_number_that_the_others_determine_is_repaired_closely_even_in_its_tails():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(1500, 1)), 0.002, (1500, 4))
    model = ReliableClassifier().fit(X, rng.random(1500) < 0.5)
    rows = np.linspace(-2.9, 2.9, 50)[:, None] * [np.nan, 1, 1, 1]
    np.testing.assert_allclose(model.repair(rows)[:, 0], rows[:, 1], atol=0.005)
