"""The posterior over what happened to each row: p(c | x) ∝ p(c) p(x | c)^temper.

There are too many conditions to sum over them all. The screens propose a few hypotheses for each
row, and the exact likelihood weighs those. A healthy row passes the screens, and is evaluated once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._noise import softmax
from rrl._signal.conditions import (
    BROKEN_CELLS,
    CLEAN,
    LEVELS,
    NOISES,
    NOISY_GROUPS,
    ODD_GROUP,
    Condition,
    level_above,
)
from rrl._signal.likelihood import Likelihood, evaluate
from rrl._signal.mixture import Mixture
from rrl._signal.screens import FaultScores, Screen, Screening
from rrl._signal.spectrum import Spectrum

# Log odds against no fault.
GROUP_LOG_PRIOR = -5.0  # of one given group
MECHANISM_LOG_PRIOR = -3.5  # of one given mechanism, which wins a tie with its column's cell
NOISE_LOG_PRIOR = -1.5  # milder, as a row that passes its limit is noisier than most
RIVALS = 2  # odd groups, and taught conditions, that are weighed, as the screen may err
MAX_CELLS = 8  # broken cells of a row; those far out of range never reach the search


class TaughtCondition(NamedTuple):
    """A condition that was learned from examples."""

    condition: Condition
    outline: Spectrum  # one rough Gaussian over its rows, to screen by
    healthy: Spectrum  # and one over healthy rows, few of which
    limit: float  # have a log ratio of the two above this
    reach: Array  # which replaces the usual one in a row that has at least
    cells_outside: float  # so many cells beyond the usual one

    def log_ratio(self, X: Array) -> Array:
        return self.outline.log_density(X) - self.healthy.log_density(X)


@dataclass(frozen=True, eq=False)
class SignalModel:
    """Everything that inference needs, in standard units."""

    mixture: Mixture
    screen: Screen
    limits: FaultScores  # that a fault must pass to be weighed
    temper: float  # β, the power on a condition's likelihood
    clean_log_prior: Array  # (K,) of a row's being clean, by the class that it then resembles
    cell_log_prior: float  # of broken cells anywhere, as each also pays for its place
    # How a row moves when each column's mechanism changes. It is empty without a causal graph.
    moves: Array  # (m, m)
    taught: tuple[TaughtCondition, ...]

    @cached_property
    def mechanisms(self) -> list[Condition]:
        """For each column, noise along its move."""
        return [Condition("mechanism", factor=move[None]) for move in self.moves]


class Hypothesis(NamedTuple):
    """What may have happened to some rows."""

    condition: Condition
    rows: Array  # their numbers in the batch, in order
    faults: Array  # (rows, m) the noise variance of single cells, or one column of 0
    likelihood: Likelihood


class Posterior(NamedTuple):
    """For n rows."""

    X: Array  # (n, m) the numbers in standard units, with the missing and the wild cells filled
    wild: Array  # (n, m)
    levels: Array  # (n, categories)
    clean: Likelihood  # if every row is clean, but for those cells
    hypotheses: list[Hypothesis]  # of which that is the first
    scores: Array  # (hypotheses, n) log p(c | x), up to a constant for each row
    weights: Array  # (hypotheses, n) p(c | x)
    noise: Array  # (levels of noise, n) the screen's log-density at each

    def average(self, weights: Array, value: Callable[[Hypothesis], Array]) -> Array:
        """The mean (n, k) of each hypothesis's `value` (k, its rows), under some `weights`."""
        clean, *others = self.hypotheses
        total = weights[0] * value(clean)
        for weight, other in zip(weights[1:], others, strict=True):
            total[:, other.rows] += weight[other.rows] * value(other)
        return total.T

    def broken_cells(self, weights: Array) -> Array:
        """The probability that each number is broken, under some `weights` on the hypotheses.

        It is 1 in a missing or a wild cell.
        """
        sound = np.zeros(self.X.shape[1])  # which spreads a single column of faults over all
        return self.average(weights, lambda h: (h.faults > sound).T).round(12)


Proposal = tuple[Condition, Array, Array | float, Array | float]  # rows, faults, log prior


def infer(
    model: SignalModel, X: Array, wild: Array, levels: Array, *, denoise: bool = False
) -> Posterior:
    """The posterior of rows whose numbers `X` are NaN in the missing and the `wild` cells."""
    clean = evaluate(model.mixture, CLEAN, X, levels)
    resembled = clean.classes.argmax(axis=0)
    screening = model.screen.test(clean.repaired)
    outlines = [taught.outline.log_density(clean.repaired) for taught in model.taught]
    # What the screens expect of a condition of the whole row. A fault of a part must explain more.
    lead = reduce(np.maximum, outlines, screening.levels.max(axis=0)) - screening.levels[0]
    proposals = [
        *_whole_row_faults(model, screening, resembled, outlines),
        *_broken_cells(model, screening, lead),
        *_broken_groups(model, X, screening, lead),
    ]
    noise = screening.levels
    del screening  # which is larger than the rows

    hypotheses = [Hypothesis(CLEAN, np.arange(len(X)), clean.faults, clean)]
    scores = np.full((1 + len(proposals), len(X)), -np.inf)
    scores[0] = model.clean_log_prior[resembled] + model.temper * clean.evidence
    for score, (condition, rows, faults, log_prior) in zip(scores[1:], proposals, strict=True):
        whole = denoise or condition.name == "mechanism"  # whose move the linear experts must lose
        fit = evaluate(model.mixture, condition, X[rows], levels[rows], faults, denoise=whole)
        hypotheses.append(Hypothesis(condition, rows, fit.faults, fit))
        score[rows] = log_prior + model.temper * fit.evidence
    weights = softmax(scores, least=-np.inf)
    return Posterior(clean.repaired, wild, levels, clean, hypotheses, scores, weights, noise)


def _whole_row_faults(
    model: SignalModel, screening: Screening, resembled: Array, outlines: list[Array]
) -> Iterator[Proposal]:
    """A changed mechanism, noise, or a taught condition."""
    limit = model.limits.noise[0, resembled]
    if model.mechanisms:
        overall = model.screen.overall
        lengths = np.vecdot(overall.solve(overall.center + model.moves), model.moves)
        scores = np.transpose((screening.slopes @ model.moves.T) ** 2 / (2 * lengths))
        yield from _best(model.mechanisms, scores, -MECHANISM_LOG_PRIOR, MECHANISM_LOG_PRIOR)
        limit = np.maximum(limit, scores.max(axis=0))  # noise must explain more than they do
    yield from _best(NOISES, screening.levels[1:], screening.levels[0] + limit, NOISE_LOG_PRIOR)
    if outlines:
        shortlist = outlines >= np.sort(outlines, axis=0)[-RIVALS:][0]
        for number in np.flatnonzero(shortlist.any(axis=1)):
            yield model.taught[number].condition, np.flatnonzero(shortlist[number]), 0.0, 0


def _best(
    conditions: list[Condition], scores: Array, least: Array | float, log_prior: float
) -> Iterator[Proposal]:
    """Each row's best of some `conditions` by their `scores` (·, n), if it passes the `least`."""
    if len(rows := np.flatnonzero(scores.max(axis=0) > least)):
        best = scores[:, rows].argmax(axis=0)
        for number in np.unique(best):
            yield conditions[number], rows[best == number], 0.0, log_prior


def _broken_cells(model: SignalModel, screening: Screening, lead: Array) -> Iterator[Proposal]:
    """A few cells with noise of their own, if they explain more than the `lead`.

    A broken cell makes the cells that it should predict look wrong too. So the worst is put right,
    the others are judged again, and so on.
    """
    scores = screening.scores.cells
    at = np.flatnonzero((scores > model.limits.cells).any(axis=0))
    if not len(at):
        return
    place = -np.log(len(scores))  # the log chance that a fault falls in a given cell
    worst = np.sort(scores.T[at])[:, -MAX_CELLS:]
    promise = np.maximum(worst + place, 0).sum(axis=1) + model.cell_log_prior
    at = at[promise >= lead[at] + NOISE_LOG_PRIOR]

    variances = model.screen.cell_variances
    slopes = screening.slopes[at]
    offsets = np.zeros_like(slopes)
    gain = model.cell_log_prior - lead[at]
    for _ in range(MAX_CELLS):
        scores = slopes**2 * (variances / 2)
        scores *= scores > model.limits.cells.T
        if not len(rows := np.flatnonzero(scores.any(axis=1))):
            break
        cells = scores.argmax(axis=1)[rows]
        step = slopes[rows, cells] * variances[cells]
        offsets[rows, cells] += step
        slopes[rows] -= step[:, None] * model.screen.precision_rows(cells)
        gain[rows] += scores[rows, cells] + place
    if (hopeful := gain > 0).any():
        faults = level_above(offsets[hopeful] ** 2)
        log_prior = model.cell_log_prior + model.temper * place * np.count_nonzero(faults, axis=1)
        yield BROKEN_CELLS, at[hopeful], faults, log_prior


def _broken_groups(
    model: SignalModel, X: Array, screening: Screening, lead: Array
) -> Iterator[Proposal]:
    """Every group that is unlikely in itself, or else those that most contradict the rest.

    A group has noise of its own, or is foreign, as when it comes from another row. Then
    p(x) = p(x_group) p(x_rest), and only the rest speaks of the class.
    """
    if not model.screen.groups:
        return
    members = model.screen.members
    _, _, noisy_scores, odd_scores = screening.scores
    # A missing group was filled from the rest of its row, so it only echoes a fault there.
    seen = members @ ~np.isnan(X.T)
    noisy = seen & (noisy_scores > model.limits.noisy_groups)
    # Levels of their own must explain the groups better than one level for all of them does,
    # which only a row with all its groups can show.
    promise = np.sum((noisy_scores + GROUP_LOG_PRIOR) * noisy, axis=0)
    one_level = screening.group_levels.sum(axis=0).max(axis=0) * seen.all(axis=0)
    if len(at := np.flatnonzero(promise > one_level)):
        levels = noisy * LEVELS[screening.group_levels.argmax(axis=1)]
        yield NOISY_GROUPS, at, levels.T[at] @ members, GROUP_LOG_PRIOR * noisy.sum(axis=0)[at]

    excess = odd_scores - model.limits.odd_groups
    promising = (excess > 0) & (odd_scores > lead)
    if len(at := np.flatnonzero(promising.any(axis=0) & ~noisy.any(axis=0))):
        for g in np.argsort(-excess[:, at], axis=0)[:RIVALS]:
            faults = level_above(screening.group_errors[g, at, None]) * members[g]
            yield ODD_GROUP, at, faults, GROUP_LOG_PRIOR
            alone = evaluate(model.mixture, CLEAN, np.where(members[g], X[at], np.nan))
            log_prior = GROUP_LOG_PRIOR + model.temper * alone.evidence
            yield ODD_GROUP, at, np.where(members[g], np.inf, 0), log_prior
