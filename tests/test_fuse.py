import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from rrl import Gaussians, Graph, fuse


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 20), st.floats(0, 50), st.floats(0, 2))
def test_fusion_equals_the_dense_formula(seed, d, strength, floor):
    rng, n = np.random.default_rng(seed), 12
    basis = np.eye(d) + rng.normal(size=(d, d)) / (3 * d)
    z = Gaussians(rng.normal(5, 1, (n, d)), rng.lognormal(size=(n, d)), basis)
    graph = Graph(rng.integers(n, size=(15, 2)), n, rng.random(15))
    fused, W = fuse(z, graph, strength, floor=floor), strength * graph.adjacency().toarray()

    p = 1 / (np.trace(z.covariance(), axis1=1, axis2=2) / d + floor)
    mean = np.linalg.solve(np.diag(p + W.sum(axis=1)) - W, p[:, None] * z.mean)
    np.testing.assert_allclose(fused.mean, mean, atol=1e-7)
    along = mean @ np.linalg.inv(basis).T
    for i in range(n):
        expected = (p[i] * z.variances[i] + W[i] @ (along - along[i]) ** 2) / (p[i] + W[i].sum())
        np.testing.assert_allclose(fused.variances[i], expected, rtol=1e-5)


def test_a_graph_of_many_nodes_meets_the_normal_equations():
    rng, n = np.random.default_rng(0), 20_000
    z = Gaussians(rng.normal(size=(n, 1)), rng.lognormal(size=(n, 1)))
    graph = Graph(rng.integers(n, size=(2 * n, 2)), n, rng.random(2 * n))
    mean = fuse(z, graph).mean
    np.testing.assert_allclose((z.mean - mean) / z.variances, graph.laplacian() @ mean, atol=1e-6)


def test_a_node_with_no_edges_keeps_its_gaussian():
    z = Gaussians([[0.0], [1.0], [5.3]], [[1], [2], [3]])
    fused = fuse(z, Graph([(0, 1)], 3))
    assert (fused.mean[2], fused.variances[2]) == (5.3, 3)


def test_variance_shrinks_with_agreement_and_grows_with_disagreement():
    star = Graph([(0, 1), (0, 2)], 3)
    assert fuse(Gaussians([[0], [0.1], [-0.1]], 1.0), star).trace()[0] < 0.5
    assert fuse(Gaussians([[0], [6], [-6]], 1.0), star).trace()[0] > 2


def test_constant_and_solved_columns_stay_finite():
    z = Gaussians([[3, 0, 1], [3, 0, 2]], 1.0)
    np.testing.assert_allclose(fuse(z, Graph([(0, 1)], 2)).mean, [[3, 0, 4 / 3], [3, 0, 5 / 3]])


def test_a_solver_that_does_not_converge_says_so():
    n = 5000
    path = Graph(np.column_stack([np.arange(n - 1), np.arange(1, n)]), n)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fuse(Gaussians(np.arange(n)[:, None], 1.0), path, 1e9)


def test_bad_input_names_its_cause():
    z, graph = Gaussians([[0], [1]], 1.0), Graph([(0, 1)], 2)
    with pytest.raises(ValueError, match="3 nodes, but there are 2 rows"):
        fuse(z, Graph([], 3))
    with pytest.raises(ValueError, match="strength"):
        fuse(z, graph, -1)
    with pytest.raises(TypeError, match="Gaussians"):
        fuse(z.mean, graph)
