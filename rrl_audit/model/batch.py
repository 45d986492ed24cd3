"""A batch under a monitor, which alone decides its rows and gives its status.

``rrl watch`` keeps its monitor from day to day. ``rrl score`` and the audit use a fresh copy.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

import rrl
from rrl._batch import Fault
from rrl._batch.assessment import MOVED
from rrl._batch.column import MOST_LEFT
from rrl._estimators.accuracy import class_mix
from rrl_audit.arrays import Array
from rrl_audit.model import decisions, findings
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.schema import Rows

CHUNK_CELLS = 500_000  # that a model answers at once
SLIGHT_SHIFT = 0.25  # in standard deviations; large batches of a healthy feed differ by less
_VOID_BECAUSE = {
    "estimate": "estimated_error",
    "error": "measured_error",
    "new_class": "unseen_class",
}


def score_day(
    model: AuditModel,
    monitor: rrl.Monitor,
    rows: Rows,
    frame: pd.DataFrame,
    linked: Array | None = None,
    **options: Any,
) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """`frame` with the answers and the monitor's decisions, its day, and what that day showed.

    A graph gave the `linked` answers. `options` are those of `Monitor.score`.
    """
    task = model.task
    checked = model.checked(rows)
    asked = [] if linked is None else [linked]

    def ask(cells: Any) -> Any:
        """The monitor asks about the rows as they came, and then maybe about them repaired."""
        is_changed = cells is not None and not cells.equals(checked)
        asked.append(_answer(model, rows.with_features(cells) if is_changed else rows))
        return task.for_monitor(asked[-1])

    given = linked if asked else ask if model.can_repair else ask(checked)
    day = monitor.score(checked, answers=given, own=model.ours, **options)
    answers = asked[0]
    # Every k-th row makes a chunk, so that the first one's findings stand for them all.
    chunks = [slice(start, None, _n_chunks(rows)) for start in range(_n_chunks(rows))]
    parts, shares = zip(*(model.decide(rows[c], frame[c], answers[c]) for c in chunks), strict=True)
    frame = pd.concat(parts).sort_index()
    if day.interval is not None:
        frame[["low", "high"]] = day.interval
    else:
        frame["accepted"] = day.accept
        if not day.certified:  # or else it is the audit's, which may differ by class
            frame["threshold"] = day.threshold
        if task.kind == "classes":
            frame["confidence"] = day.confidence

    assessment: Any = day.assessment
    usual = model.usual
    seen = {
        "faults": _named(day.faults, model),
        "doubts": _named(assessment.doubts, model),
        "cleared": _named([f for f in assessment.faults if f not in day.faults], model),
        "new_levels": [level._asdict() for level in assessment.new_levels],
        "shift_found": assessment.moved if assessment.judged else None,
        "n_empty": assessment.n_empty,
        "findings": findings.risen(shares[0], len(parts[0]), usual.shares, usual.n_rows),
        "majority": None,
        "class_mix": [],
    }
    if not task.is_number:
        mix = class_mix(answers, usual.class_mix.clip(min=1e-9))
        table = {"name": task.names, "share": mix, "usual_share": usual.class_mix}
        seen["class_mix"] = pd.DataFrame(table).to_dict("records")
        seen["majority"] = decisions.majority(frame, task, usual.class_mix.argmax())
    return frame, day, seen


def judge(
    model: AuditModel, rows: Rows, frame: pd.DataFrame, linked: Array | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """`frame` with the decisions of a watch's first day, and the batch's summary."""
    task = model.task
    monitor = deepcopy(model.monitor)
    frame, day, seen = score_day(model, monitor, rows, frame, linked)
    labeled = frame["given"] != ""
    monitor.reveal(day.ids[labeled], frame["truth"][labeled].to_numpy())
    assessment = day.assessment
    unseen = frame["given"][labeled & ~task.has_truth(frame["truth"])].value_counts()
    estimate = day.accuracy and dict(zip(("value", "low", "high"), day.accuracy, strict=True))
    is_empty = rows.features.isna().all(axis=1) & (assessment.n_empty > 0)
    batch = {
        **decisions.summary(frame, task),
        **decisions.breakdowns(frame, task),
        **seen,
        **verdict(monitor, -1),
        "repaired": False,
        "n_changed": 0,
        "n_labeled": labeled.sum(),
        "n_learned_from": np.sum(model.learned_from(rows) & ~is_empty),
        "unseen_classes": [{"name": name, "n_rows": size} for name, size in unseen.items()],
        "estimated_accuracy": estimate if linked is None else None,
        "shift_size": assessment.size,
        "p_value": assessment.p_value,
        "false_alarm_rate": MOVED,
        "n_tested": assessment.n_tested,
        "most_shifted": list(dict.fromkeys(map(model.schema.owners.get, assessment.most_moved))),
        "class_mix_only": False,
    }
    if (profile := monitor.profile_) and assessment.moved and seen["class_mix"] and not day.faults:
        cells = profile.columns.read(rows[:: _n_chunks(rows)].features)
        batch["class_mix_only"] = profile.explained_by_classes(cells) > 1 - MOST_LEFT
    batch |= _guarantee(batch, model.calibration.guarantee)
    return frame.assign(guarantee=batch["guarantee"]), batch


def verdict(monitor: rrl.Monitor, batch: int) -> dict[str, Any]:
    """A day's status and its causes, with all that its labels have shown."""
    status, causes = monitor.verdict(batch)
    records = [cause._asdict() | {"status": cause.status, "note": cause.note} for cause in causes]
    return {"status": status, "causes": records}


def _answer(model: AuditModel, rows: Rows) -> Array:
    chunks = np.array_split(np.arange(len(rows)), _n_chunks(rows))
    return np.concatenate([model.answers(rows[chunk]) for chunk in chunks])


def _n_chunks(rows: Rows) -> int:
    return 1 + rows.features.size // CHUNK_CELLS


def _guarantee(batch: dict[str, Any], audited: str) -> dict[str, Any]:
    """Harm or a clear shift voids the audit's guarantee, and a slight one makes it an estimate."""
    if batch["status"] == "ok" or audited == "none":
        return {"guarantee": audited, "void_because": []}
    harms = [cause["kind"] for cause in batch["causes"] if cause["status"] in ("worse", "broken")]
    causes = [_VOID_BECAUSE.get(kind, kind) for kind in harms]
    has_typos = any(item["name"] == "typos" for item in batch["findings"])  # which the gate covers
    if batch["shift_size"] > SLIGHT_SHIFT and not has_typos:
        causes.insert(0, "shift")
    if batch["faults"] and batch["n_empty"] > 1:
        causes.append("outage")
    return {"guarantee": "void" if causes else "estimate", "void_because": causes}


def _named(faults: Sequence[Fault], model: AuditModel) -> list[dict[str, Any]]:
    """One record for each of the user's columns, and none for the coordinates of an embedding."""
    records: dict[str, dict[str, Any]] = {}
    for fault in faults:
        column = model.schema.owners[fault.column]
        note = fault.note.replace(fault.column, column)
        record = {"column": column, "kind": fault.kind, "share": fault.share, "note": note}
        records.setdefault(column, record)
    return list(records.values())
