"""A model of the user's gets the user's own columns, as pandas reads them."""

import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

import rrl
from rrl._estimators.foreign import scored
from rrl_audit.arrays import Array
from rrl_audit.model.encoding import Encoding
from rrl_audit.model.predictors import Own, unpickle
from rrl_audit.model.schema import Rows, Schema
from rrl_audit.model.task import Task
from rrl_audit.reading import cells
from rrl_audit.reading.table import Reading, Table, listed
from rrl_audit.study.remarks import Remarks

BUILT_IN = ("reliable", "boosting", "logistic", "linear")
LARGEST_SCORE = 8  # larger scores are scaled down, or their softmax would tie rows at 1


def is_fitted(estimator: Any) -> bool:
    with suppress(NotFittedError):
        check_is_fitted(estimator)
        return True
    return False


def load(model: Any) -> Own | None:
    """The user's estimator or its pickle. An unfitted one of ours stands in for the default."""
    is_ours = isinstance(model, rrl.ReliableClassifier | rrl.ReliableRegressor)
    if model in (None, *BUILT_IN) or is_ours and not is_fitted(model):
        return None
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        if not path.is_file():
            raise ValueError(f"--model must be one of {', '.join(BUILT_IN)} or a file: {model}.")
        model, checksum = unpickle(path)
        own = Own(model, file=path.name, checksum=checksum)
    else:
        own = Own(deepcopy(model))  # out of the user's reach
    if not (
        hasattr(type(model), "__sklearn_tags__") and (is_classifier(model) or is_regressor(model))
    ):
        kind = type(model).__name__
        raise ValueError(f"--model needs a scikit-learn classifier or regressor, not a {kind}.")
    if own.file and not is_fitted(model):
        raise ValueError(f"--model: the model in {own.file} is not fitted.")
    return own


def prepare(
    own: Own, schema: Schema, task: Task, table: Table, reading: Reading, remarks: Remarks
) -> tuple[Own, Schema, Task]:
    """Settle which columns the model takes and, if it is fitted, which classes it gives."""
    model = own.fitted
    steps = _steps(model)
    first = steps[0]
    features = schema.features
    kinds = {column.name: column.kind for column in features.columns}
    form = "frame"
    if hasattr(model, "feature_names_in_"):
        titles = {table.find(title, "Your model"): title for title in model.feature_names_in_}
    else:
        left_out = ["ignored"]
        if not any(isinstance(step, ColumnTransformer) for step in steps):  # which picks its own
            left_out += ["id", "split-by", "identifier"] if features.used else ["id", "split-by"]
        titles = {n: table.titles.get(n, n) for n in features.unlabeled if kinds[n] not in left_out}
        if is_fitted(model) or not features.named:
            form = "array"
    if hasattr(first, "__sklearn_tags__") and not get_tags(first).input_tags.two_d_array:
        # It is a text vectoriser, so it gets the first column of text.
        text = max(titles, key=lambda name: kinds[name] in ("text", "free text"))
        titles = {text: titles[text]}
        form = "series"
    if getattr(getattr(first, "booster_", None), "pandas_categorical", None):  # LightGBM
        form = "categories"
    own = replace(own, titles=list(titles.values()), form=form)

    if is_fitted(model) and not task.is_number:
        known = np.asarray(model.classes_).tolist()
        places = places_among(task.names, known, "Your model's classes", reading)
        unseen = np.flatnonzero(places < 0)
        if len(unseen) == len(known):
            raise ValueError(f"The model's classes, {listed(known)}, are not {listed(task.names)}.")
        if unknown := [name for k, name in enumerate(task.names) if k not in places]:
            remarks.add("unknown_classes", known=known, unknown=unknown)
        places[unseen] = len(task.names) + np.arange(len(unseen))  # after the table's classes
        own = replace(own, places=places)
        task = with_classes(task, [known[k] for k in unseen], remarks)
    return own, replace(schema, own=titles), task


def fit(own: Own, rows: Rows, y: Array, task: Task) -> Own:
    """The model as it came if that is fitted, or else a copy that is fitted on these rows."""
    if not is_fitted(own.fitted):
        own = replace(own, encoding=own.encoding and Encoding.fit(rows.features))
        X = own.inputs(rows)
        model = clone(own.fitted)
        if task.is_number:
            return replace(own, fitted=model.fit(X, y))
        try:
            places = pd.Index(task.classes).get_indexer(model.fit(X, task.classes[y]).classes_)
        except (ValueError, TypeError):  # some libraries want the labels 0, 1, 2 with none left out
            present, numbers = np.unique(y, return_inverse=True)
            places = present[model.fit(X, numbers).classes_]
        own = replace(own, fitted=model, places=places)
    if task.is_number or hasattr(own.fitted, "predict_proba"):
        return own
    largest = np.quantile(abs(own.fitted.decision_function(own.inputs(rows))), 0.99)
    return replace(own, temperature=max(largest / LARGEST_SCORE, 1))


def tried(own: Own, rows: Rows, y: Array, task: Task, remarks: Remarks) -> Own:
    """The model after a trial on some rows. An unfitted one that refuses them gets an encoding."""
    came_fitted = is_fitted(own.fitted)
    try:
        trial = fit(own, rows, y, task)
        trial.answers(rows, task)
    except Exception as error:  # each library has errors of its own
        if not (came_fitted or own.encoding):
            with suppress(ValueError):  # as the first error says more
                encoded = replace(own, encoding=Encoding.fit(rows.features))
                return tried(encoded, rows, y, task, remarks)
        message = f"Your model failed on the columns {listed(own.titles, 10)}: {error}"
        raise ValueError(message) from error
    remarks.add("own_model", own=own, came_fitted=came_fitted)
    if not task.is_number:
        model = trial.fitted
        X = trial.inputs(rows)
        likeliest = np.take(model.classes_, scored(model, X).argmax(axis=1))
        rrl.PredictionSets(model).calibrate(X, likeliest)  # It refuses scores for pairs of classes.
        if np.mean(np.ravel(model.predict(X)) != likeliest) > 0.01:
            remarks.add("other_predictions")
    return trial if came_fitted else own


def places_among(names: list[str], values: list[Any], where: str, reading: Reading) -> Array:
    """The number of each of the user's `values` among the classes' `names`, or else -1."""
    words = cells.words(pd.Series(values, dtype=object))
    return reading.places(words, list(map(reading.fold, names)), where)


def with_classes(task: Task, values: list[Any], remarks: Remarks) -> Task:
    """The task with more classes, which the audited model knows and no row has."""
    if not values:
        return task
    remarks.add("more_classes", classes=values)
    classes = task.classes.tolist() + values
    is_mixed = len(set(map(type, classes))) > 1
    names = [*task.names, *map(cells.text, values)]
    return replace(task, names=names, classes=np.array(classes, object if is_mixed else None))


def _steps(estimator: Any) -> list[Any]:
    """The estimators that a row passes through, in order."""
    if isinstance(estimator, Pipeline):
        return [part for _, step in estimator.steps for part in _steps(step)]
    inner = getattr(estimator, "best_estimator_", getattr(estimator, "estimator", None))
    return [estimator] if inner is None else _steps(inner)
