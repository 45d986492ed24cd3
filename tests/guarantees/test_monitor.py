"""The monitor keeps its promise under any drift, counts each label once, and seldom alarms."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import rrl


class Confident:
    """Always answers class 0. Its input is the confidence, so it has no columns to check."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return np.column_stack([X, 1 - X])


class Zero:
    def predict(self, X):
        return np.zeros(len(X))


def confident_rows(rng, n):
    confidence = rng.uniform(0.5, 1, n)
    return confidence, (rng.random(n) > confidence).astype(int)


def gate(**options):
    rows = confident_rows(np.random.default_rng(0), 1000)
    return rrl.Monitor(Confident(), **options).calibrate(*rows)


def sensors(rng, n, drift=0.0):
    """Five readings of one quantity, which decides the class."""
    signal = rng.normal(drift, 1, (n, 1))
    X = pd.DataFrame(10 + signal + 0.4 * rng.normal(size=(n, 5)), columns=list("abcde"))
    return X, np.where(signal[:, 0] + 0.3 * rng.normal(size=n) > 0, "high", "low")


@pytest.fixture(scope="module")
def ours():
    return rrl.ReliableClassifier().fit(*sensors(np.random.default_rng(0), 400))


@pytest.fixture(scope="module")
def plain():
    return LogisticRegression().fit(*sensors(np.random.default_rng(0), 400))


@cache
def calibrated(model):
    return rrl.Monitor(model).calibrate(*sensors(np.random.default_rng(1), 600))


def watching(model):
    return deepcopy(calibrated(model), {id(model): model})


@pytest.mark.parametrize(("regress", "delay", "share"), [(False, 3, 0.3), (True, 0, 1)])
def test_the_bound_holds_against_an_adversary_who_sees_the_answers(regress, delay, share):
    rng, n = np.random.default_rng(delay), 40
    monitor = gate()
    if regress:
        monitor = rrl.Monitor(Zero()).calibrate(np.zeros(99), rng.normal(size=99))
    waiting, excess = [], 0.0
    for t in range(1, 31):
        day = monitor.score(rng.uniform(0.5, 1, n))
        if regress:
            wrong = np.isfinite(day.interval[:, 1])
            y, accepted = np.where(wrong, 1.01 * day.interval[:, 1], 0), np.ones(n, bool)
        else:
            y = wrong = accepted = day.accept  # and every refused row is right
        told = rng.random(n) < share
        waiting.append((day.ids[told], y[told].astype(float)))
        excess += np.sum((wrong - 0.1)[accepted & told])
        if len(waiting) > delay:
            monitor.reveal(*waiting.pop(0))
        assert excess <= 10 + n * np.sqrt(t) / 2 + 0.9 * (delay + 1) * n
    assert "worse" in set(monitor.history.status)


@pytest.mark.parametrize(("share", "delay"), [(0.2, 1), (1, 3)])
def test_the_error_returns_to_the_risk_when_the_model_grows_overconfident(share, delay):
    rng, monitor, days = np.random.default_rng(1), gate(), []
    for t in range(50):
        confidence = rng.uniform(0.5, 1, 300)
        y = (rng.random(300) < 1.8 * (1 - confidence)).astype(int)
        days.append((monitor.score(confidence), y))
        if t >= delay:
            day, y = days[t - delay]
            monitor.reveal(day.ids[: int(300 * share)], y[: int(300 * share)])
    errors = np.concatenate([y[day.accept] for day, y in days])
    assert 0.07 < errors.mean() < 0.125 and len(errors) > 0.1 * 50 * 300
    assert np.mean([d.accuracy.low <= 1 - y.mean() <= d.accuracy.high for d, y in days[10:]]) > 0.85
    assert days[-1][0].status == "worse"


@pytest.mark.parametrize("only_accepted", [False, True])
def test_the_gate_opens_again_after_a_ruined_stretch(only_accepted):
    rng, monitor = np.random.default_rng(2), gate()
    for t in range(40):
        confidence, y = confident_rows(rng, 200)
        day = monitor.score(confidence)
        told = day.accept | (not only_accepted)
        monitor.reveal(day.ids[told], (np.ones(200, int) if 5 <= t < 10 else y)[told])
    history = monitor.history
    assert history.accepted_share[6:11].min() == 0 and history.accepted_share[-10:].min() > 0.1
    assert history.status.iloc[-1] == "ok" and not monitor.warning
    assert "far over the risk" in history.note[6] or "past the limit" in history.note[6]


def test_intervals_follow_a_growing_noise():
    rng = np.random.default_rng(0)
    monitor = rrl.Monitor(Zero()).calibrate(np.zeros(300), rng.normal(size=300))
    for t in range(40):
        day = monitor.score(np.zeros(100))
        assert day.accept is None and (np.sign(day.interval) == [-1, 1]).all()
        monitor.reveal(day.ids, rng.normal(0, 1 + t / 10, 100))
    assert monitor.history.running_error.iloc[-1] == pytest.approx(0.1, abs=0.02)
    assert np.isfinite(monitor.history.width).all() and day.status == "worse"


def test_90_percent_intervals_need_nine_rows():
    X = np.arange(9.0)[:, None]
    y = np.sin(X[:, 0])
    model = LinearRegression().fit(X, y)
    assert np.isfinite(rrl.Monitor(model).calibrate(X, y).score(X).interval).all()
    with pytest.warns(UserWarning, match="needs 9 rows"):
        monitor = rrl.Monitor(model).calibrate(X[:8], y[:8])
    assert np.isinf(monitor.score(X).interval).all()


def test_a_target_that_is_mostly_zero_is_covered():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=2000) * (rng.random(2000) < 0.2)
    interval = rrl.Monitor(Zero()).calibrate(y[:1000], y[:1000]).score(y[1000:]).interval
    assert np.mean(y[1000:] <= interval[:, 1]) == pytest.approx(0.9, abs=0.03)


def test_without_labels_on_accepted_rows_it_says_that_it_promises_nothing():
    monitor, (confidence, y) = gate(), confident_rows(np.random.default_rng(1), 200)
    day = monitor.score(confidence)
    assert "promises nothing" in day.note and 0.2 < day.accept.mean() < 0.6
    monitor.reveal(day.ids[~day.accept], y[~day.accept])
    assert "promises nothing" in monitor.score(confidence).note
    monitor.reveal(day.ids, y)
    assert "promises nothing" not in monitor.score(confidence).note + monitor.promise


def test_labels_count_the_same_in_any_order_and_in_any_parts():
    rng = np.random.default_rng(1)
    (confidence, y), whole, parts = confident_rows(rng, 300), gate(), gate()
    for monitor in (whole, parts):
        monitor.score(confidence[:100]), monitor.score(confidence[100:])
    whole.reveal(np.arange(300), y)
    for rows in np.array_split(rng.permutation(300), 4):
        parts.reveal(rows.astype(str), y[rows].astype(float))
    assert whole.score(confidence).threshold == parts.score(confidence).threshold
    pd.testing.assert_frame_equal(whole.history, parts.history)
    assert whole.history.accuracy[0] == pytest.approx(1 - y[:100].mean())


def test_unknown_ids_and_conflicting_labels_are_named_and_no_row_counts_twice():
    monitor = gate()
    monitor.score(np.full(5, 0.99), ids=list("abcde"))
    assert monitor.reveal(["a", "a", "b", "d", "e"], [0, 0, 1, "", None])[:2] == (2, 1)
    with pytest.warns(UserWarning) as caught:
        found = monitor.reveal(["a", "b", "c", "c", "d", "zz"], [0, 0, 0, 1, "what", 0])
    assert found == (2, 1, ["zz"], ["c"], ["what"], ["b"])
    messages = " ".join(str(warning.message) for warning in caught)
    assert "['zz']" in messages and "['c']" in messages and "['what']" in messages
    assert monitor.history.loc[0, ["n_labeled", "n_checked", "n_errors"]].tolist() == [3, 3, 1]
    assert monitor.reveal(["c"], [1]).counted == 1 and monitor.reveal([], []).counted == 0


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["x", "x"], r"\['x'\] are repeated from this batch"),
        (["x", 7.0], r"\[7.0\] are repeated from an earlier batch"),
        (["x", None], "row 1 has none"),
        (["x"], "has 2 rows, but ids has shape"),
    ],
)
def test_bad_ids_are_refused_and_change_nothing(ids, message):
    monitor = gate()
    monitor.score(np.full(2, 0.9), ids=[7, 8])
    with pytest.raises(ValueError, match=message):
        monitor.score(np.full(2, 0.9), ids=ids)
    assert monitor.score(np.full(2, 0.9), ids=["x", "y"]).batch == 1


def test_bad_use_names_its_cause(plain):
    X, y = sensors(np.random.default_rng(0), 50)
    with pytest.raises(RuntimeError, match="calibrate"):
        rrl.Monitor(plain).score(X)
    with pytest.raises(NotFittedError):
        rrl.Monitor(LogisticRegression()).calibrate(X, y)
    with pytest.raises(ValueError, match="risk must lie"):
        rrl.Monitor(plain, 10).calibrate(X, y)
    with pytest.raises(ValueError, match="no rows"):
        watching(plain).score(X[:0])
    with pytest.raises(ValueError, match="lacks columns"):
        watching(plain).score(X.add_prefix("new "))
    with pytest.warns(UserWarning, match="never scored"):
        watching(plain).reveal([0], ["low"])


@pytest.mark.parametrize("wrap", [rrl.Monitor, rrl.PredictionSets, rrl.SelectiveClassifier])
def test_labels_with_the_same_index_in_another_order_are_refused(wrap, plain):
    X, y = sensors(np.random.default_rng(0), 200)
    with pytest.raises(ValueError, match="another order"):
        wrap(plain).calibrate(X, pd.Series(y)[::-1])


@pytest.mark.parametrize("limit", [{"max_delay": 3}, {"max_waiting": 200}])
def test_memory_stays_bounded_and_a_label_that_is_too_late_is_named(limit):
    monitor, sizes = gate(**limit), []
    for _ in range(12):
        monitor.score(np.linspace(0.5, 1, 50))
        sizes.append(len(pickle.dumps(monitor)))
    assert sizes[-1] - sizes[-5] < (sizes[2] - sizes[1])  # four records weigh less than one batch
    with pytest.warns(UserWarning, match="forgotten"):
        assert monitor.reveal([399, 400], [0, 0])[:3] == (1, 0, [399])


def test_a_saved_monitor_resumes_with_the_same_results(ours, tmp_path):
    rng, monitor = np.random.default_rng(2), watching(ours)
    batches = [sensors(rng, 80, t / 10) for t in range(4)]
    rrl.save(monitor, tmp_path / "new.rrl")
    monitors = [monitor, rrl.load(tmp_path / "new.rrl")]
    for t, (X, _) in enumerate(batches):
        if t == 2:
            rrl.save(monitor, tmp_path / "old.rrl")
            monitors += [rrl.load(tmp_path / "old.rrl"), pickle.loads(pickle.dumps(monitor))]
        for each in monitors:
            each.score(X.assign(b=np.nan) if t == 1 else X)
            if t:
                each.reveal(np.arange(80) + 80 * (t - 1), batches[t - 1][1])
    for each in monitors:
        pd.testing.assert_frame_equal(each.history, monitor.history)


def test_an_unchanging_source_raises_no_alarm(plain):
    rng, monitor = np.random.default_rng(2), watching(plain)
    for _ in range(100):
        X, y = sensors(rng, 100)
        monitor.reveal(monitor.score(X).ids, y)
    status = monitor.history.status
    assert status.isin(["worse", "broken"]).sum() <= 1 and (status == "ok").sum() >= 94
    assert monitor.history.running_error.iloc[-1] < 0.11


@pytest.mark.parametrize(
    ("model", "kind", "damage"),
    [("plain", "rescaled", lambda x: 2.54 * x), ("ours", "stuck", lambda x: 10.5)],
)
def test_a_fault_amid_drift_is_named_for_as_long_as_it_lasts(model, kind, damage, request):
    rng, monitor = np.random.default_rng(3), watching(request.getfixturevalue(model))
    for t in range(18):
        X, y = sensors(rng, 150, t / 25)
        broken = 3 <= t < 15
        day = monitor.score(X.assign(c=damage(X.c)) if broken else X)
        assert [(fault.column, fault.kind) for fault in day.faults] == [("c", kind)] * broken
        assert (day.status == "broken") == broken == ("`c`" in day.note)
        assert np.sum((day.prediction != y)[day.accept]) < 0.2 * 150
        assert day.accuracy.low <= np.mean(day.prediction == y) + 0.03
        monitor.reveal(day.ids, y)
    assert day.status == "moved" and day.accept.mean() > 0.5


def test_a_missing_column_never_becomes_normal(ours):
    rng, monitor = np.random.default_rng(3), watching(ours)
    for _ in range(12):
        day = monitor.score(sensors(rng, 150)[0].assign(c=np.nan))
        assert [fault[:2] for fault in day.faults] == [("c", "missing")] and day.accept.any()
    assert monitor.score(sensors(rng, 150)[0]).status == "ok"


def test_rows_that_an_outage_has_emptied_are_flagged(ours):
    X, y = sensors(np.random.default_rng(3), 300)
    assert rrl.Monitor(ours, 0.2, catch="low").calibrate(X, y).score(X * np.nan).flag.all()


def test_a_model_that_refuses_gaps_gets_a_broken_day_and_no_error(plain):
    X = sensors(np.random.default_rng(3), 150)[0]
    day = watching(plain).score(X[list("edab")])
    assert [fault[:2] for fault in day.faults] == [("c", "missing")]
    assert not day.accept.any() and np.mean(day.prediction == plain.predict(X)) > 0.8


def test_a_constant_column_or_float32_is_no_move():
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice([0.1, 0.2, 0.3, 0.7], 2000), np.ones(2000)]
    monitor = rrl.Monitor(Zero()).calibrate(X[:1000], rng.normal(size=1000))
    assert monitor.score(X[1000:].astype(np.float32)).status == "ok"


@pytest.mark.parametrize("errors", [0, 0.02])
def test_a_batch_of_guesses_is_refused_although_the_calibration_rows_were_easy(errors):
    rng = np.random.default_rng(0)
    y = (rng.random(1000) < errors).astype(int)
    monitor = rrl.Monitor(Confident()).calibrate(rng.uniform(0.9, 1, 1000), y)
    assert monitor.score(rng.uniform(0.9, 1, 100)).accept.all()
    day = monitor.score(np.full(100, 0.55))
    assert not day.accept.any() and day.accuracy.accuracy < 0.6 and day.status == "worse"


def test_a_batch_of_one_class_or_of_three_rows_has_no_fault(ours):
    monitor, (X, y) = watching(ours), sensors(np.random.default_rng(4), 300)
    assert monitor.score(X[y == "low"]).status == "moved"
    day = monitor.score(X[:3])
    assert day.status == "ok" and day.accuracy.high - day.accuracy.low > 0.5


def test_a_new_category_is_named_and_a_lost_one_is_scored():
    X, y = sensors(np.random.default_rng(0), 300)
    X["plan"] = np.resize(["basic", "gold"], 300)
    encoder = (OneHotEncoder(handle_unknown="ignore"), ["plan"])
    columns = make_column_transformer(encoder, remainder="passthrough")
    monitor = rrl.Monitor(make_pipeline(columns, LinearSVC()).fit(X, y)).calibrate(X, y)
    assert monitor.score(X[X.plan == "gold"]).faults == []
    day = monitor.score(X.assign(plan=np.resize(["basic", "gold", "silver"], 300)))
    assert "'silver'" in day.note


def test_texts_are_scored_and_a_refit_gets_a_warning():
    texts, y = ["good fine", "bad poor", "fine", "poor"] * 30, [0, 1] * 60
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    monitor = rrl.Monitor(model).calibrate(texts, y)
    assert monitor.score(texts).accept.all()
    model.fit(texts, y[::-1])
    with pytest.warns(UserWarning, match="model has changed"):
        monitor.score(texts)
    model.fit(texts, np.add(y, 1))
    with pytest.raises(ValueError, match="classes have changed"):
        monitor.score(texts)


def test_intervals_stay_steady_when_labels_are_weeks_late():
    rng = np.random.default_rng(0)
    monitor = rrl.Monitor(Zero()).calibrate(np.zeros(2000), rng.normal(size=2000))
    for t in range(100):
        monitor.score(np.zeros(200))
        if t >= 20:
            monitor.reveal(np.arange(200) + 200 * (t - 20), rng.normal(size=200))
    assert monitor.history.width.between(2.8, 3.8).all()  # the right width is 3.29
    assert set(monitor.history.status) == {"ok"}


def test_a_class_replaces_a_label_that_was_no_class():
    confidence, y = confident_rows(np.random.default_rng(1), 200)
    early, late = gate(), gate()
    for monitor in (early, late):
        monitor.score(confidence)
    with pytest.warns(UserWarning, match="pending"):
        early.reveal(range(200), ["pending"] * 200)
    assert early.history.error[0] == 1
    for monitor in (early, late):
        assert monitor.reveal(range(200), y).counted == 200
        monitor.score(confidence)
    pd.testing.assert_frame_equal(early.history, late.history)


def test_a_column_that_comes_back_wrong_from_an_outage_is_named(plain):
    rng, monitor = np.random.default_rng(3), watching(plain)
    for _ in range(13):
        monitor.score(sensors(rng, 150)[0].assign(c=np.nan))
    X = sensors(rng, 150)[0]
    for kind, c in {"rescaled": X.c + 3, "stuck": 10.5, "unrelated": X.c.to_numpy()[::-1]}.items():
        day = deepcopy(monitor).score(X.assign(c=c))
        assert [fault[:2] for fault in day.faults] == [("c", kind)]
    assert monitor.score(X).faults == []


@pytest.mark.parametrize(("model", "factor"), [("ours", 100), ("plain", 0.01)])
def test_a_day_on_which_every_column_is_wrong_is_broken(model, factor, request):
    monitor = watching(request.getfixturevalue(model))
    X = sensors(np.random.default_rng(3), 150)[0]
    day = monitor.score(factor * X)
    assert day.status == "broken" and not day.accept.any()
    assert [fault.column for fault in day.faults] == list("abcde")
    assert monitor.score(X).faults == []


def test_a_swap_is_told_once():
    rng = np.random.default_rng(0)
    X, y = sensors(rng, 900)
    X["a"] *= 10
    monitor = rrl.Monitor(LogisticRegression().fit(X[:300], y[:300])).calibrate(X[300:], y[300:])
    assert monitor.score(X[:300].assign(a=X.b, b=X.a)).note.count("swapped") == 1


def test_a_calendar_or_a_daily_price_is_no_stuck_sensor_and_a_column_can_go_unchecked():
    def rows(days):
        X, y = sensors(rng, len(days))
        return X.assign(year=days // 12, month=days % 12 + 1, price=np.sin(days)), y

    rng = np.random.default_rng(0)
    X, y = rows(rng.integers(30, size=900))
    model = LogisticRegression(max_iter=1000).fit(X, y)
    monitor = rrl.Monitor(model).calibrate(X, y)
    for month in range(30, 43):
        assert monitor.score(rows(np.full(100, month))[0]).faults == []
    today = rows(np.full(100, 43))[0].assign(a=10.0)
    assert [fault[:2] for fault in monitor.score(today).faults] == [("a", "stuck")]
    monitor.unchecked = ["a"]
    assert monitor.score(today).faults == []
    assert monitor.score(today.assign(a=np.nan)).faults[0][:2] == ("a", "missing")
    for wrong in (["cost"], "price", None):
        monitor.unchecked = wrong
        with pytest.raises(ValueError, match="unchecked must be a list of the columns"):
            monitor.score(today)


def test_counters_that_pass_through_zero_are_no_fault():
    def rows(first, n):
        count = np.arange(first, first + n)
        return np.c_[rng.normal(size=(n, 3)), count, -count]

    rng = np.random.default_rng(0)
    monitor = rrl.Monitor(Zero()).calibrate(rows(-1500, 1000), rng.normal(size=1000))
    for first in range(-500, 500, 100):
        assert monitor.score(rows(first, 100)).faults == []
