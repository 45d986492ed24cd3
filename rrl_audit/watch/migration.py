"""A watch's folder of 0.1.2, which has format 1. Its days, its debt and its waiting rows go on."""

import json
from copy import deepcopy

from rrl_audit.migration import old_identity
from rrl_audit.report.folder import PAGE, RESULTS, checksum, existing, file_checksum
from rrl_audit.watch.again import digest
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
        if about["id_column"] and not about["faults"]:  # a broken day may come again, mended
            ids = ledger.rows_with("day", [day]).id
            ledger.sql("UPDATE days SET digest = ? WHERE day = ?", [digest(ids), day])

    ledger.ours += map(file_checksum, existing(ledger.scratch.parent, [PAGE, RESULTS]))
    ledger.ours += map(checksum, map(ledger.decisions, ledger.days))
