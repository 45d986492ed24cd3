"""How late labels steer a monitor: which of them to trust today, and how much debt to pay.

The chapter "A promise that survives time" states these rules. Its bound rests on the debt's
limit alone, and holds whatever the other constants are.
"""

from typing import NamedTuple, Self

import numpy as np

from rrl._checks import Array
from rrl._guarantees.ledger import Ledger, labeled

FEW_ERRORS = 5  # labels in which the risk allows fewer errors say little
DELAYS = 6  # of the labels, over which a debt is paid back. Quicker steering overshoots.
CREDIT = 0.5  # of the risk: the most by which a good past may raise today's aim
MONTH = 31  # batches: the longest cycle, and what counts as lately
SAMPLE = 5000  # the most rows from which anything is estimated


class Examples(NamedTuple):
    """Labelled rows, or bins of them."""

    scores: Array
    errors: Array  # whether each answer was wrong, or by how much
    weights: Array

    @classmethod
    def summary(cls, scores: Array, wrong: Array, risk: float) -> Self:
        """Quantiles of the right and of the wrong rows' scores. They weigh like a few labels."""
        levels = np.arange(0.005, 1, 0.01)
        flags, counts = np.unique(wrong, return_counts=True)
        knots = [np.quantile(scores[wrong == flag], levels) for flag in flags]
        weights = counts / 100 * min(FEW_ERRORS / 2 / risk / len(scores), 1)
        return cls(np.ravel(knots), flags.repeat(100), weights.repeat(100))

    def quantile(self, values: Array, level: float) -> float:
        return np.quantile(values, level, weights=self.weights, method="inverted_cdf")


class Debt(NamedTuple):
    """The errors beyond those that the risk allows."""

    forfeited: float  # the credit that has been given up
    payment: float  # the errors that each label should save
    is_over_limit: bool  # and then nothing more is risked
    half_life: float  # of a label's weight, in batches

    @classmethod
    def of(cls, ledger: Ledger, risk: float, sizes: Array) -> Self:
        """`sizes` counts each batch's labels that can bear on the promise."""
        recent = np.flatnonzero(sizes)[-MONTH:]
        size = delay = 1
        if len(recent):
            size = sizes[recent].mean()
            delay = max(np.mean(ledger.by_batch.arrival[recent] - recent - 1), 1)
        horizon = DELAYS * max(delay * size, FEW_ERRORS / risk)
        excess = ledger.total.n_errors - risk * ledger.total.n_checked
        amount = max(excess + ledger.forfeited, -CREDIT * risk * horizon)
        limit = 10 + sizes.max(initial=0) * np.sqrt(len(sizes)) / 2
        half_life = max(FEW_ERRORS / risk / size, 1)
        return cls(amount - excess, amount / horizon, amount > limit, half_life)


def weighted_rows(ledger: Ledger, half_life: float) -> tuple[Array, Array]:
    """The labelled rows that still count today, and their weights. Wrong values teach nothing."""
    today = len(ledger.records)
    tally = ledger.by_batch
    # Labels age more slowly while no others come, as when a gate that is shut gets none.
    now = (today + 2 * tally.arrival.max(initial=0)) / 3
    weights = 0.5 ** ((now - tally.arrival) / half_life)
    if period := cycle(ledger):  # only the same day of earlier turns counts, and half after three
        turns, phase = divmod(today - np.arange(today), period)
        weights = (phase == 0) * 0.5 ** (turns / 3)
    weights *= [all(fault[1] == "missing" for fault in day["faults"]) for day in ledger.records]
    rows = labeled(ledger.rows)
    batches = rows["batch"]
    weights = weights[batches] * np.where(rows["accepted"], 1, tally.flag_weight[batches])
    counts = weights > 1 / SAMPLE
    return rows[counts], weights[counts]


def cycle(ledger: Ledger) -> int:
    """The period of the batches' errors, if it foretells them far better than the latest labels.

    Those mislead on a weekly cycle: they open the gate just before the bad days.
    """
    is_known = (ledger.by_batch.n_batches * ledger.is_sound)[-3 * MONTH :] > 0
    errors = ledger.by_batch.error[-3 * MONTH :]
    if not is_known.any():
        return 0
    swings = np.pad((errors - errors[is_known].mean()) * is_known, (0, MONTH))
    covariances = np.correlate(swings, swings, "full")[len(swings) - 1 :]
    lag = 1 + is_known[::-1].argmax()
    period = 2 + int(covariances[2 : MONTH + 1].argmax())
    gain = covariances[period] - max(covariances[lag], 0)
    return period if gain > 0.4 * covariances[0] else 0  # in units of correlation
