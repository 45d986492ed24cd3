"""Replace the cells that cannot be trusted by draws from their posterior.

All rows share the same random numbers, so that no answer depends on the rest of its batch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from rrl import _frames
from rrl._checks import Array
from rrl._columns import Columns
from rrl._estimators.domain import Domain
from rrl._signal.blame import blame
from rrl._signal.conditional import Conditional, conditionals, quantiles_of
from rrl._signal.diagnosis import blamed_cells
from rrl._signal.encoder import Encoder
from rrl._signal.posterior import Posterior

N_DRAWS = 16  # in mirrored pairs. Each costs a pass of the estimator.
# The factors that undo a slip of the decimal point, most often that of cents or percent. Each has
# odds against any other fault's putting the cell in a given unit of log |x|.
SLIPS = {1e-3: 0.5, 1e-2: 3, 1e-1: 0.5, 1e1: 0.5, 1e2: 3, 1e3: 0.5}


class Draws(NamedTuple):
    """What an estimator reads for n rows: a healthy row once, and a damaged one as its draws."""

    rows: Array  # (N, m), row after row
    table: Any  # the same in the user's own form
    counts: Array  # (n,)

    def mean(self, answers: Array) -> Array:
        """The average of the estimator's `answers` for each of the n rows."""
        sums = np.add.reduceat(answers, self.counts.cumsum() - self.counts, dtype=float)
        return (sums.T / self.counts).T


class Imputer(NamedTuple):
    """Fills and draws the cells of one table."""

    encoder: Encoder
    columns: Columns
    domain: Domain  # of the numbers
    gap_shares: Array  # (m,) among the cells that the estimator was trained with
    table: Any
    rows: Array  # the table's matrix

    def filled(self, *, broken: bool) -> Any:
        """The table with the median or the likeliest level in gaps and `broken` cells."""
        rows = self.rows.astype(float)
        for chunk, posterior in self.encoder.posteriors(self.rows):
            X = rows[chunk]
            weights = blame(self.encoder, posterior).weights
            cells = blamed_cells(self.encoder, posterior, weights, X) > 0.5
            cells &= broken | np.isnan(X)
            if len(at := np.flatnonzero(cells.any(axis=1))):
                draws = self._sample(X, posterior, weights, at, likeliest=True)
                X[cells] = np.quantile(draws, 0.5, axis=1, method="lower")[cells[at]]
        return self.columns.write(self.table, rows)

    def draws(self) -> Iterator[Draws]:
        """Those of each chunk of the table."""
        for chunk, posterior in self.encoder.posteriors(self.rows):
            yield self.draw(chunk, posterior, blame(self.encoder, posterior).weights)

    def draw(self, chunk: slice, posterior: Posterior, weights: Array, wanted: Any = True) -> Draws:
        """The draws of the `wanted` rows in a `chunk`, under `weights` on the hypotheses.

        A gap is no damage in a column where the estimator was trained with gaps.
        """
        X = self.rows[chunk]
        usual = np.isnan(X) & (self.gap_shares > 0)
        lost = (blamed_cells(self.encoder, posterior, weights, X) > 0) & ~usual
        damaged = wanted & (lost.any(axis=1) | (weights[0] < 1))
        counts = wanted * np.where(damaged, N_DRAWS, 1)
        owners = np.arange(len(X)).repeat(counts)
        rows = X[owners].astype(float)
        if len(at := np.flatnonzero(damaged)):
            draws = self._sample(X, posterior, weights, at)
            draws[self._natural_gaps(X[at])] = np.nan
            rows[damaged[owners]] = np.concatenate(draws)

        # A gap that is kept is written too, as it may have been an unseen level.
        changed = (rows != X[owners]) & (self.columns.categorical | ~np.isnan(rows))
        table = self.columns.write(_frames.take(self.table, chunk.start + owners), rows, changed)
        return Draws(rows, self.columns.as_fitted(table), counts[counts > 0])

    def _natural_gaps(self, X: Array) -> Array:
        """Which draws keep a gap, (rows, draws, m): as many as it is probable that it is no loss.

        A row's rate of losses shows in the columns that were complete in training.
        """
        gaps = np.isnan(X[:, None])
        natural = self.gap_shares
        rate = gaps[..., natural == 0].sum(axis=2, keepdims=True) / max(np.sum(natural == 0), 1)
        return gaps & (_shares(1) * (natural + (1 - natural) * rate) < natural)

    def _sample(
        self, X: Array, posterior: Posterior, weights: Array, at: Array, *, likeliest: bool = False
    ) -> Array:
        """Draws of the rows `at` some positions, (rows, draws, m), or their `likeliest` levels."""
        layout = self.encoder.layout
        X = X[at]
        draws = X[:, None].astype(float).repeat(N_DRAWS, axis=1)
        if len(layout.numbers):
            draws[..., layout.numbers] = self._numbers(X[:, layout.numbers], posterior, weights, at)

        probabilities = self.encoder.level_probabilities(posterior, weights)[at] + 1e-12
        shares = _shares(len(layout.categories))
        for start, category, share in zip(layout.starts, layout.categories, shares.T, strict=False):
            if category.known:
                rows = np.isnan(category.read(X))
                odds = probabilities[rows, start : start + category.known]
                odds *= category.allows(X[rows])
                levels = quantiles_of(odds.T / odds.sum(axis=1), share)
                if likeliest:
                    levels = odds.argmax(axis=1, keepdims=True)
                draws[np.ix_(rows, np.arange(N_DRAWS), category.columns)] = category.spell(levels)
        return np.nan_to_num(draws)  # what is left of a block that shows its level is 0

    def _numbers(self, X: Array, posterior: Posterior, weights: Array, at: Array) -> Array:
        """Draws of the numbers `X`. Each new one lies in its column's domain, or undoes a slip."""
        units = self.encoder.units
        majority = units.standardise(self.domain.majority[None])
        Z = _two_point_draws(_gaussian_draws(self.encoder, posterior, weights, at), majority)
        drawn = units.restore(np.concatenate(Z))[0].reshape(Z.shape)
        drawn = np.where(majority == Z, self.domain.majority, drawn)  # without rounding errors
        drawn = np.where(np.isnan(Z), X[:, None], self.domain.confine(drawn))
        i, j = np.nonzero((posterior.broken_cells(weights)[at] > 0.5) & ~np.isnan(X))
        drawn[i, :, j] = _undo_slips(X[i, j], drawn[i, :, j].T, self.domain.low[j]).T
        whole = self.columns.whole[self.encoder.layout.numbers]
        return np.where(whole & ~np.isnan(Z), drawn.round(), drawn)


def _gaussian_draws(encoder: Encoder, posterior: Posterior, weights: Array, at: Array) -> Array:
    """The clean numbers in standard units, (rows, draws, m), with NaN where a cell is sound.

    Each draw takes a hypothesis, then a component, and then the Gaussian of that pair.
    """
    draws = np.empty((len(at), N_DRAWS, posterior.X.shape[1]))
    for_hypothesis, for_component = _shares(2).T
    chosen = quantiles_of(weights[:, at], for_hypothesis)
    for h in np.unique(chosen):
        condition, rows, faults, likelihood = posterior.hypotheses[h]
        i, draw = np.nonzero(chosen == h)
        row = np.searchsorted(rows, at[i])
        component = quantiles_of(likelihood.components, for_component)[row, draw]
        (r, j), pair = np.unique([row, component], axis=1, return_inverse=True)
        # Each distinct pair of a row r and a component j is worked out once.
        blocks = conditionals(encoder.mixture, condition, posterior.X[rows[r]], faults[r], j)
        drawn = np.concatenate([_draws_from(z) for _, z in blocks])[pair.ravel(), draw]
        sound = (faults[row] == 0) & (condition.name in ("clean", "broken"))
        draws[i, draw] = np.where(sound, np.nan, drawn)
    return draws


def _draws_from(z: Conditional) -> Array:
    """(rows, draws, m), by the same standard normal numbers in each row."""
    _, rank, m = z.axes.shape
    along_axes, in_cells = np.split(special.ndtri(_shares(rank + m)), [rank], axis=1)
    return z.mean[:, None] + z.deviations(along_axes, in_cells)


@np.errstate(all="ignore")
def _two_point_draws(draws: Array, majority: Array) -> Array:
    """Draws of the same mean and variance that keep a column's `majority` value or take one other.

    A word count is mostly 0, and Gaussian draws would put the word in every other row. For a column
    of 0 and 1, these are Bernoulli draws. A column with no such value keeps its `draws`.
    """
    offsets = draws - majority
    mean = offsets.mean(axis=1, keepdims=True)
    jump = np.mean(offsets**2, axis=1, keepdims=True) / mean
    departs = _shares(majority.size) < mean / jump
    return np.where(np.isfinite(jump), majority + departs * jump, draws)


@np.errstate(all="ignore")
def _undo_slips(given: Array, draws: Array, lowest: Array) -> Array:
    """The `draws` (draws, n) of broken cells, with the value back in as many as a slip is probable.

    The true value is taken to follow Student's t, with the mean and the spread of the draws.
    """
    factors, priors = np.transpose([list(SLIPS.items())])
    restored = factors * given
    center = draws.mean(axis=0)
    density = stats.t.pdf(restored, 4, center, np.hypot(draws.std(axis=0), 0.03 * center))
    odds = priors * np.abs(restored) * density * (restored >= lowest)
    slipped = special.logit(_shares(1)) < np.log(odds.sum(axis=0))
    return np.where(slipped, np.choose(odds.argmax(axis=0), restored), draws)


def _shares(n: int) -> Array:
    """(draws, n): in each column, evenly spaced shares in an order of its own.

    The second half mirrors the first, so that Gaussian draws have exactly the right mean.
    """
    spaced = np.arange(0.5, N_DRAWS, 2) / N_DRAWS
    half = np.random.default_rng(0).permuted(np.outer(spaced, np.ones(n)), axis=0)
    return np.vstack([half, 1 - half])
