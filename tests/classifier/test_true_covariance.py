"""What `encode` and the limits promise, against real errors and real healthy rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrl
from rrl._signal.blame import conformal_limits


def three_factors(m):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3000, 3))
    X = rng.normal(factors @ rng.normal(size=(3, m)), 0.3)
    return rrl.ReliableClassifier().fit(X[:2000], factors[:2000, 0] > 0), X[2000:]


@pytest.fixture(scope="module")
def wide():
    return three_factors(12)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.85])
def test_the_variance_of_gaps_is_the_real_error_in_every_direction(wide, rate):
    model, X = wide
    gaps = np.random.default_rng(1).random(X.shape) < rate
    some = gaps.any(axis=1)
    z = model.encode(np.where(gaps, np.nan, X)[some])
    axes = np.linalg.eigh(np.cov(X.T))[1]
    stated = np.diag(axes.T @ z.covariance().mean(axis=0) @ axes)
    real = np.mean(((z.mean - X[some]) @ axes) ** 2, axis=0)
    assert np.abs(np.log(stated / real)).max() < np.log(1.5)


def test_regions_of_narrow_noisy_rows_hold():
    model, X = three_factors(6)
    for tau in (0.25, 0.5, 1, 2):
        assert rrl.metrics.coverage(model.encode(rrl.shifts.gaussian_noise(X, tau, 0)), X) > 0.87


def test_about_one_healthy_row_in_a_hundred_is_blamed_even_with_heavy_tails():
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (5000, 8)) @ rng.normal(size=(8, 8))
    model = rrl.ReliableClassifier().fit(X[:1500], X[:1500, 0] > 0)
    assert 0.002 < np.mean(model.diagnose(X[1500:]).condition != "clean") < 0.02


def test_a_faint_taught_shift_is_rarely_found_in_healthy_rows():
    rng, y = np.random.default_rng(0), np.arange(1200) % 20
    X = rng.normal(0.5 * rng.normal(size=(20, 100))[y])
    model = rrl.ReliableClassifier().fit(X[:400], y[:400])
    model.learn_shift(rng.normal(0.9 * X[:400], 0.4), y[:400], X[:400], "faint")
    assert np.mean(model.diagnose(X[400:]).condition == "faint") < 0.015


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(3, 40), st.sampled_from([0.1, 0.3]))
def test_no_more_than_the_share_of_rows_pass_the_limits_of_the_others(seed, n, share):
    """If that holds for every set of rows, it bounds the probability for exchangeable ones."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(rng.normal(size=n), size=(3, n)).round(seed % 3)
    paces = np.array([1, 2, 3])
    passing = sum(
        (scores[:, i] > conformal_limits(np.delete(scores, i, 1), share, 0, paces)).any()
        for i in range(n)
    )
    assert passing <= max(share * n, 3)


def test_confidence_follows_accuracy_when_the_best_column_is_empty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 8))
    y = rng.normal(X[:, :3] @ [2, 1, 1], 0.7) > 0
    model = rrl.ReliableClassifier().fit(X[:2000], y[:2000])
    X[:, 0] = np.nan
    confidence = model.predict_proba(X[2000:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.03)


@pytest.mark.parametrize("m", [5, 20])
def test_a_distant_class_of_one_row_is_no_broken_cell(m):
    y = np.r_[np.arange(300) % 2, np.full(101, 2)]
    X = np.random.default_rng(1).normal(np.array([[0, 0], [3, 0], [0, 40]])[y] @ np.eye(2, m))
    assert rrl.ReliableClassifier().fit(X[:301], y[:301]).score(X[301:], y[301:]) > 0.97
