"""From what an earlier release stored to today's state. It is imported only to open such an object.

Version 0 is the ``__dict__`` of releases 0.1.0 and 0.1.1, whose private objects arrive as bags of
their fields. Version 1 is the flat state of release 0.1.2.
"""

from importlib import import_module

from rrl._store.state import State

# The module that has ``migrate(state, version)`` for each class. Other states have not changed.
MODULES = {
    "ConfidenceRegions": "rrl._migration.guarantees",
    "NeuralEncoder": "rrl._migration.neural",
    "PaperVariant": "rrl._migration.paper",
    "PredictionSets": "rrl._migration.guarantees",
    "ReliableClassifier": "rrl._migration.classifier",
    "SelectiveClassifier": "rrl._migration.guarantees",
    "Monitor": "rrl._migration.monitor",
    "ReliableRegressor": "rrl._migration.regressor",
    "TextEncoder": "rrl._migration.text",
    "Audit": "rrl_audit.migration",
    "AuditModel": "rrl_audit.migration",
    "ScoreResult": "rrl_audit.migration",
}


def migrate(kind: type, state: State, version: int) -> State:
    """Today's state for an object of the class `kind`, or of a user's subclass."""
    for base in kind.__mro__:
        if base.__name__ in MODULES:
            return import_module(MODULES[base.__name__]).migrate(state, version)
    return state


def flat(key: str, nested: object) -> State:
    """The keys of a record that is written as a dict, and of a list of records.

    >>> flat("_model", {"bias": 0.5, "groups": [{"size": 3}]})
    {'_model.bias': 0.5, '_model.groups': 1, '_model.groups.0.size': 3}
    """
    if isinstance(nested, list):
        return {key: len(nested)} | flat(key, dict(enumerate(nested)))
    if not isinstance(nested, dict):
        return {key: nested}
    state: State = {}
    for field, value in nested.items():
        state |= flat(f"{key}.{field}", value)
    return state
