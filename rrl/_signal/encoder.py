"""The signal's model behind its units: from a user's row to a posterior over what befell it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._signal.conditions import CLEAN
from rrl._signal.layout import Layout
from rrl._signal.likelihood import Likelihood, evaluate, fill_gaps
from rrl._signal.posterior import Posterior, SignalModel, infer
from rrl._signal.spectrum import Spectrum
from rrl._signal.units import Units
from rrl._signal.wild import LARGEST, Support, within_reach

CHUNK = 5 * 2**16  # numbers at a time, so that memory does not grow with the batch
MIN_WIDTH = 64  # a narrower row takes as much memory as this many numbers
MIN_CHUNK = 256  # rows, however wide
MIN_SPREAD = 0.02  # from a baseline's median to its tail, and of its gains, since they divide


class Quantiles(NamedTuple):
    """Some values that held-out rows reach, from the middle outward."""

    median: float
    tail: float  # one row in ten lies beyond this
    extreme: float  # and one in twenty-five beyond this


class Baseline(NamedTuple):
    """What held-out rows are like."""

    gain: Quantiles
    distance: Quantiles
    n_rows: int


def fit_baseline(held_out: list[Likelihood]) -> Baseline:
    gain, distance = np.hstack([[part.gain, part.distance] for part in held_out])
    beyond = np.array([0.5, 0.1, 0.04])
    gains = np.quantile(gain, beyond).clip(min=MIN_SPREAD)
    distances = np.quantile(distance, 1 - beyond)
    return Baseline(Quantiles(*gains), Quantiles(*distances), len(gain))


@dataclass(frozen=True, eq=False)
class Encoder(SignalModel):
    """Its methods take the matrix that `Columns` reads: in the user's units, with NaN in gaps."""

    layout: Layout
    units: Units
    reach: Array  # (m,) in standard units, beyond which a cell is wild
    support: Support | None  # of columns in units of their own
    tail_ends: Array  # where the training rows leave each of the units' heavy tails
    pooled: Spectrum  # the spread within the components
    baseline: Baseline
    blame_limits: Array | float = np.inf  # that a row must pass to be blamed

    def standardise(self, X: Array) -> Array:
        """The numbers in standard units."""
        return self.units.standardise(self.layout.numbers_of(X))

    def read(self, X: Array) -> tuple[Array, Array]:
        """The numbers in standard units with NaN in the wild cells too, and which those are."""
        rows = self.standardise(X)
        wild = np.abs(rows) > self.reach
        if wild.any():
            far = wild.any(axis=1)
            kept = within_reach(rows[far], self.reach)
            for taught in self.taught:  # whose reach holds in rows that are like its examples
                wider = within_reach(rows[far], taught.reach)
                like = np.isnan(wider).sum(axis=1) <= np.isnan(kept).sum(axis=1)
                like &= wild[far].sum(axis=1) >= taught.cells_outside
                kept[like] = wider[like]
            rows[far] = kept
            wild &= np.isnan(rows)
        if self.support:
            wild |= self.support.rules_out(self.layout.numbers_of(X))
            rows[wild] = np.nan
        return rows, wild

    def posteriors(self, X: Array, *, denoise: bool = False) -> Iterator[tuple[slice, Posterior]]:
        """Each chunk of `X`, and its posterior."""
        for chunk in self._chunks(X):
            levels = self.layout.levels_of(X[chunk])
            yield chunk, infer(self, *self.read(X[chunk]), levels, denoise=denoise)

    def novelty(self, X: Array) -> Array:
        """Too far from every class, too close to be a real row, or too faint."""
        scores = np.empty(len(X))
        for chunk in self._chunks(X):
            rows = self.standardise(X[chunk]).clip(-LARGEST, LARGEST)
            fit = evaluate(self.mixture, CLEAN, rows, self.layout.levels_of(X[chunk]))
            far = _beyond(np.sqrt(fit.distance), np.sqrt(self.baseline.distance))
            faint = _beyond(-fit.gain, np.negative(self.baseline.gain))
            scores[chunk] = np.max([far, -far - 1, faint, (far + faint) / np.sqrt(2)], axis=0)
        return scores

    def coordinates(self, X: Array) -> Array:
        """The filled numbers along the screen's axes, then the categories' centred indicators."""
        axes = self.screen.overall.axes[:, : len(self.layout.numbers)]
        along = [fill_gaps(self.mixture, self.read(X[at])[0]) @ axes for at in self._chunks(X)]
        shares = np.exp(self.mixture.log_levels[:-1]) @ np.exp(self.mixture.log_weights)
        indicators = self.layout.indicators(self.layout.levels_of(X))
        return np.hstack([np.vstack(along), indicators - shares])

    def level_probabilities(self, posterior: Posterior, weights: Array) -> Array:
        """p(level | x), (n, levels), under some `weights` on the hypotheses."""
        components = posterior.average(weights, lambda h: h.likelihood.components)
        missing = posterior.levels == self.layout.starts[-1]
        guessed = components @ np.exp(self.mixture.log_levels[:-1]).T
        guessed *= missing.repeat(np.diff(self.layout.starts), axis=1)
        return guessed + self.layout.indicators(posterior.levels)

    def _chunks(self, X: Array) -> Iterator[slice]:
        step = max(CHUNK // max(len(self.mixture.means), X.shape[1], MIN_WIDTH), MIN_CHUNK)
        return (slice(start, start + step) for start in range(0, len(X), step))


def _beyond(values: Array, quantiles: Array) -> Array:
    """0 at the held-out rows' median, and 1 at their ninth decile."""
    median, tail, _ = quantiles
    return (values - median) / max(tail - median, MIN_SPREAD)
