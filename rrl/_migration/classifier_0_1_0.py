"""The classifier of release 0.1.0 becomes today's.

Its mixture had another form, so today's mixture and limits are fitted on draws from it. So is
the use of a graph, on one like the old. Its logistic regression and its pool are carried over.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from rrl._checks import Array
from rrl._estimators.classifier import ReliableClassifier
from rrl._estimators.pool import KNEES
from rrl._store.state import State
from rrl._structure.graph import Graph

DRAWS = 3000  # at least so many in all,
CLASS_DRAWS = 50  # and in each class
KEPT = ("wild_cells_", "graph_scores_", "graph_trust_")


def refitted(old: State) -> State:
    """Today's state, with the old parameters."""
    model = ReliableClassifier()
    parameters = {name: old[name] for name in model.get_params() if name in old}
    model.set_params(**parameters | {"scale": old["scaling_"], "keep_wild_cells": True})
    head = old["_head"]
    rng = np.random.default_rng(0)
    coordinates, labels, weights = _draw(head.mixture, rng)
    rows = head.center + head.scale * ((coordinates + head.mixture.origin) @ head.mixture.axes.T)
    names = old.get("feature_names_in_")
    table = rows if names is None else pd.DataFrame(rows, columns=names)
    graph = None
    if old["graph_trust_"]:  # neighbours agreed about as often as the old model was right by them
        graph = _draw_graph(labels, old["_fusion"].degree, old["graph_scores_"]["with"], rng)
    model.fit(table, old["classes_"][labels], weights, graph=graph)
    model._graph.scores = old["graph_scores_"]
    _carry_experts(model, head, rows, coordinates)
    return model.__getstate__() | parameters | {name: old[name] for name in KEPT}


def _draw(mixture: Any, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Coordinates along the mixture's axes, their classes, and weights that undo any rounding."""
    shares = np.exp(mixture.log_share + mixture.log_prior[mixture.owner])
    n_rows = max(DRAWS, CLASS_DRAWS * len(mixture.log_prior))
    counts = np.maximum(n_rows * shares, CLASS_DRAWS * np.exp(mixture.log_share))
    counts = np.ceil(counts).astype(int)
    component = np.arange(len(shares)).repeat(counts)
    coordinates = rng.normal(mixture.means[component], np.sqrt(mixture.variances))
    if shapes := mixture.shapes:  # each component's own covariance, along the widest axes
        widest = mixture.total_axes[:, -shapes.means.shape[1] :]
        own_axes = shapes.axes[:-1].T.reshape(*shapes.variances.shape, -1)
        for j, axes in enumerate(own_axes):
            rows = component == j
            along = rng.normal(0, np.sqrt(shapes.rest[j]), (counts[j], widest.shape[1]))
            along += (along @ axes.T * (np.sqrt(shapes.variances[j] / shapes.rest[j]) - 1)) @ axes
            coordinates[rows] += (shapes.means[j] + along - coordinates[rows] @ widest) @ widest.T
    return coordinates, mixture.owner[component], (shares / counts)[component]


def _carry_experts(model: ReliableClassifier, head: Any, rows: Array, coordinates: Array) -> None:
    """The old pool had weights for logistic regression, the mixture, the prior and its shapes."""
    experts = model._experts
    logits = coordinates @ head.mixture.coef.T + head.mixture.intercept
    regression = LinearRegression().fit(model._encoder.standardise(rows), logits)
    experts.linear.coef[0] = regression.coef_
    experts.linear.intercept[0, :, 0] = regression.intercept_

    noise = np.array([0, 0.1, 0.5, 2, 8, 50])  # the variances at which it had those weights
    terms = np.vstack([np.ones_like(noise), np.log1p(noise / KNEES)]).T
    logistic = head.weights[:, 0] / (1 + noise)
    mixture = head.weights[:, 1::2].sum(axis=1)
    weights = np.column_stack([mixture, logistic, 0 * noise]).clip(min=1e-3)
    experts.pool.theta[:, :4] = np.linalg.lstsq(terms, np.log(weights))[0].T
    bias = head.weights[0, 2] * head.mixture.log_prior[:, None]
    model._experts = experts._replace(pool=experts.pool._replace(bias=bias))


def _draw_graph(labels: Array, degree: float, alike: float, rng: np.random.Generator) -> Graph:
    """A graph of that `degree` over the draws, in which a share of the edges link one class."""
    n_rows = len(labels)
    ends = rng.integers(n_rows, size=(round(n_rows * degree / 2), 2))
    near = rng.random(len(ends)) < alike
    ends[near, 1] = (ends[near, 0] + ends[near, 1] % (CLASS_DRAWS // 2)) % n_rows
    return Graph(labels.argsort(stable=True)[ends], n_rows)
