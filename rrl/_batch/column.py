"""One column of a batch, and the likelihood of each fault that it could have.

The copula gives each row a posterior over the column's quantiles, given the row's other cells.
The batch's values are cut into bins. A fault is a map from quantiles to bins, and strikes a share
π of the rows, so a cell's likelihood is (1 − π) P(bin | rest) + π P(bin | rest, fault).

Its rival is a healthy selection of rows by this column, which reweights the bins and leaves the
rest of each row as its cell implies: P(bin | rest) · share in the batch / usual share.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import entr, rel_entr
from sklearn.preprocessing import normalize

from rrl._batch.faults import NEW_UNIT, Fault
from rrl._batch.profile import FEW, KNOTS, Profile
from rrl._checks import Array

STRAY = 0.003  # the share of cells that may hold anything
EVIDENCE = 10  # nats in a whole batch, which chance does not reach
EFFECT = 0.04  # nats a row, which an offset of 0.3 deviations costs; less is ordinary drift
MOST_LEFT = 0.25  # the share of its gain that a fault may leave unexplained


class Candidate(NamedTuple):
    """A possible fault, and its log-likelihood ratios in nats."""

    fault: Fault
    gain: float  # against a healthy batch
    lead: float  # against a selection of rows
    fits: bool  # whether the repaired column looks healthy


class Column:
    """The filled cells `x` of column `j`, in bins."""

    def __init__(self, profile: Profile, j: int, cells: Array) -> None:
        columns = profile.columns
        self.name = columns.names[j]
        self.levels = columns.levels.get(j, [])
        self.is_indicator = any(j in block for block in columns.blocks)
        self.knots = profile.quantiles[j]
        self.filled = ~np.isnan(cells)
        self.x = cells[self.filled]
        values, copies = np.unique(self.x, return_counts=True)
        self.mode = float(values[copies.argmax()])
        self.is_spread = len(values) > 1 and not self.levels  # a number that is not constant
        self.is_steady = profile.steady[j] and len(values) < 5
        self.edges = _edges(values, copies, MOST_LEFT if self.is_steady else 1e-6)
        self.bins = np.searchsorted(self.edges, self.x) - 1
        self.shares = np.bincount(self.bins, minlength=len(self.edges) - 1) / len(self.x)
        self.healthy = self._transitions(self.knots)
        # What free shares of the bins gain by chance, and the least gain that counts.
        self.chance = np.count_nonzero(self.shares) / 2 * (1 + len(self.x) / profile.n_rows)
        self.least = max(EVIDENCE, EFFECT * len(self.x))

        # A selection may keep any level or code, and the next code, such as a new year. It turns
        # no whole numbers into fractions.
        codes = np.union1d(self.knots, self.knots[-1] + 1)
        narrowest = FEW
        if self.levels or (len(codes) < 1 / FEW and np.isin(values, codes).all()):
            narrowest = 0
        elif columns.whole[j] and np.count_nonzero(values % 1) > max(len(values) / 2, 1):
            narrowest = 1
        self.usual = self.healthy.mean(axis=0)
        self.change = self._misfit(self.usual)
        self.selection = self._misfit(np.maximum(self.usual, narrowest * self.shares))
        self.is_impossible = self.change - self.selection > self.least + self.chance

        # An amount has a new unit if its impossible values are over twice or under half as large.
        mean = self.knots.mean()
        is_amount = not self.levels and mean > np.abs(self.knots - mean).mean() / 2
        is_alike = mean / NEW_UNIT < self.x.mean() < mean * NEW_UNIT
        self.has_new_unit = self.is_impossible and is_amount and not is_alike

    def predict(self, chances: Array) -> None:
        """Take each row's `chances` of the quantiles and of a gap, before any fault is weighed."""
        self.chances = normalize(chances[:, :-1], "l1")  # of the quantiles, in every row
        self.posterior = self.chances[self.filled]
        self.likelihoods = np.vecdot(self.posterior, self.healthy.T[self.bins])  # if it is healthy
        self.expected = self.posterior.mean(axis=0) @ self.healthy  # the bins' shares then

    def candidates(self) -> Iterator[Candidate]:
        """Each fault that this column could have by itself."""
        if not self.levels:
            for power in (-3, -2, -1, 1, 2, 3):
                yield self._rescaled(10.0**power, 0, in_part=True)
        if self.is_steady and self.mode:
            return
        if self.levels or self.is_spread:
            yield self._weigh("unrelated", np.full((1, KNOTS), 1 / KNOTS), self.knots)
        # A new level, or an indicator that is off, says only that the rows have another level.
        value = dict(enumerate(self.levels)).get(int(self.mode)) if self.levels else self.mode
        if value is not None and (value or not self.is_indicator):
            knots = np.full(KNOTS, self.mode)
            yield self._weigh("filled", self.posterior, knots, in_part=True, value=value)
        if not self.is_spread:
            return

        # Maps from the expected quantiles z to the batch's x. Medians are exact for codes.
        levels = np.linspace(0.01, 0.99, 50)
        z = self.knots[np.searchsorted(self.posterior.mean(axis=0).cumsum(), levels)]
        x = np.quantile(self.x, levels, method="inverted_cdf")
        for_two = self.chance + self.least  # the price of two parameters
        yield self._rescaled(1, np.median(x - z), self.chance)
        for y in (x, x[::-1]):  # the second is for a negative scale
            slope = np.median(_ratios(y[25:] - y[:25], z[25:] - z[:25]))
            yield self._rescaled(np.median(_ratios(y, z)), 0, self.chance)
            yield self._rescaled(slope, np.median(y - slope * z), for_two)
        # Without these, a change in half of the rows would be "repaired" in all of them.
        growth = np.log(np.abs(_ratios(x, z))).mean()
        for share in np.linspace(0.1, 0.8, 8):
            yield self._rescaled(1, np.mean(x - z) / share, for_two, in_part=True)
            yield self._rescaled(np.exp(min(growth / share, 10)), 0, for_two, in_part=True)

    def swapped_with(self, other: Self) -> Candidate:
        """The fault that this column holds the `other`'s values."""
        return self._weigh("swapped", other.chances[self.filled], other.knots, partner=other.name)

    def _rescaled(
        self, scale: float, offset: float, price: float = 0, in_part: bool = False
    ) -> Candidate:
        """A map pays a `price` for what was fitted, so that the plainest of equals wins."""
        knots = scale * self.knots + offset
        candidate = self._weigh(
            "rescaled", self.posterior, knots, in_part, scale=float(scale), offset=float(offset)
        )
        return candidate._replace(gain=candidate.gain - price)

    def _weigh(
        self, kind: str, source: Array, knots: Array, in_part: bool = False, **details: Any
    ) -> Candidate:
        """The fault that draws cells from the `knots`, with the probabilities of the `source`."""
        faulty = self._transitions(knots)
        odds = np.vecdot(source, faulty.T[self.bins]) / self.likelihoods
        shares = 1 - np.arange(100 if in_part else 1) / 100
        gains = np.log1p(np.outer(shares, odds - 1)).sum(axis=1)
        gain = gains.max()
        share = 1.0 if gains[0] > gain - 2 else float(shares[gains.argmax()])
        rest = 1 - share
        kind = "stuck" if kind == "filled" and rest < FEW else kind
        fault = Fault(self.name, kind, share=share, **details)
        if rest:  # only the bins whose cells are very likely wrong are repaired
            soundness = rest / (rest + share * odds)
            cells = self.x[np.bincount(self.bins, soundness - MOST_LEFT)[self.bins] < 0].tolist()
            fault = fault._replace(span=(min(cells), max(cells)) if cells else None)

        expected = rest * self.expected + share * source.mean(axis=0) @ faulty
        left = self._misfit(expected) - 2 * self.chance
        most_left = MOST_LEFT * (gain if rest < FEW else min(gain, rest * len(self.x)))
        # Neither the column's own values nor the other cells may speak against the fault. A new
        # scale must show in its own values, or else its relatives may be what has changed.
        own = self.change - self._misfit(rest * self.usual + share * faulty.mean(axis=0))
        least_own = EVIDENCE / 4 if kind == "rescaled" and fault.scale > 0 else -self.chance
        fits = share >= FEW and left < most_left and least_own < own < gain + self.least / 2
        # Two parameters fit any new range, such as next month's dates, so that is no proof.
        rival = self.change if fault.offset and fault.scale != 1 else self.selection
        return Candidate(fault, gain, gain - max(rival - self.chance, 0), bool(fits))

    def _transitions(self, knots: Array) -> Array:
        """The probability of each bin, for a cell at each of the `knots`."""
        rising = np.sort(knots)
        ends = np.r_[2 * rising[0] - rising[8], rising, 2 * rising[-1] - rising[-8]]
        ranks = np.interp(self.edges, ends, np.r_[0, 0.5:KNOTS, KNOTS])
        table = np.diff((ranks - np.arange(KNOTS)[:, None]).clip(0, 1))
        return table[:: 1 if knots[0] <= knots[-1] else -1] + STRAY * (self.shares + STRAY)

    def _misfit(self, expected: Array) -> float:
        """The log-likelihood ratio of the bins' own shares against the `expected` ones."""
        return len(self.x) * rel_entr(self.shares, expected).sum()

    def renames(self, unseen: pd.Categorical) -> Iterator[Fault]:
        """The common new levels of the `unseen` cells that take the place of an old level."""
        numbers = np.arange(len(self.levels))
        chances = self.posterior @ (self.knots[:, None] == numbers) + STRAY
        n_old = np.sum(self.x[:, None] == numbers, axis=0)
        for value in unseen.categories.tolist():
            has_value = unseen[self.filled] == value
            n, n_new = len(self.x), has_value.sum()
            # Against a level that is really new, and takes its rows from all the others.
            gains = has_value @ np.log(chances) + entr(n_old + n_new) - entr(n_old)
            gains += entr(n - n_new) - entr(n)
            gains[[_plain(level) == _plain(value) for level in self.levels]] = n
            if gains.max() > EVIDENCE:
                is_clear = np.sum(gains > gains.max() - EVIDENCE) == 1
                level = self.levels[gains.argmax()] if is_clear else None
                share = float(n_new / n)
                yield Fault(self.name, "renamed", share=share, value=value, level=level, span=None)


def _edges(values: Array, copies: Array, tolerance: float) -> Array:
    """As many bins as Rice's rule gives the different `values`. A common one gets a narrow bin."""
    steps = np.diff(values)
    margin = np.median(steps) / 8 if len(steps) else tolerance * abs(values) + 1e-300
    size = math.ceil(len(values) ** (2 / 3) / 2)
    common = values[copies > max(FEW * copies.sum(), 2)]
    lows = np.nextafter(np.append(common, values[0]) - margin, -np.inf)
    highs = np.append(common, values[-1]) + margin
    return np.unique(np.r_[lows, highs, (values[1:] - steps / 2)[size - 1 :: size]])


def _plain(level: Any) -> str:
    return str(level).strip().casefold()


def _ratios(top: Array, bottom: Array) -> Array:
    both = (top != 0) & (bottom != 0)
    return top[both] / bottom[both] if both.any() else np.ones(1)
