import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph

from rrl import Graph

nodes = st.integers(0, 5)


def test_repeats_and_loops_leave_one_edge():
    graph = Graph([(0, 1), (1, 0), (0, 1), (1, 1)], n_nodes=2)
    assert (graph.edges.tolist(), graph.weights.tolist()) == ([[0, 1]], [1])


def test_a_repeated_edge_keeps_its_largest_weight():
    assert Graph([(0, 1), (1, 0), (0, 1)], 2, weights=[1, 3, 2]).weights.tolist() == [3]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_an_asymmetric_matrix_takes_the_larger_direction(kind):
    A = np.array([[7, 5, 0], [1, 0, 0], [2, 0, 0]])
    graph = Graph.from_adjacency(kind(A))
    assert_array_equal(graph.adjacency().toarray(), [[0, 5, 2], [5, 0, 0], [2, 0, 0]])
    assert np.linalg.eigvalsh(graph.laplacian().toarray()).min() > -1e-12


def test_an_isolated_node_has_a_zero_row():
    laplacian = Graph([(0, 1)], n_nodes=3).laplacian()
    assert sparse.issparse(laplacian)
    assert_array_equal(laplacian.toarray(), [[1, -1, 0], [-1, 1, 0], [0, 0, 0]])


@settings(max_examples=30)
@given(st.lists(st.tuples(nodes, nodes, st.sampled_from([0, 0.5, 1, 3])), max_size=15))
def test_the_laplacian_matches_scipy_and_the_sum_over_edges(triples):
    W = np.zeros((6, 6))
    for i, j, weight in triples:
        W[i, j] = W[j, i] = max(W[i, j], weight) * (i != j)
    graph = Graph([row[:2] for row in triples], 6, [row[2] for row in triples])
    Z = np.random.default_rng(0).normal(size=(6, 2))
    gaps = ((Z[graph.edges[:, 0]] - Z[graph.edges[:, 1]]) ** 2).sum(axis=1)
    assert_allclose(graph.laplacian().toarray(), csgraph.laplacian(W))
    assert_allclose(np.trace(Z.T @ graph.laplacian() @ Z), graph.weights @ gaps)


def test_neighbours_are_linked_if_either_chooses_the_other():
    graph = Graph.from_neighbors([[0], [1], [3], [50], [51]], k=1)
    assert graph.edges.tolist() == [[0, 1], [1, 2], [3, 4]]


def test_a_million_nodes_stay_sparse_and_small_integers_do_not_overflow():
    graph = Graph(np.array([[999_999, 999_998]], dtype=np.int32), np.int32(10**6))
    assert graph.edges.tolist() == [[999_998, 999_999]]
    assert graph.laplacian().count_nonzero() == 4


@pytest.mark.parametrize("edges", [{(0, 1)}, iter([(1, 0)]), np.array([[0.0, 1.0]])])
def test_edges_may_come_in_any_container(edges):
    assert Graph(edges, 2).edges.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Graph([(0, 3)], 3), "points to a missing node, 3"),
        (lambda: Graph([(-1, 0)], 3), "missing node"),
        (lambda: Graph([(0, 1.5)], 3), "missing node"),
        (lambda: Graph([(0, np.nan)], 3), "NaN"),
        (lambda: Graph([(0, 1, 2)], 3), "shape"),
        (lambda: Graph([(0, 1)], 0), "n_nodes"),
        (lambda: Graph([(0, 1)], 3, [-2]), r"Edge \[0, 1\] has a negative weight"),
        (lambda: Graph([(0, 1)], 3, [np.nan]), "weights contains NaN"),
        (lambda: Graph([(0, 1)], 3, [1, 1]), "Mismatched shapes"),
        (lambda: Graph.from_adjacency(np.ones((2, 3))), "square"),
        (lambda: Graph.from_adjacency([[0, -1], [1, 0]]), "negative weight"),
        (lambda: Graph.from_neighbors(np.eye(3), 3), "n_neighbors = 3, n_samples_fit = 3"),
    ],
)
def test_bad_graphs_name_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
