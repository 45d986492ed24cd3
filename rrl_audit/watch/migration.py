"""A watch's folder of 0.1.2, which has format 1. Its days, its debt and its waiting rows go on."""

import json
from argparse import Namespace
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from rrl_audit.migration import OLD_LEVELS, old_identity
from rrl_audit.report.folder import PAGE, RESULTS, checksum, existing, file_checksum
from rrl_audit.scoring import Batch, reading_for
from rrl_audit.watch.ledger import Ledger


def migrate(ledger: Ledger) -> None:
    *_, history, labels = json.loads(ledger.identity)["settings"]
    ledger.identity = old_identity(labels, history)
    # Today's monitor takes the old one's past, as that one read an indicator for each level.
    old = ledger.monitor
    ledger.monitor = monitor = deepcopy(ledger.model.rule.monitor)
    monitor._ledger = old._ledger
    if old._names == list(ledger.model.schema.owners):
        monitor.profile_, monitor._recent = old.profile_, old._recent

    ledger.sql("ALTER TABLE ids ADD print REAL")
    ledger.sql("ALTER TABLE ids ADD is_labeled INTEGER")
    ledger.sql("CREATE INDEX prints ON ids (print)")
    # It is not known which of the forgotten rows had a label.
    ledger.sql("UPDATE ids SET is_labeled = day < ?", [int(min(ledger.remembered_days()))])
    for (day, about), record in zip(ledger.days.items(), old._ledger.records, strict=True):
        record["status"] = about.pop("status")  # only the folder knew of an outage
        warning = about.pop("warning", "")
        if warning and day < len(ledger.days) and record["status"] != "broken":
            record["status"], about["note"] = "worse", warning
        if record["status"] == "ok":  # its labels may yet give it a note
            del about["note"]
        about.update(doubts=[], new_levels=[], n_empty=0, n_rows=record["n_rows"], n_versions=1)
        ledger.sql("UPDATE days SET about = ? WHERE day = ?", [json.dumps(about), day])

    ledger.ours += map(file_checksum, existing(ledger.scratch.parent, [PAGE, RESULTS]))
    ledger.ours += map(checksum, map(ledger.decisions, ledger.days))


def same_day(batch: Batch, options: Namespace, ledger: Ledger) -> int | None:
    """The day that 0.1.2 scored with just these rows, if there is one.

    It read a file without ``--missing``, and hashed a category as its level's number.
    """
    old_sizes = [day["n_rows"] for day in ledger.days.values() if "findings" not in day]
    if len(batch.rows) not in old_sizes:
        return None
    features = batch.schema.features
    reading = reading_for(batch.schema, Namespace(**vars(options) | {"missing": ()}))
    numeric = tuple(column for column in features.used if column.kind != "text")
    try:
        table = features.read(options.data, "data", reading)
        coded = replace(features, columns=numeric).frame(table, reading, allow_absent=True)
    except ValueError:  # only --missing makes the file readable
        return None
    for column in numeric:
        if column.kind == "category":
            words = table.words(column.name, reading.missing)
            levels = OLD_LEVELS.get((ledger.identity, column.name), column.levels)
            coded[column.name] = np.where(words == "", np.nan, reading.places(words, levels, ""))
    coded = coded.astype(np.float32) + 0  # with one zero
    for column in batch.schema.text_columns:
        coded[column.name] = table.words(column.name)
    prints = pd.util.hash_pandas_object(coded, index=False)
    names = [id or f"row{number}" for number, id in enumerate(batch.frame.id, 1)]
    return ledger.day_with(checksum(json.dumps(sorted(zip(names, prints, strict=True))).encode()))
