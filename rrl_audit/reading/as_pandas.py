"""Columns as pandas reads them, which is how a model of the user's was fitted."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.parsers import TextParser

from rrl._columns import MIN_ROWS
from rrl_audit.reading import amounts, cells
from rrl_audit.reading.columns import Column
from rrl_audit.reading.table import Reading, Table


def note_type(column: Column, table: Table, reading: Reading) -> None:
    """Give a column of the first table its type, and the spellings that several rows share."""
    given = _parsed(column, table, reading)
    column.title = table.titles.get(column.name)
    column.dtype = str(given.dtype)
    if column.levels:
        sizes = Counter(v for v in given.dropna().tolist() if isinstance(v, str | int | float))
        column.spellings = tuple(value for value, n in sizes.most_common() if n >= MIN_ROWS)
    if column.dtype == "category":
        usual = set(column.spellings)
        column.categories = tuple(v if v in usual else None for v in given.cat.categories.tolist())
        column.is_ordered = given.cat.ordered


def cells_for(column: Column, title: Any, table: Table, reading: Reading) -> pd.Series:
    """The column of any table in the first one's type, for a model that calls it `title`."""
    dtype = column.dtype.lower()
    was_numeric = dtype.startswith(("int", "uint", "float"))
    if was_numeric and column.kind == "number":
        values = amounts.read(table, column.name, reading, column.unit, column.is_flag)
        fits = "float" in dtype or not (values % 1).any()
        return pd.Series(values, dtype=column.dtype if fits else float)
    given = _parsed(column, table, reading).reset_index(drop=True)
    if table.is_text and not was_numeric and given.dtype.kind in "iuf":  # 007 stays text
        given = pd.Series(table.verbatim(column.name)).mask(given.isna())
    if column.spellings:
        # GOLD becomes the commonest of Gold and gold, and yes becomes True.
        known = pd.Series(column.spellings[::-1], dtype=object)
        places = reading.places(cells.words(given), list(cells.words(known)), column.name)
        stays = (places < 0) | given.astype(object).isin(known)
        given = pd.Series(np.where(stays, given, known.iloc[places])).infer_objects()
    if str(column.title).startswith(" ") and not str(title).startswith(" "):  # skipinitialspace
        given = _converted(given.replace("^ +", "", regex=True), table, reading)
    if dtype != "category":
        return given
    # Each value keeps its first code. The places of rare ones go to this table's other values.
    known = set(column.categories)
    others = (v for v in table[column.name].astype("category").cat.categories if v not in known)
    names = [
        next(others, f"(rare {k})") if v is None else v for k, v in enumerate(column.categories)
    ]
    return given.astype(object).astype(pd.CategoricalDtype(names or None, column.is_ordered))


def _parsed(column: Column, table: Table, reading: Reading) -> pd.Series:
    """The column with pandas' type and gaps, and those of --missing. Among numbers, ? is one."""
    given = table[column.name]
    gaps = set(reading.missing) - cells.MISSING
    if column.kind == "number":
        if given.dtype.kind in "iuf":
            return given
        gaps |= cells.NO_NUMBER
    if gaps:
        given = given.mask(cells.words(given, gaps) == "").infer_objects()
    return _converted(given, table, reading) if table.is_text else given


def _converted(given: pd.Series, table: Table, reading: Reading) -> pd.Series:
    """What `read_csv` makes of these cells. With --not-missing, only an empty cell is a gap."""
    codes, distinct = pd.factorize(given, use_na_sentinel=False)
    parser = TextParser(
        [[cell] for cell in distinct],
        header=None,
        skip_blank_lines=False,
        decimal=table.decimal,
        na_values=[""],
        keep_default_na=cells.MISSING.issubset(reading.missing),
    )
    return parser.read()[0].take(codes).set_axis(given.index)
