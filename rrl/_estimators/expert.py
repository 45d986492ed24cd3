"""The classifier of single rows: our experts, or a user's estimator that reads draws, or both.

Blended, p(k | x) is the mean over the draws z of
softmax_k(w₁ log p_ours(k | x) + w₂ log p_estimator(k | z)).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from rrl._checks import Array
from rrl._estimators import foreign
from rrl._estimators.draws import Imputer
from rrl._estimators.pool import Experts
from rrl._signal.blame import blame
from rrl._signal.conditions import BUILT_IN
from rrl._signal.encoder import Encoder
from rrl._signal.posterior import Posterior

LEAST = 1e-6  # a floor on probabilities, so that neither expert can veto a class
SEEN = 0.25  # a frozen estimator that errs on a smaller share of what we do has seen the rows


class EstimatorExpert(NamedTuple):
    """The fitted estimator, and its place in the pool."""

    estimator: Any
    weights: Array | None  # w, or None if it answers alone
    votes: bool  # whether it predicts by a rule of its own, and not the likeliest class


class RowClassifier(NamedTuple):
    """The classifier without a graph, for one table."""

    encoder: Encoder
    experts: Experts
    user: EstimatorExpert | None
    imputer: Imputer
    rows: Array  # the table's matrix
    vote: bool = False  # whether to give the shares of an estimator's own rule, if it has one

    def answer(self, chunk: slice, posterior: Posterior) -> Array:
        """The probabilities of a `chunk` of the rows."""
        if self.user is None:
            return self.experts.predict_proba(self.encoder, posterior)
        estimator, weights, own_rule = self.user
        blamed = blame(self.encoder, posterior).weights
        draws = self.imputer.draw(chunk, posterior, blamed)
        ask = foreign.votes if self.vote and own_rule else foreign.probabilities
        theirs = ask(estimator, draws.table)
        if weights is None and not self.encoder.taught:
            return draws.mean(theirs)
        ours = self.experts.predict_proba(self.encoder, posterior)
        if weights is not None:
            theirs = pooled(weights, ours.repeat(draws.counts, axis=0), theirs)
            blamed = posterior.weights
        # Only our experts were calibrated on the examples of a taught condition.
        taught = [hypothesis.condition.name not in BUILT_IN for hypothesis in posterior.hypotheses]
        return np.where(np.c_[taught @ blamed] > 0.5, ours, draws.mean(theirs))

    def predict_proba(self) -> Array:
        parts = []
        for chunk, posterior in self.encoder.posteriors(self.rows):
            parts.append(self.answer(chunk, posterior))
            del posterior  # or two would be alive at once
        return np.vstack(parts)


def has_own_rule(estimator: Any, table: Any) -> bool:
    """Whether the fitted estimator ever predicts another class than its likeliest."""
    if any("threshold" in name for name in dir(estimator)):
        return True
    likeliest = foreign.probabilities(estimator, table).argmax(axis=1)
    return not np.array_equal(foreign.votes(estimator, table).argmax(axis=1), likeliest)


def blend(ours: Array, theirs: Array, y: Array, row_weights: Array, *, frozen: bool) -> Array:
    """The most probable weights, given both models' probabilities for held-out rows.

    Each weight's logarithm has a prior mean of log ½, and a deviation of 1.
    """

    def loss(logs: Array) -> float:
        proba = pooled(np.exp(logs) / 2, ours, theirs)[range(len(y)), y]
        return logs @ logs / 2 - row_weights @ np.log(proba + LEAST)

    logs = np.zeros(2)
    our_errors, their_errors = (np.argmax([ours, theirs], axis=2) != y) @ row_weights
    if not frozen or their_errors > SEEN * our_errors:
        logs = optimize.minimize(loss, logs, method="Nelder-Mead").x
    return np.exp(logs) / 2


def pooled(weights: Array, ours: Array, theirs: Array) -> Array:
    logits = weights[0] * np.log(ours + LEAST) + weights[1] * np.log(theirs + LEAST)
    return special.softmax(logits, axis=1)
