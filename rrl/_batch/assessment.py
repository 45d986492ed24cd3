"""Assess a batch against a profile of healthy rows."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from rrl._batch.faults import BatchCheck, Fault, described, title, undo
from rrl._batch.profile import COMMON, FEW, LEAST_ROWS, MOST_ROWS, Profile, sample
from rrl._batch.relations import Relations
from rrl._batch.search import search
from rrl._checks import Array

MOVED = 0.01  # the chance that a batch from the profile's own source has "moved"
MANY = 5  # columns or levels, that are worth naming


class NewLevel(NamedTuple):
    """A value of a category that the healthy rows lacked, or hardly held."""

    column: Any
    level: Any
    share: float


class Assessment(NamedTuple):
    """What a batch's rows show, without answers or labels."""

    faults: Sequence[Fault] = ()
    doubts: Sequence[Fault] = ()  # faults that other rows or drift may explain; never repaired
    new_levels: Sequence[NewLevel] = ()
    n_tested: int = 0
    n_empty: int = 0  # rows without a cell
    judged: bool = False  # whether there were rows enough to find a fault
    p_value: float = 1.0  # of the hypothesis that the rows come from the profile's source
    size: float = 0.0  # the least that the largest move can be, in standard deviations
    most_moved: Sequence[Any] = ()  # the columns that have clearly moved, in order

    @property
    def moved(self) -> bool:
        return self.p_value < MOVED

    @property
    def notes(self) -> list[str]:
        """Sentences on what has changed but cannot be called a fault."""
        notes = [_doubt_note(doubt) for doubt in self.doubts]
        is_vague = notes and all(doubt.partner is None for doubt in self.doubts)
        if len(notes) > MANY or (is_vague and len(self.most_moved) == MANY):
            notes = ["Many columns have moved together, as they do when the source changes."]
        for name, group in groupby(self.new_levels, attrgetter("column")):
            levels = ", ".join(repr(new.level) for new in group)
            notes.append(f"{title(name)} holds new or very rare values: {levels}.")
        if self.n_tested and not self.judged:
            notes.append(f"Fewer than {LEAST_ROWS} different rows are too few to check.")
        return notes


def check_batch(profile: Profile, X: Any) -> BatchCheck:
    """The faults of the table `X`, its repair, and the notes."""
    assessment = assess(profile, X)
    faults = list(assessment.faults)
    return BatchCheck(faults, undo(profile.columns, X, faults), assessment.notes)


def assess(
    profile: Profile, X: Any, recent: Profile | None = None, unchecked: Sequence[Any] = ()
) -> Assessment:
    """Assess the table `X`. An `unchecked` column's only fault is to go missing.

    A fault is abrupt, so it must show against the `recent` profile, if there is one. Unless it is
    gross it must show against `profile` too, as a column that returns to normal changes abruptly.
    """
    columns = profile.columns
    if not np.ndim(unchecked) or set(unchecked).difference(columns.names):
        raise ValueError(f"unchecked must be a list of the columns of X, not {unchecked!r}.")
    X = columns.complete(X)
    given = columns.read(X)
    kept, copies = sample(given, len(given))
    if profile.distinct:  # repeating a batch adds no evidence
        kept = kept[::copies]
    kept = kept[:: 1 + (len(kept) - 1) // MOST_ROWS]
    rows = given[kept].astype(float).clip(-1e200, 1e200)  # so that sums stay finite
    n_empty = int(np.isnan(given).all(axis=1).sum())

    new_levels = []
    unseen = {}
    for j, cells in columns.unseen(X).items():
        rows[pd.notna(cells[kept]), j] = len(columns.levels[j])  # a rare level, and no gap
        shares = pd.Series(cells).value_counts() / len(cells)
        common = shares[shares > max(COMMON, 2 / len(cells))]
        if len(common):
            unseen[j] = pd.Categorical(cells[kept]).set_categories(common.index)
        named = common if j in columns.rare else shares.head(max(len(common), MANY))
        new_levels += [NewLevel(columns.names[j], *pair) for pair in named.items()]
    if min(len(rows), profile.n_rows) < LEAST_ROWS:
        return Assessment([], [], new_levels, len(rows), n_empty)

    faults, doubts = _faults(recent or profile, rows, unchecked, unseen)
    if recent and faults:
        lasting = [fault.column for fault in _faults(profile, rows, unchecked, unseen)[0]]
        faults = [f for f in faults if f.column in lasting or (f.is_gross and f.kind == "rescaled")]
    blamed = [fault.column for fault in faults]
    new_levels = [new for new in new_levels if new.column not in blamed]
    return Assessment(faults, doubts, new_levels, len(rows), n_empty, True, *_move(profile, rows))


def _faults(
    profile: Profile, rows: Array, unchecked: Sequence[Any], unseen: dict[int, pd.Categorical]
) -> tuple[list[Fault], list[Fault]]:
    """The faults of all the blocks, in the columns' order, and the doubts. Each has its note."""
    faults: list[Fault] = []
    doubts: list[Fault] = []
    for block, covariance in zip(profile.blocks, profile.covariances, strict=True):
        sure, unsure = search(Relations(profile, block, covariance, rows), unchecked, unseen)
        faults += map(described, sure)
        doubts += map(described, unsure)
    if len(doubts) > max(MANY, len(faults)):  # repairing a few would set them against the rest
        faults = [f._replace(span=None) if f.kind == "rescaled" else f for f in faults]
    faults.sort(key=lambda fault: profile.columns.names.index(fault.column))
    return faults, doubts


def _move(profile: Profile, rows: Array) -> tuple[float, float, list]:
    """Two-sample tests of each feature's mean and size, with Bonferroni's correction."""
    values = profile.features(rows)
    moves = np.array([values, np.abs(values) - profile.sizes])
    chance = np.sqrt(1 / len(rows) + 1 / profile.n_rows)
    spread = np.sqrt(np.maximum(profile.variances, moves.var(axis=1)) + FEW)
    z = np.abs(moves.mean(axis=1)) / spread / chance
    p_value = min(2 * ndtr(-z.max()) * z.size, 1)
    clear = pd.Series(z.max(axis=0) - 3).groupby(profile.owners).max().nlargest(MANY)
    most_moved = [profile.columns.names[j] for j in clear.index[clear > 0]]
    return float(p_value), max(clear.max(), 0) * chance, most_moved


def _doubt_note(doubt: Fault) -> str:
    name = title(doubt.column)
    if doubt.partner is None:
        return f"{name} has changed, but other rows or drift may explain that. It was left alone."
    other = title(doubt.partner)
    return f"{name} no longer agrees with {other}. Either may be wrong, so both were left alone."
