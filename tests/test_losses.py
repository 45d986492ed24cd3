"""The objective's terms, against literal formulas and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.metrics import log_loss

from rrl import Gaussians, Graph, losses
from rrl._neural import objective


def draw(seed, n=6, d=4):
    rng = np.random.default_rng(seed)
    graph = Graph(rng.integers(n, size=(2 * n, 2)), n, rng.random(2 * n))
    return *rng.normal(size=(3, n, d)), graph


def central_differences(function, point, step=1e-6):
    steps = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + h) - function(point - h)) / (2 * step) for h in steps]
    return np.reshape(slopes, point.shape)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


# Each gives a value, and its gradient with respect to a.
TERMS = {
    "logdet": lambda a, b, c, graph: losses.uncertainty(a),
    "trace": lambda a, b, c, graph: losses.uncertainty(a, phi="trace"),
    "likelihood's mean": lambda a, b, c, graph: losses.likelihood(a, b, c)[:2],
    "likelihood's variance": lambda a, b, c, graph: losses.likelihood(b, a, c)[::2],
    "laplacian": lambda a, b, c, graph: losses.laplacian(a, graph),
    "symmetric_kl": lambda a, b, c, graph: losses.symmetric_kl(a, graph),
    "sparsity": lambda a, b, c, graph: losses.sparsity(a),
    "groups": lambda a, b, c, graph: losses.sparsity(a, np.arange(a.shape[1]) % 2),
    "cross_entropy": lambda a, b, c, graph: objective.cross_entropy(a, softmax(b)),
    "contrastive": lambda a, b, c, graph: objective.contrastive(a, b),
    "reconstruction": lambda a, b, c, graph: objective.reconstruction(a, b),
}


@pytest.mark.parametrize("name", TERMS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), n=st.integers(1, 6), d=st.integers(1, 4))
def test_every_gradient_matches_finite_differences(name, seed, n, d):
    a, *rest = draw(seed, n, d)
    expected = central_differences(lambda a: TERMS[name](a, *rest)[0], a)
    assert_allclose(TERMS[name](a, *rest)[1], expected, rtol=1e-5, atol=1e-6)


def test_phi_is_the_mean_trace_or_log_determinant():
    mean, log_variance, _, _ = draw(0)
    z = Gaussians(mean, np.exp(log_variance))
    assert_allclose(losses.uncertainty(log_variance, phi="trace")[0], z.trace().mean())
    assert_allclose(losses.uncertainty(log_variance, phi="logdet")[0], z.logdet().mean())


def test_the_likelihood_is_scipys_less_its_constant():
    mean, log_variance, reference, _ = draw(0)
    expected = -stats.norm.logpdf(reference, mean, np.exp(log_variance / 2)).sum(axis=1).mean()
    value = losses.likelihood(mean, log_variance, reference)[0]
    assert_allclose(value + 4 * np.log(2 * np.pi) / 2, expected)


def test_the_laplacian_term_is_the_quadratic_form():
    mean, _, _, graph = draw(0)
    assert_allclose(losses.laplacian(mean, graph)[0], np.trace(mean.T @ graph.laplacian() @ mean))


def test_psi_adds_the_two_kl_divergences():
    def kl(a, b):
        ratio = np.linalg.solve(b, a)
        return (np.trace(ratio) - len(a) - np.linalg.slogdet(ratio)[1]) / 2

    mean, log_variance, _, graph = draw(0)
    cov = Gaussians(mean, np.exp(log_variance)).covariance()
    psi = [kl(cov[i], cov[j]) + kl(cov[j], cov[i]) for i, j in graph.edges]
    assert_allclose(losses.symmetric_kl(log_variance, graph)[0], graph.weights @ psi)


def test_sparsity_sums_the_lengths_of_groups():
    mean = draw(0)[0]
    assert_allclose(losses.sparsity(mean)[0], np.abs(mean).sum(axis=1).mean())
    lengths = np.linalg.norm(mean[:, [0, 3]], axis=1) + np.linalg.norm(mean[:, 1:3], axis=1)
    assert_allclose(losses.sparsity(mean, ["b", "a", "a", "b"])[0], lengths.mean())
    assert_array_equal(losses.sparsity([[0, 0, -2]], [7, 7, 9])[1], [[0, 0, -1]])


def test_the_task_losses_match_their_definitions():
    a, b, _, _ = draw(0)
    y = np.arange(6) % 4
    assert_allclose(objective.cross_entropy(a, np.eye(4)[y])[0], log_loss(y, softmax(a)))
    halves = ((a[:, None] - b) ** 2).sum(axis=2) / 2
    expected = log_loss(range(6), softmax(-halves)) + 0.1 * np.diag(halves).mean()
    assert_allclose(objective.contrastive(a, b)[0], expected)
    assert objective.cross_entropy(np.array([[1e4, -1e4]]), np.array([[0.0, 1.0]]))[0] == 2e4


@pytest.mark.parametrize("weight", [0, 0.5, 2])
def test_the_repaired_optimum_is_v_over_one_plus_two_lambda(weight):
    mean, _, reference, _ = draw(0, n=50, d=1)

    def objective(log_s):
        shared = np.full(mean.shape, log_s)
        fit = losses.likelihood(mean, shared, reference)[0]
        return fit + weight * losses.uncertainty(shared)[0]

    best = np.exp(optimize.minimize_scalar(objective).x)
    assert_allclose(best, np.mean((mean - reference) ** 2) / (1 + 2 * weight), rtol=1e-5)


@pytest.mark.parametrize("term", [losses.laplacian, losses.symmetric_kl])
def test_a_graph_without_edges_costs_nothing(term):
    value, gradient = term(draw(0)[0], Graph([], 6))
    assert value == 0
    assert_array_equal(gradient, np.zeros((6, 4)), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.uncertainty([[0]], phi="det"), "phi must be one of"),
        (lambda: losses.uncertainty([0, 1]), "log_variance must be 2-D"),
        (lambda: losses.uncertainty(np.zeros((0, 2))), "log_variance is empty"),
        (lambda: losses.likelihood([[0]], [[0]], [[np.nan]]), "reference contains NaN"),
        (lambda: losses.likelihood([[0, 0]], [[0]], [[0, 0]]), "Mismatched shapes"),
        (lambda: losses.laplacian([[0]], Graph([], 2)), "2 nodes, but there are 1 rows"),
        (lambda: losses.sparsity([[0, 0]], [0]), "groups has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
