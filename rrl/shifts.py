"""Ways for rows, texts and graphs to degrade. Each returns a new value and leaves its input alone.

A NaN is a missing cell, and stays one. ``subsample(X, rate, fill=np.nan)`` makes more.

To certify a gate under one, fix its size: ``lambda X, rng: subsample(X, 0.3, rng)``.
"""

from collections.abc import Iterable
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rrl._checks import Array, Seed, as_floats, as_rng, check_nonnegative, check_share
from rrl._structure.graph import Graph

__all__ = ["flip_edges", "gaussian_noise", "mixed_noise", "rewire", "subsample", "typos"]

_SLIPS = ("replace", "drop", "insert", "swap")


def gaussian_noise(X: ArrayLike, tau: ArrayLike, random_state: Seed = None) -> Array:
    """Add noise of standard deviation `tau`, which is one number, or one for each row.

    >>> gaussian_noise([[1, 2], [3, 4]], [0, 1], random_state=0).round(1)
    array([[1. , 2. ],
           [3.6, 4.1]])
    """
    X = as_floats(X, "X", ndim=2, gaps=True)
    tau = _one_for_each(tau, "tau", len(X))
    if (tau < 0).any():
        raise ValueError("tau must not be negative.")
    return X + tau[:, None] * as_rng(random_state).standard_normal(X.shape)


def mixed_noise(X: ArrayLike, max_tau: float = 2.0, random_state: Seed = None) -> Array:
    """Add Gaussian noise whose level each row draws uniformly between 0 and `max_tau`.

    >>> mixed_noise(np.zeros((2, 1000)), random_state=0).std(axis=1).round(1)
    array([1.2, 0.6])
    """
    check_nonnegative(max_tau, "max_tau")
    X = as_floats(X, "X", ndim=2, gaps=True)
    rng = as_rng(random_state)
    return gaussian_noise(X, rng.uniform(0, max_tau, len(X)), rng)


def subsample(
    X: ArrayLike, rate: float, random_state: Seed = None, *, fill: ArrayLike = 0.0
) -> Array:
    """Drop each cell with probability `rate`, and put `fill` (a number, or one a column) there.

    >>> subsample([[1, 2]], 1.0)
    array([[0., 0.]])
    """
    check_share(rate, "rate", closed=True)
    X = as_floats(X, "X", ndim=2, gaps=True)
    fill = _one_for_each(fill, "fill", X.shape[1], gaps=True)
    return np.where(as_rng(random_state).random(X.shape) < rate, fill, X)


def typos(texts: Iterable[Any], rate: ArrayLike, random_state: Seed = None) -> list[Any]:
    """Mistype each letter with probability `rate`, which is one number, or one for each text.

    A mistyped letter is replaced, dropped, followed by a stray letter, or swapped with the next,
    with equal chances. A wrong letter comes from a to z or, in other scripts, from the text's own.
    Digits, punctuation and missing texts stay. With one seed, a higher rate only adds typos.

    >>> typos(["Where is my card?", None], 0.2, random_state=0)
    ['Whxe is my caqrv?', None]
    """
    if isinstance(texts, str) or getattr(texts, "ndim", 1) != 1:
        raise ValueError("texts must be a list or a 1-D column of texts.")
    texts = list(texts)
    rates = _one_for_each(rate, "rate", len(texts))
    if any(rates != rates.clip(0, 1)):
        raise ValueError("rate must be between 0 and 1.")
    rng = as_rng(random_state)
    return [
        _mistype(text, own_rate, rng) if isinstance(text, str) else text
        for text, own_rate in zip(texts, rates, strict=True)
    ]


def _one_for_each(values: ArrayLike, name: str, n: int, *, gaps: bool = False) -> Array:
    """`n` numbers, from that many or from one for all."""
    array = as_floats(values, name, gaps=gaps)
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} must be a number or have shape ({n},), not {array.shape}.")
    return np.broadcast_to(array, n)


def _mistype(text: str, rate: float, rng: np.random.Generator) -> str:
    chance, kind, choice = rng.random((3, len(text)))
    own_letters = sorted(set(filter(str.isalpha, text.lower())))
    typed = list(text)
    for i in np.flatnonzero(chance < rate):
        letter, following = text[i], text[i + 1 : i + 2]
        if not letter.isalpha():
            continue
        alphabet = ascii_lowercase if letter.isascii() else own_letters
        others = [other for other in alphabet if other != letter.lower()] or [""]
        wrong = others[int(choice[i] * len(others))]
        slip = _SLIPS[int(kind[i] * len(_SLIPS))]
        if slip == "swap" and following.isalpha() and following != letter:
            typed[i : i + 2] = typed[i + 1], typed[i]
        else:  # a letter that has none to swap with is replaced
            typed[i] = {"drop": "", "insert": typed[i] + wrong}.get(slip, wrong)
    return "".join(typed)


def flip_edges(graph: Graph, p: float, random_state: Seed = None) -> Graph:
    """The paper's corruption: remove each edge, and add each missing one, with probability `p`.

    New edges have weight 1. There are about ``p * n_nodes**2 / 2`` of them, which swamps a large
    sparse graph; use :func:`rewire` there.

    >>> flip_edges(Graph([(0, 1)], n_nodes=3), 1.0).edges.tolist()
    [[0, 2], [1, 2]]
    """
    check_share(p, "p", closed=True)
    rng = as_rng(random_state)
    n = graph.n_nodes
    n_added = rng.binomial(n * (n - 1) // 2 - len(graph.edges), p)
    if n_added > 10**8:
        raise ValueError(f"Flipping would add {n_added:,} edges. Use rewire on a large graph.")
    kept = rng.random(len(graph.edges)) >= p
    edges = np.vstack([graph.edges[kept], _new_pairs(graph.edges, n, n_added, rng)])
    return Graph(edges, n, np.r_[graph.weights[kept], np.ones(n_added)])


def rewire(graph: Graph, share: float, random_state: Seed = None) -> Graph:
    """Move a `share` of the edges, with their weights, to random pairs of nodes.

    >>> rewire(Graph([(0, 1), (1, 2)], n_nodes=100), 0.5, random_state=0)
    Graph(n_nodes=100, n_edges=2)
    """
    check_share(share, "share", closed=True)
    rng = as_rng(random_state)
    edges = graph.edges.copy()
    moved = rng.permutation(len(edges)) < round(share * len(edges))
    edges[moved] = _new_pairs(edges[~moved], graph.n_nodes, moved.sum(), rng)
    return Graph(edges, graph.n_nodes, graph.weights)


def _new_pairs(taken: Array, n_nodes: int, count: int, rng: np.random.Generator) -> Array:
    """Distinct random pairs outside the sorted edges `taken`, without listing all pairs."""
    # The pairs i < j are numbered row by row. A draw among the free ones skips the taken numbers.
    first = np.r_[0, np.arange(n_nodes - 1, 0, -1).cumsum()]  # the number of pair (i, i + 1)
    low, high = taken.T
    numbers = first[low] + high - low - 1
    drawn = rng.choice(first[-1] - len(taken), count, replace=False)
    drawn += np.searchsorted(numbers - np.arange(len(taken)), drawn, side="right")
    i = np.searchsorted(first, drawn, side="right") - 1
    return np.column_stack([i, drawn - first[i] + i + 1])
