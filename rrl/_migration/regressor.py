"""The regressor of release 0.1.2, whose errors had one size, and whose trees never met a gap."""

import numpy as np

from rrl._checks import Array
from rrl._estimators.boosting import Boosting
from rrl._estimators.intervals import SIDES, Intervals, Sizes
from rrl._estimators.regressor import ReliableRegressor
from rrl._estimators.trees import Trees, fit_trees
from rrl._migration.classifier import row_model
from rrl._store.state import State


def migrate(state: State, version: int) -> State:
    if "_intervals.error" not in state:  # it was never fitted
        return row_model(state)
    model = ReliableRegressor()
    replaced = ("_trees", "_intervals", "estimator_")
    kept = {key: value for key, value in row_model(state).items() if not key.startswith(replaced)}
    model.__setstate__(kept)

    bounds = SIDES * np.inf
    model._model = state["estimator_"]
    if model._model is None:
        model._model = Boosting(model._columns)
        model._model.bounds = bounds
        model._model.trees = _trees(state)
    model._twin = model._model
    log_error = np.log([state["_intervals.error"]])
    one_leaf = fit_trees(np.zeros((1, 1)), log_error, np.zeros(1), max_iter=1)
    sizes = Sizes(0.0, 1.0, 0.0, one_leaf, np.ones((2, 1)))
    scores = [state["_intervals.scores"]]
    model._intervals = Intervals(sizes, scores, [state["_intervals.damaged_scores"]], bounds)
    model.ordered_ = False
    return model.__getstate__()


def _trees(state: State) -> Trees:
    """Each threshold was a training cell, which must not be stored. It moves between two."""
    trees = Trees({}, *(np.array(state[f"_trees.{field}"]) for field in Trees._fields[1:]))
    for j, column in enumerate(state["_reference.rows"].T):
        cells: Array = np.r_[-np.inf, np.unique(column[~np.isnan(column)]), np.inf]
        below = cells[:-1].searchsorted(trees.threshold[trees.column == j], side="right") - 1
        trees.threshold[trees.column == j] = cells[below] / 2 + cells[below + 1] / 2
    return trees._replace(children=trees.children[:, [0, 1, 0]])
