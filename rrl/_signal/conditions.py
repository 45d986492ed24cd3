"""The ways that a clean signal z becomes a row: x = a·z + b + e, with e ~ N(0, N)."""

from dataclasses import dataclass, field

import numpy as np

from rrl._checks import Array
from rrl._signal.mixture import Mixture, group_means
from rrl._signal.spectrum import FLOOR, FOLDS, WIDE_RANK, principal_factor

LEVELS = np.r_[0, np.geomspace(0.01, 1000, 23)]  # the noise variances s that a row may have


@dataclass(frozen=True, eq=False)
class Condition:
    """The gain a, the offset b, and the noise covariance N = level·I + factorᵀ factor."""

    name: str
    level: float = 0.0
    gain: float = 1.0
    offset: Array | float = 0.0  # or (J, m), with a row for each component
    factor: Array = field(default_factory=lambda: np.empty(0))  # (k, m)


CLEAN = Condition("clean")
# The noise of these is in single cells, and differs from row to row.
BROKEN_CELLS = Condition("broken")
NOISY_GROUPS = Condition("broken")  # each unlikely in itself
ODD_GROUP = Condition("broken")  # which contradicts the rest of its row
NOISES = [Condition("noise", level) for level in LEVELS[1:]]
BUILT_IN = ("clean", "missing", "noise", "broken", "fading", "mechanism")


def level_above(variances: Array) -> Array:
    """Each variance rounded up to a level of noise, so that rows can share a pattern of faults."""
    return LEVELS.take(LEVELS.searchsorted(variances), mode="clip")


def split_gaps(X: Array) -> tuple[Array, Array]:
    """The rows with 0 for NaN, and the infinite noise of those cells, or one column of 0."""
    missing = np.isnan(X)
    if not missing.any():
        return X, np.zeros((len(X), 1))
    return np.where(missing, 0, X), np.where(missing, np.inf, 0)


def fit_condition(
    mixture: Mixture, name: str, X: Array, y: Array, clean: Array | None
) -> Condition:
    """Regress x = a·z + b_k + e, where z is the `clean` partner, or else the class's mean.

    b_k is a common offset, a multiple of the class's mean, and a shrunk offset of the class's own.
    """
    means = group_means(mixture.means, mixture.owner, np.exp(mixture.log_weights))
    Z = means[y] if clean is None else clean
    gain = _slope(X - Z, Z) + 1
    left = X - gain * Z
    offsets = _slope(left, means[y]) * means
    offsets += np.mean(left - offsets[y], axis=0)
    own, residuals = _class_offsets(left - offsets[y], y, len(means))
    level, factor = _noise_covariance(residuals)
    return Condition(name, level, gain, (offsets + own)[mixture.owner], factor)


def _slope(X: Array, Z: Array) -> float:
    """The one factor on Z that best predicts X, up to an offset. It is 0 if Z is constant."""
    Z = Z - Z.mean(axis=0)
    return np.vdot(X, Z) / (np.vdot(Z, Z) + FLOOR * Z.size)


def _class_offsets(X: Array, y: Array, n_classes: int) -> tuple[Array, Array]:
    """The classes' means of the centred `X`, shrunk as random effects, and held-out residuals."""
    members = y == np.c_[:n_classes]
    counts = members.sum(axis=1, keepdims=True)
    sums = members @ X
    total = np.vdot(X, X) + FLOOR
    explained = np.sum(sums**2 / counts.clip(min=1))
    freedom = len(y) - np.count_nonzero(counts)
    within = (total - explained) / freedom if freedom else total
    between = max(total / (len(y) - 1) - within, FLOOR * within)
    counts = counts + within / between  # with the rows that the prior is worth
    return sums / counts, X - (sums[y] - X) / (counts[y] - 1)


def _noise_covariance(residuals: Array) -> tuple[float, Array]:
    """N = level·I + FᵀF. A few rows span few axes, so the level is measured on held-out rows."""
    n, m = residuals.shape
    held = residuals[::FOLDS]
    known = residuals[np.arange(n) % FOLDS > 0]
    rank = min(WIDE_RANK, m - 1)
    axes = np.linalg.qr(principal_factor(known, rank).T).Q
    across = held - held @ axes @ axes.T
    level = np.vecdot(across, across).mean() / (m - axes.shape[1])
    return level, principal_factor(residuals / np.sqrt(n), rank, level)
