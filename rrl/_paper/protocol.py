"""The paper's protocol, as a trial for `sweep`."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from rrl import datasets, metrics, shifts
from rrl._checks import check_choice, check_count
from rrl._gaussians import Gaussians
from rrl._paper.variants import PaperVariant
from rrl._structure.graph import Graph
from rrl._sweep import Record, Trial

_WITHOUT_COVARIANCE = dict.fromkeys(["coverage", "uncertainty_aurc", "margin_aurc"], np.nan)


def paper_trial(data: str = "synthetic", *, n_graphs: int = 30) -> Trial:
    """The paper's protocol on ``"synthetic"``, ``"digits"`` or ``"breast_cancer"``, for `sweep`.

    The grid may hold ``tau`` (noise), ``drop`` (the share of cells dropped) and ``p`` (edge flips,
    averaged over `n_graphs` draws). On real data the reference is 16 principal components of the
    clean rows, and the graph an arbitrary ring over four groups of them.

    Each ``variant`` gets ``accuracy``, ``ece``, ``aurc`` and ``augrc`` from its probabilities, and
    ``stability``, ``squared_stability``, ``scale_free_stability``, ``robustness`` and
    ``scale_free_robustness`` from its means. Those with a covariance also get ``coverage`` (of the
    90% ellipsoid), and ``uncertainty_aurc`` and ``margin_aurc``, which rank rows by the two forms
    of :meth:`PaperVariant.uncertainty`.

    >>> from rrl import sweep
    >>> sweep(paper_trial(), {"tau": [1]}, seeds=1, progress=False).variant.tolist()
    ['baseline', 'UQ-only', 'structure-only', 'full']
    """
    check_choice(data, "data", ("synthetic", "digits", "breast_cancer"))
    check_count(n_graphs, "n_graphs")
    return partial(_trial, data, n_graphs)


def _trial(data: str, n_graphs: int, seed: int) -> Callable[..., Iterator[Record]]:
    world = datasets.make_world(random_state=seed)
    ring = world.group_graph
    split = datasets.load_split(data, seed)
    X, y = split.X_test, split.y_test
    if data == "synthetic":
        Z_train, Z = np.split(world.Z, 2)
    else:  # real data borrows only the world's groups and their graph
        pca = PCA(world.Z.shape[1], random_state=0).set_output(transform="default")
        Z_train, Z = map(pca.fit(split.X_train).transform, [split.X_train, X])
    plain, full = (
        PaperVariant(name, feature_groups=world.feature_groups, group_graph=ring).fit(
            split.X_train, split.y_train, reference=Z_train
        )
        for name in ("UQ-only", "full")
    )
    unsmoothed = plain.encode(X).mean  # both models have this regression

    def measure(
        rng: np.random.Generator, tau: float = 0, p: float = 0, drop: float = 0
    ) -> Iterator[Record]:
        shifted = shifts.subsample(shifts.gaussian_noise(X, tau, rng), drop, rng)
        intact = {model: model.encode(shifted).mean for model in (plain, full)}

        @cache  # a small graph is often drawn twice
        def scores(model: PaperVariant, edges: tuple) -> Record:
            smoother = model.encoder_._smoother(Graph(edges, ring.n_nodes))
            mean = intact[plain] @ smoother
            clean = unsmoothed @ smoother
            proba = model.head_.predict_proba(mean)
            correct = model.classes_[proba.argmax(axis=1)] == y
            nearest, second = model._two_nearest(mean)
            z = Gaussians.from_covariance(mean, model.encoder_.covariance_)
            return metrics.classification_scores(y, proba, model.classes_) | {
                "stability": metrics.stability(clean, mean),
                "squared_stability": metrics.stability(clean, mean, squared=True),
                "scale_free_stability": metrics.stability(clean, mean, scale_free=True),
                "robustness": metrics.robustness(intact[model], mean),
                "scale_free_robustness": metrics.robustness(intact[model], mean, scale_free=True),
                "coverage": metrics.coverage(z, Z),
                "uncertainty_aurc": metrics.aurc(correct, -nearest),
                "margin_aurc": metrics.aurc(correct, second - nearest),
            }

        drawn = [shifts.flip_edges(ring, p, rng).edges for _ in range(n_graphs if p else 1)]
        smoothed = pd.DataFrame(scores(full, tuple(map(tuple, edges))) for edges in drawn).mean()
        # A variant without a covariance has the means and the probabilities of its twin.
        twins = [("baseline", "UQ-only", scores(plain, ())), ("structure-only", "full", smoothed)]
        for twin, variant, record in twins:
            yield {"variant": twin, **record, **_WITHOUT_COVARIANCE}
            yield {"variant": variant, **record}

    return measure
