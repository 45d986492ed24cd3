"""Which rows are blamed: those more suspicious than nearly all held-out healthy rows.

A row has five scores: the log odds of a condition of the whole row, of broken cells, of noisy
groups and of an odd group, and its faintness. Their limits are conformal, so that about 1% of
healthy rows pass any or have a wild cell. A taught shift has a score and a limit of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._noise import softmax
from rrl._signal.conditions import BROKEN_CELLS, BUILT_IN, NOISY_GROUPS, ODD_GROUP, Condition
from rrl._signal.encoder import Encoder
from rrl._signal.likelihood import per_cell
from rrl._signal.posterior import Posterior

BLAMED = 0.01  # the share of healthy rows
PACES = (3, 3, 1, 1, 6)  # a score's part of that share is inversely proportional to this
LONG_TAIL = 7  # nats of odds that a row is forgiven for a large value in a long tail
FADED = 0.75  # a signal is called faded only below this share of the usual


class Blame(NamedTuple):
    """Weights on a posterior's hypotheses, (hypotheses, n). An unblamed row is clean for sure."""

    weights: Array
    other: Array  # under the reading that was not taken, in the rows that are
    doubtful: Array  # (n,) as plausibly real as broken
    faded: Array  # (n,)


def suspicion(encoder: Encoder, X: Array) -> Array:
    """The five scores, (5, n), which are infinite in a row with a wild cell."""
    return np.hstack(
        [
            np.where(posterior.wild.any(axis=1), np.inf, _scores(encoder, posterior)[0])
            for _, posterior in encoder.posteriors(X)
        ]
    )


def fit_blame(scores: Array) -> Array:
    """The limits, from the `suspicion` of held-out rows. No row is blamed against the odds."""
    least = [0, 0, 0, 0, FADED * np.median(scores[-1])]
    return conformal_limits(scores, BLAMED, least, PACES)


def conformal_limits(scores: Array, share: float, least: Any = -np.inf, paces: Any = 1) -> Array:
    """Limits that a new row's k scores pass with a probability of at most `share`, or k / (n + 1).

    Each is the ⌈r / pace⌉-th largest of its finite `scores` (k, n), for the largest r at which
    fewer than ⌊share · (n + 1)⌋ rows reach any. So scores that go together share false alarms.
    """
    k, n = scores.shape
    allowed = int(share * (n + 1))
    ordered = -np.sort(-np.where(scores == np.inf, -np.inf, scores))
    ranks = np.arange(1 + allowed * np.max(paces))[:, None] // paces
    limits = np.maximum(ordered[range(k), ranks], least)
    rows = scores.T
    safe = sum(np.any((rows >= limit) & (rows > least), axis=1).sum() < allowed for limit in limits)
    return limits[max(safe - 1, 0)]


def blame(encoder: Encoder, posterior: Posterior) -> Blame:
    """Only the faults whose score passes its limit keep their weight."""
    scores, forgiven = _scores(encoder, posterior)
    passed = (encoder.blame_limits < scores.T).T
    taught = {t.condition: t.log_ratio(posterior.X) > t.limit for t in encoder.taught}
    conditions = [hypothesis.condition for hypothesis in posterior.hypotheses]
    allowed = np.array([taught.get(c, passed[_kind(c)]) for c in conditions])
    allowed[0] = True
    weights = softmax(np.where(allowed, posterior.scores, -np.inf))
    blamed = weights[0] < 0.5
    broken = posterior.weights[[c.name == "broken" for c in conditions]].sum(axis=0)
    maybe_broken = (broken > 0.5) | ((forgiven > 0) & (posterior.weights[0] < 0.5))
    maybe_real = scores[:-1].max(axis=0) < 2 * forgiven
    clean = np.eye(len(conditions), 1)
    return Blame(
        weights=np.where(blamed, weights, clean),
        other=np.where(blamed, clean, posterior.weights),
        doubtful=np.where(blamed, maybe_real, maybe_broken),
        faded=passed[-1],
    )


def _scores(encoder: Encoder, posterior: Posterior) -> tuple[Array, Array]:
    """The five scores, and what was taken off the odds.

    No transform makes a real tail Gaussian. So a large value in one is forgiven some odds, and
    more as it lies beyond the training rows.
    """
    X = posterior.X
    cells = X[:, encoder.units.heavy]
    ends = encoder.tail_ends.clip(min=2)
    forgiven = 2 * np.sum(np.maximum(cells, ends) ** 2 - ends**2, axis=1)
    forgiven += LONG_TAIL * (cells > 2).any(axis=1)

    scores = np.zeros((5, len(X)))
    odds = posterior.scores - posterior.scores[0] - forgiven
    for (condition, *_), its_odds in zip(posterior.hypotheses, odds, strict=True):
        if condition.name in BUILT_IN:
            np.maximum.at(scores, _kind(condition), its_odds)
    # A row between two classes has a low gain too, but a faded one is also short.
    missing = np.isinf(posterior.clean.faults).sum(axis=1)
    length = np.sqrt(per_cell(np.vecdot(X, X) + missing, X.shape[1]))
    scores[-1] = -np.maximum(posterior.clean.gain, length)
    return scores, forgiven


def _kind(condition: Condition) -> int:
    # Which of the five scores it counts for.
    return {BROKEN_CELLS: 1, NOISY_GROUPS: 2, ODD_GROUP: 3}.get(condition, 0)
