"""Each hand-set constant of the classifier earns its place: without it, some result is worse.

Those that curved classes and few labels need are protected in `test_tables.py`.
"""

from copy import copy

import numpy as np
import pytest
from scipy import ndimage

import rrl
from rrl import ReliableClassifier
from rrl.shifts import gaussian_noise, subsample


def log_loss(model, X, y):
    return -np.log(model.predict_proba(X)[range(len(y)), y]).mean()


def noisy_error(model, digits):
    return 1 - model.score(gaussian_noise(digits.X_test, 2, 0), digits.y_test)


def faint_noise_loss(model, digits):
    return log_loss(model, gaussian_noise(digits.X_test, 0.5, 0), digits.y_test)


def strange_loss(model, digits):
    return log_loss(model, np.roll(digits.X_test[:700], 1, axis=1), digits.y_test[:700])


def blurred_loss(model, digits):
    X = ndimage.gaussian_filter(digits.X_test[:700].reshape(-1, 8, 8), (0, 1.2, 1.2))
    return log_loss(model, X.reshape(-1, 64), digits.y_test[:700])


def overconfidence_when_faded(model, digits):
    X, y = digits.X_test[:700], digits.y_test[:700]
    X = 0.25 * (X + np.roll(X, 1, axis=0) + np.roll(X, 2, axis=0))
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, y)


def noisy_ece(model, digits):
    proba = model.predict_proba(gaussian_noise(digits.X_test, 4, 0))
    return rrl.metrics.classification_scores(digits.y_test, proba, range(10))["ece"]


def fill_error(*_):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(700, 20)) @ rng.normal(size=(20, 64)), 0.3)
    model = ReliableClassifier().fit(X[:200], X[:200, 0] > 0)
    return np.mean((model.encode(subsample(X[200:], 0.2, 0, fill=np.nan)).mean - X[200:]) ** 2)


def gappy_training_error(_, digits):
    X = subsample(digits.X_train[:300], 0.6, 0, fill=np.nan)
    new = subsample(digits.X_test[:100], 0.3, 0, fill=np.nan)
    z = ReliableClassifier().fit(X, digits.y_train[:300]).encode(new)
    return np.mean((z.mean - digits.X_test[:100]) ** 2)


def cells_missed(model, digits):
    X, hit = digits.X_test[:200], np.isin(range(64), [3, 12, 20, 27, 36, 43, 52, 60])
    return np.mean(model.diagnose(X + 8 * hit).cells[:, hit] < 0.5)


def taught_error(model, digits):
    move = np.random.default_rng(0).normal(size=(2, 20, 64))
    bad = [X + 0.4 * np.sin(9 * X @ move[0].T) @ move[1] for X in (digits.X_train, digits.X_test)]
    model = copy(model).learn_shift(bad[0], digits.y_train, digits.X_train)
    return 1 - model.score(bad[1], digits.y_test)


@pytest.mark.parametrize(
    ("constant", "without", "cost"),
    [
        ("_signal.mixture.OWN_SHARE", 0, noisy_error),
        ("_signal.mixture.SHARED_RANK", (1, 1), fill_error),
        ("_signal.em.GAP_ROUNDS", 1, gappy_training_error),
        ("_signal.conditions.WIDE_RANK", 2, taught_error),
        ("_estimators.pool.MIN_GAIN", 1, overconfidence_when_faded),
        ("_estimators.pool.MIN_GAIN", 0, blurred_loss),
        ("_estimators.calibration.STRAIN_POWERS", np.zeros((3, 1)), strange_loss),
        ("_estimators.pool.KNEES", np.full((3, 1), 1e9), noisy_ece),
        ("_signal.posterior.NOISE_LOG_PRIOR", -9, faint_noise_loss),
        ("_signal.posterior.MAX_CELLS", 1, cells_missed),
    ],
)
def test_a_result_is_worse_without_it(model, digits, monkeypatch, constant, without, cost):
    with_it = cost(model, digits)
    monkeypatch.setattr(f"rrl.{constant}", without)
    if constant.endswith(("OWN_SHARE", "MIN_GAIN", "STRAIN_POWERS", "KNEES")):  # they shape the fit
        model = ReliableClassifier().fit(digits.X_train, digits.y_train)
    assert cost(model, digits) > 1.03 * with_it
