import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import GammaRegressor, LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from rrl import ReliableRegressor
from rrl._estimators.folds import make_folds, observations
from rrl._estimators.intervals import bounds_of
from rrl._labels import as_groups

BOOSTING = HistGradientBoostingRegressor(max_iter=25, learning_rate=0.25, max_leaf_nodes=12)


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n", [500, 1500])  # scored fold by fold, and by a twin
def test_rows_with_ten_times_the_noise_get_their_own_width(rng, n):
    X = rng.normal(size=(n + 3000, 3))
    noisy = X[:, 2] > 0
    y = rng.normal(X[:, 0], np.where(noisy, 1, 0.1))
    model = ReliableRegressor(LinearRegression()).fit(X[:n], y[:n])
    width = np.diff(model.predict_interval(X[n:]))
    assert np.median(width[noisy[n:]]) > 5 * np.median(width[~noisy[n:]])
    assert (
        pd.Series(covered(model, X[n:], y[n:])).groupby(noisy[n:]).mean().between(0.8, 0.97).all()
    )


def test_a_skewed_price_is_covered_at_each_end_and_stays_above_zero(rng):
    X = rng.normal(size=(8000, 3))
    y = np.exp(rng.normal(X[:, 0], 0.5))
    model = ReliableRegressor(GammaRegressor(alpha=0)).fit(X[:2000], y[:2000])
    prediction = model.predict(X[2000:])
    low, high = model.predict_interval(X[2000:]).T
    inside = ((low <= y[2000:]) & (y[2000:] <= high))[prediction.argsort()]
    assert min(inside[:1200].mean(), inside[-300:].mean()) > 0.83 and inside.mean() < 0.94
    assert low.min() >= 0 and np.median((high - prediction) / (prediction - low)) > 1.3


@pytest.mark.usefixtures("fewer_trees")
def test_a_share_stays_between_zero_and_one(rng):
    X = rng.normal(size=(400, 2))
    y = special.expit(rng.normal(3 * X[:, 0]))
    intervals = ReliableRegressor().fit(X, y).predict_interval(1.2 * X)
    assert intervals.min() == 0 and intervals.max() == 1


@pytest.mark.parametrize(
    ("y", "bounds"),
    [
        ([1, 2, 3, 4, 5] * 3, [1, 5]),
        (np.linspace(3, 99, 50), [0, 100]),
        (np.linspace(3, 60, 50), [0, np.inf]),
        (np.linspace(-9, -1, 50), [-np.inf, 0]),
        (np.linspace(-1, 1, 50), [-np.inf, np.inf]),
    ],
)
def test_bounds_are_shared_extremes_or_natural_ones(y, bounds):
    assert bounds_of(np.array(y)).ravel().tolist() == bounds


def test_real_bulk_orders_are_covered(rng):
    X = rng.lognormal(0, [0.4, 0.2, 0.2], (12000, 3))
    bulk = rng.random(len(X)) < 0.01
    X[bulk, 0] *= rng.uniform(20, 40, bulk.sum())
    y = X[:, 0] * X[:, 1] * rng.lognormal(0, 0.1, len(X))
    model = ReliableRegressor(BOOSTING).fit(X[:2000], y[:2000])
    bulk[:2000] = False
    assert covered(model, X[bulk], y[bulk]).mean() >= 0.7


@pytest.mark.parametrize("power", [0, 1])
def test_the_largest_of_a_log_normal_amount_are_answered_and_covered(rng, power):
    X = rng.normal(size=(22000, 3))
    X[:, 0] = np.exp(1.2 * X[:, 0])
    y = rng.normal(3 * X[:, 0] + X[:, 1], 0.2 * X[:, 0] ** power)
    model = ReliableRegressor(LinearRegression()).fit(X[:2000], y[:2000])
    largest = 2000 + X[2000:, 0].argsort()[-20:]
    assert covered(model, X[largest], y[largest]).mean() >= 0.7
    assert model.score(X[2000:], y[2000:]) > model.estimator_.score(X[2000:], y[2000:]) - 0.01


def test_new_subjects_are_covered_if_each_is_held_out_whole(rng):
    subject = np.r_[rng.permutation(800) // 10, 80 + np.arange(1000)]
    traits = rng.normal(size=(1080, 5))[subject]
    X = rng.normal(traits[:, :4], 0.1)
    y = rng.normal(traits[:, 0] + traits[:, 4], 0.3)
    model = ReliableRegressor(KNeighborsRegressor(algorithm="brute"))
    assert covered(model.fit(X[:800], y[:800]), X[800:], y[800:]).mean() < 0.7
    model.fit(X[:800], y[:800], groups=[f"subject {i}" for i in subject[:800]])
    assert 0.84 < covered(model, X[800:], y[800:]).mean() < 0.96


@pytest.mark.parametrize("clock", [False, True])
def test_errors_are_measured_on_later_rows_if_a_level_wanders(rng, clock):
    X = rng.normal(size=(1200, 3))
    y = rng.normal(2 * X[:, 0] + rng.normal(0, 0.1, 1200).cumsum(), 0.5)
    if clock:
        X[:, 2] = np.arange(1200)
    model = ReliableRegressor(BOOSTING if clock else LinearRegression()).fit(X[:900], y[:900])
    assert model.ordered_ and covered(model, X[900:], y[900:]).mean() > 0.85
    model.fit(X[:900], y[:900], ordered=False)
    assert not model.ordered_ and covered(model, X[900:], y[900:]).mean() < 0.8


@pytest.mark.parametrize("key", ["y", "amount", "id"])
@pytest.mark.usefixtures("quick")
def test_a_table_that_is_merely_sorted_is_no_sequence(rng, key):
    table = pd.DataFrame({"amount": rng.lognormal(size=300), "id": np.arange(300)})
    table["y"] = rng.normal(np.log(table.amount), 0.3)
    table = table.sort_values(key)
    y = table.pop("y")
    assert not ReliableRegressor(LinearRegression()).fit(table, y).ordered_


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), n=st.integers(2, 80))
def test_folds_split_no_group_and_take_no_whole_class(seed, n):
    rng = np.random.default_rng(seed)
    y = np.unique(rng.geometric(0.5, n), return_inverse=True)[1]
    groups = rng.integers(n, size=n)
    for held in make_folds(y, rng, groups):
        assert not np.isin(groups[held], np.delete(groups, held)).any()
        assert set(np.delete(y, held)) == set(y)


@pytest.mark.parametrize(
    ("groups", "message"),
    [("ab", "X has 3 rows, but"), (["a", None, "b"], "a gap in row 1"), ("aaa", "one group, but")],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        as_groups(list(groups), 3)


def test_equal_rows_are_copies_unless_their_labels_differ_or_their_values_are_few(rng):
    X = rng.normal(size=(50, 3))
    X[0] = 0, np.nan, 1
    twice = np.vstack([X, X])
    twice[0, 0] = -0.0
    first, second = np.split(observations(twice), 2)
    assert (first == second).all() and len(set(first)) == 50
    assert len(set(observations(twice, np.arange(100) // 50))) == 100
    assert len(set(observations(np.sign(twice)))) == 100


def test_a_large_amount_that_may_be_real_or_a_slip_is_covered_either_way(rng):
    X = np.exp(rng.normal(0, [1.2, 0.3], (800, 2)))
    model = ReliableRegressor(LinearRegression()).fit(X, rng.normal(X[:, 0], 0.1))
    amounts = np.geomspace(1, 1000, 60) * X[:, 0].max()
    rows = np.c_[amounts, np.ones(60)]
    blamed = model.diagnose(rows).condition != "clean"
    both = covered(model, rows, amounts) & (model.predict_interval(rows)[:, 0] < amounts / 10)
    assert both[blamed].any()
