"""Learn from labels what each view of a node says about its class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from sklearn.utils import gen_batches

from rrl._checks import Array
from rrl._estimators.graph.labels import Labels
from rrl._estimators.graph.regression import fit_logits, weigh_views
from rrl._estimators.graph.row_trust import CHUNK
from rrl._estimators.graph.views import Views
from rrl._signal.spectrum import TINY

_MIN_EVIDENCE = np.log(100)  # the Bayes factor that a graph must earn, and then its labels again


@dataclass
class Head:
    """Logits that are linear in a node's views and in its graph-free log probabilities."""

    fused: Array  # (d, classes)
    around: Array  # (columns of the surroundings and of any votes, classes)
    plain: float
    intercept: Array

    def predict_proba(self, views: Views, fused: Array, votes: list[Array], plain: Array) -> Array:
        """Probabilities of all nodes. One without edges keeps its `plain` probabilities."""
        logits = fused @ self.fused + self.plain * _log(plain) + self.intercept
        for part in gen_batches(len(logits), CHUNK):
            columns = views.surroundings(part) + [vote[part] for vote in votes]
            logits[part] += np.hstack(columns) @ self.around
        return np.where(views.linked[:, None], special.softmax(logits, axis=1), plain)


class Candidate(NamedTuple):
    """A head, or None for the graph-free classifier, and how well it explains the labels."""

    head: Head | None
    held_out: Array  # probabilities, in the order of the folds
    log_evidence: float


def challenge(rival: Candidate, views: list[Array], labels: Labels, linked: Array) -> Candidate:
    """A head on `views` if it clearly beats the `rival`, and otherwise the `rival`.

    It must have far more evidence, and a held-out Brier score that is a standard error better.
    It pools three experts: the graph-free classifier, a regression on the fused rows ``views[0]``,
    and one on all the views. With few labels the narrow regression steadies the wide one.
    """
    prior = weigh_views(views, labels)
    if prior.log_evidence < rival.log_evidence + _MIN_EVIDENCE:
        return rival
    wide = fit_logits(views, prior, labels)
    narrow = fit_logits(views[:1], weigh_views(views[:1], labels), labels)
    log_prior = _log(labels.weights @ labels.targets / len(labels.nodes))
    experts = np.array([_log(labels.held_out) - log_prior, narrow.held_out, wide.held_out])

    targets = labels.targets[labels.held]
    linked = linked[labels.nodes[labels.held]]
    weights = labels.weights[labels.held] * linked
    mix, proba = _pool(experts, log_prior, targets, weights)
    gains = weights * np.sum((rival.held_out - targets) ** 2 - (proba - targets) ** 2, axis=1)
    if gains.mean() <= stats.sem(gains):
        return rival

    on_fused, on_around = np.split(mix[2] * wide.coef, [len(narrow.coef)])
    intercept = mix @ [-log_prior, narrow.intercept, wide.intercept] + log_prior
    head = Head(on_fused + mix[1] * narrow.coef, on_around, mix[0], intercept)
    return Candidate(head, np.where(linked[:, None], proba, labels.held_out), prior.log_evidence)


def _pool(experts: Array, log_prior: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """The weights of least log loss on the logits (experts, n, classes), and their probabilities.

    With few labels, a standard normal prior about equal weights steadies them, and Laplace's rule
    softens the targets, since no run of right answers shows that there are no errors.
    """
    smoothing = 2 / (weights.sum() + 2)
    targets = (1 - smoothing) * targets + smoothing / len(log_prior)
    equal = np.full(len(experts), 1 / len(experts))

    def pooled(mix: Array) -> Array:
        return special.softmax(np.tensordot(mix, experts, 1) + log_prior, axis=1)

    def loss(mix: Array) -> float:
        return np.sum((mix - equal) ** 2) / 2 - weights @ np.vecdot(targets, _log(pooled(mix)))

    mix = optimize.minimize(loss, equal, bounds=optimize.Bounds(lb=0)).x
    return mix, pooled(mix)


def _log(proba: Array) -> Array:
    return np.log(proba + TINY)  # so that the graph-free classifier cannot veto a class
