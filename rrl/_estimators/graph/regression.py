"""Logistic regression on several views of a node, each with a prior variance of its own."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from rrl._checks import Array
from rrl._estimators.graph.labels import Labels
from rrl._signal.spectrum import TINY

_ROUNDS = 12  # by then the views that matter have settled
# From the prior of a regression on one-hot labels to that of a logistic one. A logit moves about 4
# times as far as a probability, and the labels' noise is about 1/8, so the variance doubles.
_LOGIT_VARIANCE = 2.0
_LEAST_RIDGE = 0.01  # next to no penalty, in units of a view's variance


class ViewPrior(NamedTuple):
    """How much each column matters, and how well the views explain the labels."""

    scale: Array  # the prior deviation of each column's weights, in units of the noise
    log_evidence: float  # the log marginal likelihood of the labels, up to a constant


class Logits(NamedTuple):
    """``np.hstack(views) @ coef + intercept``, which leaves out the log of the class shares."""

    coef: Array
    intercept: Array
    held_out: Array  # those of the nodes in the folds, from fits that never saw their labels


def weigh_views(views: list[Array], labels: Labels) -> ViewPrior:
    """Maximise the evidence of ``targets ~ N(sum(view @ W), noise)``, W ~ N(0, noise / ridge).

    Each view has its own ridge, which MacKay's updates send to infinity if the view does not help.
    """
    view = np.repeat(range(len(views)), [part.shape[1] for part in views])
    F = _centred(np.hstack(views), labels.weights)
    T = _centred(labels.targets, labels.weights)
    n = len(T)
    outputs = labels.codes.max()  # one fewer than the classes, as a row of T sums to 0
    gram = F.T @ F
    moments = F.T @ T
    sizes = np.bincount(view, gram.diagonal()) / n + 1e-8  # so that no view's unit matters

    ridges = sizes
    for _ in range(_ROUNDS):
        penalty = ridges[view]
        covariance = np.linalg.inv(gram + np.diag(penalty))  # of the weights, over the noise
        coef = covariance @ moments
        noise = (np.vdot(T, T) - np.vdot(coef, moments)) / (n * outputs)
        determined = np.bincount(view, 1 - penalty * covariance.diagonal())
        squares = np.bincount(view, np.vecdot(coef, coef)) / outputs
        ridges = np.maximum(noise * determined / (squares + TINY), _LEAST_RIDGE * sizes)

    log_volume = np.linalg.slogdet(covariance * penalty).logabsdet
    return ViewPrior(penalty**-0.5, outputs / 2 * (log_volume - n * np.log(noise)))


def fit_logits(views: list[Array], prior: ViewPrior, labels: Labels) -> Logits:
    """Fit a logistic regression under `prior`: once without each fold, then on all nodes."""
    columns = np.hstack(views)
    center = columns.mean(axis=0)
    F = (columns - center) * prior.scale
    sides = [-0.5, 0.5] if labels.codes.max() == 1 else 1  # two classes share one logit
    model = LogisticRegression(C=_LOGIT_VARIANCE, solver="newton-cg")
    held_out = []
    for hidden in [*labels.folds, np.arange(0)]:
        shown = np.delete(range(len(F)), hidden)
        model.fit(F[shown], labels.codes[shown], labels.weights[shown])
        coef = model.coef_.T * sides * prior.scale[:, None]
        intercept = model.intercept_ * sides - center @ coef
        intercept -= np.log(np.bincount(labels.codes[shown], labels.weights[shown]))
        held_out.append(columns[hidden] @ coef + intercept)
    return Logits(coef, intercept, np.vstack(held_out))


def _centred(columns: Array, weights: Array) -> Array:
    return np.sqrt(weights)[:, None] * (columns - weights @ columns / len(columns))
