"""Score and watch give one verdict, and do so for a number, a rare class and a user's own model."""

import re
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from audits import final_model
from feeds import Feed, labeled, labels_of, model, orders, statuses, unlabeled
from sklearn.linear_model import LogisticRegression

import rrl

DAY = orders(400, 1)
THIRD = DAY.index % 3 == 0
SIZES = ["length", "width", "mass"]
NOISE = np.random.default_rng(0).normal(size=(400, 3)) * [3, 3, 9]
BATCHES = {
    "healthy": DAY,
    "all times ten": DAY.assign(**10 * DAY[SIZES]),
    "faded": DAY.assign(**0.3 * DAY[SIZES] + 0.7 * DAY[SIZES].mean()),
    "noisy": DAY.assign(**DAY[SIZES] + NOISE),
    "wrong labels": DAY.assign(outcome="late"),
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_score_is_the_first_day_of_a_watch(tmp_path, name):
    feed = Feed(tmp_path, model())
    [day] = feed.day(BATCHES[name])["batches"]
    scored = rrl.score(model(), tmp_path / "today.csv")
    batch = scored.results["new"]
    assert all(batch[key] == day[key] for key in ("status", "causes", "faults", "accepted_share"))
    assert scored.rows["decision"].tolist() == feed.rows()["decision"].tolist()
    assert str(scored).startswith(f"Status: {day['status']}.")
    assert (
        (name == "healthy") == (batch["guarantee"] == "certified") == ("certified" in str(scored))
    )
    if batch["accuracy"] < 0.75:
        assert "No action" not in str(scored) + feed.results()["headline"]
    if day["status"] == "broken":
        assert (batch["accepted_error"] or 0) < 0.15


@pytest.mark.parametrize(
    ("column", "kind", "spoiled", "words"),
    [
        ("mass", "missing", DAY["mass"].mask(THIRD), "3[34]%"),
        ("mass", "filled", DAY["mass"].mask(THIRD, 0), "3[34]%"),
        ("mass", "rescaled", DAY["mass"].mask(THIRD, 100 * DAY["mass"]), "100 times.*3[34]%"),
        ("plan", "renamed", DAY["plan"].replace("Gold", "Premium"), "“Premium”"),
    ],
)
def test_a_fault_of_real_feeds_is_named_with_its_share(column, kind, spoiled, words):
    scored = rrl.score(model(), unlabeled(DAY).assign(**{column: spoiled}))
    [fault] = scored.results["new"]["faults"]
    assert (fault["column"], fault["kind"]) == (column, kind) and re.search(words, str(scored))


def test_a_score_says_what_fell():
    hard = unlabeled(orders(3000, 1)).query("20.6 < length < 21.9")
    said = str(rrl.score(model(), hard))
    assert said.startswith("Status: worse. Act soon") and re.search("Worse: .*accuracy", said)


def weighed(n, seed):
    return orders(n, seed).drop(columns="outcome")


@cache
def scales():
    return final_model(weighed(500, 0), "mass", id="order", risk=0.1)


def test_a_number_gets_intervals_that_late_values_keep_honest(tmp_path):
    feed = Feed(tmp_path, scales())
    values = None
    for seed in range(1, 8):
        rows = weighed(150, seed)
        found = feed.day(rows.drop(columns="mass"), labels=values)
        rows["mass"] += 8 * (seed > 1) * np.random.default_rng(seed).normal(size=150)
        values = rows[["order", "mass"]].to_csv(index=False, header=seed % 2 == 0)
    answers = feed.rows()
    assert (
        (answers["low"] < answers["prediction"]) & (answers["prediction"] < answers["high"])
    ).all()
    days = pd.DataFrame(feed.day(labels=values)["batches"])
    assert days["accuracy"][6] == pytest.approx(
        rows["mass"].between(answers["low"], answers["high"]).mean(), abs=1e-5
    )
    assert days["status"][:2].tolist() == ["ok", "worse"] and not found["warnings"]
    assert days["accuracy"][1] < 0.6 < 0.85 < days["accuracy"][4:].mean()
    assert "share of intervals that miss" in feed.files()["report.html"].decode()


@pytest.mark.parametrize("header", ["", "kg,ref\n"])
def test_two_columns_of_numbers_are_told_apart_by_the_ids_or_refused(tmp_path, capsys, header):
    feed = Feed(tmp_path, scales())
    rows = weighed(80, 1).assign(order=range(80))
    feed.day(rows.drop(columns="mass"))
    assert (
        feed.run(labels=header + rows[["mass", "order"]].round().to_csv(index=False, header=False))
        == 1
    )
    assert "ids called 'order'" in capsys.readouterr().err
    found = feed.day(labels=header + rows[["mass", "order"]].to_csv(index=False, header=False))
    error = np.abs(feed.rows()["prediction"] - rows["mass"]).mean()
    assert labeled(found) == [80] and not found["warnings"]
    assert found["batches"][0]["residual"] == pytest.approx(error, rel=1e-4)


def test_a_number_is_scored_and_its_faults_are_named():
    rows = weighed(400, 1)
    healthy = rrl.score(scales(), rows)
    assert healthy.results["new"]["status"] == "ok" and healthy.results["new"]["coverage"] > 0.85
    broken = rows.assign(length=100 * rows["length"])
    assert rrl.score(scales(), broken).results["new"]["status"] == "broken"
    repaired = rrl.score(scales(), broken, repair=True).results["new"]
    assert repaired["mae"] < 1.1 * healthy.results["new"]["mae"]


def rarely_late(n, seed):
    rows = orders(n, seed)
    return rows[(rows["outcome"] == "on time") | (rows.index % 8 == 0)].reset_index(drop=True)


@cache
def catcher():
    return final_model(
        rarely_late(4000, 0), "outcome", id="order", catch="late", risk=0.2, model="logistic"
    )


def test_a_class_to_catch_is_flagged_and_its_recall_is_followed(tmp_path):
    feed = Feed(tmp_path, catcher())
    rows = rarely_late(1000, 1)
    [day] = feed.day(rows)["batches"]
    flagged = feed.rows()["decision"] == "flag"
    assert set(feed.rows()["decision"]) == {"flag", "pass"} and flagged.mean() < 0.3
    assert day["recall"] == pytest.approx(flagged[rows["outcome"] == "late"].mean(), abs=1e-5)
    assert day["status"] == "ok" and day["recall"] > 0.8 and day["auc"] > 0.9
    assert rrl.score(catcher(), rows).rows["decision"].tolist() == feed.rows()["decision"].tolist()
    rows = rarely_late(1000, 2)
    assert statuses(feed.day(rows.assign(outcome=rows["outcome"][::-1].to_numpy())))[1] == "worse"


def test_no_recall_is_claimed_from_the_labels_of_flagged_rows_alone(tmp_path, capsys):
    feed = Feed(tmp_path, catcher())
    rows = rarely_late(1000, 1)
    feed.day(unlabeled(rows))
    found = feed.day(labels=labels_of(rows)[feed.rows()["decision"] == "flag"])
    assert found["batches"][0]["recall"] is None and "100.0%" not in capsys.readouterr().out
    assert "promises nothing" in found["promise"]


def test_a_pickled_model_gives_its_own_answers_and_no_other_does(tmp_path, capsys):
    def fitted(seed):
        history = orders(300, seed)
        return LogisticRegression(max_iter=999).fit(history[SIZES], history["outcome"])

    joblib.dump(fitted(8), mine := str(tmp_path / "mine.joblib"))
    joblib.dump(fitted(9), other := str(tmp_path / "other.joblib"))
    feed = Feed(tmp_path, final_model(orders(400, 0), "outcome", id="order", model=mine, risk=0.1))
    assert feed.run(DAY) == 1 and "--model" in capsys.readouterr().err
    assert feed.run(DAY, "--model", other) == 1 and not feed.out.exists()
    assert labeled(feed.day(DAY, "--model", mine)) == [400]
    expected = fitted(8).predict_proba(DAY[SIZES]).max(axis=1)
    np.testing.assert_allclose(feed.rows()["confidence"], expected, atol=1e-5)
    scored = rrl.score(tmp_path / "model.rrl", DAY, model=mine)
    np.testing.assert_allclose(scored.rows["confidence"], expected)
    broken = orders(400, 2).assign(width=lambda rows: 10 * rows["width"])
    [fault] = feed.day(broken, "--model", mine)["batches"][1]["faults"]
    assert (fault["column"], fault["kind"]) == ("width", "rescaled")


def with_probabilities(rows):
    return rows.assign(p_late=1 / (1 + np.exp(2.3 * (21.25 - rows["length"]))))


@cache
def saved():
    rows = with_probabilities(orders(600, 0))
    return final_model(rows, "outcome", id="order", proba="p_late", risk=0.1)


@pytest.mark.parametrize(
    ("column", "spoil"),
    [
        ("p_late", lambda values: 0.9),
        ("p_late", lambda values: np.roll(values, 1)),
        ("mass", lambda values: 1000 * values),
    ],
)
def test_saved_probabilities_are_checked_with_their_rows(tmp_path, column, spoil):
    rows = unlabeled(with_probabilities(DAY))
    rows[column] = spoil(rows[column])
    [day] = Feed(tmp_path, saved()).day(rows)["batches"]
    assert [fault["column"] for fault in day["faults"]] == [column]


def test_saved_probabilities_are_certified_only_on_their_own_rows():
    rows = unlabeled(with_probabilities(DAY))
    assert rrl.score(saved(), rows).results["new"]["guarantee"] == "certified"
    said = str(rrl.score(saved(), rows.assign(p_late=np.roll(rows["p_late"], 1))))
    assert "Guarantee void" in said and "\nFault" in said and "--repair" not in said
