"""Score a new file with the model of an earlier audit."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import rrl
from rrl._batch import undo
from rrl_audit.model import decisions
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.batch import judge, score_day
from rrl_audit.model.schema import Rows, Schema
from rrl_audit.options import ScoreOptions
from rrl_audit.reading.edges import read_graph
from rrl_audit.reading.table import Reading, Table
from rrl_audit.results import Audit, ScoreResult, results_file

_READING = ("label", "id", "header", "sheet", "encoding", "decimal", "clock", "missing")


class Batch(NamedTuple):
    """A later table, as the model reads it."""

    name: str
    schema: Schema  # with this table's label and id
    reading: Reading
    rows: Rows
    frame: pd.DataFrame  # as `Schema.read_rows` gives it
    edges: Any  # if the table came with a graph


def load_model(given: Any) -> AuditModel:
    """The model in a file or in an audit."""
    is_file = isinstance(given, str | os.PathLike)
    model = rrl.load(given) if is_file else given
    model = model.model if isinstance(model, Audit) else model
    if not isinstance(model, AuditModel):
        what = f"{given} holds" if is_file else "The model is"
        raise ValueError(f"{what} a {type(model).__name__}, and not the model of an audit.")
    return model


def ready(model: AuditModel, own_model: Any, encoder: Any) -> AuditModel:
    """The model with the user's pickle, and with another place to find its text encoder."""
    if encoder is not None:
        if model.schema.features.encoder is None:
            raise ValueError("--encoder is for text, and this model reads none.")
        model = deepcopy(model)
        model.schema.features.encoder.set_params(model=encoder)
    return model.opened(own_model)


def read_table(
    schema: Schema,
    data: Any,
    *,
    label: Any = None,
    id: Any = None,
    missing: Any = (),
    as_text: Sequence[str] = (),
    **options: Any,
) -> tuple[Table, Schema, Reading]:
    """Read `data` as the audit read its table. `options` are fields of `Reading`."""
    asked = {role: column for role, column in [("label", label), ("id", id)] if column is not None}
    named = [column for column in asked.values() if isinstance(column, str)]
    reading = schema.reading(*named, *as_text, **options).with_missing(missing)
    table = schema.features.read(data, "data", reading)
    for column in Reading().with_missing(missing).missing_in:
        table.find(column, "--missing")
    roles: Any = {role: table.find(column, f"--{role}") for role, column in asked.items()}
    return table, replace(schema, **roles), reading


def as_batch(
    model: AuditModel, table: Table, schema: Schema, reading: Reading, allow_absent: bool
) -> Batch:
    """All that is needed of a table, whose cells can then be freed."""
    rows = schema.rows(table, reading, allow_absent)
    frame = schema.read_rows(table, reading, model.task).assign(source="new")
    return Batch(table.name, schema, reading, rows, frame, table.edges)


def score_file(options: ScoreOptions) -> ScoreResult:
    """`options` holds the arguments of `score`."""
    model = ready(load_model(options.audited), options.model, options.encoder)
    if encoder := model.schema.features.encoder:
        encoder.set_params(progress=options.progress)
    if options.repair and not model.can_repair:
        raise ValueError("--repair needs a model that reads columns of numbers or categories.")
    how = {key: vars(options)[key] for key in _READING}
    batch = as_batch(model, *read_table(model.schema, options.data, **how), options.repair)
    rows = batch.rows
    graph = _graph(model, batch, options.edges)
    faults = []
    if options.repair and (profile := model.monitor.profile_):
        monitor = deepcopy(model.monitor)
        linked = graph and model.answers(rows, graph)
        before, day, seen = score_day(model, monitor, rows, batch.frame, linked)
        if faults := seen["faults"]:
            rows = rows.with_features(undo(profile.columns, rows.features, day.faults))
    frame, summary = judge(model, rows, batch.frame, graph and model.answers(rows, graph))
    if faults:
        n_changed = np.sum(before["prediction"] != frame["prediction"])
        summary |= {"faults": faults, "repaired": True, "n_changed": n_changed}
        if summary["guarantee"] == "certified":  # the repair was fitted to these very rows
            summary["guarantee"] = frame["guarantee"] = "estimate"
    run = {
        "file": batch.name,
        "label": batch.schema.label,
        "n_rows": len(rows),
        "history": model.history_,
        "new": summary,
    }
    results = results_file(run, model, batch.reading)
    del batch, rows  # to make room for the reasons
    return ScoreResult(results, decisions.as_sheet(frame, model.task), options.inputs)


def _graph(model: AuditModel, batch: Batch, given: Any) -> Any:
    """The batch's graph, if it has one and the model uses one."""
    edges = batch.edges if given is None else given
    if edges is None:
        if model.uses_graph:
            batch.reading.warn(
                "The gate was set with a graph, but these rows have none: see --edges."
            )
        return None
    if not model.uses_graph:
        batch.reading.warn("The edges are ignored, as the model learned to trust no graph.")
        return None
    if isinstance(edges, rrl.Graph):
        return edges
    ids = batch.frame["id"] if batch.schema.id and given is not None else None
    return read_graph(edges, ids, len(batch.rows), batch.reading)
