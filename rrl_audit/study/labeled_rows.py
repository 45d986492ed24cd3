"""The labelled rows under the final rule, each with the answer of the fold that held it out."""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd

from rrl.metrics import risk_coverage_curve
from rrl_audit.arrays import Array, Record
from rrl_audit.model import decisions
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.findings import Findings, examine
from rrl_audit.model.rule import COVERAGE, bands
from rrl_audit.model.task import Task
from rrl_audit.study.cross_validation import Contender
from rrl_audit.study.problem import Problem


def judge_labeled(
    problem: Problem, model: AuditModel, audited: Contender
) -> tuple[pd.DataFrame, Record]:
    """The rows with their decisions, and their part of the results."""
    task = problem.task
    answers = model.with_intervals(audited.answers)
    frame = problem.frame[problem.labeled].assign(
        observation=problem.folds.observation, guarantee="estimate"
    )
    rule = deepcopy(model.rule)
    parts = []
    findings = []
    for predictor, test in audited.fits:
        if rule.sets:  # The other folds calibrate them, so that their coverage is a fair test.
            train = problem.folds.training(test)
            rule.sets.calibrate(answers[train], problem.y[train])
        seen = examine(predictor, problem.features[test], problem.schema.owners)
        part = frame[test].assign(diagnosis=seen.diagnosis, novelty_p=seen.novelty)
        day = rule.first_day(answers[test])
        parts.append(decisions.with_decisions(part, answers[test], day, rule))
        findings.append(seen)
    rows = pd.concat(parts).sort_index()
    rows["novelty_p"] = rows.novelty_p.rank(method="max", ascending=False, pct=True)

    target = 1 - task.risk if task.is_number else COVERAGE
    results: Record = {
        "held_out": decisions.summary(rows, task) | {"target_coverage": target},
        **decisions.breakdowns(rows, task),
        "batches": decisions.breakdown(rows, task, rows.batch) if problem.by else [],
        "majority": decisions.majority(rows, task, rows.truth.mode()[0]),
        "findings": Findings.joined(findings).records(),
    }
    if task.is_number:
        return rows, results | _of_numbers(rows, task)
    rows["suspect_label"] = suspects(answers, problem.y) & ~(rows.novelty_p <= decisions.NOVEL)
    results["n_suspect_labels"] = rows.suspect_label.sum()
    if task.kind == "catch":
        return rows, results | _of_a_catch(answers, problem.y, task)

    # Copies count in the figures, but not in the test.
    once = decisions.by_class(rows[problem.folds.once], task)
    if over := {part["name"] for part in decisions.over_risk(once, task.risk)}:
        classes = [part for part in results["classes"] if part["name"] in over]
        problem.remarks.add("over_risk", classes=classes, per_class=task.per_class)
    return rows, results | _of_classes(rows, task)


def suspects(proba: Array, y: Array) -> Array:
    """Rows that look four times as much like another class, and more than its own rows do.

    A rare class is improbable everywhere, so the odds against a row's label must also be four times
    those that the sizes of the two classes give.
    """
    own = proba[np.arange(len(y)), y]
    best = proba.argmax(axis=1)
    sizes = np.bincount(y, minlength=proba.shape[1])
    usual = np.bincount(y, own, len(sizes)) / sizes.clip(1)
    odds = decisions.CLEAR_ODDS * (sizes[best] / sizes[y]).clip(1)
    return proba.max(axis=1) > np.maximum(usual[best], odds * own)


def _of_classes(rows: pd.DataFrame, task: Task) -> Record:
    """The most rows that are within the risk, if they are enough to hold one error."""
    confidence = rows.confidence
    shares, errors = risk_coverage_curve(rows.prediction == rows.truth, confidence)
    share = shares[errors <= task.risk].max(initial=0)
    supported = {"share": share, "threshold": confidence.quantile(1 - share, "higher")}
    return {"supported": supported if share * len(rows) * task.risk >= 1 else None}


def _of_a_catch(answers: Array, y: Array, task: Task) -> Record:
    """What the thresholds do at each twentieth of recall, and at the recall that is asked."""
    at_recall = partial(decisions.at_recall, y == task.caught, answers[:, task.caught])
    aim = at_recall(1 - task.risk)
    steps = map(at_recall, np.arange(1, 21) / 20)
    return {
        "thresholds": list({step["threshold"]: step for step in steps}.values()),
        "supported": {"share": aim["flagged_share"], "threshold": aim["threshold"]},
    }


def _of_numbers(rows: pd.DataFrame, task: Task) -> Record:
    """A breakdown by the size of the prediction."""
    band = bands(rows.prediction.to_numpy())
    ends = rows.prediction.groupby(band).agg(low="min", high="max", prediction="mean")
    parts = pd.DataFrame(decisions.breakdown(rows, task, band.astype(str)))
    return {"by_prediction": parts.join(ends).to_dict("records"), "supported": None}
