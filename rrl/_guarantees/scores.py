"""Read a classifier's confidence, without the ties that come from rounding it to 0 or 1."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from rrl._checks import Array, as_floats
from rrl._estimators.foreign import scored
from rrl._frames import names_of
from rrl._guarantees.wrapped import graph_options
from rrl._structure.graph import Graph

DECIMALS = 9  # of the log-odds, so that equal rows tie
# A threshold lies this far below a row's log-odds, whose last bits depend on the row's batch.
# That is several times the rounding of a model that works in float32.
SLACK = 1e-5
ROUNDING = 1e-3  # how far float16 or a few decimals may take a probability outside 0 to 1
ROUNDS_TO_ONE = 54 * np.log(2)  # the log-odds beyond which a float64 probability is 1
SATURATED = 750.0  # beyond the log-odds of any probability but 0 and 1
MOST_DISAGREEMENT = 1 / 3  # between `predict` and the top score, if the scores are one a class


class ClassScores(NamedTuple):
    """A classifier's answers on n rows."""

    proba: Array  # (n, classes)
    odds: Array  # finite log-odds: in the order of `proba`, and finer where that is 0 or 1
    prediction: Array  # (n,) the column of the most probable class
    classes: Array

    def odds_of(self, columns: Array) -> Array:
        """Each row's log-odds for its own one of the `columns`."""
        return self.odds[np.arange(len(columns)), columns]

    @property
    def top_odds(self) -> Array:
        """Each row's log-odds for its prediction."""
        return self.odds_of(self.prediction)


def read_scores(model: Any, X: Any, graph: Graph | None = None) -> ClassScores:
    """The model's probabilities for `X`, and their log-odds. With no model, they are `X`."""
    if model is None:
        proba = as_floats(X, "The probabilities", ndim=2)
        classes = names_of(X) or range(proba.shape[1])
    else:
        proba = scored(model, X, **graph_options(graph))
        classes = model.classes_
    if np.any(np.abs(proba - 0.5) > 0.5 + ROUNDING):
        raise ValueError(
            f"The model's probabilities run from {proba.min():g} to {proba.max():g}, and not "
            "from 0 to 1. Offer other scores as decision_function."
        )
    with np.errstate(divide="ignore"):
        odds = _log_odds(proba.clip(0, 1))
        if (saturated := np.isinf(odds) | (odds > ROUNDS_TO_ONE)).any():
            side = np.sign(odds)
            finer = np.log1p(np.logaddexp(0, side * _margins(model, X, graph, proba)))
            odds = np.where(saturated, side * (SATURATED + finer), odds)
    return ClassScores(proba, odds.round(DECIMALS), proba.argmax(axis=1), np.asarray(classes))


def check_calibration(
    model: Any, X: Any, graph: Graph | None, scores: ClassScores, truth: Array
) -> None:
    """Refuse labels that are all unknown, and scores that are not one for each class."""
    if truth.max() < 0:
        raise ValueError(
            f"No calibration label is one of the model's classes, such as {scores.classes[:3]!r}."
        )
    if model is None or hasattr(model, "predict_proba") or len(scores.classes) < 3:
        return
    differs = differs_from_predict(model, X, graph, scores)
    if _scores_pairs(model) or differs.mean() > MOST_DISAGREEMENT:
        raise ValueError(
            "The model's decision_function does not give one score to each class, highest for the "
            "class that it predicts. For an SVC, set decision_function_shape='ovr'."
        )


def differs_from_predict(model: Any, X: Any, graph: Graph | None, scores: ClassScores) -> Array:
    """Whether the model's own `predict` gives each row a class that is not its most probable."""
    top = scores.classes[scores.prediction]
    predicted = model.predict(X, **graph_options(graph)) if hasattr(model, "predict") else top
    return np.ravel(predicted) != top


def _log_odds(proba: Array) -> Array:
    """log(p / (1 - p)). Near 1 the other classes' sum is less rounded than 1 - p, if it is that."""
    likely = proba > 0.5
    rest = np.where(likely, 0, proba).sum(axis=1, keepdims=True)
    exact = likely & (np.abs(proba + rest - 1) < SLACK)
    return np.log(proba) - np.log(np.where(exact, rest, 1 - proba))


def _margins(model: Any, X: Any, graph: Graph | None, proba: Array) -> Array:
    """Each class's lead over its best rival, by the least rounded scores that the model offers."""
    method = getattr(model, "decision_function", getattr(model, "predict_log_proba", None))
    raw = method(X, **graph_options(graph)) if method else np.log(proba)
    raw = np.nan_to_num(raw).astype(float)
    raw = raw if raw.ndim > 1 else np.c_[0 * raw, raw]
    if raw.shape != proba.shape:
        return np.zeros(proba.shape)
    second, best = np.sort(raw).T[-2:, :, None]
    return raw - np.where(raw == best, second, best)


def _scores_pairs(model: Any) -> bool:
    """Whether the model is a support vector machine that scores pairs of classes."""
    if isinstance(model, Pipeline):
        return _scores_pairs(model[-1])
    if hasattr(model, "best_estimator_"):
        return _scores_pairs(model.best_estimator_)
    return getattr(model, "decision_function_shape", None) == "ovo"
