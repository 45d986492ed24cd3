"""The view of a node that serves when neighbours are alike: its row, fused with theirs."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rrl._checks import Array
from rrl._estimators.graph.labels import Labels
from rrl._estimators.graph.regression import weigh_views
from rrl._estimators.graph.views import Views
from rrl._structure.fuse import smooth

STRENGTHS = (0.0, 32.0, 8.0, 2.0)  # the neighbours' weight against a row's own, in search order
_HALVING_STRENGTH = 24  # at about this strength, fusion halves the distances between classes
_CENTER_PRECISION = 0.03  # a prior toward the center, so that noise alone fuses to nothing
_FEW_COLUMNS = 8  # with fewer, a row's length carries much of its meaning, so the knee is high


class Fusion(NamedTuple):
    """Smooths the rows, and evens out how smoothing shrinks them.

    It shrinks the differences between classes, but not the mean of a connected component. That is
    shrunk to match, or a small change in it would outweigh them. Some rows shrink more than others,
    so those longer than `knee` are brought to about one length.
    """

    strength: float = 0.0
    shrinkage: float = 0.0  # the share of a component's mean that is removed
    knee: float = np.inf

    @classmethod
    def fit(cls, views: Views, labels: Labels, strengths: tuple[float, ...]) -> tuple[Self, Array]:
        """The fusion of most evidence, and the rows that it gives."""
        most_evidence = -np.inf
        for strength in strengths:
            fusion = cls(strength, strength / (strength + _HALVING_STRENGTH))
            rows = fusion.transform(views)
            evidence = weigh_views([rows[labels.nodes]], labels).log_evidence
            if evidence > most_evidence:
                most_evidence, best, best_rows = evidence, fusion, rows
            elif best.strength:  # past the peak
                break
        length = np.median(np.linalg.norm(best_rows[labels.nodes], axis=1))
        knee = length * np.sqrt(_FEW_COLUMNS / rows.shape[1]) or np.inf
        return best._replace(knee=knee), _shorten(best_rows, knee)

    def transform(self, views: Views) -> Array:
        rows = views.nodes.rows
        if self.strength:
            precision = views.nodes.precision + _CENTER_PRECISION
            links = self.strength * views.graph.adjacency()
            n_components, component = connected_components(links)
            members = sparse.eye_array(n_components, format="csr")[component]
            means = members.T @ rows / (members.T @ precision)[:, None]
            rows = rows / precision[:, None]
            smooth(rows, precision, links, rough=True)
            rows -= members @ (self.shrinkage * means)
        return _shorten(rows, self.knee)


def _shorten(rows: Array, knee: float) -> Array:
    return rows / np.sqrt(1 + np.vecdot(rows, rows) / knee**2)[:, None]
