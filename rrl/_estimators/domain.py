"""The values that a drawn number may take, as a one-hot encoder or a logarithm demands."""

from typing import NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._columns import MIN_ROWS

MAX_VALUES = 256  # a column of more common values counts as continuous


class Domain(NamedTuple):
    """Of m columns of numbers. It holds no value that only a row or two have."""

    low: Array  # (m,) or NaN if the column was nearly empty
    high: Array
    majority: Array  # (m,) the value that most of a column's cells hold, or NaN
    grids: dict[int, Array]  # the values of each discrete column, in order

    def confine(self, X: Array) -> Array:
        """The numbers (..., m), each moved to the nearest value that its column may take."""
        X = np.fmin(np.fmax(X, self.low), self.high)
        for j, grid in self.grids.items():
            X[..., j] = nearest(grid, X[..., j])
        return X


def fit_domain(X: Array) -> Domain:
    """A column is discrete if a few common values fill nearly all of it."""
    low, high, majority = np.full((3, X.shape[1]), np.nan)
    grids = {}
    for j, column in enumerate(X.T):
        column = np.sort(column[~np.isnan(column)])
        if (n := len(column)) <= MIN_ROWS:
            continue
        low[j], high[j] = column[:MIN_ROWS].mean(), column[-MIN_ROWS:].mean()
        values, counts = np.unique_counts(column)
        common = counts >= MIN_ROWS
        if len(values) / 2 <= common.sum() <= MAX_VALUES and counts @ common >= 0.9 * n:
            grids[j] = values[common]
        if counts.max() > n / 2:
            majority[j] = column[n // 2]
    return Domain(low, high, majority, grids)


def nearest(values: Array, cells: Array) -> Array:
    """Each cell's nearest among the sorted `values`."""
    return values[np.searchsorted(values[:-1] / 2 + values[1:] / 2, cells)]
