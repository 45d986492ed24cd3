"""Groups of rows to report apart, such as sites or bands of age."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array
from rrl_audit.reading import cells
from rrl_audit.reading.columns import merged
from rrl_audit.reading.table import Reading, Table

MOST_VALUES = 20  # a column with more numbers is cut into bands


@dataclass(frozen=True, eq=False)
class Grouping:
    """The values of a column, or bands of them."""

    column: str
    bands: Array  # the lowest and highest value of each; the outer ends are open

    @classmethod
    def fit(cls, table: Table, column: str, reading: Reading) -> "Grouping":
        """Cut many numbers at their quartiles, once any that a quarter of the rows share is out."""
        values, is_text = _rounded(table.words(column, reading.missing))
        distinct, counts = np.unique_counts(values[np.isfinite(values)])
        if len(distinct) <= MOST_VALUES or is_text.any():
            return cls(column, np.empty(0))
        is_common = counts >= counts.sum() / 4
        quartiles = np.quantile(
            distinct.repeat(counts * ~is_common), [0.25, 0.5, 0.75], method="lower"
        )
        ends_band = np.isin(distinct, quartiles) | is_common | np.append(is_common[1:], True)
        lows = distinct[np.roll(ends_band, 1)]
        highs = distinct[ends_band]
        if not is_common[0]:
            lows[0] = -np.inf
        if not is_common[-1]:
            highs[-1] = np.inf
        return cls(column, np.c_[lows, highs])

    def of(self, table: Table, reading: Reading) -> Array:
        """Each row's group, which is empty if the table lacks the column."""
        words = merged(table.words(self.column, reading.missing), self.column, reading)
        if not self.bands.size:
            return words
        names = np.array([_band_name(*band) for band in self.bands], object)
        values, _ = _rounded(words)
        return np.where(np.isnan(values), "", names[self.bands[:-1, 1].searchsorted(values)])


def in_order(names: Array) -> Array:
    """Values that sort names by date, by number, or else as text with 2 before 10."""
    is_date = all(map(cells.DATE.fullmatch, set(names) - {""}))
    values = cells.days(names) if is_date else cells.numbers(pd.Series(names))[0]
    if all(abs(values[names != ""]) < 2**53):
        return np.nan_to_num(values, nan=-np.inf)
    return np.array([re.sub(r"\d+", lambda digits: digits[0].zfill(20), n) for n in names], object)


def _rounded(words: Array) -> tuple[Array, Array]:
    """Numbers to four digits, so that no band ends at a row's own value, and a mask of the rest."""
    values, other, *_ = cells.numbers(pd.Series(words))
    return np.char.mod("%.4g", values).astype(float), other


def _band_name(low: float, high: float) -> str:
    if low == -np.inf:
        return f"{cells.text(high)} or less"
    if low == high:
        return cells.text(low)
    return cells.text(low) + (" or more" if high == np.inf else f" to {cells.text(high)}")
