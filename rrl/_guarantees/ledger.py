"""The scored rows that a monitor remembers, and what each batch and its labels have shown."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rrl._checks import Array
from rrl._guarantees.ids import as_keys, listed

LATEST = 3  # the fewest batches whose labels are tested together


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


class Tally(NamedTuple):
    """What the labels of a batch show. Up to `usual_auc`, it adds up over batches."""

    n_batches: Any = 0  # 1 once it has a label
    n_labeled: Any = 0
    n_right: Any = 0
    n_checked: Any = 0  # the labelled rows that the promise is about
    n_errors: Any = 0  # among those
    n_strange: Any = 0  # labels that are no class
    loss: Any = 0  # the mean on all its rows, as far as the labels tell, times `n_labeled`
    pairs: Any = 0  # the weight of an AUROC, whose variance by chance is 1 / (12 pairs)
    auc: Any = 0  # times `pairs`
    usual_auc: Any = 0  # what the calibration expects of the same rows, times `pairs`
    error: Any = 0  # on all its rows, if what the labels show grows with the expected error
    precision: Any = np.nan
    flag_weight: Any = 1  # of a label for a row that was not accepted
    arrival: Any = 0  # the batches that had been scored when its latest label came


@dataclass
class Ledger:
    """Every batch's record and tally, and the rows of the latest ones.

    `rows` is a structured array. A row has the `key` of its id, its `batch`, a `label` that is NaN
    until it comes, a `score`, whether it was `accepted`, and whatever else the task needs.
    """

    rows: Array
    records: list[dict[str, Any]]  # each batch as it was scored; a dict takes least room in a file
    tallies: Array  # a row for each batch, with the fields of `Tally`
    n_rows: int = 0  # that were ever scored
    n_late: int = 0  # labels that may belong to forgotten rows
    forfeited: float = 0.0  # credit that was given up, so that a good past buys no bad future

    @classmethod
    def empty(cls, fields: dict[str, str]) -> Self:
        """A ledger whose rows have these further `fields`."""
        common = dict(key="u8", batch="i4", label="f8", score="f8", accepted="?")
        return cls(np.zeros(0, [*(common | fields).items()]), [], np.array([Tally()])[:0])

    @property
    def by_batch(self) -> Tally:
        """A tally of arrays, with an entry for each batch."""
        return Tally(*self.tallies.T)

    @property
    def total(self) -> Tally:
        return Tally(*self.tallies.sum(axis=0))

    @property
    def is_sound(self) -> Array:
        """Whether each batch had no fault."""
        return np.array([not record["faults"] for record in self.records], dtype=bool)

    def column(self, name: str) -> Array:
        return np.array([record[name] for record in self.records], dtype=float)

    def find(self, keys: Array) -> Array:
        """The position of each key's row, or -1."""
        return pd.Index(self.rows["key"]).get_indexer(keys)

    def new_rows(self, ids: Array, scores: Array, replaces: int | None) -> tuple[Array, int]:
        """The rows of a batch, with any labels that they already have, and its number.

        A batch repeats, completes or mends an earlier one if it has most of its ids. Ids that start
        again each day have too, so the scores must also agree, unless that batch was broken.
        """
        if (missing := pd.isna(ids)).any():
            raise ValueError(f"Every row needs an id, but row {missing.argmax()} has none.")
        keys = as_keys(ids)
        at = self.find(keys)
        known = at >= 0
        earlier = self.rows[at[known]]
        batch = len(self.records) if replaces is None else replaces
        if replaces is None and known.any():
            last = int(earlier["batch"].max())
            has_most = len(earlier) > np.sum(self.rows["batch"] == last) / 2
            if has_most and (not self.is_sound[last] or _agree(earlier["score"], scores[known])):
                batch = last
        repeats = {
            "this": ids[pd.Index(keys).duplicated()],
            "an earlier": ids[known][earlier["batch"] != batch],
        }
        for where, repeated in repeats.items():
            if len(repeated):
                raise ValueError(
                    f"The ids {listed(repeated)} are repeated from {where} "
                    "batch, so a late label could not find its row. Nothing was scored. To score "
                    "a batch again, pass its number as replaces=."
                )
        rows = np.zeros(len(ids), self.rows.dtype)
        rows["key"] = keys
        rows["batch"] = batch
        rows["score"] = scores
        rows["label"] = np.nan
        rows["label"][known] = earlier["label"]
        return rows, batch

    def clear(self, batch: int) -> None:
        """Take out that batch's rows and labels, if it has any."""
        self.tallies[batch : batch + 1] = Tally()
        self.rows = self.rows[self.rows["batch"] != batch]

    def add(self, batch: int, record: dict[str, Any], rows: Array) -> None:
        """Enter a new batch, or put one in the place of one that was cleared."""
        self.records[batch : batch + 1] = [record]
        self.tallies = np.vstack([self.tallies, Tally()])[: len(self.records)]
        self.rows = np.concatenate([self.rows, rows])
        self.n_rows += len(rows)

    def forget(self, max_delay: int, max_waiting: int, keep: int) -> None:
        """Drop the oldest batches' rows, but none from the batch `keep` on."""
        batches = self.rows["batch"]
        ages = len(self.records) - 1 - batches
        n_waiting = np.bincount(ages).cumsum()[ages]
        self.rows = self.rows[(ages <= max_delay) & (n_waiting <= max_waiting) | (batches >= keep)]


def latest(tallies: Array, count: str, enough: float) -> Tally:
    """The sum of the last few tallies with labels, or more until their `count` is `enough`."""
    backward = tallies[::-1]
    running = Tally(*backward.cumsum(axis=0).T)
    n_short = np.sum((running.n_batches < LATEST) | (getattr(running, count) < enough))
    return Tally(*backward[: n_short + 1].sum(axis=0))


def _agree(old: Array, new: Array) -> bool:
    """Whether two versions of some rows' scores are mostly equal, or rank them alike."""
    correlation = pd.DataFrame(np.c_[old, new]).corr("spearman", min_periods=30)[0][1]
    return np.isclose(old, new).mean() > 0.5 or correlation > 0.5


def labeled(rows: Array) -> Array:
    return rows[~np.isnan(rows["label"])]
