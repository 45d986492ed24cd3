"""Users' text stays text: in a spreadsheet, in a terminal and on a page."""

import json
import re
from typing import Any

import pandas as pd

from rrl_audit.arrays import Record
from rrl_audit.reading import cells

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# A spreadsheet that splits lines at semicolons or tabs starts a cell there, whatever the quotes.
_FORMULA = re.compile(rf"(?:^|(?<=[;\t\n]))(?=[ \"]*[-=+@＝＋－＠])(?!{_NUMBER}(?:$|[;\t\n]))")
STEERING = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_LETTERS = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]+"
_RIGHT_TO_LEFT = re.compile(f"{_LETTERS}(?:[ \u200c]{_LETTERS})*")


def isolated(text: str) -> str:
    """Text in which no name can reorder the words and figures around it, or steer a terminal."""
    return _RIGHT_TO_LEFT.sub("\u2068\\g<0>\u2069", re.sub(f"[\t{STEERING}]", "", text))


def as_json(results: Record) -> bytes:
    return (json.dumps(results, indent=2, allow_nan=False) + "\n").encode()


def write_csv(rows: pd.DataFrame, file: Any) -> None:
    """Write the rows as ``rows.csv``.

    Excel on Windows reads UTF-8 only after a byte order mark, which some programs take for part of
    the first column's name. So text beyond ASCII gets the mark, and that column again at the end:
    every column then keeps both its name and its place.
    """
    sheet = rows.rename(columns=_inert)
    words = set(sheet)
    for name, column in sheet.select_dtypes(exclude="number").items():
        written = {value: _inert(value) for value in column.unique()}
        sheet[name] = column.map(written)
        words.update(written.values())
    is_ascii = all(map(str.isascii, words))
    sheet.to_csv(
        file,
        columns=None if is_ascii else [*sheet, "source"],
        encoding="ascii" if is_ascii else "utf-8-sig",
        errors="replace",
        float_format="%.12g",
        index=False,
        lineterminator="\n",
    )


def _inert(value: Any) -> str:
    """A cell without control characters, which no spreadsheet takes for a formula."""
    word = value if isinstance(value, str) else cells.text(value)
    return _FORMULA.sub("'", re.sub(f"[{STEERING}]", "", word))
