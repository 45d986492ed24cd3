"""Users' text stays text: in a spreadsheet, in a terminal and on a page."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rrl_audit.arrays import Record
from rrl_audit.reading import cells

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# A spreadsheet that splits lines at semicolons or tabs starts a cell there, whatever the quotes.
_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[-=+@＝＋－＠])(?!{_NUMBER}(?:$|[;\t\r\n]))")
STEERING = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_LETTERS = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]+"
_RIGHT_TO_LEFT = re.compile(f"{_LETTERS}(?:[ \u200c]{_LETTERS})*")


def isolated(text: str) -> str:
    """Text in which no name can reorder the words and figures around it, or steer a terminal."""
    return _RIGHT_TO_LEFT.sub("\u2068\\g<0>\u2069", re.sub(f"[\t\r{STEERING}]", "", text))


def as_json(results: Record) -> bytes:
    return (json.dumps(results, indent=2, allow_nan=False) + "\n").encode()


def csv_lines(rows: pd.DataFrame) -> Iterator[bytes]:
    """The content of ``rows.csv``. pandas takes twice as long, and may not quote a carriage return.

    Excel on Windows reads UTF-8 only after a byte order mark, which some programs take for part of
    the first column's name. So text beyond ASCII gets the mark, and that column again at the end:
    every column then keeps both its name and its place.
    """
    columns = (_cells(rows[name]) for name in rows)
    lines = list(map(",".join, chain([map(_cell, rows)], zip(*columns, strict=True))))
    if is_marked := not all(map(str.isascii, lines)):
        yield "\ufeff".encode()
    for line in lines:
        if is_marked:
            line += "," + line.partition(",")[0]
        yield f"{line}\n".encode(errors="replace")


def _cells(column: pd.Series) -> Iterable[str]:
    """A fraction gets 12 digits. A whole number, which may be an id, keeps them all."""
    if column.dtype == float:
        return (f"{x:.12g}" if x % 1 > 0 else cells.text(x) for x in column)
    if column.dtype == int:
        return map(str, column)
    codes, distinct = pd.factorize(column)
    return np.array([*map(_cell, distinct), ""], object)[codes]


def _cell(value: Any) -> str:
    """A cell without control characters, which no spreadsheet takes for a formula."""
    word = value if isinstance(value, str) else cells.text(value)
    word = _FORMULA.sub("'", re.sub(f"[{STEERING}]", "", word))
    return '"{}"'.format(word.replace('"', '""')) if re.search('[,;"\t\r\n]', word) else word
