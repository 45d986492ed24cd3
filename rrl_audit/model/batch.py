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
from rrl_audit.arrays import Array, Record
from rrl_audit.model import decisions
from rrl_audit.model.audit_model import MOST_ROWS, AuditModel
from rrl_audit.model.schema import Rows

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
) -> tuple[pd.DataFrame, Any, Record]:
    """`frame` with the answers and the monitor's decisions, its day, and what that day showed.

    A graph gave the `linked` answers. `options` are those of `Monitor.score`.
    """
    task = model.task
    usual = model.usual
    checked = model.checked(rows)
    if checked is not None:
        monitor.unchecked = [*monitor.unchecked, *model.schema.unchecked(checked)]
    replies = [] if linked is None else [linked]  # the first is for the rows as they came

    def ask(cells: Any) -> Any:
        """The monitor asks about the rows as they came, and then maybe about them repaired."""
        is_changed = cells is not None and not cells.equals(checked)
        replies.append(model.answers(rows.with_features(cells) if is_changed else rows))
        return task.for_monitor(replies[-1])

    # Answers from a graph or from saved columns are fixed, so the monitor gets them and cannot ask.
    answers: Any = linked
    if linked is None:
        answers = ask if model.can_repair else ask(checked)
    day = monitor.score(checked, answers=answers, own=model.ours, **options)
    findings = model.examine(rows)
    rank = np.searchsorted(usual.novelty, findings.novelty) if model.ours else np.nan
    frame = frame.assign(
        novelty_p=1 - rank / (len(usual.novelty) + 1), diagnosis=findings.diagnosis
    )
    frame = decisions.with_decisions(frame, replies[0], day, model.rule)

    assessment: Any = day.assessment
    observed = {
        "faults": _by_column(day.faults, model),
        "doubts": _by_column(assessment.doubts, model),
        "new_levels": [level._asdict() for level in assessment.new_levels],
        "shift_found": assessment.moved if assessment.judged else None,
        "n_empty": assessment.n_empty,
        "findings": findings.risen(usual.counts, len(usual.novelty)),
    }
    if not task.is_number:
        mix = class_mix(replies[0], usual.class_mix.clip(min=1e-9))
        table = {"name": task.names, "share": mix, "usual_share": usual.class_mix}
        observed["class_mix"] = pd.DataFrame(table).to_dict("records")
        observed["majority"] = decisions.majority(frame, task, usual.class_mix.argmax())
    return frame, day, observed


def judge(
    model: AuditModel, rows: Rows, frame: pd.DataFrame, linked: Array | None = None
) -> tuple[pd.DataFrame, Record]:
    """`frame` with the decisions of a watch's first day, and the batch's summary."""
    task = model.task
    monitor = deepcopy(model.rule.monitor)
    frame, day, observed = score_day(model, monitor, rows, frame, linked)
    is_labeled = frame.given != ""
    monitor.reveal(day.ids[is_labeled], frame.truth[is_labeled].to_numpy())
    assessment = day.assessment
    is_empty = rows.features.isna().all(axis=1) & (assessment.n_empty > 0)  # an outage's rows
    unseen = frame.given[is_labeled & ~task.has_truth(frame.truth)].value_counts()
    estimate = day.accuracy and dict(zip(("value", "low", "high"), day.accuracy, strict=True))
    batch = {
        **decisions.summary(frame, task),
        **decisions.breakdowns(frame, task),
        **observed,
        **verdict(monitor, -1),
        "repaired": False,
        "n_changed": 0,
        "n_labeled": is_labeled.sum(),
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
    if assessment.moved and not (task.is_number or day.faults) and (profile := monitor.profile_):
        cells = profile.columns.read(rows.features[:: 1 + len(rows) // MOST_ROWS])
        batch["class_mix_only"] = profile.explained_by_classes(cells) > 1 - MOST_LEFT
    batch |= _guarantee(batch, model)
    return frame.assign(guarantee=batch["guarantee"]), batch


def verdict(monitor: rrl.Monitor, batch: int) -> Record:
    """A day's status and its causes, with all that its labels have shown."""
    status, causes = monitor.verdict(batch)
    records = [cause._asdict() | {"status": cause.status, "note": cause.note} for cause in causes]
    return {"status": status, "causes": records}


def _guarantee(batch: Record, model: AuditModel) -> Record:
    """Harm or a clear shift voids the audit's guarantee, and a slight one makes it an estimate."""
    harms = {cause["kind"] for cause in batch["causes"] if cause["status"] in ("worse", "broken")}
    if model.task.per_class and decisions.over_risk(batch["classes"], model.task.risk):
        harms.add("error")  # the monitor answers only for all classes together
    if (batch["status"] == "ok" and not harms) or model.guarantee == "none":
        return {"guarantee": model.guarantee, "void_because": []}
    causes = [_VOID_BECAUSE.get(kind, kind) for kind in sorted(harms)]
    has_typos = any(item["name"] == "typos" for item in batch["findings"])  # which the gate covers
    if batch["shift_size"] > SLIGHT_SHIFT and not has_typos:
        causes.insert(0, "shift")
    if batch["faults"] and batch["n_empty"] > 1:
        causes.append("outage")
    return {"guarantee": "void" if causes else "estimate", "void_because": causes}


def _by_column(faults: Sequence[Fault], model: AuditModel) -> list[Record]:
    """One record for each of the user's columns, and none for the coordinates of an embedding."""
    of_column = {model.schema.owners[fault.column]: fault for fault in faults}
    return [
        {
            "column": column,
            "kind": fault.kind,
            "share": fault.share,
            "note": fault.note.replace(fault.column, column),
        }
        for column, fault in of_column.items()
    ]
