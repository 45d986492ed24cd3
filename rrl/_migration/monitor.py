"""A monitor of 0.1.2. Its sample of rows becomes a profile, and its counts become tallies."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from rrl._batch import Profile
from rrl._guarantees.answers import Intervals
from rrl._guarantees.ledger import Ledger, Tally
from rrl._guarantees.monitor import Monitor
from rrl._guarantees.scores import ClassScores
from rrl._migration.guarantees import had_changed
from rrl._store.state import State

_OPTIONS = {"max_delay", "max_waiting", "unchecked"}


def migrate(old: State, version: int) -> State:
    """The history, the debt and the waiting rows carry over."""
    # A watch passed on its probabilities through a stand-in.
    model = None if isinstance(old["model"], SimpleNamespace) else old["model"]
    monitor = Monitor(model, old["risk"], **{key: old[key] for key in old.keys() & _OPTIONS})
    if "_classes" not in old:  # never calibrated
        return monitor.__getstate__()
    _start(monitor, old)
    _fill(monitor._ledger, old, monitor._baseline)
    vars(monitor).update(
        certified_=False,
        _had_graph=False,
        _names=old["_feed.names"],
        _was_changed=model is not None and had_changed(old, model),
    )
    if old["_feed.calibration"].size and not (first := _table(old, "calibration")).empty:
        monitor.profile_ = Profile.of(first if monitor._names else first.to_numpy())
        monitor._recent = Profile.of(_table(old, "recent"), columns=monitor.profile_.columns)
    return monitor.__getstate__()


def _start(monitor: Monitor, old: State) -> None:
    """Calibrate on answers that all predict 0, and have the old calibration's scores and errors."""
    scores = old["_calibration.scores"]
    zeros = np.zeros_like(scores, int)
    if old["_classes"] is not None:
        answers = ClassScores(zeros, np.c_[scores], zeros, old["_classes"])
        monitor._start(answers, old["_calibration.wrong"])
    else:
        spread = old["_usual"] / (2 * np.quantile(scores, 1 - monitor.risk)) or 1  # its mean
        monitor._start(Intervals(zeros, zeros, zeros + _reach(old, spread)), spread * scores)
        monitor._baseline.blind_width = np.inf


def _reach(old: State, spread: Any) -> Any:
    """Errors were measured in a `spread`: the whole width of the model's interval, or else 1."""
    return spread / 2 if hasattr(old["model"], "predict_interval") else spread


def _fill(ledger: Ledger, old: State, task: Any) -> None:
    waiting = old["_ledger.rows"]
    if "spread" in waiting:
        waiting = waiting.assign(
            score=waiting.answer,
            middle=waiting.answer,
            reach=_reach(old, waiting.spread),
            low=waiting.answer - waiting.tolerance,
            high=waiting.answer + waiting.tolerance,
        )
    rows = waiting.assign(key=waiting.index, offset=0).reindex(columns=ledger.rows.dtype.names)
    ledger.rows = rows.to_records(index=False).astype(ledger.rows.dtype).view(np.ndarray)
    for batch, was in enumerate(old["_ledger.records"]):
        record = was | dict(causes=[], cleared=[], certified=False)
        record["faults"] = [(*fault, f"`{fault[0]}` is still at fault.") for fault in was["faults"]]
        ledger.add(batch, record, ledger.rows[:0])
        counts = {name: was[name] for name in was.keys() & Tally._fields}
        n_labeled = was["n_labeled"]
        loss = 1 - was["n_right"] / max(n_labeled, 1) if task.curve else task.loss
        ledger.tallies[batch] = Tally(
            n_batches=n_labeled > 0,
            loss=n_labeled * loss,
            error=loss if task.curve else 0,
            arrival=max([batch + 1, *waiting.arrival[waiting.batch == batch]]),
            **counts,
        )
    ledger.n_rows = old["_ledger.n_rows"]
    ledger.forfeited = old["_forfeited"]


def _table(old: State, part: str) -> pd.DataFrame:
    """The stored rows, with their categories spelled. Free text and dates were stored as 0."""
    table = pd.DataFrame(old[f"_feed.{part}"], columns=old["_feed.names"])
    for name, levels in old["_feed.categories"].items():
        if pd.to_numeric(pd.Series(levels), errors="coerce").isna().any():
            table[name] = table[name].map(dict(enumerate(levels)))
    has_values = np.nan_to_num(old["_feed.calibration"]).any(axis=0)
    return table.loc[:, has_values] if old["_feed.names"] else table
