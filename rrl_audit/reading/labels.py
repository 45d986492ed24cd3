"""The label's classes, and what each row is called and labelled."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array
from rrl_audit.reading import cells
from rrl_audit.reading.columns import merged
from rrl_audit.reading.table import MIN_ROWS, Reading, Table, check_size, listed

RARE = 5  # a class with fewer rows cannot be in every fold
_MAY_BE_CLASS = re.compile(r"(?i:na|n/a|n\.a\.|null)|Nan|NAN|Nat|NAT")  # of the words for missing


def is_quantity(table: Table, label: str, reading: Reading) -> bool:
    """Whether the label is a number to predict: many values, some rare or fractions."""
    sizes = pd.Series(Counter(filter(None, table.words(label, reading.missing))))
    amounts = pd.DataFrame(cells.amount(word, table.decimal) for word in sizes.index)
    if len(sizes) <= 20 or amounts.value.isna().mean() >= 0.1:
        return False
    if any(amounts.unit) or any(amounts.value % 1 > 0):
        return True
    is_sparse = bool((sizes == 1).mean() > 0.1)
    is_doubtful = not is_sparse and sizes.max() > 10 * sizes.min()
    log = reading.warnings if is_doubtful else reading.notes
    log.append(
        f"The label {label!r} has {len(sizes):,} whole values, and was read as "
        f"{'a number' if is_sparse else 'classes'}; see --task."
    )
    return is_sparse


def read_classes(table: Table, label: str, reading: Reading) -> tuple[list[str], Array]:
    """The classes' names, and their values as they were given."""
    where = f"The label {label!r}"
    words = merged(table.words(label, reading.missing), label, reading)
    sizes = Counter(filter(None, words))
    values = [cells.amount(name, table.decimal).value for name in sizes]
    if np.isfinite(values).sum() <= 0.9 * len(sizes):
        for word in set(table.words(label)[words == ""]):
            if _MAY_BE_CLASS.fullmatch(word) and word.casefold() not in reading.declared:
                raise ValueError(
                    f"{where}: {word!r} may be a class, or mean that there is no label. Pass "
                    f"--not-missing {word} if it is a class, or --missing {word}."
                )
    if sizes.total() < MIN_ROWS:
        raise ValueError(f"Too few rows: {sizes.total()} have a label, and {MIN_ROWS} are needed.")
    if len(sizes) == 1:
        raise ValueError(
            f"{where} has a single class, {listed(sizes)}, but needs two. If its spellings are "
            "classes, pass --keep-spelling."
        )
    if len(sizes) > sizes.total() / 2:
        raise ValueError(
            f"{where} has {len(sizes):,} distinct values, so it looks like an identifier or free "
            "text. If it is continuous, see --task."
        )
    check_size(f"{where}, with a cell for each class,", len(words), len(sizes), classes=len(sizes))
    if rare := [name for name in sorted(sizes) if sizes[name] < RARE]:
        reading.warn(f"{where}: under {RARE} rows are too few to judge {listed(rare)}.")
    names = [name for _, name in sorted(zip(np.nan_to_num(values), sizes, strict=True))]
    given = table[label].iloc[[np.argmax(words == name) for name in names]].tolist()
    if table.is_text and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        given = list(map(int, names))
    elif any(isinstance(value, str) for value in given):
        given = names
    return names, np.array(given)


def read_rows(
    table: Table, ident: str, label: str, names: list[str], reading: Reading
) -> pd.DataFrame:
    """Each row's `line`, `id`, label as `given`, and `truth`: its place in `names`, or else -1.

    Without a column of ids, a DataFrame's index serves, unless it just counts from 0.
    """
    index = table.index
    has_names = not ident and index is not None and not index.equals(pd.RangeIndex(len(index)))
    ids = index.to_flat_index() if has_names else table.verbatim(ident)
    given = table.words(label, reading.missing)
    truth = reading.places(given, names, f"{table.name}, {label!r}")
    return pd.DataFrame({"line": table.frame.index, "id": ids, "given": given, "truth": truth})
