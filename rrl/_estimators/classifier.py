"""The classifier that knows when not to trust itself."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from rrl._checks import Array, Seed, as_rng, check_choice
from rrl._estimators import expert, foreign, inputs
from rrl._estimators.accuracy import AccuracyEstimate, estimate
from rrl._estimators.base import SignalEstimator
from rrl._estimators.calibration import fit_experts
from rrl._estimators.expert import EstimatorExpert, RowClassifier
from rrl._estimators.folds import observations
from rrl._estimators.graph.model import GraphModel, Labels
from rrl._estimators.pool import Experts
from rrl._estimators.teaching import teach
from rrl._estimators.trials import Examples, joined
from rrl._gaussians import Gaussians
from rrl._labels import check_index, encode_labels, weighted_accuracy
from rrl._signal.encoding import pooled_covariance, restore
from rrl._structure.causal import CausalGraph
from rrl._structure.graph import Graph


class ReliableClassifier(ClassifierMixin, SignalEstimator):
    """Class probabilities that stay calibrated as rows degrade, and a Gaussian for each row.

    A row is read as a clean signal, from a few components a class, that went through a condition:
    noise, fading, missing or broken cells, broken groups of columns, a changed mechanism, or a
    shift that you taught. The model infers each row's condition from that row. Fit on clean rows:
    an array, or a pandas, polars or Arrow frame with its text, categories and gaps as they are.

    Parameters
    ----------
    scale : {"auto", "none", "columns"}
        Noise is isotropic only in comparable units. ``"columns"`` divides each number by its
        spread. ``"none"`` divides all by one number, which suits embeddings and pixels. Unless it
        is ``"none"``, arcsinh draws in long tails: in a table with categories or an `estimator`,
        and otherwise where that clearly helps.
    estimator : classifier or Pipeline, optional
        The model that answers. A clone is fitted on the rows as they are, with their gaps unless it
        refuses them. A healthy row gets its own answer; about 1% are taken for damaged. In a
        damaged row, the missing and broken cells are drawn 16 times, and the answers are averaged.
        It has no say under a taught shift, or where a trusted graph answers. A ``FrozenEstimator``
        is never refitted. :func:`save` cannot store either, but pickle can.
    blend : bool
        Pool the `estimator`'s probabilities with ours in every row, by weights from held-out rows.
        That is often more accurate and better calibrated, but it undoes class weights. A frozen
        estimator that errs so rarely that it must have seen the rows gets the same weight as ours.
    keep_wild_cells : bool
        Take every training cell as it is. Otherwise a few that lie ten times further out than the
        rest of their column, and mark no class, are read as missing, with a warning.
    feature_groups : array of shape (m,), optional
        Each column's group, by number or by name: a sensor, a view or a modality that can fail by
        itself. In `group_graph`, numbers count from 0 and names count in sorted order.
    group_graph : Graph, optional
        A prior on the covariance: only columns of the same or of linked groups correlate.
    causal_graph : CausalGraph, optional
        A prior on the covariance, and the mechanisms that :meth:`diagnose` can name.
    random_state : int, Generator or None

    Attributes
    ----------
    classes_ : array
    estimator_ : classifier or None
        The fitted `estimator`, if one was given.
    pool_weights_ : array of shape (2,)
        The weights on our log-probabilities and on the estimator's.
    scaling_ : "none" or "columns"
    wild_cells_ : array of shape (n_cells, 2)
        The row and column of the training cells that were read as missing.
    group_names_ : array
        The distinct values of `feature_groups`, sorted.
    shifts_ : tuple of str
        The names of the conditions that :meth:`learn_shift` has taught.
    covariance_ : array of shape (d, d)
        The pooled spread of the numbers in the mixture's components, in the units of `encode`.
    graph_trust_ : float
        The weight of a typical row's neighbours against its own, at most 32. 0 means the graph is
        ignored. It is 1 if the graph helps without fusion.
    graph_scores_ : dict or None
        Held-out accuracy ``"with"`` and ``"without"`` the graph, if `fit` had one. The first is a
        little optimistic, as the same rows chose the trust. They are NaN with one label a class.
    group_trust_ : float
        The weight, from 0 to 1, of the prior that `group_graph` gives.
    causal_trust_ : float
        The same for `causal_graph`. Below a half, :meth:`diagnose` names no mechanism.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ReliableClassifier().fit(X, y)
    >>> model.scaling_
    'columns'
    >>> rows = X[[0, 0, 0]]
    >>> rows[1, 4], rows[2] = -9999, np.nan
    >>> model.predict_proba(rows).round(1)
    array([[1. , 0. , 0. ],
           [1. , 0. , 0. ],
           [0.3, 0.4, 0.3]])
    >>> model.diagnose(rows).reason[1]
    'Column 4 is broken.'
    """

    __module__ = "rrl"

    _experts: Experts
    _graph: GraphModel
    _estimator: EstimatorExpert | None

    def __init__(
        self,
        scale: str = "auto",
        *,
        estimator: Any = None,
        blend: bool = False,
        keep_wild_cells: bool = False,
        feature_groups: ArrayLike | None = None,
        group_graph: Graph | None = None,
        causal_graph: CausalGraph | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.scale = scale
        self.estimator = estimator
        self.blend = blend
        self.keep_wild_cells = keep_wild_cells
        self.feature_groups = feature_groups
        self.group_graph = group_graph
        self.causal_graph = causal_graph
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        graph: Graph | None = None,
        labeled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit on the rows that the boolean mask `labeled` marks, or on all. Taught shifts are lost.

        Only the ratios of `sample_weight` matter, and a row of weight 0 counts as unlabelled. With
        a `graph` over all the rows, unlabelled ones take part as neighbours. The graph is trusted
        only if it clearly improves the predictions for hidden labels. The classes' shares then
        follow the whole graph, unless the rows have weights.

        `groups` names each row's subject, such as a customer. Its rows are held out together, so
        that probabilities and limits are set for subjects that the model has not seen.
        """
        check_choice(self.scale, "scale", ("auto", "none", "columns"))
        with self._fitting(X, y, sample_weight, groups, labeled) as examples:
            _, self.classes_, codes = encode_labels(examples.y, None, len(examples.y))
            seed = int(as_rng(self.random_state).integers(2**63))
            rng = np.random.default_rng(seed)
            trained = self._fit_rows(
                examples,
                codes,
                rng,
                self.group_graph,
                self.causal_graph,
                scale=self.scale,
                table=self.estimator is not None and not self.blend,
                task="classification",
            )
            self._experts, held_out = fit_experts(trained, rng)
            self._estimator = None
            labels = Labels(examples.positions, codes, trained.folds, held_out, examples.weights)
            if self.estimator is not None:
                labels = self._fit_expert(examples, labels, with_graph=graph is not None)
            self._graph = GraphModel()
            if graph is not None:
                self._graph.fit(self._classifier(X), graph, labels, seed)
        self.scaling_ = trained.scaling
        self.group_trust_ = trained.trusts["group"]
        self.causal_trust_ = trained.trusts["causal"]
        self.graph_trust_ = self._graph.trust
        self.graph_scores_ = self._graph.scores
        self.shifts_: tuple[str, ...] = ()
        return self

    @property
    def covariance_(self) -> Array:
        return pooled_covariance(self._encoder)

    @property
    def estimator_(self) -> Any:
        return self._estimator and self._estimator.estimator

    @property
    def pool_weights_(self) -> Array:
        if self._estimator is None:
            return np.array([1.0, 0.0])
        return np.array([0.0, 1.0]) if self._estimator.weights is None else self._estimator.weights

    def learn_shift(
        self, X: ArrayLike, y: ArrayLike, clean: ArrayLike | None = None, name: str = "degraded"
    ) -> Self:
        """Learn a condition from at least ten degraded rows and their labels.

        The training rows are not needed, and not every class needs an example. From then on the
        model works out which rows have the condition. Teaching a `name` again replaces it. Gates
        and sets that were calibrated on this model must be calibrated again.

        `clean` holds the same rows before they were degraded. Give it if you can, and always if the
        examples were made from training rows: those look too easy, which is then allowed for.
        """
        check_index(X, y=y, clean=clean)
        X = self._validate(X)
        clean = None if clean is None else self._validate(clean)
        inputs.check_examples(X, clean, name)
        codes = inputs.known_classes(y, "y", self.classes_, len(X))
        pairs = zip(self._encoder.taught, self._experts.taught_pools, strict=True)
        by_name = dict(zip(self.shifts_, pairs, strict=True))
        by_name[name] = teach(self._encoder, self._experts, name, X, codes, clean)
        taught, pools = zip(*by_name.values(), strict=True)
        self._encoder = replace(self._encoder, taught=taught)
        self._experts = self._experts._replace(taught_pools=pools)
        self.shifts_ = tuple(by_name)
        return self

    def predict_proba(self, X: ArrayLike, *, graph: Graph | None = None) -> Array:
        """Probabilities of shape (n, classes), with columns in the order of `classes_`.

        `graph` is any graph over these rows. Rows with no edges, and all rows if it is left out,
        are answered by a model that was fitted and calibrated without a graph. On the very rows and
        graph of `fit`, the neighbours' known labels may be used too.
        """
        model = self._classifier(X)
        return self._graph.predict_proba(model, graph)

    def predict(self, X: ArrayLike, *, graph: Graph | None = None) -> Array:
        """The most probable class of each row, or what the `estimator`'s own rule says of it."""
        model = self._classifier(X)._replace(vote=True)
        return self.classes_[self._graph.predict_proba(model, graph).argmax(axis=1)]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        graph: Graph | None = None,
        labeled: ArrayLike | None = None,
    ) -> float:
        """The accuracy on the rows that `labeled` marks, or on all.

        ``Pipeline.score`` drops both keywords without a word, so use its ``predict`` with a graph.
        """
        check_index(X, y=y, sample_weight=sample_weight, labeled=labeled)
        return weighted_accuracy(self.predict(X, graph=graph), y, sample_weight, labeled)

    def estimate_accuracy(
        self,
        X: ArrayLike,
        predicted: ArrayLike | None = None,
        *,
        reference: ArrayLike | None = None,
    ) -> AccuracyEstimate:
        """Estimate the accuracy on a batch as it stands, without its labels and without a graph.

        It judges the labels `predicted` by any model, or else those of `predict`, by their
        probabilities once :meth:`check_batch` has repaired the rows against `reference`. It allows
        for a changed mix of classes. The interval widens with the share of rows that no condition
        explains. It is no guarantee: a change in what the labels mean leaves no trace in `X`.

        Returns
        -------
        AccuracyEstimate
            A named tuple of ``accuracy``, ``low`` and ``high``.
        """
        check_index(X, predicted=predicted)
        rows = self._validate(X)
        answers = None
        if predicted is not None:
            answers = inputs.known_classes(predicted, "predicted", self.classes_, len(rows))
        return estimate(self._classifier, X, answers, self._profile, self._reference(reference))

    def encode(self, X: ArrayLike, *, graph: Graph | None = None) -> Gaussians:
        """The posterior of each row's clean signal.

        Missing and broken cells are filled in, with a covariance to match. It lies in the space and
        units of `X`, with a category spelled as indicators of its levels in sorted order, or of the
        second if it has two. Rows of over 512 numbers and no `feature_groups` are encoded along at
        most 512 principal axes instead.

        With a trusted `graph` the rows are then fused, and describe what a row shares with its
        neighbours: compare them with the fused encoding of clean rows, not with those rows.
        """
        model = self._classifier(X)
        return restore(model.encoder, self._graph.encode(model, graph))

    def edge_trust(self, X: ArrayLike, graph: Graph) -> Array:
        """The probability that each edge is real and not random, in the order of ``graph.edges``.

        It needs no labels. If `fit` trusted a graph, edges are judged by what was learned there,
        and otherwise against the rest of `graph`.
        """
        model = self._classifier(X)
        return self._graph.edge_trust(model, graph)

    def _classifier(self, X: Any) -> RowClassifier:
        """The classifier of the single rows of `X`."""
        imputer = self._imputer(X)
        return RowClassifier(self._encoder, self._experts, self._estimator, imputer, imputer.rows)

    def _fit_expert(self, examples: Examples, labels: Labels, *, with_graph: bool) -> Labels:
        """Fit the estimator. The `labels` get the held-out answers that a graph must beat."""
        _, codes, folds, ours, weights = labels
        fitted, examples = self._fit_estimator(self.estimator, examples)
        if set(fitted.classes_) != set(self.classes_):
            raise ValueError(
                f"The frozen estimator knows the classes {np.asarray(fitted.classes_).tolist()}, "
                f"but y holds {self.classes_.tolist()}."
            )
        pool_weights = np.full(2, 0.5) if self.blend else None
        theirs = ours.copy()  # ours stand in where a row could not be held out
        if folds and (self.blend or with_graph):
            copy = observations(examples.rows, codes)
            trials = [
                examples.trial(self.estimator, np.flatnonzero(~np.isin(copy, copy[fold])), fold)
                for fold in folds
            ]
            held = np.concatenate(folds)
            answered, answers = joined(trials)
            theirs[np.isin(held, answered)] = answers
            if self.blend:
                pool_weights = expert.blend(
                    ours,
                    theirs,
                    codes[held],
                    row_weights=weights[held] / weights.mean(),
                    frozen=foreign.is_frozen(self.estimator),
                )
                theirs = expert.pooled(pool_weights, ours, theirs)
        own_rule = not self.blend and expert.has_own_rule(fitted, examples.table)
        self._estimator = EstimatorExpert(fitted, pool_weights, own_rule)
        return labels._replace(held_out=theirs)
