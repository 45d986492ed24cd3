"""A table's column as numbers in one unit."""

import shlex
from collections.abc import Collection

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array
from rrl_audit.reading import cells
from rrl_audit.reading.table import Reading, Table

HUGE = 1e100  # no measurement is larger, and the square of this is still finite
CODES = [-1, -99, *(sign * (10**k - 1) for k in range(3, 10) for sign in (1, -1))]  # for missing


def parse(table: Table, name: str, reading: Reading, unit: str | None = None) -> cells.Numbers:
    """The column in `unit`, or else in its own, with nothing refused and nothing logged."""
    return cells.numbers(table[name], table.decimal, reading.missing, unit, reading.clock)


def read(
    table: Table,
    name: str,
    reading: Reading,
    unit: str | None = None,
    is_flag: bool = False,
    is_required: bool = False,
) -> Array:
    """The values in `unit`. Other units are refused.

    A word is a gap, with a warning, but yes and no are 1 and 0 in a flag. A column that
    `is_required` to hold numbers is refused if most of its cells are words.
    """
    numbers = parse(table, name, reading, unit)
    if numbers.is_mixed:
        raise ValueError(
            f"{table.quote(name, numbers.in_other_unit)} is not in the column's unit, which is "
            f"{numbers.unit or 'none'}. Save the column in one unit, the same in every table, or "
            "audit it as --category or --ignore. For times such as 08:30, pass --clock."
        )
    values, is_word, *_ = numbers
    if is_required and is_word.sum() > np.isfinite(values).sum():
        raise ValueError(f"{table.quote(name, is_word)} is no number, but numbers are needed.")
    truths = cells.TRUTH if is_flag else {}
    words = cells.words(table[name][is_word])
    values[is_word] = [truths.get(cells.loose(word), np.inf) for word in words]
    is_lost = np.abs(values) >= HUGE
    table.warn_of(name, is_lost, "missing, not being a number", reading)
    return np.where(is_lost, np.nan, values)


def warn_of_codes(
    values: Array, table: Table, name: str, reading: Reading, usual: Collection[int] = ()
) -> None:
    """Point out an extreme such as -9999 that may mean missing, unless it is `usual`."""
    column = pd.Series(values)
    for code in {column.min(), column.max()}.intersection(CODES).difference(usual):
        others = column[column != code]
        is_far = (others - code).abs().min() > (others.max() - others.min()) / 4 > 0
        is_common = np.mean(column == code) > 0.05 and others.min() >= 0 and others.nunique() > 10
        if is_common if code == -1 else is_far or code <= -999:
            reading.warn(
                f"{table.name}, {name!r}: {code:.0f} looks like a code for missing, but was read "
                f"as a number. If it is one, pass --missing {shlex.quote(f'{name}={code:.0f}')}."
            )
