"""The classifier of any earlier release, and the model of a row that the regressor shares."""

from dataclasses import replace

import numpy as np

from rrl._batch import Profile
from rrl._checks import Array
from rrl._columns import Columns
from rrl._estimators.base import SignalEstimator
from rrl._estimators.inputs import group_numbers
from rrl._estimators.teaching import outline
from rrl._estimators.training import CELL_LOG_PRIORS
from rrl._migration import classifier_0_1_0, classifier_0_1_1
from rrl._signal.blame import BLAMED, conformal_limits, fit_blame, suspicion
from rrl._signal.encoder import Encoder
from rrl._signal.likelihood import fill_gaps
from rrl._signal.spectrum import SAMPLE
from rrl._store.state import State

_GONE = ("_reference", "_revision", "_template", "_imputer", "_columns")


def migrate(state: State, version: int) -> State:
    if "_head" in state:
        return classifier_0_1_0.refitted(state)
    if version == 0:
        state = classifier_0_1_1.to_version_1(state)
    state = {"keep_wild_cells": False, "blend": state["estimator"] is not None} | state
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


def row_model(state: State) -> State:
    """The keys that both estimators have, from version 1. Stored rows become summaries."""
    kept = {key: value for key, value in state.items() if key.partition(".")[0] not in _GONE}
    if "_encoder.spread" not in state:
        return kept
    m = state["n_features_in_"]
    encoder = _encoder(state, m)
    if state.get("_reference.rows") is not None:
        rows, labels = state["_reference.rows"], state["_reference.labels"]
    else:
        mixture = encoder.model.mixture
        rows = encoder.units.restore(mixture.draw(SAMPLE))[0]
        labels = mixture.owner[mixture.components(SAMPLE)]
    names = [*state.get("feature_names_in_", ()), *state.get("_columns", ())]
    dtypes = [] if state.get("_template") is None else list(map(str, state["_template"].dtypes))
    whole = np.sum(rows % 1 > 0, axis=0) == 0

    model = SignalEstimator()
    model._columns = Columns(names or list(range(m)), bool(names), {}, {}, whole, [], dtypes)
    model._encoder = _with_limits(encoder, rows)
    model._groups = group_numbers(state["feature_groups"], m)[1]
    model._gap_shares = np.zeros(m)
    labels = np.minimum(labels, len(encoder.model.mixture.log_prior) - 1)
    model._profile = Profile.of_rows(rows, model._columns, labels, model._groups)
    kept = {key: value for key, value in kept.items() if not key.startswith("_encoder")}
    return kept | model.__getstate__()


def _encoder(state: State, m: int) -> Encoder:
    """The old encoder, in which every column is a number, and whose limits are still to be set."""
    old = {key.removeprefix("_encoder."): value for key, value in state.items()}
    task = "classification" if "classes_" in state else "regression"
    old |= {
        "layout.numbers": np.arange(m),
        "layout.categories": 0,
        "units.origins": old["units.medians"] + old["units.knees"] / 1000,  # a median is a cell
        "reach.cells": np.ceil(old["reach.cells"]),
        "support": None,
        "model.mixture.log_levels": np.zeros((1, len(old["model.mixture.means"]))),
        "model.cell_log_prior": CELL_LOG_PRIORS[task],
        "model.blame_limits": np.zeros(5),
        "model.long_tails": np.where(np.isin(range(m), old["units.heavy"]), 2.5, np.inf),
    }
    for shift in range(old["model.taught"]):
        old |= {f"model.taught.{shift}.{field}": None for field in ("healthy", "limit")}
    holder = SignalEstimator()
    encoder = {f"_encoder.{key}": value for key, value in old.items()}
    holder.__setstate__(encoder | {"state_version": holder._version})
    return holder._encoder


def _with_limits(encoder: Encoder, rows: Array) -> Encoder:
    """The encoder with the limits for blaming a row, set on healthy `rows`."""
    scores = np.hstack([suspicion(encoder.model, p) for _, p in encoder.posteriors(rows)])
    filled = fill_gaps(encoder.model.mixture, encoder.read(rows)[0])
    held = filled[1::2]
    taught = []
    for shift in encoder.model.taught:
        healthy = outline(filled[::2])
        ratios = shift.outline.log_density(held) - healthy.log_density(held)
        [limit] = conformal_limits(ratios[None], BLAMED / 2)
        taught.append(shift._replace(healthy=healthy, limit=limit))
    model = replace(encoder.model, blame_limits=fit_blame(scores), taught=tuple(taught))
    return replace(encoder, model=model)
