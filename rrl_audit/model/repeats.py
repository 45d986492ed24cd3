"""Equal rows: copies of one observation, or separate observations that happen to agree?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array

LEAST_DISTINCT = 10  # the counts of fewer distinct rows may share a factor by chance
COMMON_COUNT = 5  # a row that stands this often...
COMMON_SHARE = 0.02  # ...and makes up this share of a table is a common case, such as all zeros
COMMON_EXCESS = 3  # times the usual count in its class, or else the class was oversampled


@dataclass
class Repeats:
    """What equal rows are taken for, with a value for each row."""

    observation: Array  # a number that possible copies share
    unrepeated: Array  # a mask of one repetition, if the whole table was repeated
    once: Array  # a mask of the first row of each observation
    separate: Array  # whether its equals are observations of their own


def find_repeats(prints: Array, y: Array, features: pd.DataFrame) -> Repeats:
    """Equal rows are copies, unless their labels differ, they are common, or values are few."""
    rows = pd.DataFrame({"prints": prints, "y": pd.factorize(y, use_na_sentinel=False)[0]})
    group = rows.groupby(["prints", "y"], sort=False).ngroup().to_numpy()
    unrepeated = one_repetition(group)
    counts = np.bincount(group[unrepeated])[group]
    of_class = pd.Series(counts).where(firsts(group)).groupby(rows["y"])
    stands_out = counts > COMMON_EXCESS * of_class.transform("median")
    stands_out |= of_class.transform("count") == 1
    common = counts >= max(COMMON_COUNT, COMMON_SHARE * unrepeated.sum())
    disputed = rows.groupby("prints")["y"].transform("nunique") > 1
    few_values = counts.max() > 1 and _has_few_values(features[unrepeated])
    separate = (few_values | disputed | common & stands_out).to_numpy()
    turn = np.where(separate, _turns(group) % counts, 0)
    observation = pd.factorize(group * len(y) + turn)[0]
    return Repeats(observation, unrepeated, firsts(observation), separate)


def one_repetition(values: Array) -> Array:
    """A mask of the first k-th of the copies of each value, if k divides all their counts."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    times = np.gcd.reduce(counts) if len(counts) >= LEAST_DISTINCT else 1
    return _turns(values) < counts[which] // times


def fingerprints(frame: pd.DataFrame) -> Array:
    """A number that equal rows share. In single precision it survives a trip through a CSV file."""
    prints = np.zeros(len(frame), np.uint64)
    for _, cells in frame.items():
        if cells.dtype.kind == "f":  # with one NaN, and one zero
            cells = cells.clip(-3e38, 3e38).fillna(np.inf).astype(np.float32) + np.float32(0)
        prints = pd.util.hash_array(prints ^ pd.util.hash_array(cells.values))
    return prints


def firsts(values: Array) -> Array:
    """A mask of the first row with each value."""
    return ~pd.Series(values).duplicated().to_numpy()


def _has_few_values(features: pd.DataFrame) -> bool:
    """Whether a row would have an equal by chance, if the columns were independent."""
    shares = [cells.value_counts(normalize=True, dropna=False) for _, cells in features.items()]
    return bool(len(features) * np.prod([share @ share for share in shares]) > 1)


def _turns(values: Array) -> Array:
    """How many earlier rows have the same value."""
    return pd.Series(values).groupby(values).cumcount().to_numpy()
