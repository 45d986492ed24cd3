"""Equal rows: copies of one observation, or separate observations that happen to agree?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrl._estimators.folds import chance_of_equal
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
    """Equal rows are copies, unless their labels differ, they are common, or values are few.

    This is stricter than the estimators' `observations`, which judges a table as a whole: here a
    copy that passed for an observation would leak across folds, and into the certificate.
    """
    equals = pd.Series(y).groupby([prints, y], sort=False)
    group = equals.ngroup()
    turn = equals.cumcount()  # how many of its equals come before a row
    counts = equals.transform("size")
    if equals.ngroups >= LEAST_DISTINCT:
        counts //= np.gcd.reduce(counts.to_numpy())  # the times that the table was repeated
    unrepeated = (turn < counts).to_numpy()

    in_class = counts.where(turn == 0).groupby(y)  # the count of each distinct row
    usual = in_class.transform("median").where(in_class.transform("count") > 1, 0)
    is_common = counts >= max(COMMON_COUNT, COMMON_SHARE * unrepeated.sum())
    is_disputed = group.groupby(prints).transform("nunique") > 1
    separate = is_disputed | is_common & (counts > COMMON_EXCESS * usual)
    separate |= counts.max() > 1 and _has_few_values(features[unrepeated])
    # Separate equals get a number each, which only the table's repetitions share.
    observation = pd.factorize(group * len(y) + separate * (turn % counts))[0]
    once = ~pd.Index(observation).duplicated()
    return Repeats(observation, unrepeated, once, separate.to_numpy())


def fingerprints(frame: pd.DataFrame) -> Array:
    """A number that equal rows share. In single precision it survives a trip through a CSV file."""
    prints = np.zeros(len(frame), np.uint64)
    for _, cells in frame.items():
        if cells.dtype.kind == "f":  # with one NaN, and one zero
            cells = cells.clip(-3e38, 3e38).fillna(np.inf).astype(np.float32) + 0
        prints = pd.util.hash_array(prints ^ pd.util.hash_array(cells.values))
    return prints


def _has_few_values(features: pd.DataFrame) -> bool:
    """Whether a row would have an equal by chance, if the columns were independent."""
    codes = features.apply(lambda cells: cells.factorize()[0])
    return len(features) * chance_of_equal(codes.to_numpy()) > 1
