"""The monitor says what has come to harm, and a later batch or label replaces an earlier one."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import rrl

pytestmark = pytest.mark.filterwarnings("error")


def both(chance):
    return np.c_[1 - chance, chance]


def rare(rng, n):
    """Calibrated probabilities of a class that 4% of the rows have."""
    chance = special.expit(-4.6 + 1.9 * rng.normal(size=n))
    return both(chance), (rng.random(n) < chance).astype(int)


def sure(rng, n, error=None, least=0.72):
    """Answers of class 0, which are calibrated unless their `error` is given."""
    doubt = rng.uniform(0, 1 - least, n)
    return both(doubt), (rng.random(n) < (doubt if error is None else error)).astype(int)


def start(rows, risk=0.1, **options):
    return rrl.Monitor(None, risk, **options).calibrate(None, rows[1], answers=rows[0])


def labelled(monitor, rows, told=None):
    day = monitor.score(None, answers=rows[0])
    chosen = slice(None) if told is None else told(day)
    monitor.reveal(day.ids[chosen], rows[1][chosen])
    return day


def kinds(causes):
    return {cause.kind for cause in causes}


@pytest.mark.parametrize("catch", [None, 1])
def test_scores_that_become_random_are_worse_within_four_days(catch):
    rng = np.random.default_rng(0)
    monitor = start(rare(rng, 3000), 0.2 if catch else 0.1, catch=catch)
    assert {labelled(monitor, rare(rng, 1000)).status for _ in range(6)} == {"ok"}
    for _ in range(4):
        day = labelled(monitor, (rare(rng, 1000)[0], rare(rng, 1000)[1]))
    assert day.status == "worse" and "ranking" in kinds(day.causes) and "AUROC" in day.note


def test_a_fall_in_accuracy_among_refused_rows_is_named():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000))
    proba, y = sure(rng, 500)
    day = monitor.score(None, answers=proba)
    monitor.reveal(day.ids, y | ~day.accept)
    [cause] = monitor.verdict().causes
    assert cause[:2] == ("accuracy", pytest.approx(np.mean(day.accept & (y == 0))))
    assert day.status == "ok" and monitor.verdict().status == "worse"
    assert "accuracy has fallen" in monitor.score(None, answers=proba).note


@pytest.mark.parametrize("told", [lambda day: day.accept, lambda day: ~day.accept])
def test_labels_for_only_one_kind_of_row_are_no_fall(told):
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000, least=0.5))
    assert {labelled(monitor, sure(rng, 600, least=0.5), told).status for _ in range(5)} == {"ok"}


def test_a_fall_in_the_share_accepted_is_named_without_labels():
    rng = np.random.default_rng(0)
    doubt = np.r_[rng.uniform(0, 0.15, 60), rng.uniform(0.22, 0.28, 340)]
    day = start(sure(rng, 2000)).score(None, answers=both(doubt))
    assert day.status == "worse" and "share accepted has fallen" in day.note


def test_a_lasting_fall_in_the_share_accepted_is_worse():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000, 0.09))
    for _ in range(10):
        day = labelled(monitor, sure(rng, 300, 0.16))
    assert day.status == "worse" and "accepted" in kinds(day.causes)


def test_easy_batches_of_long_ago_do_not_pay_for_a_hard_one():
    thresholds = []
    for confidence in (0.999, 0.6):
        rng = np.random.default_rng(0)
        monitor = start(sure(rng, 2000))
        monitor.score(None, answers=both(np.full(2000, confidence)))
        for _ in range(9):
            monitor.score(None, answers=sure(rng, 100)[0])
        days = [labelled(monitor, sure(rng, 200)) for _ in range(2)]
        thresholds.append(days[-1].threshold)
    assert 0.5 < thresholds[0] == thresholds[1] < 1


def test_twice_as_many_flags_are_worse():
    rng = np.random.default_rng(0)
    proba = rare(rng, 1000)[0]
    day = start(rare(rng, 3000), 0.2, catch=1).score(None, answers=both(proba[:, 1] ** 0.6))
    assert day.status == "worse" and kinds(day.causes) == {"flagged"}


def test_three_labels_a_day_prove_the_harm():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000, 0.05))
    for _ in range(30):
        day = labelled(monitor, sure(rng, 50, 0.3), lambda day: slice(3))
    assert day.status == "worse" and kinds(day.causes) & {"error", "accuracy"}


def test_an_earlier_day_answers_for_its_own_labels():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000))
    days = [monitor.score(None, answers=sure(rng, 200)[0]) for _ in range(3)]
    monitor.reveal(days[0].ids, sure(rng, 200, 0.89)[1])
    assert monitor.history.status.tolist() == ["ok"] * 3
    assert [monitor.verdict(batch).status for batch in range(3)] == ["worse", "ok", "worse"]


def test_labels_for_forgotten_rows_withdraw_the_promise():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 2000), max_waiting=1000)
    days = [labelled(monitor, sure(rng, 200, 0), lambda day: slice(140)) for _ in range(7)]
    assert "0.0% were wrong" in monitor.promise
    with pytest.warns(UserWarning, match="forgotten"):
        monitor.reveal(days[0].ids[140:], np.ones(60))
    assert "withdrawn" in monitor.promise and monitor.verdict().status == "worse"


def test_errors_count_eleven_days_late_at_20_000_rows_a_day():
    rng = np.random.default_rng(0)
    monitor = start(sure(rng, 500, 0))
    days = [monitor.score(None, answers=np.tile([0.9, 0.1], (20_000, 1))) for _ in range(12)]
    assert monitor.reveal(days[0].ids[:6000], np.ones(6000)).counted == 6000


def test_a_weekly_cycle_is_no_worse_than_no_gate():
    rng = np.random.default_rng(3)
    monitor = start(sure(rng, 2000, 0.05))
    week = [sure(rng, 200, 0.35 if (t + 3) % 7 > 4 else 0.05) for t in range(49)]
    days = []
    for t, (proba, _) in enumerate(week):
        days.append(monitor.score(None, answers=proba))
        if t:
            monitor.reveal(days[t - 1].ids, week[t - 1][1])
    wrong = np.concatenate([y for _, y in week])
    accept = np.concatenate([day.accept for day in days])
    assert wrong[accept].mean() < 0.115 < wrong.mean() and accept.mean() > 0.5


def test_a_corrected_label_replaces_the_first():
    rng = np.random.default_rng(0)
    calibration, (proba, y) = sure(rng, 500), sure(rng, 200)
    corrected, direct = start(calibration), start(calibration)
    labelled(corrected, (proba, 1 - y))
    labelled(direct, (proba, y))
    assert corrected.reveal(range(200), y).corrected == list(range(200))
    with pytest.warns(UserWarning, match="pending"):
        assert corrected.reveal([0], ["pending"]).counted == 0
    for monitor in (corrected, direct):
        monitor.score(None, answers=proba)
    pd.testing.assert_frame_equal(corrected.history, direct.history)


def table(rng, n):
    X = pd.DataFrame(10 + rng.normal(size=(n, 4)), columns=["a", "b", "c", "idle"])
    X[["b", "c"]] += X[["a", "a"]].to_numpy()
    return X, (X.a + 0.3 * rng.normal(size=n) > 10).to_numpy(int)


@pytest.fixture(scope="module")
def calibrated():
    rng = np.random.default_rng(0)
    model = LogisticRegression(max_iter=500).fit(*table(rng, 3000))
    model.intercept_ += 10 * model.coef_[0, 3]
    model.coef_[0, 3] = 1e-6
    return rrl.Monitor(model).calibrate(*table(rng, 1000))


@pytest.fixture
def monitor(calibrated):
    return deepcopy(calibrated)


def test_a_day_that_comes_again_replaces_that_day(monitor):
    rng = np.random.default_rng(1)
    X, y = table(rng, 300)
    monitor.score(X[:200].assign(a=100 * X.a), ids=range(200))
    monitor.reveal(range(200), y[:200])
    monitor.score(table(rng, 100)[0], ids=range(1000, 1100))
    for rows in (X[:200], X[::-1]):  # mended, and then complete in another order
        assert monitor.score(rows, ids=rows.index).batch == 0
    history = monitor.history
    assert history.n_rows.tolist() == [300, 100] and history.n_labeled.tolist() == [200, 0]
    assert history.status[0] == "ok" and history.n_right[0] == np.sum(
        monitor.model.predict(X[:200]) == y[:200]
    )
    with pytest.raises(ValueError, match="repeated from an earlier batch"):
        monitor.score(table(rng, 300)[0], ids=range(300))  # other rows, numbered anew
    assert monitor.score(X[:50], replaces=1).batch == 1 and monitor.history.n_rows[1] == 50


def test_a_mended_day_replaces_one_whose_fault_was_too_small_to_name(monitor):
    X = table(np.random.default_rng(1), 200)[0]
    assert not monitor.score(X.assign(a=X.a.round(1)), ids=X.index).faults
    assert monitor.score(X, ids=X.index).batch == 0


def test_the_labels_of_a_broken_day_are_not_held_against_the_next(monitor):
    X, y = table(np.random.default_rng(1), 200)
    monitor.reveal(monitor.score(X.assign(a=3 * X.a)).ids, y)
    assert "accuracy" in kinds(monitor.verdict().causes) and monitor.score(X).status == "ok"


def test_a_small_day_does_not_end_a_fault(monitor):
    rng = np.random.default_rng(1)
    for n in (200, 10, 200):
        X = table(rng, n)[0]
        day = monitor.score(X.assign(a=100 * X.a))
        assert day.status == "broken" and [fault.column for fault in day.faults] == ["a"]
    assert monitor.score(X).status == "ok"


@pytest.mark.parametrize("change", [lambda x: 100 * x, lambda x: np.nan])
def test_labels_clear_a_change_in_a_column_that_the_label_ignores(monitor, change):
    rng = np.random.default_rng(1)
    for _ in range(6):
        X, y = table(rng, 200)
        day = monitor.score(X.assign(idle=change(X.idle)))
        monitor.reveal(day.ids, y)
    assert monitor.history.status.tolist() == ["broken"] * 3 + ["moved"] * 3
    assert day.accept.mean() > 0.8 and "`idle`" in day.note
    assert monitor.score(X).status == "ok"  # and it is not blamed once it is mended


def test_labels_clear_no_fault_that_does_harm(monitor):
    rng = np.random.default_rng(1)
    for _ in range(16):
        X, y = table(rng, 100)
        monitor.reveal(monitor.score(X.assign(a=3 * X.a)).ids, y)
    assert set(monitor.history.status) == {"broken"}


def test_saved_answers_on_wrong_values_are_not_trusted(monitor):
    X, y = table(np.random.default_rng(1), 600)
    ask = monitor.model.predict_proba
    bare = rrl.Monitor(None).calibrate(X, y, answers=ask(X))
    broken = X.assign(a=3 * X.a)
    assert not bare.score(broken, answers=ask(broken)).accept.any()
    day = bare.score(broken, answers=ask)
    assert day.accept.any() and np.mean((day.prediction != y)[day.accept]) < 0.15


def test_intervals_follow_a_level_that_has_moved():
    rng = np.random.default_rng(0)
    monitor = start((np.zeros(500), rng.normal(size=500)))
    for _ in range(15):
        day = labelled(monitor, (np.zeros(200), rng.normal(1.5, 1, 200)))
    assert day.interval[0].mean() == pytest.approx(1.5, abs=0.3) and np.ptp(day.interval) < 4.5


@pytest.mark.parametrize("per_class", [False, True])
def test_a_certified_threshold_holds_until_labels_come(per_class, tmp_path):
    rng = np.random.default_rng(0)
    chance = rng.beta(0.3, 0.3, 3000)
    proba, y = both(chance), (rng.random(3000) < chance).astype(int)
    gate = rrl.SelectiveClassifier(None, 0.05, per_class=per_class).calibrate(proba, y)
    fresh = rrl.Monitor(None, 0.05).calibrate(None, y, answers=proba, threshold=gate)
    rrl.save(fresh, tmp_path / "monitor.rrl")
    monitor = rrl.load(tmp_path / "monitor.rrl")
    first, second = (labelled(monitor, (proba, y)) for _ in range(2))
    assert (first.accept == gate.accept(proba)).all() and first.certified and not second.certified


def test_the_threshold_to_catch_a_class_is_certified():
    rng = np.random.default_rng(0)
    y = np.ones(60, int)
    chances = rng.random(60)
    n_missed = np.sum(chances < start((both(chances), y), 0.2, catch=1).threshold_)
    assert stats.binom.cdf(n_missed, 60, 0.2) <= 0.1 < stats.binom.cdf(n_missed + 1, 60, 0.2)
    with pytest.warns(UserWarning, match="too few rows"):
        few = start((both(rng.random(10)), y[:10]), 0.2, catch=1)
    assert few.score(None, answers=both(rng.random(9))).flag.all() and not few.certified_
    with pytest.raises(ValueError, match="none of the model's classes"):
        start(rare(rng, 100), catch="fraud")


@pytest.mark.parametrize("passed", [0.2, "misses"])
def test_the_misses_are_held_when_the_class_hides(passed):
    rng = np.random.default_rng(0)
    monitor = start(rare(rng, 5000), 0.2, catch=1)
    missed = []
    for _ in range(25):
        proba, y = rare(rng, 2000)
        proba = both(proba[:, 1] / (1 + 2 * y))
        day = monitor.score(None, answers=proba)
        told = day.flag | (y == 1 if passed == "misses" else rng.random(2000) < passed)
        monitor.reveal(day.ids[told], y[told])
        missed += day.accept[y == 1].tolist()
    assert 0.15 < np.mean(missed) < 0.25
    assert monitor.history.auc.iloc[-1] == pytest.approx(roc_auc_score(y[told], proba[told, 1]))


def test_labels_for_flagged_rows_alone_promise_nothing_and_move_nothing():
    rng = np.random.default_rng(0)
    monitor = start(rare(rng, 3000), 0.2, catch=1)
    for _ in range(4):
        day = labelled(monitor, rare(rng, 1000), lambda day: day.flag)
    assert day.threshold == monitor.threshold_ and "promises nothing" in day.note
    assert monitor.history.recall.isna().all() and monitor.history.precision.notna().all()
