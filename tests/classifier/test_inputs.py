"""Rows as users really hold them, and what must hold of every answer."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

from rrl import ReliableClassifier

NAMES = list("abcdef")
Y = np.arange(150) % 3
X = np.random.default_rng(0).normal(3 * np.eye(3, 6)[Y])
GAPS = np.random.default_rng(1).random(X.shape) < 0.1
GAPPY = np.where(GAPS, np.nan, X)
FRAME = pd.DataFrame(GAPPY, columns=NAMES)


@pytest.fixture(scope="module")
def plain():
    return ReliableClassifier().fit(GAPPY, Y)


@pytest.fixture(scope="module")
def named():
    return ReliableClassifier().fit(FRAME, Y)


@pytest.mark.parametrize(
    "rows",
    [
        np.ma.array(np.where(GAPS, 7, X), mask=GAPS),
        np.ma.masked_invalid(np.where(GAPS, np.inf, X)),
        list(np.ma.array(X, mask=GAPS)),
        np.where(GAPS, pd.NA, X),
        np.where(GAPS, pd.NA, X).tolist(),
        np.where(GAPS, None, X),
        pd.DataFrame(np.where(GAPS, pd.NA, X)),
        pd.DataFrame(GAPPY).astype("Float64"),
    ],
)
def test_every_kind_of_gap_is_a_gap(plain, rows):
    expected = plain.predict_proba(GAPPY)
    np.testing.assert_allclose(plain.predict_proba(rows), expected, atol=1e-9)


@pytest.mark.parametrize("rows", [np.ma.array(X, mask=GAPS), np.where(GAPS, pd.NA, X)])
def test_so_it_is_in_training(plain, rows):
    refitted = ReliableClassifier().fit(rows, Y)
    np.testing.assert_allclose(refitted.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@given(st.permutations(NAMES))
@settings(max_examples=2)
def test_named_columns_are_read_by_name(named, order):
    table = FRAME[order]
    records = table.to_records(index=False)
    masked = np.ma.array(table.fillna(7).to_records(index=False))
    for name in order:
        masked[name][table[name].isna()] = np.ma.masked
    series = [row[NAMES if i % 2 else order] for i, row in FRAME.iterrows()]
    for rows in (table, records, masked, series):
        np.testing.assert_allclose(named.predict_proba(rows), named.predict_proba(FRAME), atol=1e-9)


def test_records_with_other_names_are_refused(named):
    with pytest.raises(ValueError, match="feature names should match"):
        named.predict(FRAME.rename(columns={"a": "z"}).to_records(index=False))


@pytest.mark.parametrize("call", ["fit", "score", "learn_shift"])
def test_labels_with_the_index_in_another_order_are_refused(named, call):
    model = copy(named)
    with pytest.raises(ValueError, match=r"y has the index of X in another order.*y.loc\[X.index"):
        getattr(model, call)(FRAME, pd.Series(Y)[::-1])


@pytest.mark.parametrize("weights", [np.ones(149), np.ones(151), np.ones((150, 2))])
def test_a_score_checks_its_weights(plain, weights):
    with pytest.raises(ValueError, match=r"sample_weight must have shape \(150,\)"):
        plain.score(X, Y, weights)


@pytest.mark.parametrize("rows", [np.full((1, 6), np.inf), np.ones((1, 5)), np.ones(6), X[:0]])
def test_plain_arrays_are_checked_too(plain, rows):
    with pytest.raises(ValueError, match="infinity|5 features|2D array|0 sample"):
        plain.predict(rows)


def test_log_loss_takes_our_probabilities():
    rows, y = load_breast_cancer(return_X_y=True)
    assert log_loss(y, ReliableClassifier().fit(rows, y).predict_proba(rows)) < 0.15


def damaged(digits, seed):
    """Forty rows, each with some mix of noise, fading, gaps and broken cells."""
    rng = np.random.default_rng(seed)
    rows = digits.X_test[rng.integers(700, size=40)] * rng.choice([1, 1, 0.3], (40, 1))
    rows = rng.normal(rows, rng.choice([0, 0, 0.3, 1, 10, 1e6], (40, 1)))
    for change in (np.nan, 8, -9999):
        hit = rng.random(rows.shape) < rng.choice([0, 0, 0, 0.03, 0.5], (40, 1))
        rows = np.where(hit, rows + change, rows)
    return rows


@given(st.integers(0, 999))
@settings(max_examples=3)
def test_probabilities_are_valid_and_the_same_in_any_batch(digits, model, seed):
    rows = damaged(digits, seed)
    proba = model.predict_proba(rows)
    assert proba.min() >= 0 and proba.max() <= 1
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    for i in range(4):
        for copies in (1, 40):  # rows that share their gaps share their inverses
            found = model.predict_proba(rows[[i] * copies])
            np.testing.assert_allclose(found[-1], proba[i], atol=1e-7)


@given(st.integers(0, 999))
@settings(max_examples=3)
def test_single_precision_changes_no_answer(digits, model, seed):
    rows = damaged(digits, seed)
    single = rows.astype(np.float32)
    np.testing.assert_allclose(model.predict_proba(single), model.predict_proba(rows), atol=1e-4)
    assert (model.diagnose(single).condition == model.diagnose(rows).condition).all()


def test_repeating_every_row_changes_nothing(plain):
    repeated = ReliableClassifier().fit(np.tile(GAPPY, (5, 1)), np.tile(Y, 5))
    np.testing.assert_allclose(repeated.predict_proba(X), plain.predict_proba(X), atol=1e-6)
