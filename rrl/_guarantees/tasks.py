"""What a monitor's three kinds of task share: classes, a class to catch, and a number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from rrl._checks import Array
from rrl._guarantees.causes import Cause
from rrl._guarantees.control import FEW_ERRORS, SAMPLE, Debt, Examples, weighted_rows
from rrl._guarantees.curve import ErrorCurve
from rrl._guarantees.day import Day
from rrl._guarantees.ledger import Ledger, Tally, labeled, latest
from rrl._guarantees.scores import SLACK

BY_CHANCE = 0.01  # the level of the test of the promise; the other tests for harm share as much
HARM = 0.1  # an error that has doubled, or an error or an AUROC that has moved by this much
MISTYPED = 0.01  # the share of labels that may be no class, and show no new one


@dataclass
class Baseline:
    """What is promised, and what the calibration rows showed."""

    risk: float
    examples: Examples
    n_rows: int
    loss: float  # the share of rows that are wrong, or the mean absolute error
    start: Any  # the threshold until labels come: log-odds, or a multiple of the model's intervals
    usual: float = 1  # the share of rows that it accepts, or the intervals' mean width
    curve: ErrorCurve | None = None
    catch: Any = None  # that class's column
    blind_width: float = np.inf  # of an interval that needs no model


class Task(Baseline, ABC):
    """The part of a monitor that depends on what is promised. One is made for each use."""

    ledger: Ledger
    outcome: ClassVar[str]  # a sentence on the `n` labelled rows, of which a `share` failed
    unpromised: ClassVar[str]  # why nothing is promised yet
    fields: ClassVar[dict[str, str]]  # that it adds to the ledger's rows, with their types

    @abstractmethod
    def scores(self, answers: Any) -> Array:
        """What is remembered of each answer."""

    @abstractmethod
    def decide(self, day: Day, rows: Array, reading: Any) -> Day:
        """The day with its decisions and any harm in them. They are also entered in its `rows`."""

    @abstractmethod
    def tally(self, rows: Array) -> Tally:
        """What a batch's labels show."""

    @abstractmethod
    def examples_of(self, rows: Array, weights: Array) -> Examples:
        """What labelled rows teach."""

    @property
    def enough(self) -> float:
        """Labels to judge by."""
        return 2 * FEW_ERRORS / self.risk

    @cached_property
    def debt(self) -> Debt:
        tally = self.ledger.by_batch
        sizes = tally.n_labeled if self.catch is None else tally.n_checked
        return Debt.of(self.ledger, self.risk, sizes)

    @cached_property
    def late_examples(self) -> Examples | None:
        """The calibration's examples and a sample of the late labels, if any of those count."""
        late = self.examples_of(*weighted_rows(self.ledger, self.debt.half_life))
        if not len(late.scores):
            return None
        step = 1 + len(late.scores) // (2 * SAMPLE)
        sample = [values[::step] for values in late._replace(weights=step * late.weights)]
        return Examples(*np.hstack([self.examples, sample]))

    def count(self, batch: int) -> None:
        """Bring a batch's tally up to date."""
        ledger = self.ledger
        rows = ledger.rows[ledger.rows["batch"] == batch]
        if len(labeled(rows)):
            ledger.tallies[batch] = self.tally(rows)._replace(
                n_batches=1, arrival=len(ledger.records)
            )

    def bound(self, late: Examples) -> float:
        """The quantile of the scores that pays the debt."""
        aim = np.clip(self.risk - self.debt.payment, self.risk / 3, 1)
        bound = late.quantile(late.scores, 1 - aim)
        return bound + SLACK * abs(bound)

    def standing(self) -> Iterator[Cause]:
        """The harm that all the labels so far show."""
        ledger = self.ledger
        # Labels for forgotten rows end the promise, if as errors they would add a tenth to it.
        if ledger.n_late > max(self.risk * ledger.total.n_checked / 10, FEW_ERRORS):
            yield Cause("late", ledger.n_late)
        if self.debt.is_over_limit:
            yield Cause("limit")
        yield from self.harms(ledger.tallies[ledger.is_sound])

    def harms(self, tallies: Array, certified: bool = False) -> Iterator[Cause]:
        """The harm that the labels show in the latest of these batches.

        A steered batch may err twice as often as the risk, and a longer run ever less so. A
        certified threshold gets no such room.
        """
        run = latest(tallies, "n_checked", self.enough / 2)
        room = 0 if certified else max(run.n_batches, 1) ** -0.5
        if is_over(run.n_errors, run.n_checked, self.risk * (1 + room), BY_CHANCE):
            yield Cause("error", run.n_errors / run.n_checked, self.risk)

    def is_unharmed(self, tallies: Array, n_batches: int) -> bool:
        """Whether the labels of `n_batches` or more show answers that are as good as at first."""
        run = Tally(*tallies.sum(axis=0))
        if run.n_batches < n_batches or run.n_labeled < self.enough:
            return False
        deviation = np.sqrt(self.loss) if self.curve else self.loss
        chance = deviation * np.sqrt(1 / run.n_labeled + 1 / self.n_rows)
        return run.loss / run.n_labeled <= 1.2 * self.loss + chance and not ranks_worse(run)


def is_over(count: float, n_rows: float, usual: float, level: float = BY_CHANCE / 5) -> bool:
    """Whether a `count` among `n_rows` is over the `usual` share beyond chance."""
    return count > 1 and special.betainc(count, max(n_rows - count, 0) + 1, usual) < level


def ranks_worse(run: Tally) -> bool:
    """Whether the scores have clearly lost half of their power to rank the errors."""
    half = (run.usual_auc - run.pairs / 2) / 2
    return run.usual_auc - run.auc > max(half, HARM * run.pairs, 3 * np.sqrt(run.pairs / 12))
