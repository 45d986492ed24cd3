"""The paper's synthetic world, and the data that the book measures on. Nothing is downloaded."""

import re
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

from rrl._checks import (
    Array,
    Seed,
    as_floats,
    as_rng,
    check_choice,
    check_count,
    check_nonnegative,
    check_share,
)
from rrl._structure.graph import Graph, check_graph

__all__ = ["Split", "World", "load_docstrings", "load_split", "make_communities", "make_world"]

_TOPICS = {  # each topic's modules in SciPy
    "images": ["ndimage"],
    "linear algebra": ["linalg", "sparse.linalg"],
    "geometry": ["spatial", "spatial.distance", "cluster.hierarchy", "sparse.csgraph"],
    "numerical methods": ["optimize", "integrate", "interpolate"],
    "signals": ["signal", "signal.windows", "fft"],
    "special functions": ["special"],
    "statistics": ["stats"],
}


@dataclass(frozen=True, repr=False, eq=False)
class World:
    """Inputs `X`, classes `y` and true latents `Z`, with the structure that generated them."""

    X: Array
    y: Array
    Z: Array
    class_means: Array
    covariance: Array
    feature_groups: Array  #: The group of each column of `Z`.
    group_graph: Graph


@dataclass(frozen=True, repr=False, eq=False)
class Split:
    """Clean training and test rows."""

    X_train: Array
    y_train: Array
    X_test: Array
    y_test: Array


def make_world(
    n_rows: int = 6000,
    *,
    n_classes: int = 4,
    class_weights: ArrayLike | None = None,
    separation: float = 7.0,
    n_groups: int = 4,
    group_size: int = 4,
    group_graph: Graph | None = None,
    within: float = 0.5,
    between: float = 0.15,
    n_hidden: int = 128,
    n_inputs: int = 64,
    gain: float = 0.5,
    noise: float = 0.6,
    random_state: Seed = None,
) -> World:
    """Draw from the paper's generator. The defaults were chosen to match its reported numbers.

    A row's class follows `class_weights` (equal by default). Its latent z is Gaussian around that
    class's mean, one of `n_classes` orthogonal vectors of length `separation`. Every coordinate
    has variance 1. Two coordinates correlate by `within` in one group, and by `between` times the
    edge weight in groups that `group_graph` links (a ring by default). The input is
    ``tanh(gain * z @ W1) @ W2 + noise * eps``, with fixed weights of variance 1 / fan-in.

    >>> world = make_world(100, random_state=0)
    >>> world.X.shape, world.Z.shape
    ((100, 64), (100, 16))
    """
    sizes = dict(n_rows=n_rows, n_classes=n_classes, n_groups=n_groups, group_size=group_size)
    for name, size in dict(sizes, n_hidden=n_hidden, n_inputs=n_inputs).items():
        check_count(size, name)
    for name, value in dict(separation=separation, gain=gain, noise=noise).items():
        check_nonnegative(value, name)
    d = n_groups * group_size
    if n_classes > d:
        raise ValueError(f"{n_classes} orthogonal class means do not fit in {d} dimensions.")
    weights = as_floats(
        np.ones(n_classes) if class_weights is None else class_weights, "class_weights"
    )
    if weights.shape != (n_classes,) or weights.min() < 0 or weights.sum() == 0:
        raise ValueError(f"class_weights must be {n_classes} numbers, not negative or all zero.")
    if group_graph is None:
        group_graph = Graph([(g, (g + 1) % n_groups) for g in range(n_groups)], n_groups)
    check_graph(group_graph, n_groups, "group_graph", "groups")
    groups = np.arange(d) // group_size
    blocks = within * np.eye(n_groups) + between * group_graph.adjacency().toarray()
    covariance = (1 - within) * np.eye(d) + blocks[np.ix_(groups, groups)]
    if np.linalg.eigvalsh(as_floats(covariance, "within or between"))[0] <= 1e-12:
        raise ValueError(
            "The latent covariance is not positive definite. "
            f"Lower the size of within={within} or of between={between}."
        )

    rng = as_rng(random_state)
    means = separation * np.linalg.qr(rng.standard_normal((d, n_classes)))[0].T
    W1 = rng.standard_normal((d, n_hidden)) / np.sqrt(d)
    W2 = rng.standard_normal((n_hidden, n_inputs)) / np.sqrt(n_hidden)
    y = rng.choice(n_classes, n_rows, p=weights / weights.sum())
    Z = means[y] + rng.standard_normal((n_rows, d)) @ np.linalg.cholesky(covariance).T
    X = np.tanh(gain * Z @ W1) @ W2 + noise * rng.standard_normal((n_rows, n_inputs))
    return World(X, y, Z, means, covariance, groups, group_graph)


def make_communities(
    y: ArrayLike, *, degree: float = 6.0, agreement: float = 0.85, random_state: Seed = None
) -> Graph:
    """A random graph of about this mean `degree` over rows with labels `y`.

    A share `agreement` of the edges join rows of one class, and the rest join unlike rows.

    >>> make_communities(["a", "b", "a", "b"], agreement=1, random_state=0).edges.tolist()
    [[0, 2], [1, 3]]
    """
    check_nonnegative(degree, "degree")
    check_share(agreement, "agreement", closed=True)
    _, codes, sizes = np.unique(np.asarray(y), return_inverse=True, return_counts=True)
    if codes.ndim != 1 or len(sizes) < 2:
        raise ValueError("y must be a 1-D array with at least 2 classes.")
    rng = as_rng(random_state)
    n = len(codes)
    first = rng.integers(n, size=round(n * degree / 2))
    # With the rows sorted by class, the second end lies at an offset from the first one's class.
    size = sizes[codes[first]]
    start = sizes.cumsum()[codes[first]] - size
    alike = rng.random(len(first)) < agreement
    offset = np.where(alike, rng.integers(size), size + rng.integers(n - size))
    second = codes.argsort(kind="stable")[(start + offset) % n]
    return Graph(np.c_[first, second], n)


def load_split(name: str, random_state: int | None = None, *, repeat_to: int = 3000) -> Split:
    """The book's split of ``"synthetic"``, ``"digits"`` or ``"breast_cancer"``.

    The synthetic world has 3,000 rows a side. The other two are split 60/40 by class, then centred
    and scaled to unit variance on the training rows: the digits as a whole, the tumours by column.
    Test rows are repeated to about `repeat_to`, ready for fresh noise on each copy, because ECE on
    a few hundred rows is mostly chance. Pass ``repeat_to=0`` where rows must be independent.

    >>> load_split("digits", random_state=0).X_train.shape
    (1078, 64)
    """
    check_choice(name, "name", ("synthetic", "digits", "breast_cancer"))
    if name == "synthetic":
        world = make_world(random_state=random_state)
        train, test = np.split(world.X, 2)
        y_train, y_test = np.split(world.y, 2)
    else:
        X, y = (load_digits if name == "digits" else load_breast_cancer)(return_X_y=True)
        train, test, y_train, y_test = train_test_split(
            X, y, test_size=0.4, stratify=y, random_state=random_state
        )
        center = train.mean(axis=0)
        variance = train.var(axis=0)
        spread = np.sqrt(variance.mean() if name == "digits" else variance)
        train, test = (train - center) / spread, (test - center) / spread
    copies = max(1, round(repeat_to / len(test)))
    return Split(train, y_train, np.tile(test, (copies, 1)), np.tile(y_test, copies))


def load_docstrings() -> tuple[Array, Array]:
    """Real labelled text: the first sentences of SciPy's docstrings, and the topic of each.

    SciPy's authors wrote the sentences, and a topic is a group of their modules. A sentence that
    stands twice is left out. The rows are read from the installed SciPy, so they vary with it.

    >>> texts, topics = load_docstrings()
    >>> len(texts) > 1000, len(set(topics))
    (True, 7)
    """
    rows = []
    for topic, modules in _TOPICS.items():
        for module in modules:
            members = vars(import_module(f"scipy.{module}"))
            for name in sorted(members.keys() & members["__all__"]):
                member = members[name]
                if callable(member) and (text := _first_sentence(member.__doc__ or "")):
                    rows.append((text, topic))
    texts, topics = pd.DataFrame(rows).drop_duplicates(0, keep=False).to_numpy().T
    return texts, topics


def _first_sentence(docstring: str) -> str:
    """Without markup, and after the signatures that open a compiled function's docstring."""
    for paragraph in re.split(r"\n\s*\n", docstring.strip()):
        if not re.match(r"\s*[\w.]+\(", paragraph):
            plain = " ".join(re.sub(r":\w+:|`|\[\w+\]_", "", paragraph).split())
            return re.split(r"(?<=\.) (?=[A-Z])", plain)[0]
    return ""
