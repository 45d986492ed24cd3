"""Ids, labels and groups, in whatever library and spelling they come."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from rrl import _labels
from rrl._checks import Array, as_floats

MOST_LISTED = 8  # names in one message
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?")


def as_values(values: Any, name: str, n_rows: int) -> Array:
    """One Python object for each row."""
    kind = str(getattr(values, "type", getattr(values, "dtype", ""))).lower()
    if kind.startswith(("datetime", "timestamp")):  # a list of times would lose nanoseconds
        values = pd.DataFrame(np.asarray(values)).astype(object)
    return _labels.as_values(values, name, n_rows).astype(object)


def label_numbers(labels: Array, classes: Array | None) -> Array:
    """A regression's targets, or each label's column or -1. None and empty text become NaN."""
    codes, values = pd.factorize(labels)  # a gap's code is -1, and the last number stays NaN
    given = np.flatnonzero([str(label).strip() != "" for label in values])
    numbers = np.full(len(values) + 1, np.nan)
    if classes is None:
        numbers[given] = as_floats(values[given], "y")
    else:
        numbers[given] = _labels.class_numbers(as_keys(values[given]), as_keys(classes))
    return numbers[codes]


def as_keys(values: Any) -> Array:
    """A 64-bit hash of each value. 7, 7.0 and "7" share one, as do equal times in any zone."""
    return hashed(map(_spelled, values))


def hashed(values: Any) -> Array:
    return pd.util.hash_array(np.fromiter(map(str, values), object), categorize=False)


def distinct(values: Any) -> list[Any]:
    """Each value once, in the order in which they come."""
    return pd.Series(values, dtype=object).unique().tolist()


def listed(values: Any) -> str:
    """The first few distinct values, and how many more there are."""
    names = distinct(values)
    more = len(names) - MOST_LISTED
    return f"{names[:MOST_LISTED]} and {more:,} more" if more > 0 else str(names)


def _spelled(value: Any) -> Any:
    if isinstance(value, datetime | np.datetime64) or type(value) is str and _TIME.fullmatch(value):
        with suppress(ValueError):
            time = pd.Timestamp(value)
            return time.tz_convert(None) if time.tz else time
    is_number = isinstance(value, int | float | np.number | np.bool_)
    return int(value) if is_number and value % 1 == 0 else value
