"""The labelled rows under the final rule, each with the answer of the fold that held it out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rrl.metrics import risk_coverage_curve
from rrl_audit.arrays import Array
from rrl_audit.model import decisions
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.findings import Findings, examine
from rrl_audit.model.rule import COVERAGE, Evidence, bands, calibrate_sets
from rrl_audit.model.task import Task
from rrl_audit.study.cross_validation import Contender
from rrl_audit.study.problem import Problem


def judge_labeled(
    problem: Problem, model: AuditModel, audited: Contender
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows with their decisions, and their part of the results."""
    task = problem.task
    folds = problem.folds
    evidence = Evidence(model.with_intervals(audited.answers), problem.y)
    frame = problem.frame[problem.labeled]
    frame = frame.assign(observation=folds.observation, guarantee="estimate")
    parts = []
    findings = []
    for predictor, test in audited.fits:
        rule = model.rule
        if rule.sets:  # which the other folds calibrate
            rule = replace(rule, sets=calibrate_sets(task, evidence.of(folds.training(test))))
        seen = examine(predictor, problem.features[test], problem.schema.owners)
        rows = frame[test].assign(diagnosis=seen.diagnosis, novelty_p=seen.novelty)
        answers = evidence.answers[test]
        parts.append(decisions.with_decisions(rows, answers, rule.first_day(answers), rule))
        findings.append(seen)
    rows = pd.concat(parts).sort_index()
    rows["novelty_p"] = rows["novelty_p"].rank(method="max", ascending=False, pct=True)

    target = 1 - task.risk if task.is_number else COVERAGE
    results = {
        "held_out": decisions.summary(rows, task) | {"target_coverage": target},
        **decisions.breakdowns(rows, task),
        "batches": decisions.breakdown(rows, task, rows["batch"]) if problem.by else [],
        "majority": decisions.majority(rows, task, rows["truth"].mode()[0]),
        "findings": Findings.joined(findings).records(),
    }
    if task.is_number:
        return rows, results | _of_numbers(rows, task)
    is_novel = rows["novelty_p"] <= decisions.NOVEL
    rows["suspect_label"] = suspects(audited.answers, problem.y) & ~is_novel
    results["n_suspect_labels"] = rows["suspect_label"].sum()
    if task.kind == "catch":
        return rows, results | _of_a_catch(rows, task)

    # Copies count in the figures, but not in the test.
    once = decisions.by_class(rows[folds.once], task)
    if over := {part["name"] for part in decisions.over_risk(once, task.risk)}:
        classes = [part for part in decisions.by_class(rows, task) if part["name"] in over]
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


def _of_classes(rows: pd.DataFrame, task: Task) -> dict[str, Any]:
    """The most rows that are within the risk, if they are enough to hold one error."""
    confidence = rows["confidence"]
    shares, errors = risk_coverage_curve(rows["prediction"] == rows["truth"], confidence)
    share = shares[errors <= task.risk].max(initial=0)
    supported = {"share": share, "threshold": confidence.quantile(1 - share, "higher")}
    return {"supported": supported if share * len(rows) * task.risk >= 1 else None}


def _of_a_catch(rows: pd.DataFrame, task: Task) -> dict[str, Any]:
    """What the thresholds do at each twentieth of recall, and at the recall that is asked."""
    is_sought = rows["truth"].to_numpy() == task.caught
    recalls = [1 - task.risk, *np.arange(1, 21) / 20]
    chance = rows[f"probability_{task.names[task.caught or 0]}"].to_numpy()
    aim, *steps = (decisions.at_recall(is_sought, chance, recall) for recall in recalls)
    return {
        "thresholds": list({step["threshold"]: step for step in steps}.values()),
        "supported": {"share": aim["flagged_share"], "threshold": aim["threshold"]},
    }


def _of_numbers(rows: pd.DataFrame, task: Task) -> dict[str, Any]:
    """A breakdown by the size of the prediction."""
    band = bands(rows["prediction"].to_numpy())
    ends = rows["prediction"].groupby(band).agg(low="min", high="max", prediction="mean")
    parts = pd.DataFrame(decisions.breakdown(rows, task, band.astype(str)))
    return {"by_prediction": parts.join(ends).to_dict("records"), "supported": None}
