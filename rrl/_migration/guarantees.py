"""Old sets, regions and gates. They lose the rows with which they probed their model."""

from typing import Any

import numpy as np
from scipy import special

from rrl._estimators.foreign import scored
from rrl._guarantees.changes import parts_of
from rrl._guarantees.scores import SLACK
from rrl._guarantees.wrapped import encoding
from rrl._store.state import State

_MIGRATED = {"ReliableClassifier", "ReliableRegressor", "AuditModel"}  # their answers have moved
_GONE = ("_snapshot", "_graph", "_finger", "_cut", "_answer_cut", "certified_")


def migrate(old: State, version: int) -> State:
    """Thresholds carry over. A gate stays certified only if its model answers as it did."""
    state = {key: old[key] for key in old if not key.startswith(_GONE)}
    if "_had_graph" not in old:  # never calibrated
        return state
    model = old.get("model", old.get("encoder"))
    if "threshold_" in old:
        # Before 0.1.2, thresholds had no slack, and at first they were no log-odds.
        threshold = old["threshold_"]
        odds = special.logit(np.clip(threshold, 0, np.nextafter(1, 0)))
        cuts = old.get("_cut", np.where(np.isinf(threshold), threshold, odds))
        shape = np.size(old.get("groups_", 0)), -1  # one row, if there were no groups
        slack = SLACK * (version == 0)
        state["_cuts"] = np.reshape(cuts, shape) - slack
        if "risk" in old:  # a gate
            state["_answer_cuts"] = np.reshape(old.get("_answer_cut", cuts), shape) - slack
            state["_certified"] = old.get("_certified", old.get("certified_")) and not moved(model)
            state.setdefault("answer_threshold_", threshold)
    return state | {"_graph": old.get("_graph.checksum"), "_was_changed": had_changed(old, model)}


def moved(model: Any) -> bool:
    """Whether the model holds one of ours that answers otherwise since its own migration."""
    return any(type(part).__name__ in _MIGRATED for _, part in parts_of(model))


def had_changed(old: State, model: Any) -> bool:
    """Whether the model had changed before 0.1.2 stored it, by the rows that were kept."""
    for number in range(0 if moved(model) else old.get("_snapshot.probes", 0)):
        probe = f"_snapshot.probes.{number}."
        try:
            now = np.c_[_ask(model, old[probe + "rows"], "encoder" in old)]
            then = np.c_[old[probe + "answers"]][:, : now.shape[1]]
            np.testing.assert_allclose(now, then, 0, old[probe + "tolerance"])
        except Exception:  # it took these rows once
            return True
    return False


def _ask(model: Any, X: Any, is_encoder: bool) -> Any:
    """The first columns of what 0.1.2 kept of a model's answers."""
    if is_encoder:
        z = encoding(model, X, None)
        return np.log1p(z.squared_mahalanobis(0 * z.mean))
    return scored(model, X) if hasattr(model, "classes_") else model.predict(X)
