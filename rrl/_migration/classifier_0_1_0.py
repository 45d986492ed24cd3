"""The classifier of release 0.1.0 becomes today's.

Its mixture had another form, so today's mixture and limits are fitted on draws from it. Its
logistic regression, the weights of its experts and its fusion over a graph are carried over.
"""

from typing import Any

import numpy as np
import pandas as pd

from rrl._checks import Array
from rrl._estimators.classifier import ReliableClassifier
from rrl._estimators.graph.fusion import Fusion
from rrl._estimators.graph.head import Head
from rrl._estimators.graph.model import GraphModel
from rrl._estimators.graph.views import ViewModel
from rrl._estimators.pool import KNEES
from rrl._store.state import State
from rrl._structure.graph import Graph

DRAWS = (3000, 50)  # at least so many in all, and in each class
KEPT = ("wild_cells_", "graph_scores_", "graph_trust_")


def refitted(old: State) -> State:
    """Today's state, with the old parameters."""
    model = ReliableClassifier()
    parameters = {name: old[name] for name in model.get_params() if name in old}
    model.set_params(**parameters | {"scale": old["scaling_"], "keep_wild_cells": True})
    head = old["_head"]
    rng = np.random.default_rng(0)
    n_rows = max(DRAWS[0], DRAWS[1] * len(old["classes_"]))
    coordinates, labels, weights = _draw(head.mixture, n_rows, rng)
    rows = head.center + head.scale * ((coordinates + head.mixture.origin) @ head.mixture.axes.T)
    names = old.get("feature_names_in_")
    table = rows if names is None else pd.DataFrame(rows, columns=names)
    model.fit(table, old["classes_"][labels], weights)
    _carry_experts(model, head, rows, coordinates)
    model._graph = GraphModel(old["graph_trust_"], old["graph_scores_"])
    if old["graph_trust_"]:
        _carry_fusion(model, old, rows, coordinates, _draw_graph(old, labels, rng))
    return model.__getstate__() | parameters | {name: old[name] for name in KEPT}


def _draw(mixture: Any, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Coordinates along the mixture's axes, their classes, and weights that undo any rounding."""
    shares = np.exp(mixture.log_share + mixture.log_prior[mixture.owner])
    counts = np.maximum(n_rows * shares, DRAWS[1] * np.exp(mixture.log_share))
    counts = np.ceil(counts).astype(int)
    component = np.repeat(np.arange(len(shares)), counts)
    coordinates = rng.normal(mixture.means[component], np.sqrt(mixture.variances))
    if shapes := mixture.shapes:  # each component's own covariance, along the widest axes
        widest = mixture.total_axes[:, -shapes.means.shape[1] :]
        own_axes = shapes.axes[:-1].T.reshape(*shapes.variances.shape, -1)
        for j, axes in enumerate(own_axes):
            rows = component == j
            along = rng.normal(0, np.sqrt(shapes.rest[j]), (counts[j], widest.shape[1]))
            along += (along @ axes.T * (np.sqrt(shapes.variances[j] / shapes.rest[j]) - 1)) @ axes
            coordinates[rows] += (shapes.means[j] + along - coordinates[rows] @ widest) @ widest.T
    order = rng.permutation(len(component))
    return coordinates[order], mixture.owner[component[order]], (shares / counts)[component[order]]


def _carry_experts(model: ReliableClassifier, head: Any, rows: Array, coordinates: Array) -> None:
    """The old pool had weights for logistic regression, the mixture, the prior and its shapes."""
    experts = model._experts
    logits = coordinates @ head.mixture.coef.T + head.mixture.intercept
    slopes, intercept = _regress(logits, model._encoder.standardise(rows))
    experts.linear.coef[0] = slopes.T
    experts.linear.intercept[0, :, 0] = intercept

    noise = np.array([0, 0.1, 0.5, 2, 8, 50])  # the variances at which it had those weights
    terms = np.vstack([np.ones_like(noise), np.log1p(noise / KNEES)]).T
    logistic = head.weights[:, 0] / (1 + noise)
    mixture = head.weights[:, 1::2].sum(axis=1)
    weights = np.column_stack([mixture, logistic, 0 * noise]).clip(min=1e-3)
    experts.pool.theta[:, :4] = np.linalg.lstsq(terms, np.log(weights))[0].T
    experts.pool.bias[:, 0] = head.weights[0, 2] * head.mixture.log_prior


def _carry_fusion(
    model: ReliableClassifier, old: State, rows: Array, coordinates: Array, graph: Graph
) -> None:
    """The old graph head, as a linear one: its mixture counts as a discriminant of the classes."""
    fusion = old["_fusion"]
    head = old["_graph_head"]
    mixture = head.mixture
    before = (coordinates - fusion.center) / fusion.unit
    along = (before - head.center) / head.scale @ mixture.axes - mixture.origin
    means = mixture._shares @ mixture.means
    discriminant = (along @ (means / mixture.variances).T) - means**2 @ (0.5 / mixture.variances)
    weights = head.weights[0]
    logits = weights[0] * (along @ mixture.coef.T + mixture.intercept)
    logits += weights[1::2].sum() * discriminant + (1 + weights[2]) * mixture.log_prior

    rng = np.random.default_rng(0)
    view_model, views = ViewModel.fit(model._classifier(rows, rows), rows, graph, 0, rng)
    view_model.agreement = np.nan  # the old one was measured along other axes
    now = views.nodes.rows
    slopes, intercept = _regress(logits, now)
    knee = np.inf
    if fusion.length:  # both releases bring fused rows to about one length, which must stay
        knee = fusion.length * now.std() / before.std()
        slopes *= np.sqrt(2)
    around = np.zeros((np.hstack(views.surroundings(slice(1))).shape[1], len(intercept)))
    model._graph.view_model = view_model
    model._graph.fusion = Fusion(fusion.strength, fusion.fading, knee)
    model._graph.inductive = Head(slopes, around, 0.0, intercept)


def _draw_graph(old: State, labels: Array, rng: np.random.Generator) -> Graph:
    """A graph of the old degree that links draws of one class, from which edges are judged."""
    n_rows = len(labels)
    ends = rng.integers(n_rows, size=(round(n_rows * old["_fusion"].degree / 2), 2))
    ends[:, 1] = (ends[:, 0] + 1 + ends[:, 1] % (DRAWS[1] // 2)) % n_rows
    return Graph(np.argsort(labels, kind="stable")[ends], n_rows)


def _regress(logits: Array, rows: Array) -> tuple[Array, Array]:
    """The slopes (m, K) and the intercepts of `logits` that are linear in the `rows`."""
    solution = np.linalg.lstsq(np.column_stack([rows, np.ones(len(rows))]), logits, rcond=1e-6)[0]
    return solution[:-1], solution[-1]
