"""Fit and ask another library's estimator, with rows in the form that its user gave them."""

from typing import Any

import numpy as np
from scipy import special
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from rrl import _frames
from rrl._checks import Array, as_floats

MAX_REPEATS = 10  # on average, of a row whose weight is given by repeating it


def check_estimator(estimator: Any, kind: str) -> None:
    """Refuse an estimator of another `kind`. Some gain their `predict` only when fitted."""
    tagged = isinstance(estimator, BaseEstimator) and get_tags(estimator).estimator_type
    usable = tagged == kind if tagged else hasattr(estimator, "predict")
    if estimator is not None and (isinstance(estimator, type) or not usable):
        raise TypeError(f"estimator must be a scikit-learn {kind}, not {estimator!r}.")


def is_frozen(estimator: Any) -> bool:
    """Whether the step that predicts is never refitted."""
    if isinstance(estimator, Pipeline):
        return is_frozen(estimator[-1])
    parts = (estimator, *estimator.get_params().values())
    return any(isinstance(part, FrozenEstimator) and hasattr(part, "predict") for part in parts)


def in_order(X: Any, model: Any) -> Any:
    """A frame with its columns in the order that `model` was fitted on. Other `X` is kept.

    Some models read by position, whatever the names. LightGBM also turns spaces into underscores.
    """
    for attribute in ("feature_names_in_", "feature_name_", "feature_names_"):
        if (fitted := getattr(model, attribute, None)) is not None:
            table = _frames.as_table(X)
            names = _frames.names_of(table) or ()
            spelled = {str(name).replace(" ", space): name for space in "_ " for name in names}
            if None not in (wanted := list(map(spelled.get, fitted))):
                return _frames.in_order(table, wanted)
    return X


def resample(weights: Array, size: int) -> Array:
    """The positions of `size` rows, each repeated in proportion to its weight."""
    ends = np.round(size * weights.cumsum() / weights.sum()).astype(int)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def fit(estimator: Any, X: Any, y: Array, weights: Array) -> Any:
    """A fitted clone, or a frozen estimator as it is. Rows are repeated if it takes no weights."""
    estimator = clone(estimator)
    if isinstance(estimator, FrozenEstimator) or (weights == 1).all():
        return estimator.fit(X, y)
    if name := _weight_parameter(estimator):
        return estimator.fit(X, y, **{name: weights})
    repeats = min(weights.mean() / weights.min(), MAX_REPEATS)
    rows = resample(weights, round(repeats * len(y)))
    rows = np.r_[rows, np.setdiff1d(range(len(y)), rows)]  # so that no class is lost
    return estimator.fit(_frames.take(X, rows), y[rows])


def _weight_parameter(estimator: Any) -> str | None:
    """The keyword that carries weights. Under metadata routing, some step must have asked."""
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if isinstance(routing, MetadataRouter):
            return "sample_weight" if routing.consumes("fit", ["sample_weight"]) else None
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _weight_parameter(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def from_scores(scores: Array) -> Array:
    """Probabilities, by softmax. Two classes may have one score, the log-odds of the second."""
    scores = scores.reshape(len(scores), -1)
    return special.softmax(scores if scores.shape[1] > 1 else scores * [0, 1], axis=1)


def scored(model: Any, X: Any, **options: Any) -> Array:
    """A classifier's probabilities, or the softmax of its scores if it has only those."""
    if hasattr(model, "predict_proba"):
        proba = as_floats(model.predict_proba(X, **options), "The model's probabilities", ndim=2)
    elif hasattr(model, "decision_function"):
        proba = from_scores(as_floats(model.decision_function(X, **options), "The model's scores"))
    else:
        raise TypeError(f"{type(model).__name__} has no predict_proba or decision_function.")
    if proba.shape[1] != len(model.classes_):
        raise ValueError(
            f"The model gave {proba.shape[1]} scores a row for {len(model.classes_)} classes. "
            "For an SVC, set decision_function_shape='ovr'."
        )
    return proba


def probabilities(estimator: Any, X: Any) -> Array:
    """A classifier's probabilities, or else its `votes`, with the classes in sorted order."""
    if hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"):
        return scored(estimator, in_order(X, estimator))[:, np.argsort(estimator.classes_)]
    return votes(estimator, X)


def votes(estimator: Any, X: Any) -> Array:
    """True for the class that a classifier predicts, with the classes in sorted order."""
    return np.c_[estimator.predict(in_order(X, estimator))] == np.sort(estimator.classes_)


def numbers(estimator: Any, X: Any) -> Array:
    """A regressor's answers, shape (n,)."""
    return as_floats(estimator.predict(in_order(X, estimator)), "The estimator's answer").ravel()


def answers(estimator: Any, X: Any) -> Array:
    """Those of a classifier, or of a regressor."""
    return (probabilities if hasattr(estimator, "classes_") else numbers)(estimator, X)
