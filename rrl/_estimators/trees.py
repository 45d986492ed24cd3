"""Boosted trees as plain arrays, which a model file can hold under any scikit-learn."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from rrl._checks import Array
from rrl._estimators.domain import nearest
from rrl._signal.spectrum import FEW_ROWS

BLOCK = 512  # rows at a time, so that their nodes stay in the cache
N_TREES = 100  # scikit-learn's default, as are leaves of `FEW_ROWS`


class Trees(NamedTuple):
    """The nodes of all the trees, numbered through. A category is read as its level's rank."""

    ranks: dict[int, Array]  # of the levels, for each category's column
    baseline: Array  # (), or (k,) for the scores of k classes, each with its tree in each round
    roots: Array
    column: Array  # that a node tests, or -1 in a leaf
    threshold: Array
    children: Array  # (nodes, 3): where a cell up to the threshold leads, a larger one, and a gap
    value: Array

    def predict(self, X: Array) -> Array:
        blocks = np.array_split(X, 1 + len(X) // BLOCK)
        return np.concatenate([self._predict(_ranked(block, self.ranks)) for block in blocks])

    def _predict(self, X: Array) -> Array:
        nodes = np.tile(self.roots, len(X))
        starts = np.repeat(np.arange(len(X)) * X.shape[1], len(self.roots))  # of each one's row
        active = np.flatnonzero(self.column[nodes] >= 0)
        while len(active):
            at = nodes[active]
            cells = X.take(starts[active] + self.column[at])
            branch = (cells > self.threshold[at]) + 2 * np.isnan(cells)
            nodes[active] = at = self.children.take(3 * at + branch)
            active = active[self.column[at] >= 0]
        leaves = self.value[nodes].reshape(len(X), -1, *self.baseline.shape)
        return self.baseline + leaves.sum(axis=1)


def fit_trees(
    X: Array,
    y: Array,
    categorical: Array,
    weights: Array | None = None,
    kind: Any = HistGradientBoostingRegressor,
    **settings: Any,
) -> Trees:
    """scikit-learn's boosting on a matrix whose `categorical` columns hold levels' numbers."""
    ranks = {j: _level_ranks(X[:, j], y) for j in np.flatnonzero(categorical).tolist()}
    binned = np.apply_along_axis(_binned, 0, _ranked(X, ranks))
    leaf = int(np.clip(len(y) // 10, 1, FEW_ROWS))  # a few rows can still fill ten leaves
    boosting = kind(max_iter=N_TREES, min_samples_leaf=leaf, random_state=0)
    boosting.set_params(**settings).fit(binned, y, weights)

    # The trees have no public name.
    trees = [tree.nodes for step in boosting._predictors for tree in step]
    sizes = list(map(len, trees))
    roots = np.cumsum(sizes) - sizes
    nodes = np.concatenate(trees)
    gap = np.where(nodes["missing_go_to_left"], nodes["left"], nodes["right"])
    return Trees(
        ranks,
        boosting._baseline_prediction.squeeze(),
        roots,
        np.where(nodes["is_leaf"], -1, nodes["feature_idx"].astype(int)),
        nodes["num_threshold"].copy(),
        np.c_[nodes["left"], nodes["right"], gap] + roots.repeat(sizes)[:, None],
        nodes["value"].copy(),
    )


def _binned(cells: Array) -> Array:
    """Each cell as the nearest of at most 255 values. A column of nothing but gaps becomes 0.

    scikit-learn splits so few values half-way. Among more, it would store training cells.
    """
    gaps = np.isnan(cells)
    values = np.unique(np.nan_to_num(cells))
    return np.where(gaps & ~gaps.all(), np.nan, nearest(values[:: 1 + len(values) // 255], cells))


def _level_ranks(levels: Array, y: Array) -> Array:
    """The levels' order by their mean y, which is shrunk to the overall mean if they are rare."""
    seen = ~np.isnan(levels)
    levels = levels[seen].astype(int)
    means = np.bincount(levels, y[seen] - y.mean()) / (np.bincount(levels) + FEW_ROWS)
    return means.argsort().argsort()


def _ranked(X: Array, ranks: dict[int, Array]) -> Array:
    X = X.astype(float)
    for j, rank in ranks.items():
        X[:, j] = np.r_[rank, np.nan][np.fmin(X[:, j], len(rank)).astype(int)]
    return X
