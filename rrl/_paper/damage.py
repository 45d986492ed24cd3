"""How far damage has moved a row, and which way, learned from pairs by two ridge regressions.

With features f(x), and a first guess x₀ at the clean row z:

    size        s = max(wᵀf, 0)²          w regresses ‖z − x₀‖ on f
    mean        μ = x₀ + min(s, 1)·Wᵀf    W regresses z − x₀ on min(s, 1)·f
    covariance  Σ = (1 + s / floor)·C     from the errors of held-out pairs

So a row that shows no damage has s = 0, and stays where it is.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from sklearn.covariance import oas

from rrl._checks import Array, check_encodable
from rrl._scaling import spread
from rrl._signal.spectrum import FOLDS

UNIT_QUANTILE = 0.9  # of the training sizes, where s = 1. Beyond it, a larger move would overshoot.


class Damage(NamedTuple):
    """The two regressions."""

    center: Array  # (m,)
    unit: float
    size_weights: Array  # (m + 2, 1)
    move_weights: Array  # (m + 2, d)
    floor: float

    def undo(self, X: Array) -> tuple[Array, Array]:
        """Each row's move toward its clean one (n, d), and the factor on its covariance (n, 1)."""
        offsets = X - self.center
        check_encodable(offsets, self.unit)
        features = _features(offsets / self.unit)
        sizes = (features @ self.size_weights).clip(min=0) ** 2
        return sizes.clip(max=1) * features @ self.move_weights, 1 + sizes / self.floor


def fit_damage(X: Array, moves: Array, folds: Array) -> tuple[Damage, Array, Array]:
    """Learn the `moves` z − x₀. Also return what `undo` gives each row while it is held out."""
    center = X.mean(axis=0)
    unit = spread(X - center) * np.sqrt(X.shape[1])
    features = _features((X - center) / unit)
    size_weights, distances = ridge_by_folds(features, _lengths(moves), folds)
    large = np.quantile(np.abs(distances), UNIT_QUANTILE) or 1.0
    sizes = (distances / large).clip(min=0) ** 2
    move_weights, predicted = ridge_by_folds(sizes.clip(max=1) * features, moves, folds)
    floor = _likeliest_floor(sizes, _lengths(moves - predicted) ** 2)
    damage = Damage(center, unit, size_weights / large, move_weights, floor)
    return damage, predicted, 1 + sizes / floor


def least_covariance(errors: Array, factors: Array) -> Array:
    """C, shrunk toward a sphere, at the scale where the mean trace is the mean squared error."""
    scaled = errors / np.sqrt(factors)
    shape = oas(scaled / spread(scaled), assume_centered=True)[0]
    return shape * np.sum(errors**2) / factors.sum() / (np.trace(shape) or 1.0)


def folds_of(Z: Array) -> Array:
    """Each pair's fold. The copies of one clean row share a fold, or they would give it away."""
    return np.unique(Z, axis=0, return_inverse=True)[1].ravel() % FOLDS


def ridge_by_folds(X: Array, y: Array, folds: Array) -> tuple[Array, Array]:
    """The weights and the held-out predictions (n, d), at the penalty where those are best."""
    penalties = np.logspace(-3, 2, 8) * len(X) * spread(X) ** 2
    ridges = penalties[:, None, None] * np.eye(X.shape[1])

    def weights(rows: Array, targets: Array) -> Array:
        return np.linalg.solve(rows.T @ rows + ridges, rows.T @ targets)

    held_out = np.empty((len(penalties), *y.shape))
    for fold in range(FOLDS):
        held = folds == fold
        held_out[:, held] = X[held] @ weights(X[~held], y[~held])
    best = np.argmin([np.linalg.norm(y - predicted) for predicted in held_out])
    return weights(X, y)[best], held_out[best]


def _features(offsets: Array) -> Array:
    """The offsets, a constant, and their length, which shows noise that has no direction."""
    return np.column_stack([offsets, np.ones(len(offsets)), _lengths(offsets) - 1])


def _lengths(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=1, keepdims=True)


def _likeliest_floor(sizes: Array, squared_errors: Array) -> float:
    """The floor under which Gaussians with variances ∝ size + floor explain the errors best."""

    def loss(log_floor: float) -> float:
        variances = sizes + np.exp(log_floor)
        return np.mean(squared_errors / variances) * np.exp(np.log(variances).mean())

    return np.exp(optimize.minimize_scalar(loss, bounds=(-10, 5)).x)
