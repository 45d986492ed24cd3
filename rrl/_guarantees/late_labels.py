"""Match late labels to the rows that a monitor remembers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrl._checks import Array
from rrl._guarantees.ids import as_keys, distinct, hashed, listed
from rrl._guarantees.tasks import Task


class Revealed(NamedTuple):
    """What :meth:`Monitor.reveal` made of some labels."""

    counted: int  #: How many labels were new or corrected.
    repeated: int  #: How many had come before. They count once.
    unknown: list  #: Ids that were never scored, or are forgotten.
    conflicting: list  #: Ids that got two labels at once. Neither counts.
    new_labels: list  #: Labels that are none of the model's classes. They count as errors.
    corrected: Any = ()  #: Ids whose label has replaced an earlier one.

    def warnings(self) -> list[str]:
        """A sentence for each kind of trouble."""
        sentences = {
            "The ids {} were never scored, or so long ago that they are forgotten (see max_delay "
            "and max_waiting). Their labels were left out.": self.unknown,
            "The ids {} have conflicting labels, which were left out.": self.conflicting,
            "The labels {} are none of the model's classes, and count as errors.": self.new_labels,
        }
        return [sentence.format(listed(ids)) for sentence, ids in sentences.items() if ids]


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
