"""A watch's folder under real kills, failed writes and runs at once, and in later releases."""

import copy
import json
import multiprocessing
import os
import re
import shutil
import signal
import sqlite3
import sys
import zipfile
from contextlib import closing
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from audits import planted
from feeds import Feed, labeled, labels_of, orders, plain_model, statuses, unlabeled

import rrl
from rrl_audit import cli
from rrl_audit.report.folder import checksum
from rrl_audit.watch import ledger

MONDAY, TUESDAY = orders(30, 1), orders(400, 2)
STORED = Path(__file__).parents[1] / "stored"
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare the imports")


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """The files after Monday, and after Tuesday."""
    feed = Feed(tmp_path_factory.mktemp("whole"))
    feed.day(unlabeled(MONDAY))
    before = feed.files()
    feed.day(unlabeled(TUESDAY), labels=labels_of(MONDAY))
    return before, feed.files()


@pytest.fixture
def feed(tmp_path, states):
    feed = Feed(tmp_path)
    feed.restore(states[0])
    return feed


def named(files):
    """The names of some files, but for the copy of the model, which is named after its path."""
    return {name for name in files if not name.startswith("watched")}


def start(command, prepare=lambda: None):
    def run():
        prepare()
        os._exit(cli.main(command))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def survives(feed, states, prepare):
    """Run Tuesday under some fault, check what is left and the next run, and give its exit code."""
    before, after = states
    feed.restore(before)
    command = feed.command(unlabeled(TUESDAY), labels=labels_of(MONDAY))
    (process := start(command, prepare)).join()
    left = feed.files()
    copies = {"days/0001.csv", *left.keys() & {"rows.csv", "report.html", "results.json"}}
    assert any(all(checksum(left[n]) == checksum(whole[n]) for n in copies) for whole in states)
    assert cli.main(command) == 0
    now = feed.files()
    assert named(now) == named(after) and now["days/0002.csv"] == after["days/0002.csv"]
    assert feed.results()["batches"] == json.loads(after["results.json"])["batches"]
    return process.exitcode


@needs_fork
def test_a_kill_between_two_writes_loses_nothing(feed, states):
    def kill_at(step):
        calls = count()

        def deadly(function):
            def call(*args):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args)

            return call

        Path.replace = deadly(Path.replace)

    # Before the commit, while the old files leave, with none there, and while the new ones come.
    for step in (0, 2, 4, 7):
        assert survives(feed, states, lambda step=step: kill_at(step)) == -signal.SIGKILL


@needs_fork
@pytest.mark.parametrize("fatal", [False, True])
def test_a_full_disk_or_a_death_inside_a_write_loses_nothing(feed, states, fatal):
    """A write past the limit on a file's size fails, or with the default handler it kills."""
    import resource

    def limit(size):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    old, new = (len(files["watch.sqlite"]) for files in states)
    for size in (old // 2, new - 1):  # the last stops the commit half done
        code = survives(feed, states, lambda size=size: limit(size))
        assert code == (-signal.SIGXFSZ if fatal else 1)


@needs_fork
def test_runs_at_once_take_turns(tmp_path):
    feed = Feed(tmp_path)
    seeds = [1, 3, 3]
    commands = [feed.command(orders(20 + seed, seed), name=f"{seed}.csv") for seed in seeds]
    processes = list(map(start, commands))
    assert [process.join() or process.exitcode for process in processes] == [0] * 3
    days = feed.results()["batches"]
    assert sorted(day["n_labeled"] for day in days) == [21, 23]
    assert all(len(feed.rows(f"days/{day['day']:04}.csv")) == day["n_rows"] for day in days)


def test_a_run_that_waits_too_long_says_why(feed, states, monkeypatch, capsys):
    monkeypatch.setattr(ledger, "PATIENCE", 0.01)
    with ledger.open_ledger(feed.out, plain_model()):
        assert feed.run(TUESDAY) == 1
    assert "Another run" in capsys.readouterr().err and feed.files() == states[0]


def test_the_copies_come_back_but_an_edited_day_stays(feed, states):
    feed.restore({"watch.sqlite": states[1]["watch.sqlite"], "days/0002.csv": b"mine"})
    feed.day(labels="")
    assert feed.files()["days/0001.csv"] == states[1]["days/0001.csv"]
    assert feed.files()["days/0002.csv"] == b"mine"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "Choose another folder"),
        (lambda path: path.write_bytes(b"my own notes\n" * 99), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "malformed"),
        (lambda path: execute(path, "PRAGMA user_version = 3"), "newer format 3"),
        (
            lambda path: execute(path, "UPDATE watch SET monitor = x'504b'"),
            "watch.sqlite: it is cut short",
        ),
    ],
)
def test_a_folder_that_is_no_sound_watch_is_left_alone(feed, capsys, spoil, message):
    spoil(feed.out / "watch.sqlite")
    before = feed.files()
    assert feed.run(TUESDAY) == 1
    assert message in capsys.readouterr().err and feed.files() == before


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_neither_an_input_nor_a_watch_is_overwritten(feed, states, capsys):
    assert feed.run(TUESDAY, "--labels", str(feed.out / "rows.csv")) == 1
    assert "is an input" in capsys.readouterr().err
    with pytest.raises(ValueError, match="belongs to rrl watch"):
        rrl.score(feed.root / "model.rrl", TUESDAY, out=feed.out)
    assert feed.files() == states[0]


def test_labels_that_are_typed_into_the_rows_count_and_are_kept(feed, capsys):
    typed = feed.rows().assign(label=MONDAY["outcome"], note="mine").to_csv(index=False)
    (feed.out / "rows.csv").write_text(typed)
    found = feed.day(unlabeled(TUESDAY), "--labels", str(feed.out / "rows.csv"))
    assert labeled(found) == [30, 0] and len(feed.rows()) == 400
    assert (feed.out / "rows.kept-1.csv").read_text() == typed
    assert "rows.kept-1.csv" in capsys.readouterr().out


def test_a_day_is_recorded_even_if_a_spreadsheet_holds_the_rows(feed, states, monkeypatch, capsys):
    replace = Path.replace

    def in_use(source, target):
        if source == feed.out / "rows.csv":
            raise PermissionError("in use")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", in_use)
        assert feed.run(unlabeled(TUESDAY), labels=labels_of(MONDAY)) == 1
    said = capsys.readouterr().err
    assert re.search("Day 2 .* recorded, but rows.csv cannot be replaced. Close", said)
    assert feed.day(unlabeled(TUESDAY))["is_repeat"] and named(feed.files()) == named(states[1])
    assert feed.files()["rows.csv"] == states[1]["rows.csv"]


def test_a_watch_goes_on_after_an_audit_has_replaced_its_model(tmp_path, capsys):
    _, rows, first = planted()
    feed = Feed(tmp_path)
    (tmp_path / "model.rrl").unlink()
    first.save(tmp_path)
    feed.day(rows[:40].drop(columns="y"))
    labels = feed.rows().assign(label=rows["y"][:40].tolist())
    later = copy.copy(first)
    later.model = plain_model()
    later.save(tmp_path)
    found = feed.day(rows[40:].drop(columns="y"), labels=labels)
    assert labeled(found) == [40, 0] and "its own copy" in found["warnings"][0]
    assert feed.rows()["prediction"].tolist() == first.model.predict(rows[40:]).tolist()

    shutil.copytree(tmp_path, other := tmp_path / "other", ignore=shutil.ignore_patterns("other"))
    assert cli.main(["watch", str(other / "model.rrl"), *feed.command(labels="")[2:]]) == 1
    assert "another model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("archive", "model", "labels"),
    [
        ("watch_format1.zip", "model.rrl", "labels.csv"),
        ("ee343fa_folders.zip", "report/model.rrl", "labels3.csv"),
    ],
)
def test_a_folder_of_an_earlier_release_goes_on_whole(tmp_path, archive, model, labels):
    """Each archive holds a model, its folder after three days, a fourth day and waiting labels."""
    with zipfile.ZipFile(STORED / archive) as stored:
        stored.extractall(tmp_path)
    out = tmp_path / "watch"
    before = json.loads((out / "results.json").read_text("utf-8"))
    days = {path: path.read_bytes() for path in out.glob("days/*")}

    def run(*given):
        assert cli.main(["watch", *map(str, [tmp_path / model, *given, "--out", out])]) == 0
        return json.loads((out / "results.json").read_text("utf-8"))

    again = run(tmp_path / "day3.csv")
    assert again["is_repeat"] and again["batches"][2]["n_versions"] == 1
    old = pd.DataFrame(before["batches"]).drop(columns=["faults", "majority"])
    pd.testing.assert_frame_equal(pd.DataFrame(again["batches"])[old.columns], old)
    found = run(tmp_path / "day4.csv", "--labels", tmp_path / labels)
    assert statuses(found)[:2] == ["ok", "broken"] and found["day"] == 4
    assert not found["warnings"]
    assert labeled(found)[2] == found["batches"][2]["n_rows"] > labeled(before)[2]
    assert found["batches"][1]["faults"][0]["column"] == "length"
    assert found["batches"][3]["accepted_share"] > 0.8 * before["batches"][2]["accepted_share"]
    assert not list(out.glob("*kept*")) and all(p.read_bytes() == days[p] for p in days)


def test_a_day_without_ids_that_an_earlier_release_scored_counts_once(tmp_path, monkeypatch):
    """The archive has two of three equally long days scored. They hold rare levels and a code."""
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(STORED / "watch_format1_no_ids.zip") as stored:
        stored.extractall()
    for day, expected in {2: [0, 30], 3: [0, 30, 30], 1: [30, 30, 30]}.items():
        options = ["--out", "watch", "--missing", "-9999"]
        assert cli.main(["watch", "model.rrl", f"labeled{day}.csv", *options]) == 0
        results = json.loads(Path("watch/results.json").read_bytes())
        assert (results["day"], labeled(results)) == (day, expected)


def test_a_score_of_an_earlier_release_is_ours_and_its_rows_are_not_lost(tmp_path):
    with zipfile.ZipFile(STORED / "ee343fa_folders.zip") as stored:
        stored.extractall(tmp_path)
    rows = (tmp_path / "scored" / "rows.csv").read_bytes()
    rrl.score(tmp_path / "report" / "model.rrl", tmp_path / "day4.csv", out=tmp_path / "scored")
    assert (tmp_path / "scored" / "rows.kept-1.csv").read_bytes() == rows
