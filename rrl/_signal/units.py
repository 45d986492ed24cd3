"""Put the columns in comparable units."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from rrl._checks import Array
from rrl._columns import MIN_ROWS
from rrl._scaling import spread
from rrl._signal.mixture import group_means
from rrl._signal.spectrum import FEW_ROWS, LARGE_SAMPLE, SAMPLE, WIDE_RANK, fit_spectrum

CLEAR_GAIN = 0.02  # in accuracy, beyond two standard errors, that decides between two forms
TRIAL_RIDGE = 0.1  # steadies the discriminant of that comparison
HEAVY_TAIL = 1.5  # a tail is glaring if the column's spread is this many interquartile ranges
CLEARLY_NORMAL = 0.05  # the R² that a transform must add to a column's normal quantile plot
ALIKE_SPREADS = 3  # columns whose spreads differ by less are in the same units
OUTSIZE_SPREAD = 5  # one that is so much wider than the median column is not
IN_ORDER = 0.9  # the rank correlation of spreads that fall as those of principal components do
MIN_COMPONENTS = 8  # fewer columns may be in that order by chance


class Units(NamedTuple):
    """x becomes (x − center) / scale, after arcsinh has drawn in the heavy-tailed columns."""

    heavy: Array  # those columns' numbers
    origins: Array  # where each of them is left straight
    knees: Array  # and up to what distance
    center: Array  # (m,)
    scale: Array  # (m,)

    @np.errstate(over="ignore")
    def standardise(self, X: Array) -> Array:
        """A new array of the rows in standard units, whose mean variance is 1. NaN stays."""
        rows = X - self.center
        if len(self.heavy):
            drawn = np.arcsinh((X[:, self.heavy] - self.origins) / self.knees)
            rows[:, self.heavy] = drawn - self.center[self.heavy]
        rows /= self.scale
        return rows

    def restore(self, Z: Array) -> tuple[Array, Array]:
        """The rows in their first units, and the slope of undoing the heavy columns' arcsinh."""
        X = Z * self.scale + self.center
        drawn = X[:, self.heavy].clip(-50, 50)  # so that squares stay finite
        X[:, self.heavy] = self.origins + self.knees * np.sinh(drawn)
        return X, self.knees * np.cosh(drawn)


def fit_units(
    X: Array, y: Array, scale: str, groups: list[Array], rng: np.random.Generator, *, table: bool
) -> tuple[Units, str]:
    """The units of rows that may have gaps, and whether they scale "columns" or "none".

    In a `table`, columns in units of their own have their long tails drawn in. That distorts
    additive noise, so it is otherwise done only if it clearly helps to tell the classes apart.
    """
    some = rng.permutation(len(X))[:LARGE_SAMPLE]
    y = y[some]
    # The rows are in random order, so copying a neighbour into each gap keeps a column's spread.
    X = pd.DataFrame(X[some]).ffill().bfill().fillna(0).to_numpy()
    sizes = _column_spreads(X)
    by_column = _needs_scaling(X, y, sizes, groups) if scale == "auto" else scale == "columns"
    amounts = table and by_column
    middle = stats.iqr(X, axis=0)
    glaring = np.any((middle > 0) & (sizes > HEAVY_TAIL * middle))
    if amounts or (glaring and scale != "none"):
        units = _scaled(X, _long_tails(X), by_column=True)
        if amounts or _compare(units.standardise(X), X / sizes, y) > 0:
            return units, "columns"
    return _scaled(X, [], by_column=by_column), "columns" if by_column else "none"


def _scaled(X: Array, tails: list[Array], *, by_column: bool) -> Units:
    """The units that draw in these `_long_tails`."""
    heavy, origins, knees = np.reshape(tails, (-1, 3)).T
    ones = np.ones(X.shape[1])
    units = Units(heavy.astype(int), origins, knees, 0 * ones, ones)
    X = units.standardise(X)
    sizes = _column_spreads(X) if by_column else ones
    center = X.mean(axis=0)
    return units._replace(center=center, scale=sizes * spread((X - center) / sizes))


def _long_tails(X: Array) -> list[Array]:
    """Each column that an arcsinh makes clearly more normal, with its origin and its knee.

    About 0 it is nearly the logarithm of an amount. About the middle it draws in both tails.
    The mildest is taken that is not clearly worse than the best.
    """
    n = len(X)
    normal = stats.norm.ppf(np.arange(0.5, n) / n)

    def normality(ordered: Array) -> float:
        ordered = ordered - ordered.mean()
        return np.mean(ordered / spread(ordered) * normal) ** 2 / normal.var()

    tails = []
    for j, column in enumerate(np.sort(X.T)):
        sizes = np.sort(np.abs(column[column != 0]))
        if len(sizes) < FEW_ROWS:
            continue
        shapes = [(0, sizes[: max(len(sizes) // part, MIN_ROWS)].mean()) for part in (20, 2)]
        if np.ptp(middle := column[n // 4 : 3 * n // 4]):
            shapes.append((middle.mean(), 2.5 * spread(middle - middle.mean())))
        fits = np.array([normality(np.arcsinh((column - at) / knee)) for at, knee in shapes])
        enough = fits.max() - CLEARLY_NORMAL
        if enough > normality(column) + 3 / n:
            tails.append(np.append(j, np.array(shapes)[fits >= enough][-1]))
    return tails


def _column_spreads(X: Array) -> Array:
    """Each column's spread. A constant column gets the typical one.

    A mostly constant column, such as an indicator or a pixel at the edge of an image, is measured
    only where it departs from its usual value. Its standard deviation would magnify it.
    """
    departures = X - np.median(X, axis=0)
    moved = np.count_nonzero(departures, axis=0)
    busy = 2 * moved > len(X)
    departures -= busy * departures.mean(axis=0)
    counted = np.where(busy, len(X), moved.clip(min=1))
    sizes = np.hypot.reduce(departures) / np.sqrt(counted)  # hypot cannot overflow
    return np.where(sizes, sizes, np.median(sizes[sizes > 0].tolist() or 1))


def _needs_scaling(X: Array, y: Array, sizes: Array, groups: list[Array]) -> bool:
    """Whether the columns seem to be in different units. Held-out accuracy decides if it can.

    Unless `groups` are of one size, drift in the widest looks like a fault of that group alone.
    """
    if sizes.max() < ALIKE_SPREADS * sizes.min():
        return False
    if verdict := _compare(X / sizes, X, y):
        return verdict > 0
    widths = [sizes[columns].max() for columns in groups]
    if widths and max(widths) > OUTSIZE_SPREAD * min(widths):
        return True
    falling = np.corrcoef(sizes.argsort(), range(len(sizes)))[0, 1] < -IN_ORDER
    outsize = sizes.max() > OUTSIZE_SPREAD * np.quantile(sizes, 0.5, method="lower")
    return outsize and not (falling and len(sizes) >= MIN_COMPONENTS)


def _compare(one: Array, other: Array, y: Array) -> int:
    """1 if the rows are clearly easier to classify in `one` form, -1 if in the `other`, else 0."""
    gain = _hits(one, y) - _hits(other, y)
    clear = abs(gain.mean()) > CLEAR_GAIN + 2 * stats.sem(gain, ddof=0)
    return np.sign(gain.mean()) * clear


def _hits(X: Array, y: Array) -> Array:
    """1 where a discriminant, fitted on the other half of a sample of the rows, is right."""
    X = X[:SAMPLE] - X[:SAMPLE].mean(axis=0)
    X /= spread(X)
    hits = np.zeros(len(X))
    for known, held in permutations([np.s_[: len(X) : 2], np.s_[1 : len(X) : 2]]):
        classes, codes = np.unique_inverse(y[known])
        ones = np.ones(len(codes))
        means = group_means(X[known], codes, ones)
        within = fit_spectrum(X[known] - means[codes], ones, WIDE_RANK)
        directions, intercepts = within.discriminant(means, TRIAL_RIDGE)
        hits[held] = classes[np.argmax(X[held] @ directions.T + intercepts, axis=1)] == y[held]
    return hits
