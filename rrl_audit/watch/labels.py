"""Labels that come late: read them, and count each once."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rrl_audit.model.task import Task
from rrl_audit.reading import cells, files
from rrl_audit.reading.table import NoRows, Reading, Table, listed
from rrl_audit.report import pages
from rrl_audit.watch.ids import first_present, id_names, tidy
from rrl_audit.watch.ledger import Ledger

LEAST_LEAD = 1 / 3  # in votes a row, by which one of two unnamed columns must look like the labels
NO_LABELS = pd.DataFrame({"id": [], "given": [], "truth": []})


def read_labels(options: Any, reading: Reading, ledger: Ledger, todays: Any) -> pd.DataFrame:
    """The `id`, the label as `given` and its `truth`, for each row of ``--labels`` that has one.

    `todays` are the ids of the rows that this run will score.
    """
    model = ledger.model
    ids = [*id_names(model.schema, options.id), "id"]
    labels = [options.label or model.schema.label, "label"]
    reading = replace(reading, names=[*ids, *labels])
    try:
        table = files.read(options.labels, "labels", reading)
        id, label = first_present(table, ids), first_present(table, labels)
        if not (id and label) and table.frame.shape[1] == 2:
            unnamed = replace(reading, names=["column 1", "column 2"], header=False, notes=[])
            table = files.read(options.labels, "labels", unnamed)
            id, label = _by_values(table, reading, ledger, todays)
    except NoRows:  # no label came today
        return NO_LABELS
    if not (id and label):
        raise ValueError(
            f"--labels: {table.name} needs a column of ids called {ids[0]!r} and one of labels "
            f"called {labels[0]!r}, but has {listed(table.frame, 10)}. Rename them, or name "
            "them with --id and --label in a run without FILE. A day's own file, with its labels "
            "filled in, can be given again as FILE."
        )
    schema = replace(model.schema, id=id, label=label, groupings=())
    rows = schema.read_rows(table, reading, model.task)
    return usable(rows.assign(id=tidy(rows.id)), model.task, reading)


def usable(rows: pd.DataFrame, task: Task, reading: Reading) -> pd.DataFrame:
    """The rows with a label. A column that mostly holds no class is taken for a wrong one."""
    rows = rows[rows.given != ""]
    strange = rows.given[~task.has_truth(rows.truth)]
    if len(strange) > len(rows) / 2:
        _warn("mostly strange", strange, reading)
        return NO_LABELS
    return rows


def count_labels(labels: pd.DataFrame, ledger: Ledger, reading: Reading) -> Counter[str]:
    """Give the labels to the monitor, and warn of the odd ones."""
    scored = ledger.rows_with("id", labels.id)
    is_scored = labels.id.isin(scored.id)
    # A label that counted before its row was forgotten is not too late when it comes again.
    is_open = scored.day.isin(ledger.remembered_days()) | (scored.is_labeled == 0)
    due = labels[labels.id.isin(scored.id[is_open])]
    revealed = ledger.monitor.reveal(due.id.tolist(), due.truth.tolist())
    ledger.mark_labeled(due.id)
    _warn("unknown", labels.id[~is_scored], reading)
    _warn("conflicting", revealed.conflicting, reading)
    _warn("strange", due.given[~ledger.model.task.has_truth(due.truth)], reading)
    return Counter(
        n_counted=revealed.counted,
        n_repeated=revealed.repeated + is_scored.sum() - len(due),
        n_corrected=len(revealed.corrected),
        n_too_late=len(revealed.unknown),
    )


def _warn(kind: str, items: Any, reading: Reading) -> None:
    if items := sorted(set(items)):
        reading.warn(pages.sentence("watch_labels", {"kind": kind, "items": items}))


def _by_values(table: Table, reading: Reading, ledger: Ledger, todays: Any) -> Any:
    """The columns of ids and of labels in a pair, or None twice if the values leave that open.

    A cell votes for its column if it could be a label, and against it if it names a row. A first
    row that does neither is a header, and is taken out of the table.
    """
    task = ledger.model.task
    words = table.frame.apply(tidy)
    if task.is_number:
        is_label = words.apply(lambda column: pd.notna(cells.numbers(column, table.decimal)[0]))
    else:
        is_label = words.apply(reading.places, args=(task.names, table.name)) >= 0
    is_id = words.isin([*todays, *ledger.rows_with("id", words.stack()).id])
    if not (table.named or (is_label | is_id).iloc[0].any()):
        table.frame = table.frame[1:]
    if table.frame.empty:
        raise NoRows
    votes = (is_label.astype(int) - is_id)[words.all(axis=1)].mean().sort_values()
    return (None, None) if np.ptp(votes) < LEAST_LEAD else votes.index
