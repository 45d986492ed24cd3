"""The saved model in daily use."""

import copy
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from audits import final_model, planted
from numpy.testing import assert_allclose

import rrl
from rrl_audit import cli


def sensors(n, seed):
    """Three classes, read by four sensors of three columns each."""
    rng, world = np.random.default_rng(seed), np.random.default_rng(0)
    y = rng.integers(3, size=n)
    signal = 4 * np.eye(3)[y] + rng.normal(size=(n, 3))
    X = signal @ world.normal(size=(3, 12)) + 0.3 * rng.normal(size=(n, 12))
    names = [f"{sensor}_{axis}" for sensor in ("arm", "leg", "hip", "toe") for axis in "xyz"]
    return pd.DataFrame(X, columns=names).assign(y=np.array(["run", "sit", "walk"])[y])


@cache
def model():
    groups = {name: f"{name}_*" for name in ("arm", "leg", "hip", "toe")}
    return final_model(sensors(900, 1), "y", feature_groups=groups)


def test_score_agrees_with_the_audit(tmp_path, capsys):
    _, new, result = planted()
    result.save(tmp_path)
    new.iloc[:, ::-1].rename(columns=str.upper).to_parquet(path := tmp_path / "new.parquet")
    assert cli.main(["score", f"{tmp_path}/model.rrl", str(path), f"--out={tmp_path}/day"]) == 0
    assert "estimated at" in capsys.readouterr().out
    found = json.loads((tmp_path / "day" / "results.json").read_text())["new"]
    assert found == result.results["new"] and found["guarantee"] == "certified"
    estimate = found["estimated_accuracy"]
    assert estimate["low"] <= found["accuracy"] <= estimate["high"]
    expected = pd.read_csv(tmp_path / "rows.csv")[600:].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "day" / "rows.csv").fillna(""),
        expected.fillna(""),
        check_dtype=False,
    )


def test_rows_need_no_label_and_no_group():
    _, new, result = planted()
    found = rrl.score(result.model, new.drop(columns="y"))
    assert found.results["new"]["accuracy"] is None and found.rows["label"].isna().all()
    assert found.rows["prediction"].tolist() == result.rows["prediction"][600:].tolist()
    assert "Abstentions" in found._repr_html_()


def test_a_wrong_model_or_file_names_its_cause(tmp_path):
    _, new, result = planted()
    rrl.save(rrl.Graph([(0, 1)], 2), tmp_path / "graph.rrl")
    with pytest.raises(ValueError, match="holds a Graph"):
        rrl.score(tmp_path / "graph.rrl", new)
    with pytest.raises(ValueError, match="no column 'q'"):
        rrl.score(result.model, new.drop(columns="q"))


def test_a_stuck_sensor_is_named():
    rows = sensors(200, 2).assign(leg_x=40.0, leg_y=40.0, leg_z=40.0)
    result = rrl.score(model(), rows)
    groups = [item for item in result.results["new"]["findings"] if item["kind"] == "group"]
    assert groups[0]["name"] == "leg" and groups[0]["share"] > 0.9 > 0.1 > groups[0]["usual_share"]
    assert "groups: “leg”" in str(result) and result.rows["diagnosis"].str.contains("leg").all()
    found = model().diagnose(rows.iloc[:, ::-1])
    assert model().group_names_[found.groups.mean(axis=0).argmax()] == "leg"
    assert found.cells.shape == (200, 12) and found.cells[:, 3:6].mean() > 0.9


def test_an_abstention_says_what_is_wrong():
    rows = sensors(30, 2)
    rows.iloc[0, :12], rows.iloc[1, :12] = np.nan, 300 * np.random.default_rng(0).normal(size=12)
    reasons = rrl.score(model(), rows).rows["reason"]
    assert "missing" in reasons[0].lower() and "Novel" in reasons[1]
    assert "The gate needs" in reasons[1]
    rows.iloc[:, :12] = sensors(30, 2).iloc[:, :12] + 2 * np.random.default_rng(0).normal(
        size=(30, 12)
    )
    assert rrl.score(model(), rows).rows["diagnosis"].str.contains("oise").mean() > 0.5


def test_teach_a_shift_then_calibrate_on_it(tmp_path):
    def shifted(n, seed):
        rows = sensors(n, seed)
        rows.iloc[:, :12] = 0.5 * rows.iloc[:, :12] + np.linspace(-3, 3, 12)
        return rows

    rrl.save(model(), tmp_path / "model.rrl")
    taught, later = rrl.load(tmp_path / "model.rrl"), shifted(300, 5)
    before = rrl.score(taught, later).results["new"]
    shifted(90, 3).to_csv(tmp_path / "examples.csv", index=False)
    taught.learn_shift(tmp_path / "examples.csv", name="cold")
    after = rrl.score(taught, later).results["new"]
    assert after["accuracy"] > max(before["accuracy"] + 0.05, 0.9)
    assert after["guarantee"] == "void" and after["findings"][0]["name"] == "cold"
    assert rrl.score(taught, sensors(200, 6)).results["new"]["guarantee"] == "estimate"
    assert_allclose(taught.estimate_accuracy(later)[0], after["accuracy"], atol=0.06)
    with pytest.raises(ValueError, match="learned from 90"):
        taught.calibrate(tmp_path / "examples.csv")
    fresh = shifted(300, 4)
    rrl.save(taught.calibrate(fresh.drop(columns="y"), fresh["y"]), tmp_path / "model.rrl")
    result = rrl.score(tmp_path / "model.rrl", later)
    assert result.results["new"]["guarantee"] == "certified" and "taught “cold”" in str(result)
    assert result.results["new"]["accepted_error"] < 0.05


def test_teaching_refuses_an_unknown_class_and_changes_nothing():
    taught = copy.deepcopy(model())
    with pytest.raises(ValueError, match="does not know 'swim'"):
        taught.learn_shift(sensors(30, 3).replace({"y": {"run": "swim"}}))
    assert taught.history_ == []


def test_rows_may_come_as_records():
    rows = sensors(3, 2)
    expected = model().predict_proba(rows)
    assert_allclose(model().predict_proba(rows.to_dict("records")), expected)
    assert_allclose(model().predict_proba(rows.iloc[0].to_dict()), expected[:1])


def test_a_category_stays_one_in_a_file_that_holds_only_its_numerals(tmp_path):
    rows = sensors(90, 1).assign(release=["1.1", "1.10", "beta"] * 30)
    fitted, later = final_model(rows, "y", model="logistic"), rows[rows["release"] == "1.10"]
    later.to_csv(tmp_path / "later.csv", index=False)
    assert_allclose(fitted.predict_proba(tmp_path / "later.csv"), fitted.predict_proba(later))


def test_chunks_change_no_answer(monkeypatch):
    rows = sensors(200, 2).assign(leg_x=40.0)
    whole = rrl.score(model(), rows)
    monkeypatch.setattr("rrl_audit.model.audit_model.CHUNK_CELLS", 1000)
    parts = rrl.score(model(), rows)
    pd.testing.assert_frame_equal(parts.rows, whole.rows)
    assert parts.results["new"]["findings"] == whole.results["new"]["findings"] != []


def test_the_manuals_example_runs_on_a_local_dask_cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("dask.distributed")
    manual = (Path(__file__).parents[2] / "chapters" / "audit_reference.md").read_text("utf-8")
    [example] = re.findall("```python\n(import dask.*?)```", manual, re.S)
    monkeypatch.chdir(tmp_path)
    parts = [sensors(100, seed).set_axis(100 * seed + np.arange(100)) for seed in (2, 3)]
    for folder in ("rows", "rrl-audit"):
        Path(folder).mkdir()
    for number, part in enumerate(parts):
        part.to_parquet(f"rows/{number}.parquet")
    rrl.save(model(), "rrl-audit/model.rrl")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "threads_per_worker": 1,
        "processes": False,
        "protocol": "tcp://",
    }
    with distributed.LocalCluster(n_workers=1, **local) as cluster, cluster.get_client():
        exec(example, {})
    decisions = pd.read_parquet("decisions").sort_index()
    assert decisions["prediction"].tolist() == model().predict(pd.concat(parts)).tolist()
