"""Gates and sets work on saved probabilities, and a pilot adds power but never risk."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

import rrl
from rrl._guarantees.fixed_sequence import Evidence, Outcomes, start_sizes

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is certified", "ignore:The risk holds")


def answers(rng, n):
    """Probabilities that err on 11% of rows, and on 7% of the surest."""
    doubt = rng.random(n)
    return np.c_[1 - doubt / 2, doubt / 2], (rng.random(n) < 0.07 + 0.3 * doubt**6).astype(int)


def test_probabilities_in_place_of_a_model_give_the_same_answers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.where(X[:, 0] + 0.4 * rng.normal(size=600) > 0, "up", "down")
    model = LogisticRegression().fit(X, y)
    saved = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    for wrap, ask in ((rrl.SelectiveClassifier, "answer"), (rrl.PredictionSets, "predict_sets")):
        expected = getattr(wrap(model).calibrate(X, y), ask)(X)
        for later in (saved.iloc[:, ::-1], saved.to_numpy()):
            assert (getattr(wrap(None).calibrate(saved, y), ask)(later) == expected).all()


def test_a_pilot_accepts_more_when_the_error_is_just_over_the_risk(monkeypatch):
    monkeypatch.setattr("rrl.SelectiveClassifier._lowest_risk", lambda *_: None)
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(25):
        proba, y = answers(rng, 500)
        gate = rrl.SelectiveClassifier(None, 0.1)
        pilots = (None, answers(rng, 1500))
        shares.append([gate.calibrate(proba, y, pilot=p).accept(proba).mean() for p in pilots])
    alone, placed = np.mean(shares, axis=0)
    assert placed > 1.3 * alone


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_the_certificate_holds_wherever_the_pilot_starts(share, monkeypatch):
    pilot = (np.linspace(0, 1, 1000) > share) | (np.arange(1000) % 14 == 0)
    sizes = start_sizes(400, 0.1, 0.1, pilot)
    assert 100 * share < sizes.item() <= 1.1 * 400 * share
    monkeypatch.setattr("rrl._guarantees.fixed_sequence.start_sizes", lambda *_: sizes)
    rng = np.random.default_rng(0)
    failures = 0
    for seed in range(400):
        scores = rng.random(400)
        rows = Outcomes(scores, np.where(rng.random(400) < 0.1001, scores, -np.inf), scores)
        failures += Evidence([rows], [np.arange(400)], False, seed, pilot).cut(0.1, 0.1) < np.inf
    assert 0 < failures <= stats.binom.ppf(0.99, 400, 0.1)


@pytest.mark.parametrize("per_class", [False, True])
def test_a_pilot_goes_with_shifts_and_needs_a_label_for_each_row(per_class):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(2, 800))
    sure = 1 / (1 + np.exp(2 - 4 * y + 2 * rng.normal(size=y.shape)))
    proba = np.stack([1 - sure, sure], axis=-1)
    gate = rrl.SelectiveClassifier(None, 0.1, per_class=per_class)
    with pytest.raises(ValueError, match="pilot's y"):
        gate.calibrate(proba[0], y[0], pilot=(proba[1], y[1, 1:]))
    gate.calibrate(proba[0], y[0], [lambda X, rng: X], pilot=(proba[1], y[1]))
    assert gate.accept(proba[1]).mean() > 0.5
