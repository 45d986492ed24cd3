"""One run of ``rrl watch``: count the labels that have come, and score the day's file."""

import zlib
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rrl_audit.arrays import Record
from rrl_audit.model.batch import verdict
from rrl_audit.quiet import quiet
from rrl_audit.reading.table import NoRows, Reading, listed, matches
from rrl_audit.report import pages
from rrl_audit.report.folder import PAGE, RESULTS, check_folder, is_as_written
from rrl_audit.report.text import as_json
from rrl_audit.results import results_file
from rrl_audit.scoring import Batch, open_model, reading_for
from rrl_audit.watch.day import enter_day, read_day
from rrl_audit.watch.ids import id_names
from rrl_audit.watch.labels import NO_LABELS, count_labels, read_labels, usable
from rrl_audit.watch.ledger import Ledger, open_ledger


@quiet()
def watch(options: Namespace) -> Record:
    """Do the run, and return the content of ``results.json``."""
    folder = check_folder(options.out, [options.model, options.data, options.labels], "watch")
    path = Path(options.model).expanduser().resolve()
    # The copy's name tells which path it came from, so that no other model passes for a later one.
    copy = folder / f"watched-{zlib.crc32(bytes(path)):08x}.rrl"
    is_outdated = copy.exists() and is_as_written(path) and copy.read_bytes() != path.read_bytes()
    model = open_model(copy if is_outdated else path, options.own_model, options.encoder)
    reading = reading_for(model.schema, options, *id_names(model.schema, options.id))
    if is_outdated:
        reading.warn(
            f"A later audit has replaced {options.model}, so this watch goes on with its own copy, "
            f"{copy}. To watch the new model, give a new folder as --out."
        )
    batch = None
    if options.data:
        try:
            batch = read_day(model, options, reading)
        except NoRows as error:
            if not options.labels:
                raise
            reading.warn(f"{error} No day was added.")
        is_workbook = ".xls" in Path(options.data).suffix.lower()  # or --sheet is for the labels
        reading = replace(reading, header=None, sheet=None if is_workbook else options.sheet)

    with open_ledger(folder, model) as ledger:
        results = results_file(_update(ledger, batch, options, reading), model, reading)
        results["headline"] = pages.sentence("watch_headline", results)
        page = pages.html("watch", results, page=True)
        contents = {PAGE: page.encode(errors="replace"), RESULTS: as_json(results)}
        if not copy.exists():
            contents[copy.name] = path.read_bytes()
        results["warnings"] += ledger.commit(results["day"], contents)
    return results


def _update(ledger: Ledger, batch: Batch | None, options: Namespace, reading: Reading) -> Record:
    """The labels of earlier days count before the day is scored, and its own only after."""
    model = ledger.model
    monitor = ledger.monitor
    monitor.max_delay = monitor.max_waiting  # only the number of waiting rows is limited
    monitor.unchecked = _features_of(options.unchecked, model.schema.owners)
    day = n_before = len(ledger.days)
    if not (batch or day):
        raise ValueError(f"--out: {options.out} has no day yet, so give a FILE with rows to score.")
    todays = batch.frame.id if batch else []
    labels = read_labels(options, reading, ledger, todays) if options.labels else NO_LABELS
    is_todays = labels.id.isin(todays)
    counts = count_labels(labels[~is_todays], ledger, reading)
    if batch:
        day, rows = enter_day(batch, options, ledger)
        labels = pd.concat([labels[is_todays], usable(rows, model.task, reading)])
        counts.update(count_labels(labels, ledger, reading))
    days = _days(ledger)
    return {
        "label": model.schema.label,
        "file": batch and batch.name,
        "day": day,
        "is_repeat": bool(batch) and day <= n_before,
        "status": days[day - 1]["status"],
        "risk": monitor.risk,
        "promise": monitor.promise,
        "labels": counts,
        "batches": days,
    }


def _features_of(columns: list[str], owners: dict[str, str]) -> list[str]:
    if unknown := [name for name in columns if not matches(name, list(owners.values()))]:
        raise ValueError(f"--unchecked: the model does not read {listed(unknown)}.")
    return [name for name, owner in owners.items() if matches(owner, columns)]


def _days(ledger: Ledger) -> list[Record]:
    """Each day's figures, what was seen when it was scored, and its status as it stands now."""
    history = ledger.monitor.history.drop(columns=["batch", "risk", "note"])
    days = [
        record | ledger.days[batch + 1] | verdict(ledger.monitor, batch)
        for batch, record in enumerate(history.to_dict("records"))
    ]
    return [{"note": pages.sentence("watch_note", {"day": day})} | day for day in days]
