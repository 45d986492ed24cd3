"""The model of any release's audit loses its rows, and goes on to score and watch."""

import gzip
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rrl
from rrl_audit import cli, migration

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pkl.gz")), ids=lambda path: path.name)
def test_an_old_audit_leads_on_to_score_and_watch(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = np.load(path.with_name(path.name.replace(".pkl.gz", ".npz")))
    table = pd.read_csv(io.StringIO(str(data["table"])))
    table.assign(label=np.take(["ant", "bee", "cat"], data["y"])).to_csv("day.csv", index=False)
    audit = pickle.loads(pickle.loads(gzip.decompress(path.read_bytes()))["audit"])
    audit.save("audit")

    state = pickle.dumps(rrl.load("audit/model.rrl"))
    cells = table[["a", "b", "c"]].stack().dropna().to_numpy()
    # The cells have three decimals, so a mean of four can equal one by chance.
    assert np.mean([cell.tobytes() in state for cell in cells]) < 0.05
    for command in ("score", "watch"):
        assert cli.main([command, "audit/model.rrl", "day.csv"]) == 0
        rows = pd.read_csv(f"rrl-{command}/rows.csv")
        accepted = rows[rows["decision"] == "accept"]
        assert len(accepted) > 150 and (accepted["label"] != accepted["prediction"]).mean() < 0.3
    gate = json.loads(Path("rrl-score/results.json").read_bytes())["gate"]
    assert gate["threshold"] == pytest.approx(audit.results["gate"]["threshold"], abs=1e-5)
    then = data["audit_model/predict_proba"]
    is_same = np.allclose(audit.model.predict_proba(table)[: len(then)], then, atol=1e-6)
    assert gate["guarantee"] in (["estimate", "certified"] if is_same else ["estimate"])


@pytest.mark.parametrize("release", ["9d206c2", "ee343fa"])
def test_an_old_score_prints_and_saves(release, tmp_path):
    objects = pickle.loads(gzip.decompress((STORED / f"{release}.pkl.gz").read_bytes()))
    scores = pickle.loads(objects["pickled scores"])
    scores.save(tmp_path)
    share = f"accepts {scores.results['new']['accepted_share']:.1%}"
    assert share in str(scores) and share in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "true", "false"),
    [
        ("0.1.0 audit with shifted rows and many groups", "Guarantee void", "no sign of harm"),
        ("0.1.1 audit of saved probabilities", "did not train on these rows", "cross-validation"),
        ("0.1.1 score of an unseen class", "Guarantee void", "no sign of harm"),
    ],
)
def test_an_old_result_says_nothing_false(name, true, false):
    with zipfile.ZipFile(STORED / "results.zip") as stored:
        result = pickle.loads(stored.read(name))
    page = result._html(page=True)
    assert true in page and false not in page


def test_an_old_audit_still_marks_a_rival_that_was_cut_short():
    objects = pickle.loads(gzip.decompress((STORED / "9d206c2.pkl.gz").read_bytes()))
    audit = pickle.loads(objects["audit"])
    assert "better than boosting" in str(audit)
    for method in audit.results["methods"]:
        del method["in_full"]
    audit.results["notes"].append("To save time, boosting ran 20 rounds of small trees.")
    audit.results = migration.migrate({"results": audit.results}, 0)["results"]
    assert "boosting was cut short" in str(audit) and "than boosting" not in str(audit)
