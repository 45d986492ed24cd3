"""The paper's four variants."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from rrl._checks import Array, as_floats, check_choice
from rrl._gaussians import Gaussians
from rrl._paper.ridge import RidgeEncoder
from rrl._store.state import Stored
from rrl._structure.graph import Graph

HEAD_FIELDS = ("classes_", "coef_", "intercept_", "max_iter", "n_features_in_", "n_iter_")
_needs_covariance = available_if(lambda model: model.variant in ("UQ-only", "full"))


class PaperVariant(Stored, ClassifierMixin, BaseEstimator):
    """One of the paper's four models: a :class:`RidgeEncoder`, then logistic regression.

    Parameters
    ----------
    variant : "baseline", "UQ-only", "structure-only" or "full"
        The last two smooth the means over `group_graph`; the first two ignore it. Only "UQ-only"
        and "full" have a covariance, and so `encode` and `uncertainty`.
    feature_groups, group_graph, smoothing
        As in :class:`RidgeEncoder`. A method's `group_graph` swaps the graph without refitting.

    Examples
    --------
    >>> from rrl import datasets
    >>> world = datasets.make_world(500, random_state=0)
    >>> model = PaperVariant("UQ-only").fit(world.X, world.y, reference=world.Z)
    >>> model.score(world.X, world.y) > 0.99, model.uncertainty(world.X).shape
    (True, (500,))
    """

    __module__ = "rrl"
    _version = 2

    def __init__(
        self,
        variant: str = "baseline",
        *,
        feature_groups: ArrayLike | None = None,
        group_graph: Graph | None = None,
        smoothing: float = 0.5,
    ) -> None:
        self.variant = variant
        self.feature_groups = feature_groups
        self.group_graph = group_graph
        self.smoothing = smoothing

    def fit(self, X: ArrayLike, y: ArrayLike, *, reference: ArrayLike | None = None) -> Self:
        """Fit to labels `y` and a `reference` (n, d), by default the principal components."""
        check_choice(self.variant, "variant", ("baseline", "UQ-only", "structure-only", "full"))
        self._smooths = self.variant in ("structure-only", "full")
        if self._smooths and self.group_graph is None:
            raise ValueError(f"The {self.variant} variant needs feature_groups and group_graph.")
        _, labels = validate_data(self, X, y, ensure_min_samples=2)
        self.encoder_ = RidgeEncoder(
            feature_groups=self.feature_groups,
            group_graph=self.group_graph if self._smooths else None,
            smoothing=self.smoothing,
        ).fit(X, None if reference is None else as_floats(reference, "reference", ndim=2))
        mean = self._encode(X, None).mean
        head = LogisticRegression(max_iter=1000).fit(mean, labels)
        self._head = {field: getattr(head, field) for field in HEAD_FIELDS}
        self.classes_ = head.classes_
        self.class_means_ = np.array([mean[labels == k].mean(axis=0) for k in self.classes_])
        return self

    def predict_proba(self, X: ArrayLike, *, group_graph: Graph | None = None) -> Array:
        """Class probabilities, shape (n, classes). The covariance plays no part."""
        mean = self._encode(X, group_graph).mean
        return self.head_.predict_proba(mean)

    def predict(self, X: ArrayLike, *, group_graph: Graph | None = None) -> Array:
        """The most probable class of each row."""
        best = self.predict_proba(X, group_graph=group_graph).argmax(axis=1)
        return self.classes_[best]

    @_needs_covariance
    def encode(self, X: ArrayLike, *, group_graph: Graph | None = None) -> Gaussians:
        """A Gaussian for each row, all with the global covariance."""
        return self._encode(X, group_graph)

    @_needs_covariance
    def uncertainty(
        self, X: ArrayLike, *, group_graph: Graph | None = None, margin: bool = False
    ) -> Array:
        """The squared Mahalanobis distance to the nearest class mean, a reading of its score.

        With `margin`, that to the second nearest is subtracted, which ranks rows much better.
        """
        nearest, second = self._two_nearest(self._encode(X, group_graph).mean)
        return nearest - second if margin else nearest

    @property
    def head_(self) -> LogisticRegression:
        """The fitted logistic regression. Only its fields are kept, which a model file can hold."""
        head = LogisticRegression()
        vars(head).update(self._head)
        return head

    def _encode(self, X: ArrayLike, graph: Graph | None) -> Gaussians:
        check_is_fitted(self, "encoder_")
        return self.encoder_.encode(X, group_graph=graph if self._smooths else None)

    def _two_nearest(self, mean: Array) -> Array:
        whiten = np.linalg.inv(np.linalg.cholesky(self.encoder_.covariance_)).T
        distances = cdist(mean @ whiten, self.class_means_ @ whiten, "sqeuclidean")
        return np.sort(distances, axis=1)[:, :2].T
