"""Cheap tests under one Gaussian over all the rows, which say what is worth weighing exactly."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._signal.conditions import LEVELS
from rrl._signal.spectrum import FEW_ROWS, WIDE_RANK, Spectrum, fit_spectrum


class Group(NamedTuple):
    """Columns that fail together."""

    columns: Array
    marginal: Spectrum  # their distribution, whatever the other columns hold


class FaultScores(NamedTuple):
    """What each fault would add to the log-density of n rows. Limits on them have the same form."""

    noise: Array  # (1, n) noise over the whole row
    cells: Array  # (m, n) a cell that contradicts the rest of its row
    noisy_groups: Array  # (G, n) a group that is unlikely in itself
    odd_groups: Array  # (G, n) a group that contradicts the rest of its row


class Screening(NamedTuple):
    """The fault scores of n rows, and the size of each fault if it is there."""

    scores: FaultScores
    levels: Array  # (levels, n) the row's log-density at each level of noise
    slopes: Array  # (n, m) the inverse covariance times the centred row
    group_levels: Array  # (G, levels, n) what each level adds to a group's own log-density
    group_errors: Array  # (G, n) a group's mean squared distance from what the rest predicts


@dataclass(frozen=True, eq=False)
class Screen:
    """The Gaussian, and its parts."""

    overall: Spectrum
    groups: tuple[Group, ...]

    @cached_property
    def cell_variances(self) -> Array:
        """Each column's variance, given the others."""
        _, axes, variances, rest = self.overall
        return 1 / (axes**2 @ (1 / variances - 1 / rest) + 1 / rest)

    @cached_property
    def group_covariances(self) -> list[Array]:
        """Each group's covariance, given the other columns."""
        return [np.linalg.inv(self.precision_rows(at)[:, at]) for at, _ in self.groups]

    @cached_property
    def members(self) -> Array:
        """Whether each group holds each column, (G, m)."""
        return np.array([np.isin(range(len(self.cell_variances)), at) for at, _ in self.groups])

    def precision_rows(self, rows: Array) -> Array:
        """Some rows of Λ, the inverse covariance."""
        unit_vectors = rows[:, None] == np.arange(len(self.cell_variances))
        return self.overall.solve(self.overall.center + unit_vectors, self.overall.axes[rows])

    def test(self, X: Array) -> Screening:
        """Screen complete rows. A part g lies Λ_gg⁻¹ (Λx)_g from what the rest predicts."""
        levels, along = self.overall.log_densities(X, LEVELS)
        slopes = self.overall.solve(X, along)
        del along  # which is as large as the rows
        cells = slopes**2 * (self.cell_variances / 2)
        odd, group_errors = np.zeros((2, len(self.groups), len(X)))
        group_levels = np.zeros((len(odd), *levels.shape))
        for g, (columns, marginal) in enumerate(self.groups):
            densities, _ = marginal.log_densities(X[:, columns], LEVELS)
            group_levels[g] = densities - densities[0]
            errors = slopes[:, columns] @ self.group_covariances[g]
            odd[g] = np.vecdot(errors, slopes[:, columns]) / 2
            group_errors[g] = np.mean(errors**2, axis=1)
        noise = levels.max(axis=0) - levels[:1]
        scores = FaultScores(noise, cells.T, group_levels.max(axis=1), odd)
        return Screening(scores, levels, slopes, group_levels, group_errors)


def fit_screen(X: Array, weights: Array, members: list[Array]) -> Screen:
    """The screen of complete rows. `members` lists each group's columns."""
    groups = tuple(Group(at, fit_spectrum(X[:, at], weights, WIDE_RANK)) for at in members)
    return Screen(fit_spectrum(X, weights), groups)


def fit_limits(held_out: list[FaultScores], classes: Array, cell_log_prior: float) -> FaultScores:
    """The scores that few of these held-out rows exceed. χ² would not do for real rows.

    A false alarm costs only a needless search. No limit is below about the price of its prior.
    `classes` (K, n) holds the rows' log-likelihoods.
    """
    scores = FaultScores(*map(np.hstack, zip(*held_out, strict=True)))
    # A class may be noisy by nature, so the limit on noise has a column for each.
    of_class = [scores.noise[0, rows] for rows in classes == classes.max(axis=0)]
    usual = [np.quantile(noise, 0.9) if len(noise) >= FEW_ROWS else 0 for noise in of_class]
    noise = np.maximum(_limit(scores.noise, false_alarms=0.04), usual)
    # One heavy tail would raise every cell's limit, so none is far above its own column's record.
    records = scores.cells.max(axis=1, keepdims=True) * (1 - cell_log_prior / 4)
    cells = _limit(scores.cells, false_alarms=0.01).clip(max=records)
    return FaultScores(
        noise=noise.clip(min=2),
        cells=cells.clip(min=5 - cell_log_prior + np.log(len(cells))),
        noisy_groups=_limit(scores.noisy_groups, false_alarms=0.02).clip(min=5),
        odd_groups=_limit(scores.odd_groups, false_alarms=0.06),
    )


def _limit(scores: Array, false_alarms: float) -> Array:
    """A limit for each part, in its own units, such that few rows exceed any of them."""
    median, high = np.quantile(scores, [0.5, 0.95], axis=1, keepdims=True)
    unit = np.maximum(high - median, 1)
    worst = np.max((scores - median) / unit, axis=0, initial=0)
    return median + unit * np.quantile(worst, 1 - false_alarms)
