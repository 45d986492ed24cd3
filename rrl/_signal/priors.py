"""Graphs over the columns as priors on their covariance, which must earn their trust."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from rrl._checks import Array
from rrl._signal.spectrum import FOLDS, SAMPLE, from_covariance
from rrl._structure.causal import CausalGraph, implied_covariance
from rrl._structure.graph import Graph

TRUSTS = np.array([0.0, 0.25, 0.5, 0.75, 0.9, 1.0])  # the weights that a prior may earn


class CovariancePrior(NamedTuple):
    """A structure that the covariance may have."""

    nearest: Callable[[Array], Array]  # from a sample covariance to one that has the structure
    free: float  # the share of the correlations that it leaves to be estimated
    trust: float = 1.0

    def blend(self, sample: Array, n_rows: float) -> tuple[Array, float]:
        """The blend, and the number of rows that would estimate a covariance as precisely."""
        error = self.free + (1 - self.free) * (1 - self.trust) ** 2
        return sample + self.trust * (self.nearest(sample) - sample), n_rows / error


def group_prior(groups: Array, graph: Graph, residuals: Array) -> CovariancePrior:
    """Only columns of the same or of linked groups correlate. The trust is the least that does."""
    links = graph.adjacency().toarray() / (graph.weights.max(initial=0) or 1)
    mask = (links + np.eye(graph.n_nodes))[np.ix_(groups, groups)]

    def masked(sample: Array) -> Array:
        variances, axes = np.linalg.eigh(sample * mask)
        return (axes * variances.clip(min=0)) @ axes.T  # zeroed blocks can leave it indefinite

    prior = CovariancePrior(masked, np.mean(mask**2))
    return prior._replace(trust=min(_good_trusts(residuals, prior)))


def causal_prior(graph: CausalGraph, residuals: Array) -> CovariancePrior:
    """Each column is linear in its causes. The trust is the most that the rows allow."""
    m = graph.n_nodes
    prior = CovariancePrior(partial(implied_covariance, graph), (m + 2 * len(graph.edges)) / m**2)
    return prior._replace(trust=max(_good_trusts(residuals, prior)))


def _good_trusts(residuals: Array, prior: CovariancePrior) -> Array:
    """The trusts whose held-out log-likelihood is within a standard error of the best."""
    n, m = residuals.shape
    rows = residuals[:: 1 + n // max(SAMPLE, 10 * m)]  # a covariance needs ten rows a column
    n = len(rows)
    losses = np.zeros((len(TRUSTS), n))
    for fold in range(FOLDS):
        held = np.arange(n) % FOLDS == fold
        known = rows[~held]
        sample = known.T @ known / len(known)
        for loss, trust in zip(losses, TRUSTS, strict=True):
            blend = prior._replace(trust=trust).blend(sample, n)
            loss[held] = -from_covariance(np.zeros(m), *blend).log_density(rows[held])
    excess = losses - min(losses, key=np.sum)
    error = stats.sem(excess.T, ddof=0)
    return TRUSTS[excess.mean(axis=1) <= error + 1e-6]  # a tie survives rounding
