"""Rows that are odd but useful, which must not be taken for broken."""

from copy import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits

import rrl
from rrl import ReliableClassifier
from rrl.shifts import gaussian_noise, subsample


@pytest.mark.parametrize("m", [3, 10])
def test_a_rare_distant_class_is_no_broken_column(m):
    rng = np.random.default_rng(0)
    y = np.r_[np.full(210, 2), np.arange(10_000) % 2]
    X = rng.normal(np.array([[0, 0], [0, 2], [15, 1]])[y] @ np.eye(2, m))
    model = ReliableClassifier().fit(X[200:], y[200:])
    assert model.score(X[:200], y[:200]) > 0.95
    assert np.mean(model.diagnose(X[:200]).condition == "clean") > 0.9
    assert np.mean(model.predict(X[-200:] + 15 * np.eye(m)[2]) == 2) < 0.02


def test_groups_in_different_units_are_scaled():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    sizes = np.array([200, 240, 230, 260, 300, 8, 15, 1, 80, 40])
    X = sizes * rng.normal(y[:, None] * (sizes > 100))
    assert ReliableClassifier().fit(X, y).scaling_ == "none"
    model = ReliableClassifier(feature_groups=[0] * 5 + [1] * 3 + [2] * 2).fit(X, y)
    assert model.scaling_ == "columns"


@pytest.fixture(scope="module")
def pixels():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], y[order]
    return ReliableClassifier().fit(X[:1200], y[:1200]), X, y


@pytest.mark.parametrize(
    ("shift", "paired"),
    [
        (lambda X: 100 * X, False),
        (lambda X: 1e6 * X, True),
        (lambda X: X + 5000, False),
        (lambda X: X * np.where(np.arange(64) % 8 == 3, 1000, 1), True),
    ],
)
def test_a_shift_beyond_the_reach_can_be_taught(pixels, shift, paired):
    model, X, y = pixels
    taught = copy(model).learn_shift(shift(X[:600]), y[:600], X[:600] if paired else None)
    assert taught.score(shift(X[1200:]), y[1200:]) > (0.95 if paired else 0.92)
    wild = np.where(np.arange(64) == 20, -9999, X[1200:])
    assert taught.score(wild, y[1200:]) > model.score(wild, y[1200:]) - 0.01


@pytest.mark.parametrize(("tau", "rate"), [(10, 0.3), (10, 0.6), (30, 0.3)])
def test_gaps_make_no_noisy_cell_look_wild(digits, model, tau, rate):
    X = subsample(gaussian_noise(digits.X_test[:200], tau, 0), rate, 1, fill=np.nan)
    blamed = (model.diagnose(X).cells > 0.5) & ~np.isnan(X)
    assert blamed.sum(axis=1).mean() < 0.5


def test_equal_rows_keep_their_weight():
    rng, y = np.random.default_rng(0), np.arange(1000) % 3
    X = rng.normal(2 * np.eye(3, 8)[y] * (y > 0)[:, None] + 4 * (y == 0)[:, None])
    X[:100], y[:100] = 0, 0
    once, often = (ReliableClassifier().fit(X[n:], y[n:]).predict_proba(X[:1]) for n in (99, 0))
    assert often[0, 0] > once[0, 0] + 0.3 and often.argmax() == 0


@pytest.mark.parametrize("tau", [0.05, 0.1, 0.25, 0.5, 1])
def test_regions_allow_for_noise_too_faint_to_see(digits, model, tau):
    clean = digits.X_test[:400]
    assert rrl.metrics.coverage(model.encode(gaussian_noise(clean, tau, 0)), clean) > 0.8


def test_groups_add_little_to_the_file_of_a_wide_model(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    X = rng.normal(rng.normal(size=(3, 1040))[y])
    model = ReliableClassifier(feature_groups=np.arange(1040) // 520).fit(X, y)
    covariance = model.covariance_
    rrl.save(model, tmp_path / "model.rrl")
    assert (tmp_path / "model.rrl").stat().st_size < covariance.nbytes / 2
    np.testing.assert_allclose(rrl.load(tmp_path / "model.rrl").covariance_, covariance)
    assert covariance.diagonal().mean() == pytest.approx(1, rel=0.1)
    assert model.fit(3 * X, y).covariance_.diagonal().mean() == pytest.approx(9, rel=0.1)


def test_one_wrong_cell_of_a_narrow_row_is_mostly_named_and_repaired():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(1200, 3)) @ rng.normal(size=(3, 6)), 0.4)
    model = ReliableClassifier().fit(X[:700], rng.normal(X[:700, 0], 0.5) > 0)
    wrong = np.arange(6) == rng.integers(6, size=(500, 1))
    rows = np.where(wrong, 5 * X.std(axis=0), X[700:])
    assert np.mean((model.repair(rows) != rows)[wrong]) > 0.6
    assert np.mean(model.diagnose(X[700:]).condition == "broken") < 0.01
