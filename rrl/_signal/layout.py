"""Split a row into its numbers and its categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from rrl._checks import Array
from rrl._columns import MIN_ROWS, Columns


class Category(NamedTuple):
    """One column of levels' numbers, or a block of indicators."""

    columns: Array
    size: int  # how many levels it has
    known: int  # of which the first so many have a spelling; the last may stand for all rare ones

    def read(self, X: Array) -> Array:
        """Each row's level, or NaN if it shows none."""
        cells = X[:, self.columns]
        if len(self.columns) == 1:
            return cells[:, 0]
        on = cells > 0.5
        none = (cells <= 0.5).all(axis=1) & (self.size > len(self.columns))
        return np.select([on.sum(axis=1) == 1, none], [on.argmax(axis=1), self.size - 1], np.nan)

    def allows(self, X: Array) -> Array:
        """Which known levels each row may have, (n, known): an indicator of 0 rules its own out."""
        allowed = np.ones((len(X), self.known), dtype=bool)
        if len(self.columns) > 1:
            allowed[:, : len(self.columns)] = X[:, self.columns] != 0
        return allowed | ~allowed.any(axis=1, keepdims=True)

    def spell(self, levels: Array) -> Array:
        """What the columns hold at these `levels`, along a new last axis."""
        levels = levels[..., None]
        return levels if len(self.columns) == 1 else levels == np.arange(len(self.columns))


@dataclass(frozen=True, eq=False)
class Layout:
    """The levels of all the categories are numbered through. The next number stands for a gap."""

    numbers: Array  # the columns that hold numbers
    categories: tuple[Category, ...]

    @classmethod
    def of(cls, columns: Columns, X: Array) -> Self:
        categories = [
            Category(np.array([j]), max(len(levels) + (j in columns.rare), 1), len(levels))
            for j, levels in columns.levels.items()
        ]
        for block in columns.blocks:
            # Rows with no 1 show a level whose indicator was dropped.
            size = len(block) + int(np.sum(~X[:, block].any(axis=1)) >= MIN_ROWS)
            categories.append(Category(block, size, size))
        taken = [j for category in categories for j in category.columns]
        return cls(np.setdiff1d(np.arange(X.shape[1]), taken), tuple(categories))

    @cached_property
    def starts(self) -> Array:
        """The number of each category's first level, and last that of a gap."""
        return np.cumsum([0, *(category.size for category in self.categories)])

    def numbers_of(self, X: Array) -> Array:
        """The numbers. A table that has none gets one constant column."""
        if not self.categories:
            return X
        return X[:, self.numbers] if len(self.numbers) else np.zeros((len(X), 1))

    def levels_of(self, X: Array) -> Array:
        """Each row's level in each category, (n, categories)."""
        levels = np.empty((len(X), len(self.categories)), dtype=int)
        for c, category in enumerate(self.categories):
            levels[:, c] = np.fmin(self.starts[c] + category.read(X), self.starts[-1])
        return levels

    def indicators(self, levels: Array) -> sparse.csr_array:
        """(n, levels), with no 1 for a gap."""
        n, c = levels.shape
        parts = (np.ones(n * c), levels.ravel(), c * np.arange(n + 1))
        return sparse.csr_array(parts, shape=(n, self.starts[-1] + 1))[:, :-1]

    def shown(self) -> Array:
        """The levels that an encoding has an indicator for, above the column that each stands in.

        A block keeps its own indicators, and a column of two levels gets one.
        """
        pairs: list[tuple[int, int]] = []
        for start, (columns, size, _) in zip(self.starts, self.categories, strict=False):
            if len(columns) > 1:
                pairs += enumerate(columns, start)
            else:
                pairs += [(start + level, columns[0]) for level in range(size == 2, size)]
        return np.array(pairs, dtype=int).reshape(-1, 2).T
