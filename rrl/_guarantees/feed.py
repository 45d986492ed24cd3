"""What a monitor does with a batch's columns: which it watches, and how it reads broken ones."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse

from rrl import _frames
from rrl._batch import Assessment, Fault, Profile, undo
from rrl._checks import Array
from rrl._guarantees.ledger import LATEST
from rrl._guarantees.tasks import Task

FORTNIGHT = 14  # harmless batches that clear a fault in a column that bears on the label
Ask = Callable[[Any], Any]  # from rows to the model's answers


class Reading(NamedTuple):
    """All that is known of a batch's answers."""

    answers: Any  # on the rows as they came
    repaired: Any  # the same, unless values were repaired
    unsure: Array  # the rows on which no answer can be trusted
    accuracy: Any = None  # the model's own estimate
    guessed: float = 0  # the share of rows whose values may be lost


def profile_of(X: Any, strata: Array, model: Any, ask: Ask) -> Profile | None:
    """The profile of the columns that the model reads. Texts and images have no columns."""
    names = _frames.names_of(X)
    if not names and (X is None or sparse.issparse(X) or np.ndim(X[:1]) != 2):
        return None
    if (groups := getattr(model, "feature_groups", None)) is not None:
        return Profile.of(X, strata, np.unique(groups, return_inverse=True)[1])
    if names and model is not None and len(set(names)) == len(names):
        rows = X[:: 1 + len(X) // 100]
        usual = ask(rows)
        X = _frames.in_order(X, [name for name in names if _is_read(rows, name, ask, usual)])
    return Profile.of(X, strata)


def _is_read(rows: Any, name: Any, ask: Ask, usual: Any) -> bool:
    """Whether nonsense in a column changes an answer, or raises an error."""
    nonsense = nw.from_native(rows).with_columns(nw.lit("?").alias(name)).to_native()
    try:
        with warnings.catch_warnings(action="ignore"):
            return not all(map(np.array_equal, ask(nonsense), usual))
    except Exception:  # models refuse nonsense in many ways
        return True


def standing_faults(
    assessment: Assessment, batch: int | None, profile: Profile, task: Task
) -> tuple[list[Fault], list[Fault]]:
    """A batch's faults that stand, and those that the labels of earlier batches have cleared.

    A batch that is too small to judge has the faults of the one before it.
    """
    records = task.ledger.records[:batch]
    names = profile.columns.names
    faults = list(assessment.faults)
    if not records:
        return faults, []
    before = records[-1]
    if not assessment.judged:
        faults = [Fault(*f) for f in before["faults"] + before["cleared"] if f[0] in names]

    def is_cleared(fault: Fault) -> bool:
        def is_among(others: list[tuple]) -> bool:
            return any(other[:2] == fault[:2] for other in others)

        start = len(records)  # of the run of batches that have had this fault
        while start and is_among(records[start - 1]["faults"]):
            start -= 1
        by_label = profile.class_means[:, profile.owners == names.index(fault.column)]
        is_idle = len(by_label) > 1 and np.all(np.abs(by_label) < 0.25)  # in standard deviations
        n_batches = LATEST if is_idle else FORTNIGHT
        since = task.ledger.tallies[start:batch]
        return is_among(before["cleared"]) or task.is_unharmed(since, n_batches)

    cleared = list(filter(is_cleared, faults))
    return [fault for fault in faults if fault not in cleared], cleared


def read_batch(
    X: Any,
    ask: Ask,
    profile: Profile,
    faults: Sequence[Fault],
    cleared: Sequence[Fault],
    can_ask: bool,
    knows_gaps: bool,
) -> Reading:
    """The answers on the table `X` as it came and repaired, and the rows that are beyond trust.

    Those are the rows with a gap that the model refuses, or that a fault has left unless the model
    `knows_gaps`. They are all the rows if wrong values cannot be mended.
    """
    columns = profile.columns
    answers, is_filled = _ask_with_gaps(X, ask, profile)
    repaired = answers
    if altering := [fault for fault in faults if fault.alters_values]:
        is_ruined = len(altering) > max(len(columns.names) / 2, 2)  # few columns vouch for a repair
        if is_ruined or not can_ask or any(not f.span and f.level is None for f in altering):
            return Reading(answers, answers, np.full(len(X), True))
        X = undo(columns, X, altering)
        repaired, is_filled = _ask_with_gaps(X, ask, profile)
    suspects = {fault.column for fault in faults if not knows_gaps}
    if is_filled:
        suspects = set(columns.names) - {fault.column for fault in cleared}
    is_suspect = [name in suspects for name in columns.names]
    return Reading(answers, repaired, np.any(np.isnan(columns.read(X)), axis=1, where=is_suspect))


def _ask_with_gaps(X: Any, ask: Ask, profile: Profile) -> tuple[Any, bool]:
    """The answers, and whether the model refused gaps or new levels, so that they were filled."""
    try:
        return ask(X), False
    except Exception:  # models refuse them in many ways, and any other error comes again
        return ask(profile.without_gaps(X)), True
