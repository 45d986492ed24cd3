"""Raw text in an audit and in a score."""

import shutil

import numpy as np
import pandas as pd
import pytest
from audits import quick_model

import rrl
from rrl import _text
from rrl_audit.options import Options
from rrl_audit.study import split
from rrl_audit.study.problem import pose

pytestmark = pytest.mark.encoder
THINGS = {
    "weather": ["rain", "snow", "sunshine", "storms", "frost", "thunder", "hail", "fog"],
    "money": ["loans", "savings", "invoices", "taxes", "refunds", "mortgages", "fees", "debts"],
}
OPENINGS = ["tell me about", "any news on", "what about", "i worry about", "explain the", "show"]
ENDINGS = ["today", "this week", "in spring", "next month", "please", "right now", "again"]


def queries():
    rows = [
        {"query": f"{opening} {thing} {ending}", "topic": topic}
        for topic, things in THINGS.items()
        for thing in things
        for opening in OPENINGS
        for ending in ENDINGS
    ]
    return pd.DataFrame(rows).sample(400, random_state=0)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model.rrl"
    rrl.save(quick_model(queries()[:300], "topic", text="query", risk=0.1), path)
    return path


def test_the_gate_covers_clean_texts_and_typos(audited):
    assert rrl.load(audited).ours.shifts_ == ("typos",)
    clean = queries()[300:]
    for rows in (clean, clean.assign(query=rrl.shifts.typos(clean["query"], 0.05, 1))):
        scores = rrl.score(audited, rows)
        found = scores.results["new"]
        assert found["status"] in ("ok", "moved") and found["guarantee"] != "void"
        assert found["accepted_share"] > 0.6 and found["accepted_error"] <= 0.1
        assert scores.results["text"]["revision"] and scores.results["text"]["typo_rate"] > 0.05
        assert rows is not clean or (scores.rows["diagnosis"] != "").mean() <= 0.05
        assert scores.rows["text_query"].tolist() == rows["query"].tolist()


def test_typos_are_no_fault_after_a_small_audit():
    model = quick_model(queries()[:100], "topic", text="query", model="logistic", risk=0.2)
    later = queries()[100:160]
    later["query"] = rrl.shifts.typos(queries()["query"], 0.05, 1)[100:160]
    batch = rrl.score(model, later).results["new"]
    assert not batch["faults"] and batch["status"] != "broken"


def test_only_some_training_texts_are_embedded_twice(monkeypatch):
    monkeypatch.setattr(split, "SAMPLE", 10)
    problem = pose(Options(queries()[:40], "topic", text="query"))
    is_embedded = problem.typos.features.notna().all(axis=1)
    assert is_embedded[problem.folds.reserved].all() and is_embedded.sum() == 20 + 10


@pytest.mark.parametrize("text", [np.nan, "see the attachment"])
def test_texts_that_are_missing_or_stuck_are_one_fault(audited, text):
    found = rrl.score(audited, queries()[300:].assign(query=text)).results["new"]
    assert found["status"] == "broken" and [f["column"] for f in found["faults"]] == ["query"]


def test_opening_downloads_nothing_and_only_the_same_encoder_is_taken(
    audited, tmp_path, monkeypatch
):
    source, rows = _text._download(_text.DEFAULT_MODEL, None), queries()[300:305]
    (tmp_path / "onnx").mkdir()
    for name in (_text.NETWORK, _text.TOKENIZER):
        shutil.copyfile(source / name, tmp_path / name)
    expected = rrl.score(audited, rows).rows["confidence"]
    monkeypatch.setattr(_text, "_download", lambda *_: pytest.fail("It asked the hub."))
    assert rrl.load(audited).gate.certified_
    assert rrl.score(audited, rows, encoder=tmp_path).rows["confidence"].equals(expected)
    with (tmp_path / _text.TOKENIZER).open("a") as file:
        file.write("\n")
    with pytest.raises(ValueError, match="encoder"):
        rrl.score(audited, rows, encoder=tmp_path)
