"""The paper's encoder: ridge regression, a fixed smoother, and a covariance."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from rrl._checks import (
    Array,
    as_floats,
    check_choice,
    check_count,
    check_encodable,
    check_nonnegative,
)
from rrl._gaussians import Gaussians
from rrl._noise import infer_noise
from rrl._paper.damage import Damage, fit_damage, folds_of, least_covariance, ridge_by_folds
from rrl._scaling import spread
from rrl._signal.spectrum import from_covariance
from rrl._store.state import Stored
from rrl._structure.graph import Graph, as_groups


class RidgeEncoder(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Regress a reference representation on the inputs, and attach a covariance.

    Parameters
    ----------
    covariance : {"global", "per_row", "learned"}
        ``"global"`` is the paper's: every row gets the second moment of the training errors.
        ``"per_row"`` uses leave-one-out errors, and adds the effect of each row's own input noise,
        which is taken to be isotropic and inferred from the row. The means are the same.
        ``"learned"`` is for embeddings, fitted as ``fit(damaged, clean)``. It learns how far
        damage has moved each row. It moves the row back, and widens its covariance, in proportion.
        Include the clean rows as their own pairs, so that it learns to leave such rows alone.
    denoise : bool
        With ``"per_row"``, first shrink each row toward the training mean as far as its noise calls
        for. Noisy rows get better means and smaller covariances, but the map is no longer linear.
    alpha : float
        The ridge penalty. ``"learned"`` chooses its own, on held-out pairs.
    n_components : int
        With no reference, the number of principal components used as one, if there are as many.
    feature_groups : array of shape (d,), optional
        The group of each column *of the representation*, counted from 0.
    group_graph : Graph, optional
        A graph over those groups, with Laplacian L. The k-th columns of the groups are smoothed
        together by ``inv(I + smoothing * L)``.
    smoothing : float

    Attributes
    ----------
    coef_ : array of shape (d, m)
        The regression's weights, before smoothing. With ``"learned"`` they give a first guess,
        and are the identity if `X` and `y` lie in one space.
    intercept_ : array of shape (d,)
    covariance_ : array of shape (d, d)
        The covariance of a row with no added noise or damage.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 5))
    >>> RidgeEncoder().fit(X, X[:, :2]).encode(X)
    Gaussians(n=50, d=2)
    """

    __module__ = "rrl"

    _version = 2
    _damage: Damage | None = None
    # The clean rows' center, principal axes, variances along those, and unit.
    _noise: tuple[Array, Array, Array, float] | None

    def __init__(
        self,
        covariance: str = "global",
        *,
        denoise: bool = False,
        alpha: float = 1.0,
        n_components: int = 16,
        feature_groups: ArrayLike | None = None,
        group_graph: Graph | None = None,
        smoothing: float = 0.5,
    ) -> None:
        self.covariance = covariance
        self.denoise = denoise
        self.alpha = alpha
        self.n_components = n_components
        self.feature_groups = feature_groups
        self.group_graph = group_graph
        self.smoothing = smoothing

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit to the reference `y` of shape (n, d), or else to the principal components of `X`.

        A 1-D `y` is taken for the target of a later step in a pipeline, and ignored.
        """
        check_choice(self.covariance, "covariance", ("global", "per_row", "learned"))
        if self.denoise and self.covariance != "per_row":
            raise ValueError('denoise=True needs covariance="per_row".')
        check_nonnegative(self.smoothing, "smoothing")
        rows = validate_data(self, X, dtype=float, ensure_min_samples=2)
        Z = self._reference(rows, y)
        self._n_features_out = Z.shape[1]
        self._noise = self._damage = None
        fit = self._fit_learned if self.covariance == "learned" else self._fit_linear
        covariance = fit(rows, Z)
        # The floor keeps a constant column, or an exact fit, positive definite.
        size = Z.var(axis=0) + covariance.diagonal()
        floor = 1e-10 * np.where(np.ptp(Z, axis=0) > 0, size, size.max() or 1.0)
        self.covariance_ = covariance + np.diag(floor)
        if self.covariance == "per_row":  # few rows leave some directions looking too quiet
            self.covariance_ += np.diag(self.covariance_.diagonal()) * (Z.shape[1] / len(Z)) ** 1.5
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The means alone, shape (n, d)."""
        return self.encode(X).mean

    def encode(self, X: ArrayLike, group_graph: Graph | None = None) -> Gaussians:
        """A Gaussian for each row. `group_graph` swaps the smoother's graph without refitting."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=float, reset=False)
        smoother = self._smoother(self.group_graph if group_graph is None else group_graph)
        basis = np.linalg.cholesky(self.covariance_)
        moves, variances = self._damage.undo(rows) if self._damage else (0, 1)
        if self._noise:
            center, axes, spectrum, unit = self._noise
            check_encodable(rows - center, unit)
            along = (rows - center) @ axes
            noise = infer_noise((along / unit) ** 2, spectrum, cautious=True)[:, None]
            # One basis diagonalises both terms of covariance_ + noise * A @ A.T.
            whitened = np.linalg.solve(basis, smoother @ self.coef_)
            gains, rotation = np.linalg.eigh(whitened @ whitened.T)
            basis = basis @ rotation
            extra = noise * gains.clip(min=0)
            if self.denoise:  # the clean row's posterior, its covariance projected on that basis
                kept = spectrum / (spectrum + noise)
                rows = center + (kept * along) @ axes.T
                extra = (kept * noise) @ (axes.T @ whitened.T @ rotation) ** 2
            variances = 1 + unit**2 * extra
        mean = rows @ self.coef_.T + self.intercept_ + moves
        return Gaussians(mean @ smoother, variances, basis)

    def _fit_linear(self, X: Array, Z: Array) -> Array:
        """Fit the paper's regression, and return the second moment of its errors."""
        ridge = Ridge(self.alpha).fit(X, Z)
        self.coef_ = np.atleast_2d(ridge.coef_)
        self.intercept_ = ridge.intercept_
        fitted = ridge.predict(X).reshape(Z.shape)
        if self.covariance == "per_row":
            fitted = Z - (Z - fitted) / (1 - self._fit_noise(X))[:, None]
        errors = Z - fitted @ self._smoother(self.group_graph)
        return errors.T @ errors / len(Z)

    def _fit_learned(self, X: Array, Z: Array) -> Array:
        """Fit a first guess and the damage, and return the covariance of an undamaged row."""
        if np.array_equal(X, Z):
            raise ValueError("X equals y, so there is no damage to learn. Use fit(damaged, clean).")
        folds = folds_of(Z)
        center = Z.mean(axis=0)
        if X.shape == Z.shape and np.abs(Z - X).sum() < np.abs(Z - center).sum():
            self.coef_ = np.eye(len(center))
            self.intercept_ = 0 * center
            guess = X
        else:  # X lies in another space, or is a worse guess than the mean
            weights, offsets = ridge_by_folds(X - X.mean(axis=0), Z - center, folds)
            self.coef_ = weights.T
            self.intercept_ = center - X.mean(axis=0) @ weights
            guess = center + offsets
        self._damage, moves, factors = fit_damage(X, Z - guess, folds)
        return least_covariance(Z - (guess + moves) @ self._smoother(self.group_graph), factors)

    def _fit_noise(self, X: Array) -> Array:
        """Learn what clean rows look like, and return each one's leverage in the regression."""
        center = X.mean(axis=0)
        unit = spread(X - center)
        left, sizes, axes = np.linalg.svd(X - center, full_matrices=False)
        spectrum = from_covariance(0 * sizes, np.diag((sizes / unit) ** 2 / len(X)), len(X))
        self._noise = center, axes.T @ spectrum.axes, spectrum.variances, unit
        kept = sizes**2 / (sizes**2 + self.alpha + (1e-9 * unit) ** 2)
        return np.minimum(1 / len(X) + left**2 @ kept, 1 - 1e-12)

    def _reference(self, X: Array, y: ArrayLike | None) -> Array:
        if y is None or np.asarray(y).ndim == 1:
            check_count(self.n_components, "n_components")
            pca = PCA(min(self.n_components, *X.shape), random_state=0)
            return pca.set_output(transform="default").fit_transform(X)
        check_consistent_length(X, y)
        return as_floats(y, "y", ndim=2)

    def _smoother(self, graph: Graph | None) -> Array:
        """H, which is ``inv(I + smoothing * L) ⊗ I`` for equal, consecutive groups."""
        d = len(self.coef_)
        if graph is None:
            return np.eye(d)
        groups = as_groups(self.feature_groups, graph, d)
        rank = np.tril(groups[:, None] == groups).sum(axis=1)
        links = graph.adjacency().toarray()[np.ix_(groups, groups)] * (rank[:, None] == rank)
        return np.linalg.inv(np.eye(d) + self.smoothing * csgraph.laplacian(links))
