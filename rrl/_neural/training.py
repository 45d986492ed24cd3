"""Minibatches of noised rows, and the loop that trains on them."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from rrl._checks import Array
from rrl._neural.layers import Adam
from rrl._neural.objective import Batch, Objective
from rrl._structure.graph import Graph


def hold_out(codes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows for training and for validation, which has a tenth of each class.

    A class of under ten rows cannot spare any, so they serve for both, under other noise.
    """
    training, validation = [], []
    for code in np.unique(codes):
        rows = rng.permutation(np.flatnonzero(codes == code))
        training.append(rows[len(rows) // 10 :])
        validation.append(rows[: len(rows) // 10 or None])
    return np.concatenate(training), np.concatenate(validation)


def batches(
    X: Array,
    codes: Array,
    graph: Graph | None,
    size: int,
    noise: float,
    rng: np.random.Generator,
    pool: Array,
) -> Iterator[Batch]:
    """Endless minibatches from the rows `pool` of `X`. `codes` holds each row's class, or -1."""
    labeled = pool[codes[pool] >= 0]
    one_hot = np.eye(codes.max() + 1, dtype=X.dtype)
    half = size // 2
    edges = None
    if graph:
        cumulative = np.cumsum(graph.weights / graph.weights.max())
        edges = Graph(size + np.arange(2 * half).reshape(-1, 2), size + 2 * half)

    while True:
        drawn = rng.choice(pool, size, replace=len(pool) < size)
        supervised = drawn
        if 0 < len(labeled) < len(pool):  # labels are few, so half of the batch is kept for them
            drawn[:half] = supervised = rng.choice(labeled, half)
        ends = X[:0]
        if graph:  # in proportion to weight, so each drawn edge counts as 1
            spots = rng.uniform(0, cumulative[-1], half)
            ends = X[graph.edges[np.searchsorted(cumulative, spots)].ravel()]
        clean = X[drawn]
        tau = noise * rng.random((size, 1), dtype=X.dtype)
        noisy = clean + tau * rng.standard_normal(clean.shape, dtype=X.dtype)
        targets = one_hot[codes[supervised]] if len(labeled) else clean
        yield Batch(np.vstack([noisy, ends]), clean, targets, edges)


@np.errstate(all="ignore")  # the losses refuse whatever has overflowed
def train(
    objective: Objective,
    adam: Adam,
    epochs: Iterable[Iterable[Batch]],
    validation: list[Batch],
    patience: int | None,
) -> pd.DataFrame:
    """Each term on the `validation` batches, before training and after each of the `epochs`.

    Training stops once the last `patience` epochs together have gained less than 0.003.
    """

    def validate() -> pd.Series:
        terms = [objective(adam.average, adam.average, batch)[0] for batch in validation]
        return pd.DataFrame(terms, dtype=float).mean(skipna=False)

    history = [validate()]
    for epoch in epochs:
        for batch in epoch:
            if head := adam.weights.get("head"):
                _fix_head_scale(head[0], objective.task)
            adam.step(objective(adam.weights, adam.weights, batch)[1])
        history.append(validate())
        start, *later = (terms.objective for terms in history)
        if not later[-1] < 10 * (abs(start) + 1):
            raise ValueError(f"the objective rose to {later[-1]:.3g}.")
        if patience and min(later[:-patience], default=np.inf) - min(later) < 0.003:
            break
    else:
        if patience:
            message = f"Training had not settled after max_epochs={len(later)}. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return pd.DataFrame(history)


def _fix_head_scale(matrix: Array, task: str) -> None:
    """Stop the head from growing while the means shrink, which would void every penalty on them."""
    if task == "classification":  # unit length for each class
        matrix /= np.linalg.norm(matrix, axis=0)
    else:  # the size at which it was drawn, for each component
        matrix /= 2 * np.sqrt(len(matrix) * (matrix**2).mean(axis=1, keepdims=True))
