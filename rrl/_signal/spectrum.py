"""One Gaussian in its eigenbasis, where adding noise is a rescaling."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from rrl._checks import Array
from rrl._noise import level_log_densities

MAX_AXES = 512  # a wider Gaussian keeps this many axes, and one variance for all the others
WIDE_RANK = 64  # the axes that suffice for a rough Gaussian of wide rows
SAMPLE = 2000  # rows that suffice for a rough Gaussian, or for a choice between two models
LARGE_SAMPLE = 10_000  # rows or edges past which more add time, and nothing else
FEW_ROWS = 20  # fewer say nothing of a tail or a quantile
FOLDS = 5  # of every cross-validation: each fit keeps most of the rows, and there are few fits
TINY = 1e-12  # keeps a length or a share of 0 from a division or a logarithm
FLOOR = 1e-4  # the least variance; columns have a mean variance of 1
# OAS minimises squared error, which hardly notices the smallest variances. A likelihood divides by
# them, so the shrinkage is at least this much times columns / rows.
MIN_SHRINKAGE = 0.1


class Spectrum(NamedTuple):
    """N(center, C), where C has `variances` along `axes` and the variance `rest` across them."""

    center: Array  # (m,)
    axes: Array  # (m, p), orthonormal, the widest first
    variances: Array  # (p,)
    rest: float

    def log_densities(self, X: Array, levels: Array) -> tuple[Array, Array]:
        """log N(x; center, C + sI) at each of the `levels` s, and the centred rows along the axes.

        The densities are (levels, n).
        """
        m, p = self.axes.shape
        X = X - self.center
        along = (self.axes.T @ X.T).T  # column by column, as the screens read it
        densities = level_log_densities(along**2, self.variances, levels)
        if p < m:
            across = np.vecdot(X, X) - np.vecdot(along, along)
            rest = self.rest + levels[:, None]
            densities -= (across / rest + (m - p) * np.log(rest)) / 2
        return densities, along

    def log_density(self, X: Array) -> Array:
        """log N(x; center, C), (n,)."""
        return self.log_densities(X, np.zeros(1))[0][0]

    def solve(self, X: Array, along: Array | None = None) -> Array:
        """C⁻¹(x − center) for each row. It spoils the `along` of `log_densities`, if given that."""
        m, p = self.axes.shape
        along = (X - self.center) @ self.axes if along is None else along
        across = 1 / self.rest if p < m else 0
        along *= 1 / self.variances - across
        solved = (self.axes @ along.T).T
        return solved + (X - self.center) * across if across else solved

    def discriminant(self, means: Array, ridge: float) -> tuple[Array, Array]:
        """The directions and intercepts of classes with these `means`, and C + ridge·I in each."""
        ridged = self._replace(variances=self.variances + ridge, rest=self.rest + ridge)
        directions = ridged.solve(self.center + means)
        return directions, -np.vecdot(directions, means) / 2

    @property
    def factor(self) -> Array:
        """C = rest·I + factorᵀ factor, with a row for each axis."""
        return (self.axes * np.sqrt((self.variances - self.rest).clip(min=0))).T

    def truncated(self, rank: int) -> "Spectrum":
        """The same Gaussian with at most `rank` axes. The others share their mean variance."""
        m, p = self.axes.shape
        rank = min(rank, p, m - 1)
        rest = (self.variances[rank:].sum() + (m - p) * self.rest) / (m - rank)
        return Spectrum(self.center, self.axes[:, :rank].copy(), self.variances[:rank], rest)


def fit_spectrum(X: Array, weights: Array, rank: int = MAX_AXES) -> Spectrum:
    """The weighted rows' mean and shrunk covariance. Only wide rows are cut to `rank` axes."""
    share = weights / weights.sum()
    center = share @ X
    rows = (X - center) * np.sqrt(share)[:, None]
    if X.shape[1] <= MAX_AXES:
        return from_covariance(center, rows.T @ rows, len(X))
    _, sizes, axes = randomized_svd(rows, min(rank, len(X)), n_iter=2, random_state=0)
    return _shrunk(center, axes.T, sizes**2, np.vdot(rows, rows), len(X))


def from_covariance(center: Array, covariance: Array, n_rows: float) -> Spectrum:
    """The spectrum of a `covariance` that was estimated from `n_rows`, shrunk toward a sphere."""
    variances, axes = np.linalg.eigh(covariance)
    variances = np.flip(variances).clip(min=0)
    return _shrunk(center, np.fliplr(axes), variances, variances.sum(), n_rows)


def _shrunk(center: Array, axes: Array, variances: Array, trace: float, n: float) -> Spectrum:
    """Shrink toward a sphere by the weight of scikit-learn's OAS, or by `MIN_SHRINKAGE`."""
    m, p = axes.shape
    rest = max(trace - variances.sum(), 0) / max(m - p, 1)
    square = variances @ variances + (m - p) * rest**2
    oas = (square + trace**2) / max((n + 1) * (square - trace**2 / m), TINY)
    weight = min(max(oas, MIN_SHRINKAGE * m / n), 1)
    floor = weight * trace / m + FLOOR
    # An axis has no sign of its own, so one is chosen that rounding cannot flip.
    axes = np.ascontiguousarray(axes * np.copysign(1, np.cos(range(m)) @ axes))
    return Spectrum(center, axes, (1 - weight) * variances + floor, (1 - weight) * rest + floor)


def principal_factor(rows: Array, rank: int, floor: float = 0) -> Array:
    """The F of at most `rank` orthogonal rows whose FᵀF is nearest to rowsᵀ rows − floor·I."""
    tall = len(rows) > rows.shape[1]
    variances, axes = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    variances = np.flip(variances)[:rank, None].clip(min=TINY)
    axes = np.flipud(axes.T)[:rank]
    if not tall:
        axes = axes @ rows / np.sqrt(variances)
    return axes * np.sqrt((variances - floor).clip(min=0))
