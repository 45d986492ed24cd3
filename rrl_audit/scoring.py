"""Score a new file with the model of an earlier audit."""

import os
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

import rrl
from rrl._batch import check_batch
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.batch import judge
from rrl_audit.model.schema import Rows, Schema
from rrl_audit.options import ScoreOptions
from rrl_audit.reading.edges import read_graph
from rrl_audit.reading.table import Reading, Table
from rrl_audit.report.sheet import as_sheet
from rrl_audit.results import Audit, ScoreResult, results_file


class Batch(NamedTuple):
    """All that is needed of a later table, whose cells can then be freed."""

    name: str
    schema: Schema  # with this table's label and id
    rows: Rows
    frame: pd.DataFrame  # as `Schema.read_rows` gives it
    edges: Any  # if the table came with a graph


def open_model(given: Any, own_model: Any, encoder: Any) -> AuditModel:
    """The model in a file or an audit, with the user's pickle and another place for its encoder."""
    model = rrl.load(given) if isinstance(given, str | os.PathLike) else given
    model = model.model if isinstance(model, Audit) else model
    if not isinstance(model, AuditModel):
        raise ValueError(f"MODEL holds a {type(model).__name__}, and not the model of an audit.")
    if encoder is not None:
        if model.schema.features.encoder is None:
            raise ValueError("--encoder is for text, and this model reads none.")
        model = deepcopy(model)
        model.schema.features.encoder.set_params(model=encoder)
    return model.opened(own_model)


def reading_for(schema: Schema, options: Any, *as_text: str) -> Reading:
    """The audit's reading, with a command's `options`."""
    names = [name for name in (options.label, options.id, *as_text) if isinstance(name, str)]
    how = {key: vars(options)[key] for key in ("header", "sheet", "encoding", "decimal", "clock")}
    return schema.reading(*names, **how).with_missing(options.missing)


def as_batch(
    model: AuditModel, table: Table, reading: Reading, allow_absent: bool, **roles: Any
) -> Batch:
    """The `roles` are the columns `label` and `id`. One that is None is the audit's."""
    names: Any = {
        role: table.find(column, f"--{role}")
        for role, column in roles.items()
        if column is not None
    }
    schema = replace(model.schema, **names)
    rows = schema.rows(table, reading, allow_absent)
    frame = schema.read_rows(table, reading, model.task).assign(source="new")
    return Batch(table.name, schema, rows, frame, table.edges)


def score_file(options: ScoreOptions) -> ScoreResult:
    model = open_model(options.audited, options.model, options.encoder)
    if encoder := model.schema.features.encoder:
        encoder.set_params(progress=options.progress)
    if options.repair and not model.can_repair:
        raise ValueError("--repair needs a model that reads columns of numbers or categories.")
    reading = reading_for(model.schema, options)
    table = model.schema.features.read(options.data, "data", reading)
    batch = as_batch(model, table, reading, options.repair, label=options.label, id=options.id)
    del table  # to free its cells
    graph = _graph(model, batch, options.edges, reading)
    rows = batch.rows
    frame, summary = judge(model, rows, batch.frame, graph and model.answers(rows, graph))
    profile = model.rule.monitor.profile_
    if options.repair and profile and (faults := summary["faults"]):
        before = frame.prediction
        rows = rows.with_features(check_batch(profile, model.checked(rows)).repaired)
        frame, summary = judge(model, rows, batch.frame, graph and model.answers(rows, graph))
        summary.update(faults=faults, repaired=True, n_changed=sum(before != frame.prediction))
        if summary["guarantee"] == "certified":  # the repair was fitted to these very rows
            summary["guarantee"] = frame["guarantee"] = "estimate"
    run = {
        "file": batch.name,
        "label": batch.schema.label,
        "n_rows": len(rows),
        "history": model.history_,
        "new": summary,
    }
    results = results_file(run, model, reading)
    return ScoreResult(results, as_sheet(frame, model.task), options.inputs)


def _graph(model: AuditModel, batch: Batch, given: Any, reading: Reading) -> Any:
    """The batch's graph, if it has one and the model uses one."""
    edges = batch.edges if given is None else given
    if not getattr(model.ours, "graph_trust_", 0):
        if edges is not None:
            reading.warn("The edges are ignored, as the model learned to trust no graph.")
        return None
    if edges is None:
        reading.warn("The gate was set with a graph, but these rows have none: see --edges.")
    if isinstance(edges, rrl.Graph | None):
        return edges
    ids = batch.frame.id if batch.schema.id and given is not None else None
    return read_graph(edges, ids, len(batch.rows), reading)
