"""Shifts that are not noise: untaught, taught, and judged without labels."""

import pickle
from copy import copy

import numpy as np
import pytest
from scipy import ndimage

import rrl
from rrl import ReliableClassifier


def blurred(X):
    return ndimage.gaussian_filter(X.reshape(-1, 8, 8), (0, 1.2, 1.2)).reshape(-1, 64)


def slid(X):
    return np.roll(X, 1, axis=1)


def scores(model, X, y):
    return rrl.metrics.classification_scores(y, model.predict_proba(X), model.classes_)


@pytest.fixture(scope="module")
def rows(digits):
    return digits.X_train[:300], digits.y_train[:300], digits.X_test[:719], digits.y_test[:719]


@pytest.fixture(scope="module")
def taught(model, rows):
    X, y, _, _ = rows
    taught = copy(model).learn_shift(blurred(X), y, X, "blur").learn_shift(slid(X), y, name="slid")
    return taught.learn_shift(X + 3, y, X, "bright")


@pytest.mark.parametrize(("name", "shift"), [("blur", blurred), ("slid", slid)])
def test_a_taught_shift_is_recognised_and_undone(model, taught, rows, name, shift):
    _, _, X, y = rows
    found = scores(taught, shift(X), y)
    assert found["accuracy"] > max(0.88, model.score(shift(X), y) + 0.05) and found["ece"] < 0.05
    assert np.mean(taught.diagnose(shift(X)).condition == name) > 0.9
    accuracy, low, high = taught.estimate_accuracy(shift(X))
    assert low < found["accuracy"] < high < low + 0.15 and low < accuracy < high


def test_teaching_spares_clean_rows(model, taught, rows):
    _, _, X, y = rows
    assert taught.shifts_ == ("blur", "slid", "bright") and model.shifts_ == ()
    assert taught.score(X, y) > model.score(X, y) - 0.01
    assert np.mean(taught.diagnose(X).condition == "clean") > 0.85


def test_a_taught_shift_is_undone_in_the_encoding_and_with_gaps(taught, rows):
    _, _, X, y = rows
    assert np.mean((taught.encode(X + 3).mean - X) ** 2) < 0.01
    assert taught.score(rrl.shifts.subsample(X + 3, 0.2, 0, fill=np.nan), y) > 0.95


def test_a_name_is_replaced_and_a_loaded_model_can_learn(taught, rows, tmp_path):
    X, y, new, _ = rows
    rrl.save(taught, tmp_path / "model.rrl")
    one, other = copy(taught), rrl.load(tmp_path / "model.rrl")
    one, other = (m.learn_shift(2 * X, y, name="blur") for m in (one, other))
    assert one.shifts_ == taught.shifts_
    np.testing.assert_allclose(one.predict_proba(2 * new), other.predict_proba(2 * new), atol=1e-9)
    assert one.fit(X, y).shifts_ == ()


@pytest.mark.parametrize(
    "kind", ["ten rows", "three classes", "one class", "shuffled pairs", "gaps"]
)
def test_poor_examples_give_a_sound_result(model, rows, kind):
    X, y, new, truth = rows
    keep = {"ten rows": np.arange(300) < 10, "three classes": y < 3, "one class": y == 0}
    keep = keep.get(kind, y >= 0)
    examples = rrl.shifts.subsample(X[keep] + 1, 0.1 * (kind == "gaps"), 0, fill=np.nan)
    clean = X[::-1] if kind == "shuffled pairs" else None
    taught = copy(model).learn_shift(examples, y[keep], clean)
    assert taught.score(new + 1, truth) > model.score(new + 1, truth) - 0.03
    assert taught.score(new, truth) > model.score(new, truth) - 0.01


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": X[:9], "y": y[:9]}, "Too few examples"),
        (lambda X, y: {"X": X[[0] * 300]}, "10 different rows, not 1"),
        (lambda X, y: {"y": y + 1}, r"unknown labels, such as \[10\]"),
        (lambda X, y: {"y": y.astype(str)}, "unknown labels"),
        (lambda X, y: {"y": y[1:]}, r"300 rows, but y has shape \(299,\)"),
        (lambda X, y: {"clean": X[1:]}, "a partner for each of the 300 rows"),
        (lambda X, y: {"clean": X[:, 1:]}, "63 features"),
        (lambda X, y: {"name": "noise"}, "name must be"),
        (lambda X, y: {"name": 3}, "name must be"),
    ],
)
def test_a_failed_lesson_names_its_cause_and_changes_nothing(taught, rows, change, message):
    X, y, _, _ = rows
    before = pickle.dumps(taught)
    with pytest.raises(ValueError, match=message):
        taught.learn_shift(**{"X": X, "y": y, **change(X, y)})
    assert pickle.dumps(taught) == before


def test_copies_of_training_rows_do_not_make_a_lesson_overconfident():
    rng, y = np.random.default_rng(0), np.arange(2400) % 40
    X = rng.normal(0.4 * rng.normal(size=(40, 200))[y])
    bad = rng.normal(0.5 * X + 1, 0.8)
    model = ReliableClassifier().fit(X[:400], y[:400]).learn_shift(bad[:400], y[:400], X[:400])
    assert (
        model.predict_proba(bad[400:]).max(axis=1).mean() < model.score(bad[400:], y[400:]) + 0.08
    )


def test_a_faint_or_strange_row_is_answered_with_caution(model, rows):
    _, _, X, y = rows
    mixed = 0.3 * X + 0.25 * np.roll(X, 1, axis=0) + 0.25 * np.roll(X, 2, axis=0)
    assert model.predict_proba(mixed).max(axis=1).mean() < model.score(mixed, y) + 0.2
    assert model.predict_proba(slid(X)).max(axis=1).mean() < model.score(slid(X), y) + 0.1


@pytest.mark.parametrize("batch", ["clean", "noise", "gaps", "three classes"])
def test_the_interval_is_narrow_on_a_batch_that_is_understood(model, rows, batch):
    _, _, X, y = rows
    X = rrl.shifts.gaussian_noise(X, 2 * (batch == "noise"), 0)
    X = rrl.shifts.subsample(X, 0.6 * (batch == "gaps"), 0, fill=np.nan)
    keep = y < (3 if batch == "three classes" else 10)
    found = model.estimate_accuracy(X[keep])
    assert found.low < model.score(X[keep], y[keep]) <= found.high < found.low + 0.15


@pytest.mark.parametrize("shift", [blurred, slid])
def test_the_interval_is_wide_on_one_that_is_not(model, rows, shift):
    _, _, X, y = rows
    _, low, high = model.estimate_accuracy(shift(X))
    assert low < model.score(shift(X), y) < high and high - low > 0.2


def test_the_estimate_follows_a_changed_mix_of_classes():
    rng = np.random.default_rng(0)
    y, new_y = rng.random(3000) < 0.1, rng.random(2000) < 0.6
    X, new = (rng.normal(0.7 * labels[:, None], 1, (len(labels), 5)) for labels in (y, new_y))
    model = ReliableClassifier().fit(X, y)
    truth, (_, low, high) = model.score(new, new_y), model.estimate_accuracy(new)
    assert model.predict_proba(new).max(axis=1).mean() > truth + 0.15
    assert low < truth < high < low + 0.15
