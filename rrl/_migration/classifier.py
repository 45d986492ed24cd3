"""The classifier of any earlier release, and the model of a row that the regressor shares."""

import re
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from rrl._batch import Profile
from rrl._checks import Array
from rrl._columns import Columns
from rrl._estimators.base import SignalEstimator
from rrl._estimators.domain import fit_domain
from rrl._estimators.inputs import group_numbers
from rrl._estimators.teaching import outline
from rrl._estimators.training import CELL_LOG_PRIORS
from rrl._migration import classifier_0_1_0, flat
from rrl._signal.blame import BLAMED, conformal_limits, fit_blame, suspicion
from rrl._signal.encoder import Encoder
from rrl._signal.likelihood import fill_gaps
from rrl._signal.spectrum import SAMPLE, fit_spectrum
from rrl._store.state import State

_GONE = ("_reference", "_revision", "_template", "_imputer", "_columns", "_covariance", "_encoder")
# Patterns in the keys of release 0.1.1, and what replaces them, in this order.
_RENAMED = {
    r"^_encoder\.model": "_encoder",
    r"_encoder\.signal": "_encoder.mixture",
    r"_encoder\.lessons(\.\d+)\.pool": r"_experts.taught_pools\1",
    r"_encoder\.lessons": "_encoder.taught",
    r"_encoder\.(pool|linear)": r"_experts.\1",
    r"_encoder\.leads": "_experts.margins",
    r"(_experts.*)\.(gain|distance|n_rows)": r"\1.baseline.\2",
    r"\.tilt": ".bias",
    r"\.powers": ".strain_powers",
    r"\.alone": ".marginal",
    r"\.lens": ".view_model",
    r"_hinges": "_projections",
    r"\.head": ".inductive",
    r"\.informed": ".transductive",
    r"\.seen": ".labels",
    r"\.fading": ".shrinkage",
}


def migrate(state: State, version: int) -> State:
    if "_head" in state:
        return classifier_0_1_0.refitted(state)
    if "_fitted" in state:
        state = _from_0_1_1(state)
    blend = state.setdefault("estimator", None) is not None
    state = {"keep_wild_cells": False, "blend": blend} | state
    if "_experts.margins" not in state:  # it was never fitted
        return row_model(state)
    _, n_classes, m = state["_experts.linear.coef"].shape
    state |= {
        "_experts.linear.levels": np.zeros((1, n_classes)),
        "_experts.linear.importance": np.full(m, 1 / m),
        "_estimator.votes": False,
        "_template": state.get("_estimator.template"),
    }
    for key, theta in state.items():
        if key.endswith(".theta") and theta.shape[1] > 5:  # the square of the share that is lost
            state[key] = np.c_[theta[:, :4], theta[:, 4] + 0.6 * theta[:, 5]]
    return row_model(state)


def _from_0_1_1(old: State) -> State:
    """The flat state of release 0.1.2, from a ``__dict__``."""
    fitted = old.pop("_fitted")
    graph = old.pop("_graph")
    state = old | {"_estimator": None, "_graph.scores": graph.scores}
    for key, value in (flat("_encoder", _nested(fitted)) | flat("_graph", _nested(graph))).items():
        for pattern, replacement in _RENAMED.items():
            key = re.sub(pattern, replacement, key)
        state[key] = value
        state.setdefault(key.replace("_experts.pool.baseline", "_encoder.baseline"), value)
    state["_experts.taught_pools"] = len(old["shifts_"])
    state["_encoder.clean_log_prior"] = np.zeros(len(old["classes_"]))
    if mechanisms := fitted.model.mechanisms:
        state["_encoder.mechanisms.moves"] = np.vstack([c.factor for c in mechanisms.conditions])
    if not hasattr(graph, "lens"):  # an untrusted graph left most fields unset
        state |= {"_graph.view_model": None, "_graph.fusion": None}
    if not graph.informed:
        state["_graph.labels"] = None
    return state


def _nested(value: Any) -> Any:
    """An old private object as dicts of its fields, and lists of such."""
    if isinstance(value, SimpleNamespace):
        return {name: _nested(field) for name, field in vars(value).items()}
    if hasattr(value, "_fields"):
        return _nested(SimpleNamespace(**value._asdict()))
    return list(map(_nested, value)) if isinstance(value, tuple) else value


def row_model(state: State) -> State:
    """The keys that both estimators have, from version 1. Stored rows become summaries."""
    kept = {key: value for key, value in state.items() if not key.startswith(_GONE)}
    if "_encoder.units.scale" not in state:
        return kept
    m = state["n_features_in_"]
    encoder = _encoder(state, m)
    mixture = encoder.mixture
    draws, components = mixture.draw(SAMPLE)
    rows = encoder.units.restore(draws)[0]
    labels = mixture.owner[components]
    if state.get("_reference.rows") is not None:
        rows = state["_reference.rows"]
        labels = np.minimum(state["_reference.labels"], mixture.owner.max())
    names = [*state.get("feature_names_in_", ()), *state.get("_columns", ())]
    dtypes = [] if state.get("_template") is None else list(map(str, state["_template"].dtypes))
    whole = ~np.any(rows % 1 > 0, axis=0)

    pooled = fit_spectrum(draws - mixture.means[components], np.ones(SAMPLE))
    model = SignalEstimator()
    model._columns = Columns(names or list(range(m)), bool(names), {}, {}, whole, [], dtypes)
    model._encoder = _with_limits(replace(encoder, pooled=pooled), rows)
    model._groups = group_numbers(state["feature_groups"], m)[1]
    model._domain = fit_domain(rows)
    model._gap_shares = np.zeros(m)
    model._profile = Profile.of_rows(rows, model._columns, labels, model._groups)
    return kept | model.__getstate__()


def _encoder(state: State, m: int) -> Encoder:
    """The old encoder, in which every column is a number, and whose limits are still to be set."""
    old = {
        re.sub(r"^_encoder\.(model\.)?|(?<=reach)\.cells", "", key): value
        for key, value in state.items()
    }
    old |= {
        "layout.numbers": np.arange(m),
        "layout.categories": 0,
        "units.origins": old["units.medians"] + old["units.knees"] / 1000,  # a median is a cell
        "reach": np.ceil(old["reach"]),
        "tail_ends": np.full(len(old["units.heavy"]), 2.5),
        "mixture.log_levels": np.zeros((1, len(old["mixture.means"]))),
        "cell_log_prior": CELL_LOG_PRIORS["classification" if "classes_" in old else "regression"],
        "moves": old.get("mechanisms.moves", np.empty(0)),
    } | dict.fromkeys(["support", "pooled", "blame_limits"])
    unset = {"healthy": None, "limit": None, "reach": old["reach"], "cells_outside": np.inf}
    old = flat("taught", [unset] * old["taught"]) | old
    holder = SignalEstimator()
    holder.__setstate__(flat("_encoder", old) | {"state_version": holder._version})
    return holder._encoder


def _with_limits(encoder: Encoder, rows: Array) -> Encoder:
    """The encoder with the limits for blaming a row, set on healthy `rows`."""
    filled = fill_gaps(encoder.mixture, encoder.read(rows)[0])
    taught = []
    for shift in encoder.taught:
        shift = shift._replace(healthy=outline(filled[::2]))
        [limit] = conformal_limits(shift.log_ratio(filled[1::2])[None], BLAMED / 2)
        taught.append(shift._replace(limit=limit))
    return replace(encoder, blame_limits=fit_blame(suspicion(encoder, rows)), taught=tuple(taught))
