"""What the sets and the gate share: a promise for each group, and for each class if asked."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from rrl._checks import Array
from rrl._guarantees.base import Guarantee
from rrl._guarantees.ids import as_values, listed
from rrl._guarantees.scores import ClassScores, check_calibration, read_scores
from rrl._labels import check_index, class_numbers, select_labels
from rrl._structure.graph import Graph

FAR = 3  # the factor by which a rare class is smaller, and a neglected one is missed more often
NEGLECT_LEVEL = 0.05  # the chance of calling some class neglected by luck


class CalibrationRows(NamedTuple):
    """The calibration rows. Those without a label are in no group."""

    scores: ClassScores
    truth: Array  # each label's column, or -1
    names: Array | None  # of the groups
    group: Array  # each row's position in `names`, or -1
    members: list[Array]  # the rows of each group

    def naming(self, marked: Any) -> str:
        """The words that name the `marked` groups in a warning, if there are groups."""
        return "" if self.names is None else f" in {listed(self.names[marked])}"

    def class_sizes(self, rows: Any = True) -> Array:
        """How many of the marked `rows` each of the model's classes has."""
        return np.bincount(self.truth[rows & (self.truth >= 0)], minlength=len(self.scores.classes))

    def neglected(self, tried: Any, missed: Array, rate: float) -> list[Any]:
        """The classes that are mostly missed, or rare and missed far more often than `rate`."""
        sizes, n_tried, n_missed = map(self.class_sizes, (True, tried, tried & missed))
        is_rare = FAR * sizes < sizes.max()
        is_often = (n_missed >= n_tried / 2) | is_rare & (n_missed >= FAR * rate * n_tried)
        is_clear = stats.binom.sf(n_missed - 1, n_tried, rate) < NEGLECT_LEVEL / len(sizes)
        is_never_right = is_rare & (sizes > 0) & (n_missed == n_tried)
        return self.scores.classes[is_often & is_clear | is_never_right].tolist()


class ClassGuarantee(Guarantee):
    """A threshold on a classifier's log-odds, for each group and class."""

    model: Any
    per_class: bool
    threshold_: float | Array
    groups_: Array | None = None
    # `threshold_` as log-odds, which stay apart where it is 1. It has a row for each group, and
    # with `per_class` a column for each class.
    _cuts: Array

    def _calibration_rows(
        self, X: Any, y: ArrayLike, graph: Graph | None, labeled: Any, groups: Any
    ) -> CalibrationRows:
        check_index(X, y=y, labeled=labeled, groups=groups)
        scores = read_scores(self.model, X, graph)
        mask, labels = select_labels(y, labeled, len(scores.proba))
        truth = np.full(len(mask), -1)
        truth[mask] = class_numbers(labels, scores.classes)
        check_calibration(self.model, X, graph, scores, truth)
        given = _group_names(groups, len(mask))
        names = sorted(set(given[mask]), key=lambda name: (type(name).__name__, name))
        known = np.fromiter(names, object)
        group = np.where(mask, class_numbers(given, known), -1)
        members = [np.flatnonzero(group == number) for number in range(len(names))]
        return CalibrationRows(scores, truth, None if groups is None else known, group, members)

    def _strata(self, rows: CalibrationRows, members: Array) -> list[Array]:
        """The parts of a group in which the promise must hold, as positions in `members`."""
        if not self.per_class:
            return [np.arange(len(members))]
        truth = rows.truth[members]
        return [np.flatnonzero(truth == column) for column in range(len(rows.scores.classes))]

    def _as_attribute(self, table: Array) -> Any:
        """A table (groups, classes), without the axes that were not asked for."""
        table = table if self.per_class else table[:, 0]
        return table[0] if self.groups_ is None else table

    def _read(
        self, X: Any, graph: Graph | None, groups: Any, otherwise: str
    ) -> tuple[ClassScores, Array]:
        """The model's scores, and each row's group. Where nothing is promised that is -1."""
        check_index(X, groups=groups)
        applies = self._applies(graph, otherwise)
        if (self.groups_ is None) != (groups is None):
            had = "groups, so pass groups= too" if groups is None else "no groups, so pass none"
            raise ValueError(f"calibrate had {had}, or calibrate again.")
        scores = read_scores(self.model, self._in_order(X), graph)
        given = _group_names(groups, len(scores.proba))
        group = class_numbers(given, given[:1] if self.groups_ is None else self.groups_)
        if len(new := given[group < 0]):
            message = f"The groups {listed(new)} had no calibration rows, so for them {otherwise}."
            warnings.warn(message, stacklevel=3)
        return scores, np.where(applies, group, -1)


def _group_names(groups: ArrayLike | None, n_rows: int) -> Array:
    """Each row's group as a Python object. Rows that have none form the group None."""
    if groups is None:
        return np.full(n_rows, None)
    names = as_values(groups, "groups", n_rows)
    return np.where(pd.isna(names), None, names)  # type: ignore[call-overload]
