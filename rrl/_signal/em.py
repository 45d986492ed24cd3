"""Complete the training rows by stochastic EM: draw their components, and their missing cells."""

from collections.abc import Iterator

import numpy as np

from rrl._checks import Array
from rrl._signal.conditional import conditionals
from rrl._signal.conditions import CLEAN, split_gaps
from rrl._signal.likelihood import evaluate
from rrl._signal.mixture import Mixture, Rows, cluster_classes, fit_mixture
from rrl._signal.spectrum import LARGE_SAMPLE, SAMPLE

GAP_ROUNDS = 3  # over the missing cells; one is too few when most are missing
CATEGORY_ROUNDS = 25  # that fit the components of a table to its categories too


def complete(
    X: Array, levels: Array, y: Array, weights: Array, starts: Array, rng: np.random.Generator
) -> Rows:
    """The rows with each NaN drawn given the rest of its row and its class, and with clusters.

    A draw has the spread that a best guess lacks, so a fit to these rows integrates the gaps out,
    up to the luck of the draw. The clusters come from k-means, which reads only the numbers.
    """
    X, gaps = split_gaps(X)
    rows = Rows(X, levels, y, weights, clusters=y)

    def rounds(count: int, size: int) -> Iterator[tuple[Mixture, Array]]:
        """A fit to a sample with every class, and the rows to draw for: those, and at last all."""
        sample = np.union1d(rng.permutation(len(y))[:size], np.unique_all(y).indices)
        for at in [sample] * (count - 1) + [np.arange(len(y))]:
            yield fit_mixture(rows.take(sample), starts)[0], at

    if gaps.any():
        for mixture, at in rounds(GAP_ROUNDS, SAMPLE):
            if len(at := at[gaps[at].any(axis=1)]):
                for block, z in conditionals(mixture, CLEAN, X[at], gaps[at], y[at]):
                    some = at[block]
                    luck = (rng.standard_normal((len(some), 1, size)) for size in z.axes.shape[1:])
                    X[some] = np.where(gaps[some], z.mean + z.deviations(*luck)[:, 0], X[some])

    rows = rows._replace(clusters=cluster_classes(X, y, weights, rng))
    if levels.size:
        for mixture, at in rounds(CATEGORY_ROUNDS, LARGE_SAMPLE):
            for some in np.array_split(at, 1 + len(at) // LARGE_SAMPLE):
                chances = evaluate(mixture, CLEAN, X[some], levels[some]).components
                chances *= mixture.owner[:, None] == y[some]
                rows.clusters[some] = (chances / rng.exponential(size=chances.shape)).argmax(axis=0)
    return rows
