"""A batch of Gaussians that share one basis."""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from rrl._checks import Array, Seed, as_floats, as_rng, check_same_shape
from rrl._store.state import Stored


class Gaussians(Stored):
    """One Gaussian for each row, with covariance ``B @ diag(variances[i]) @ B.T``.

    The shared basis ``B`` means that no ``(n, d, d)`` array is stored. The arguments are kept
    as attributes. ``len(z)`` counts the rows, and ``z[rows]`` selects some, still as `Gaussians`.

    Parameters
    ----------
    mean : array of shape (n, d)
    variances : array of shape (n, d), (n, 1) or (d,), or a number
        Positive variances along the columns of the basis.
    basis : array of shape (d, d), optional
        Invertible, and not necessarily orthonormal. None means the identity.
    scales : array of shape (n, d), optional
        Positive factors on each row's deviations, coordinate by coordinate. They widen single
        cells, such as missing ones: row ``i`` has the basis ``scales[i][:, None] * B``.
    factors : array of shape (n, r, d), optional
        Row ``i`` adds ``factors[i].T @ factors[i]`` to its covariance. That holds the correlations
        of cells that are lost together.

    Examples
    --------
    >>> z = Gaussians([[0, 0], [1, 1]], [[1, 4], [2, 2]])
    >>> z.trace()
    array([5., 4.])
    >>> z.squared_mahalanobis([[1, 2], [1, 1]])
    array([2., 0.])
    """

    __module__ = "rrl"
    _version = 2

    mean: Array
    variances: Array
    basis: Array
    scales: Array | None = None
    factors: Array | None = None

    def __init__(
        self,
        mean: ArrayLike,
        variances: ArrayLike,
        basis: ArrayLike | None = None,
        *,
        scales: ArrayLike | None = None,
        factors: ArrayLike | None = None,
    ) -> None:
        self.mean = as_floats(mean, "mean", ndim=2)
        variances = as_floats(variances, "variances")
        try:
            self.variances = np.broadcast_to(variances, self.mean.shape)
        except ValueError:
            check_same_shape(mean=self.mean, variances=variances)
        _check_positive(variances, "The covariance is not positive definite: variances")
        d = self.mean.shape[1]
        self.basis = np.eye(d) if basis is None else as_floats(basis, "basis")
        if self.basis.shape != (d, d):
            raise ValueError(f"basis must have shape {(d, d)}, but has shape {self.basis.shape}.")
        if basis is not None and _is_singular(self.basis):
            raise ValueError("The covariance is not positive definite: basis is not invertible.")
        self.scales = None if scales is None else as_floats(scales, "scales")
        if self.scales is not None:
            check_same_shape(mean=self.mean, scales=self.scales)
            _check_positive(self.scales, "scales")
        self.factors = None if factors is None else as_floats(factors, "factors", ndim=3)
        if self.factors is not None and self.factors.shape[::2] != self.mean.shape:
            raise ValueError(
                f"factors must have shape ({len(self)}, r, {d}), not {self.factors.shape}."
            )

    @classmethod
    def from_covariance(cls, mean: ArrayLike, cov: ArrayLike) -> "Gaussians":
        """Gaussians with one covariance (d, d), or with covariances (n, d, d) that share a basis.

        >>> Gaussians.from_covariance([[0, 0]], [[2, 1], [1, 2]]).trace()
        array([4.])
        """
        mean = as_floats(mean, "mean", ndim=2)
        cov = as_floats(cov, "cov")
        n, d = mean.shape
        if cov.shape not in ((d, d), (n, d, d)):
            raise ValueError(
                f"cov must have shape {(d, d)} or {(n, d, d)}, but has shape {cov.shape}."
            )
        stack = cov.reshape(-1, d, d)
        correlation = _correlations(stack)  # free of the columns' units
        if not np.allclose(correlation, correlation.mT, atol=1e-6):
            raise ValueError("cov is not symmetric.")
        if np.linalg.eigvalsh(correlation).min() <= d * np.finfo(float).eps:
            raise ValueError("cov is not positive definite: it has a zero or negative eigenvalue.")
        variances, basis = _diagonalize(stack)
        lengths = np.linalg.norm(basis, axis=0)
        return cls(mean, variances * lengths**2, basis / lengths)

    def trace(self) -> Array:
        """Each row's total variance, shape (n,)."""
        own = np.vecdot(self.variances, self._scales**2 @ self.basis**2)
        return own + np.sum(self._factors**2, axis=(1, 2))

    def logdet(self) -> Array:
        """The log-determinant of each row's covariance, shape (n,)."""
        own = np.log(self.variances * self._scales**2).sum(axis=1)
        added = np.log1p(np.linalg.svdvals(self._whitened(self._factors)) ** 2).sum(axis=1)
        return own + added + 2 * np.linalg.slogdet(self.basis)[1]

    def squared_mahalanobis(self, Z: ArrayLike) -> Array:
        """The squared distance of ``Z[i]`` from Gaussian ``i``, shape (n,)."""
        Z = as_floats(Z, "Z")
        check_same_shape(mean=self.mean, Z=Z)
        offsets = self._whitened((Z - self.mean)[:, None]).mT
        factors = self._whitened(self._factors)
        # The least |u|² + |offset − factorsᵀ u|²: Woodbury's identity without its rounding.
        u = np.linalg.solve(np.eye(factors.shape[1]) + factors @ factors.mT, factors @ offsets)
        return np.sum(np.hstack([u, offsets - factors.mT @ u]) ** 2, axis=(1, 2))

    def covariance(self) -> Array:
        """The full covariances, shape (n, d, d)."""
        own = self._scales[:, None] * self.basis.T * np.sqrt(self.variances)[..., None]
        roots = np.hstack([own, self._factors])
        return roots.mT @ roots

    def sample(self, random_state: Seed = None) -> Array:
        """One draw from each Gaussian, shape (n, d)."""
        rng = as_rng(random_state)
        noise = rng.standard_normal(self.mean.shape)
        along_factors = rng.standard_normal(self._factors.shape[:2])
        added = np.einsum("nr,nrd->nd", along_factors, self._factors)
        return self.mean + (noise * np.sqrt(self.variances)) @ self.basis.T * self._scales + added

    def __getitem__(self, rows: Any) -> "Gaussians":
        index = np.atleast_1d(np.arange(len(self))[rows])
        if index.ndim != 1:
            raise IndexError("Gaussians are indexed by rows only.")
        part = copy(self)  # the basis needs no second check
        for name in ("mean", "variances", "scales", "factors"):
            if (values := getattr(self, name)) is not None:
                setattr(part, name, values[index])
        return part

    def _whitened(self, vectors: Array) -> Array:
        """Some vectors for each row, (n, k, d), where it is standard but for its factors."""
        along = np.tensordot(vectors / self._scales[:, None], np.linalg.inv(self.basis).T, 1)
        return along / np.sqrt(self.variances)[:, None]

    @property
    def _factors(self) -> Array:
        return np.empty((len(self), 0, len(self.basis))) if self.factors is None else self.factors

    @property
    def _scales(self) -> Array:
        return np.broadcast_to(1.0 if self.scales is None else self.scales, self.mean.shape)

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        return f"Gaussians(n={len(self)}, d={self.mean.shape[1]})"


def _check_positive(values: Array, name: str) -> None:
    if (values <= 0).any():
        raise ValueError(f"{name} must be positive, but one is {values.min():.3g}.")


def _diagonalize(stack: Array) -> tuple[Array, Array]:
    """The variances and the basis of covariances that share one, from two generic blends."""
    if len(stack) == 1:
        return np.ones(1), np.linalg.cholesky(stack[0])
    shapes = stack / np.linalg.trace(stack)[:, None, None]  # or a large one drowns the rest
    blend = np.tensordot(np.random.default_rng(0).random(len(stack)), shapes, 1)
    axes = linalg.eigh(blend, shapes.mean(axis=0))[1]
    rotated = axes.T @ stack @ axes
    if np.abs(_correlations(rotated)).sum(axis=2).max() > 1.0001:
        raise ValueError("These covariances share no basis. Pass their diagonals as variances.")
    return np.linalg.diagonal(rotated), np.linalg.inv(axes).T


def _correlations(stack: Array) -> Array:
    diagonal = np.linalg.diagonal(stack)[:, None]
    spread = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    return stack / spread / spread.mT


def _is_singular(basis: Array) -> bool:
    for axis in (1, 0):  # rescale rows, then columns, so that units cannot look like lost rank
        size = np.abs(basis).max(axis=axis, keepdims=True)
        basis = basis / np.where(size, size, 1)
    return np.linalg.matrix_rank(basis) < len(basis)
