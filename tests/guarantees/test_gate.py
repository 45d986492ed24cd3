import enum
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rrl
from rrl import SelectiveClassifier


class Confident:
    """Always predicts class 0, with the confidence in the first column."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return np.column_stack([X[:, 0], 1 - X[:, 0]])


def quietly(gate, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return gate.calibrate(*arguments, **options)


@pytest.mark.parametrize(
    ("error_rate", "true_risk"),
    [
        (lambda c: np.full_like(c, 0.0501), lambda t: 0.0501),  # the worst case: just too high
        (lambda c: 0.4 * (1 - c), lambda t: 0.2 * (1 - t)),
    ],
)
def test_the_certificate_fails_no_more_often_than_it_says(error_rate, true_risk, monkeypatch):
    monkeypatch.setattr("rrl.SelectiveClassifier._lowest_risk", lambda *_: None)  # a slow hint
    rng, failures = np.random.default_rng(0), 0
    for _ in range(150):
        confidence = rng.uniform(0.5, 1, 800)
        wrong = rng.random(800) < error_rate(confidence)
        gate = quietly(SelectiveClassifier(Confident()), confidence[:, None], wrong.astype(int))
        failures += gate.certified_ and true_risk(gate.threshold_) > 0.05
    assert failures <= stats.binom.ppf(0.95, 150, 0.1)


def test_45_faultless_rows_certify_and_44_do_not():
    X, y = np.linspace(0.6, 1, 45)[:, None], np.zeros(45, dtype=int)
    assert SelectiveClassifier(Confident()).calibrate(X, y).accept(X).all()
    with pytest.warns(UserWarning, match="at least 45 accepted rows"):
        gate = SelectiveClassifier(Confident()).calibrate(X[1:], y[1:])
    assert not gate.certified_ and not gate.accept(X).any() and gate.rows_needed_ == 45
    assert SelectiveClassifier(Confident(), gate.lowest_risk_).calibrate(X[1:], y[1:]).certified_


def test_a_label_that_the_model_never_saw_is_an_error():
    X, y = np.linspace(0.6, 1, 400)[:, None], np.repeat([7, 0], 200)
    accepted = SelectiveClassifier(Confident()).calibrate(X, y).accept(X)
    assert accepted[200:].all() and accepted[:200].sum() < 10


def test_classes_need_no_order():
    model, X = Confident(), np.linspace(0.6, 1, 100)[:, None]
    model.classes_ = np.array(list(enum.Enum("Colour", "red blue")))
    assert quietly(SelectiveClassifier(model), X, model.classes_[[1] + [0] * 99]).certified_


def test_every_listed_shift_must_pass():
    X, y = np.full((200, 1), 0.9), np.zeros(200, dtype=int)
    assert SelectiveClassifier(Confident()).calibrate(X, y, [lambda X, rng: X]).certified_
    assert not quietly(SelectiveClassifier(Confident()), X, y, [lambda X, rng: 1 - X]).certified_


def test_risk_holds_under_the_certified_noise_and_survives_pickling():
    split = rrl.datasets.load_split("synthetic", 0)
    model = rrl.ReliableClassifier().fit(split.X_train, split.y_train)
    rng, risks, spread = np.random.default_rng(1), [], np.sqrt(split.X_test.var(axis=0).mean())
    for _ in range(4):
        old, new = np.split(rng.permutation(3000), 2)
        gate = SelectiveClassifier(model, random_state=rng)
        gate.calibrate(split.X_test[old], split.y_test[old], shifts=(0, 1, 2))
        noisy = rrl.shifts.gaussian_noise(split.X_test[new], 2 * spread, rng)
        accepted = gate.accept(noisy)
        assert gate.accept(split.X_test[new]).mean() > 0.9 and accepted.mean() > 0.1
        risks.append(1 - model.score(noisy, split.y_test[new], labeled=accepted))
    assert np.mean(risks) < 0.05
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(gate)).accept(noisy), accepted)


def test_a_rare_class_needs_per_class():
    rng = np.random.default_rng(0)
    y = (rng.random(150_000) < 0.01).astype(int)
    X, y = np.split(rng.normal(size=(150_000, 1)) + 3 * y[:, None], 3), np.split(y, 3)
    model = LogisticRegression().fit(X[0], y[0])
    with pytest.warns(UserWarning, match="per_class=True"):
        overall = SelectiveClassifier(model).calibrate(X[1], y[1])
    per_class = SelectiveClassifier(model, per_class=True).calibrate(X[1], y[1])
    rare = rng.normal(3, 1, (20_000, 1))
    assert model.predict(rare[overall.accept(rare)]).mean() < 0.7
    assert model.predict(rare[per_class.accept(rare)]).mean() > 0.94


def test_a_model_that_does_not_predict_its_top_class_gets_a_warning():
    X, y = np.linspace(-1, 1, 400)[:, None], np.repeat([0, 1], 200)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.99).fit(X, y)
    with pytest.warns(UserWarning, match="predict gives another"):
        SelectiveClassifier(model).calibrate(X, y)


def test_a_shift_that_returns_an_array_keeps_the_column_names():
    X, y = pd.DataFrame({"a": np.linspace(-1, 1, 400)}), np.repeat([0, 1], 200)
    columns = make_column_transformer(("passthrough", ["a"]))
    gate = SelectiveClassifier(make_pipeline(columns, LogisticRegression()).fit(X, y))
    assert gate.calibrate(X, y, [lambda X, rng: rrl.shifts.subsample(X, 0.1, rng)]).certified_


def test_noise_leaves_a_dataframes_text_alone():
    y = np.arange(400) % 2
    X = pd.DataFrame({"size": 10.0 * y, "kind": np.take(["a", "b"], y)}, index=np.arange(400)[::-1])
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model, before = make_pipeline(columns, LogisticRegression()).fit(X, y), X.copy()
    assert SelectiveClassifier(model).calibrate(X, y, shifts=[0.2]).accept(X).all()
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize(
    ("options", "shifts", "error", "message"),
    [
        ({"risk": 5}, (), ValueError, "risk must lie"),
        ({"confidence_level": 1}, (), ValueError, "confidence_level"),
        ({}, 2, TypeError, "list of numbers"),
        ({}, [-1], ValueError, "not negative"),
        ({}, [lambda X, rng: X[:1]], ValueError, "changed the number of rows"),
    ],
)
def test_bad_input_names_its_cause(options, shifts, error, message):
    with pytest.raises(error, match=message):
        SelectiveClassifier(Confident(), **options).calibrate(np.ones((50, 1)), [0] * 50, shifts)
