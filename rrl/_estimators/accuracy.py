"""Estimate the accuracy on a batch that has no labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from rrl._batch import LEAST_ROWS, Assessment, Profile, assess, undo
from rrl._batch.assessment import MANY
from rrl._checks import Array
from rrl._estimators.expert import RowClassifier
from rrl._signal.conditions import BUILT_IN

PLAUSIBLE = 0.01  # a condition that is less probable than this explains nothing
# Held-out rows are unusual one time in twelve. Some classes are so more often than others, so twice
# that share is no sign of a shift.
UNUSUAL_ANYWAY = 0.16
PRIOR_ROWS = 5  # of each class, with which the training mix steadies that of a batch
EM_ROUNDS = 100  # by then the mix has settled
# The parts of the interval's margin.
SIGMAS = 1.96  # for the luck of the batch and of the calibration rows
SLACK = 0.005  # the pool has few parameters, so its calibration is never exact
REPAIRED = 0.03  # as the model was not calibrated without a column that matters


class AccuracyEstimate(NamedTuple):
    """What :meth:`ReliableClassifier.estimate_accuracy` expects of a batch."""

    accuracy: float
    low: float
    high: float


class Opinion(NamedTuple):
    """The model's answers to n rows, and how well it knows each."""

    rows: Array
    proba: Array
    prior: Array  # the mix of classes that `proba` assumes
    unexplained: Array  # whether no condition explains each row
    noisy: Array  # the probability that it has noise, in all its cells or in some
    taught: float  # the share of rows that have a taught condition
    scarcity: float  # 1 / the number of rows that calibrated their conditions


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
    given = _opinion(classifier_of(X))
    ours = given.proba.argmax(axis=1)
    answers = ours if answers is None else answers
    # A taught shift needs no repair.
    batch = Assessment() if given.taught > 0.5 else assess(reference, X)
    gross = [fault for fault in batch.faults if fault.is_gross]
    doubts = batch.doubts if len(batch.doubts) <= MANY else []  # or else the source has changed
    estimates = []
    for faults in dict.fromkeys(map(tuple, (batch.faults, gross, [*batch.faults, *doubts]))):
        opinion = _opinion(classifier_of(undo(profile.columns, X, faults))) if faults else given
        accuracy, low, high = _interval(opinion, answers, profile)
        # Another model may know what ours does not, and so be right in just the rows where we err.
        high += min(np.mean(answers != ours), 1 - opinion.proba.max(axis=1).mean()) / 2
        margin = REPAIRED if faults else 0
        estimates.append((accuracy, low - margin, high + margin))
    accuracies, lows, highs = np.clip(estimates, 0, 1).T.tolist()
    return AccuracyEstimate(accuracies[0], min(lows), max(highs))


def _interval(opinion: Opinion, answers: Array, profile: Profile) -> tuple[float, float, float]:
    """The estimate and its bounds, if the opinion's rows are the true ones.

    The interval stretches toward 0 and 1 by the share of the batch that is unknown: beyond every
    condition, or short of the rows that could show a fault.
    """
    rows, proba, prior, unexplained, noisy, _, scarcity = opinion
    n = len(rows)
    # Noise leaves the means where they were. It explains nothing once the shift in a typical
    # column's mean is half of its cells' distance from the usual mean.
    errors = pd.DataFrame((rows - profile.quantiles.mean(axis=1))[:, ~profile.columns.categorical])
    off_centre = np.nan_to_num((errors.mean() ** 2 / (errors**2).mean()).mean() - 1 / n)
    unusual = np.maximum(unexplained, noisy * min(4 * off_centre, 1)).mean()
    unknown = max((unusual - UNUSUAL_ANYWAY) / (1 - UNUSUAL_ANYWAY), 1 - n / LEAST_ROWS, 0)

    remixed = normalize(proba * class_mix(proba, prior) / prior, "l1")
    correction = (1 - unknown) * (remixed - proba)[range(n), answers]
    belief = profile.explained_by_classes(rows) ** 2  # other shifts can pass for a new mix
    right = proba[range(n), answers] + belief * correction
    accuracy = right.mean()

    margin = SLACK + 1 / n + SIGMAS * np.sqrt(np.mean(right * (1 - right)) * (1 / n + scarcity))
    margin += (1 - belief) * abs(correction.mean()) / 2
    low = (1 - unknown) * accuracy
    return accuracy, low - margin, low + unknown + margin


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
    """A condition explains no row that is fainter or farther than nearly all its held-out rows."""
    encoder = model.encoder
    parts = []
    unexplained = np.ones(len(model.rows), dtype=bool)
    noisy, taught, scarcity = np.zeros((3, len(model.rows)))
    for chunk, posterior in encoder.posteriors(model.rows):
        parts.append(model.answer(chunk, posterior))
        for weights, hypothesis in zip(posterior.weights, posterior.hypotheses, strict=True):
            condition, rows, _, fit = hypothesis
            gain, distance, n_rows = model.experts.pool_for(encoder, condition).baseline
            is_odd = (fit.gain < gain.extreme) | (fit.distance > distance.extreme)
            unexplained[chunk][rows] &= is_odd | (weights[rows] < PLAUSIBLE)
            noisy[chunk] += weights * (condition.name in ("noise", "broken"))
            taught[chunk] += weights * (condition.name not in BUILT_IN)
            scarcity[chunk] += weights / n_rows
    prior = np.exp(encoder.mixture.log_prior)
    proba = np.vstack(parts)
    return Opinion(model.rows, proba, prior, unexplained, noisy, taught.mean(), scarcity.mean())
