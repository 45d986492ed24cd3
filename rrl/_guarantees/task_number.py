"""A monitor's intervals for a number."""

from typing import Self

import numpy as np

from rrl._checks import Array
from rrl._guarantees.answers import Intervals
from rrl._guarantees.causes import Cause
from rrl._guarantees.conformal import covering
from rrl._guarantees.control import MONTH, Examples
from rrl._guarantees.day import Day
from rrl._guarantees.feed import Reading
from rrl._guarantees.ledger import Tally, labeled
from rrl._guarantees.scores import SLACK
from rrl._guarantees.tasks import Task


class Number(Task):
    """The model's intervals, moved by the latest errors' median and scaled by their quantile."""

    outcome = "Of {n:,.0f} rows with labels, {share:.1%} missed their interval"
    unpromised = "No row has a label yet"
    fields = dict.fromkeys(["low", "high", "middle", "reach", "offset"], "f8")

    @classmethod
    def of(cls, answers: Intervals, y: Array, risk: float) -> Self:
        scores = np.abs(y - answers.middle) / answers.reach
        start = covering(scores, 1 - risk, "intervals are infinite until labels come") * (1 + SLACK)
        return cls(
            risk,
            Examples.summary(scores, np.zeros(len(y)), risk),
            len(y),
            loss=np.abs(y - answers.prediction).mean(),
            start=start,
            usual=2 * start * answers.reach.mean(),
            blind_width=np.ptp(np.quantile(y, [risk / 2, 1 - risk / 2])),
        )

    def scores(self, answers: Intervals) -> Array:
        return answers.prediction

    def decide(self, day: Day, rows: Array, reading: Reading) -> Day:
        """An interval holds the prediction, and on broken rows also the repaired row's interval."""
        scale = self.start
        if late := self.late_examples:
            scale = self.bound(late)
            rows["offset"] = late.quantile(late.errors, 0.5)
        scales = np.where(reading.unsure, np.inf, scale)
        low = high = day.prediction
        for answers in (reading.repaired, reading.answers):
            centre = answers.middle + rows["offset"]
            low = np.minimum(low, centre - scales * answers.reach)
            high = np.maximum(high, centre + scales * answers.reach)
        rows["accepted"] = True
        rows["low"] = low
        rows["high"] = high
        rows["middle"] = answers.middle
        rows["reach"] = answers.reach

        width = float(np.mean(high - low, where=~reading.unsure | reading.unsure.all()))
        if 0 < 2 * self.usual < width < np.inf:
            # That is an alarm while it is news, or once the model is of no use.
            lately = np.median([self.usual, *self.ledger.column("width")[-MONTH:]])
            kind = "width" if width > min(2 * lately, self.blind_width) else "wider"
            day = day._replace(causes=(Cause(kind, width, self.usual),))
        return day._replace(interval=np.c_[low, high], width=width)

    def tally(self, rows: Array) -> Tally:
        rows = labeled(rows)
        y = rows["label"]
        n_right = np.sum((rows["low"] <= y) & (y <= rows["high"]))
        loss = np.abs(y - rows["score"]).sum()
        n = len(y)
        return Tally(n_labeled=n, n_right=n_right, n_checked=n, n_errors=n - n_right, loss=loss)

    def examples_of(self, rows: Array, weights: Array) -> Examples:
        """A score is a label's distance from its interval's centre, in the model's half-widths."""
        errors = rows["label"] - rows["middle"]
        return Examples(np.abs(errors - rows["offset"]) / rows["reach"], errors, weights)
