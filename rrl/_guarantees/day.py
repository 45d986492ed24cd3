"""The record of one scored batch."""

from typing import NamedTuple

from rrl._batch import Assessment, Fault
from rrl._checks import Array
from rrl._estimators.accuracy import AccuracyEstimate
from rrl._guarantees.causes import Cause


class Day(NamedTuple):
    """What :meth:`Monitor.score` makes of one batch. Fields that do not apply are None."""

    batch: int  #: Its number, from 0, which is its row in :attr:`Monitor.history`.
    ids: Array  #: Each row's id, for :meth:`Monitor.reveal`.
    prediction: Array  #: The model's answers on the rows as they came.
    status: str  #: "ok", "moved" (no action is needed), "worse" or "broken".
    faults: list[Fault]  #: As :meth:`ReliableClassifier.check_batch` gives them.
    note: str  #: Plain sentences on the reason for the status, and whether anything is promised.
    accept: Array | None = None  #: Whether to trust each answer. With `catch`, the rows that pass.
    #: Each answer's probability, or that of the class to catch, given the repaired row.
    confidence: Array | None = None
    #: The confidence that a row needed to be accepted (infinite if none would do), or flagged.
    threshold: float | None = None
    #: A classifier's expected accuracy on all the rows, as the tuple (accuracy, low, high).
    accuracy: AccuracyEstimate | None = None
    interval: Array | None = None  #: A regressor's lower and upper bounds, shape (n, 2).
    width: float | None = None  #: Their mean distance, on the rows that can be trusted.
    flag: Array | None = None  #: With `catch`, the rows to look at.
    causes: tuple[Cause, ...] = ()  #: The reasons for the status, with the gravest first.
    certified: bool = False  #: Whether a certified threshold decided, on rows without a fault.
    assessment: Assessment | None = None  #: All that the check of the columns found.
