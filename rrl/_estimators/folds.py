"""Which rows are held out together, so that their errors are like those of new rows."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from rrl._checks import Array

FOLDS = 5
HELD_OUT = 1500  # rows that suffice to calibrate on. A fold of over twice as many adds only time.
BY_CHANCE = 0.1  # a share of rows that have an equal, past which those are separate observations

Splits = list[tuple[Array, Array]]  # the rows to train on, and the rows to hold out


def observations(X: Array, y: Array | int = 0) -> Array:
    """A number for each row, which only its copies share.

    Equal rows with equal labels are copies. But all rows are separate observations if equal ones
    often differ in label, or if independent columns would produce them, as a few discrete ones do.
    """
    same_row = _number_rows(X)
    copy = _number_rows(np.c_[same_row, np.broadcast_to(y, len(X))])
    disputed = np.bincount(copy)[copy] < np.bincount(same_row)[same_row]
    if copy.max() + 1 < len(X):
        by_chance = len(X) * chance_of_equal(X[:: 1 + len(X) // HELD_OUT])
        if max(disputed.mean(), by_chance) > BY_CHANCE:
            return np.arange(len(X))
    return copy


def _number_rows(X: Array) -> Array:
    """A number that equal rows share. NaN equals NaN, and -0 equals 0."""
    rows = np.ascontiguousarray(np.nan_to_num(X + 0.0, nan=np.inf))
    return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]


def chance_of_equal(X: Array) -> float:
    """The probability that two rows agree, if the columns were independent."""
    shares = (np.unique_counts(column).counts / len(X) for column in X.T)
    return float(math.prod(share @ share for share in shares))


def quantile_bins(values: Array, n_bins: int) -> Array:
    """Each number's bin, counted from 0. Bins that coincide, as at a common value, are merged."""
    edges = np.quantile(values, np.arange(1, n_bins) / n_bins)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def make_folds(y: Array, rng: np.random.Generator, groups: Array | None = None) -> list[Array]:
    """The held-out rows of each fold, stratified by the classes `y`, with no group split.

    Every fit sees every class: a group stays in training if its fold would take a whole class.
    """
    groups = np.arange(len(y)) if groups is None else groups
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    rank = np.lexsort([rng.random(len(first)), y[first]]).argsort()
    fold = rank[group] % max(FOLDS, len(y) // (2 * HELD_OUT))

    confined = pd.Series(fold).groupby(y).transform("nunique") == 1
    spared = ~np.isin(group, group[confined])
    needed = math.ceil(HELD_OUT * FOLDS / len(y))
    return [np.flatnonzero(spared & (fold == k)) for k in np.unique(fold[spared])[:needed]]


def later_folds(groups: Array) -> Splits:
    """The last three fifths of the rows as four periods, each after the rows that precede it."""
    time = pd.factorize(groups)[0]  # a group comes when its first row does
    period = np.digitize(time / time.max(), [0.4, 0.55, 0.7, 0.85])
    return [
        (np.flatnonzero(period < k), np.flatnonzero(period == k)) for k in np.unique(period)[1:]
    ]


def follow_time(X: Array, y: Array, answers: Array) -> bool:
    """Whether y or the errors of held-out `answers` drift along the rows, beyond chance.

    They also do in a table that was merely sorted: by y, or by a column that is no even clock.
    """
    table = pd.DataFrame(np.c_[X, y])
    steps = np.sign(table.diff())
    keys = table.loc[:, steps.sum().abs() > 0.9 * steps.abs().sum()]
    clocks = keys.corrwith(table.index.to_series()).abs() > 0.99
    if len(y) < 50 or X.shape[1] in keys or (len(clocks) and not clocks.any()):
        return False
    runs = (np.array_split(values, 10) for values in (y, y - answers) if np.ptp(values))
    return any(stats.kruskal(*parts).pvalue < 1e-4 for parts in runs)
