"""A small feed of orders, and a way to run ``rrl watch`` on it."""

import json
import shutil
from datetime import date
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd
from audits import final_model

import rrl
from rrl_audit import cli
from rrl_audit.watch import day

day.date = SimpleNamespace(today=lambda: date(2024, 3, 1))  # so that midnight changes no test


def orders(n, seed):
    """Lengths and masses that go together, a category, an id and a label."""
    rng = np.random.default_rng(seed)
    late = rng.random(n) < 0.5
    size = rng.normal(size=n) + 2.5 * late
    columns = {
        "order": [f"{seed:02}{i:04}" for i in range(n)],
        "length": (20 + size + 0.3 * rng.normal(size=n)).round(2),
        "width": (9 + size + 0.5 * rng.normal(size=n)).round(2),
        "mass": (50 + 3 * size + 2 * rng.normal(size=n)).round(1),
        "plan": np.where(rng.random(n) < 0.3 + 0.4 * late, "Gold", "Basic"),
        "outcome": np.where(late, "late", "on time"),
    }
    return pd.DataFrame(columns)


@cache
def model():
    return final_model(orders(700, 0), "outcome", id="order", risk=0.1)


@cache
def plain_model():
    """Quick to load and to ask, for the tests of ids, labels and files."""
    return final_model(orders(700, 0), "outcome", id="order", risk=0.1, model="logistic")


def labeled(results):
    return [batch["n_labeled"] for batch in results["batches"]]


def statuses(results):
    return [batch["status"] for batch in results["batches"]]


class Feed:
    """A model file and a watch's folder, side by side in `root`."""

    def __init__(self, root, fitted=None):
        self.root = root
        self.out = root / "watch"
        rrl.save(fitted or plain_model(), root / "model.rrl")

    def file(self, content, name):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (self.root / name).write_text(content, encoding="utf-8")
        return str(self.root / name)

    def command(self, rows=None, *more, labels=None, name="today.csv"):
        given = [] if rows is None else [self.file(rows, name)]
        given += [] if labels is None else ["--labels", self.file(labels, "labels.csv")]
        return ["watch", str(self.root / "model.rrl"), *given, "--out", str(self.out), *more]

    def run(self, *args, **options):
        return cli.main(self.command(*args, **options))

    def day(self, *args, **options):
        assert self.run(*args, **options) == 0
        return self.results()

    def results(self):
        return json.loads((self.out / "results.json").read_text("utf-8"))

    def rows(self, name="rows.csv"):
        return pd.read_csv(self.out / name, dtype={"id": str})

    def restore(self, files):
        shutil.rmtree(self.out, ignore_errors=True)
        (self.out / "days").mkdir(parents=True)
        for name, content in files.items():
            (self.out / name).write_bytes(content)

    def files(self):
        found = filter(lambda path: path.is_file(), self.out.rglob("*"))
        return {path.relative_to(self.out).as_posix(): path.read_bytes() for path in found}


@cache
def _files_after_monday():
    with TemporaryDirectory() as root:
        feed = Feed(Path(root))
        feed.day(unlabeled(orders(120, 1)))
        return feed.files()


def after_monday(root):
    """A feed that has scored ``orders(120, 1)`` without its labels."""
    feed = Feed(root)
    feed.restore(_files_after_monday())
    return feed


def unlabeled(rows):
    return rows.drop(columns="outcome")


def labels_of(rows):
    return rows[["order", "outcome"]]
