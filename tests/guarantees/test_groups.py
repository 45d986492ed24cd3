import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from rrl import PredictionSets, SelectiveClassifier


def draw(n, seed):
    rng = np.random.default_rng(seed)
    y, site = rng.integers(3, size=n), rng.choice(["quiet", "noisy"], n, p=[0.8, 0.2])
    noise = np.where(site == "noisy", 1.8, 1)[:, None] * rng.normal(size=(n, 3))
    return 3 * np.eye(3)[y] + noise, y, site


MODEL = LogisticRegression().fit(*draw(1000, 0)[:2])
(X, y, SITE), (NEW, TRUTH, NEW_SITE) = draw(9000, 1), draw(20_000, 2)
NOISY = NEW_SITE == "noisy"


@pytest.mark.parametrize("per_class", [False, True])
def test_sets_for_groups_equal_sets_for_each_group_alone(per_class):
    sets = PredictionSets(MODEL, per_class=per_class).calibrate(X, y, groups=SITE)
    found = sets.predict_sets(NEW, groups=NEW_SITE)
    assert sets.groups_.tolist() == ["noisy", "quiet"]
    for name, threshold in zip(sets.groups_, sets.threshold_, strict=True):
        alone = PredictionSets(MODEL, per_class=per_class).calibrate(X, y, labeled=name == SITE)
        np.testing.assert_array_equal(threshold, alone.threshold_, strict=True)
        assert (found == alone.predict_sets(NEW))[name == NEW_SITE].all()
    pooled = PredictionSets(MODEL, per_class=per_class).calibrate(X, y).predict_sets(NEW)
    assert pooled[NOISY, TRUTH[NOISY]].mean() < 0.8 and found[NOISY, TRUTH[NOISY]].mean() > 0.87


@pytest.mark.parametrize(("per_class", "shifts"), [(False, []), (True, []), (False, [0.1])])
def test_a_gate_for_groups_holds_its_risk_in_the_noisy_one(per_class, shifts):
    gate, wrong = SelectiveClassifier(MODEL, 0.1, per_class=per_class), MODEL.predict(NEW) != TRUTH
    assert wrong[gate.calibrate(X, y, shifts).accept(NEW) & NOISY].mean() > 0.15
    accepted = gate.calibrate(X, y, shifts, groups=SITE).accept(NEW, groups=NEW_SITE)
    assert wrong[accepted & NOISY].mean() < 0.1 and accepted[NOISY].mean() > 0.3
    assert accepted[~NOISY].mean() > 0.98
    assert gate.threshold_.shape == ((2, 3) if per_class else (2,))
    answers = gate.answer(NEW, groups=NEW_SITE)
    assert answers.tolist() == np.where(accepted, MODEL.predict(NEW), None).tolist()


@pytest.mark.filterwarnings("ignore:Nothing is certified", "ignore:The risk holds overall")
def test_the_certificates_of_many_groups_hold_at_once(monkeypatch):
    monkeypatch.setattr("rrl.SelectiveClassifier._lowest_risk", lambda *_: None)  # a slow hint
    rng, rows, failures = np.random.default_rng(0), np.tile([9.0, 0, 0], (500, 1)), 0
    for _ in range(30):
        labels = (rng.random(500) < 0.1001).astype(int)
        gate = SelectiveClassifier(MODEL, 0.1).calibrate(rows, labels, groups=np.arange(500) % 10)
        failures += gate.certified_
    assert failures <= stats.binom.ppf(0.99, 30, 0.1)


def test_a_small_or_unseen_group_gets_the_cautious_answer_and_a_warning():
    site, asked = np.where(np.arange(9000) < 5, "tiny", "big"), ["tiny", "new", "big"]
    rows = np.tile([9.0, 0, 0], (3, 1))
    with pytest.warns(UserWarning, match=r"needs 9 rows.*\['tiny'\]"):
        sets = PredictionSets(MODEL).calibrate(X, y, groups=site)
    with pytest.warns(UserWarning, match=r"\['tiny'\].*45 accepted rows"):
        gate = SelectiveClassifier(MODEL).calibrate(X, y, groups=site)
    with pytest.warns(UserWarning, match=r"\['new'\] had no calibration rows") as caught:
        assert sets.predict_sets(rows, groups=asked).sum(axis=1).tolist() == [3, 3, 1]
        assert gate.accept(rows, groups=asked).tolist() == [False, False, True]
    assert len(caught) == 2 and gate.certified_


def test_groups_are_matched_by_value_and_rows_without_one_form_a_group():
    numbers = pd.Series(np.where(SITE == "noisy", np.nan, 7), index=np.arange(9000)[::-1])
    sets = PredictionSets(MODEL).calibrate(X, y, groups=numbers, labeled=np.arange(9000) > 9)
    assert sets.groups_.tolist() == [None, 7] and sets.threshold_[0] < sets.threshold_[1]
    spellings = numbers.astype("Int64"), numbers.astype("category"), numbers.to_frame()
    for groups in spellings:
        assert (sets.predict_sets(X, groups=groups) == sets.predict_sets(X, groups=numbers)).all()


@pytest.mark.parametrize(
    ("guarantee", "method"), [(PredictionSets, "predict_sets"), (SelectiveClassifier, "accept")]
)
def test_groups_must_be_given_both_times_or_neither(guarantee, method):
    with pytest.raises(ValueError, match="pass groups= too"):
        getattr(guarantee(MODEL, 0.5).calibrate(X, y, groups=y * 0), method)(X)
    with pytest.raises(ValueError, match="had no groups"):
        getattr(guarantee(MODEL, 0.5).calibrate(X, y), method)(X, groups=SITE)
    with pytest.raises(ValueError, match="9000 rows, but groups has shape"):
        guarantee(MODEL).calibrate(X, y, groups=SITE[1:])
