"""Which of a table's first rows are its header, and what that calls the columns."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, zip_longest
from statistics import median_high

import pandas as pd

from rrl_audit.reading import cells
from rrl_audit.reading.cells import Words
from rrl_audit.reading.table import Reading

Row = list[str]
Rows = list[Row]
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%)")  # but not a spreadsheet's #DIV/0!
NUMERAL = re.compile(r"[-+−($€£ ]*[.,]?\d[\d.,:/' -]*([eE][+-]?\d+)?[)%]?")  # or date, or time


def find_header(rows: Rows, reading: Reading) -> range:
    """The rows that the header takes. If there is none, the range is empty, and starts the data.

    A title is mostly empty, and a row of data is mostly like the others. The header lies between
    the two, unless another row names more of the expected columns.
    """
    n_filled = [sum(map(bool, row)) for row in rows]
    usual = median_high(n_filled[len(rows) // 2 :])
    full = [i for i, n in enumerate(n_filled) if n > usual / 2][:30]
    top = full[0]
    likeness = _likeness(rows, reading.ids)
    if _numbers_columns(rows[top], rows[-1]):
        likeness[top] = 0
    data = next((i for i in full if likeness[i] >= 0.5), top + 1)
    n_expected = list(map(reading.n_expected, rows[: full[-1] + 1]))
    candidates = [i for i, n in enumerate(n_expected) if n or i in full and i < data]
    if reading.header is False or not (candidates or reading.header):
        while top and not is_remark(rows[top - 1], rows[top:]):
            top -= 1
        return range(top, top)

    def continues_header(i: int) -> bool:
        """Units and lower names stand above numbers. A merged name stands in both rows."""
        pairs = zip(rows[i], rows[full[-1]], strict=False)
        above_numbers = {word.casefold() for word, below in pairs if NUMERAL.fullmatch(below)}
        return bool(n_expected[i] or not likeness[i] and above_numbers - cells.MISSING)

    def promise(i: int) -> tuple[int, bool, int]:
        return n_expected[i], i < data, len({"", *rows[i]})

    top = max(candidates, key=promise, default=top)
    end = top + 1
    while end < data and continues_header(end):
        end += 1
    # Names that repeat may stand under headings. A title would fill only the first cell.
    if top and len({"", *rows[top]}) <= n_filled[top] and any(rows[top - 1][1:]):
        top -= 1
    return range(top, end)


def is_remark(row: Row, others: Rows) -> bool:
    """Whether a mostly empty row is a remark, to judge by the `others` in its first text's column.

    It is if the row is short, or if the text has more words than theirs. But an id such as c159,
    which differs from others only by its digits, is none.
    """
    text = max(row, key=bool)
    j = row.index(text)
    column = [other[j] for other in others if j < len(other)]
    if cells.shape(text) in map(cells.shape, column):
        return False
    lengths = [len(cell.split()) for cell in column if not NUMERAL.fullmatch(cell)]
    return len(row) < len(others[0]) or len(text.split()) > max(lengths, default=0)


def column_names(upper: Row, lower: Row, reading: Reading) -> Row:
    """The names in a header of two rows. The lower tells apart the columns that share a heading."""
    headings: Iterable[str] = accumulate(upper, lambda heading, cell: cell or heading)
    pairs = list(zip_longest(headings, lower, fillvalue=""))
    divided = [heading for heading, name in pairs if name]
    if len(set(divided)) == len(divided) and reading.n_expected(lower) <= reading.n_expected(upper):
        return upper  # the lower row holds units
    return [
        f"{heading} {name}" if name and lower.count(name) > 1 else name or heading
        for heading, name in pairs
    ]


def _likeness(rows: Rows, ids: Words) -> pd.Series:
    """For each row, the share of its cells that look like data.

    Such a cell is a number, or one of the `ids`, or stands in another row too, but for its digits.
    Gaps do not count, and nor do columns such as those of names, in which few cells look so.
    """

    def shapes(row: Words) -> list[tuple[int, str]]:
        return [
            (j, "0" if NUMERAL.fullmatch(cell) else cells.shape(cell))
            for j, cell in enumerate(row)
            if cell.casefold() not in cells.NO_NUMBER
        ]

    n_rows = Counter(shape for row in set(map(tuple, rows)) for shape in shapes(row))
    is_data = pd.DataFrame(
        [{j: s == "0" or s in ids or n_rows[j, s] > 1 for j, s in shapes(row)} for row in rows],
        dtype=float,
    )
    is_regular = is_data[len(rows) // 2 :].mean() > 0.7
    return is_data.loc[:, is_regular].mean(axis=1).fillna(0)


def _numbers_columns(row: Row, last: Row) -> bool:
    """Whether a row is pandas' header 0, 1, 2, and not an edge or other whole numbers."""
    numbers = list(filter(NUMERAL.fullmatch, row))
    n = len(numbers)
    may_be_data = row[0] and n <= 4 and "".join(last[:2]).isdecimal()
    return n > 1 and numbers == list(map(str, range(n))) and not may_be_data
