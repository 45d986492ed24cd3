"""Columns that say too much about the label: one that gives it away, or one that was left out.

Both tests take a sample of rows in random order, with their strata as `y`.
"""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer

from rrl_audit.arrays import Array
from rrl_audit.reading import cells
from rrl_audit.reading.columns import ID_NAME, is_row_number
from rrl_audit.reading.features import Features
from rrl_audit.reading.table import Table
from rrl_audit.study.remarks import Remarks

LEAK = 0.08  # the share of the label's changes by chance that a leaking column leaves


def find_leaks(inputs: pd.DataFrame, y: Array, remarks: Remarks) -> None:
    """Point out a column along which `y` almost never changes."""
    sizes = np.unique_counts(y).counts
    for name, column in inputs.items():
        codes, values = column.factorize(sort=True)
        n_changes = np.count_nonzero(np.diff(y[codes.argsort(kind="stable")]))
        # Even a perfect leak changes once between classes, and may do so between levels.
        fewest = max(len(sizes), len(values) * (column.dtype == "category")) - 1
        by_chance = len(y) - sizes @ sizes / len(y) - fewest
        if by_chance > 8 and n_changes - fewest < LEAK * by_chance:
            remarks.add("leak", column=name)


def find_unused_signal(
    table: Table, places: Array, features: Features, y: Array, remarks: Remarks
) -> None:
    """Point out a left-out column that says something about `y`, in the rows at `places`."""
    left_out = [c for c in features.columns if c.kind in ("identifier", "free text", "date")]
    for column in left_out[:100]:
        words = pd.Series(cells.words(table.frame[column.name].iloc[places])).str[:1000]
        first_number = words.str.extract(r"((?:^-)?[0-9]+\.?[0-9]*)")[0].to_numpy(float)
        order = cells.days(words.to_numpy()) if column.kind == "date" else first_number
        counts_up = ID_NAME.search(column.name) and all(np.diff(order[places.argsort()]) > 0)
        if counts_up or table.named and is_row_number(column.name):
            continue  # it says only that the rows were sorted
        if _p_value(words, np.nan_to_num(order), y) < 1e-3:
            if column.doubt:
                raise ValueError(f"{column.name!r} helps to predict the label, but {column.doubt}.")
            remarks.add("unused_signal", column=column)


def _p_value(words: pd.Series, order: Array, y: Array) -> float:
    """Test that a label follows neither a word, nor a part of the order, nor its neighbours."""
    n = len(y)
    counter = CountVectorizer(token_pattern=r"[^\W\d]+|\d+|\S", max_features=300, binary=True)
    above = order[:, None] > np.quantile(order, [0.25, 0.5, 0.75])
    marks = np.c_[counter.fit_transform(words + " .").toarray(), above, ~above]
    # Fisher's test of each mark against each of the ten largest classes.
    sizes = np.bincount(y)
    largest = np.argsort(-sizes)[:10, None]
    of_marks = stats.hypergeom.sf((y == largest) @ marks - 1, n, sizes[largest], marks.sum(axis=0))
    # A test of runs: how often neighbours in the order share their label.
    n_alike = np.sum(np.diff(y[np.lexsort([pd.factorize(words, sort=True)[0], order])]) == 0)
    of_neighbors = stats.binom.sf(n_alike - 1, n - 1, sizes @ sizes / n**2)
    return 2 * min(of_marks.min() * of_marks.size, of_neighbors)  # Bonferroni's bound
