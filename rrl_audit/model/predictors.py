"""The sources of answers: our estimators, two standard models, the user's own, and saved columns.

A classifier's `places` are the class numbers of its outputs, as its training rows may lack a class.
"""

import hashlib
import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import normalize

import rrl
from rrl._estimators.foreign import from_scores
from rrl._estimators.trees import Trees
from rrl._store.state import State, Stored
from rrl_audit.arrays import Array
from rrl_audit.model.encoding import Encoding
from rrl_audit.model.schema import Rows
from rrl_audit.model.task import Task
from rrl_audit.reading.table import listed

TWO_DECIMALS = 0.005  # how far a probability moves when it is saved with two decimals


@dataclass(frozen=True, eq=False)
class Reliable(Stored):
    """A `ReliableClassifier`, whose labels are the class numbers, or a `ReliableRegressor`."""

    fitted: Any

    def answers(self, rows: Rows, task: Task, graph: rrl.Graph | None = None) -> Array:
        if task.is_number:
            return np.column_stack(self.fitted._answer(rows.features, 1 - task.risk))
        proba = self.fitted.predict_proba(rows.features, graph=graph)
        return task.answers(proba, self.fitted.classes_)


@dataclass(frozen=True, eq=False)
class Standard(Stored):
    """Boosted trees or a linear model, as arrays that are safe to open."""

    encoding: Encoding
    places: Any
    trees: Trees | None = None
    weights: Any = None  # of a linear model, shape (indicators, scores)
    intercept: Any = None

    def answers(self, rows: Rows, task: Task, graph: rrl.Graph | None = None) -> Array:
        if self.trees:
            scores = self.trees.predict(self.encoding.columns.read(rows.features))
        else:
            scores = self.encoding.indicators(rows.features) @ self.weights + self.intercept
        return task.answers(scores if task.is_number else from_scores(scores), self.places)


@dataclass(frozen=True, eq=False)
class Own(Stored):
    """The user's fitted model. Of one that came from a file, only the checksum is stored."""

    fitted: Any
    titles: Any = ()  # of its columns
    form: str = "frame"  # in which it takes them: "frame", "categories", "array" or "series"
    places: Any = None
    encoding: Encoding | None = None  # if it takes only numbers, and we fit it
    temperature: float = 1.0  # divides its scores, if it has no probabilities
    file: str = ""
    checksum: str = ""

    def inputs(self, rows: Rows) -> Any:
        if self.encoding:
            numbers = self.encoding.indicators(rows.features)
            return numbers.toarray() if issparse(numbers) else numbers
        frame = rows.own.set_axis(self.titles, axis=1)
        if self.form == "series":
            return frame.iloc[:, 0].fillna("")
        if self.form == "categories":
            words = frame.select_dtypes(exclude=["number", "bool"])
            return frame.astype(dict.fromkeys(words, "category"))
        return frame.to_numpy() if self.form == "array" else frame

    def answers(self, rows: Rows, task: Task, graph: rrl.Graph | None = None) -> Array:
        fitted = self.opened(None).fitted
        try:
            X = self.inputs(rows)
            if task.is_number:
                outputs = fitted.predict(X)
            elif hasattr(fitted, "predict_proba"):
                outputs = fitted.predict_proba(X)
            else:
                outputs = from_scores(fitted.decision_function(X) / self.temperature)
            return task.answers(np.asarray_chkfinite(outputs, float), self.places)
        except Exception as error:  # each library has errors of its own
            raise ValueError(f"The model cannot answer these rows: {error}") from error

    def opened(self, path: str | os.PathLike[str] | None) -> Self:
        """This model with its estimator, which is in the file `path` if it is not here."""
        if path is None and self.fitted is None:
            raise ValueError(f"The audit was of your model in {self.file}. Give it as --model.")
        return self if path is None else replace(self, fitted=unpickle(path, self.checksum)[0])

    def __getstate__(self) -> State:
        return super().__getstate__() | ({"fitted": None} if self.checksum else {})

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Saved(Stored):
    """Probabilities that the table holds. Of two classes, one may be left out."""

    columns: list[str]
    places: list[int]

    def answers(self, rows: Rows, task: Task, graph: rrl.Graph | None = None) -> Array:
        given = rows.features[self.columns].to_numpy()
        proba = np.tile(1 - given[:, :1], len(task.names))
        proba[:, self.places] = given
        slack = min(TWO_DECIMALS * max(4, len(task.names)), 0.9)
        is_valid = (proba.min(axis=1) >= -TWO_DECIMALS) & (abs(proba.sum(axis=1) - 1) <= slack)
        if len(wrong := given[~is_valid]):
            raise ValueError(
                f"The columns {listed(self.columns)} must hold probabilities, from 0 to 1 and "
                f"summing to 1, but {len(wrong):,} rows do not, such as {listed(wrong[0])}."
            )
        return normalize(proba.clip(0), "l1")


Predictor = Reliable | Standard | Own | Saved


def unpickle(path: str | os.PathLike[str], expected: str | None = None) -> tuple[Any, str]:
    """The model in a file that the user has named, and its checksum, which is checked first."""
    content = Path(path).expanduser().read_bytes()
    checksum = hashlib.sha256(content).hexdigest()
    if expected not in (None, checksum):
        raise ValueError(
            f"--model: {path} is not the file that was audited, so it was not opened. Give that "
            "one, or audit this one."
        )
    try:
        return joblib.load(io.BytesIO(content)), checksum
    except Exception as error:  # a pickle can fail in any way
        raise ValueError(f"--model: {path} cannot be opened as a pickle: {error!r}") from error
