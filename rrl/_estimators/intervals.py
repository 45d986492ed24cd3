"""Conformal intervals that follow the row.

A model of held-out errors gives each row a size s, and its draws give it a variance v. Its interval
reaches q √((a s)² + v) below the answer and q √((b s)² + v) above, where a and b are the errors'
skew. The factor q is a conformal quantile of the scores, which are errors in those same units.
"""

import math
import warnings
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import GammaRegressor

from rrl._checks import Array
from rrl._columns import MIN_ROWS
from rrl._estimators import foreign
from rrl._estimators.draws import Draws
from rrl._estimators.trees import Trees, fit_trees

SIDES = np.array([[-1], [1]])  # below and above, along the first axis of all that has two sides
SIZE_TREES: dict[str, Any] = {
    "max_iter": 25,
    "learning_rate": 0.09,
    "max_leaf_nodes": 6,
    "min_samples_leaf": 50,
}
ROUNDING = 1e-9  # of an interval's width, by which it is padded so that no tie is lost


class Reading(NamedTuple):
    """What a model says of n rows."""

    answer: Array  # (n,)
    spreads: Array  # (2, n) the reach below and above it, for a factor q of 1

    def scores(self, y: Array) -> Array:
        return np.max(SIDES * (y - self.answer) / self.spreads, axis=0)


class Sizes(NamedTuple):
    """The size of a row's error: a power law in the answer, times what trees make of the row.

    The trees follow any column, but stop at the edge of their rows. The power law goes on.
    """

    center: float  # of the answers
    spread: float
    power: float  # of an answer's distance from the center
    trees: Trees  # of the logarithm of the rest
    skew: Array  # (2, 1) a and b

    def __call__(self, X: Array, answers: Array) -> Array:
        distance = np.log1p(np.abs(answers - self.center) / self.spread)
        return np.exp(self.power * distance + self.trees.predict(np.c_[X, answers]))

    def read(self, draws: Draws, model: Any) -> Reading:
        """What a `model` says of each row, over its draws."""
        answers = foreign.numbers(model, draws.table)
        answer = draws.mean(answers)
        deviation = np.sqrt(draws.mean((answers - answer.repeat(draws.counts)) ** 2))
        size = draws.mean(self(draws.rows, answers))
        return Reading(answer, np.hypot(self.skew * size, deviation))


def fit_sizes(X: Array, answers: Array, y: Array, categorical: Array) -> Sizes:
    """From the `answers` of models that had not seen the rows."""
    errors = y - answers
    unit = _mean_size(errors)
    relative = np.abs(errors) / unit + 0.01  # a gamma loss needs more than 0
    center = answers.mean().item()
    spread = _mean_size(answers - center)
    distance = np.log1p(np.abs(answers - center) / spread)
    power_law = GammaRegressor(alpha=0.003).fit(np.c_[distance], relative)
    power = power_law.coef_.clip(0, 2).item()  # an error does not shrink without end, nor explode
    rest = unit * relative / np.exp(power * distance)
    trees = fit_trees(np.c_[X, answers], rest, categorical, loss="gamma", **SIZE_TREES)
    sizes = Sizes(center, spread, power, trees, np.ones((2, 1)))

    # Of Gaussian errors, one in ten on each side is beyond 1.645 deviations.
    sides = SIDES * errors / sizes(X, answers)
    skew = [np.quantile(side[side > 0], 0.9) / 1.645 if side.max() > 0 else 1 for side in sides]
    return sizes._replace(skew=np.c_[skew])


def _mean_size(values: Array) -> float:
    return np.abs(values).mean().item() + 1e-100


class Intervals(NamedTuple):
    """The scores of held-out rows. Each list of sets is covered set by set."""

    sizes: Sizes
    scores: list[Array]  # of all the rows, and then of each period if they were in time order
    gap_scores: list[Array]  # of their copies, for each share of gaps
    bounds: Array  # (2, 1) between which y must lie

    def warn_if_infinite(self, level: float) -> None:
        if (n := len(self.scores[0])) < rows_needed(level):
            warnings.warn(
                f"{100 * level:g}% coverage needs {rows_needed(level)} rows to calibrate, not "
                f"{n}, so every interval is infinite.",
                stacklevel=4,
            )

    def ends(self, draws: Draws, model: Any, level: float) -> Array:
        """The low and the high ends around the `model`'s answers, (2, n)."""
        healthy = max(conformal_quantile(self.scores[0], level), _worst(self.scores, level))
        q = np.where(draws.counts > 1, max(healthy, _worst(self.gap_scores, level)), healthy)
        answer, spreads = self.sizes.read(draws, model)
        ends = answer + SIDES * (1 + ROUNDING) * q * spreads
        return np.where(np.isinf(q), ends, ends.clip(*self.bounds))


def _worst(sets: list[Array], level: float) -> float:
    """The largest conformal quantile. A set that is too small for one gives its largest score."""
    return max(min(conformal_quantile(scores, level), scores.max(initial=0)) for scores in sets)


def bounds_of(y: Array) -> Array:
    """Where y stops: at an extreme value that many rows share, at 0, or at 1 or 100 for shares."""
    low, high = y.min(), y.max()
    near = np.quantile(y, 0.99) / 0.9
    ceiling = next((top for top in (1, 100) if low >= 0 and high <= top < near), np.inf)
    natural = [[0 if low >= 0 else -np.inf], [0 if high <= 0 else ceiling]]
    extremes = np.array([[low], [high]])
    shared = np.sum(y == extremes, axis=1, keepdims=True) >= max(MIN_ROWS, 0.01 * len(y))
    return np.where(shared, extremes, natural)


def conformal_quantile(scores: Array, coverage: float) -> float:
    """The ceil((n + 1) * coverage)-th smallest score, or infinity if there is none."""
    rank = math.ceil((len(scores) + 1) * _exact(coverage))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def rows_needed(coverage: float) -> int:
    """The fewest scores that have such a quantile."""
    return math.ceil(1 / (1 - _exact(coverage))) - 1


def _exact(coverage: float) -> Fraction:
    """The fraction that was meant: in floating point, 100 * 0.55 is just over 55."""
    return Fraction(str(coverage)).limit_denominator(10**12)
