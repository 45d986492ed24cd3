"""Wild cells: values that their column cannot hold, and that are read as missing."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from rrl._checks import Array
from rrl._columns import MIN_ROWS
from rrl._signal.spectrum import FEW_ROWS, SAMPLE

LARGEST = 1e50  # in standard units, so that squares stay finite
MIN_RANGE = 4  # deviations, which any column may reach although its training rows do not
REACH = 3  # times that range. A wrong cell within it is left for the posterior to find.
TAIL_LENGTHS = 7  # beyond the largest values, where a thousandth as many are left

WILD_GAP = 10  # a wild training cell lies this many times further out than the rest of its column
WILD_SHARE = 0.02  # mistakes are rarer than this,
CODE_SHARE = 0.1  # unless they hold one value, as a code for missing does
MARKS_CLASS = 1e-4  # the p-value below which far cells belong to a class, and are no mistake


def fit_reach(ranges: Array) -> Array:
    """How far out a new cell may lie, in columns whose rows have gone as far as `ranges`."""
    return np.ceil(REACH * np.maximum(ranges, MIN_RANGE))  # rounded, to give no row away


def within_reach(rows: Array, reach: Array) -> Array:
    """The standardised `rows` with NaN beyond the `reach`, unless noise makes a whole row large.

    A row that is twice the reach as a whole says nothing, and is scaled down to that.
    """
    rows = rows.clip(-LARGEST, LARGEST)
    size = np.abs(rows)
    seen = np.count_nonzero(size >= 0, axis=1)
    quartile = np.sort(size)[range(len(rows)), (seen - 1) // 4, None]
    # The lower quartile of noise is 0.32 deviations, so twelve times that is nearly four.
    rows[size > np.maximum(reach, 12 * quartile)] = np.nan
    length = np.sqrt(np.nansum(rows**2, axis=1, keepdims=True))
    return rows / np.maximum(length / np.linalg.norm(2 * reach), 1)


class Support(NamedTuple):
    """Amounts that cannot be real: a 0 that stands for "unknown", or a slip of the decimal point.

    On one scale or another they lie near the real ones, so no Gaussian would find them.
    """

    floors: Array  # (m,) an amount that is always positive does not lie from 0 up to this,
    ceilings: Array  # and one with a long tail does not lie above this
    fractions: Array  # a whole number is no fraction below this,
    hundreds: Array  # and no multiple of 100 above this

    @np.errstate(over="ignore")
    def rules_out(self, X: Array) -> Array:
        small = (self.floors > X) | ((self.fractions > X) & (X.round() != X))
        large = (self.ceilings < X) | ((self.hundreds < X) & (X.round(-2) == X))
        return (small & (X >= 0)) | large


def fit_support(X: Array, long_tails: Array) -> Support:
    """The bounds of the columns of amounts in `X`."""
    floors, fractions = np.zeros((2, X.shape[1]))
    ceilings, hundreds = np.full((2, X.shape[1]), np.inf)
    for j, column in enumerate(X.T):
        positive = np.sort(column[column > 0])
        if (n := len(positive)) < FEW_ROWS:
            continue
        whole = not (positive % 1).any()
        if np.sum(column <= 0) <= n / 600 and positive[0] > 3 * whole:  # a small count may be 0
            floors[j] = max(1 / _beyond(1 / np.flip(positive)), whole)
        if j in long_tails:
            ceilings[j] = _beyond(positive)
        if whole:
            top = positive[-max(n // 50, MIN_ROWS) :]
            fractions[j] = positive[-MIN_ROWS:].mean() / 100
            if np.mean(top % 100 == 0) < 0.1:
                hundreds[j] = max(top.mean(), 100 * positive[: n // 5].mean())
    return Support(floors, ceilings, fractions, hundreds)


@np.errstate(over="ignore")
def _beyond(ordered: Array) -> float:
    """A bound far above some positive values, by Hill's estimate of a power law."""
    tail = np.log(ordered[-max(len(ordered) // 20, FEW_ROWS) :])
    length = max(TAIL_LENGTHS * np.mean(tail - tail[0]), np.log(REACH))
    return np.exp(tail[-MIN_ROWS:].mean() + length)


def wild_in_training(X: Array, y: Array) -> Array:
    """The (row, column) of the few cells that lie far beyond the rest of their column.

    A mostly constant column says little about its own scale, so it is held against the typical
    column too. If it is constant but for those cells, they must hold one value or be two at most.
    """
    sample = pd.DataFrame(X[:: 1 + len(X) // SAMPLE])
    medians = sample.quantile(0.5, interpolation="lower")
    ordinary = abs(sample - medians).quantile(1 - WILD_SHARE, interpolation="lower")
    typical = np.median(ordinary[ordinary > 0].tolist() or np.inf)
    cells = []
    for j, median in enumerate(medians):
        column = np.abs(X[:, j] - median)
        seen = column >= 0
        if (n := seen.sum()) < FEW_ROWS:
            continue
        ordered = -np.sort(-column[seen])
        top = ordered[: int(CODE_SHARE * n)]
        following = ordered[1 : 1 + len(top)]
        gap = top / WILD_GAP > np.maximum(following, 0 if ordered[n // 2] else typical)
        few = np.arange(len(top)) < np.where(following, max(1, int(WILD_SHARE * n)), 2)
        if len(cuts := top[gap & (few | (top == top[0]))]):
            far = np.flatnonzero(column >= cuts[-1])
            cells += [(i, j) for i in far[~_mark_their_class(y[far], y[seen])]]
    return np.array(cells, dtype=int).reshape(-1, 2)


def _mark_their_class(far: Array, y: Array) -> Array:
    """For the classes of some `far` cells, whether such cells are too common there for mistakes."""
    sizes = np.bincount(y)
    counts = np.bincount(far)[far]
    chance = stats.hypergeom.sf(counts - 1, len(y), sizes[far], len(far)) * len(sizes)
    return (2 * counts > sizes[far]) | (chance < MARKS_CLASS)
