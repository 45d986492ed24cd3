"""Audits and their models from earlier releases. Stored rows become summaries, and are dropped."""

from copy import copy
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from rrl._store.state import State, Stored
from rrl_audit.arrays import Record
from rrl_audit.model.audit_model import AuditModel, Usual
from rrl_audit.model.groups import Grouping
from rrl_audit.model.predictors import Own, Reliable, Saved
from rrl_audit.model.rule import Evidence, Rule, calibrate
from rrl_audit.model.schema import Rows, Schema
from rrl_audit.model.task import Task
from rrl_audit.quiet import quiet
from rrl_audit.reading import cells
from rrl_audit.reading.columns import Column
from rrl_audit.reading.features import Features

# The levels of each opened model's categories, by its identity and the column's name. A watch needs
# them to know its old days. The model itself must not hold the rare ones, as it may be saved again.
OLD_LEVELS: dict[tuple[str, str], list[str]] = {}


@dataclass(eq=False)
class OnIndicators(Stored):
    """A model that was fitted on an indicator for each level, made to take typed frames."""

    feature_names_in_: list[str]  # the feature behind each of its inputs
    levels: list[str | None]  # that each indicates: "" for a gap, and None for the feature itself
    titles: Any = None  # of the inputs, if it takes a frame
    fitted: Any = None

    def inputs(self, features: Any) -> Any:
        if not isinstance(features, pd.DataFrame):
            return features
        pairs = list(zip(self.feature_names_in_, self.levels, strict=True))
        columns = []
        for name, level in pairs:
            column = features[name]
            if level is not None:
                is_known = column.notna() | ((name, "") in pairs)
                column = np.where(is_known, column == level if level else column.isna(), np.nan)
            columns.append(np.asarray(column))
        frame = pd.DataFrame(dict(enumerate(columns)))
        return frame.set_axis(self.titles, axis=1) if self.titles else frame.to_numpy()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(None if name.startswith("_") else vars(self).get("fitted"), name)

        def method(*tables: Any, **options: Any) -> Any:
            options = {key: self.inputs(value) for key, value in options.items()}
            return attribute(*map(self.inputs, tables), **options)

        return method if callable(attribute) else attribute


class OwnOnFeatures(Own):
    """A model of the user's that was fitted on our features. Only a pickle can hold one."""

    def inputs(self, rows: Rows) -> Any:
        return rows.features


@quiet()
def migrate(state: State, version: int) -> State:
    if "results" in state:
        return _result(state)
    old = _nested(state)
    return (_first_model(old) if hasattr(old, "_imputer") else _model(old, version)).__getstate__()


def old_identity(labels: list[int], history: list[str]) -> str:
    """A watch's folder knew its model by the labels of the calibration rows, and its history."""
    return joblib.hash(repr([labels, history]))


def _nested(state: State) -> Any:
    """A flat state as the bags and lists that it stands for."""
    parts: Record = {}
    for key, value in state.items():
        first, _, rest = key.partition(".")
        parts.setdefault(first, {})[rest] = value
    fields = {name: part[""] if "" in part else _nested(part) for name, part in parts.items()}
    return list(fields.values()) if "0" in fields else SimpleNamespace(**fields)


def _model(old: Any, version: int) -> AuditModel:
    """From 0.1.1 or 0.1.2, which kept their calibration rows."""
    if version == 0:
        was, settings, rule, learner = old._schema, old._promise, old._calibration, old._learner
        usual = rule.usual
    else:
        was, settings, rule, usual = old.schema, old.settings, old.calibration, old.usual
        learner = old.external or old.saved or old.reliable
    view = getattr(learner, "view", learner)
    inputs: Any = getattr(view, "inputs", None)
    indicated = list(zip(inputs.source, inputs.levels, strict=True)) if inputs else []
    features = _features(was.features, indicated, usual.X, getattr(was, "spellings", {}))
    groupings = tuple(Grouping(**vars(grouping)) for grouping in was.groupings)
    schema = Schema(features, was.label, was.id, groupings, getattr(view, "headers", {}))
    task = Task("classes", settings.risk, was.names, old.classes_, per_class=settings.per_class)

    names = list(schema.owners)
    indicators = _on_indicators(was.features, names, indicated)
    if not hasattr(learner, "fitted"):
        predictor: Any = Saved([column.name for column in learner.columns], learner.places)
    elif hasattr(learner, "temperature"):
        predictor = _own(learner, view, indicators, names)
    elif inputs.names == names:
        predictor = Reliable(learner.fitted)
    else:
        predictor = Reliable(replace(indicators, fitted=learner.fitted, titles=inputs.names))
    model = AuditModel(schema, task, predictor, settings.independent, settings.seed)
    model.history_ = old.history_

    identity = old_identity(usual.y.tolist(), old.history_)
    typed = pd.DataFrame(usual.X, columns=names)
    for column in was.features.columns:
        if column.kind == "category":
            OLD_LEVELS[identity, column.name] = column.levels
            words = typed[column.name].map(dict(enumerate(column.levels)))
            typed[column.name] = words.astype("category")
    rows = Rows(typed, np.arange(len(typed)), typed[[]])
    evidence = Evidence(model.answers(rows) if model.ours else usual.proba, usual.y)
    model.set_rule(rows, evidence, np.ones(len(rows), bool))
    _set_gate(model, rule.gate, evidence, not np.allclose(evidence.answers, usual.proba, atol=1e-6))
    model.identity = identity
    return model


def _own(learner: Any, view: Any, indicators: OnIndicators, names: list[str]) -> Own:
    fitted = learner.fitted
    if getattr(learner, "imputer", None):
        fitted = make_pipeline(learner.imputer, fitted)
    places = getattr(learner, "places", None)
    if places is None:
        places = pd.Index(learner.classes).get_indexer(fitted.classes_)
    if headers := getattr(view, "headers", None):
        if view.medians:
            medians = {headers[name]: value for name, value in view.medians.items()}
            fill = FunctionTransformer(pd.DataFrame.fillna, kw_args={"value": medians})
            fitted = make_pipeline(fill, fitted)
        form = "frame" if view.medians else view.form
        return Own(fitted, list(headers.values()), form, places, None, learner.temperature)
    if not indicators.levels:  # it took the features themselves
        order = [name for column in view.columns for name in names[column.span]]
        indicators = OnIndicators(order, [None] * len(order), order)
    return OwnOnFeatures(
        replace(indicators, fitted=fitted), places=places, temperature=learner.temperature
    )


def _first_model(old: Any) -> AuditModel:
    """From 0.1.0, which kept no rows. Until labels come, its probabilities are taken as true."""
    imputer = old._imputer
    width = sum(column.width for column in old._features.columns)
    indicated = [(j, np.nan) for j in np.arange(width)[imputer.numeric]]
    indicated += [(j, level) for j, shares in imputer.shares.items() for level in shares.index]
    features = _features(old._features, indicated, np.empty((0, width)), {})
    schema = Schema(features, features.label.name, "", (), {})
    task = Task("classes", 0.05, list(map(cells.text, old.classes_)), old.classes_)
    indicators = _on_indicators(old._features, list(schema.owners), indicated)
    model = AuditModel(schema, task, Reliable(replace(indicators, fitted=old._fitted)), False, 0)
    evidence = _as_if_calibrated(len(old.classes_))
    model.rule = calibrate(task, evidence, np.ones(len(evidence.y), bool), None, None)
    model.usual = Usual(np.empty(0), {}, evidence.answers.mean(axis=0))
    model.identity = repr([schema.owners, task.names])
    return model


def _as_if_calibrated(n_classes: int) -> Evidence:
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.full(n_classes, 0.5 / n_classes), 2000)
    return Evidence(proba, rng.multinomial(1, proba).argmax(axis=1))


def _set_gate(model: AuditModel, gate: Any, evidence: Evidence, has_changed: bool) -> None:
    """Let the old gate decide. It stays certified only if the model answers as it did."""
    gate = copy(gate)
    gate.model = None
    gate._watch()
    gate._certified = bool(np.isfinite(gate.threshold_).any())
    model.task = replace(model.task, risk=gate.risk, per_class=gate.per_class)
    model.rule = Rule.of(model.task, evidence, gate, model.rule.monitor.profile_)
    model.has_changed = has_changed


def _on_indicators(old: Any, names: list[str], indicated: list[Any]) -> OnIndicators:
    """`indicated` holds the place of each input in the old matrix, and its level's number there."""
    words = {column.span.start: column.levels for column in old.columns if column.width}
    levels = [None if np.isnan(k) else words[j][int(k)] if k >= 0 else "" for j, k in indicated]
    return OnIndicators([names[j] for j, _ in indicated], levels)


def _features(old: Any, indicated: list[Any], X: Any, spellings: Any) -> Features:
    """A category keeps the levels that the model tells apart, or that three stored rows hold."""
    columns = []
    for was in old.columns:
        fields = vars(was)
        j = was.span.start
        levels = [
            level
            for k, level in enumerate(was.levels)
            if (j, k) in indicated or np.sum(X[:, j] == k) >= 3
        ]
        spelled = spellings.get(was.name, [])
        column = Column(
            was.name,
            was.kind,
            was.width,
            rank=j,
            levels=levels,
            unit=cells.unit_key(fields.get("unit", "")),
            title=fields.get("title"),
            dtype=fields.get("dtype", ""),
            spellings=tuple(word for word in spelled if cells.fold(cells.text(word)) in levels),
            is_open=levels != was.levels,
            is_flag=fields.get("extremes", ()) in ((), (0, 1)),
        )
        columns.append(column)
    options = vars(old).get("options") or {
        "missing": sorted(old.missing),
        "keep_spelling": old.fold is str,
        "usual_decimal": None,
        "missing_in": {},
    }
    return Features(tuple(columns), old.names, old.named, options, vars(old).get("encoder"))


def _result(state: State) -> State:
    """The pages bear a missing key. These are the keys without which they would mislead."""
    results = state["results"]
    results["gate"]["kind"] = "classes"
    if methods := results.get("methods"):
        results.setdefault("not_applicable", [])
        results.setdefault("cross_validated", methods[0]["method"] != "saved probabilities")
        is_hurried = any(note.startswith("To save time") for note in results["notes"])
        for method in methods:
            method.setdefault("in_full", not (is_hurried and method["method"] == "boosting"))
    if (new := results["new"]) and new["shift_found"] and results["gate"]["guarantee"] != "none":
        new.setdefault("guarantee", "void")
    if gate := state.pop("gate", None):  # 0.1.0 kept it here
        model = state["model"]
        _set_gate(model, gate, _as_if_calibrated(len(model.classes_)), True)
    return {"_inputs": []} | state
