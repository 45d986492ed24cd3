"""Measure an estimator on rows that it has not seen, as new rows will meet it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

from rrl import _frames
from rrl._checks import Array
from rrl._estimators import foreign


class Trial(NamedTuple):
    model: Any
    held: Array  # the positions of the rows that it has not seen
    answers: Array  # to those rows


class Examples(NamedTuple):
    """The rows of `fit` that have a label and a weight."""

    positions: Array  # among all the rows
    table: Any  # in the form that the estimator reads
    rows: Array  # as a matrix, with the gaps that they came with
    y: Array
    weights: Array
    groups: Array | None

    def trial(self, estimator: Any, train: Array, held: Array) -> Trial:
        """That of a clone. If it refuses a level that only held-out rows have, it gets one row."""
        table = _frames.take(self.table, train)
        model = foreign.fit(estimator, table, self.y[train], self.weights[train])
        try:
            return Trial(model, held, foreign.answers(model, _frames.take(self.table, held)))
        except ValueError:
            columns = _frames.as_pandas(_frames.take(self.table, np.r_[train, held]))
            new = ~columns.apply(pd.Series.duplicated).to_numpy()[len(train) :]
            new = new[:, new.mean(axis=0) < 0.5].any(axis=1)  # an amount is mostly new
            if not 0 < new.mean() < 1:
                raise
            return self.trial(estimator, np.r_[train, held[new]], held[~new])


def joined(trials: list[Trial]) -> tuple[Array, Array]:
    """All the held-out rows, and their answers."""
    _, held, answers = zip(*trials, strict=True)
    return np.concatenate(held), np.concatenate(answers)


def has_seen(rows: Array, y: Array, frozen: Array, rival: Array) -> bool:
    """Whether the `frozen` answers have learned the rows' noise, by three standard errors.

    If so, they mostly lie between a `rival`'s held-out ones and y. Or else they average nearby
    rows, and then neighbours mostly err in opposite directions. By chance, half do either.
    """
    signs = np.sign(y - frozen)
    excess = [np.mean(signs * (frozen - rival) >= 0) - 0.5]
    rows = np.nan_to_num(rows)
    for points in (rows, scale(rows)):
        nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[1][:, 0]
        opposite = np.mean(signs * signs[nearest] < 0)
        excess.append((opposite - 0.5) / np.sqrt(2))  # as a pair may count twice
    return max(excess) > 3 * 0.5 / np.sqrt(len(y))
