"""The regressor's default estimator."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from rrl._checks import Array
from rrl._columns import Columns
from rrl._estimators.intervals import bounds_of
from rrl._estimators.training import distinct_rows
from rrl._estimators.trees import Trees, fit_trees
from rrl._labels import as_weights
from rrl._store.state import Stored


class Boosting(Stored, BaseEstimator):
    """Gradient boosting that a model file can hold, and whose answers stay where y can be."""

    # A pickle finds it through the public class, so this file can move.
    __module__ = "rrl"
    __qualname__ = "ReliableRegressor._Boosting"

    columns: Columns
    trees: Trees

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        rows = self.columns.read(X)
        distinct, weights = distinct_rows(rows, y, as_weights(sample_weight, len(y)))
        self.trees = fit_trees(rows[distinct], y[distinct], self.columns.categorical, weights)
        self.bounds = bounds_of(y)
        return self

    def predict(self, X: Any) -> Array:
        return self.trees.predict(self.columns.read(X)).clip(*self.bounds)
