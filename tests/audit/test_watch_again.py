"""A day that comes again, and files that only look like one."""

import pandas as pd
import pytest
from audits import final_model
from feeds import Feed, after_monday, labeled, labels_of, orders, unlabeled

MONDAY, TUESDAY = orders(120, 1), orders(120, 2)
EMPTIED = MONDAY.assign(**MONDAY.iloc[40:, 1:5])
FIRST_FORMS = {
    "partial": MONDAY[:50],
    "in another order": MONDAY[::-1],
    "partial, in another order": MONDAY[49::-1],
    "in another unit": MONDAY.assign(length=100 * MONDAY["length"]),
    "without a column": MONDAY.drop(columns="mass"),
    "with an outage": EMPTIED,
    "with a typo": MONDAY.assign(mass=MONDAY["mass"].mask(MONDAY.index == 7, 5.0)),
}
WITH_IDS = ["partial", "in another unit", "with a typo"]


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


def test_the_same_rows_are_one_day_in_any_form(tmp_path, capsys):
    feed = after_monday(tmp_path)
    decisions = feed.files()["rows.csv"]
    feed.day(unlabeled(TUESDAY))
    found = feed.day(MONDAY.iloc[::-1, ::-1].to_csv(sep=";", index=False), name="again.csv")
    assert (found["day"], found["is_repeat"], labeled(found)) == (1, True, [120, 0])
    assert feed.files()["rows.csv"] == decisions and "rows of day 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("form", "has_ids"),
    [(form, True) for form in WITH_IDS] + [(form, False) for form in list(FIRST_FORMS)[1:]],
)
def test_a_day_that_comes_again_takes_its_place_and_keeps_its_labels(feed, form, has_ids):
    def file(rows):
        return rows if has_ids else rows.drop(columns="order")

    first = FIRST_FORMS[form]
    feed.day(file(first))
    found = feed.day(file(unlabeled(MONDAY)))
    assert (found["day"], found["is_repeat"], found["status"]) == (1, True, "ok")
    is_right = (feed.rows()["prediction"] == MONDAY["outcome"])[first.index]
    [day] = found["batches"]
    assert (day["n_rows"], day["n_labeled"], day["n_right"]) == (120, len(first), is_right.sum())
    assert feed.rows()["id"].is_unique and not [name for name in feed.files() if "kept" in name]
    assert feed.files()["days/0001.csv"] == feed.files()["rows.csv"]


def test_an_earlier_day_is_replaced_under_its_names_and_its_edited_file_is_kept(feed):
    monday, tuesday = (rows.drop(columns="order") for rows in (MONDAY, TUESDAY))
    feed.day(unlabeled(monday[69::-1]))
    (feed.out / "days" / "0001.csv").write_bytes(b"mine")
    feed.day(unlabeled(tuesday[:10]))
    assert feed.day(unlabeled(monday))["day"] == 1
    assert feed.files()["days/0001.kept-1.csv"] == b"mine"
    assert labeled(feed.day(monday)) == [120, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TUESDAY.replace({"order": {"020007": "020003"}}), "'020003' in 'order', on lines 5, 9"),
        (pd.concat([TUESDAY, MONDAY[3:4]]), "ids '010003' from day 1"),
        (TUESDAY.assign(order=MONDAY["order"]), "is not that day's file"),
        (labels_of(MONDAY), "pass it as --labels"),
    ],
)
def test_a_refused_file_changes_nothing(tmp_path, capsys, rows, message):
    feed = after_monday(tmp_path)
    before = feed.files()
    assert feed.run(rows, labels=labels_of(MONDAY)) == 1
    assert message in capsys.readouterr().err and feed.files() == before


def test_rows_that_recur_by_chance_make_new_days(tmp_path):
    def coarse(n, seed):
        rows = orders(n, seed)
        return rows[["plan", "outcome"]].assign(long=(rows["length"] > 21).astype(int))

    feed = Feed(tmp_path, final_model(coarse(200, 0), "outcome", model="logistic", risk=0.3))
    for seed, n in enumerate([40, 200, 200], 1):
        found = feed.day(coarse(n, seed))
    assert labeled(found) == [40, 200, 200]
    assert feed.day(coarse(200, 2)[::-1])["day"] == 2
