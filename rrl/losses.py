"""The terms of the training objective, each with its gradient.

A row's Gaussian is a row of `mean` and a row of `log_variance`, the logarithm of a diagonal
covariance. Both have shape (n, d). Each function returns its value, and then the gradient with
respect to each array that a model would produce, in the order of the arguments.

The terms are scaled as in the paper: averaged over rows, but summed over dimensions and edges.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rrl._checks import Array, check_choice, check_same_shape, matching_floats
from rrl._structure.graph import Graph, check_graph

__all__ = ["laplacian", "likelihood", "sparsity", "symmetric_kl", "uncertainty"]


def uncertainty(log_variance: ArrayLike, *, phi: str = "logdet") -> tuple[float, Array]:
    """The mean of φ(Σ) over rows, where `phi` is ``"logdet"`` or ``"trace"``.

    >>> uncertainty([[0, 0]], phi="trace")
    (2.0, array([[1., 1.]]))
    """
    check_choice(phi, "phi", ("logdet", "trace"))
    (log_variance,) = matching_floats(2, log_variance=log_variance)
    n = len(log_variance)
    if phi == "logdet":
        return float(log_variance.sum() / n), np.full(log_variance.shape, 1 / n)
    share = np.exp(log_variance) / n
    return float(share.sum()), share


def likelihood(
    mean: ArrayLike, log_variance: ArrayLike, reference: ArrayLike
) -> tuple[float, Array, Array]:
    """The mean Gaussian negative log-likelihood of `reference`, less its constant d log(2π) / 2.

    The paper has no such term, and nothing else opposes a shrinking Σ. `reference` is held fixed.

    >>> likelihood([[0]], [[0]], [[2]])
    (2.0, array([[-2.]]), array([[-1.5]]))
    """
    mean, log_variance, reference = matching_floats(
        2, mean=mean, log_variance=log_variance, reference=reference
    )
    n = len(mean)
    error = mean - reference
    pull = error * np.exp(-log_variance)
    squared = error * pull
    return float((log_variance + squared).sum() / (2 * n)), pull / n, (1 - squared) / (2 * n)


def laplacian(mean: ArrayLike, graph: Graph) -> tuple[float, Array]:
    """The sum of w ‖μᵢ − μⱼ‖² over edges, each counted once. It equals tr(μᵀ L μ).

    >>> laplacian([[0], [3]], Graph([(0, 1)], n_nodes=2))[0]
    9.0
    """
    return _over_edges(graph, np.square, lambda gaps: 2 * gaps, mean=mean)


def symmetric_kl(log_variance: ArrayLike, graph: Graph) -> tuple[float, Array]:
    """The sum of w ψ(Σᵢ, Σⱼ) over edges, where ψ adds the KL divergences in both directions.

    It compares the covariances alone, as if the means were equal, and sees only their ratio.

    >>> round(symmetric_kl(np.log([[1], [2]]), Graph([(0, 1)], n_nodes=2))[0], 2)
    0.25
    """
    # In one dimension ψ = (a/b + b/a)/2 - 1 = cosh(log a - log b) - 1.
    return _over_edges(graph, lambda gaps: np.cosh(gaps) - 1, np.sinh, log_variance=log_variance)


def sparsity(mean: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, Array]:
    """The mean over rows of the summed lengths of each group of columns (the group lasso).

    `groups` names the group of each column. None puts each in its own, which gives the L1 norm.
    A group that is all zero gets the subgradient 0.

    >>> sparsity([[3, 4, -1]])[0], sparsity([[3, 4, -1]], groups=["a", "a", "b"])[0]
    (8.0, 6.0)
    """
    (mean,) = matching_floats(2, mean=mean)
    groups = np.arange(mean.shape[1]) if groups is None else np.asarray(groups)
    check_same_shape(groups=groups, **{"a row of the means": mean[0]})
    names, group = np.unique(groups, return_inverse=True)
    lengths = np.sqrt(mean**2 @ (groups[:, None] == names))
    direction = mean / np.where(lengths > 0, lengths, 1)[:, group]
    return float(lengths.sum() / len(mean)), direction / len(mean)


def _over_edges(
    graph: Graph, cost: Callable, derivative: Callable, **named: ArrayLike
) -> tuple[float, Array]:
    """The weighted sum of the `cost` of the differences across edges, and its gradient."""
    (values,) = matching_floats(2, **named)
    check_graph(graph, len(values))
    gaps = np.subtract(*values[graph.edges.T])
    slopes = graph.weights[:, None] * derivative(gaps)
    gradient = np.zeros_like(values)
    np.add.at(gradient, graph.edges.T, [slopes, -slopes])
    return float(np.sum(graph.weights @ cost(gaps))), gradient
