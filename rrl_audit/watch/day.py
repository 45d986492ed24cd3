"""A day's file: read it, and decide its rows unless that has been done."""

from datetime import date
from typing import Any

import pandas as pd

from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.batch import score_day
from rrl_audit.reading.table import Reading, listed
from rrl_audit.report.folder import checksum
from rrl_audit.report.sheet import as_sheet
from rrl_audit.results import plain
from rrl_audit.scoring import Batch, as_batch
from rrl_audit.watch import again, ids, migration
from rrl_audit.watch.ledger import Ledger


def read_day(model: AuditModel, options: Any, reading: Reading) -> Batch:
    """An absent column is a fault of the day, unless all of them are absent."""
    table = model.schema.features.read(options.data, "data", reading)
    needed = [column.name for column in model.schema.features.used]
    if needed and not ids.first_present(table, needed):
        raise ValueError(
            f"{table.name} has none of the model's columns, {listed(needed)}. If it holds labels, "
            "pass it as --labels."
        )
    id = options.id or ids.first_present(table, ids.id_names(model.schema, options.id))
    batch = as_batch(model, table, reading, allow_absent=True, label=options.label, id=id)
    typed = table.verbatim(batch.schema.id if id else "")
    frame = batch.frame.assign(id=ids.tidy(typed), typed_id=typed)
    repeated = frame[frame.id.duplicated(keep=False) & (frame.id != "")]
    if len(repeated):
        raise ValueError(
            f"{table.name} repeats the ids {listed(repeated.id.unique())} in {id!r}, on lines "
            f"{listed(repeated.line)}. Nothing was scored. {again.OTHER_IDS}"
        )
    return batch._replace(frame=frame)


def enter_day(batch: Batch, options: Any, ledger: Ledger) -> tuple[int, pd.DataFrame]:
    """The day's number, and its rows with an id each. They are scored unless they have been."""
    frame = batch.frame
    has_id = frame.id != ""
    places = frame.id.where(has_id, frame.index.astype(str))
    digest = checksum(repr(sorted(places + " " + batch.rows.prints.astype(str))).encode())
    same = ledger.day_with(digest) or migration.same_day(batch, options, ledger)
    find_day = again.day_by_ids if has_id.any() else again.day_by_rows
    earlier = same or find_day(batch, ledger)
    number = earlier or len(ledger.days) + 1
    frame = frame.assign(id=frame.id.where(has_id, again.row_names(batch, number, ledger)))
    if same:
        return number, frame

    decided, day, observed = score_day(
        ledger.model,
        ledger.monitor,
        batch.rows,
        frame,
        ids=frame.id,
        replaces=earlier and earlier - 1,
    )
    decided["id"] = frame.typed_id.where(has_id, frame.id)
    decided["guarantee"] = "void" if day.status == "broken" else "estimate"
    about = observed | {
        "day": number,
        "date": date.today().isoformat(),
        "file": batch.name,
        "id_column": batch.schema.id if has_id.any() else None,
        "n_rows": len(frame),
        "n_versions": ledger.days[earlier]["n_versions"] + 1 if earlier else 1,
    }
    rows = frame.assign(print=again.row_prints(batch, observed["faults"]))
    ledger.put_day(plain(about), digest, rows, as_sheet(decided, ledger.model.task))
    return number, frame
