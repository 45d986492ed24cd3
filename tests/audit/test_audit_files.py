"""What the commands write and print, and what they leave alone."""

import copy
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from audits import audit, awkward, planted, priced, screened

import rrl
from rrl_audit import cli
from rrl_audit.report.folder import file_names

REFERENCE = (Path(__file__).parents[2] / "chapters" / "audit_reference.md").read_text("utf-8")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    planted()[2].save(folder := tmp_path_factory.mktemp("run"))
    return contents(folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def put(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def test_text_stays_text(tmp_path):
    frame, result = awkward()
    result.save(tmp_path)
    page, rows = (tmp_path / "report.html").read_text("utf-8"), pd.read_csv(tmp_path / "rows.csv")
    assert "&lt;script&gt;$^$" in page and "&lt;b&gt;$\\frac$&lt;/b&gt;{{ 7 * 7 }}" in page
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert rows["label"][:4].tolist() == ["'=1+1", "-1", frame["kind"][2], "x;'=1+1;"]
    assert rows["id"][:4].tolist() == ["1.0", "a  b", "007", "'" + frame["tag"][3]]
    assert all(name in page for name in frame["kind"][5:8])
    assert "\u2068שלום\u2069" in page and "\u202e" not in page


def test_the_terminal_gets_short_names_that_keep_their_direction():
    result = copy.copy(awkward()[1])
    result.results = result.results | {"warnings": ["q" * 5000, "שלום עולם \u202e1\x1b[2J 2"]}
    said = str(result)
    assert max(map(len, said.splitlines())) < 1600 and "\u2068שלום עולם\u2069 1[2J 2" in said


@pytest.mark.parametrize(
    "arguments",
    [["--label", "kinds"], ["--label", "tag"], [], ["--label", "kind", "--risk", "5"]]
    + [["--label", "kind", flag, "nothing"] for flag in ("--new", "--group", "--encoding")],
)
def test_an_error_is_one_line_and_writes_nothing(table, tmp_path, capsys, arguments):
    table.to_csv(path := tmp_path / "a.csv", index=False)
    assert cli.main(["audit", str(path), "--out", str(tmp_path / "out"), *arguments]) == 1
    printed = capsys.readouterr()
    assert re.fullmatch("rrl: error: .+\n", printed.err) and not printed.out
    assert not (tmp_path / "out").exists()


def test_the_input_is_never_overwritten(written, tmp_path, monkeypatch):
    put(tmp_path, written)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="an input"):
        audit("rows.csv", "label", out=tmp_path)
    ignored = set(planted()[2].rows) - {"label", "probability_yes"}
    result = audit("rows.csv", "label", proba="probability_yes", ignore=sorted(ignored))
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ValueError, match="an input"):
        result.save(tmp_path)
    assert contents(tmp_path) == written


def test_the_demo_runs_anywhere(tmp_path, monkeypatch, capsys, few_trees):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["audit", "--demo", "--model", "logistic"]) == 0
    assert not capsys.readouterr().err  # no progress bar in a log
    found = json.loads((tmp_path / "rrl-audit" / "results.json").read_text())
    assert found["n_rows"] == 569 and found["auroc"] > 0.98
    assert set(contents(tmp_path / "rrl-audit")) == set(file_names("audit"))


def test_the_reference_names_every_option_column_and_key(capsys, few_trees):
    def keys(value):
        if isinstance(value, dict):
            yield from value
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from keys(item)

    for command in ("audit", "score"):
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
    flags = set(re.findall("--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    _, new, result = planted()
    reports = [result, rrl.score(result.model, new), priced()[1], screened()[1]]
    names = {*keys([report.results | {"versions": 0} for report in reports])}
    names = names.union(awkward()[1].rows, priced()[1].rows) - {"site", "shop", "group_shop"}
    assert [name for name in flags | names if not re.search(f"`{name}[` ]", REFERENCE)] == []
