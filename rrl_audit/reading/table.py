"""A table of cells as they were found, the limits on its size, and the log of its reading."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd

from rrl._frames import as_column
from rrl._labels import as_values
from rrl_audit.arrays import Array
from rrl_audit.reading import cells
from rrl_audit.reading.cells import Words

MIN_ROWS = 20
LIMITS = {
    "rows": 2_000_000,
    "columns": 60_000,
    "cells": 200_000_000,
    "classes": 2_000,
    "lines": 20_000_000,
    "bytes": 5_000_000_000,  # after decompression
    "bytes_a_line": 16_000_000,
}


class NoRows(ValueError):
    """A table is empty, or holds only a header."""


def check_size(name: str, rows: int = 0, columns: int = 0, **others: int) -> None:
    """Refuse a table that is past a limit. The counts may be those read so far."""
    for unit, size in {"rows": rows, "columns": columns, "cells": rows * columns, **others}.items():
        if size > LIMITS[unit]:
            limit = f"{LIMITS[unit]:,} {unit.replace('_', ' ')}"
            raise ValueError(f"{name} is past the limit of {limit}.")


@dataclass
class Reading:
    """How to read (None means "detect it"), and all that was done. Warnings may change verdicts."""

    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    clock: str | None = None  # whether 08:30 is "h:mm" or "m:ss"
    missing: Words = cells.MISSING
    keep_spelling: bool = False
    names: Sequence[str] = ()  # of columns kept as text; they also give away the header and sheet
    other_names: Sequence[str] = ()  # that give those away too
    declared: Words = ()  # those of the missing values that the user named
    missing_in: dict[str, list[str]] = field(default_factory=dict)  # more, for single columns
    usual_decimal: str | None = None  # an earlier table's, for a file that leaves it open
    ids: Words = ()  # the shapes of the cells that a list of edges holds
    edit: Callable[[str], str] = str  # rewrites each line of a text file
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be one of '.' and ',', got {self.decimal!r}.")
        if self.clock not in (None, *cells.CLOCKS):
            raise ValueError(f"clock must be one of 'h:mm' and 'm:ss', got {self.clock!r}.")

    @classmethod
    def from_options(cls, options: Any, names: Sequence[str] = ()) -> Self:
        """The reading that the arguments of `audit` ask for."""
        kept = map(str.casefold, several(options.not_missing))
        return cls(
            header=options.header,
            sheet=options.sheet,
            encoding=options.encoding,
            decimal=options.decimal,
            clock=options.clock,
            missing=cells.MISSING.difference(kept),
            keep_spelling=options.keep_spelling,
            names=names,
        ).with_missing(options.missing)

    def with_missing(self, given: Any) -> Self:
        """This reading with more missing values: -9999 anywhere, or pdays=-1 in one column."""
        if isinstance(given, dict):
            given = [f"{column}={value}" for column in given for value in several(given[column])]
        declared = {"", *self.declared}
        missing_in = dict(self.missing_in)
        for word in map(cells.text, several(given)):
            if pair := re.fullmatch("(.*[^<>=!])= ?(.*)", word):  # but <=5 is a value
                missing_in[pair[1]] = [*missing_in.get(pair[1], []), pair[2].casefold()]
            else:
                declared.add(word.casefold())
        missing = declared.union(self.missing)
        return replace(self, missing=missing, declared=declared, missing_in=missing_in)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def fold(self, word: str) -> str:
        """Words with the same result count as one."""
        return word if self.keep_spelling else cells.fold(word)

    def n_expected(self, row: Iterable[Any]) -> int:
        """How many of the expected columns a row names."""
        keys = {
            cells.key(name) for name in (*self.names, *self.other_names) if not name.isdecimal()
        }
        return len(keys.intersection(map(cells.key, row)))

    def places(self, words: Array, known: Sequence[str], where: str) -> Array:
        """Each word's place among the `known` ones, or -1. Of several spellings, the last counts.

        True, yes and 1 match each other. So do Not OK and not_ok, with a warning.
        """
        exact = {self.fold(word): place for place, word in enumerate(known)}
        keys = list(map(cells.loose, known))
        n_alike = Counter(keys)
        truths = list(map(cells.TRUTH.get, keys))

        @cache
        def place_of(word: str) -> int:
            if self.fold(word) in exact:
                return exact[self.fold(word)]
            key = cells.loose(word)
            if truths in ([0, 1], [1, 0]) and key in cells.TRUTH:
                return truths.index(cells.TRUTH[key])
            if self.keep_spelling or n_alike[key] != 1:
                return -1
            self.warn(f"{where}: read {word!r} as {known[keys.index(key)]!r}.")
            return keys.index(key)

        return np.fromiter(map(place_of, words), int)


@dataclass
class Table:
    """Cells under unique names, indexed by their line in the file."""

    name: str
    frame: pd.DataFrame
    titles: dict[str, Any]  # each name as the user gave it
    named: bool
    decimal: str = "."
    is_text: bool = False
    n_trailing: int = 0  # columns at the end that were dropped, as they had no name and no values
    extras: list[str] = field(default_factory=list)  # columns that came beside the features
    index: Any = None  # a DataFrame's own
    edges: Any = None

    @classmethod
    def of(cls, name: str, frame: pd.DataFrame, header: Any, named: bool, **fields: Any) -> Self:
        """The table whose columns `header` names."""
        check_size(name, *frame.shape)
        if not len(frame) and name != "edges":
            raise NoRows(f"{name} has no rows.")
        frame.columns = unique_names(header)
        titles = {n: t for n, t in zip(frame, header, strict=True) if cells.text(t) == n}
        return cls(name, frame, titles, named, **fields)

    def __getitem__(self, name: str) -> pd.Series:
        """A column, which is all gaps if the table has no such name."""
        return self.frame.get(name, pd.Series(np.nan, self.frame.index))

    def words(self, name: str, missing: Words = ()) -> Any:
        """A column as tidy text."""
        return cells.words(self[name], missing)

    def verbatim(self, name: str) -> Array:
        """A column as text, exactly as it was typed."""
        column = self[name]
        as_text = cells.text if column.dtype.kind == "M" else str
        return np.array(list(map(as_text, column.astype(object).where(column.notna(), ""))), object)

    def text(self, name: str, missing: Words) -> Array:
        """A column of free text as it was typed, which is empty where it is missing."""
        return np.where(self.words(name, missing) == "", "", self.verbatim(name))

    def blank(self, reading: Reading, optional: Words = ()) -> None:
        """Empty the cells that are missing in single columns. An `optional` column may be absent.

        `reading.missing_in` gets the names that this table has for them.
        """
        asked = reading.missing_in
        reading.missing_in = {}
        for column, values in asked.items():
            if column in self.frame or column not in optional:
                name = self.find(column, "--missing")
                reading.missing_in.setdefault(name, []).extend(values)
                given = self[name]
                codes = [cells.amount(value, self.decimal).value for value in values]
                is_code = np.isin(cells.numbers(given, self.decimal).values, codes)
                given = given if given.dtype.kind == "f" else given.astype(object)  # 1 stays whole
                self.frame[name] = given.mask(is_code | (cells.words(given, values) == ""))

    def quote(self, name: str, chosen: Array) -> str:
        """For a message: the lines of a column's `chosen` cells, and the first of them."""
        given = self[name][chosen]
        first = shorten(cells.text(given.iloc[0]))
        return f"{self.name}, {name!r}, line {listed(given.index)}: {first!r}"

    def warn_of(self, name: str, chosen: Array, fate: str, reading: Reading) -> None:
        """Say what a column's `chosen` cells count as, if there are any."""
        if chosen.any():
            reading.warn(f"{self.quote(name, chosen)} counts as {fate}.")

    def find(self, column: Any, flag: str) -> str:
        """The name of the column that the user means. Values for each row become a new column."""
        if np.ndim(column := as_column(column)):
            return self._add(column, flag)
        names = list(self.frame)
        numbered = [name for k, name in enumerate(names, 1) if str(k) == cells.text(column)]
        fitting = matches(column, names) or numbered
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise ValueError(f"{flag} {column!r} could be any of {listed(fitting)} in {self.name}.")
        hint = f"Its columns are {listed(names, 20)}."
        if not self.named:
            hint = "It has no header, so give a number that counts from 1, or pass --header."
        elif close := get_close_matches(cells.key(column), map(cells.key, names), 1):
            hint = f"Did you mean {listed(matches(close[0], names))}?"
        raise ValueError(f"{flag}: {self.name} has no column {column!r}. {hint}")

    def _add(self, values: Any, flag: str) -> str:
        """A new column. A Series that has the frame's index in another order is aligned with it."""
        if self.index is not None and hasattr(values, "loc"):
            index = values.index
            if not index.equals(self.index) and set(index) == set(self.index):
                if not index.is_unique:
                    raise ValueError(
                        f"{flag} has the index of {self.name} in another order, and it has "
                        "repeats. Sort both alike, or pass an array."
                    )
                values = values.loc[self.index]
        name = unique_names([*self.frame, flag.strip("-")])[-1]
        self.frame[name] = as_values(np.asarray(values, object), flag, len(self.frame))
        self.extras.append(name)
        return name


def matches(column: Any, names: Sequence[str]) -> list[str]:
    """The names that fit exactly, or else but for case and spaces."""
    word = cells.text(column)
    wanted = cells.key(column)
    return [word] if word in names else [name for name in names if cells.key(name) == wanted]


def unique_names(header: Iterable[Any]) -> list[str]:
    """Tidy names. An empty one becomes "column 3", and a repeated "x" becomes "x (column 3)"."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = re.sub(r"^Unnamed: \d+$", "", cells.text(cell)) or f"column {position}"
        while name in names:
            name += f" (column {position})"
        names[name] = None
    return list(names)


def require(module: str, name: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"Reading {name} needs the extra rrl[{extra}]: "
            f'pip install ".[{extra}]" in the checkout, or pip install {module.split(".")[0]}'
        ) from None


def several(value: Any) -> list[Any]:
    return [] if value is None else list(value) if np.ndim(value) else [value]


def listed(items: Iterable[Any], most: int = 5) -> str:
    """A few items for a sentence, with text quoted and cut short."""
    items = list(items)
    shown = [repr(shorten(item)) if isinstance(item, str) else str(item) for item in items[:most]]
    return ", ".join(shown) + f" and {len(items) - most:,} more" * (len(items) > most)


def shorten(word: str, most: int = 120) -> str:
    """Text to show, without its middle if it is long. It cannot turn the line around."""
    word = re.sub("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]", "", word)
    tail = most // 3
    return word if len(word) <= most else f"{word[: most - tail - 1]}…{word[-tail:]}"
