"""A row's answer is the same in any batch, although its probabilities' last bits are not."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import rrl
from rrl._guarantees.fixed_sequence import Evidence, Outcomes


class Rounding:
    """Its rows are logits, and its last bits depend on the batch."""

    classes_ = np.arange(3)

    def __init__(self, dtype):
        self.dtype = dtype

    def predict_proba(self, X):
        proba = special.softmax(X, axis=1).astype(self.dtype)
        bits = np.random.default_rng([len(X), int(abs(X).sum())]).choice([-2, 2], proba.shape)
        return proba * (1 + bits * np.finfo(self.dtype).eps).astype(self.dtype)


@settings(max_examples=15)
@given(st.integers(0, 9999), st.sampled_from([np.float32, float]), st.sampled_from([1, 10, 30]))
def test_a_few_distinct_rows_get_the_same_answers_alone_and_together(seed, dtype, size):
    rng = np.random.default_rng(seed)
    distinct, which = size * rng.normal(size=(4, 3)), rng.integers(4, size=600)
    doubt = 1 - special.softmax(distinct / size, axis=1).max(axis=1)
    X = distinct[which]
    y = (X.argmax(axis=1) + (rng.random(600) < doubt[which] ** 2)) % 3
    with warnings.catch_warnings(action="ignore"):
        sets = rrl.PredictionSets(Rounding(dtype)).calibrate(X, y)
        gate = rrl.SelectiveClassifier(Rounding(dtype), 0.15).calibrate(X, y)
    for answer in (sets.predict_sets, gate.accept):
        alone = np.concatenate([answer(row[None]) for row in distinct])
        np.testing.assert_array_equal(answer(X), alone[which])
    assert sets.predict_sets(X)[np.arange(600), y].mean() >= 0.9


@given(st.integers(0, 9999), st.sampled_from([1e-7, 1e-4, 1]))
def test_slack_admits_no_calibration_row_that_was_not_certified(seed, spread):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, spread, 200).round(9)
    wrong = np.where(scores < np.median(scores), scores, -np.inf)
    evidence = Evidence([Outcomes(scores, wrong, scores)], [np.arange(200)], False, seed)
    passed = evidence.certified(scores, 0.1, 0.1)
    threshold = evidence.cut(0.1, 0.1)
    assert threshold not in scores
    assert min(scores[scores >= threshold]) >= min(passed)
    assert np.sum(scores >= threshold) >= 0.5 * len(passed)


def test_regions_hold_the_row_on_their_edge_in_any_batch():
    X = np.random.default_rng(0).normal(size=(100, 6))
    encoder = rrl.RidgeEncoder(n_components=2).fit(X)
    noisy, Z = np.tile(X[:4] + 1, (25, 1)), np.tile(encoder.transform(X[:4]), (25, 1))
    regions = rrl.ConfidenceRegions(encoder).calibrate(noisy, Z)
    assert regions.contains(noisy, Z + 1e-12).all() and regions.contains(noisy, Z - 1e-12).all()
    assert regions.contains(noisy, Z + 9).mean() == pytest.approx(0)
