"""A watch's folder of 0.1.2, which has format 1. Its days, its debt and its waiting rows go on."""

import hashlib
import json
from copy import deepcopy
from typing import Any

import numpy as np

import rrl
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.report.folder import PAGE, RESULTS, checksum
from rrl_audit.watch.ids import digest
from rrl_audit.watch.labels import ANY_LABEL
from rrl_audit.watch.ledger import Ledger


def migrate(ledger: Ledger, model: AuditModel) -> None:
    ledger.sql("ALTER TABLE ids ADD print INTEGER")
    ledger.sql("ALTER TABLE ids ADD label TEXT")
    ledger.sql("CREATE INDEX prints ON ids (print)")
    *_, history, labels = (ledger.model() or {})["settings"]
    identity = hashlib.sha256(json.dumps([labels, history]).encode()).hexdigest()
    monitor = _grafted(ledger.monitor(), model)

    days = ledger.days()
    for about, record in zip(days, monitor._ledger.records, strict=True):
        record["status"] = about.pop("status")  # only the folder knew of an outage
        warning = about.pop("warning", "")
        if warning and about is not days[-1] and record["status"] != "broken":
            record["status"], about["note"] = "worse", warning
        about["faults"] = [fault | {"share": 1.0} for fault in about["faults"]]
        about |= {key: [] for key in ("doubts", "cleared", "new_levels", "findings", "class_mix")}
        about |= {
            "shift_found": False,
            "n_empty": 0,
            "n_rows": record["n_rows"],
            "is_replaced": False,
        }
        record["faults"] = [(f["column"], f["kind"], f["note"]) for f in about["faults"]]
        ledger.sql("UPDATE days SET about = ? WHERE day = ?", [json.dumps(about), about["day"]])
        if about["id_column"] and not about["faults"]:  # a broken day may come again, mended
            ids = ledger.rows_with("day", np.array([about["day"]]))["id"]
            ledger.sql("UPDATE days SET digest = ? WHERE day = ?", [digest(ids), about["day"]])
        ledger.ours.append(ledger.checksum(about["day"]))

    # It is not known which of the forgotten rows had a label.
    ledger.sql(
        "UPDATE ids SET label = ? WHERE day <= ?",
        [ANY_LABEL, int(monitor._ledger.rows["batch"].min())],
    )
    ledger.keep({"identity": identity, "path": ""}, monitor)
    copies = (ledger.folder / PAGE, ledger.folder / RESULTS)
    ledger.ours += [checksum(path) for path in copies if path.exists()]


def _grafted(old: Any, model: AuditModel) -> rrl.Monitor:
    """The audit's monitor with the old one's past. That one read indicators for each category."""
    monitor = deepcopy(model.monitor)
    monitor._ledger = old._ledger
    if old._names == monitor._names:
        monitor.profile_, monitor._recent = old.profile_, old._recent
    return monitor
