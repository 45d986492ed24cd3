"""Summaries of healthy rows: each column's quantiles, and a Gaussian copula that joins them.

The copula is the covariance of a row's *features*: each number's normal score, and an indicator
for each common level, for a number's commonest value, and for a gap where gaps are usual.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import ndtr, ndtri

from rrl._checks import Array
from rrl._columns import MIN_ROWS, Columns

LEAST_ROWS = 20  # fewer different rows are too few to judge
MOST_ROWS = 2000  # of a batch that are judged
KNOTS = 128  # quantiles of each column
BLOCK = 200  # features that predict each other, so that cost grows only linearly with the width
COMMON = 0.03  # the share of rows that earns a level or a gap an indicator
FEW = 0.05  # the least share of rows that a fault strikes, or that a selection by a number keeps
SCORE = np.inf  # marks the feature that is a column's normal score


@dataclass(frozen=True, eq=False)
class Profile:
    """What healthy rows of m columns and d features are like. It holds no row."""

    columns: Columns
    groups: Array  # (m,) columns of one number may fail together
    n_rows: int
    distinct: bool  # whether most rows differ from each other
    varies: Array  # (m,) whether a column has values to judge: it is no constant and no counter
    steady: Array  # (m,) whether a column seems to hold one value for each period, like a price
    gaps: Array  # (m,) the share of empty cells
    quantiles: Array  # (m, KNOTS)
    owners: Array  # (d,) each feature's column
    marks: Array  # (d,) the value that it indicates, or SCORE
    means: Array  # (d,) of the features
    sizes: Array  # (d,) their mean distances from those
    variances: Array  # (2, d) of the features, and of those distances
    class_means: Array  # (classes, d) about the overall mean
    blocks: list[Array]  # the features that predict each other
    covariances: list[Array]  # of the features in each block

    @classmethod
    def of(
        cls, X: Any, labels: Any = 0, groups: Any = None, columns: Columns | None = None
    ) -> Self:
        """The profile of a frame or an array, whose class numbers are `labels`."""
        columns = columns or Columns.of(X)
        return cls.of_rows(columns.read(X), columns, labels, groups)

    @classmethod
    def of_rows(cls, rows: Array, columns: Columns, labels: Any, groups: Any) -> Self:
        """The profile of a matrix that `columns` has read."""
        n, m = rows.shape
        if len(set(columns.names)) < m:  # a fault must name one column
            columns = replace(columns, names=list(range(m)), named=False)
        groups = np.array(range(m) if groups is None else groups)
        for block in columns.blocks:
            groups[block] = groups[block[0]]
        steps = np.diff(rows[:MOST_ROWS], axis=0)
        is_counter = np.all((steps == steps[:1]) & (steps != 0), axis=0)
        kept, copies = sample(rows, 5 * MOST_ROWS)
        rows = rows[kept].astype(float)
        quantiles = np.array(list(map(_quantiles, rows.T)))
        gaps = np.isnan(rows).mean(axis=0)
        ranges = np.nan_to_num(np.ptp(quantiles, axis=1))
        # Some columns of embeddings hold only rounding errors.
        is_alive = ranges > 1e-4 * np.quantile(ranges, 0.1, method="lower")

        by_column = list(map(_marks, quantiles, gaps, columns.categorical))
        owners = np.repeat(range(m), list(map(len, by_column)))
        marks = np.concatenate(by_column)
        values = _features(rows, quantiles, owners, marks)
        means = values.mean(axis=0)
        values -= means
        by_class = pd.DataFrame(values).groupby(np.broadcast_to(labels, n)[kept])
        # A block has far fewer features than there are rows, so that no covariance spans just
        # those. Columns are dealt out in turn, so that it has a part of each group.
        dealt = owners % (1 + len(owners) // np.clip(n // 2, LEAST_ROWS, BLOCK))
        blocks = [np.flatnonzero(dealt == block) for block in np.unique(dealt)]
        return cls(
            columns=columns,
            groups=groups,
            n_rows=len(rows),
            distinct=copies == 1,
            varies=is_alive & ~is_counter,
            steady=~columns.categorical & list(map(_is_steady, rows.T, steps.T)),
            gaps=gaps,
            quantiles=quantiles,
            owners=owners,
            marks=marks,
            means=means,
            sizes=np.abs(values).mean(axis=0),
            variances=np.var([values, np.abs(values)], axis=1),
            class_means=by_class.mean().mul(by_class.size() > MIN_ROWS, axis=0).to_numpy(),
            blocks=blocks,
            covariances=[_moments(values[:, block]) for block in blocks],
        )

    def features(self, rows: Array, which: Array | slice = slice(None)) -> Array:
        """The `rows`' features about their usual means, (n, d), or just `which` of them."""
        values = _features(rows, self.quantiles, self.owners[which], self.marks[which])
        return values - self.means[which]

    def blend(self, X: Any) -> Self:
        """The profile that has moved a tenth of the way to the healthy, complete batch `X`."""
        rows = self.columns.read(X)
        rows = rows[sample(rows, MOST_ROWS)[0]]
        new = np.array(list(map(_quantiles, rows.T)))
        new = np.where(np.isnan(new), self.quantiles, new)
        pooled = np.c_[self.quantiles.repeat(9, axis=1), new]
        moved = replace(self, quantiles=np.sort(pooled)[:, 5::10])
        covariances = [
            0.9 * covariance + 0.1 * _moments(moved.features(rows, block))
            for block, covariance in zip(self.blocks, self.covariances, strict=True)
        ]
        gaps = 0.9 * self.gaps + 0.1 * np.isnan(rows).mean(axis=0)
        return replace(moved, gaps=gaps, covariances=covariances)

    def without_gaps(self, X: Any) -> Any:
        """A copy of the table `X` for a model that refuses gaps or unseen levels.

        In their place it has a category's first level, blank text, or a number's median given the
        columns that most of those rows have.
        """
        rows = self.columns.read(X).copy()
        gaps: Any = np.isnan(rows)
        for block, covariance in zip(self.blocks, self.covariances, strict=True):
            owners = self.owners[block]
            for k in np.flatnonzero((self.marks[block] == SCORE) & gaps[:, owners].any(axis=0)):
                j = owners[k]
                at = gaps[:, j]
                known = gaps[at].mean(axis=0)[owners] < 0.5
                slopes = np.linalg.lstsq(covariance[known][:, known], covariance[known, k], 1e-3)[0]
                levels = ndtr(self.features(rows[at], block[known]) @ slopes)
                rows[at, j] = np.quantile(self.quantiles[j], levels, method="lower")
        return self.columns.write(X, np.nan_to_num(rows), rare_as="")

    def explained_by_classes(self, rows: Array) -> float:
        """The share of the means' shift, beyond chance, that some mix of the classes gives."""
        shift = self.features(rows).mean(axis=0)
        errors = self.class_means - shift
        mix = nnls(np.c_[errors, np.ones(len(errors))].T, np.append(0 * shift, 1))[0]
        left = mix @ errors / mix.sum()
        chance = self.variances[0].sum() * (1 / len(rows) + 1 / self.n_rows) + 1e-12
        size = shift @ shift
        return np.clip((size - left @ left) / max(size - chance, 2 * chance), 0, 1)


def sample(rows: Array, size: int) -> tuple[Array, int]:
    """At most `size` positions, whatever the rows' order, and how often a typical row comes.

    Copies are next to each other. Those of a single row are a frozen feed, so each of them counts.
    """
    keys = [zlib.crc32(row.tobytes()) for row in rows]
    kept = np.argsort(keys, kind="stable")[:: 1 + (len(rows) - 1) // size]
    copies = np.unique_counts(keys).counts
    return kept, int(np.median(copies)) if len(copies) > 1 else 1


def _features(rows: Array, quantiles: Array, owners: Array, marks: Array) -> Array:
    """An indicator is 0 or 2, so that an even one has a score's variance. A gap's score is 0."""
    values = rows.T[owners].astype(float)
    for cells, owner, mark in zip(values, owners, marks, strict=True):
        if mark == SCORE:
            knots, counts = np.unique(quantiles[owner], return_counts=True)
            cells[:] = np.interp(cells, knots, ndtri((counts.cumsum() - counts / 2) / KNOTS))
        else:
            cells[:] = 2 * np.isclose(cells, mark, atol=0, equal_nan=True)
    return np.nan_to_num(values.T, copy=False)


def _quantiles(x: Array) -> Array:
    """Values that only a row or two hold are first averaged in fours, so none is stored."""
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    common = values.repeat(counts * (counts >= MIN_ROWS))
    rare = values.repeat(counts * (counts < MIN_ROWS))
    fours = rare[len(rare) % 4 // 2 :][: len(rare) // 4 * 4].reshape(-1, 4)
    pooled = np.sort(np.append(common, fours.mean(axis=1).repeat(4)))
    if not len(pooled):
        return np.full(KNOTS, np.nan)
    return pooled[np.arange(1, 2 * KNOTS, 2) * len(pooled) // (2 * KNOTS)]


def _is_steady(x: Array, steps: Array) -> bool:
    """Whether many values come in runs of rows, or else repeat without lying on a grid."""
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    if len(values) < 5 or counts.max() > counts.sum() / 3:
        return False
    spacing = np.diff(values)
    repeated = np.mean(counts >= MIN_ROWS) > 0.9 and np.median(spacing) > 3 * spacing.min()
    return repeated or np.mean(steps == 0) > 0.8


def _marks(quantiles: Array, gaps: float, categorical: bool) -> list[float]:
    """What each of a column's features indicates."""
    values, counts = np.unique(quantiles, return_counts=True)
    marks = [np.nan] if gaps > COMMON else []
    if categorical:
        return [*marks, *values[counts >= min(COMMON * KNOTS, counts.max())]]
    if len(values) > 2 and counts.max() > KNOTS / 10:
        marks.append(values[counts.argmax()])
    return [*marks, SCORE]


def _moments(values: Array) -> Array:
    return values.T @ values / len(values)
