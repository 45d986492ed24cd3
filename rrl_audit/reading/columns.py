"""What kind of column this is."""

import re
import shlex
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rrl._columns import MIN_ROWS
from rrl_audit.arrays import Array
from rrl_audit.reading import amounts, cells, vectors
from rrl_audit.reading.table import Reading, Table, listed

ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid|guid|key)$|^id[ _.-]|^(index|row)$)|[a-z]I[dD]$")
_INDEX = re.compile(  # what pandas and R call row names that were saved without a name
    r"(column \d+|Unnamed(: |\.\.)\d+(\.\d+)*|level_\d|__index_level_\d__|\.\.\.\d"
    r"|(?i:row.?names?|index|row))( \(column \d+\))?"
)
_FIRST_INDEX = ("X", "V1", "_c0")  # and what R and Spark call them when they are read back
_LONG_CODE = re.compile(r"-?\d{16,}")  # a float cannot hold its digits
_AMOUNT_OR_INDEX = (
    "its whole numbers hardly repeat, like an identifier's. "
    "Pass --number {0} if it is an amount, or --ignore {0}"
)
_CATEGORY_OR_ID = (
    "its name is an identifier's. Pass --category {0} if new rows will have the same values, "
    "--split-by {0} if they will have others, or --ignore {0}"
)


@dataclass
class Column:
    """A column of the first table. It holds no value that only a row or two have."""

    name: str
    kind: str  # "number", "category", "embedding", "text", or why the column is left out
    width: int = 0
    rank: float = 0  # sorts columns, so that results depend on neither their names nor their order
    levels: list[str] = field(default_factory=list)  # in their commonest spelling
    unit: str = ""
    title: Any = None  # its name as the user gave it
    dtype: str = ""  # as pandas reads it
    spellings: tuple[Any, ...] = ()  # a category's values as pandas reads them, commonest first
    categories: tuple[Any, ...] = ()  # those of a pandas category in order, with None for rare ones
    is_ordered: bool = False
    is_open: bool = False  # a category had rare values, so that new ones are to be expected
    is_flag: bool = False  # a number ran from 0 to 1, so that yes may stand for 1
    codes: tuple[int, ...] = ()  # the usual codes for missing that lay within a number's range
    doubt: str = ""  # why an identifier may be a feature, and the options that settle it

    @property
    def names(self) -> list[str]:
        """Those of its columns in the typed frame."""
        is_vector = self.kind in ("embedding", "text")
        return [f"{self.name}[{j}]" if is_vector else self.name for j in range(self.width)]


def describe(name: str, role: str | None, table: Table, reading: Reading) -> Column:
    """The column with its kind, which is its `role` if an option gave it one."""
    match role:
        case None:
            column = _inferred(name, table, reading)
        case "category":
            column = _category(name, table, reading)
        case "number":
            values = amounts.read(table, name, reading, is_required=True)
            column = _number(name, values, table, reading)
        case "probability":
            column = Column(name, "number", 1, is_flag=True)
        case _:
            column = Column(name, role)
    if role == "split-by":
        _check_order(name, np.unique(table.words(name)))
    if column.kind in ("number", "label"):
        column.unit = amounts.parse(table, name, reading).unit
    if column.unit:
        reading.notes.append(f"The numbers in {name!r} have the unit {column.unit!r}.")
    return column


def merged(words: Array, name: str, reading: Reading) -> Array:
    """Words that differ only by case or a full stop, in their commonest spelling."""
    known = pd.Series(words).value_counts().index[::-1]
    best = np.array(known, object)[reading.places(words, known, name)]
    if changed := sorted(set(words[words != best])):
        reading.warn(
            f"{name!r}: read {listed(changed)} in a commoner spelling; see --keep-spelling."
        )
    return best


def level_words(name: str, table: Table, reading: Reading, keeps_na: bool) -> Array:
    """A column as words, of which NA may be one."""
    missing = set(reading.missing) - {"na"} if keeps_na else reading.missing
    return table.words(name, missing)


def is_row_number(name: str) -> bool:
    """Whether a column's name is that of a saved index."""
    return bool(_INDEX.fullmatch(name))


def _inferred(name: str, table: Table, reading: Reading) -> Column:
    """The first kind that fits: an embedding, a date, a number, and then the kinds of words."""
    given = table[name]
    sample = given.dropna().iloc[:: len(given) // 500 + 1]
    typed = list(filter(None, cells.words(sample, reading.missing)))

    def share(pattern: re.Pattern[str]) -> float:
        return len(list(filter(pattern.fullmatch, typed))) / max(len(typed), 1)

    sizes = Counter(len(vector) for vector in map(vectors.vector, sample) if vector is not None)
    for size, n in sizes.most_common(1):
        if n > len(typed) / 3 and not share(vectors.INTERVAL):
            return Column(name, "embedding", size, size)
    if share(vectors.SHORTENED) > 0.5:
        reading.warn(
            f"{name!r} was left out: its values were cut when saved, as in {listed(typed, 1)}. "
            "Save them in full, with .tolist() or as Parquet."
        )
        return Column(name, "cut when saved")
    if share(cells.DATE) > 0.9:
        return Column(name, "date")
    are_codes = given.dtype == "category" or given.dtype.kind != "f" and share(_LONG_CODE) > 0.5
    if not are_codes and (column := _of_numbers(name, typed, table, reading)):
        return column
    counts = Counter(map(reading.fold, filter(None, table.words(name, reading.missing))))
    n = len(counts)
    if n > max(counts.total() / 10, 5) and np.mean([word.count(" ") for word in counts]) >= 4:
        return Column(name, "free text")
    repeats = n <= counts.total() / 2
    if n > 10 and not repeats or n > 20 and ID_NAME.search(name):
        return _identifier(name, repeats)
    return _category(name, table, reading)


def _of_numbers(name: str, sample: list[str], table: Table, reading: Reading) -> Column | None:
    """A number, a constant or an identifier, or None if the column holds too many words."""
    numbers = amounts.parse(table, name, reading)
    if numbers.is_mixed:
        # A few amounts lose nothing as a category, and many units are the letters of a code.
        units = [unit for value, unit in map(cells.amount, sample) if value > 0]
        are_amounts = len(units) > len(sample) / 2 and len(set(units)) <= 6
        if are_amounts and len(set(table.words(name))) > 20:
            return Column(name, "number", 1)  # which `amounts.read` refuses
        return None
    values = numbers.values[np.abs(numbers.values) < amounts.HUGE]
    n = len(np.unique(values))
    if not n or numbers.is_word.sum() > len(values) * (1 if n > 20 else 0.05):
        return None
    if n == 1:
        return Column(name, "constant")
    whole_share = np.mean(values % 1 == 0)
    if n > 10 and whole_share > 0.5 and table.named and is_row_number(name):
        return Column(name, "identifier")  # R calls a second copy of row 7 "7.1"
    if n >= 20 and whole_share == 1 and not numbers.unit and _name_rows(name, values, n, table):
        is_index = name in _FIRST_INDEX or all(np.diff(values) == 1)
        return _identifier(name, n <= len(values) / 2, "" if is_index else _AMOUNT_OR_INDEX)
    return _number(name, values, table, reading)


def _name_rows(name: str, values: Array, n_distinct: int, table: Table) -> bool:
    """Whether whole numbers name rows: by their header, their order, or as they seldom repeat."""
    n = len(values)
    span = np.ptp(values) + 1
    by_chance = n + span * np.expm1(-n / span)  # the fewest repeats that measurements would have
    seldom = n_distinct > 0.95 * n and (span < 1.1 * n or by_chance > 9 + 5 * (n - n_distinct))
    if n_distinct == n and name == table.frame.columns[0]:  # there, less evidence will do
        seldom = seldom or by_chance > 4 or name in _FIRST_INDEX
    return bool(seldom or np.mean(np.diff(values) == 1) > 0.8 or ID_NAME.search(name))


def _identifier(name: str, repeats: bool, doubt: str = "") -> Column:
    """A column to leave out. If it predicts the label, one with a `doubt` must be refused."""
    if ID_NAME.search(name):
        doubt = _CATEGORY_OR_ID if repeats else ""
    return Column(name, "identifier", doubt=doubt.format(shlex.quote(name)))


def _number(name: str, values: Array, table: Table, reading: Reading) -> Column:
    known = pd.Series(values).dropna()
    low, high = known.min(), known.max()
    if low > 36_500 and high < 47_500 and known.nunique() > 10 and not (known % 1).any():
        reading.warn(f"{name!r} was read as numbers, but may be a spreadsheet's dates.")
    amounts.warn_of_codes(values, table, name, reading)
    rank = float(np.float32(np.arcsinh(known).mean()))
    codes = tuple(code for code in amounts.CODES if low <= code <= high)
    return Column(name, "number", 1, rank, is_flag=(low, high) == (0, 1), codes=codes)


def _category(name: str, table: Table, reading: Reading) -> Column:
    """A category, unless all its cells agree. Beside codes such as EU, NA is one more."""
    has_codes = any(re.fullmatch("[A-Z]{2,4}", w) for w in set(table.words(name, reading.missing)))
    words = level_words(name, table, reading, has_codes and "na" not in reading.declared)
    sizes = Counter(merged(words, name, reading))
    if len(sizes) < 2:
        return Column(name, "constant" if any(sizes) else "empty")
    del sizes[""]
    levels = sorted((word for word in sizes if sizes[word] >= MIN_ROWS), key=reading.fold)
    rank = zlib.crc32(" ".join(map(cells.fold, words[:50])).encode())
    return Column(name, "category", 1, rank, levels, is_open=len(levels) < len(sizes))


def _check_order(name: str, dates: Array) -> None:
    """Refuse dates whose order depends on whether the day or the month comes first."""
    is_month_first = any(re.match(r"\d\d?[-/](1[3-9]|[23]\d)", date) for date in dates)
    if not is_month_first and any(cells.days(dates).argsort() != cells.days(dates, True).argsort()):
        raise ValueError(
            f"--split-by {name!r}: in {dates[-1]!r}, the day or the month may come first. "
            "Write dates as 2024-01-31."
        )
