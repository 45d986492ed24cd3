"""Learn a condition from examples, with a pool of its own and a limit for blaming a row."""

import numpy as np

from rrl._checks import Array
from rrl._estimators.pool import Experts, Pool, expert_logits, fit_pool, join
from rrl._signal.blame import BLAMED, conformal_limits
from rrl._signal.conditions import CLEAN, fit_condition
from rrl._signal.encoder import Encoder, fit_baseline
from rrl._signal.likelihood import evaluate, fill_gaps
from rrl._signal.mixture import Mixture
from rrl._signal.posterior import TaughtCondition
from rrl._signal.spectrum import FOLDS, LARGE_SAMPLE, SAMPLE, WIDE_RANK, Spectrum, fit_spectrum
from rrl._signal.wild import fit_reach, within_reach

# The linear experts never saw a taught condition, so they never take over, and the discriminant,
# the blunter one, has next to no say.
THETA = np.outer([-1.5, -0.7, -5], np.eye(1, 5))
STRAIN_POWERS = np.full((3, 1), 1.25)


def teach(
    encoder: Encoder, experts: Experts, name: str, X: Array, y: Array, clean: Array | None
) -> tuple[TaughtCondition, Pool]:
    """Learn a condition from its rows `X` of classes `y`, whose `clean` partners may be known."""
    mixture = encoder.mixture
    step = 1 + (len(y) - 1) // LARGE_SAMPLE
    order = np.lexsort([X[:, 0], y])[::step]  # by class, so that the folds are stratified
    if clean is not None:
        clean = fill_gaps(mixture, encoder.read(clean[order])[0])
    levels = encoder.layout.levels_of(X[order])
    X = encoder.standardise(X[order])
    y = y[order]

    # Cells that the condition puts beyond the reach are either wild or to be learned from.
    reach = encoder.reach
    cells_outside = np.inf
    shifted = fill_gaps(mixture, within_reach(X, reach))
    pool, loss = _fit_pool(mixture, experts, shifted, levels, y, clean)
    sizes = np.nan_to_num(np.abs(X))
    if outside := np.median(np.sum(sizes > reach, axis=1)):
        ranges = np.quantile(sizes, 0.9, axis=0, method="lower")  # which no wild cell can move
        wider = np.maximum(fit_reach(ranges), reach)
        wider_rows = fill_gaps(mixture, within_reach(X, wider))
        wider_pool, wider_loss = _fit_pool(mixture, experts, wider_rows, levels, y, clean)
        if wider_loss < loss:
            reach, shifted, pool = wider, wider_rows, wider_pool
            cells_outside = outside / 2

    condition = fit_condition(mixture, name, shifted, y, clean)
    healthy = mixture.draw(SAMPLE)[0] if clean is None else clean
    outlines = outline(shifted), outline(healthy)
    [limit] = conformal_limits(_held_out_ratios(shifted, healthy)[None], BLAMED / 2)
    return TaughtCondition(condition, *outlines, limit, reach, cells_outside), pool


def outline(X: Array) -> Spectrum:
    """One rough Gaussian over the rows."""
    return fit_spectrum(X, np.ones(len(X)), WIDE_RANK).truncated(WIDE_RANK // 2)


def _held_out_ratios(X: Array, healthy: Array) -> Array:
    """Each `healthy` row's log ratio, by outlines that saw neither it nor its partner in `X`."""
    ratios = np.empty(len(healthy))
    for fold in range(FOLDS):
        held = np.s_[fold::FOLDS]
        shifted, usual = (outline(np.delete(rows, held, axis=0)) for rows in (X, healthy))
        ratios[held] = shifted.log_density(healthy[held]) - usual.log_density(healthy[held])
    return ratios


def _fit_pool(
    mixture: Mixture, experts: Experts, X: Array, levels: Array, y: Array, clean: Array | None
) -> tuple[Pool, float]:
    """The pool, from each fold and a condition that never saw it, and its log loss."""
    fold = np.arange(len(y)) % FOLDS
    likelihoods = []
    parts = []
    for held in fold == np.c_[:FOLDS]:
        partners = None if clean is None else clean[~held]
        condition = fit_condition(mixture, "taught", X[~held], y[~held], partners)
        likelihoods.append(evaluate(mixture, condition, X[held], levels[held]))
        parts.append(expert_logits(experts.linear, condition, likelihoods[-1], levels[held]))
    logits = join(parts)
    labels = y[fold.argsort(stable=True)]  # in the order of the logits
    truth = labels, range(len(y))
    if clean is not None:
        # Copies of training rows look too easy. Cut their margins by their partners' excess.
        likelihood = evaluate(mixture, CLEAN, clean, levels)
        margins = expert_logits(experts.linear, CLEAN, likelihood, levels).margins(y).mean(axis=1)
        excess = 1 - np.divide(experts.margins, margins, out=np.ones(3), where=margins > 0)
        leads = logits.margins(labels).clip(min=0)
        logits.experts[:, *truth] -= excess.clip(0, 1)[:, None] * leads

    prior = Pool(THETA, STRAIN_POWERS, fit_baseline(likelihoods))
    pool = fit_pool(prior, mixture.log_prior, logits, labels, np.ones(len(y)))
    pool = pool._replace(bias=0.0)  # the examples' mix of classes need not last
    return pool, -np.log(pool.predict_proba(mixture.log_prior, logits)[truth]).mean()
