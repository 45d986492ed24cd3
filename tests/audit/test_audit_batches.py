"""What a score says of a whole batch, and what leaves a verdict as it is."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from audits import blobs, final_model, fish
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import rrl
from rrl_audit import cli


@cache
def model():
    return final_model(fish(1500, 0), "kind")


def scored(rows, **options):
    return rrl.score(model(), rows, **options).results["new"]


def test_a_healthy_file_raises_no_alarm():
    rows = fish(50, 1)
    rows.loc[rows["length"].idxmax(), "kind"] = "not_ok"
    result = rrl.score(model(), rows)
    assert result.results["new"]["status"] == "ok" and not result.results["warnings"]
    assert str(result).startswith("Status: ok. No action is needed")


def test_other_fish_are_a_change_and_no_alarm():
    rows = fish(600, 1).drop(columns="kind")
    result = rrl.score(model(), rows[rows["depth"] > 21])
    found = result.results["new"]
    assert (found["status"], found["guarantee"], found["faults"]) == ("moved", "void", [])
    assert "no sign of harm" in str(result) and not found["class_mix_only"]
    found = scored(fish(2000, 1).assign(depth=lambda rows: rows["depth"] + 1.3))
    assert (found["status"], found["guarantee"]) == ("moved", "estimate")


def test_a_new_mix_of_classes_is_told_from_other_shifts():
    rows = fish(900, 1)
    found = scored(rows[(rows["kind"] == "ok") | (rows.index % 5 == 0)].drop(columns="kind"))
    assert found["class_mix_only"] and found["status"] == "moved"
    assert found["class_mix"][1]["share"] == pytest.approx(5 / 6, abs=0.05)


def test_a_changed_unit_is_named_and_repaired_only_when_asked(tmp_path, capsys):
    healthy = fish(300, 1)
    healthy.assign(length=2.54 * healthy["length"]).to_csv(path := tmp_path / "a.csv", index=False)
    content = path.read_bytes()
    rrl.save(model(), tmp_path / "model.rrl")
    command = ["score", str(tmp_path / "model.rrl"), str(path), "--out", str(tmp_path / "day")]
    assert cli.main(command) == 0
    first = capsys.readouterr().out.splitlines()[1]
    assert "length" in first and "is about 2.5" in first and "--repair" in first
    found = json.loads((written := tmp_path / "day" / "results.json").read_bytes())["new"]
    assert (found["status"], found["guarantee"], found["repaired"]) == ("broken", "void", False)

    assert cli.main([*command, "--repair"]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("Repaired")
    found = json.loads(written.read_bytes())["new"]
    assert found["repaired"] and found["guarantee"] == "estimate"
    assert found["accuracy"] > scored(healthy)["accuracy"] - 0.02 and path.read_bytes() == content


def test_a_repair_reaches_the_users_own_model():
    fitted, healthy = final_model(fish(600, 0), "kind", model="logistic"), fish(300, 1)
    broken = healthy.assign(length=healthy["length"] / 100)
    assert rrl.score(fitted, broken).results["new"]["accuracy"] < 0.6
    found = rrl.score(fitted, broken, repair=True).results["new"]
    assert found["accuracy"] > 0.9 and found["n_changed"] > 100


def test_a_repair_takes_an_absent_column_for_a_missing_one():
    rows = fish(300, 1).drop(columns="mass")
    found = scored(rows.assign(length=10 * rows["length"]), repair=True)
    assert {fault["column"] for fault in found["faults"]} == {"mass", "length"}
    assert found["accuracy"] > 0.9


def test_a_stuck_number_is_filled_in_for_a_model_that_takes_no_gaps():
    history = fish(600, 0).drop(columns="lake")
    own = LogisticRegression(max_iter=999).fit(history[["length", "height"]], history["kind"])
    fitted = final_model(fish(600, 2), "kind", model=own)
    found = rrl.score(fitted, fish(300, 1).assign(length=45.0), repair=True).results["new"]
    assert found["repaired"] and found["accuracy"] > 0.85 and found["accepted_share"] == 0


def test_a_healthy_file_is_not_repaired():
    assert scored(fish(300, 1), repair=True) == scored(fish(300, 1))


def test_a_category_is_named_as_the_user_knows_it():
    [fault] = scored(fish(300, 1).assign(lake=None))["faults"]
    note = "`lake` has gone missing."
    assert fault == {"column": "lake", "kind": "missing", "share": 1, "note": note}


def test_empty_rows_are_an_outage():
    past, rows = fish(600, 0), fish(200, 1)
    past.iloc[0, :6] = rows.iloc[:60, :6] = np.nan
    result = rrl.score(final_model(past, "kind", model="logistic"), rows)
    found = result.results["new"]
    assert (found["n_empty"], found["n_learned_from"], found["status"]) == (60, 0, "broken")
    assert "outage" in str(result)


def test_a_code_for_missing_can_be_given_to_score():
    rows = fish(200, 1)
    gaps = rows.assign(mass=rows["mass"].mask(rows.index < 9))
    expected = rrl.score(model(), gaps).rows["confidence"]
    assert "--missing" in str(rrl.score(model(), gaps.fillna(-9999)))
    for missing in (-9999, "mass=-9999"):
        found = rrl.score(model(), gaps.fillna(-9999), missing=missing)
        assert found.rows["confidence"].equals(expected) and not found.results["warnings"]


def test_labels_in_another_spelling_are_matched():
    rows = fish(200, 1)
    respelled = rows.replace({"kind": {"not_ok": "Not OK", "ok": "OK."}})
    assert scored(respelled)["accuracy"] == scored(rows)["accuracy"] > 0.9


def test_labels_that_put_one_class_over_its_risk_void_a_certificate_for_each_class():
    X, y = blobs(1000, gap=5)
    fitted = final_model(X, y, model="logistic", per_class=True, risk=0.1)
    X, y = blobs(600, 1, gap=5)
    assert rrl.score(fitted, X, y).results["new"]["guarantee"] == "certified"
    wrong = np.where(np.arange(600) % 10 == 0, 1, y)  # a tenth of all rows, and a sixth of class 1
    assert "measured_error" in rrl.score(fitted, X, wrong).results["new"]["void_because"]


def test_one_mistyped_label_voids_nothing_however_large_the_audit():
    X, y = blobs(5000, gap=4)
    fitted = final_model(pd.DataFrame({"y": y}), "y", proba=1 / (1 + np.exp(8 - 4 * X[:, 0])))
    X, y = blobs(200, 1, gap=4)
    rows = pd.DataFrame({"proba": 1 / (1 + np.exp(8 - 4 * X[:, 0])), "y": [*y[:-1], "yse"]})
    found = rrl.score(fitted, rows).results["new"]
    assert found["guarantee"] == "certified" and found["unseen_classes"][0]["name"] == "yse"


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_training_rows_are_known_after_a_trip_through_a_file(dtype, tmp_path):
    rows = fish(1500, 0)
    numbers = dict.fromkeys(rows.select_dtypes("number"), dtype)
    rows.astype(numbers).to_csv(tmp_path / "same.csv", index=False)
    with pytest.raises(ValueError, match="learned from 1,050 of these"):
        model().calibrate(tmp_path / "same.csv")


def verdict(batch):
    faults = [(fault["column"], fault["kind"]) for fault in batch["faults"]]
    return batch["status"], batch["guarantee"], batch["void_because"], faults


@settings(max_examples=3, phases=[Phase.generate])
@given(st.integers(1, 999), st.integers(2, 10), st.sampled_from([1, 1, 2.54]), st.randoms())
def test_order_repeats_and_precision_change_no_verdict_of_a_score(seed, times, unit, random):
    rows = fish(80, seed).assign(height=lambda rows: unit * rows["height"])
    expected = verdict(scored(rows))
    assert verdict(scored(rows[random.sample(list(rows), rows.shape[1])])) == expected
    assert verdict(scored(rows.loc[rows.index.repeat(times)])) == expected
    single = dict.fromkeys(rows.select_dtypes("number"), np.float32)
    assert verdict(scored(rows.astype(single))) == expected


def test_threads_leave_the_warnings_as_they_were():
    fitted, before = model(), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: rrl.score(fitted, fish(n, 1)), [20, 200, 50]))
    assert warnings.filters == before
