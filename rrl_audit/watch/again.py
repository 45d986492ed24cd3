"""Is a file a day that has come before: complete, mended or in another order?"""

import pandas as pd

from rrl_audit.arrays import Record
from rrl_audit.model.repeats import fingerprints
from rrl_audit.reading.table import listed
from rrl_audit.scoring import Batch
from rrl_audit.watch.ledger import Ledger

NEARLY_ALL = 0.9  # of a day's rows must come again; a mended file may have lost a few
OTHER_IDS = "An id must name one row for good. Pass another column as --id, or --id '' for none."


def row_prints(batch: Batch, faults: list[Record]) -> pd.Series:
    """A number for each row, from its id and the columns that mending the `faults` leaves alone.

    Equal rows are told apart by their turn. A row that an outage has emptied gets no number.
    """
    features = batch.rows.features
    rows = batch.frame[["id"]].assign(cells=batch.rows.prints)
    if faulty := [fault["column"] for fault in faults]:
        is_sound = ~features.columns.map(batch.schema.owners).isin(faulty)
        if is_sound.any():
            rows["cells"] = fingerprints(features.loc[:, is_sound])
        rows = rows[features.notna().any(axis=1)]
    rows = rows.assign(turn=rows.groupby(["id", "cells"]).cumcount())
    return pd.util.hash_pandas_object(rows, index=False) // 2**11  # a float holds 53 bits


def day_by_ids(batch: Batch, ledger: Ledger) -> int | None:
    """The day whose ids these are. Ids that come again in any other way are refused."""
    known = ledger.rows_with("id", batch.frame.id)
    if known.empty:
        return None
    day = ledger.days[known.day.max()]
    is_whole = known.day.nunique() == 1 and len(known) >= NEARLY_ALL * day["n_rows"]
    if is_whole and (day["faults"] or known.print.isin(row_prints(batch, [])).mean() >= 0.5):
        return day["day"]
    raise ValueError(
        f"{batch.name} repeats the ids {listed(known.id)} from day {day['day']}, but is not that "
        f"day's file. Nothing was scored. {OTHER_IDS}"
    )


def day_by_rows(batch: Batch, ledger: Ledger) -> int | None:
    """The latest day of which nearly all the rows with a value are among these.

    Rows that repeat within a file also recur by chance, so then the day must have just these.
    """
    days = ledger.days
    # Each day's prints left out its faulty columns, so these rows get prints for each such set.
    faults = {str([f["column"] for f in day["faults"]]): day["faults"] for day in days.values()}
    prints = [number for each in faults.values() for number in row_prints(batch, each)]
    counts = ledger.rows_with("print", prints).groupby("day").size()
    has_repeats = pd.Index(batch.rows.prints).duplicated().mean() > 1 - NEARLY_ALL
    for day, count in counts.iloc[::-1].items():
        size = days[day]["n_rows"] - days[day]["n_empty"]
        if count >= (max(size, len(batch.rows)) if has_repeats else NEARLY_ALL * size):
            return day
    return None


def row_names(batch: Batch, day: int, ledger: Ledger) -> pd.Series:
    """Names such as day3-row17. A row that came on that day before keeps its name and label."""
    prefix = f"day{day}-row"
    by_place = prefix + (batch.frame.index.to_series() + 1).astype(str)
    if day not in ledger.days:
        return by_place
    known = ledger.rows_with("day", [day]).dropna()
    prints = row_prints(batch, ledger.days[day]["faults"])
    names = prints.map(dict(zip(known.print, known.id, strict=True))).dropna().astype(object)
    if all(names == by_place[names.index]):  # in the same order, so the rest were mended
        return by_place
    # The others get a suffix, as their places may name other rows.
    return names.combine_first(by_place + f"-again{ledger.days[day]['n_versions']}")
