"""Which thresholds have a certified risk. The guarantees chapter proves what is done here.

A fixed-sequence test tries thresholds from strict to loose, and ends at its first failure. That
costs no correction, but the strictest thresholds would fail for want of rows. So a few sequences
start further on, and share the chance `delta` of a false certificate.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from rrl._checks import Array
from rrl._guarantees.scores import DECIMALS, SLACK

# These bear on how much is accepted. The certificate holds for any values.
MAX_SEQUENCES = 4
SEQUENCE_RATIO = 3  # one more for each such factor between the rows at hand and the rows needed
LAST_START = 0.7  # as a share of the rows
ASIDE = 0.1  # the share of the rows that is set aside to place the starts
ASIDE_MARGIN = 0.7  # in standard errors, so that three starts in four have the rows they need
NEAR_BEST = 0.995  # of the most that a pilot expects to accept
NEAR_TIES = 20  # the most values into which rounding may split the score of equal rows

EVERYTHING = -1e6  # a threshold below every score


class Outcomes(NamedTuple):
    """For each row, the strictest threshold at which it is answered, and at which it is wrong."""

    answered: Array
    wrong: Array  # minus infinity if its answer is never wrong
    levels: Array  # (n, answers) every threshold at which its answer changes

    def of(self, rows: Array) -> "Outcomes":
        return Outcomes(*(values[rows] for values in self))


class Evidence(NamedTuple):
    """The calibration rows of one group. The risk must hold in each stratum of each copy.

    Starts are placed by rows that are set aside, or else by rank. By rank there must be one copy,
    and a row must be wrong at every threshold that answers it, or at none.
    """

    copies: list[Outcomes]  # clean, then under each shift
    strata: list[Array]
    sets_aside: bool
    seed: int
    pilot: Array | None = None  # whether each of some other rows is wrong, from the surest down

    @property
    def size(self) -> int:
        """The rows of the smallest stratum."""
        return min(map(len, self.strata))

    def cut(self, risk: float, delta: float, floor: float = -np.inf) -> float:
        """A low certified threshold over the `floor`, or infinity if there is none.

        A threshold between a score that passed and the next lower one accepts the same rows, so it
        passed the same tests. There, no row's answer depends on its score's last bits.
        """
        if self.size < rows_needed(risk, delta):
            return np.inf
        scores = np.unique(np.append([copy.levels for copy in self.copies], [-np.inf, EVERYTHING]))
        passed = self.certified(scores[scores > floor], risk, delta)
        # A sequence may start by accepting everything. Otherwise we stop at some row's score.
        passed = passed[(passed > EVERYTHING) | (scores[2] not in passed)][:NEAR_TIES]
        if not len(passed):
            return np.inf
        gaps = passed - scores[np.searchsorted(scores, passed) - 1]
        slack = np.minimum(gaps / 2, SLACK)
        return max((passed - slack)[slack.argmax()], floor)

    def certified(self, thresholds: Array, risk: float, delta: float) -> Array:
        """Those of the `thresholds` that some sequence passes."""
        rng = np.random.default_rng(self.seed)
        copies = self.copies
        tested = np.ones(len(copies[0].answered), dtype=bool)
        n_tested = self.size * (1 - ASIDE * self.sets_aside)
        sizes = start_sizes(n_tested, risk, delta, self.pilot)
        reached = []
        if self.sets_aside:
            for rows in self.strata:
                aside = rng.choice(rows, int(ASIDE * len(rows)), replace=False)
                tested[aside] = False
                ranks = _likely_ranks(sizes / (len(rows) - len(aside)), len(aside))
                reached += [_at_ranks(copy.answered[aside], ranks) for copy in copies]
        else:
            tie_break = rng.random(len(tested)) * 10.0**-DECIMALS / 2
            answered, wrong, levels = copies[0]
            copies = [Outcomes(answered + tie_break, wrong + tie_break, levels)]
            for rows in self.strata:
                reached.append(np.nextafter(_at_ranks(copies[0].answered[rows], sizes + 1), np.inf))

        # Rows of no stratum, whose class the model never saw, still count toward the whole.
        parts = [tested, *(rows[tested[rows]] for rows in self.strata)]
        tests = [copy.of(rows) for copy in copies for rows in parts]
        passed = np.zeros(len(thresholds), dtype=bool)
        for start in np.min(reached, axis=0):
            end = max(first_failure(test, start, risk, delta / len(sizes)) for test in tests)
            passed |= (end < thresholds) & (thresholds <= start)
        return thresholds[passed]


def rows_needed(risk: float, delta: float) -> int:
    """The fewest accepted rows that can pass a test, which they do if none is wrong."""
    return math.ceil(math.log(delta) / math.log1p(-risk))


def most_errors(n_rows: Array | int, risk: float, level: float) -> Array:
    """The most errors with which this many accepted rows pass a test. It may be -1."""
    return stats.binom.ppf(level, n_rows, risk).astype(int) - 1


def first_failure(test: Outcomes, start: float, risk: float, level: float) -> float:
    """The strictest threshold from `start` on whose p-value is over `level`, or minus infinity."""
    answered = np.sort(-test.answered)
    wrong = np.sort(-test.wrong[np.isfinite(test.wrong)])
    steps = np.r_[-start, wrong[wrong > -start]]  # only one more error can raise the p-value
    errors = np.searchsorted(wrong, steps, "right")
    accepted = np.searchsorted(answered, steps, "right")
    return -steps[special.bdtr(errors, accepted, risk) > level].min(initial=np.inf)


def start_sizes(n_rows: float, risk: float, delta: float, pilot: Array | None = None) -> Array:
    """How many rows each sequence should accept at its start.

    With a pilot there is one sequence. A start that is too strict fails for want of rows, and one
    that is too loose for its errors. Of those that the pilot expects to accept about the most, it
    takes the strictest, as a start among tied rows passes nothing unless they all pass.
    """
    if pilot is not None:
        n_pilot = np.linspace(1, len(pilot), 100, dtype=int)
        errors = pilot.cumsum()[n_pilot - 1]
        sizes = (n_pilot * n_rows // len(pilot)).astype(int)
        allowed = most_errors(sizes, risk, delta)
        chances = stats.betabinom.cdf(allowed, sizes, errors + 1, n_pilot - errors + 1)
        # From each start, a sequence gains the rows before it, and each further size that passes.
        gained = np.minimum.accumulate(np.where(np.tri(100), chances[:, None], chances), axis=1)
        expected = gained.sum(axis=1)
        return sizes[[np.argmax(expected >= NEAR_BEST * expected.max())]]
    factors = math.log(n_rows / rows_needed(risk, delta), SEQUENCE_RATIO)
    n_sequences = int(np.clip(1 + factors, 1, MAX_SEQUENCES))
    fewest = rows_needed(risk, delta / n_sequences)
    return np.geomspace(fewest, LAST_START * n_rows, n_sequences).round().astype(int)


def _likely_ranks(shares: Array, n_rows: int) -> Array:
    """The ranks among `n_rows` whose scores are likely to accept these `shares` of other rows."""
    shares = shares.clip(max=1)
    margin = ASIDE_MARGIN * np.sqrt(n_rows * shares * (1 - shares))
    return np.ceil(n_rows * shares + margin + 0.5).astype(int)


def _at_ranks(scores: Array, ranks: Array) -> Array:
    """The scores at these ranks, counted from 1 at the top. Past the last, all are accepted."""
    return np.r_[np.sort(scores)[::-1], EVERYTHING].take(ranks - 1, mode="clip")
