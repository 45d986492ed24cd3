"""Small tables and audits that several tests share. An audit is slow, so each runs once."""

import warnings
from contextlib import nullcontext
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd

import rrl
from rrl_audit.options import Options
from rrl_audit.study import assessment, delivery, methods, sensitivity, split
from rrl_audit.study.problem import pose


def blobs(n, seed=0, gap=3.0, width=4):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, width)), np.arange(n) % 2
    X[:, 0] += gap * y
    return X, y


def audit(*args, **options):
    return rrl.audit(*args, progress=False, **options)


def brief_audit(*args, n_rivals=0, curves=False, **options):
    """An audit in two folds, with only the first `n_rivals`, and by default no curves."""
    no_curves = patch.multiple(sensitivity, decay=lambda *_: [], influence=lambda *_: [])
    with (
        patch.object(split, "N_FOLDS", 2),
        patch.object(assessment, "choose", lambda problem: methods.choose(problem)[: 1 + n_rivals]),
        nullcontext() if curves else no_curves,
    ):
        return audit(*args, **options)


rivaled = partial(brief_audit, n_rivals=3)


def final_model(*args, **options):
    """The model that an audit would deliver, without the cross-validation."""
    with warnings.catch_warnings(action="ignore"):
        problem = pose(Options(*args, **options))
        return delivery.deliver(problem, methods.choose(problem)[0])[0]


quick_model = patch.object(split, "N_FOLDS", 2)(final_model)  # whose pilot takes two fits


@cache
def planted():
    """Row 0 has the wrong label, row 1 is far out, row 2 has no label, and site b is noisy."""
    X, y = blobs(700, gap=3.5)
    site = np.where(np.arange(700) % 7 == 6, "b", "a")
    X[site == "b", 0] += 2 * np.random.default_rng(1).normal(size=100)
    X[0], X[1, 1], X[10::50, 3] = [4, 0, 0, 0], 12, np.nan
    frame = pd.DataFrame(X, columns=list("pqrs")).assign(site=site, y=np.array(["no", "yes"])[y])
    frame.loc[2, "y"] = None
    train, new = frame[:600], frame[600:]
    return train, new, audit(train, "y", new=new, group="site")


@cache
def awkward():
    """Names that are long and alike, that look like code, and that run from right to left."""
    X, _ = blobs(240)
    long = "w" * 45
    kinds = ["=1+1", "-1", "<b>$\\frac$</b>{{ 7 * 7 }}", "x;=1+1;", "שלום \u202eab"]
    kinds += ["W" * 39, f"{long}1{long}", f"{long}2{long}"]
    X[:, 0] += 5 * (np.arange(240) % 8)
    frame = pd.DataFrame(X, columns=["p", "<script>$^$", "q" * 5000, "r"]).assign(kind=kinds * 30)
    frame["tag"] = ["1.0", "a  b", "007", *(f"@{long}{i}" for i in range(237))]
    frame.loc[[8, 13, 14], "kind"] = kinds[5:8][::-1]
    return frame, audit(frame, "kind", id="tag", risk=0.2)


def prices(n, seed=0):
    """The noise grows with the price, and one shop charges more."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(1, 10, n).round(3)
    shop = rng.choice(["Mall", "Corner", "Web"], n)
    price = 100 * size * np.where(shop == "Mall", 1.5, 1) * rng.lognormal(0, 0.1, n)
    return pd.DataFrame({"size": size, "age": rng.normal(size=n), "shop": shop, "price": price})


@cache
def priced():
    """Row 0 costs ten times too much, and row 1 has no price."""
    table = prices(600)
    table.loc[[0, 1], "price"] = [10 * table["price"][0], np.nan]
    return table, audit(table, "price", risk=0.1, group="shop", new=prices(200, 1))


def loans(n, seed=0):
    """One loan in ten goes bad."""
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.1
    table = pd.DataFrame({"debt": rng.normal(1.5 * bad), "age": rng.normal(size=n)})
    return table.assign(state=np.where(bad, "bad", "good"))


@cache
def screened():
    table = loans(1200)
    return table, audit(table, "state", catch="bad", risk=0.2, model="logistic", new=loans(300, 1))


def fish(n, seed):
    """Two kinds, whose measures all follow their size. The `dose` has few values."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    size = 3.5 * y + rng.normal(size=n)
    noise = rng.normal(size=(4, n))
    return pd.DataFrame(
        {
            "length": 30 + 4 * size + noise[0],
            "height": 10 + size + noise[1],
            "mass": 500 + 60 * size + 70 * noise[2],
            "depth": 20 + 5 * noise[3],
            "dose": rng.choice([0.1, 0.2, 0.3, 0.7], n),
            "lake": rng.choice(["North", "South", "West"], n),
            "kind": np.take(["not_ok", "ok"], y),
        }
    )
