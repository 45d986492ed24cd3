"""Estimate the accuracy on a batch that has no labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrl._batch import LEAST_ROWS, Assessment, Profile, assess
from rrl._batch.assessment import MANY
from rrl._batch.faults import undo
from rrl._checks import Array
from rrl._estimators.expert import RowClassifier
from rrl._signal.conditions import BUILT_IN
from rrl._signal.likelihood import PRIOR_CELLS
from rrl._signal.posterior import Posterior

PLAUSIBLE = 0.01  # a condition that is less probable than this explains nothing
# Held-out rows are unusual one time in twelve. Some classes are so more often than others, so twice
# that share is no sign of a shift.
UNUSUAL_ANYWAY = 0.16
PRIOR_ROWS = 5  # of each class, with which the training mix steadies that of a batch
EM_ROUNDS = 100  # by then the mix has settled
# The parts of the interval's margin.
SIGMAS = 1.96  # for the luck of the batch and of the calibration rows
SLACK = 0.005  # the pool has few parameters, so its calibration is never exact
UNCHECKED = 0.3  # about the accuracy that a fault can cost, in a batch too small to show it
REPAIRED = 0.03  # as the model was not calibrated without a column that matters


class AccuracyEstimate(NamedTuple):
    """What :meth:`ReliableClassifier.estimate_accuracy` expects of a batch."""

    accuracy: float
    low: float
    high: float


class Opinion(NamedTuple):
    """The model's answers to n rows, and how well it knows each."""

    proba: Array
    unexplained: Array  # whether no condition explains it
    noisy: Array  # the probability that it has noise, in all its cells or in some
    scarcity: Array  # 1 / the number of rows that calibrated its condition
    caution: Array  # the share that was taken off its logits because it is faint
    taught: Array  # the probability that it has a taught condition


def estimate(
    classifier_of: Callable[[Any], RowClassifier],
    X: Any,
    answers: Array | None,
    profile: Profile,
    reference: Profile,
) -> AccuracyEstimate:
    """The mean probability of the `answers`, or of the model's own, given the repaired table `X`.

    Faults are sought against the `reference`, and `profile` is that of the training rows. A doubt
    may be a fault, and a fault that is not gross may be real, so the interval spans each reading.
    """
    model = classifier_of(X)
    given = _opinion(model)
    ours = given.proba.argmax(axis=1)
    answers = ours if answers is None else answers
    # A taught shift needs no repair.
    batch = Assessment() if given.taught.mean() > 0.5 else assess(reference, X)
    gross = [fault for fault in batch.faults if fault.is_gross]
    doubts = batch.doubts if len(batch.doubts) <= MANY else []  # or else the source has changed
    unchecked = UNCHECKED * max(1 - len(ours) / LEAST_ROWS, 0)
    prior = np.exp(model.encoder.mixture.log_prior)
    estimates = []
    for reading in dict.fromkeys(map(tuple, (batch.faults, gross, [*batch.faults, *doubts]))):
        model = classifier_of(undo(profile.columns, X, reading))
        opinion = _opinion(model) if reading else given
        accuracy, low, high = _interval(opinion, model.rows, answers, profile, prior)
        # Another model may know what ours does not, and so be right in just the rows where we err.
        high += min(np.mean(answers != ours), 1 - opinion.proba.max(axis=1).mean()) / 2
        margin = REPAIRED if reading else unchecked
        estimates.append((accuracy, low - margin, high + margin))
    accuracies, lows, highs = np.clip(estimates, 0, 1).T.tolist()
    return AccuracyEstimate(accuracies[0], min(lows), max(highs))


def _interval(
    opinion: Opinion, rows: Array, answers: Array, profile: Profile, prior: Array
) -> tuple[float, float, float]:
    """The estimate and its bounds, if the `rows` are the true ones.

    The interval stretches toward 0 and 1 by the share of the batch that is unexplained.
    """
    n = len(rows)
    # Noise leaves the means where they were. It explains nothing once the shift in a typical
    # column's mean is half of its cells' distance from the usual mean.
    errors = pd.DataFrame(rows - profile.quantiles.mean(axis=1)).loc[
        :, ~profile.columns.categorical
    ]
    off_centre = np.nan_to_num((errors.mean() ** 2 / (errors**2).mean()).mean() - 1 / n)
    unexplained = np.maximum(opinion.unexplained, opinion.noisy * min(4 * off_centre, 1)).mean()
    lost = max((unexplained - UNUSUAL_ANYWAY) / (1 - UNUSUAL_ANYWAY), 0)

    mix = class_mix(opinion.proba, prior)
    remixed = opinion.proba * mix / prior
    remixed /= remixed.sum(axis=1, keepdims=True)
    correction = (1 - lost) * (remixed - opinion.proba)[range(n), answers]
    belief = profile.explained_by_classes(rows) ** 2  # other shifts can pass for a new mix
    right = opinion.proba[range(n), answers] + belief * correction
    accuracy = right.mean()

    # Of the calibration rows, only those in the batch's mix of classes vouch for it.
    scarcity = opinion.scarcity.mean() * np.sum(mix**2 / prior)
    margin = SLACK + 1 / n + SIGMAS * np.sqrt(np.mean(right * (1 - right)) * (1 / n + scarcity))
    margin += (1 - belief) * abs(correction.mean()) / 2
    low = (1 - lost) * accuracy
    # A faint row's logits were cut, perhaps needlessly. That moves p by under a quarter as much.
    return accuracy, low - margin, low + lost + margin + opinion.caution.mean() / 4


def class_mix(proba: Array, prior: Array) -> Array:
    """The batch's shares of the classes, by EM, from probabilities that assume the `prior`."""
    likelihood = proba / prior
    strength = PRIOR_ROWS * len(prior)
    mix = prior
    for _ in range(EM_ROUNDS):
        counts = mix * ((1 / (likelihood @ mix)) @ likelihood)
        mix = (counts + strength * prior) / (len(proba) + strength)
    return mix


def _opinion(model: RowClassifier) -> Opinion:
    parts = [_of_chunk(model, *chunk) for chunk in model.encoder.posteriors(model.rows)]
    return Opinion(*map(np.concatenate, zip(*parts, strict=True)))


def _of_chunk(model: RowClassifier, chunk: slice, posterior: Posterior) -> Opinion:
    """A condition explains no row that is fainter or farther than nearly all its held-out rows."""
    unexplained = np.ones(len(posterior.X), dtype=bool)
    noisy, scarcity, caution, taught = np.zeros((4, len(posterior.X)))
    cells = posterior.X.shape[1] + PRIOR_CELLS
    for weights, hypothesis in zip(posterior.weights, posterior.hypotheses, strict=True):
        condition, rows, _, fit = hypothesis
        pool = model.experts.pool_for(model.encoder, condition)
        farthest = pool.baseline.distance.extreme
        if condition.name == "noise":  # then the distance is χ², whatever the signal
            farthest = max(farthest, 1 + 2 * np.sqrt(2 / cells))
        odd = (fit.gain < pool.baseline.gain.extreme) | (fit.distance > farthest)
        unexplained[rows] &= odd | (weights[rows] < PLAUSIBLE)
        noisy += weights * (condition.name in ("noise", "broken"))
        scarcity += weights / pool.baseline.n_rows
        caution[rows] += weights[rows] * (1 - pool.relative_gain(fit.gain))
        taught += weights * (condition.name not in BUILT_IN)
    return Opinion(model.answer(chunk, posterior), unexplained, noisy, scarcity, caution, taught)
