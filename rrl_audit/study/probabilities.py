"""Saved probabilities: which columns hold them, and which class each one is for."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from rrl_audit.arrays import Array
from rrl_audit.model.predictors import Saved
from rrl_audit.model.task import Task
from rrl_audit.reading import cells
from rrl_audit.reading.table import Table, listed, several
from rrl_audit.study.own_model import with_classes
from rrl_audit.study.remarks import Remarks

FAR_BETTER = 0.1  # the gain in accuracy at which another pairing is pointed out
_POSITION = r"^X\[\d+\]$|^column \d+$| \(column \d+\)$"  # in the names that we gave


def find_columns(given: Any, table: Table) -> dict[str, str]:
    """The columns that `given` means, with the titles that may tell their classes.

    An array's columns are added to the table.
    """
    if np.ndim(given) < 2 and np.size(given) != len(table.frame):
        names = [table.find(column, "--proba") for column in several(given)]
        if len(set(names)) < len(names):
            raise ValueError("--proba names a column twice.")
        return {name: re.sub(_POSITION, "", name) for name in names}
    frame = pd.DataFrame(given)
    is_untitled = list(frame) == list(range(frame.shape[1]))
    titles = {}
    for title, values in frame.items():
        given_as = title if isinstance(title, str) else "proba"
        name = table.find(values if hasattr(given, "iloc") else values.to_numpy(), given_as)
        table.extras.remove(name)  # It is a feature, which later tables must have too.
        table.frame[name] = table.frame[name].astype(float)
        titles[name] = "" if is_untitled else cells.text(title)
    return titles


def as_model(
    titles: dict[str, str], features: pd.DataFrame, y: Array, task: Task, remarks: Remarks
) -> tuple[Saved, Task]:
    """The columns `titles` as a model. The task gains any class that they know and no row has."""
    names = list(titles)
    proba = features[names]
    if no_numbers := list(proba.columns[proba.isna().all()]):
        raise ValueError(f"--proba: {listed(no_numbers)} does not hold numbers.")
    named = [_class_in(title, task.names) for title in titles.values()]
    if len(names) == 1 and len(task.names) == 2:
        places = [1] if named == [None] else named
        _check_single(proba[names[0]], y == places[0], remarks)
    else:
        columns = _columns_by_class(proba, y, named, task.names, remarks)
        spare = [j for j in range(len(names)) if j not in columns]
        task = with_classes(task, [titles[names[j]] or j for j in spare], remarks)
        places = np.argsort(columns + spare).tolist()
    remarks.add("pairing", columns=names, places=places, classes=task.names)
    return Saved(names, places), task


def _columns_by_class(
    proba: pd.DataFrame, y: Array, named: list[Any], classes: list[str], remarks: Remarks
) -> list[int]:
    """The position of each class's column: by the class that it is `named` for, or by order."""
    if len(named) < len(classes):
        raise ValueError(f"--proba needs a column for each of the classes {listed(classes)}.")
    numbers = list(range(len(classes)))
    # The share of rows by their class, and by the column in which they are highest.
    highest = proba.to_numpy().argmax(axis=1)
    hits = confusion_matrix(y, highest, labels=range(len(named)), normalize="all")[numbers]
    best = linear_sum_assignment(hits, maximize=True)[1].tolist()

    def accuracy(columns: list[int]) -> float:
        return hits[numbers, columns].sum()

    if all(named.count(k) == 1 for k in numbers):
        columns = list(map(named.index, numbers))
    elif len(named) == len(classes):  # sorted as numbers or, as scikit-learn may, as text
        columns = max(numbers, np.argsort(classes).argsort().tolist(), key=accuracy)
    elif set(classes) <= set(map(str, range(len(named)))):  # each class is its column's number
        columns = list(map(int, classes))
    else:
        columns = best
        remarks.add("guessed_pairing")
    if accuracy(best) > accuracy(columns) + FAR_BETTER + 2 / len(y) ** 0.5:
        remarks.add(
            "better_pairing",
            accuracy=accuracy(columns),
            best=accuracy(best),
            classes=classes,
            columns=list(proba.columns[best]),
        )
    return columns


def _check_single(proba: pd.Series, is_its_class: Array, remarks: Remarks) -> None:
    if proba.min() >= 0.5 and is_its_class.mean() <= proba.mean() - FAR_BETTER:
        remarks.add("never_under_half")
    elif proba[is_its_class].mean() < proba[~is_its_class].mean() - proba.std() / 5:
        remarks.add("worse_than_chance")


def _class_in(title: str, classes: list[str]) -> Any:
    """The number of the longest class whose name stands in a column's title, or else None."""
    lengths = {k: len(name) for k, name in enumerate(classes) if _words(name) in _words(title)}
    return max(lengths, key=lengths.__getitem__, default=None)


def _words(name: str) -> str:
    """The words, numbers and signs in a name, each between spaces: pLow becomes " p low "."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"[^\W\d_]+|\d+|[<>+]|-(?=\d)", spaced)
    return f" {' '.join(words) or name} "
