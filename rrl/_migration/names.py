"""The modules and classes that earlier releases' pickles and model files name."""

from collections import namedtuple
from functools import cache, partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

from rrl._store.records import RECORDS

# Stored names that only earlier releases or their migrations write, with today's class for each.
RENAMED = {
    "batch check": "rrl:BatchCheck",
    "early audit": "rrl_audit.results:Audit",
    "early audit model": "rrl_audit.model.audit_model:AuditModel",
    "early classifier": "rrl:ReliableClassifier",
    "fault": "rrl:Fault",
    "on indicators": "rrl_audit.migration:OnIndicators",
}

# Each module that a released pickle names, with the stored names of its classes. A stored name that
# `RECORDS` no longer lists is read into a bag of fields, for a migration to unpack.
OLD_MODULES = {
    # Release 0.1.2.
    "rrl._estimators.early": {"ReliableClassifier": "early classifier"},
    "rrl._signal.batch": {"BatchCheck": "batch check", "Fault": "fault"},
    "rrl._store.frozen.fusion": {"Fusion": "early fusion"},
    "rrl._store.frozen.head": {"Head": "early head"},
    "rrl._store.frozen.mixture": {
        "Mixture": "early mixture",
        "Shrinkage": "early shrinkage",
        "_Shapes": "early shapes",
    },
    "rrl_audit.model.calibration": {"Precomputed": "precomputed"},
    "rrl_audit.early": {"EarlyModel": "early audit model"},
    # Release 0.1.1.
    "rrl._audit.model.calibration": {
        "Calibration": "audit calibration",
        "Echo": "audit echo",
        "Promise": "audit promise",
        "Reference": "audit reference",
    },
    "rrl._audit.model.final": {"Model": "audit model", "Schema": "audit schema"},
    "rrl._audit.model.groups": {"Grouping": "audit grouping"},
    "rrl._audit.model.inputs": {"Inputs": "audit inputs"},
    "rrl._audit.model.learners": {
        "Other": "audit other learner",
        "Ours": "audit learner",
        "Saved": "audit saved probabilities",
    },
    "rrl._audit.reading.cells": {"fold": "early spelling"},
    "rrl._audit.reading.columns": {"Column": "column"},
    "rrl._audit.reading.features": {"Features": "features"},
    "rrl._audit.report.output": {"Audit": "audit", "Scores": "audit scores"},
    "rrl._classifier.accuracy": {"AccuracyEstimate": "accuracy estimate"},
    "rrl._classifier.conditions": {"Condition": "condition"},
    "rrl._classifier.diagnosis": {"Diagnosis": "diagnosis"},
    "rrl._classifier.fitted": {"Fitted": "fitted classifier"},
    "rrl._classifier.linear": {"Linear": "linear"},
    "rrl._classifier.model": {
        "Lesson": "lesson",
        "Mechanisms": "mechanisms",
        "Model": "classifier model",
    },
    "rrl._classifier.pooling": {"Pool": "pool", "Usual": "usual"},
    "rrl._classifier.screens": {"Group": "column group", "Screen": "screen", "Signs": "signs"},
    "rrl._classifier.signal": {"Signal": "signal"},
    "rrl._classifier.spectrum": {"Spectrum": "spectrum"},
    "rrl._classifier.units": {"Units": "units"},
    "rrl._neural.network": {"VarianceHead": "neural variance"},
    "rrl._structure.edges": {"EdgeTrust": "edge trust"},
    "rrl._structure.head": {"Fusion": "fusion", "Head": "graph head"},
    "rrl._structure.model": {"GraphModel": "graph model", "Seen": "graph labels"},
    "rrl._structure.rows": {"RowTrust": "row trust"},
    "rrl._structure.views": {"Lens": "lens"},
    "rrl._v1.audit": {
        "Audit": "early audit",
        "Imputer": "early imputer",
        "Model": "early audit model",
    },
    "rrl._v1.classifier": {"ReliableClassifier": "early classifier"},
    "rrl._v1.features": {"Features": "early features"},
    "rrl._v1.fusion": {"Fusion": "early fusion"},
    "rrl._v1.head": {"Head": "early head"},
    "rrl._v1.mixture": {
        "Mixture": "early mixture",
        "Shrinkage": "early shrinkage",
        "_Shapes": "early shapes",
    },
    # Release 0.1.0.
    "rrl._audit.cells": {"fold": "early spelling"},
    "rrl._audit.features": {
        "Column": "column",
        "Features": "early features",
        "Imputer": "early imputer",
    },
    "rrl._audit.report": {"Audit": "early audit"},
    "rrl._audit.study": {"Model": "early audit model"},
    "rrl._classifier": {"ReliableClassifier": "early classifier"},
    "rrl._conformal": {
        "ConfidenceRegions": "ConfidenceRegions",
        "PredictionSets": "PredictionSets",
    },
    "rrl._covariance": {"Shrinkage": "early shrinkage"},
    "rrl._graph": {"Graph": "Graph"},
    "rrl._head": {"Head": "early head"},
    "rrl._mixture": {"Mixture": "early mixture", "_Shapes": "early shapes"},
    "rrl._network": {"VarianceHead": "neural variance"},
    "rrl._ridge": {"RidgeEncoder": "RidgeEncoder"},
    "rrl._selective": {"SelectiveClassifier": "SelectiveClassifier"},
    "rrl._trust": {"Fusion": "early fusion"},
}

# A pickle holds the fields of a NamedTuple by position.
OLD_TUPLES = {
    "accuracy estimate": "accuracy low high",
    "audit promise": "risk per_class independent seed",
    "audit reference": "X y proba novelty faulty shares",
    "audit schema": "features label id names groupings",
    "column group": "columns alone given_rest",
    "diagnosis": "cells groups condition cause reason",
    "early shrinkage": "mask trust weight",
    "lesson": "condition pool log_prior outline",
    "linear": "coef intercept",
    "mechanisms": "conditions directions",
    "pool": "theta tilt powers gain distance n_rows",
    "screen": "overall cell_variances groups",
    "signs": "noise cells noisy_groups odd_groups",
    "spectrum": "center axes variances rest",
    "units": "heavy medians knees center scale",
    "usual": "median tail extreme",
}


@cache
def old_class(name: str) -> Any:
    """Today's class for a stored name, or a bag for its fields if the class is gone."""
    if path := (RECORDS | RENAMED).get(name):
        return resolve_name(path)
    if name in OLD_TUPLES:
        return namedtuple("Fields", OLD_TUPLES[name])  # type: ignore[misc]
    if any(name in classes.values() for classes in OLD_MODULES.values()):
        return SimpleNamespace
    raise ValueError(f"it holds a {name!r:.80}, which rrl does not know")


def old_module(name: str) -> ModuleSpec | None:
    """How to import a module that is gone, or a package that held one."""
    if any(f"{module}.".startswith(f"{name}.") for module in OLD_MODULES):
        return ModuleSpec(name, _Loader(), is_package=True)
    return None


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        classes = OLD_MODULES.get(module.__name__, {})
        vars(module)["__getattr__"] = partial(_class_titled, classes)


def _class_titled(classes: dict[str, str], title: str) -> Any:
    if title not in classes:
        raise AttributeError(title)
    return old_class(classes[title])
