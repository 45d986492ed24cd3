"""Summaries of healthy rows: each column's quantiles, and a Gaussian copula that joins them.

The copula is the covariance of a row's *features*: each number's normal score, and an indicator
for each common level, for a number's commonest value, and for a gap where gaps are usual.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from rrl._checks import Array
from rrl._columns import MIN_ROWS, Columns

LEAST_ROWS = 20  # fewer different rows are too few to judge
MOST_ROWS = 2000  # of a batch that are judged
KNOTS = 128  # quantiles of each column
BLOCK = 200  # features that predict each other, so that cost grows only linearly with the width
COMMON = 0.03  # the share of rows that earns a value an indicator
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
    means: Array  # (2, d) of the features, and of their sizes
    variances: Array  # (2, d) the same
    class_means: Array  # (classes, d) about the overall mean
    blocks: list[Array]  # the features that predict each other
    covariances: list[Array]  # of the features in each block

    @classmethod
    def of(
        cls, X: Any, labels: Any = None, groups: Any = None, columns: Columns | None = None
    ) -> Self:
        """The profile of a frame or an array, whose class numbers are `labels`."""
        columns = columns or Columns.of(X)
        return cls.of_rows(columns.read(X), columns, labels, groups)

    @classmethod
    def of_rows(cls, rows: Array, columns: Columns, labels: Any = None, groups: Any = None) -> Self:
        """The profile of a matrix that `columns` has read."""
        if len(set(columns.names)) < rows.shape[1]:  # a fault must name one column
            columns = replace(columns, names=list(range(rows.shape[1])), named=False)
        groups = np.array(range(rows.shape[1]) if groups is None else groups)
        for block in columns.blocks:
            groups[block] = groups[block[0]]
        steps = np.diff(rows[:MOST_ROWS], axis=0)
        counter = (steps[:1] != 0) & (steps == steps[:1])
        kept, counts = sample(rows, 5 * MOST_ROWS)
        labels = np.zeros(len(kept), dtype=int) if labels is None else np.asarray(labels, int)[kept]
        rows = rows[kept].astype(float)
        quantiles = np.array([_quantiles(x) for x in rows.T])
        gaps = np.isnan(rows).mean(axis=0)
        ranges = np.nan_to_num(np.ptp(quantiles, axis=1))
        # Some columns of embeddings hold only rounding errors.
        alive = ranges > 1e-4 * np.quantile(ranges, 0.1, method="lower")
        marks = list(map(_marks, quantiles, gaps, columns.categorical))
        owners = np.repeat(np.arange(len(marks)), list(map(len, marks)))
        values = features(rows, quantiles, owners, np.concatenate(marks))
        both = np.array([values, np.abs(values)])
        values -= values.mean(axis=0)
        members = np.equal.outer(np.arange(labels.max() + 1), labels)
        sizes = members.sum(axis=1, keepdims=True)
        blocks = _blocks(owners, len(rows))
        return cls(
            columns=columns,
            groups=groups,
            n_rows=len(rows),
            distinct=bool(np.mean(counts == 1) > 0.5),
            varies=alive & ~counter.all(axis=0),
            steady=np.array(list(map(_is_steady, rows.T, steps.T))),
            gaps=gaps,
            quantiles=quantiles,
            owners=owners,
            marks=np.concatenate(marks),
            means=both.mean(axis=1),
            variances=both.var(axis=1),
            class_means=(sizes > MIN_ROWS) * (members @ values) / sizes.clip(min=1),
            blocks=blocks,
            covariances=_moments(values, blocks),
        )

    def blend(self, X: Any) -> Self:
        """The profile that has moved a tenth of the way to the healthy batch `X`."""
        rows = self.columns.read(self.columns.complete(X))
        rows = rows[sample(rows, MOST_ROWS)[0]].astype(float)
        if len(rows) < LEAST_ROWS:
            return self
        new = np.array([_quantiles(x) for x in rows.T])
        new = np.where(np.isnan(new), self.quantiles, new)
        pooled = np.c_[self.quantiles.repeat(9, axis=1), new]
        moved = replace(self, quantiles=np.sort(pooled)[:, 5::10])
        moments = _moments(moved.features(rows) - self.means[0], self.blocks)
        return replace(
            moved,
            gaps=(9 * self.gaps + np.isnan(rows).mean(axis=0)) / 10,
            covariances=[(9 * a + b) / 10 for a, b in zip(self.covariances, moments, strict=True)],
        )

    def without_gaps(self, X: Any) -> Any:
        """A copy of the table `X` for a model that refuses gaps or unseen levels.

        In their place it has a number's median, a category's first level, or blank text.
        """
        rows = self.columns.read(X)
        medians = np.nan_to_num(self.quantiles[:, KNOTS // 2]) * ~self.columns.categorical
        return self.columns.write(X, np.where(np.isnan(rows), medians, rows), rare_as="")

    def explained_by_classes(self, rows: Array) -> float:
        """The share of the means' shift, beyond chance, that some mix of the classes gives."""
        shift = self.features(rows).mean(axis=0) - self.means[0]
        errors = self.class_means - shift
        mix = nnls(np.c_[errors, np.ones(len(errors))].T, np.append(0 * shift, 1))[0]
        left = mix @ errors / mix.sum()
        chance = self.variances[0].sum() * (1 / len(rows) + 1 / self.n_rows) + 1e-12
        size = shift @ shift
        return np.clip((size - left @ left) / max(size - chance, 2 * chance), 0, 1)

    def features(self, rows: Array) -> Array:
        """The (n, d) features of the `rows`."""
        return features(rows, self.quantiles, self.owners, self.marks)


def features(rows: Array, quantiles: Array, owners: Array, marks: Array) -> Array:
    """An indicator is 0 or 2, so that an even one has a score's variance. A gap's score is 0."""
    values = rows.T[owners].astype(float)
    for cells, owner, mark in zip(values, owners, marks, strict=True):
        if mark == SCORE:
            knots, counts = np.unique(quantiles[owner], return_counts=True)
            cells[:] = np.interp(cells, knots, ndtri((counts.cumsum() - counts / 2) / KNOTS))
        else:
            cells[:] = 2 * np.isclose(cells, mark, atol=0, equal_nan=True)
    return np.nan_to_num(values.T, copy=False)


def _blocks(owners: Array, n_rows: int) -> list[Array]:
    """The features of each block: far fewer than the rows, so that no covariance spans just those.

    Columns are dealt out in turn, so that a block has a part of each group.
    """
    dealt = owners % (1 + len(owners) // np.clip(n_rows // 2, LEAST_ROWS, BLOCK))
    return [np.flatnonzero(dealt == block) for block in np.unique(dealt)]


def sample(rows: Array, size: int) -> tuple[Array, Array]:
    """At most `size` positions, whatever the rows' order, and the copies of each different row."""
    keys = np.array([zlib.crc32(row.tobytes()) for row in rows])
    order = np.argsort(keys, kind="stable")
    kept = order[np.linspace(0, len(rows) - 1, min(size, len(rows))).round().astype(int)]
    return kept, np.unique(keys[kept], return_counts=True)[1]


def _quantiles(x: Array) -> Array:
    """Values that only a row or two hold are first averaged in fours, so none is stored."""
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    common = np.repeat(values, counts * (counts >= MIN_ROWS))
    rare = np.repeat(values, counts * (counts < MIN_ROWS))
    fours = rare[len(rare) % 4 // 2 :][: len(rare) // 4 * 4].reshape(-1, 4)
    pooled = np.sort(np.r_[common, fours.mean(axis=1).repeat(4)])
    if not len(pooled):
        return np.full(KNOTS, np.nan)
    return pooled[(2 * np.arange(KNOTS) + 1) * len(pooled) // (2 * KNOTS)]


def _is_steady(x: Array, steps: Array) -> bool:
    """Whether many values come in runs of rows, or else repeat without lying on a grid."""
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    if len(values) < 5 or counts.max() > counts.sum() / 3:
        return False
    spacing = np.diff(values)
    repeated = np.mean(counts >= MIN_ROWS) > 0.9 and np.median(spacing) > 3 * spacing.min()
    return repeated or np.mean(steps == 0) > 0.8


def _marks(quantiles: Array, gaps: float, categorical: bool) -> list[float]:
    values, counts = np.unique(quantiles, return_counts=True)
    marks = [np.nan] * int(gaps > COMMON)
    if categorical:
        return [*marks, *values[counts >= min(COMMON * KNOTS, counts.max())]]
    has_default = len(values) > 2 and counts.max() > KNOTS / 10
    return [*marks, SCORE, *[values[counts.argmax()]] * int(has_default)]


def _moments(values: Array, blocks: list[Array]) -> list[Array]:
    return [values[:, block].T @ values[:, block] / len(values) for block in blocks]
