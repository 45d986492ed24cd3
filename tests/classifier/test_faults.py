"""Gaps, wild cells and broken groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

import rrl
from rrl import ReliableClassifier
from rrl.shifts import gaussian_noise, subsample

GROUPS = np.arange(48) // 8


def scores(model, X, y):
    return rrl.metrics.classification_scores(y, model.predict_proba(X), model.classes_)


@pytest.fixture(scope="module")
def sensors():
    """Six sensors of eight columns that all watch one signal."""
    rng = np.random.default_rng(0)
    y = np.arange(1300) % 4
    X = rng.normal(4 * np.eye(4, 10)[y]) @ rng.normal(size=(10, 48)) + rng.normal(20, 1, (1300, 48))
    return ReliableClassifier(feature_groups=GROUPS).fit(X[:1000], y[:1000]), X[1000:], y[1000:]


@pytest.mark.parametrize(("rate", "accuracy"), [(0.3, 0.96), (0.6, 0.89)])
def test_gaps_are_marginalised(digits, model, rate, accuracy):
    X = subsample(digits.X_test[:1438], rate, 0, fill=np.nan)
    found = scores(model, X, digits.y_test[:1438])
    assert found["accuracy"] > accuracy and found["ece"] < 0.05


def test_gaps_and_noise_together(digits, model):
    X = gaussian_noise(subsample(digits.X_test[:719], 0.3, 0, fill=np.nan), 1, 1)
    found = scores(model, X, digits.y_test[:719])
    assert found["accuracy"] > 0.85 and found["ece"] < 0.07


def test_training_rows_may_have_gaps_and_empty_columns(digits):
    X, new = (
        subsample(rows, 0.3, 0, fill=np.nan) for rows in (digits.X_train, digits.X_test[:719])
    )
    X[:, 9] = X[3] = np.nan
    given_rows = X.copy()
    found = scores(ReliableClassifier().fit(X, digits.y_train), new, digits.y_test[:719])
    assert found["accuracy"] > 0.95 and found["ece"] < 0.05
    np.testing.assert_array_equal(X, given_rows)


def test_an_empty_row_gets_the_class_prior(digits, model):
    empty = np.full((1, 64), np.nan)
    np.testing.assert_allclose(model.predict_proba(empty)[0], np.bincount(digits.y_train) / 1078)
    assert np.isfinite(model.novelty(empty)) and model.diagnose(empty).condition == "missing"


def test_a_filled_cell_has_a_variance_to_match(digits, model):
    clean = digits.X_test[:400]
    X = subsample(clean, 0.3, 0, fill=np.nan)
    z, gaps = model.encode(X), np.isnan(X)
    variances, errors = z.covariance().diagonal(axis1=1, axis2=2), (z.mean - clean) ** 2
    assert errors[gaps].mean() < 0.3 * (clean[gaps] ** 2).mean()
    assert variances[gaps].mean() == pytest.approx(errors[gaps].mean(), rel=0.25)
    assert variances[~gaps].mean() < 0.1 * variances[gaps].mean()


@pytest.mark.parametrize(
    ("columns", "cell"), [([20], -9999), ([0, 20, 43], -1e308), (list(range(0, 64, 3)), 1e30)]
)
def test_a_wild_cell_is_as_good_as_missing(digits, model, columns, cell):
    X, missing = digits.X_test[:200].copy(), digits.X_test[:200].copy()
    X[:, columns], missing[:, columns] = cell, np.nan
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(missing))
    found = model.diagnose(X)
    assert (found.cells[:, columns] == 1).all() and np.mean(found.condition == "broken") > 0.9
    assert (model.novelty(X) > 100).all() and np.isfinite(model.encode(X).trace()).all()


def test_a_missing_code_in_any_column_costs_little():
    X, y = load_breast_cancer(return_X_y=True)
    model = ReliableClassifier().fit(X[::2], y[::2])
    found = [model.score(np.where(j, -9999, X[1::2]), y[1::2]) for j in np.eye(30, dtype=bool)]
    assert min(found) > model.score(X[1::2], y[1::2]) - 0.02


def test_cells_within_range_are_found_by_the_rest_of_their_row(sensors):
    _, X, y = sensors
    model = ReliableClassifier().fit(X, y)
    hit = np.isin(range(48), [3, 17, 40])
    moved = X + hit * [np.where(np.arange(48) == 3, 30, 15)]
    broken = model.diagnose(moved).cells > 0.5
    assert broken[:, hit].mean() > 0.9 and broken[:, ~hit].mean() < 0.01
    assert np.abs(model.encode(moved).mean - X)[:, hit].mean() < 3


def test_a_huge_row_gets_nearly_the_prior(digits, model):
    assert model.predict_proba(gaussian_noise(digits.X_test[:50], 1e20, 0)).max() < 0.25


@pytest.mark.parametrize("fault", ["stuck", "zeroed", "noisy", "missing", "foreign", "half noisy"])
def test_a_broken_group_is_named_and_discounted(sensors, fault):
    model, X, y = sensors
    rng, (mean, spread) = np.random.default_rng(1), (X.mean(axis=0), X.std(axis=0))
    hit = rng.random((len(X), 6)).argsort(axis=1) < (3 if fault == "half noisy" else 1)
    values = {
        "stuck": mean + 5 * spread,
        "zeroed": 0,
        "missing": np.nan,
        "foreign": np.roll(X, 1, 0),
    }
    rows = np.where(hit[:, GROUPS], values.get(fault, rng.normal(X, 5 * spread)), X)
    found, blamed = scores(model, rows, y), model.diagnose(rows).groups > 0.5
    assert found["accuracy"] > model.score(X, y) - 0.02 and found["ece"] < 0.05
    assert blamed[hit].mean() > 0.95 and blamed[~hit].mean() < 0.03
    assert np.mean((model.encode(rows).mean - X)[hit[:, GROUPS]] ** 2) < 0.2 * np.mean(spread**2)


def test_clean_rows_are_called_clean(sensors, digits, model):
    for fitted, X in ((sensors[0], sensors[1]), (model, digits.X_test[:719])):
        found = fitted.diagnose(X)
        assert np.mean(found.condition == "clean") > 0.88 and (found.cause == -1).all()
        assert np.mean((found.groups > 0.5).any(axis=1)) < 0.1


def test_noise_and_fading_are_named(digits, model):
    X = digits.X_test[:300]
    noisy, faded = model.diagnose(gaussian_noise(X, 2, 0)), model.diagnose(0.25 * X)
    assert np.mean(noisy.condition == "noise") > 0.95 and np.mean(faded.condition == "fading") > 0.9
    assert 1.5 < float(noisy.reason[0].removeprefix("The row has noise of ").split()[0]) < 2.5


def test_reasons_name_columns_and_groups(sensors):
    _, X, y = sensors
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(48)])
    model = ReliableClassifier(feature_groups=np.take(list("fedcba"), GROUPS)).fit(table, y)
    rows = table.iloc[[0] * 4].copy()
    rows.iloc[1, :8], rows.iloc[2, 9], rows.iloc[2, 47], rows.iloc[3, ::8] = (
        np.nan,
        1e9,
        np.nan,
        np.nan,
    )
    found = model.diagnose(rows)
    assert model.group_names_.tolist() == list("abcdef") and found.groups[1].argmax() == 5
    assert found.condition.tolist() == ["clean", "missing", "broken", "missing"]
    assert found.reason.tolist() == [
        "Nothing looks wrong.",
        "Group 'f' is missing.",
        "Column 'x9' is broken; column 'x47' is missing.",
        "Columns 'x0', 'x8', 'x16' and 3 more are missing.",
    ]


@settings(max_examples=4)
@given(st.integers(0, 999))
def test_a_row_gets_the_same_answer_in_any_batch(sensors, seed):
    model, X, _ = sensors
    rng = np.random.default_rng(seed)
    rows = gaussian_noise(X[:12], rng.choice([0, 0, 1, 9], 12), rng)
    rows += rng.choice([0, 0, 0, 0, 0, np.nan, 25, 1e6], (12, 6))[:, GROUPS]
    together, z = model.predict_proba(rows), model.encode(rows)
    np.testing.assert_allclose(together.sum(axis=1), 1)
    for i in rng.permutation(12)[:3]:
        np.testing.assert_allclose(model.predict_proba(rows[[i]])[0], together[i], atol=1e-7)
        np.testing.assert_allclose(model.encode(rows[[i]]).trace(), z[i].trace(), rtol=1e-6)


def test_wide_rows_with_groups_are_encoded_in_their_own_columns():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    X = rng.normal(rng.normal(size=(3, 600))[y], 0.3)
    model = ReliableClassifier(feature_groups=np.arange(600) // 200).fit(X[:80], y[:80])
    z = model.encode(np.where(np.arange(600) < 200, np.nan, X[80:]))
    assert np.mean((z.mean - X[80:])[:, :200] ** 2) < 0.15


@pytest.mark.parametrize(
    "groups", [[0, 1], [0, "a", 1], [0, 0.5, 1], [0, None, 1], "abc", {"a": [0]}]
)
def test_bad_groups_name_their_cause(groups):
    with pytest.raises(ValueError, match="feature_groups must"):
        ReliableClassifier(feature_groups=groups).fit(np.eye(4, 3), [0, 1, 0, 1])


def test_a_stuck_group_is_named_when_most_others_are_missing():
    rng, y, group = np.random.default_rng(0), np.arange(500) % 3, np.arange(24) // 4
    X = rng.normal(rng.normal(2 * np.eye(3, 6)[y]) @ rng.normal(size=(6, 24)), 0.5)
    model = ReliableClassifier(feature_groups=group).fit(X[:400], y[:400])
    rows = np.select([group < 4, group == 5], [np.nan, 12], X[400:])
    assert np.mean(model.diagnose(rows).groups[:, 5] > 0.5) > 0.5
