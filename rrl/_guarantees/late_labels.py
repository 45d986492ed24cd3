"""Match late labels to the rows that a monitor remembers."""

import numpy as np
import pandas as pd

from rrl._checks import Array
from rrl._guarantees.ids import as_keys, distinct, hashed
from rrl._guarantees.ledger import Revealed
from rrl._guarantees.tasks import Task


def enter_labels(task: Task, ids: Array, y: Array, labels: Array) -> Revealed:
    """Enter `y`, whose numbers are `labels`. Each replaces an earlier one, if it is a class."""
    ledger = task.ledger
    rows = ledger.rows
    at = ledger.find(as_keys(ids))
    at[at < 0] = ledger.find(hashed(ids[at < 0]))  # the row may be scored under the id's text
    is_known = at >= 0
    is_agreed = pd.Series(labels).groupby(at).transform("nunique").to_numpy() == 1
    is_valid = is_known & is_agreed
    is_strange = (labels < 0) & (task.curve is not None)
    earlier = np.append(rows["label"], np.nan)[at]
    is_new = is_valid & ~pd.Index(at).duplicated() & (labels != earlier)
    is_new[is_strange & (earlier >= 0)] = False
    rows["label"][at[is_new]] = labels[is_new]
    for batch in np.unique(rows["batch"][at[is_new]]):
        task.count(batch)
    unknown = distinct(ids[~is_known])
    if rows["batch"].min(initial=len(ledger.records)) > 0:  # some rows are forgotten
        ledger.n_late += len(unknown)
    return Revealed(
        counted=int(is_new.sum()),
        repeated=int(np.sum(is_valid & ~is_new)),
        unknown=unknown,
        conflicting=distinct(ids[is_known & ~is_agreed]),
        new_labels=distinct(y[is_strange]),
        corrected=distinct(ids[is_new & ~np.isnan(earlier)]),
    )
