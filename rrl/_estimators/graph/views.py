"""What a graph shows of each node, with rows and edges weighted by the trust in them."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from rrl._checks import Array
from rrl._estimators.expert import RowClassifier
from rrl._estimators.graph.edge_trust import EdgeTrust, Profiles
from rrl._estimators.graph.row_trust import RowTrust
from rrl._signal.spectrum import LARGE_SAMPLE, SAMPLE, WIDE_RANK
from rrl._structure.graph import Graph

_HOPS = 3  # further neighbours say little about a node
_HUB = 32  # times the median degree. A hub's edges share the weight of that many.
_ROW_FEATURES = 32  # random ones, whose means over the neighbours show what is not linear
_STRETCH = 3  # means vary less than rows do, and must reach the ReLUs' thresholds
_UNLIKE = 0.25  # a change in the agreement, beyond chance, at which a graph gets a warning


class Nodes:
    """The rows of a graph, each shrunk toward the center by its noise and its gaps."""

    def __init__(self, trust: RowTrust, base: RowClassifier, graph: Graph) -> None:
        self.graph = graph
        self.rows, self.precision = trust.read(base.encoder.coordinates(base.rows))
        self.precision *= 1 - np.isnan(base.rows).mean(axis=1)
        self.rows *= self.precision[:, None]
        self.leading = self.rows[:, :WIDE_RANK].astype(np.float32)
        self.profiles = Profiles(self.leading, graph)

    def agreement(self) -> tuple[float, float]:
        """The correlation between neighbours' signals, and its standard error."""
        step = 1 + len(self.graph.edges) // LARGE_SAMPLE
        ends = self.graph.edges[::step].T
        weights = self.graph.weights[::step]
        products = weights * np.prod(self.rows[ends], axis=0).mean(axis=1)
        precisions = weights * np.prod(self.precision[ends], axis=0)
        total = precisions.sum() or 1.0
        mean = products.sum() / total
        return mean, np.linalg.norm(products - mean * precisions) / total


@dataclass
class ViewModel:
    """All that is learned from a graph without labels, so that any other is read alike."""

    rows: RowTrust
    edges: EdgeTrust
    hub_degree: float
    degree: float  # the mean, before trust
    agreement: float
    row_projections: Array  # random projections, for features that are not linear in a row
    hop_projections: Array  # the same for a node's surroundings

    @classmethod
    def fit(
        cls, base: RowClassifier, graph: Graph, n_projections: int, rng: np.random.Generator
    ) -> "Views":
        """The views of this graph, whose `model` is the fitted one."""
        sample = base.rows[rng.permutation(graph.n_nodes)[:SAMPLE]]
        row_trust = RowTrust.fit(base.encoder.coordinates(sample))
        nodes = Nodes(row_trust, base, graph)
        degrees = graph.degrees()
        d = nodes.leading.shape[1]
        model = cls(
            rows=row_trust,
            edges=EdgeTrust.fit(nodes.profiles, rng),
            hub_degree=_HUB * np.median(degrees[degrees > 0]),
            degree=degrees.mean(),
            agreement=nodes.agreement()[0],
            row_projections=rng.normal(size=(1 + d, _ROW_FEATURES)),
            hop_projections=rng.normal(size=(1 + 2 * d, n_projections)),
        )
        return Views(model, nodes)

    def views(self, base: RowClassifier, graph: Graph) -> "Views":
        """The views of any graph, with a warning if it is unlike the first."""
        nodes = Nodes(self.rows, base, graph)
        ratio = graph.degrees().mean() / self.degree
        agreement, error = nodes.agreement()
        tolerance = _UNLIKE * abs(self.agreement) + 3 * error
        if not 0.5 <= ratio <= 2 or abs(agreement - self.agreement) > tolerance:
            warnings.warn(
                "This graph differs from the one that earned the trust: its mean degree is "
                f"{ratio:.2g} times as high, and neighbours agree by {agreement:.2f}, against "
                f"{self.agreement:.2f}. Probabilities may be miscalibrated. "
                "Refit on this graph, or leave it out.",
                stacklevel=5,
            )
        return Views(self, nodes)


class Views:
    """The blocks of columns that one graph gives each node."""

    def __init__(self, model: ViewModel, nodes: Nodes) -> None:
        graph = nodes.graph
        self.model = model
        self.nodes = nodes
        degrees = graph.degrees()
        self.linked = degrees > 0
        hub_excess = np.maximum(degrees[graph.edges].max(axis=1) / model.hub_degree, 1)
        trust = model.edges.score(nodes.profiles) / hub_excess
        del nodes.profiles  # they are large, and the fusion needs the memory
        self.graph = graph._with_weights(trust * graph.weights / model.degree)
        # This matrix takes the mean over a node's neighbours.
        self.average = normalize(self.graph.adjacency(), "l1").astype(np.float32)

    @cached_property
    def means(self) -> list[Array]:
        """Means over neighbours. They are made late, as the fusion needs the memory first."""
        hops = [self.nodes.leading]
        for _ in range(_HOPS):
            hops.append(self.average @ hops[-1])
        curved = self.average @ _relu_features(hops[0], self.model.row_projections)
        degrees = np.log(self.graph.degrees() + 0.1)
        return [*hops[1:], curved, np.column_stack([degrees, self.average @ degrees])]

    def surroundings(self, nodes: Array | slice) -> list[Array]:
        """The neighbours' mean rows, random features and degrees, and features of those means."""
        means = [view[nodes] for view in self.means]
        near = _STRETCH * np.hstack(means[:2])
        return [*means, _relu_features(near, self.model.hop_projections)]

    def votes(self, voters: Array, targets: Array) -> Array:
        """The means of the `voters`' one-hot `targets` at one and two hops, side by side."""
        known = np.zeros((self.graph.n_nodes, targets.shape[1]), np.float32)
        known[voters] = targets - targets.mean(axis=0)
        near = self.average @ known
        return np.hstack([near, self.average @ near])


def _relu_features(rows: Array, projections: Array) -> Array:
    projections = projections.astype(rows.dtype)
    return np.maximum(rows @ projections[1:] / rows.shape[1] ** 0.5 + projections[0], 0)
