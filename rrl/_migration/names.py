"""The modules and classes that earlier releases' pickles and model files name."""

from collections import namedtuple
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

import rrl
from rrl._store.records import named

# Stored names that only earlier releases or their migrations write, with today's class for each.
RENAMED = {
    "early audit": "rrl_audit.results:Audit",
    "early audit model": "rrl_audit.model.audit_model:AuditModel",
    "early classifier": "rrl:ReliableClassifier",
    "on indicators": "rrl_audit.migration:OnIndicators",
}

# The other stored names of earlier releases. Their classes are gone, and each is read into a bag of
# its fields, for a migration to unpack.
GONE = (
    "audit calibration",
    "audit echo",
    "audit grouping",
    "audit inputs",
    "audit learner",
    "audit other learner",
    "audit promise",
    "audit reference",
    "audit saved probabilities",
    "audit schema",
    "classifier model",
    "column",
    "column group",
    "condition",
    "early features",
    "early fusion",
    "early head",
    "early imputer",
    "early mixture",
    "early shapes",
    "early shrinkage",
    "early spelling",
    "edge trust",
    "features",
    "fitted classifier",
    "fusion",
    "graph head",
    "graph labels",
    "graph model",
    "lens",
    "lesson",
    "linear",
    "mechanisms",
    "neural variance",
    "pool",
    "row trust",
    "screen",
    "signal",
    "signs",
    "spectrum",
    "units",
    "usual",
)

# The modules and packages that are gone, but that a released pickle names.
OLD_MODULES = (
    # Release 0.1.2.
    "rrl._estimators.early",
    "rrl._signal.batch",
    "rrl._store.frozen",
    "rrl_audit.early",
    "rrl_audit.model.calibration",
    # Release 0.1.1.
    "rrl._audit",
    "rrl._classifier",
    "rrl._neural.network",
    "rrl._structure.edges",
    "rrl._structure.head",
    "rrl._structure.model",
    "rrl._structure.rows",
    "rrl._structure.views",
    "rrl._v1",
    # Release 0.1.0.
    "rrl._conformal",
    "rrl._covariance",
    "rrl._graph",
    "rrl._head",
    "rrl._mixture",
    "rrl._network",
    "rrl._ridge",
    "rrl._selective",
    "rrl._trust",
)

# The stored names of their classes that live on, but not as a public class of the same name.
MOVED = {
    "rrl._audit.model.final.Model": "audit model",
    "rrl._audit.report.Audit": "audit",
    "rrl._audit.report.output.Audit": "audit",
    "rrl._audit.report.output.Scores": "audit scores",
    "rrl._audit.study.Model": "audit model",
    "rrl._classifier.accuracy.AccuracyEstimate": "accuracy estimate",
    "rrl._classifier.diagnosis.Diagnosis": "diagnosis",
    "rrl._v1.audit.Audit": "audit",
    "rrl._v1.audit.Model": "audit model",
    "rrl_audit.early.EarlyModel": "audit model",
}

# The fields of their NamedTuples, which a pickle holds by position.
OLD_TUPLES = {
    "Group": "columns alone given_rest",
    "Lesson": "condition pool log_prior outline",
    "Linear": "coef intercept",
    "Mechanisms": "conditions directions",
    "Pool": "theta tilt powers gain distance n_rows",
    "Promise": "risk per_class independent seed",
    "Reference": "X y proba novelty faulty shares",
    "Schema": "features label id names groupings",
    "Screen": "overall cell_variances groups",
    "Shrinkage": "mask trust weight",
    "Signs": "noise cells noisy_groups odd_groups",
    "Spectrum": "center axes variances rest",
    "Units": "heavy medians knees center scale",
    "Usual": "median tail extreme",
}


def old_class(name: str) -> Any:
    """Today's class for a name in an old model file, or a bag for its fields."""
    if name in GONE:
        return SimpleNamespace
    if name not in RENAMED:
        raise ValueError(f"it holds a {name!r:.80}, which rrl does not know")
    return resolve_name(RENAMED[name])


def old_module(name: str) -> ModuleSpec | None:
    """How to import a module that is gone, or one of a package that is gone."""
    if any(f"{name}.".startswith(f"{old}.") for old in OLD_MODULES):
        return ModuleSpec(name, _Loader(), is_package=True)
    return None


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_pickled_class, module.__name__)


def _pickled_class(module: str, title: str) -> Any:
    """Today's class for one that an old pickle names, or a bag for its fields."""
    if title.startswith("__"):
        raise AttributeError(title)
    if name := MOVED.get(f"{module}.{title}"):
        return named(name)
    if title in OLD_TUPLES:
        return namedtuple(title, OLD_TUPLES[title])
    return getattr(rrl, title, SimpleNamespace)
