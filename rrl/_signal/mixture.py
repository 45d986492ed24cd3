"""The clean signal: a few Gaussians a class."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning

from rrl._checks import Array
from rrl._columns import MIN_ROWS
from rrl._signal.priors import CovariancePrior
from rrl._signal.spectrum import (
    LARGE_SAMPLE,
    SAMPLE,
    Spectrum,
    fit_spectrum,
    from_covariance,
    principal_factor,
)

SHARED_RANK = (24, 48)  # an eighth of the columns, within these; a row with gaps costs its cube
OWN_RANK = 10  # a component's own axes. More cost time, and add little.
OWN_SHARE = 0.75  # how much of a large component's covariance is its own; the rest steadies it
OWN_BUDGET = 2**17  # multiplications a row for the components' own axes
COMPONENTS = (3, 32)  # a class may have COLUMN_BUDGET / columns components, within these,
COLUMN_BUDGET = 160  # so that with few columns it can follow curves
ROWS_A_COMPONENT = (40, 100)  # a component needs as many rows as there are columns, within these
PRIOR_ROWS = 5  # that steady a component's shares of a category, besides one for each level


@dataclass(frozen=True, eq=False)
class Mixture:
    """Given j, the numbers are N(means[j], C_j) and each category is a multinomial.

    C_j = floor·I + sharedᵀ shared + own[j]ᵀ own[j].
    """

    owner: Array  # (J,) each component's class, in order
    log_weights: Array  # (J,) log p(j)
    means: Array  # (J, m)
    floor: float
    shared: Array  # (q, m)
    own: Array  # (J, r, m)
    log_prior: Array  # (K,) log p(k)
    log_levels: Array  # (levels + 1, J) log p(level | j), and last 0 for a gap

    def by_class(self, components: Array) -> Array:
        """p(k | x) from p(j | x), (·, n)."""
        if len(components) == len(self.log_prior):
            return components
        return (self.owner == np.arange(len(self.log_prior))[:, None]) @ components

    def draw(self, n: int) -> tuple[Array, Array]:
        """The numbers of n clean rows, and their components. They never change."""
        rng = np.random.default_rng(0)
        components = rng.choice(len(self.means), n, p=np.exp(self.log_weights))
        rows = rng.normal(self.means[components], np.sqrt(self.floor))
        rows += rng.standard_normal((n, len(self.shared))) @ self.shared
        for axes in self.own.swapaxes(0, 1):
            rows += rng.standard_normal((n, 1)) * axes[components]
        return rows, components


class Rows(NamedTuple):
    """Complete training rows."""

    X: Array  # the numbers in standard units
    levels: Array
    y: Array
    weights: Array  # with a mean of 1
    clusters: Array  # a number that the rows of one component share

    def take(self, at: Array) -> "Rows":
        return Rows(*(field[at] for field in self))


def fit_mixture(
    rows: Rows, starts: Array, priors: Sequence[CovariancePrior] = ()
) -> tuple[Mixture, Spectrum]:
    """The mixture with a component for each cluster, and the components' pooled spread.

    C_j blends the pooled covariance with the component's own, each cut to a few axes. The rows'
    levels are numbered from the categories' `starts`, as in a `Layout`.
    """
    X, levels, y, weights, clusters = rows
    n, m = X.shape
    _, first, component, counts = np.unique_all(_without_tiny(clusters, y))
    owner = y[first]
    means = group_means(X, component, weights)
    residuals = (X - means[component]) * np.sqrt(n / max(n - len(means), 1))
    pooled = _pooled(residuals, weights, priors)

    mass = np.bincount(component, weights) / weights.sum()
    rank = min(OWN_RANK, m, OWN_BUDGET // means.size, counts.max() - 1)
    share = OWN_SHARE * counts / (counts + rank) * (rank > 0) * (counts >= MIN_ROWS)
    common = pooled.truncated(np.clip(m // 8, *SHARED_RANK))
    shared = np.sqrt(1 - mass @ share) * common.factor
    # A class far smaller than the rest would be too narrow, and its rows would look broken. It
    # makes up its share from the pooled spread.
    borrowed = (mass @ share - share).clip(min=0) * (np.bincount(owner)[owner] == 1)
    lent = common.factor[:rank]
    own = np.zeros((len(means), rank, m))
    for j, at in enumerate(_rows_of_each(component) if rank else []):
        at = at[:: 1 + len(at) // SAMPLE]
        scaled = residuals[at] * np.sqrt(share[j] * weights[at, None] / weights[at].sum())
        spreads = np.vstack([scaled, np.sqrt(borrowed[j]) * lent])
        axes = principal_factor(spreads, rank, share[j] * common.rest)
        own[j, : len(axes)] = axes

    table = np.zeros((starts[-1] + 1, len(means)))
    np.add.at(table, (levels, component[:, None]), weights[:, None])
    *categories, _ = np.split(table, starts[1:])  # the last row counts gaps
    log_levels = np.vstack([*map(_log_shares, categories), 0 * mass])
    log_prior = np.log(np.bincount(owner, mass))
    mixture = Mixture(owner, np.log(mass), means, common.rest, shared, own, log_prior, log_levels)
    return mixture, pooled


def _without_tiny(clusters: Array, y: Array) -> Array:
    """A cluster of a row or two would give them away, so it joins the largest of its class."""
    sizes = np.bincount(clusters)[clusters]
    largest = np.zeros(y.max() + 1, dtype=int)
    order = np.lexsort([clusters, sizes])
    largest[y[order]] = clusters[order]
    return np.where(sizes < MIN_ROWS, largest[y], clusters)


def _pooled(residuals: Array, weights: Array, priors: Sequence[CovariancePrior]) -> Spectrum:
    if not priors:
        return fit_spectrum(residuals, weights, rank=SHARED_RANK[1])
    sample = (residuals.T * weights) @ residuals / weights.sum()
    n_rows: float = len(residuals)
    for prior in priors:
        sample, n_rows = prior.blend(sample, n_rows)
    return from_covariance(np.zeros(len(sample)), sample, n_rows)


def _log_shares(counts: Array) -> Array:
    """log p(level | j), shrunk toward the overall shares, and more so if there are many levels."""
    overall = counts.sum(axis=1, keepdims=True) + 1
    counts = counts + (len(counts) + PRIOR_ROWS) * overall / overall.sum()
    return np.log(counts / counts.sum(axis=0))


def cluster_classes(X: Array, y: Array, weights: Array, rng: np.random.Generator) -> Array:
    """A number for each row that the rows of one component share, by k-means within each class."""
    m = X.shape[1]
    most = np.clip(COLUMN_BUDGET // m, *COMPONENTS)
    least_rows = np.clip(m, *ROWS_A_COMPONENT)
    if m <= OWN_RANK and len(y) >= 4 * least_rows and y.any():  # or few classes will be split
        X = X * _relevance(X, y, rng)
    clusters = y * most
    for rows in _rows_of_each(y):
        if (k := min(len(rows) // least_rows, most)) > 1:
            some = rng.permutation(rows)[:SAMPLE]
            # Random starts, as k-means++ would spend components on outliers. A rough fit will do.
            kmeans = KMeans(k, init="random", n_init=1, max_iter=20, random_state=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                clusters[rows] += kmeans.fit(X[some], sample_weight=weights[some]).predict(X[rows])
    return clusters


def _relevance(X: Array, y: Array, rng: np.random.Generator) -> Array:
    """How much each column says of the class. K-means would cut along the others just as often."""
    some = rng.permutation(len(y))[:LARGE_SAMPLE]
    trees = ExtraTreesClassifier(10, max_features=None, min_samples_leaf=10, random_state=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of many small classes
        return trees.fit(X[some], y[some]).feature_importances_


def group_means(X: Array, group: Array, weights: Array) -> Array:
    """The weighted mean of the rows in each group, numbered from 0."""
    shares = weights / np.bincount(group, weights)[group]
    return sparse.csr_array((shares, (group, np.arange(len(X))))) @ X


def _rows_of_each(group: Array) -> list[Array]:
    return np.split(group.argsort(stable=True), np.bincount(group).cumsum()[:-1])
