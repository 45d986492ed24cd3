"""Fit the model of a row, and set its limits on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from rrl._checks import Array
from rrl._columns import MIN_ROWS
from rrl._estimators.folds import make_folds, observations
from rrl._estimators.inputs import Structure
from rrl._estimators.linear import shortfall
from rrl._signal.blame import fit_blame, suspicion
from rrl._signal.conditions import CLEAN
from rrl._signal.em import complete
from rrl._signal.encoder import Encoder, Quantiles, fit_baseline
from rrl._signal.likelihood import PRIOR_CELLS, Likelihood, evaluate
from rrl._signal.mixture import Mixture, Rows, fit_mixture, group_means
from rrl._signal.priors import causal_prior, group_prior
from rrl._signal.screens import Screen, fit_limits, fit_screen
from rrl._signal.spectrum import Spectrum
from rrl._signal.units import fit_units
from rrl._signal.wild import Support, fit_reach, fit_support
from rrl._structure.causal import total_effects

SPARE_SHARE = 0.05  # if the one fold is no larger a share, the final fit can do without its rows
MIN_TEMPER = 0.25  # a fault is a coarse matter, so this much of its evidence always counts
MECHANISM_MOVE = 8.0  # the size of a changed mechanism, in deviations of its own noise
# Noise redraws a whole row, which costs a regression far more than one cell does.
CELL_LOG_PRIORS = {"classification": -2.0, "regression": 0.0}


class Fit(NamedTuple):
    """What is fitted again without each fold."""

    seen: Array  # the rows that it was fitted on
    mixture: Mixture
    pooled: Spectrum
    screen: Screen
    reach: Array
    support: Support | None


class Trial(NamedTuple):
    """Some rows, judged by a fit that has not seen them, unless there are no folds."""

    held: Array
    fit: Fit
    likelihood: Likelihood


class Trained(NamedTuple):
    """The encoder, what a classifier builds on, and what an estimator reports."""

    encoder: Encoder
    rows: Rows  # the distinct ones, with their gaps drawn
    final: Fit
    trials: list[Trial]
    folds: list[Array]  # positions among the rows that were given
    scaling: str
    trusts: dict[str, float]  # in the "group" graph and in the "causal" one


def train(
    X: Array,
    y: Array,
    weights: Array,
    groups: Array | None,
    structure: Structure,
    rng: np.random.Generator,
    *,
    scale: str,
    table: bool,
    task: str,
) -> Trained:
    """Fit on rows `X`, which may hold NaN, of classes `y`, which are numbered from 0.

    A `table` has amounts, whose tails and bounds are modelled. Other rows are signals with noise.
    """
    layout, members, nodes, group_graph, causal_graph = structure
    distinct, weights = distinct_rows(X, y, weights)
    given = X[distinct]
    y = y[distinct]
    numbers = layout.numbers_of(given)
    if layout.categories:
        table = True
        scale = "none" if scale == "none" else "columns"
    units, scaling = fit_units(numbers, y, scale, members, rng, table=table)
    # A common factor changes the last bits and the sign of zero. Neither may steer the fit.
    X = units.standardise(numbers).round(6) + 0.0
    bounded = table and scaling == "columns"
    if bounded:  # the training rows may hold a few faults too, which no component should learn
        X[fit_support(numbers, units.heavy).rules_out(numbers)] = np.nan
    rows = complete(X, layout.levels_of(given), y, weights, layout.starts, rng)
    residuals = rows.X - group_means(rows.X, y, weights)[y]
    # The mean of a class of one row would give the row away, so it is moved by another's residual.
    if (alone := np.bincount(y)[y] == 1).any() and not alone.all():
        rows.X[alone] += rng.choice(residuals[~alone], alone.sum()) / 4

    priors = {}
    if group_graph and nodes is not None:
        priors["group"] = group_prior(nodes, group_graph, residuals)
    if causal_graph:
        priors["causal"] = causal_prior(causal_graph, residuals)
    trusts = {"group": 0.0, "causal": 0.0} | {name: prior.trust for name, prior in priors.items()}
    trusted = [prior for prior in priors.values() if prior.trust]
    moves = np.empty(0)
    if causal_graph and trusts["causal"] >= 0.5:
        # A change in column j's mechanism moves the row along column j of (I − B)⁻¹.
        effects, variances = total_effects(causal_graph, residuals.T @ residuals / len(y))
        moves = MECHANISM_MOVE * (effects * np.sqrt(variances)).T

    everything = np.arange(len(y))

    def fit_without(held: Array) -> Fit:
        seen = np.delete(everything, held)
        some = rows.take(seen)
        return Fit(
            seen,
            *fit_mixture(some, layout.starts, trusted),
            screen=fit_screen(some.X, some.weights, members),
            reach=fit_reach(np.abs(some.X).max(axis=0)),
            support=fit_support(numbers[seen], units.heavy) if bounded else None,
        )

    def trial(held: Array, fit: Fit) -> Trial:
        return Trial(held, fit, evaluate(fit.mixture, CLEAN, X[held], rows.levels[held]))

    folds = make_folds(y, rng, None if groups is None else groups[distinct])
    spare = len(folds) == 1 and len(folds[0]) <= SPARE_SHARE * len(y)
    final = fit_without(folds[0] if spare else everything[:0])
    trials = [trial(fold, final if spare else fit_without(fold)) for fold in folds]
    trials = trials or [trial(everything, final)]

    baseline = fit_baseline([t.likelihood for t in trials])
    scores = [t.fit.screen.test(t.likelihood.repaired).scores for t in trials]
    classes = np.hstack([t.likelihood.classes for t in trials])
    limits = fit_limits(scores, classes, CELL_LOG_PRIORS[task])

    def encoder_of(fit: Fit) -> Encoder:
        """It blames no row yet."""
        return Encoder(
            mixture=fit.mixture,
            screen=fit.screen,
            limits=limits,
            temper=_temper(baseline.distance, X.shape[1]),
            clean_log_prior=_clean_log_prior(rows),
            cell_log_prior=CELL_LOG_PRIORS[task],
            moves=moves,
            taught=(),
            layout=layout,
            units=units,
            reach=fit.reach,
            support=fit.support,
            tail_ends=np.sort(rows.X.T[units.heavy])[:, -MIN_ROWS:].mean(axis=1) - 0.25,
            pooled=fit.pooled,
            baseline=baseline,
        )

    suspicions = np.hstack([suspicion(encoder_of(fit), given[at]) for at, fit, _ in trials])
    encoder = replace(encoder_of(final), blame_limits=fit_blame(suspicions))
    folds = [distinct[fold] for fold in folds]
    return Trained(encoder, rows, final, trials, folds, scaling, trusts)


def distinct_rows(X: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """One copy of each labelled row, in an order of its own, and its weight, with a mean of 1.

    A copy is no new evidence, and it would flatter the fit if it were held out. Merging also makes
    a whole-number weight the same as that many copies.
    """
    _, first, copy, _ = np.unique_all(observations(X, y))
    with np.errstate(over="ignore", invalid="ignore"):
        key = np.vecdot(np.nan_to_num(X[first]), np.cos(range(X.shape[1])))
    order = np.lexsort([key, y[first]])
    weights = np.bincount(copy, weights / weights.max())
    return first[order], (weights[order] / weights.mean()).round(12)  # free of the last bits


def _clean_log_prior(rows: Rows) -> Array:
    """A rare class would be taken for a fault. So a row that resembles it is likelier to be clean.

    It is so by its shortfall, and by what the error in its mean costs: m / 2 nats over its rows.
    """
    counts = np.bincount(rows.y)
    error = rows.X.shape[1] * (1 / counts - 1 / counts.mean()).clip(min=0)
    return 2 * np.log(shortfall(np.bincount(rows.y, rows.weights))) + error


def _temper(distance: Quantiles, m: int) -> float:
    """β, which says how far to believe the likelihood of m cells.

    Real rows are not Gaussian, so their log-likelihoods vary more than the mixture expects. As in
    quasi-likelihood, evidence is divided by that excess: here, by how much wider the held-out
    distances spread than χ² does, from the median to the ninth decile.
    """
    expected = stats.norm.ppf(0.9) * np.sqrt(2 * m) / (m + PRIOR_CELLS)
    measured = distance.tail / distance.median - 1
    return max(expected / max(measured, expected), MIN_TEMPER)
