"""An encoder trained on the paper's objective."""

import warnings
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import trange

from rrl._checks import (
    Array,
    Seed,
    as_rng,
    check_choice,
    check_count,
    check_encodable,
    check_nonnegative,
)
from rrl._gaussians import Gaussians
from rrl._labels import encode_labels, weighted_accuracy
from rrl._neural.layers import Adam, VarianceHead, initial_layers, mlp
from rrl._neural.objective import Objective
from rrl._neural.training import batches, hold_out, train
from rrl._scaling import spread
from rrl._store.state import Stored
from rrl._structure.graph import Graph, check_graph, read_groups

_classifies = available_if(lambda encoder: encoder.task == "classification")


class NeuralEncoder(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A network that gives each row a Gaussian, trained by minibatch Adam on noised copies.

    With d components, total edge weight w and the terms of :mod:`rrl.losses`, it minimises::

        task + (lambda_structure * laplacian / w + lambda_sparsity * sparsity) / d
             + 0.03 * (likelihood + lambda_uncertainty * uncertainty
                       + lambda_structure * symmetric_kl / w) / d

    The likelihood is that of the clean row's mean, so Σ says how far noise has moved a row. Noise
    is the same in every column. The data's overall scale and offset do not matter, but columns in
    unlike units need a scaler first.

    Parameters
    ----------
    task : "classification", "contrastive" or "reconstruction"
        If only some rows have a label, classification adds a quarter of the contrastive loss.
    n_components : int, optional
        The dimension d. None means 16, or the number of classes if that is more.
    hidden_layer_sizes : tuple of int
        The ReLU layers before the mean. The variances have a small network of their own.
    noise : float
        Each copy gets Gaussian noise of up to this many times the root mean column variance.
    objective : "repaired" or "paper"
        The paper's is ``task + lambda_uncertainty * uncertainty + lambda_structure * (laplacian +
        symmetric_kl)``, with no likelihood and no division. Under it Σ collapses.
    phi : "logdet" or "trace"
    lambda_uncertainty, lambda_structure, lambda_sparsity : float
        `lambda_structure` acts only if `fit` gets a graph.
    feature_groups : array of shape (d,), optional
        The group of each column *of the representation*, to make sparsity act on whole groups.
    learning_rate : float, optional
        None means 0.005, or 0.04 / √m for more than 64 columns.
    batch_size, max_epochs : int
        An epoch draws five noised copies a row on average, and takes at least 25 steps.
    patience : int or None
        Hold out a tenth of each class, rounded down, and stop when the objective on those rows
        has stalled for this many epochs. None trains on every row for `max_epochs`.
    progress : bool
        Show a bar.
    random_state : int, Generator or None

    Attributes
    ----------
    classes_ : array of shape (K,)
        For classification only.
    history_ : dict of arrays
        Each term before weighting, the whole ``"objective"`` and the mean ``"trace"`` of Σ, on
        fixed noised copies of the held-out rows, or else of the training rows. The graph's terms
        are sums over ``batch_size // 2`` drawn edges. Entry 0 is from before training.
    weights_ : dict of lists of arrays
        Matrices and biases in turn, for ``"mean"``, ``"variance"`` and any linear ``"head"``.
    center_ : array of shape (m,)
    scale_ : float
        The network reads ``(X - center_) / scale_``.

    Examples
    --------
    >>> from rrl import datasets, shifts
    >>> data = datasets.load_split("breast_cancer", random_state=0)
    >>> encoder = NeuralEncoder().fit(data.X_train, data.y_train)
    >>> encoder.score(data.X_test, data.y_test) > 0.9
    True
    >>> clean, noisy = data.X_test, shifts.gaussian_noise(data.X_test, 2, random_state=0)
    >>> print(encoder.encode(noisy).trace().mean() > 5 * encoder.encode(clean).trace().mean())
    True
    """

    __module__ = "rrl"
    _variance_head: VarianceHead

    def __init__(
        self,
        task: str = "classification",
        *,
        n_components: int | None = None,
        hidden_layer_sizes: tuple[int, ...] = (128,),
        noise: float = 2.5,
        objective: str = "repaired",
        phi: str = "logdet",
        lambda_uncertainty: float = 0.01,
        lambda_structure: float = 4.0,
        lambda_sparsity: float = 0.0,
        feature_groups: ArrayLike | None = None,
        learning_rate: float | None = None,
        batch_size: int = 128,
        max_epochs: int = 200,
        patience: int | None = 4,
        progress: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.task = task
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.noise = noise
        self.objective = objective
        self.phi = phi
        self.lambda_uncertainty = lambda_uncertainty
        self.lambda_structure = lambda_structure
        self.lambda_sparsity = lambda_sparsity
        self.feature_groups = feature_groups
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        graph: Graph | None = None,
        labeled: ArrayLike | None = None,
    ) -> Self:
        """Train on clean rows `X` (n, m). Only classification reads `y` and `labeled`.

        `graph` joins rows that should have like Gaussians. `labeled` is a boolean mask of the
        rows that have a label; whatever `y` holds elsewhere is ignored.
        """
        self._check_parameters()
        self.__dict__.pop("weights_", None)  # a fit that fails leaves the encoder unfitted
        rows = validate_data(self, X, dtype=float, ensure_min_samples=2, order="C")
        n, m = rows.shape
        if graph is not None:
            check_graph(graph, n)
            graph = graph if len(graph.edges) else None
        codes = self._fit_classes(y, labeled, n)
        n_classes = int(codes.max()) + 1
        d = self._n_features_out = self.n_components or max(16, n_classes)
        if self.feature_groups is not None:
            read_groups(self.feature_groups, d)
        rows = self._fit_scale(rows)
        self._variance_head = VarianceHead.fit(rows, self.noise)

        rng = as_rng(self.random_state)
        widths = {"mean": [m, *self.hidden_layer_sizes, d], "variance": [3, 32, d]}
        if self.task != "contrastive":
            widths["head"] = [d, n_classes or m]
        weights = {part: initial_layers(widths[part], rng) for part in widths}
        adam = Adam(weights, self.learning_rate or 0.04 / max(m, 64) ** 0.5)
        scales = self._scales(d, graph)
        objective = Objective(self.task, scales, self.phi, self.feature_groups, self._variance_head)
        pools = hold_out(codes, rng) if self.patience else [np.arange(n)] * 2
        training, held_out = (
            batches(rows, codes, graph, self.batch_size, self.noise, rng, pool) for pool in pools
        )
        validation = list(islice(held_out, 1024 // self.batch_size or 1))

        steps = max(25, 5 * n // self.batch_size)
        bar = trange(self.max_epochs, unit="epoch", leave=False, disable=not self.progress)
        epochs = (islice(training, steps) for _ in bar)
        try:
            history = train(objective, adam, epochs, validation, self.patience)
            if rows.any() and not np.ptp(mlp(weights["mean"], rows)[0], axis=0).any():
                raise ValueError("the hidden units died, so that every row has the same mean.")
        except ValueError as error:
            raise ValueError(
                f"Training diverged after {adam.steps} steps: {error} Lower learning_rate (now "
                f"{adam.learning_rate:.3g}), or else the lambdas."
            ) from None
        self.history_ = {name: history[name].to_numpy() for name in history}
        self.weights_ = adam.average
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The means alone, shape (n, d)."""
        return self.encode(X).mean

    def encode(self, X: ArrayLike) -> Gaussians:
        """A Gaussian for each row, which says where the clean row's mean is likely to lie."""
        check_is_fitted(self, "weights_")
        rows = validate_data(self, X, dtype=float, reset=False, order="C") - self.center_
        check_encodable(rows, self.scale_)
        rows /= self.scale_
        log_variance = self._variance_head(self.weights_["variance"], rows)[0]
        return Gaussians(mlp(self.weights_["mean"], rows)[0], np.exp(log_variance))

    @_classifies
    def predict_proba(self, X: ArrayLike) -> Array:
        """Class probabilities from the means, shape (n, K), in the order of `classes_`."""
        mean = self.encode(X).mean
        return special.softmax(mlp(self.weights_["head"], mean)[0], axis=1)

    @_classifies
    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @_classifies
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        labeled: ArrayLike | None = None,
    ) -> float:
        """The weighted accuracy on the rows that the boolean mask `labeled` marks, or on all."""
        return weighted_accuracy(self.predict(X), y, sample_weight, labeled)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.task == "classification":
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
            tags.target_tags.required = True
        return tags

    def _fit_classes(self, y: ArrayLike | None, labeled: ArrayLike | None, n_rows: int) -> Array:
        """Each row's position in `classes_`, or -1 if it has no label."""
        codes = np.full(n_rows, -1)
        if self.task == "classification":
            if y is None:
                raise ValueError(
                    "Classification requires y to be passed, but the target y is None. "
                    'With no labels, use task="contrastive" or task="reconstruction".'
                )
            mask, self.classes_, known = encode_labels(y, labeled, n_rows)
            codes[mask] = known
        return codes

    def _fit_scale(self, X: Array) -> Array:
        """Learn the center and the scale, and return the standardized rows in single precision."""
        self.center_ = X[0] + np.mean(X - X[0], axis=0)  # exact in a constant column, however large
        self.scale_ = spread(X - self.center_)
        rows = (X - self.center_) / self.scale_
        squares = np.vecdot(rows, rows)
        if len(X) >= 50 and squares.max() > squares.sum() / 2:
            warnings.warn(
                f"Row {squares.argmax()} holds most of the variance of X, so it sets the training "
                "noise for every row. Look in it for a placeholder such as 9999.",
                stacklevel=3,
            )
        return rows.astype(np.float32)

    def _scales(self, d: int, graph: Graph | None) -> dict[str, float]:
        """The weight of each term in the objective."""
        scales = {"task": d if self.task == "reconstruction" else 1.0, "contrastive": 0.25}
        per_edge = self.lambda_structure / (self.batch_size // 2)
        if self.objective == "paper":
            per_edge *= 0 if graph is None else graph.weights.sum()
            for_mean = for_variance = 1.0
        else:
            # A heavier likelihood pulls noisy means to clean ones at the task's expense. Adam
            # rescales each weight's steps, so a light one trains the variances just as fast.
            for_mean = 1 / d
            for_variance = 0.03 / d
            scales["likelihood"] = for_variance
        if self.lambda_sparsity:
            scales["sparsity"] = self.lambda_sparsity * for_mean
        return scales | {
            "uncertainty": self.lambda_uncertainty * for_variance,
            "laplacian": per_edge * for_mean,
            "symmetric_kl": per_edge * for_variance,
        }

    def _check_parameters(self) -> None:
        check_choice(self.task, "task", ("classification", "contrastive", "reconstruction"))
        check_choice(self.objective, "objective", ("repaired", "paper"))
        check_choice(self.phi, "phi", ("logdet", "trace"))
        for name in ("noise", "lambda_uncertainty", "lambda_structure", "lambda_sparsity"):
            check_nonnegative(getattr(self, name), name)
        if self.noise == 0 and self.objective == "repaired":
            raise ValueError("noise must be above 0, or the likelihood has no error to fit Σ to.")
        if self.noise > 100:
            raise ValueError("noise must be at most 100: it is a multiple of the data's spread.")
        check_nonnegative(self.learning_rate or 0, "learning_rate")
        if self.learning_rate == 0:
            raise ValueError("learning_rate must be above 0.")
        check_count(self.batch_size, "batch_size", minimum=2)
        check_count(self.max_epochs, "max_epochs")
        for name in ("n_components", "patience"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        if not isinstance(self.hidden_layer_sizes, tuple | list):
            raise ValueError(
                f"hidden_layer_sizes must be a tuple, got {self.hidden_layer_sizes!r}."
            )
        for size in self.hidden_layer_sizes:
            check_count(size, "Each of hidden_layer_sizes")
