"""Fit the classifier's experts, and calibrate their pool on held-out rows and damaged copies."""

from collections.abc import Iterator

import numpy as np

from rrl._checks import Array
from rrl._estimators.linear import fit_linear
from rrl._estimators.pool import Experts, Pool, expert_logits, fit_pool, join
from rrl._estimators.training import Trained
from rrl._signal.conditions import CLEAN, NOISES, Condition
from rrl._signal.likelihood import evaluate
from rrl._signal.screens import Group

# The prior mean of θ: a cautious share of each expert, and linear logits that noise of variance s
# scales back by about 1 + s.
PRIOR_THETA = np.array([[-1.5, 0, 0, 0, 0], [-0.5, 0, -1, 0, 0], [-1.5, 0, -1, 0, 0]])
# γ. Far from the data the mixture's logits grow with the squared distance and turn arbitrary. The
# logistic regression's grow with the distance, and extrapolate better, so it takes over.
STRAIN_POWERS = np.array([[4.0], [0.5], [4.0]])
COPIES = (100, 300)  # for each kind of damage: COPY_BUDGET / classes, within these
COPY_BUDGET = 25_000  # logits, which bounds the time of the pool's fit
COPY_WEIGHT = 2  # of all copies together against the held-out rows, so each kind counts for little
NOISY_COPIES = slice(2, 19)  # of the levels of noise, for τ from about 0.2 to 10
LOST_SHARES = (0.2, 0.4, 0.6, 0.8)  # of the cells or the groups, in copies with gaps


def fit_experts(trained: Trained, rng: np.random.Generator) -> tuple[Experts, Array]:
    """The experts, and the probabilities of the folds' rows by fits that never saw them.

    Without folds, the pool stays at its prior.
    """
    encoder, rows, final, trials, *_ = trained
    X, levels, y, weights, _ = rows
    layout = encoder.layout
    final_linear = fit_linear(rows.take(final.seen), final.pooled, layout)
    log_prior = encoder.mixture.log_prior
    n_copies = min(np.clip(COPY_BUDGET // len(log_prior), *COPIES), COPY_WEIGHT * len(y))
    n_copies = 1 + n_copies // len(trials)
    clean = []  # the experts' logits for each fold,
    originals = []  # the rows that each kind of damage copied,
    damaged = []  # and the logits for its copies
    for fold, fit, likelihood in trials:
        linear = final_linear
        if fit is not final:
            linear = fit_linear(rows.take(fit.seen), fit.pooled, layout)
        clean.append(expert_logits(linear, CLEAN, likelihood, levels[fold]))
        for condition, lost in _kinds_of_damage(linear.importance, fit.screen.groups, rng):
            some = np.resize(rng.permutation(len(fold)), n_copies)
            lost_numbers, lost_categories = np.split(lost, [X.shape[1]])
            copies = rng.normal(likelihood.repaired[some], np.sqrt(condition.level))
            copies[:, lost_numbers] = np.nan
            kept = np.where(lost_categories, layout.starts[-1], levels[fold[some]])
            of_copies = evaluate(fit.mixture, condition, copies, kept)
            damaged.append(expert_logits(linear, condition, of_copies, kept))
            originals.append(fold[some])

    held = np.concatenate([trial.held for trial in trials])
    copied = np.concatenate(originals)
    pool = Pool(PRIOR_THETA, STRAIN_POWERS, encoder.baseline)
    if trained.folds:
        weights = np.r_[weights[held], weights[copied] * COPY_WEIGHT * len(held) / len(copied)]
        logits = join(clean + damaged)
        # Most held-out mistakes are faint rows. A fit that saw their gains would undo the caution.
        logits.gain[: len(held)] = pool.baseline.gain.median
        pool = fit_pool(pool, log_prior, logits, y[np.r_[held, copied]], weights)
    held_out = join(clean)
    margins = held_out.margins(y[held]).mean(axis=1)
    return Experts(final_linear, pool, margins), pool.predict_proba(log_prior, held_out).T


def _kinds_of_damage(
    importance: Array, groups: tuple[Group, ...], rng: np.random.Generator
) -> Iterator[tuple[Condition, Array]]:
    """Conditions to calibrate under, each with the numbers and the categories that it loses."""
    m = len(importance)
    yield from [(CLEAN, np.arange(m) == importance.argmax())] * 3  # random gaps seldom isolate it
    for condition in NOISES[NOISY_COPIES][rng.integers(2) :: 2]:  # each fold takes every other one
        yield condition, np.zeros(m, dtype=bool)
    for share in LOST_SHARES:
        yield CLEAN, rng.permutation(m) < share * m
        if groups:
            lost = rng.permutation(len(groups))[: max(int(share * len(groups)), 1)]
            yield CLEAN, np.isin(range(m), np.hstack([groups[g].columns for g in lost]))
