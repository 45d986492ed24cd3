"""The paper's protocol, as a trial for `sweep`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from rrl import datasets, metrics, shifts
from rrl._checks import Array, check_choice, check_count
from rrl._gaussians import Gaussians
from rrl._paper.variants import PaperVariant
from rrl._structure.graph import Graph
from rrl._sweep import Record, Trial

_NEED_COVARIANCE = ("coverage", "uncertainty_aurc", "margin_aurc")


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
    world = datasets.make_world(6000, random_state=seed)
    if data == "synthetic":
        X_train, X, y_train, y, Z_train, Z = train_test_split(
            world.X, world.y, world.Z, test_size=0.5, shuffle=False
        )
    else:  # real data borrows only the world's groups and their graph
        split = datasets.load_split(data, seed)
        X_train, y_train = split.X_train, split.y_train
        X, y = split.X_test, split.y_test
        pca = PCA(world.Z.shape[1], random_state=0).set_output(transform="default").fit(X_train)
        Z_train, Z = pca.transform(X_train), pca.transform(X)
    plain, full = (
        PaperVariant(name, feature_groups=world.feature_groups, group_graph=world.group_graph).fit(
            X_train, y_train, reference=Z_train
        )
        for name in ("UQ-only", "full")
    )
    unsmoothed = plain.encode(X).mean

    def scores(
        model: PaperVariant, shifted: Array, graphs: Sequence[Graph | None]
    ) -> Iterator[Record]:
        """The measures under each graph. Both models have the regression of the plain one."""
        intact = model.encode(shifted).mean
        moved = plain.encode(shifted).mean
        for smoother in map(model.encoder_._smoother, graphs):
            z = Gaussians.from_covariance(moved @ smoother, model.encoder_.covariance_)
            clean = unsmoothed @ smoother
            proba = model.head_.predict_proba(z.mean)
            correct = model.classes_[proba.argmax(axis=1)] == y
            nearest, second = model._two_nearest(z.mean)
            yield metrics.classification_scores(y, proba, model.classes_) | {
                "stability": metrics.stability(clean, z.mean),
                "squared_stability": metrics.stability(clean, z.mean, squared=True),
                "scale_free_stability": metrics.stability(clean, z.mean, scale_free=True),
                "robustness": metrics.robustness(intact, z.mean),
                "scale_free_robustness": metrics.robustness(intact, z.mean, scale_free=True),
                "coverage": metrics.coverage(z, Z),
                "uncertainty_aurc": metrics.aurc(correct, -nearest),
                "margin_aurc": metrics.aurc(correct, second - nearest),
            }

    def measure(
        rng: np.random.Generator, tau: float = 0, p: float = 0, drop: float = 0
    ) -> Iterator[Record]:
        shifted = shifts.subsample(shifts.gaussian_noise(X, tau, rng), drop, rng)
        drawn = [shifts.flip_edges(world.group_graph, p, rng) for _ in range(n_graphs if p else 1)]
        # A variant without a covariance has the means and the probabilities of its twin.
        for twin, model in [("baseline", plain), ("structure-only", full)]:
            graphs: Sequence = drawn if model is full else [None]
            record = pd.DataFrame(scores(model, shifted, graphs)).mean().to_dict()
            yield {"variant": twin, **record, **dict.fromkeys(_NEED_COVARIANCE, np.nan)}
            yield {"variant": model.variant, **record}

    return measure
