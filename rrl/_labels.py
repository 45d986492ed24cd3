"""Read the columns that come beside `X`: labels, weights, groups and the `labeled=` mask."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from rrl._checks import Array, as_floats
from rrl._frames import as_column


def check_index(X: Any, **columns: Any) -> None:
    """Refuse a Series or a frame that has the index of `X` in another order.

    It is not aligned, as a shuffled frame with a new Series of its labels looks just the same.
    """
    for name, values in columns.items():
        if not all(isinstance(part, pd.Series | pd.DataFrame) for part in (X, values)):
            continue
        same_rows = len(X) == len(values) and X.index.isin(values.index).all()
        if same_rows and not X.index.equals(values.index):
            raise ValueError(
                f"{name} has the index of X in another order. To pair them by the index, pass "
                f"{name}.loc[X.index]; to pair them by position, pass its .to_numpy()."
            )


def as_values(values: Any, name: str, n_rows: int) -> Array:
    """One value for each row, from a list or from any library's column."""
    # A list goes through objects, or a placeholder such as "?" would turn every value into text.
    dtype = object if isinstance(values, list | tuple) else None
    column = np.asarray(as_column(values), dtype)
    if column.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"Mismatched shapes: X has {n_rows} rows, but {name} has shape {column.shape}. "
            "It must be one column, with a value for each row."
        )
    return column.ravel()


def as_mask(labeled: ArrayLike | None, n_rows: int) -> Array:
    """The `labeled=` argument as a boolean mask. None means every row."""
    if labeled is None:
        return np.ones(n_rows, dtype=bool)
    mask = np.asarray(labeled)
    if mask.dtype != bool or mask.shape != (n_rows,):
        raise ValueError(
            f"labeled must be a boolean mask of shape ({n_rows},), "
            f"but has shape {mask.shape} and dtype {mask.dtype}."
        )
    if not mask.any():
        raise ValueError("labeled marks no row as labelled, or only rows of weight zero.")
    return mask


def as_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """The `sample_weight` argument as an array. None means equal weights."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, nor be zero for every row.")
    return weights


def as_groups(groups: ArrayLike, n_rows: int) -> Array:
    """The number of each row's group, counted in the order of their names."""
    numbers = pd.factorize(as_values(groups, "groups", n_rows), sort=True)[0]
    if numbers.min() < 0:
        raise ValueError(f"groups has a gap in row {numbers.argmin()}. Give every row a group.")
    if not numbers.any():
        raise ValueError("groups names one group, but a whole group must be held out.")
    return numbers


def select_labels(y: ArrayLike, labeled: ArrayLike | None, n_rows: int) -> tuple[Array, Array]:
    """The mask of labelled rows, and their labels. Whatever `y` holds elsewhere is ignored."""
    mask = as_mask(labeled, n_rows)
    labels = as_values(y, "y", n_rows)[mask]
    if pd.isna(labels).any():
        raise ValueError(
            "y contains NaN or None. Leave out the rows that have no label, or mark the others "
            "with labeled= where the method takes it."
        )
    return mask, np.array(labels.tolist()) if labels.dtype == object else labels


def encode_labels(
    y: ArrayLike, labeled: ArrayLike | None, n_rows: int
) -> tuple[Array, Array, Array]:
    """For training: the mask of labelled rows, the classes, and each label's position in them."""
    mask, labels = select_labels(y, labeled, n_rows)
    check_classification_targets(labels)
    column_or_1d(np.asarray(y, dtype=object), warn=True)  # as scikit-learn does of shape (n, 1)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"The labelled rows hold one class, {classes.tolist()}; two are needed.")
    return mask, classes, codes


def class_numbers(labels: Array, classes: Array) -> Array:
    """Each label's position among the `classes`, or -1."""
    position = {label: k for k, label in enumerate(classes.tolist())}
    return np.array([position.get(label, -1) for label in labels.tolist()])


def weighted_accuracy(
    predicted: Array, y: ArrayLike, sample_weight: ArrayLike | None, labeled: ArrayLike | None
) -> float:
    """The accuracy on the labelled rows."""
    mask, labels = select_labels(y, labeled, len(predicted))
    weights = as_weights(sample_weight, len(predicted))[mask]
    return accuracy_score(labels, predicted[mask], sample_weight=weights)
