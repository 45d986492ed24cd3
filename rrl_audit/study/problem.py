"""The rows, labels, folds and graph of an audit, all checked before anything is fitted."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import rrl
from rrl_audit.arrays import Array
from rrl_audit.model.groups import Grouping, in_order
from rrl_audit.model.predictors import Own, Saved
from rrl_audit.model.repeats import find_repeats
from rrl_audit.model.rule import bands
from rrl_audit.model.schema import Rows, Schema, stacked
from rrl_audit.model.task import Task
from rrl_audit.model.typos import with_typos
from rrl_audit.options import Options
from rrl_audit.reading import cells, files
from rrl_audit.reading.columns import merged
from rrl_audit.reading.edges import read_graph
from rrl_audit.reading.features import Features
from rrl_audit.reading.labels import is_quantity, read_classes
from rrl_audit.reading.table import MIN_ROWS, Reading, Table, listed, several
from rrl_audit.study import own_model, probabilities, suspect_columns
from rrl_audit.study.feature_groups import feature_groups
from rrl_audit.study.remarks import Remarks
from rrl_audit.study.split import Folds, make_folds


@dataclass(frozen=True)
class Problem:
    options: Options
    reading: Reading
    remarks: Remarks
    file: str
    schema: Schema
    task: Task
    given: Own | Saved | None  # the user's model or probabilities, if they are to be audited
    feature_groups: dict[str, str]
    by: str  # the column of batches

    # The file's rows, then the new ones.
    all_rows: Rows
    frame: pd.DataFrame  # as `Schema.read_rows` gives it, with each row's `source` and `batch`
    graph: rrl.Graph | None
    labeled: Array  # a mask of the file's labelled rows; the others are only scored

    # The labelled rows alone.
    rows: Rows
    features: pd.DataFrame  # those that the built-in methods learn from
    y: Array
    folds: Folds
    typos: Rows | None  # the rows again with typos, if our classifier is to be taught them


def pose(options: Options) -> Problem:
    """Read and check all that an audit needs."""
    remarks = Remarks()
    is_values = np.size(options.group) >= MIN_ROWS  # one for each row, and no list of columns
    groups = [options.group] if is_values else several(options.group)
    as_typed = [options.label, options.id, options.split_by, *groups]
    as_typed += several(options.text) + several(options.category)
    reading = Reading.from_options(options, [cells.text(c) for c in as_typed if np.isscalar(c)])
    own = own_model.load(options.model)
    table = files.read(options.data, "data", reading)

    groups = [table.find(column, "--group") for column in groups]
    saved = probabilities.find_columns(options.proba, table)
    if saved and options.model is not None:
        raise ValueError("Give either --model or --proba.")
    if options.label is None and "y" not in table.extras:
        raise ValueError(f"--label is needed: one of {listed(table.frame, 20)}.")
    label = table.find("y" if options.label is None else options.label, "--label")
    ident = "" if options.id is None else table.find(options.id, "--id")
    by = "" if options.split_by is None else table.find(options.split_by, "--split-by")
    roles = _roles(options, table, category="category", number="number", ignore="ignored")
    roles |= {ident: "id", by: "split-by"} | dict.fromkeys(saved, "probability")
    roles |= _roles(options, table, text="text")
    if label in roles:
        raise ValueError(f"{label!r} is the label, so no other option can name it.")
    features = Features.of(table, roles | {label: "label"}, reading, _encoder(options))
    if not (features.used or own):
        raise ValueError(features.why_unusable(table, reading))
    task = _task(options, own, table, label, reading)
    groupings = tuple(Grouping.fit(table, name, reading) for name in groups)
    schema = Schema(features, label, ident, groupings, {})
    given: Own | Saved | None = None
    if own:
        given, schema, task = own_model.prepare(own, schema, task, table, reading, remarks)

    batches = merged(table.words(by, reading.missing), by, reading)
    frame = schema.read_rows(table, reading, task).assign(source="file", batch=batches)
    all_rows = schema.rows(table, reading)
    if options.new is not None:
        new = features.read(options.new, "new", replace(reading, sheet=None))
        new_frame = schema.read_rows(new, reading, task).assign(source="new")
        frame = pd.concat([frame, new_frame], ignore_index=True)
        all_rows = stacked([all_rows, schema.rows(new, reading)])
    labeled = ((frame.source == "file") & task.has_truth(frame.truth)).to_numpy()
    rows = all_rows if labeled.all() else all_rows[labeled]
    y = frame.truth.to_numpy()[labeled]
    if len(y) < MIN_ROWS:
        raise ValueError(f"Too few rows: {len(y)} have a label, and {MIN_ROWS} are needed.")
    if saved:
        given, task = probabilities.as_model(saved, rows.features, y, task, remarks)

    inputs = rows.features.drop(columns=list(saved))
    repeats = find_repeats(rows.prints, y, inputs if features.used else rows.own)
    if n_copies := len(y) - len(set(rows.prints)):
        remarks.add("copies", n_rows=n_copies, are_natural=repeats.separate.all())
    strata = bands(y) if task.is_number else y
    order = in_order(frame.batch.to_numpy()[labeled]) if by else None
    folds = make_folds(repeats, y, strata, order, options.random_state)
    sample = folds.sample(folds.once)
    suspect_columns.find_leaks(inputs.iloc[sample].filter(features.names), strata[sample], remarks)
    if not own:
        places = np.flatnonzero(labeled)[sample]
        suspect_columns.find_unused_signal(table, places, features, strata[sample], remarks)
    typos = None
    if schema.text_columns and not (given or task.is_number):
        typos = with_typos(schema, rows, frame[labeled], folds.seed, folds.given_typos())
    return Problem(
        options=options,
        reading=reading,
        remarks=remarks,
        file=table.name,
        schema=schema,
        task=task,
        given=given,
        feature_groups=feature_groups(options.feature_groups, table, features),
        by=by,
        all_rows=all_rows,
        frame=frame,
        graph=_graph(options, table, frame, reading),
        labeled=labeled,
        rows=rows,
        features=inputs,
        y=y,
        folds=folds,
        typos=typos,
    )


def _roles(options: Options, table: Table, **roles: str) -> dict[str, str]:
    """The role of each column that these options name, given the role that each option gives."""
    return {
        table.find(column, f"--{option}"): role
        for option, role in roles.items()
        for column in several(getattr(options, option))
    }


def _task(options: Options, own: Own | None, table: Table, label: str, reading: Reading) -> Task:
    """The task that the options imply, or else the one that the label suggests."""
    model = own.fitted if own else options.model
    is_estimator = hasattr(model, "predict")
    is_number = options.task == "regression" or is_estimator and is_regressor(model)
    needs_classes = any(
        [
            options.task == "classification",
            options.catch is not None,
            several(options.proba),
            options.per_class,
            options.edges is not None or table.edges is not None,
            is_classifier(model) if is_estimator else model == "logistic",
        ]
    )
    if is_number and needs_classes:
        raise ValueError(
            "The options ask for a regression, but also for what is for classes: a classifier, "
            "--task classification, --catch, --proba, --per-class or --edges."
        )
    if is_number or not needs_classes and is_quantity(table, label, reading):
        return Task("number", options.risk, [], np.empty(0))
    names, classes = read_classes(table, label, reading)
    if options.catch is None:
        return Task("classes", options.risk, names, classes, per_class=bool(options.per_class))
    [caught] = own_model.places_among(names, [options.catch], "--catch", reading).tolist()
    if caught < 0:
        raise ValueError(f"{label!r} has no class {options.catch!r} to catch: {listed(names, 20)}.")
    return Task("catch", options.risk, names, classes, caught)


def _encoder(options: Options) -> Any:
    name = options.encoder
    if not several(options.text):
        if name is not None:
            raise ValueError("--encoder embeds a column of text, so name one with --text.")
        return None
    if isinstance(name, rrl.TextEncoder):
        return name
    encoder = rrl.TextEncoder(progress=options.progress)
    if name is not None:  # A folder gets its full path, for a later run elsewhere.
        encoder.model = os.path.abspath(name) if os.path.isdir(name) else name
    return encoder


def _graph(
    options: Options, table: Table, frame: pd.DataFrame, reading: Reading
) -> rrl.Graph | None:
    edges = table.edges if options.edges is None else options.edges
    n = len(frame)
    if isinstance(edges, rrl.Graph):
        if not len(table.frame) <= edges.n_nodes <= n:
            raise ValueError(f"edges has {edges.n_nodes} nodes, but there are {n} rows.")
        return rrl.Graph(edges.edges, n, edges.weights)
    ids = None if options.edges is None or options.id is None else frame.id
    return None if edges is None else read_graph(edges, ids, n, reading)
