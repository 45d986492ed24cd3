"""Measure an estimator on rows that it has not seen, as new rows will meet it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrl import _frames
from rrl._checks import Array
from rrl._estimators import foreign


class Trial(NamedTuple):
    model: Any
    held: Array  # the positions of the rows that it has not seen
    answers: Array  # to those rows


class Examples(NamedTuple):
    """The rows of `fit`."""

    table: Any  # as the estimator reads them
    rows: Array  # as a matrix, with the gaps that they came with
    y: Array
    weights: Array
    ask: Callable[[Any, Any], Array]  # a fitted model about a table

    def trial(self, estimator: Any, train: Array, held: Array) -> Trial:
        """That of a clone. If it refuses a level that only held-out rows have, it gets one row."""
        table = _frames.take(self.table, train)
        model = foreign.fit(estimator, table, self.y[train], self.weights[train])
        try:
            return Trial(model, held, self.ask(model, _frames.take(self.table, held)))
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
