"""The content of ``rows.csv``, and the rows that a page lists."""

from typing import Any

import numpy as np
import pandas as pd

from rrl_audit.model.decisions import CLEAR_ODDS, NOVEL
from rrl_audit.model.task import Task
from rrl_audit.reading.table import listed

_COLUMNS = """source line id label prediction low high confidence runner_up prediction_set decision
guarantee novelty_p suspect_label reason diagnosis""".split()  # noqa: SIM905


def as_sheet(frame: pd.DataFrame, task: Task) -> pd.DataFrame:
    """The decided rows with classes as the user gave them, and without the working columns."""
    sheet = frame.assign(label=frame.truth) if task.is_number else _in_words(frame, task)
    more = [sheet.filter(regex=f"^{start}_") for start in ("probability", "group", "text")]
    return pd.concat([sheet.filter(_COLUMNS), *more], axis=1)


def lists(sheet: pd.DataFrame, catch: str | None) -> dict[str, pd.DataFrame]:
    """The rows of each list on the page, the most telling first."""
    novel = sheet[sheet.novelty_p <= max(NOVEL, sheet.novelty_p.min())]
    rows = {"novel": novel.sort_values("novelty_p", kind="stable")}
    if "low" in sheet:
        beyond = np.maximum(sheet.low - sheet.label, sheet.label - sheet.high)
        return rows | {"misses": sheet.loc[beyond[beyond > 0].sort_values(ascending=False).index]}
    left = sheet[sheet.decision.isin(["abstain", "flag"])]
    if catch:
        left = left.sort_values(f"probability_{catch}", ascending=False)
    suspects = sheet[sheet.suspect_label].sort_values("confidence", ascending=False)
    return rows | {"suspects": suspects, "abstentions": left}


def _in_words(frame: pd.DataFrame, task: Task) -> pd.DataFrame:
    classes = task.classes.astype(object)
    unknown = np.where(frame.given == "", None, frame.given)
    words = np.array(["flag", "pass"] if task.kind == "catch" else ["abstain", "accept"], object)
    names = [listed([name]) for name in task.names]
    facts = frame.select_dtypes(["number", "bool"]).join(frame.diagnosis)  # text is slow to walk
    return frame.assign(
        label=np.where(frame.truth >= 0, classes[frame.truth], unknown),
        prediction=classes[frame.prediction],
        runner_up=classes[frame.runner_up],
        decision=words[frame.accepted.astype(int)],
        reason=[_reason(row, names, task.caught) for row in facts.itertuples()],
    ).infer_objects()


def _reason(row: Any, names: list[str], caught: int | None) -> str:
    """Why a row was left to a person, or nothing if it was not."""
    if row.accepted:
        return ""
    reason = row.diagnosis
    if row.novelty_p <= NOVEL:
        reason += " Novel, unlike the training rows."
    # A gate accepts the scores over its threshold, and a catch passes those under it.
    if (row.score >= row.threshold) == (caught is None):
        reason += " A faulty or empty cell leaves the answer in doubt."
    elif caught is not None:
        reason += f" Flags start at a chance of {100 * row.threshold:.4g}% for {names[caught]}."
    else:
        best = names[row.prediction]
        if row.confidence < CLEAR_ODDS * row.second:
            second = f"{names[row.runner_up]} ({row.second:.0%})"
            reason += f" Torn between {best} ({row.confidence:.0%}) and {second}."
        elif row.threshold <= 1:
            reason += f" Not sure enough of {best} ({100 * row.confidence:.4g}%)."
        if row.threshold <= 1:
            reason += f" The gate needs {100 * row.threshold:.4g}%."
        else:
            reason += " The gate accepts nothing at this risk."
    return reason.lstrip()
