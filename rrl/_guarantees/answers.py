"""A model's answers on a batch, in one form, whether we ask the model or they are handed in."""

from typing import Any, NamedTuple

import numpy as np

from rrl._checks import Array, as_floats
from rrl._guarantees.scores import ClassScores, read_scores


class Intervals(NamedTuple):
    """A regressor's answers."""

    prediction: Array
    middle: Array
    reach: Array  # half the width, or 1 if the model offers none
    classes: None = None


def ask(model: Any, given: Any, X: Any) -> ClassScores | Intervals:
    """The model's answers on `X`, or those `given`, which may be a function of the rows."""
    if given is not None:
        given = given(X) if callable(given) else given
    elif model is None:
        raise ValueError("This Monitor has no model, so pass answers=.")
    elif hasattr(model, "classes_"):
        return read_scores(model, X)
    elif hasattr(model, "predict_interval"):
        given = model.predict_interval(X)
        given = given if type(given) is tuple else (model.predict(X), given)
    else:
        return _intervals(model.predict(X))
    if type(given) is tuple:
        return _intervals(*given)
    return _intervals(given) if np.size(given) == len(given) else read_scores(None, given)


def _intervals(prediction: Any, bounds: Any = None) -> Intervals:
    numbers = as_floats(prediction, "The model's predictions").ravel()
    if len(numbers) != len(prediction):
        raise ValueError("A Monitor takes one target, but the model predicts several.")
    bounds = np.c_[numbers, numbers] if bounds is None else bounds
    # MAPIE has one more axis, for its levels of confidence.
    low, high = np.atleast_3d(bounds)[:, :, 0].T
    is_valid = (low < high) & np.isfinite(high - low)
    reach = np.where(is_valid, (high - low) / 2, 1)
    return Intervals(numbers, np.where(is_valid, low + reach, numbers), reach)
