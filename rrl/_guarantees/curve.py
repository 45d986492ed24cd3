"""The chance that an answer is wrong, given its score, and the threshold that follows."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from rrl._checks import Array
from rrl._guarantees.control import Examples
from rrl._guarantees.scores import SLACK

SURE = 10  # log-odds, beyond which more of them says little


class ErrorCurve(NamedTuple):
    """A logistic curve, which falls with the log-odds of the answer."""

    intercept: float
    slope: float
    untested: float  # below this score there are too few labels to know better than the model

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        """Weighted logistic regression on one input."""
        x = _tamed(examples.scores)
        center = np.average(x, weights=examples.weights)
        spread = max(x.std(), SLACK)
        # A light wrong row and a light right one, so that there are both.
        inputs = np.r_[(x - center) / spread, 0, 0][:, None]
        wrong = np.r_[examples.errors, True, False]
        weights = np.r_[examples.weights, [examples.weights.min() / 3] * 2]
        # The penalty only keeps the slope finite if one score parts the errors.
        model = LogisticRegression(C=100, solver="newton-cholesky").fit(inputs, wrong, weights)
        if model.coef_ > 0:  # the score tells nothing
            model.fit(0 * inputs, wrong, weights)
        slope = model.coef_.item() / spread
        return cls(model.intercept_.item() - slope * center, slope, examples.scores.min())

    def __call__(self, scores: Array) -> Array:
        fitted = special.expit(self.intercept + self.slope * _tamed(scores))
        return np.where(
            scores < self.untested - SLACK, np.maximum(fitted, special.expit(-scores)), fitted
        )

    def cut(self, scores: Array, risk: float, payment: float = 0) -> float:
        """The lowest cut at which rows like these stay `payment` errors a row under the risk.

        If none does, it is the cut that saves most. That is infinity if every row is too risky.
        """
        levels, counts = np.unique(-scores, return_counts=True)
        saved = np.r_[0, np.cumsum(counts * (risk - self(-levels)))] / len(scores)
        cuts = np.r_[np.inf, -levels[:-1] - SLACK, -np.inf]
        return float(cuts[saved >= min(payment, saved.max())][-1])


def _tamed(odds: Array) -> Array:
    """Log-odds that grow slowly beyond `SURE`, so that a few huge ones do not set the slope."""
    return SURE * np.arcsinh(odds / SURE)
