"""Each row's answer and decision, and summaries of many."""

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rrl_audit.arrays import Array, Record
from rrl_audit.model.findings import FALSE_ALARM_RATE, chance_of_rise
from rrl_audit.model.groups import in_order
from rrl_audit.model.rule import Rule
from rrl_audit.model.task import Task

NOVEL = 0.01  # a row is called novel if so few held-out rows are as unusual
CLEAR_ODDS = 4  # at which one class is clearly likelier than another


def with_decisions(frame: pd.DataFrame, answers: Array, day: Any, rule: Rule) -> pd.DataFrame:
    """`frame`, which has each row's `truth`, with the answers and what the monitor's `day` says.

    On a day with faults, a class's confidence is its probability given the repaired row.
    """
    if rule.sets is None:
        low, high = day.interval.T
        return frame.assign(prediction=answers[:, 0], low=low, high=high)
    rows = np.arange(len(frame))
    order = np.argsort(-answers, kind="stable")
    top, second = order[:, :2].T
    members = rule.sets.predict_sets(answers)
    members[rows, top] = True  # never empty, which only adds coverage
    names = rule.task.names
    quoted = np.array([json.dumps(name, ensure_ascii=False) for name in names], object)
    sets = (quoted[ranked[held[ranked]]] for ranked, held in zip(order, members, strict=True))
    threshold = rule.threshold if day.certified else day.threshold
    # The classes whose probabilities rows.csv gives: both of two, or else the one to catch.
    shown: Any = range(2) if len(names) == 2 else {rule.task.caught} - {None}
    return frame.assign(
        prediction=top,
        confidence=day.confidence if day.faults and day.flag is None else answers.max(axis=1),
        runner_up=second,
        second=answers[rows, second],
        score=day.confidence,  # which meets the threshold or not
        threshold=np.broadcast_to(threshold, len(names))[top],  # it may differ by class
        accepted=day.accept,
        prediction_set=[f"[{', '.join(each)}]" for each in sets],
        covered=members[rows, frame.truth] & (frame.truth >= 0),
        set_size=members.sum(axis=1),
        suspect_label=False,
        **{f"probability_{names[k]}": answers[:, k] for k in shown},
    )


def outcomes(frame: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Each row's part in each mean, or NaN if it has none. `error` is what the risk bounds."""
    known = frame[frame.given != ""]
    if task.is_number:
        covered = known.truth.between(known.low, known.high)
        mae = abs(known.truth - known.prediction)
        parts = dict(coverage=covered, error=~covered, mae=mae, width=frame.high - frame.low)
    else:
        is_right = known.prediction == known.truth
        parts = dict(accuracy=is_right, set_coverage=known.covered, set_size=frame.set_size)
    if task.kind == "classes":
        error = ~is_right[known.accepted]
        parts.update(accepted_share=frame.accepted, accepted_error=error, error=error)
    if task.kind == "catch":
        is_sought = known.truth == task.caught
        error = known.accepted[is_sought]
        parts.update(
            flagged_share=~frame.accepted,
            recall=~error,
            precision=is_sought[~known.accepted],
            error=error,
        )
    return pd.DataFrame(parts, dtype=float)


def summary(frame: pd.DataFrame, task: Task) -> Record:
    return _summaries(outcomes(frame, task), np.zeros(len(frame))).to_dict("records")[0]


def breakdown(frame: pd.DataFrame, task: Task, values: Any) -> list[Record]:
    """A summary of the labelled rows with each value.

    Its `p_value` is the chance of as many failures among as many rows drawn from all of them.
    There, the copies of an `observation` count once.
    """
    frame = frame.assign(name=np.asarray(values, dtype=object))[frame.given != ""]
    rows = outcomes(frame, task)
    once = ~frame.duplicated(["observation", "name"]) if "observation" in frame else frame.index
    failures = 1 - rows.accuracy if task.kind == "classes" else rows.error
    evidence = failures[once].groupby(frame.name)
    sizes = evidence.count()
    failed = evidence.sum()
    chances = chance_of_rise(failed, sizes, failed.sum() - failed, sizes.sum() - sizes)
    table = _summaries(rows, frame.name).assign(p_value=np.nan_to_num(chances, nan=1))
    order = np.argsort(in_order(table.index.to_numpy(object)), kind="stable")
    return table.iloc[order].reset_index().to_dict("records")


def by_class(frame: pd.DataFrame, task: Task) -> list[Record]:
    if task.is_number:
        return []
    return breakdown(frame, task, frame.truth.map(dict(enumerate(task.names))).fillna(frame.given))


def breakdowns(frame: pd.DataFrame, task: Task) -> Record:
    """A breakdown by class, and one for each column of groups."""
    groups = {
        name.removeprefix("group_"): breakdown(frame, task, values)
        for name, values in frame.filter(regex="^group_").items()
        if any(values)
    }
    return {"classes": by_class(frame, task), "groups": groups}


def over_risk(parts: list[Record], risk: float) -> list[Record]:
    """The summaries whose error is over `risk`, beyond chance."""

    def chance(n_checked: int, error: float, **_: Any) -> float:
        return stats.binom.sf(np.round(error * n_checked) - 1, n_checked, risk)

    return [part for part in parts if chance(**part) * len(parts) <= FALSE_ALARM_RATE]


def majority(frame: pd.DataFrame, task: Task, common: Any) -> Record | None:
    """Whether accepting confident rows merely picks the `common` class."""
    if task.kind != "classes":
        return None
    share = np.mean(frame.prediction[frame.accepted] == common)
    others = frame[~frame.truth.isin([common, -1])]
    decided = others.accepted & (others.prediction == others.truth)
    dominates = share > 0.9 and not decided.mean() >= 0.1  # which is NaN without labels
    return {"name": task.names[common], "share_of_accepted": share, "dominates": dominates}


def at_recall(is_sought: Array, proba: Array, recall: float) -> Record:
    """The strictest threshold that flags this share of the sought rows, and what it does."""
    threshold = -np.quantile(-proba[is_sought], recall, method="inverted_cdf")
    flagged = proba >= threshold
    return {
        "threshold": threshold,
        "flagged_share": flagged.mean(),
        "recall": flagged[is_sought].mean(),
        "precision": is_sought[flagged].mean(),
    }


def _summaries(rows: pd.DataFrame, by: Any) -> pd.DataFrame:
    groups = rows.groupby(by)
    table = groups.mean().assign(n_rows=groups.size(), n_checked=groups.error.count())
    return table.assign(n_accepted=table.n_checked) if "accepted_error" in table else table
