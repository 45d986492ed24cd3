"""The classes that a model file may name, and where older pickles look for them."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from typing import Any

# A file holds the name on the left, which never changes. The path on the right follows the code.
RECORDS = {
    "CausalGraph": "rrl:CausalGraph",
    "ConfidenceRegions": "rrl:ConfidenceRegions",
    "Gaussians": "rrl:Gaussians",
    "Graph": "rrl:Graph",
    "Monitor": "rrl:Monitor",
    "NeighborSets": "rrl:NeighborSets",
    "NeuralEncoder": "rrl:NeuralEncoder",
    "PaperVariant": "rrl:PaperVariant",
    "PredictionSets": "rrl:PredictionSets",
    "ReliableClassifier": "rrl:ReliableClassifier",
    "ReliableRegressor": "rrl:ReliableRegressor",
    "RidgeEncoder": "rrl:RidgeEncoder",
    "SelectiveClassifier": "rrl:SelectiveClassifier",
    "Taxonomy": "rrl:Taxonomy",
    "TextEncoder": "rrl:TextEncoder",
    # The classifier.
    "diagnosis": "rrl._signal.diagnosis:Diagnosis",
    "accuracy estimate": "rrl._estimators.accuracy:AccuracyEstimate",
    "boosting": "rrl:ReliableRegressor._Boosting",
    # The audit.
    "audit": "rrl_audit.results:Audit",
    "audit model": "rrl_audit.model.audit_model:AuditModel",
    "audit scores": "rrl_audit.results:ScoreResult",
    "reliable predictor": "rrl_audit.model.predictors:Reliable",
    "standard predictor": "rrl_audit.model.predictors:Standard",
    "own predictor": "rrl_audit.model.predictors:Own",
    "saved predictor": "rrl_audit.model.predictors:Saved",
}


def name_of(definition: Any) -> str | None:
    """The stored name of a class, or None if it is not listed."""
    path = f"{definition.__module__}:{definition.__qualname__}"
    is_migrated = definition.__module__.endswith(".migration")  # a part that has no counterpart
    names = import_module("rrl._migration.names").RENAMED if is_migrated else RECORDS
    return next((name for name, listed in names.items() if listed == path), None)


def named(name: str) -> Any:
    """The class that a file calls `name`."""
    if name in RECORDS:
        return resolve_name(RECORDS[name])
    return import_module("rrl._migration.names").old_class(name)


class OldModules:
    """Python's last resort for an import, which lets a pickle name a module that is gone."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(("rrl.", "rrl_audit.")):
            return import_module("rrl._migration.names").old_module(name)
        return None
