"""The type of each column, decided once: between a user's table and a matrix of floats."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from rrl import _frames
from rrl._checks import Array

MIN_ROWS = 3  # that hold a value before it may be stored
OVERLAPS = 20  # rows that independent indicators would share, if sharing none makes them a block
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


@dataclass(frozen=True, eq=False)
class Columns:
    """A column is a number or a category. In the matrix, a level is its position in `levels`.

    A level of fewer than three rows is not stored. A column that had any is *open*: each value that
    is none of its levels gets the number ``len(levels)``, which stands for "some rare level". In
    any other column such a value is a gap, and so is new blank text anywhere. Dates, like
    identifiers, are open and have no levels.

    >>> frame = pd.DataFrame({"size": [1, 2, 3, 4, 5, 6], "shop": list("aaabbb")})
    >>> columns = Columns.of(frame)
    >>> columns.read(pd.DataFrame({"shop": ["b", "new"], "size": [7, None]}))
    array([[ 7.,  1.],
           [nan, nan]])
    """

    names: list[Any]  # the columns' positions, if the table had no names
    named: bool
    levels: dict[int, list[Any]]  # of each category, by its column's position
    # For each open category, the checksums of the rare levels that alone count, or else None.
    rare: dict[int, Array | None]
    whole: Array  # (m,) whether a column held whole numbers only
    blocks: list[Array]  # the columns of each category that was spelled as indicators
    dtypes: list[str]  # of a pandas frame, by name

    @classmethod
    def of(cls, X: Any, *, checksums: bool = False) -> Self:
        """The types of a frame or an array.

        With `checksums`, rare levels are told from unseen ones, unless unseen ones are to be
        expected. That is for a model which holds those levels itself.
        """
        X = checked(X)
        frame = _frames.as_pandas(X)
        levels: dict[int, list[Any]] = {}
        rare: dict[int, Array | None] = {}
        for j, (_, cells) in enumerate(() if _is_numeric(X) else frame.items()):
            if (counts := _level_counts(cells)) is None:
                continue
            levels[j] = counts.index[counts >= MIN_ROWS].tolist()
            if len(few := counts.index[counts < MIN_ROWS]):
                expects_unseen = not levels[j] or (counts == 1).sum() > np.sqrt(len(cells))
                rare[j] = np.unique(_checksums(few)) if checksums and not expects_unseen else None
        names = frame.columns.tolist()
        named = not isinstance(X, np.ndarray)
        dtypes = list(map(str, X.dtypes)) if isinstance(X, pd.DataFrame) else []
        columns = cls(names, named, levels, rare, np.zeros(0), [], dtypes)
        rows = columns.read(X)
        whole: Any = ~(rows > np.floor(rows)).any(axis=0)
        return replace(columns, whole=whole, blocks=_indicator_blocks(rows, columns.categorical))

    @property
    def categorical(self) -> Array:
        """Whether each column is a category, (m,)."""
        return np.isin(range(len(self.names)), list(self.levels))

    def complete(self, X: Any) -> Any:
        """The table `X`, with an empty column for each of ours that a frame lacks."""
        return _frames.completed(checked(X), self.names if self.named else None)

    def read(self, X: Any) -> Array:
        """The (n, m) matrix, with NaN in each gap.

        A frame is read by name, and its other columns are ignored.
        """
        rows = self._select(X)
        if self.levels or not _is_numeric(rows):
            frame = _frames.as_pandas(rows)
            numbers = [self._numbers(j, cells) for j, (_, cells) in enumerate(frame.items())]
            rows = np.column_stack(numbers)
        if np.isinf(rows).any():
            name = self.names[np.isinf(rows).any(axis=0).argmax()]
            raise ValueError(f"Column {name!r} of X contains infinity.")
        return rows if rows.dtype.kind == "f" else rows.astype(float)

    def unseen(self, X: Any) -> dict[int, Array]:
        """For each category with values that are none of its levels: those, and None elsewhere."""
        frame = _frames.as_pandas(self._select(X))
        unseen = {}
        for j, levels in self.levels.items():
            cells = frame.iloc[:, j].to_numpy(dtype=object)
            is_new = pd.notna(cells) & ~pd.Index(cells).isin(levels)
            is_new[is_new] = ~_is_blank(cells[is_new])
            if levels and is_new.any():
                unseen[j] = np.where(is_new, cells, np.array(None))
        return unseen

    def write(
        self, X: Any, rows: Array, cells: Array | None = None, *, rare_as: str | None = None
    ) -> Any:
        """A copy of `X`, in its own kind and types, that holds the marked `cells` of the matrix.

        By default those are the cells where `rows` differs from `X`. Whole numbers stay whole. A
        rare level has no spelling, so it is written only if `rare_as` gives it one.
        """
        X = checked(X)
        if cells is None:
            cells = ~np.isclose(rows, self.read(X), rtol=0, atol=0, equal_nan=True)
        if _is_numeric(X) and not self.levels:
            return np.where(cells, rows, X).astype(np.result_type(X, 1.0))
        positions = _frames.positions(X, self.names if self.named else None)
        changes = {}
        for j in np.flatnonzero(cells.any(axis=0)).tolist():
            at = np.flatnonzero(cells[:, j])
            values = rows[at, j].astype(float)
            if j in self.levels:
                spellings = np.fromiter([*self.levels[j], rare_as, np.nan], dtype=object)
                values = spellings[np.nan_to_num(values, nan=-1).astype(int)]
                is_spelled = values != np.array(None)
                at, values = at[is_spelled], values[is_spelled]
            elif self.whole[j]:
                values = values.round()
            changes[positions[j] if positions else j] = at, values
        return _frames.with_cells(X, changes)

    def as_fitted(self, X: Any) -> Any:
        """`X` as a model that was fitted with us expects it: with our names, order and dtypes."""
        X = self._select(X)
        if not self.named:
            return X if isinstance(X, np.ndarray) else checked(_frames.as_pandas(X).to_numpy())
        if _frames.names_of(X) != self.names:
            X = pd.DataFrame(X).set_axis(self.names, axis=1)
        if isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            for j, (wanted, given) in enumerate(zip(self.dtypes, X.dtypes, strict=False)):
                if str(given) != wanted and _frames.holds(wanted, X.iloc[:, j].to_numpy()):
                    X.isetitem(j, X.iloc[:, j].astype(wanted))
        return X

    def _select(self, X: Any) -> Any:
        """`X` with our columns only, in their order. It goes by position unless both have names."""
        X = _frames.in_order(checked(X), self.names if self.named else None)
        if X.shape[1] != len(self.names):
            raise ValueError(f"X has {X.shape[1]} columns, but {len(self.names)} were fitted.")
        return X

    def _numbers(self, j: int, cells: pd.Series) -> Array:
        """Column j of the matrix."""
        if j not in self.levels:
            try:
                return cells.to_numpy(dtype=float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                message = f"Column {self.names[j]!r} held numbers when it was fitted: {error}"
                raise type(error)(message) from None
        codes, values = cells.array.factorize()
        values = np.asarray(values, dtype=object)
        position = {level: number for number, level in enumerate(self.levels[j])}
        numbers = np.array([position.get(value, np.nan) for value in values])
        if j in self.rare:
            rare = self.rare[j]
            is_rare = ~_is_blank(values) if rare is None else np.isin(_checksums(values), rare)
            numbers = np.where(np.isnan(numbers) & is_rare, len(position), numbers)
        return np.append(numbers, np.nan)[codes]  # a gap's code is -1


def checked(X: Any) -> Any:
    """A frame, or a 2-D array, that has rows and columns."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and _is_numeric(X):
        return X  # scikit-learn's checks take as long as the answer to one row
    X = _frames.as_table(X)
    if _frames.names_of(X) is None:
        return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if 0 in X.shape:
        raise ValueError(f"X has {X.shape[0]} samples and {X.shape[1]} columns; it needs both.")
    return X


def _is_numeric(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


def _level_counts(cells: pd.Series) -> pd.Series | None:
    """How many rows hold each level, in sorted order, or None for a column of numbers."""
    kind = pd.api.types.infer_dtype(cells)
    if kind == "boolean":
        return pd.Series(MIN_ROWS, index=[False, True])
    if kind in _NUMBERS or cells.dtype.kind in "iuf":
        return None
    if kind.startswith(("date", "time", "period")):
        return pd.Series([1])
    if kind.startswith("mixed") and not all(map(pd.api.types.is_scalar, cells)):
        raise TypeError(f"Column {cells.name!r}: each argument must be a string or a number.")
    return cells.astype(object).value_counts().sort_index(key=lambda levels: levels.map(str))


def _is_blank(values: Array) -> Array:
    return np.array([not str(value).strip() for value in values], dtype=bool)


def _checksums(values: Any) -> Array:
    return np.array([zlib.crc32(str(value).encode()) for value in values])


def _indicator_blocks(rows: Array, categorical: Array) -> list[Array]:
    """The runs of neighbouring columns of 0 and 1 that spell one category."""
    on = rows == 1
    is_binary = ~categorical & (on | (rows == 0) | np.isnan(rows)).all(axis=0)
    runs: list[list[int]] = []
    for j in np.flatnonzero(is_binary).tolist():
        if runs and runs[-1][-1] == j - 1 and not on[np.ix_(on[:, j], runs[-1])].any():
            runs[-1].append(j)
        else:
            runs.append([j])
    return [np.array(run) for run in runs if _is_category(rows[:, run])]


def _is_category(indicators: Array) -> bool:
    """Whether columns that share no row have a 1 in each row, or share none by more than chance."""
    counts = np.nansum(indicators, axis=0)
    overlaps = (counts.sum() ** 2 - counts @ counts) / 2 / len(indicators)
    is_complete = indicators.any(axis=1).all() and np.count_nonzero(counts) > 1
    return bool(is_complete or overlaps > OVERLAPS)
