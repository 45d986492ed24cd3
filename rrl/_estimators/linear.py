"""The classifier's two linear experts: a logistic regression, and a heavily shrunk discriminant."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from rrl._checks import Array
from rrl._signal.layout import Layout
from rrl._signal.mixture import Rows, group_means
from rrl._signal.spectrum import TINY, Spectrum

RIDGE = 1.0  # the discriminant adds the columns' mean variance to the pooled covariance
# A rough logistic fit will do, as it is calibrated afterwards. A class's gradient shrinks with its
# share, so the tolerance does too: past ten classes, and for a rare one.
LOGISTIC_TOLERANCE = 1e-3
RARE_SHARE = 0.2  # of an even share. A class with less is about as rare as a fault.


class LinearExperts(NamedTuple):
    """Their logits leave out the class prior."""

    coef: Array  # (2, K, m)
    intercept: Array  # (2, K, 1)
    levels: Array  # (levels + 1, K) what each level adds to the regression, and last 0 for a gap
    # The share of the regression's signal that is lost with each number, and with each category.
    importance: Array

    def lost_share(self, faults: Array, levels: Array) -> Array:
        """The share of each row's signal that is missing or broken."""
        m = self.coef.shape[2]
        lost = (levels == len(self.levels) - 1) @ self.importance[m:]
        if faults.any():
            lost += (1 - 1 / (1 + faults)) @ self.importance[:m]
        return lost.round(9)


def shortfall(sizes: Array) -> Array:
    """How many times too small each class is to count as common, or 1."""
    return np.maximum(RARE_SHARE * sizes.mean() / sizes, 1)


def fit_linear(rows: Rows, pooled: Spectrum, layout: Layout) -> LinearExperts:
    """The linear experts of rows whose components have the `pooled` spread."""
    X, levels, y, weights, _ = rows
    directions, offsets = pooled.discriminant(group_means(X, y, weights), RIDGE)

    sizes = np.bincount(y, weights)
    indicators = layout.indicators(levels)
    features = sparse.hstack([X, indicators], "csr") if levels.size else X.astype(np.float32)
    tolerance = LOGISTIC_TOLERANCE * min(1, 10 / len(sizes)) / shortfall(sizes).max()
    logistic = LogisticRegression(tol=tolerance, max_iter=200)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        logistic.fit(features, y, weights)
    sides = np.array([-0.5, 0.5] if len(sizes) == 2 else [1])  # two classes share one logit
    on_numbers, on_levels = np.split(sides * logistic.coef_.T, [X.shape[1]])
    intercept = sides * logistic.intercept_ - np.log(sizes)

    # A gap adds nothing, so each category's mean goes into the intercept.
    signal = list(on_numbers.var(axis=1) * X.var(axis=0))
    counts = indicators.sum(axis=0) + 1
    for start, end in pairwise(layout.starts):
        share = counts[start:end] / counts[start:end].sum()
        effects = on_levels[start:end]
        intercept += share @ effects
        effects -= share @ effects
        signal.append(share @ effects.var(axis=1))
    importance = signal + np.mean(signal) / 10 + TINY  # so that every cell counts
    return LinearExperts(
        coef=np.array([on_numbers.T, directions]),
        intercept=np.array([intercept, offsets])[..., None],
        levels=np.vstack([on_levels, 0 * sizes]),
        importance=importance / importance.sum(),
    )
