"""Decide whether a graph is trusted, and answer with it."""

import warnings
from dataclasses import dataclass

import numpy as np

from rrl._checks import Array
from rrl._estimators.accuracy import class_mix
from rrl._estimators.expert import RowClassifier
from rrl._estimators.graph.fusion import STRENGTHS, Fusion
from rrl._estimators.graph.head import Candidate, Head, challenge
from rrl._estimators.graph.labels import KnownLabels, Labels
from rrl._estimators.graph.regression import weigh_views
from rrl._estimators.graph.views import Nodes, ViewModel, Views
from rrl._gaussians import Gaussians
from rrl._signal.encoding import denoise
from rrl._signal.spectrum import FOLDS, SAMPLE
from rrl._structure.fuse import fuse
from rrl._structure.graph import Graph, check_graph

_LABELS_A_FEATURE = 8  # random features are added as there are labels to fit them


@dataclass
class GraphModel:
    """Extends a graph-free classifier, `base`. Until it is fitted, it ignores every graph.

    The `inductive` head serves any graph. The `transductive` one also reads the neighbours' known
    labels, so it serves only the graph of `fit`. Each is None unless it improved the predictions.
    """

    trust: float = 0.0
    scores: dict[str, float] | None = None
    view_model: ViewModel | None = None
    fusion: Fusion = Fusion()
    inductive: Head | None = None
    transductive: Head | None = None
    labels: KnownLabels | None = None

    def fit(self, base: RowClassifier, graph: Graph, labels: Labels, seed: int) -> None:
        check_graph(graph, len(base.rows))
        if not labels.folds:
            message = "The graph is ignored: to earn trust it needs a class with two labelled rows."
            warnings.warn(message, stacklevel=3)
            self.scores = {"with": np.nan, "without": np.nan}
            return
        proba = labels.held_out
        if graph.degrees()[labels.nodes].any():
            proba = self._fit_heads(base, graph, labels, np.random.default_rng([seed, 2]))
        right = np.argmax([proba, labels.held_out], axis=2) == labels.codes[labels.held]
        self.scores = dict(zip(["with", "without"], right.mean(axis=1).tolist(), strict=True))

    def predict_proba(self, base: RowClassifier, graph: Graph | None) -> Array:
        if views := self._views(base, graph):
            return self._answer(base, views, self.fusion.transform(views))
        return base.predict_proba()

    def encode(self, base: RowClassifier, graph: Graph | None) -> Gaussians:
        z = denoise(base.encoder, base.rows)
        if views := self._views(base, graph):
            floor = views.model.rows.unit**2
            return fuse(z, views.graph, self.fusion.strength / floor, floor=floor)
        return z

    def edge_trust(self, base: RowClassifier, graph: Graph) -> Array:
        """The trust that the fusion uses. If there is no fusion, it is learned from `graph`."""
        check_graph(graph, len(base.rows))
        if not len(graph.edges):
            return np.empty(0)
        model = self.view_model or ViewModel.fit(base, graph, 0, np.random.default_rng(0)).model
        return model.edges.score(Nodes(model.rows, base, graph).profiles)

    def _fit_heads(
        self, base: RowClassifier, graph: Graph, labels: Labels, rng: np.random.Generator
    ) -> Array:
        """Keep each head that improves the predictions. Returns the best held-out probabilities."""
        sample = labels.sample(rng)
        n_features = min(len(sample.nodes), SAMPLE) // _LABELS_A_FEATURE
        views = ViewModel.fit(base, graph, n_features, rng)
        unfused = Fusion.fit(views, sample, strengths=(0.0,))[1][sample.nodes]
        fusion, fused = Fusion.fit(views, sample, STRENGTHS)
        columns = [fused[sample.nodes], *views.surroundings(sample.nodes)]
        votes = _cross_fitted_votes(views, labels, sample.nodes, rng)

        evidence_alone = weigh_views([unfused], sample).log_evidence
        plain = Candidate(None, labels.held_out, evidence_alone)
        inductive = challenge(plain, columns, sample, views.linked)
        best = challenge(inductive, [*columns, votes], sample, views.linked)
        if best is plain:
            return best.held_out

        self.trust = max(fusion.strength, 1.0)  # unlike neighbours help without being fused
        self.view_model = views.model
        self.fusion = fusion
        self.inductive = inductive.head
        if best is not inductive:
            self.transductive = best.head
            self.labels = KnownLabels.of(base.rows, graph, labels.nodes, labels.targets)
        if np.ptp(labels.weights) == 0:  # otherwise the weights say what the shares should be
            proba = self._answer(base, views, fused)
            proba[labels.nodes] = labels.targets
            shares = labels.targets.mean(axis=0)
            shift = np.log(class_mix(proba, shares) / shares)
            for head in filter(None, [self.inductive, self.transductive]):
                head.intercept += shift
        return best.held_out

    def _answer(self, base: RowClassifier, views: Views, fused: Array) -> Array:
        plain = base.predict_proba()
        head, votes = self.inductive, []
        if self.labels and self.labels.hold_for(base.rows, views.graph):
            head, votes = self.transductive, [views.votes(self.labels.nodes, self.labels.targets)]
        return head.predict_proba(views, fused, votes, plain) if head else plain

    def _views(self, base: RowClassifier, graph: Graph | None) -> Views | None:
        """What `graph` shows of each row, or None if there is no graph or no trust in one."""
        if graph is None:
            return None
        check_graph(graph, len(base.rows))
        if self.scores is None:
            warnings.warn("The graph is ignored, because fit had none.", stacklevel=4)
        return self.view_model.views(base, graph) if self.view_model else None


def _cross_fitted_votes(
    views: Views, labels: Labels, nodes: Array, rng: np.random.Generator
) -> Array:
    """The votes for `nodes`, each with its fold's labels hidden, or its own would come back."""
    folds = rng.permutation(views.graph.n_nodes) % FOLDS
    votes = []
    for fold in range(FOLDS):
        shown = folds[labels.nodes] != fold
        votes.append(views.votes(labels.nodes[shown], labels.targets[shown])[nodes])
    return np.choose(folds[nodes, None], votes)
