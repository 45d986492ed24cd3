"""What the daily job says and decides, and how it treats ids and labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from audits import final_model
from feeds import Feed, after_monday, labeled, labels_of, orders, plain_model, statuses, unlabeled

import rrl
from rrl_audit import cli

MONDAY, TUESDAY, WEDNESDAY = (orders(120, seed) for seed in (1, 2, 3))


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


@pytest.fixture
def begun(tmp_path):
    return after_monday(tmp_path)


def test_a_healthy_day_needs_no_action_and_promises_nothing(feed, capsys):
    found = feed.day(unlabeled(MONDAY), "--fail-on", "worse")
    said = capsys.readouterr().out
    assert said.startswith("No action is needed") and said.count("promises nothing") == 1
    assert not found["warnings"] and 'rrl-alert"' not in feed.files()["report.html"].decode()
    assert feed.rows()["id"].tolist() == MONDAY["order"].tolist()
    assert feed.files()["rows.csv"] == feed.files()["days/0001.csv"]


def test_the_advice_to_pass_missing_adds_no_day_and_reaches_late_labels(feed):
    rows = unlabeled(MONDAY).assign(mass=MONDAY["mass"].mask(MONDAY.index < 9, -999))
    assert "--missing mass=-999" in feed.day(rows)["warnings"][0]
    found = feed.day(rows, "--missing", "mass=-999")
    assert found["is_repeat"] and not found["warnings"]
    labels = labels_of(MONDAY.assign(outcome=MONDAY["outcome"].mask(MONDAY.index < 20, "open")))
    assert labeled(feed.day(None, "--missing", "open", labels=labels)) == [100]


def test_empty_rows_are_an_outage(feed):
    rows = unlabeled(MONDAY)
    rows.iloc[:30, 1:] = np.nan
    [day] = feed.day(rows)["batches"]
    assert day["status"] == "broken" and "outage" in day["note"]


def test_following_the_advice_on_a_daily_value_ends_its_alarm(feed, capsys):
    assert feed.day(MONDAY.assign(mass=51.23))["status"] == "broken"
    assert "--unchecked" in capsys.readouterr().out
    assert feed.day(TUESDAY.assign(mass=52.34), "--unchecked", "Mass")["status"] == "moved"
    assert feed.run(TUESDAY, "--unchecked", "weight") == 1
    assert "does not read 'weight'" in capsys.readouterr().err


def test_decisions_and_errors_are_those_of_the_rows(begun):
    rows = begun.rows()
    first = begun.day(unlabeled(TUESDAY), labels=labels_of(MONDAY)[::-1])["batches"][0]
    accepted = rows["decision"] == "accept"
    right = rows["prediction"] == MONDAY["outcome"]
    assert rows["prediction"].tolist() == plain_model().predict(MONDAY).tolist()
    assert (accepted == (rows["confidence"] >= first["threshold"])).all()
    assert (first["n_right"], first["n_errors"]) == (right.sum(), (accepted & ~right).sum())
    assert (rows["reason"].isna() == accepted).all()


def test_bad_labels_make_the_latest_day_worse_at_once_and_for_good(begun, capsys):
    assert (
        begun.run(None, "--fail-on", "worse", labels=labels_of(MONDAY.assign(outcome="late"))) == 3
    )
    assert "Act soon" in capsys.readouterr().out
    assert begun.day(TUESDAY)["batches"][0]["status"] == "worse"


def test_a_day_is_no_longer_worse_once_classes_replace_its_placeholders(begun):
    pending = MONDAY.assign(outcome=MONDAY["outcome"].mask(MONDAY.index < 55, "pending"))
    assert begun.day(None, labels=labels_of(pending))["status"] == "worse"
    found = begun.day(None, "--fail-on", "worse", labels=labels_of(MONDAY))
    assert found["status"] == "ok" and found["headline"].startswith("No action")


def test_labels_of_earlier_days_count_first_and_a_days_own_last(feed, tmp_path_factory):
    wrong = MONDAY.assign(outcome=MONDAY["outcome"][::-1].to_numpy())
    blind = after_monday(tmp_path_factory.mktemp("blind"))
    assert feed.day(wrong)["batches"][0]["threshold"] == blind.results()["batches"][0]["threshold"]
    with_own = feed.day(unlabeled(TUESDAY), "--fail-on", "broken")["batches"]
    with_late = blind.day(unlabeled(TUESDAY), labels=labels_of(wrong))["batches"]
    assert with_own[1] == with_late[1] and with_own[1]["n_accepted"] < with_own[0]["n_accepted"] / 2
    assert with_own[1]["status"] == "worse"


def test_a_fault_is_named_until_it_is_mended(feed, capsys):
    def spoil(rows):
        return rows.assign(length=2.54 * rows["length"]).drop(columns="plan")

    assert feed.run(spoil(MONDAY), "--fail-on", "worse") == 3
    assert re.match(
        "Act now: “(length”, “plan|plan”, “length)” are broken", capsys.readouterr().out
    )
    assert set(feed.rows()["guarantee"]) == {"void"}
    assert feed.run(spoil(TUESDAY), "--fail-on", "broken") == 3
    days = feed.day(WEDNESDAY, "--fail-on", "broken")["batches"]
    faults = [{fault["column"]: fault["kind"] for fault in day["faults"]} for day in days]
    assert faults == 2 * [{"length": "rescaled", "plan": "missing"}] + [{}]
    page = feed.files()["report.html"].decode()
    assert re.findall(r'"from day">(\d+)<', page) == ["3", "1"] and "plan=" not in page + str(days)

    found = feed.day(spoil(MONDAY), "--fail-on", "broken")  # it fails only while it is the latest
    assert (found["day"], found["status"]) == (1, "broken") and "Act" not in found["headline"]


def test_rows_without_ids_are_named_and_take_labels_both_ways(feed):
    monday, tuesday = (rows.drop(columns="order") for rows in (MONDAY, TUESDAY))
    feed.day(unlabeled(monday))
    filled = feed.rows().assign(label=monday["outcome"])
    assert filled["id"][16] == "day1-row17"
    assert labeled(feed.day(unlabeled(tuesday), labels=filled)) == [120, 0]
    assert labeled(feed.day(tuesday)) == [120, 120]


def test_recurring_ids_can_be_set_aside(feed):
    feed.day(MONDAY, "--id", "")
    assert labeled(feed.day(TUESDAY.assign(order=MONDAY["order"]), "--id", "")) == [120, 120]


@pytest.mark.parametrize(("name", "taken"), [("ticket", "ticket"), ("Unnamed: 0", None)])
def test_an_identifier_is_found_but_not_a_row_number(tmp_path, name, taken):
    def named(rows):
        ids = "t" + rows["order"] if taken else rows.index
        return rows.assign(order=ids).rename(columns={"order": name})

    feed = Feed(tmp_path, final_model(named(orders(150, 0)), "outcome", model="logistic"))
    assert feed.day(named(MONDAY))["batches"][0]["id_column"] == taken


@pytest.mark.parametrize(
    ("text", "n"),
    [
        ("order,outcome\n010000,late\n010001,On Time\n010002,\n", 2),
        ("when;LABEL;ID\nmay;late; 010000 \njune;late;010001\n", 2),
        ("result,ref\nlate,010000\nlate,010001\n", 2),
        ("010000,late\n", 1),
        ("ref,result,\n010000,late,\n010001,late,\n", 2),
        ("order,outcome\n010000,late\n010000,late\n", 1),
        ("ref,result\n", 0),
        ("order,outcome,when\n", 0),
        ("", 0),
    ],
)
def test_a_file_of_labels_alone(begun, text, n):
    found = begun.day(labels=text)
    assert (labeled(found), found["labels"]["n_counted"], found["warnings"]) == ([n], n, [])


def test_odd_labels_are_named_and_no_row_counts_twice(feed):
    first, second = plain_model().predict(MONDAY[:2])
    feed.day(unlabeled(MONDAY), labels=f"010000,{first}\n010001,{second}\n")
    lines = [f"010000,{first}", "010002,late", "010002,on time", "9,late", "010003,x"]
    found = feed.day(labels="\n".join(lines))
    assert labeled(found) == [3] and found["headline"].endswith("warnings on your input.")
    conflicting, unknown, strange = sorted(found["warnings"])
    assert "unknown ids “9”" in unknown and "“010002” have conflicting" in conflicting
    assert "“x” are no class" in strange


def test_a_corrected_label_replaces_the_first(feed):
    right = feed.day(MONDAY)["batches"]
    assert statuses(feed.day(MONDAY.assign(outcome="late"))) == ["worse"]
    found = feed.day(labels=labels_of(MONDAY))
    assert found["batches"] == right and not found["warnings"]
    assert found["labels"]["n_corrected"] == np.sum(MONDAY["outcome"] != "late")


@pytest.mark.parametrize("content", ["", "order,length,width,mass,plan\n"])
def test_the_labels_count_on_a_day_with_no_rows(begun, content):
    found = begun.day(content, labels=labels_of(MONDAY))
    assert labeled(found) == [120] and "No day was added" in found["warnings"][0]
    assert begun.run(content) == 1


def test_no_day_looks_as_usual_unchecked_or_while_few_rows_are_accepted(feed):
    assert "could not be checked" in feed.day(unlabeled(WEDNESDAY[:5]))["headline"]
    feed.day(MONDAY.assign(outcome=MONDAY["outcome"].mask(MONDAY.index % 3 > 0, "late")))
    found = feed.day(unlabeled(TUESDAY))
    assert found["batches"][2]["accepted_share"] < 0.4 and "No action" not in found["headline"]


def test_each_day_keeps_its_cause_and_shows_what_its_labels_said(begun):
    begun.day(unlabeled(TUESDAY).assign(plan=TUESDAY["plan"].mask(TUESDAY.index < 6, "Trial")))
    begun.day(unlabeled(WEDNESDAY))
    flipped = MONDAY.assign(outcome=MONDAY["outcome"].map({"late": "on time", "on time": "late"}))
    assert begun.run(None, "--fail-on", "worse", labels=labels_of(flipped)) == 3
    found = begun.results()
    assert statuses(found)[0] == "worse" and found["headline"].startswith("Act soon")
    page = begun.files()["report.html"].decode()
    assert "“Trial”" in page and re.search(r'rrl-worse" title="[^"]*">1<', page)


def test_a_column_that_holds_no_labels_spoils_nothing(feed):
    found = feed.day(MONDAY.assign(outcome="pending"), labels=MONDAY[["order", "mass"]])
    assert (
        labeled(found) == [0] and ["none was counted" in w for w in found["warnings"]] == [True] * 2
    )
    assert labeled(feed.day(MONDAY)) == [120]


def test_labels_for_forgotten_rows_withdraw_the_promise_unless_they_had_counted(feed, monkeypatch):
    monkeypatch.setattr(plain_model().rule.monitor, "max_waiting", 120)
    feed = Feed(feed.root)
    feed.day(MONDAY)
    feed.day(unlabeled(TUESDAY))
    feed.day(WEDNESDAY)
    found = feed.day(labels=labels_of(MONDAY))
    assert found["labels"]["n_repeated"] == 120 and found["headline"].startswith("No action")
    found = feed.day(labels=labels_of(TUESDAY))
    assert (found["labels"]["n_too_late"], labeled(found)) == (120, [120, 0, 120])
    assert "withdrawn" in found["promise"] and not found["headline"].startswith("No action")


def test_mistakes_in_the_command_name_their_cause(feed, capsys):
    assert feed.run(labels=labels_of(MONDAY)) == 1 and "no day yet" in capsys.readouterr().err
    assert feed.run(MONDAY, labels=unlabeled(MONDAY)) == 1
    assert "labels called 'outcome'" in capsys.readouterr().err and not any(feed.files().values())
    with pytest.raises(SystemExit, match="2"):
        feed.run()
    assert labeled(feed.day(MONDAY)) == [120]  # the failed runs left nothing in its way


def test_another_model_is_refused_but_not_the_same_one_saved_again(begun, capsys):
    rrl.save(rrl.load(begun.root / "model.rrl"), begun.root / "model.rrl")
    begun.day(labels="")
    before = begun.files()
    rrl.save(final_model(orders(150, 9), "outcome", model="logistic"), begun.root / "model.rrl")
    assert begun.run(WEDNESDAY) == 1
    assert "another model" in capsys.readouterr().err and begun.files() == before


@pytest.mark.encoder
def test_raw_text_is_watched(tmp_path):
    def messages(n, seed):
        rows = labels_of(orders(n, seed))
        phrase = rows["outcome"].map({"late": "Still waiting for ", "on time": "Thanks for "})
        return rows.assign(message=phrase + "parcel " + rows["order"])

    fitted = final_model(messages(70, 0), "outcome", id="order", text="message", model="logistic")
    feed = Feed(tmp_path, fitted)
    assert feed.day(messages(30, 1))["batches"][0]["accuracy"] > 0.9
    assert feed.rows()["text_message"].tolist() == messages(30, 1)["message"].tolist()
    [fault] = feed.day(messages(30, 2).assign(message=""))["batches"][1]["faults"]
    assert (fault["column"], fault["kind"]) == ("message", "missing")


def test_names_stay_text(feed):
    rows = MONDAY.assign(order="=<b>\u202e" + MONDAY["order"])
    feed.day(unlabeled(rows), labels="<script>,late\n", name="{{ 7 }}&.csv")
    assert "<script" not in feed.files()["report.html"].decode()
    assert feed.rows()["id"][0] == "'=<b>010000"
    assert labeled(feed.day(labels=pd.concat([feed.rows()["id"], rows["outcome"]], axis=1))) == [
        120
    ]


def test_the_manual_names_every_option_and_key(feed, capsys):
    manual = (Path(__file__).parents[2] / "chapters" / "watch.md").read_text("utf-8")
    with pytest.raises(SystemExit):
        cli.main(["watch", "--help"])
    flags = set(re.findall("--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    found = after_monday(feed.root).results()
    names = {*flags, *found, *found["labels"], *found["batches"][0]}
    assert [name for name in names if not re.search(f"`{name}[` ]", manual)] == []
