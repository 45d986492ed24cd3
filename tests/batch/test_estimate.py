"""The estimators' check of a batch, and the estimate of accuracy."""

import pickle

import numpy as np
import pytest
from customers import FAULTS, X, Y, customers, kinds
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import norm
from sklearn.datasets import load_digits

import rrl
from rrl._estimators.accuracy import PRIOR_ROWS, class_mix


@pytest.fixture(scope="module")
def model():
    """This table is on the edge of `scale="auto"`, so the choice is made here."""
    return rrl.ReliableClassifier(scale="columns").fit(*customers(800, 0))


def expected_accuracy(model, batch, length):
    """By the true probabilities of the classes, which leaves out the luck of the labels."""
    yes = norm.cdf(length, loc=8, scale=0.7)
    return np.where(model.predict(batch) == "yes", yes, 1 - yes).mean()


@pytest.mark.parametrize("name", ["times", "divided", "negated", "stuck", "missing"])
def test_the_interval_is_narrow_under_a_fault_that_no_drift_gives(model, name):
    batch = X.assign(length=FAULTS[name][0])
    _, low, high = model.estimate_accuracy(batch)
    assert low < expected_accuracy(model, batch, X.length) < high < low + 0.2


@pytest.mark.parametrize("name", ["raised", "lowered", "fahrenheit", "reversed", "shuffled"])
def test_the_estimate_is_that_of_the_repair_under_a_fault_that_may_be_real(model, name):
    batch = X.assign(length=FAULTS[name][0])
    estimate, low, high = model.estimate_accuracy(batch)
    accuracy = expected_accuracy(model, batch, X.length)
    assert low < accuracy < high and abs(estimate - accuracy) < 0.05


@pytest.mark.parametrize("drift", [-3, 1, 2, 4])
def test_the_interval_holds_whether_a_drift_is_real_or_not(model, drift):
    batch = X.assign(length=X.length + drift)
    _, low, high = model.estimate_accuracy(batch)
    for length in (X.length, batch.length):
        assert low < expected_accuracy(model, batch, length) < high


def test_the_interval_holds_on_digits_that_no_condition_explains():
    pixels, y = load_digits(return_X_y=True)
    new = np.arange(len(y)) % 6 == 0
    model = rrl.ReliableClassifier().fit(pixels[~new], y[~new])
    images = pixels[new].reshape(-1, 8, 8)
    noisy = np.random.default_rng(0).normal(images, 4)
    some = images[:100]
    for changed in (16 - some, some.transpose(0, 2, 1), 16 * some, noisy):
        batch = changed.reshape(-1, 64)
        _, low, high = model.estimate_accuracy(batch)
        assert low <= model.score(batch, y[new][: len(batch)]) <= high
    assert high - low < 0.15  # noise is explained


@pytest.mark.parametrize("n", [1, 3, 10])
def test_a_small_batch_gets_a_wide_interval(model, n):
    _, low, high = model.estimate_accuracy(X[:n].assign(length=X.length * 2.54, mass=np.nan))
    assert high - low > 0.25


def test_a_batch_of_one_class_gets_no_fault_and_an_interval_that_holds():
    data = rrl.datasets.make_world(3400, n_classes=8, separation=3, random_state=0)
    model = rrl.ReliableClassifier().fit(data.X[:1000], data.y[:1000])
    new, labels = data.X[1000:], data.y[1000:]
    for k in range(0, 8, 2):
        batch = new[labels == k][:500]
        _, low, high = model.estimate_accuracy(batch)
        assert model.check_batch(batch).faults == []
        assert low < np.mean(model.predict(batch) == k) < high


def test_the_estimate_judges_the_answers_of_another_model(model):
    batch = X.assign(length=2.54 * X.length)
    for answers in (np.where(X.width > 16, "yes", "no"), ["no"] * len(X)):
        _, low, high = model.estimate_accuracy(batch, answers)
        assert low < np.mean(answers == Y) < high < low + 0.25
    _, _, high = model.estimate_accuracy(X, Y)  # no model is as good, but one may beat ours
    assert high > model.estimate_accuracy(X).accuracy + 0.02
    assert model.estimate_accuracy(batch, model.predict(batch)) == model.estimate_accuracy(batch)
    with pytest.raises(ValueError, match="400 rows, but predicted has shape"):
        model.estimate_accuracy(X, Y[:10])
    with pytest.raises(ValueError, match="unknown labels, such as \\['maybe'\\]"):
        model.estimate_accuracy(X, ["maybe"] * len(X))


def test_the_mix_of_classes_maximises_a_literal_posterior():
    x = np.random.default_rng(0).normal(np.arange(300) < 60, 0.5)
    densities = norm.pdf(x[:, None], [0, 1], 0.5)

    def loss(share):
        mix = np.array([1 - share, share])
        return -np.log(densities @ mix).sum() - PRIOR_ROWS * np.log(mix).sum()

    proba = densities / densities.sum(axis=1, keepdims=True)
    best = minimize_scalar(loss, bounds=(0.01, 0.99)).x
    assert class_mix(proba, np.full(2, 0.5))[1] == pytest.approx(best, abs=1e-3)


def test_the_regressor_checks_an_array_by_position():
    old = customers(200, 0)[0].to_numpy()
    regressor = rrl.ReliableRegressor().fit(old, old[:, 0] + old[:, 3])
    check = regressor.check_batch(X.assign(mass=X.mass / 100).to_numpy())
    assert kinds(check) == {3: "rescaled"}
    assert_allclose(check.repaired, X, rtol=0.05)


def test_recent_rows_can_stand_in_for_the_training_rows(model):
    recent = customers(500, 3)[0].eval("length = 2 * length")
    assert model.check_batch(X.assign(length=2 * X.length), reference=recent).faults == []
    assert model.check_batch(X, reference=recent).faults[0].scale == pytest.approx(0.5, abs=0.02)


def test_a_stored_model_checks_alike(model, tmp_path):
    batch = X.assign(length=2.54 * X.length)
    rrl.save(model, tmp_path / "model.rrl")
    for loaded in (rrl.load(tmp_path / "model.rrl"), pickle.loads(pickle.dumps(model))):
        assert loaded.check_batch(batch).faults == model.check_batch(batch).faults
