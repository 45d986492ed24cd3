"""Each method's held-out scores, and whether it differs from the audited one."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

from rrl.metrics import expected_calibration_error
from rrl_audit.arrays import Array, Record
from rrl_audit.model.decisions import at_recall
from rrl_audit.model.findings import FALSE_ALARM_RATE
from rrl_audit.model.task import Task


def scores(task: Task, answers: Array, y: Array) -> Record:
    """How good some answers are."""
    if task.is_number:
        errors = losses(task, answers, y)
        squared = np.mean(errors**2)
        return {"mae": errors.mean(), "rmse": squared**0.5, "r2": 1 - squared / y.var()}
    right, confidence, *ranked = outcomes(task, answers, y)
    can_rank = ranked and 0 < ranked[0].mean() < 1  # some rows are sought, and some are not
    figures = {
        "accuracy": right.mean(),
        "auroc": metrics.roc_auc_score(*ranked) if can_rank else None,
        "average_precision": metrics.average_precision_score(*ranked) if can_rank else None,
        "ece": expected_calibration_error(right, confidence),
    }
    if can_rank and task.kind == "catch":
        figures["flagged_share"] = at_recall(ranked[0], ranked[1], 1 - task.risk)["flagged_share"]
    return figures


def losses(task: Task, answers: Array, y: Array) -> Array:
    """Each row's absolute error, or its log loss."""
    if task.is_number:
        return abs(answers[:, 0] - y)
    return -np.log(answers[np.arange(len(y)), y].clip(1e-3))


def outcomes(task: Task, answers: Array, y: Array) -> Any:
    """For each row: whether its answer is right, and its confidence.

    If a class is *sought*, being the one to catch or the rarer of two, two more arrays follow:
    whether the row is of that class, and its probability of being so.
    """
    sought: Any = task.caught
    if sought is None and len(task.names) == 2:
        sought = np.bincount(y, minlength=2).argmin()
    ranked = () if sought is None else (y == sought, answers[:, sought])
    return answers.argmax(axis=1) == y, answers.max(axis=1), *ranked


def compare(task: Task, answers: dict[str, Array], y: Array, once: Array) -> list[Record]:
    """The scores of each method and of a constant answer, with paired tests against the first.

    Only the rows `once` count in a test, as copies add no evidence.
    """
    name = "the median" if task.is_number else "majority class"
    constant = (
        np.median(y) if task.is_number else np.bincount(y, minlength=len(task.names)) / len(y)
    )
    answers = answers | {name: np.tile(constant, (len(y), 1))}
    first, *others = (_costs(task, each[once], y[once]) for each in answers.values())
    p_values = [None, *(_p_value(task, costs - first) for costs in others)]
    return [
        {"method": method, **scores(task, answers[method], y), "p_value": p_value}
        for method, p_value in zip(answers, p_values, strict=True)
    ]


def is_too_good(task: Task, compared: list[Record]) -> bool:
    """Whether the first method clearly makes under half the errors of every other."""
    table = pd.DataFrame(compared)
    score = "auroc" if task.kind == "catch" else "accuracy"
    errors = table.mae if task.is_number else 1 - table[score]
    return errors[0] < errors[1:].min() / 2 and table.p_value.max() <= FALSE_ALARM_RATE


def _costs(task: Task, answers: Array, y: Array) -> Array:
    """Each row's error. For a row to catch, it is how many rows would be flagged first."""
    if task.is_number:
        return losses(task, answers, y)
    if task.kind == "catch":
        return stats.rankdata(-answers[:, task.caught])[y == task.caught]
    return (answers.argmax(axis=1) != y).astype(int)


def _p_value(task: Task, differences: Array) -> float:
    """The sign test for errors that are 0 or 1, and the paired t-test for others."""
    n_unequal = np.count_nonzero(differences)
    if n_unequal < 2:
        return 1.0
    if task.kind == "classes":
        return stats.binomtest(np.sum(differences > 0), n_unequal).pvalue
    return stats.ttest_1samp(differences, 0).pvalue
