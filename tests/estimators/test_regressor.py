import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    StackingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import rrl
from rrl import ReliableRegressor, shifts
from rrl._estimators.trees import fit_trees


@pytest.fixture(scope="module")
def model(table):
    return ReliableRegressor().fit(*table[:2])


@pytest.fixture(scope="module")
def boosting(table):
    return HistGradientBoostingRegressor().fit(*table[:2])


def coverage(model, X, y, level=0.9):
    low, high = model.predict_interval(X, level).T
    return np.mean((low <= y) & (y <= high))


def widths(model, X):
    return np.diff(model.predict_interval(X)).ravel()


def damaged(X, kind):
    rng = np.random.default_rng(1)
    part = np.eye(X.shape[1], dtype=bool)[rng.integers(X.shape[1], size=len(X))]
    return {
        "missing": shifts.subsample(X, 0.3, rng, fill=np.nan),
        "stuck": np.where(part, X.mean(axis=0) + 5 * X.std(axis=0), X),
        "noisy": np.where(part, rng.normal(X, 3 * X.std(axis=0)), X),
    }[kind]


@parametrize_with_checks([ReliableRegressor()])
@pytest.mark.usefixtures("quick")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_clean_rows_are_covered_at_the_level_asked(model, table, level):
    assert coverage(model, *table[2:], level) == pytest.approx(level, abs=0.06)


@pytest.mark.parametrize("kind", ["missing", "stuck", "noisy"])
def test_damage_costs_little_and_widens_the_interval(model, boosting, table, kind):
    new, truth = table[2][:500], table[3][:500]
    rows = damaged(new, kind)
    assert model.score(rows, truth) > boosting.score(rows, truth) + 0.03
    low, high = model.predict_interval(rows).T
    assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.96
    assert np.mean(high - low) > 1.02 * widths(model, new).mean()


def test_an_empty_row_gets_about_the_mean_and_the_range_of_y(model, table):
    y, empty = table[1], np.full((1, 8), np.nan)
    assert abs(model.predict(empty)[0] - y.mean()) < 0.5 * y.std()
    assert coverage(model, empty, y) > 0.7


@settings(max_examples=8, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), size=st.sampled_from([0.1, 3, 1e4, 1e200]))
def test_any_row_lies_in_its_interval_whatever_its_batch(model, table, seed, size):
    rng = np.random.default_rng(seed)
    rows = table[2][:6] + size * rng.normal(size=(6, 8)) * (rng.random((6, 8)) < rng.random())
    rows[rng.random(rows.shape) < rng.random()] = np.nan
    intervals, predictions = model.predict_interval(rows), model.predict(rows)
    assert np.isfinite(intervals).all()
    assert ((intervals[:, 0] <= predictions) & (predictions <= intervals[:, 1])).all()
    alone = np.vstack([model.predict_interval(row[None]) for row in rows])
    np.testing.assert_allclose(alone, intervals, atol=1e-6)


@pytest.mark.usefixtures("quick")
def test_a_90_percent_interval_needs_nine_rows(table):
    X, y = table[:2]
    with pytest.warns(UserWarning, match="90% coverage needs 9 rows to calibrate, not 8"):
        intervals = ReliableRegressor().fit(X[:8], y[:8]).predict_interval(X[:2])
    assert intervals.tolist() == [[-np.inf, np.inf]] * 2
    assert np.isfinite(ReliableRegressor().fit(X[:9], y[:9]).predict_interval(X[:2])).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.usefixtures("fewer_trees")
def test_a_target_that_is_mostly_zero_is_covered(table, sign):
    X, y, new, truth = table
    cut = np.quantile(y, 0.8)
    model = ReliableRegressor().fit(X, sign * (y - cut).clip(min=0))
    assert 0.87 < coverage(model, new, sign * (truth - cut).clip(min=0)) < 0.95


@pytest.mark.parametrize("value", [0, 0.1])
@pytest.mark.usefixtures("quick")
def test_a_constant_target_is_predicted_and_covered(table, value):
    model = ReliableRegressor().fit(table[0][:60], np.full(60, value))
    rows = damaged(table[2][:50], "missing")
    np.testing.assert_allclose(model.predict(rows), value)
    assert coverage(model, rows, value) == 1


@pytest.mark.usefixtures("quick")
def test_groups_are_diagnosed_and_training_rows_may_have_gaps(table):
    X, y, new, truth = table
    model = ReliableRegressor(LinearRegression(), list("aabbccdd")).fit(damaged(X, "missing"), y)
    rows = new.copy()
    rows[:, 2:4] = np.random.default_rng(0).normal(40, 3, (len(new), 2))
    assert np.mean(model.diagnose(rows).groups[:, 1] > 0.5) > 0.8
    assert model.score(rows, truth) > model.score(new, truth) - 0.1
    assert (model.encode(rows).trace() > model.encode(new).trace()).mean() > 0.9


@pytest.mark.usefixtures("quick")
def test_extreme_rows_of_independent_columns_are_left_alone():
    rng = np.random.default_rng(0)
    X = np.exp(0.8 * rng.normal(size=(1600, 5)))
    y = rng.normal(2 * X[:, 0] + X[:, 1], 0.3)
    boosting = HistGradientBoostingRegressor(max_iter=15, learning_rate=0.2)
    model = ReliableRegressor(boosting).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > model.estimator_.score(X[800:], y[800:]) - 0.01


@pytest.mark.usefixtures("quick")
def test_one_wrong_cell_of_a_narrow_row_is_not_taken_for_noise_in_all():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(1200, 3)) @ rng.normal(size=(3, 6)), 0.4)
    model = rrl.ReliableRegressor(Ridge()).fit(X[:900], X[:900, 0])
    wrong = np.arange(6) == rng.integers(6, size=(300, 1))
    found = model.diagnose(np.where(wrong, 4 * X.std(axis=0), X[900:]))
    assert np.mean(found.condition == "noise") < 0.1 and np.mean(found.cells[wrong] > 0.5) > 0.85
    assert np.mean(model.diagnose(X[900:]).cells.max(axis=1) > 0.5) < 0.03


@pytest.mark.usefixtures("quick")
def test_heavy_tails_are_drawn_in_arcsinh_units():
    rng = np.random.default_rng(0)
    y = rng.normal(size=800)
    X = np.exp(2 * rng.normal(y[:, None], 0.3, (800, 5)))
    logs = make_pipeline(FunctionTransformer(np.log), Ridge())
    model = ReliableRegressor(logs).fit(X[:400], y[:400])
    assert model.score(damaged(X[400:], "missing"), y[400:]) > 0.88


@pytest.mark.parametrize("estimator", [LinearRegression(), KNeighborsRegressor(15)])
@pytest.mark.usefixtures("quick")
def test_weights_steer_an_estimator_whether_or_not_it_takes_them(table, estimator):
    X, y, new, truth = table
    heavy = np.arange(len(y)) % 2 == 0
    model = ReliableRegressor(estimator).fit(X, y + 10 * heavy, np.where(heavy, 9, 1))
    assert np.mean(model.predict(new) - truth) == pytest.approx(9, abs=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [HistGradientBoostingRegressor(), KNeighborsRegressor(2)])
@pytest.mark.usefixtures("fewer_trees")
def test_a_frozen_estimator_is_calibrated_on_rows_that_it_has_not_seen(table, estimator):
    X, y, new, truth = table
    model = ReliableRegressor(FrozenEstimator(estimator.fit(X, y))).fit(new[:400], truth[:400])
    assert np.mean(model.predict(new) == estimator.predict(new)) > 0.95
    assert 0.85 < coverage(model, new[400:], truth[400:]) < 0.95


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingRegressor(), DecisionTreeRegressor(), KNeighborsRegressor(2)]
)
@pytest.mark.usefixtures("fewer_trees")
def test_a_frozen_estimator_that_has_seen_the_rows_is_found_out(table, estimator):
    X, y, new, truth = table
    frozen = FrozenEstimator(estimator.fit(X, y))
    if isinstance(estimator, DecisionTreeRegressor):
        frozen = make_pipeline(FunctionTransformer(), frozen)
    with pytest.warns(UserWarning, match="seems to have been trained on these rows"):
        model = ReliableRegressor(frozen).fit(X, y)
    assert 0.87 < coverage(model, new, truth) < 0.97


@pytest.mark.usefixtures("fewer_trees")
def test_a_frozen_model_that_reads_by_position_gets_its_columns_by_name(table):
    lightgbm = pytest.importorskip("lightgbm")
    X, new = (pd.DataFrame(rows).add_prefix("sensor ") for rows in table[::2])
    theirs = lightgbm.LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1).fit(X, table[1])
    backwards = new.iloc[:, ::-1]
    model = ReliableRegressor(FrozenEstimator(theirs)).fit(backwards[:300], table[3][:300])
    assert np.mean(model.predict(backwards) == theirs.predict(new)) > 0.95
    assert 0.85 < coverage(model, backwards[300:], table[3][300:]) < 0.95


@pytest.mark.usefixtures("quick")
def test_a_stack_with_its_default_last_step_is_a_regressor(table):
    X, y = table[0][:60], table[1][:60]
    stack = StackingRegressor([("linear", LinearRegression())], cv=2)
    assert ReliableRegressor(stack).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("kind", [HistGradientBoostingRegressor, HistGradientBoostingClassifier])
def test_the_stored_trees_answer_as_scikit_learn_does(table, kind):
    X, new = (damaged(rows[:250], "missing") for rows in table[::2])
    y = np.digitize(table[1][:250], [-1, 1])
    boosting = kind(max_iter=10).fit(X, y)
    answer = getattr(boosting, "decision_function", boosting.predict)
    trees = fit_trees(X, y, np.zeros(8, dtype=bool), kind=kind, max_iter=10)
    rows = np.vstack([X, np.where(np.isnan(new), np.nan, X[::-1])])
    np.testing.assert_allclose(trees.predict(rows), answer(rows), atol=1e-9)


@pytest.mark.usefixtures("fewer_trees")
def test_the_default_takes_categories_and_is_saved_without_its_rows(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(40, size=1600)
    X = pd.DataFrame({"shop": [f"shop {i}" for i in shop], "amount": rng.normal(size=1600)})
    y = rng.normal(3 * rng.normal(size=40)[shop] + X.amount, 0.5)
    model = ReliableRegressor().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9

    rrl.save(model, tmp_path / "model.rrl")
    copy = rrl.load(tmp_path / "model.rrl")
    X.loc[:9, "shop"] = "a new shop"
    np.testing.assert_allclose(copy.predict_interval(X), model.predict_interval(X))
    stored = pickle.dumps(copy)
    assert not any(cell.tobytes() in stored for cell in np.r_[X.amount, y])


def test_files_and_pickles_give_the_same_intervals(model, table, tmp_path):
    rows = damaged(table[2][:50], "missing")
    rrl.save(model, tmp_path / "model.rrl")
    for copy in (rrl.load(tmp_path / "model.rrl"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_interval(rows), model.predict_interval(rows))


@pytest.mark.usefixtures("quick")
def test_another_estimator_is_pickled_but_not_saved(table, tmp_path):
    X, y = pd.DataFrame(table[0][:60]).add_prefix("x"), table[1][:60]
    model = ReliableRegressor(LinearRegression()).fit(X, y)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(TypeError, match="pickle"):
        rrl.save(model, tmp_path / "model.rrl")


def test_bad_input_is_named(model, table):
    X, y = table[:2]
    with pytest.raises(ValueError, match="confidence_level must lie strictly between 0 and 1"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="y contains NaN"):
        ReliableRegressor().fit(X, np.r_[np.nan, y[1:]])
    with pytest.raises(ValueError, match="ordered must be one of .*, got 'auto'"):
        ReliableRegressor().fit(X, y, ordered="auto")
    with pytest.raises(TypeError, match="must be a scikit-learn regressor"):
        ReliableRegressor(LogisticRegression()).fit(X, y)


@pytest.mark.usefixtures("quick")
def test_an_extreme_amount_in_a_skewed_column_is_no_fault():
    rng = np.random.default_rng(0)
    X = np.c_[np.exp(0.8 * rng.normal(size=1000)), rng.normal(size=(1000, 2))]
    model = rrl.ReliableRegressor(LinearRegression()).fit(X, rng.normal(X.sum(axis=1)))
    row = [[1.2 * X[:, 0].max(), 0, 0]]
    assert model.predict(row) == pytest.approx(model.estimator_.predict(row))


def test_replicates_of_a_row_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 4))
    y = rng.normal(X.sum(axis=1))
    model = rrl.ReliableRegressor(DecisionTreeRegressor(random_state=0))
    model.fit(X[:200].repeat(4, 0), rng.normal(y[:200].repeat(4), 0.05))
    low, high = model.predict_interval(X[200:]).T
    assert np.mean((low <= y[200:]) & (y[200:] <= high)) > 0.85


@pytest.mark.parametrize("step", [OneHotEncoder(), FunctionTransformer(np.log)])
@pytest.mark.usefixtures("quick")
def test_calibration_gives_an_estimator_only_values_that_its_columns_held(step):
    X = np.random.default_rng(0).integers(1, 5, (300, 3))
    y = np.log(X).sum(axis=1)
    assert (
        rrl.ReliableRegressor(make_pipeline(step, LinearRegression())).fit(X, y).score(X, y) > 0.99
    )


def test_a_large_offset_in_y_does_not_widen_the_intervals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = rng.normal(X.sum(axis=1), 0.1) + 1.7e9
    assert (
        np.diff(rrl.ReliableRegressor(LinearRegression()).fit(X, y).predict_interval(X)).min() < 0.4
    )


@pytest.mark.usefixtures("quick")
def test_weights_reach_a_pipeline_under_metadata_routing():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = rrl.ReliableRegressor(make_pipeline(FunctionTransformer(), LinearRegression()))
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, X[:, 0], 1 + np.arange(100) % 2).score(X, X[:, 0]) > 0.99


@pytest.mark.usefixtures("quick")
def test_a_repeated_row_brings_no_weights_under_metadata_routing():
    X = np.random.default_rng(0).normal(size=(60, 3))[np.r_[0, :60]]
    with config_context(enable_metadata_routing=True):
        stack = StackingRegressor([("linear", LinearRegression())], Ridge(), cv=2)
        assert ReliableRegressor(stack).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99


def test_a_level_of_one_row_does_not_stop_an_encoder_that_refuses_new_ones():
    X = pd.DataFrame({"shop": [*"abc" * 400, *"defghijklm"]})
    y = np.random.default_rng(0).normal(X.shop == "a", 0.1)
    model = ReliableRegressor(make_pipeline(OneHotEncoder(), Ridge())).fit(X, y)
    assert 0.85 < coverage(model, X, y) < 0.95


def test_levels_that_appear_over_time_do_not_stop_such_an_encoder():
    X = pd.DataFrame({"month": np.repeat(list("abcdefghijkl"), 20)})
    y = np.random.default_rng(0).normal(np.arange(240) % 70 / 10)
    model = ReliableRegressor(make_pipeline(OneHotEncoder(), Ridge())).fit(X, y, ordered=True)
    assert coverage(model, X, y) > 0.9
