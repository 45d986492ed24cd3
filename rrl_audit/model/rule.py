"""From held-out labelled rows to the rule that decides: a gate, a threshold or a scale."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

import rrl
from rrl._batch import Profile
from rrl._estimators.folds import quantile_bins
from rrl_audit.arrays import Array
from rrl_audit.model.task import Task

COVERAGE = 0.9  # of the prediction sets
CONFIDENCE_LEVEL = 0.9  # of a certificate
N_BANDS = 5  # into which numbers are cut, to stratify and to compare


class Evidence(NamedTuple):
    """A model's answers on rows that it did not train on."""

    answers: Array
    y: Array
    with_typos: tuple[Array, ...] = ()  # its answers on copies of them, if it reads text

    @property
    def copies(self) -> list[Array]:
        return [self.answers, *self.with_typos]

    def of(self, rows: Array) -> "Evidence":
        return Evidence(self.answers[rows], self.y[rows], tuple(a[rows] for a in self.with_typos))


@dataclass(eq=False)
class Rule:
    """A calibrated monitor, which alone decides rows, and what goes with it."""

    task: Task
    monitor: rrl.Monitor  # with no history; a score or a watch takes a copy
    gate: rrl.SelectiveClassifier | None  # which gave it its threshold, if the task is classes
    n_rows: int  # that calibrated it
    sets: rrl.PredictionSets | None = None  # unless the task is a number
    costs: Sequence[float] = ()  # on those rows, and then on their copies with typos

    @classmethod
    def of(cls, task: Task, evidence: Evidence, gate: Any, profile: Profile | None) -> Self:
        """Typos cost some accuracy and are no harm, so the monitor learns them as usual."""
        copies = evidence.copies
        monitor = rrl.Monitor(None, task.risk, catch=task.caught).calibrate(
            None,
            np.tile(evidence.y, len(copies)),
            answers=task.for_monitor(np.vstack(copies)),
            threshold=gate,
            profile=profile,
        )
        rule = cls(task, monitor, gate, len(evidence.y))
        rule.costs = list(map(rule.cost, copies))
        if not task.is_number:
            sets = rrl.PredictionSets(None, COVERAGE, task.per_class)
            rule.sets = sets.calibrate(evidence.answers, evidence.y)
        return rule

    @property
    def threshold(self) -> Any:
        """The confidence that a row needs, the chance that flags it, or the intervals' scale."""
        return (self.gate or self.monitor).threshold_

    def first_day(self, answers: Array) -> Any:
        """The monitor's decisions on healthy rows, before any label has come."""
        return deepcopy(self.monitor).score(None, answers=self.task.for_monitor(answers))

    def cost(self, answers: Array) -> float:
        """The mean width of the intervals, or the share of rows that is left to a person."""
        day = self.first_day(answers)
        return np.mean(np.diff(day.interval) if self.task.is_number else ~day.accept)


def calibrate(
    task: Task, evidence: Evidence, distinct: Array, pilot: Evidence | None, profile: Profile | None
) -> Rule:
    """The most cautious rule that any reading of the evidence gives.

    Nothing tells whether equal rows are copies or a common case, so both readings must pass.
    Counting every row gives a common case its weight. Counting only the `distinct` ones takes no
    comfort from copies. A gate is certified for typos by itself; a catch takes them as a reading.
    """
    readings = [evidence] if distinct.all() else [evidence.of(distinct), evidence]
    if task.kind == "catch":
        readings = [Evidence(copy, each.y) for each in readings for copy in each.copies]
    rules = [Rule.of(task, each, _gate(task, each, pilot), profile) for each in readings]
    return max(rules, key=lambda rule: rule.cost(evidence.answers))


def bands(values: Array) -> Array:
    """Each number's band, counted from 0. Bands hold about equally many rows."""
    return quantile_bins(values, N_BANDS)


def _gate(task: Task, evidence: Evidence, pilot: Evidence | None) -> rrl.SelectiveClassifier | None:
    if task.kind != "classes":
        return None
    gate = rrl.SelectiveClassifier(None, task.risk, CONFIDENCE_LEVEL, task.per_class)
    # The gate has no model to ask, so its shift gives the answers on the copies with typos.
    shifts = [lambda X, rng: evidence.with_typos[0]] * len(evidence.with_typos)
    placed = pilot and (pilot.copies[-1], pilot.y)  # with typos, if there are any
    return gate.calibrate(evidence.answers, evidence.y, shifts, pilot=placed)
