"""A causal graph over columns, and the linear model that it implies."""

import numpy as np
from numpy.typing import ArrayLike

from rrl._checks import Array
from rrl._store.state import Stored
from rrl._structure.graph import check_acyclic, node_pairs


class CausalGraph(Stored):
    """Which columns cause which. Each column is taken to be linear in its causes, within a class.

    Parameters
    ----------
    edges : array of shape (n_edges, 2)
        Pairs of (cause, effect), as column numbers counted from 0. A cycle is an error.
    n_nodes : int
        The number of columns.

    Examples
    --------
    >>> CausalGraph([(0, 1), (1, 2)], n_nodes=4)
    CausalGraph(n_nodes=4, n_edges=2)
    """

    __module__ = "rrl"

    edges: Array
    n_nodes: int

    def __init__(self, edges: ArrayLike, n_nodes: int) -> None:
        self.edges = np.unique(node_pairs(edges, n_nodes), axis=0)
        self.n_nodes = int(n_nodes)
        check_acyclic(self.edges.tolist(), "causal graph")

    def __repr__(self) -> str:
        return f"CausalGraph(n_nodes={self.n_nodes}, n_edges={len(self.edges)})"


def total_effects(graph: CausalGraph, covariance: Array) -> tuple[Array, Array]:
    """(I − B)⁻¹ and the variances of ε in x = Bx + ε, by regressing each column on its causes."""
    covariance = covariance + 1e-6 * np.eye(graph.n_nodes)  # a cause may be constant, or a copy
    weights = np.zeros_like(covariance)
    for effect in np.unique(graph.edges[:, 1]):
        causes = graph.edges[graph.edges[:, 1] == effect, 0]
        among = covariance[np.ix_(causes, causes)]
        weights[effect, causes] = np.linalg.solve(among, covariance[causes, effect])
    variances = covariance.diagonal() - np.vecdot(weights, covariance)
    return np.linalg.inv(np.eye(graph.n_nodes) - weights), variances


def implied_covariance(graph: CausalGraph, covariance: Array) -> Array:
    """The covariance nearest to the one given, in likelihood, that the graph allows."""
    effects, variances = total_effects(graph, covariance)
    return (effects * variances) @ effects.T
