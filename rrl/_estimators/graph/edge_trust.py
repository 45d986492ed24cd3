"""How far to trust each edge, learned without labels."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from rrl._checks import Array
from rrl._estimators.graph.row_trust import CHUNK
from rrl._signal.spectrum import LARGE_SAMPLE, TINY
from rrl._structure.graph import Graph

_CONTEXT = 2.0  # in the profile of an edge's end, its other neighbours weigh this against itself
_MOST_RANDOM = 0.5  # of the edges, since real ones may look like random pairs too
_PRIOR_VARIANCE = 9.0  # of each parameter, which keeps the fit finite on a few edges


class Profiles:
    """Describes each end of an edge by its row, and by the sum of its other neighbours' rows."""

    def __init__(self, rows: Array, graph: Graph) -> None:
        weights = _CONTEXT * graph.weights / np.sqrt(graph.degrees())[graph.edges].prod(axis=1)
        self.rows = rows
        self.graph = graph._with_weights(weights.astype(rows.dtype))
        self.contexts = self.graph.adjacency() @ rows

    def of(self, edges: Array) -> Array:
        """The profiles of both ends of the edges at these positions, (2, edges, 2 * columns)."""
        ends = self.graph.edges[edges].T
        rows = self.rows[ends]
        # An edge is left out of its own ends' contexts, or it would always look real.
        contexts = self.contexts[ends] - self.graph.weights[edges, None] * rows[::-1]
        return np.dstack([rows, contexts])


class EdgeTrust(NamedTuple):
    """A graph as a mixture of real edges and random pairs.

    A pair with features f is ``share + ceiling * sigmoid(coef @ f)`` times as likely among the
    edges as among random pairs. The first term is due to random edges, and the second to real ones.
    """

    pattern: Array  # the covariance between the profiles of an edge's two ends
    coef: Array
    share: float  # of the edges that are random
    ceiling: float

    @classmethod
    def fit(cls, profiles: Profiles, rng: np.random.Generator) -> "EdgeTrust":
        """Learn to tell edges from random pairs of their ends, by maximum likelihood."""
        sample = rng.permutation(len(profiles.graph.edges))[: 2 * LARGE_SAMPLE]
        # The pattern comes from half of the sample, as it fits its own edges too well.
        left, right = _unit(profiles.of(sample[::2]))
        pattern = left.T @ right + right.T @ left
        pattern /= np.linalg.norm(pattern) + TINY
        ends = profiles.of(sample[1::2])
        edges = _features(ends, pattern)
        random_pairs = _features(rng.permutation(np.concatenate(ends)).reshape(ends.shape), pattern)

        def model(parameters: Array) -> "EdgeTrust":
            return cls(pattern, parameters[2:], *np.exp(parameters[:2]))

        def loss(parameters: Array) -> float:
            trust = model(parameters)
            missed = np.log1p(1 / trust._odds(edges))
            mistaken = np.log1p(trust._odds(random_pairs))
            return np.sum(missed + mistaken) + parameters @ parameters / (2 * _PRIOR_VARIANCE)

        bounds = [(np.log(TINY), np.log(_MOST_RANDOM))] + [(None, None)] * 4
        return model(optimize.minimize(loss, np.zeros(len(bounds)), bounds=bounds).x)

    def score(self, profiles: Profiles) -> Array:
        """The probability that each edge is real."""
        n_edges = len(profiles.graph.edges)
        chunks = np.array_split(np.arange(n_edges), 1 + n_edges // CHUNK)
        odds = [self._odds(_features(profiles.of(chunk), self.pattern)) for chunk in chunks]
        return 1 - self.share / np.concatenate(odds)

    def _odds(self, features: Array) -> Array:
        return self.share + self.ceiling * special.expit(features @ self.coef)


def _features(ends: Array, pattern: Array) -> Array:
    """A constant, how alike the ends are, and how well they fit the graph's usual pattern."""
    rows, contexts = np.dsplit(ends, 2)
    alike = np.vecdot(*_unit(rows + contexts))
    left, right = _unit(ends)
    usual = np.vecdot(left @ pattern, right)
    # These factors give both scores a spread of about 1 on random pairs.
    width = len(pattern)
    return np.column_stack([np.ones(len(left)), alike * np.sqrt(width / 2), usual * width])


def _unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + TINY)[..., None]
