"""The labelled nodes of a graph: what a fit learns from, and what a model keeps of them."""

import zlib
from typing import NamedTuple, Self

import numpy as np

from rrl._checks import Array
from rrl._signal.spectrum import LARGE_SAMPLE
from rrl._structure.graph import Graph

_ROUNDING = 1e-3  # of a typical row, by which a row of `fit` may have changed on its way back
_SAME_ROWS = 0.9  # the share of the labelled rows that must be unchanged


class Labels(NamedTuple):
    """The labelled nodes, as `fit` has them."""

    nodes: Array  # their numbers in the graph
    codes: Array  # their classes, counted from 0
    folds: list[Array]  # positions in `nodes` that are held out together
    held_out: Array  # their probabilities without the graph, in the order of the folds
    weights: Array

    @property
    def targets(self) -> Array:
        """The classes, one-hot."""
        return np.eye(self.codes.max() + 1)[self.codes]

    @property
    def held(self) -> Array:
        """The position of each row of `held_out` in `nodes`."""
        return np.concatenate(self.folds)

    def sample(self, rng: np.random.Generator) -> "Labels":
        """The held-out nodes and enough others, with every class. The weights get a mean of 1."""
        _, firsts = np.unique(self.codes, return_index=True)
        kept = np.unique(np.r_[self.held, firsts, rng.permutation(len(self.nodes))[:LARGE_SAMPLE]])
        folds = [np.searchsorted(kept, fold) for fold in self.folds]
        weights = self.weights[kept] / self.weights[kept].mean()
        return Labels(self.nodes[kept], self.codes[kept], folds, self.held_out, weights)


class KnownLabels(NamedTuple):
    """The labels of `fit`, and what identifies the only rows and graph that they hold for."""

    nodes: Array
    targets: Array
    checksum: int  # of the graph
    sums: Array  # a weighted sum of each labelled row

    @classmethod
    def of(cls, X: Array, graph: Graph, nodes: Array, targets: Array) -> Self:
        sums = np.nan_to_num(X[nodes]) @ np.sqrt(1 + np.arange(X.shape[1]))
        return cls(nodes, targets, _checksum(graph), sums)

    def hold_for(self, X: Array, graph: Graph) -> bool:
        """Whether these are the rows and graph of `fit`, but for rounding and a few corrections."""
        if _checksum(graph) != self.checksum:
            return False
        changes = np.abs(self.of(X, graph, self.nodes, self.targets).sums - self.sums)
        return np.quantile(changes, _SAME_ROWS) <= _ROUNDING * np.median(np.abs(self.sums))


def _checksum(graph: Graph) -> int:
    return zlib.crc32(graph.edges.tobytes(), graph.n_nodes)
