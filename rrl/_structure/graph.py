"""A sparse, weighted, undirected graph."""

from collections.abc import Iterable, Iterator, Set
from copy import copy
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph
from sklearn.neighbors import kneighbors_graph

from rrl._checks import Array, as_floats, check_count, check_same_shape
from rrl._store.state import Stored


class Graph(Stored):
    """An undirected graph over rows, or over feature groups.

    Direction is ignored, and loops and edges of weight 0 are dropped. An edge that is given
    more than once, in either direction, keeps its largest weight.

    Parameters
    ----------
    edges : array of shape (n_edges, 2)
        Pairs of node numbers, counted from 0. The attribute holds each edge once, as ``i < j``.
    n_nodes : int
    weights : array of shape (n_edges,), optional
        Not negative. None means 1 for every edge.

    Examples
    --------
    >>> graph = Graph([(0, 1), (1, 0), (1, 1)], n_nodes=3)
    >>> graph.laplacian().toarray()
    array([[ 1., -1.,  0.],
           [-1.,  1.,  0.],
           [ 0.,  0.,  0.]])
    """

    __module__ = "rrl"

    edges: Array
    n_nodes: int
    weights: Array

    def __init__(self, edges: ArrayLike, n_nodes: int, weights: ArrayLike | None = None) -> None:
        pairs = node_pairs(edges, n_nodes)
        self.n_nodes = n_nodes = int(n_nodes)
        weights = np.ones(len(pairs)) if weights is None else as_floats(weights, "weights")
        check_same_shape(weights=weights, **{"a column of edges": pairs[:, 0]})
        if (weights < 0).any():
            raise ValueError(f"Edge {pairs[weights.argmin()].tolist()} has a negative weight.")
        keep = (pairs[:, 0] != pairs[:, 1]) & (weights > 0)
        low, high = np.sort(pairs[keep], axis=1).T
        keys, position = np.unique(low * n_nodes + high, return_inverse=True)
        self.edges = np.column_stack(np.divmod(keys, n_nodes))
        self.weights = np.zeros(len(keys))
        np.maximum.at(self.weights, position, weights[keep])

    @classmethod
    def from_adjacency(cls, A: Any) -> "Graph":
        """The graph of a square matrix, dense or sparse. Weights are ``max(A[i, j], A[j, i])``."""
        if not sparse.issparse(A):
            A = as_floats(A, "The adjacency matrix", ndim=2)
        if A.shape[0] != A.shape[1]:
            raise ValueError(f"The adjacency matrix must be square, but has shape {A.shape}.")
        A = sparse.csr_array(A).tocoo()  # SciPy reads repeated entries as their sum
        return cls(np.column_stack(A.coords), A.shape[0], A.data)

    @classmethod
    def from_neighbors(cls, X: ArrayLike, k: int) -> "Graph":
        """Link each row of `X` to its `k` nearest rows in Euclidean distance, with weight 1."""
        return cls.from_adjacency(kneighbors_graph(X, k))

    def adjacency(self) -> sparse.csr_array:
        """The symmetric matrix of weights, W."""
        narrow = sparse.get_index_dtype(maxval=self.n_nodes)  # for quick products
        ends = self.edges.T.astype(narrow)
        upper = sparse.csr_array((self.weights, ends), (self.n_nodes,) * 2)
        return upper + upper.T

    def degrees(self) -> Array:
        """The sum of the weights at each node."""
        return np.bincount(self.edges.ravel(), self.weights.repeat(2), self.n_nodes).astype(float)

    def laplacian(self) -> sparse.csr_array:
        """The unnormalised Laplacian, ``L = diag(degrees) - W``."""
        return sparse.csr_array(csgraph.laplacian(self.adjacency()))

    def _with_weights(self, weights: Array) -> "Graph":
        """The same edges with other `weights`, which are not checked."""
        graph = copy(self)
        graph.weights = weights
        return graph

    def __repr__(self) -> str:
        return f"Graph(n_nodes={self.n_nodes}, n_edges={len(self.edges)})"


def node_pairs(edges: ArrayLike, n_nodes: int) -> Array:
    """The `edges` as whole numbers of shape (n_edges, 2), each of which is a node."""
    check_count(n_nodes, "n_nodes")
    pairs = as_floats(list(edges) if isinstance(edges, Set | Iterator) else edges, "edges")
    if pairs.size and pairs.shape[1:] != (2,):
        raise ValueError(f"edges must have shape (n_edges, 2), but has shape {pairs.shape}.")
    missing = pairs[(pairs < 0) | (pairs >= n_nodes) | (pairs % 1 != 0)]
    if len(missing):
        raise ValueError(
            f"An edge points to a missing node, {missing[0]:.15g}: "
            f"nodes are the whole numbers from 0 to {n_nodes - 1}."
        )
    return pairs.astype(np.int64).reshape(-1, 2)


def check_acyclic(arrows: Iterable, name: str) -> None:
    """Refuse pairs (start, end) that lead from some node back to itself."""
    sorter: TopologicalSorter = TopologicalSorter()
    for start, end in arrows:
        sorter.add(start, end)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " → ".join(map(repr, reversed(error.args[1])))
        raise ValueError(f"The {name} has a cycle: {cycle}.") from None


def check_graph(graph: Graph, n_nodes: int, name: str = "graph", of: str = "rows") -> None:
    """Require a `Graph` with one node for each of `n_nodes` things."""
    if not isinstance(graph, Graph):
        raise TypeError(
            f"{name} must be an rrl.Graph, not {type(graph).__name__}. "
            "Use Graph(edges, n_nodes) or Graph.from_adjacency(A)."
        )
    if graph.n_nodes != n_nodes:
        raise ValueError(f"{name} has {graph.n_nodes} nodes, but there are {n_nodes} {of}.")


def read_groups(feature_groups: ArrayLike, n_columns: int) -> Array:
    """Each column's group, as a name or a whole number."""
    groups = np.asarray(feature_groups, dtype=object)
    if groups.shape != (n_columns,):
        raise ValueError(
            f"feature_groups must list a group for each of {n_columns} columns, and not be a dict, "
            f"but has shape {groups.shape}."
        )
    if all(isinstance(group, str) for group in groups):
        return groups.astype(str)
    if not all(isinstance(group, Real) and not group % 1 for group in groups):
        raise ValueError(
            "feature_groups must hold a name for every column, or a whole number for every column."
        )
    return groups.astype(int)


def as_groups(feature_groups: ArrayLike | None, group_graph: Graph, n_columns: int) -> Array:
    """Each column's node in `group_graph`. Names given as text count in sorted order."""
    if feature_groups is None:
        raise ValueError("group_graph needs feature_groups, which gives each column's group.")
    groups = read_groups(feature_groups, n_columns)
    if groups.dtype.kind == "U":
        groups = np.unique(groups, return_inverse=True)[1]
    if groups.min() < 0:
        raise ValueError("feature_groups must hold names, or whole numbers counted from 0.")
    check_graph(group_graph, groups.max() + 1, "group_graph", "groups in feature_groups")
    return groups
