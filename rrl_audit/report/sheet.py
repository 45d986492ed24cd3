"""The content of ``rows.csv``, and the rows that a page lists."""

from typing import Any

import numpy as np
import pandas as pd

from rrl_audit.model.decisions import CLEAR_ODDS, NOVEL
from rrl_audit.model.task import Task
from rrl_audit.reading.table import listed
from rrl_audit.report.pages import TEMPLATES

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
    return frame.assign(
        label=np.where(frame.truth >= 0, classes[frame.truth], unknown),
        prediction=classes[frame.prediction],
        runner_up=classes[frame.runner_up],
        decision=words[frame.accepted.astype(int)],
        reason=_reasons(frame, task),
    ).infer_objects()


def _reasons(frame: pd.DataFrame, task: Task) -> list[str]:
    """Why each row was left to a person, or nothing if it was not."""
    names = [listed([name]) for name in task.names]
    context = {"names": names, "caught": task.caught, "NOVEL": NOVEL, "CLEAR_ODDS": CLEAR_ODDS}
    words: Any = TEMPLATES.get_template("reason.txt").make_module(context)
    return [
        "" if row.accepted else " ".join(words.reason(row).split()) for row in frame.itertuples()
    ]
