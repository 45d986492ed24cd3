"""Tables of any kind: a pandas, polars or Arrow frame, or an array.

A table is read as a pandas frame, and whatever is returned has the kind that was given.
"""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from rrl._checks import Array


def as_table(X: Any) -> Any:
    """A frame as it is. Records become a pandas frame, and the rest an array with NaN in gaps."""
    if isinstance(X, list | tuple):
        if X and isinstance(X[0], pd.Series):
            return pd.DataFrame(list(X))
        array = np.ma.stack(X) if any(map(np.ma.isMaskedArray, X)) else np.asarray(X)
        X = np.array(X, dtype=object) if array.dtype.kind == "U" else array
    if not isinstance(X, np.ndarray):
        return X
    if X.dtype.names:
        return pd.DataFrame({name: X[name] for name in X.dtype.names})
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, X)
    return np.where(pd.isna(X), np.nan, X) if X.dtype == object else X


def as_pandas(X: Any) -> pd.DataFrame:
    """A frame or a 2-D array, in pandas. It may share its cells with `X`."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return pd.DataFrame(X)
    return pd.DataFrame({cells.name: _series(cells) for cells in nw.from_native(X).iter_columns()})


def as_column(values: Any) -> Any:
    """A polars or Arrow column in pandas, with its nulls and whole numbers. Others stay."""
    if hasattr(values, "to_pylist"):
        return pd.Series(values.to_pylist())
    return pd.Series(values.to_list()) if nw.dependencies.is_polars_series(values) else values


def names_of(X: Any) -> list[Any] | None:
    """The names of a frame's columns, or None if `X` is no frame."""
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    if isinstance(X, np.ndarray):  # narwhals' check takes a third as long as the answer to one row
        return None
    return nw.from_native(X).columns if nw.dependencies.is_into_dataframe(X) else None


def take(X: Any, rows: Array) -> Any:
    """The `rows` of a frame or an array, by position."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows]
    return X[rows] if names_of(X) is None else nw.from_native(X)[rows].to_native()


def positions(X: Any, names: list[Any] | None) -> list[int] | None:
    """Where a frame has each of the `names`, or None if `X` is to be read as it stands.

    It is if it has just those names, or if either side has none. pandas' own 0, 1, 2 are none.
    """
    given = names_of(X)
    if not names or not given or given == names:
        return None
    position = {name: j for j, name in enumerate(given)}
    lacking = [name for name in names if name not in position]
    if lacking == names and given == list(range(len(given))):
        return None
    if len(position) < len(given) or len(set(names)) < len(names):
        raise ValueError("Some columns share a name, so they must come in the fitted order.")
    if lacking:
        raise ValueError(f"X lacks columns that were fitted, such as {lacking[:3]}.")
    return [position[name] for name in names]


def in_order(X: Any, names: list[Any] | None) -> Any:
    """A frame with just the columns `names`, in that order. Any other `X` stays as it is."""
    columns = positions(X, names)
    return nw.from_native(X)[:, columns].to_native() if columns else X


def completed(X: Any, names: list[Any] | None) -> Any:
    """A frame that has some of the `names`, with an empty column for each of the others."""
    given = set(names_of(X) or ())
    lacking = [name for name in names or () if name not in given]
    if not lacking or lacking == names:
        return X
    if isinstance(X, pd.DataFrame):
        return X.reindex(columns=[*X.columns, *lacking])
    empty = dict.fromkeys(lacking, nw.lit(None, nw.Float64))
    return nw.from_native(X).with_columns(**empty).to_native()


def with_cells(X: Any, changes: dict[int, tuple[Array, Array]]) -> Any:
    """A copy of a table. `changes` holds, by a column's position, rows' positions and new values.

    A column keeps its type if that can hold the values. NaN is written as a gap.
    """
    frame = as_pandas(X).copy()
    for j, (rows, values) in changes.items():
        frame.isetitem(j, _with_values(frame.iloc[:, j].array, rows, values))
    if isinstance(X, pd.DataFrame):
        return frame
    if isinstance(X, np.ndarray):
        return frame.to_numpy()
    table = nw.from_native(X)
    return table.with_columns(_like(table[:, j], frame.iloc[:, j]) for j in changes).to_native()


def holds(dtype: Any, values: Array) -> bool:
    """Whether a pandas `dtype` can hold the `values`: exactly, or as floats of its precision."""
    if values.dtype.kind == "f" and pd.api.types.is_float_dtype(dtype):
        return True
    try:
        with np.errstate(invalid="ignore"):
            stored = pd.Series(values).astype(dtype).to_numpy(dtype=object)
    except (TypeError, ValueError):
        return False
    return np.array_equal(stored[pd.notna(stored)], values[pd.notna(values)])


def _series(cells: Any) -> pd.Series:
    """A polars or Arrow column in pandas. Text goes by a list, as NumPy loses some nulls."""
    if cells.dtype.is_numeric():
        return pd.Series(cells.cast(nw.Float64).to_numpy())
    is_listed = cells.dtype in (nw.Categorical, nw.Enum)
    return pd.Series(cells.to_list(), dtype="category" if is_listed else object)


def _with_values(cells: Any, rows: Array, values: Array) -> Any:
    """A pandas array, with new `values` in some `rows`."""
    if isinstance(cells, pd.Categorical):
        cells = cells.add_categories(pd.Index(values).dropna().difference(cells.categories))
    elif not holds(cells.dtype, values):
        cells = pd.array(cells, dtype=values.dtype)
    cells[rows] = pd.array(values, dtype=cells.dtype)
    return cells


def _like(old: Any, cells: pd.Series) -> Any:
    """The `cells` as a polars or Arrow column, in the `old` one's type if that holds them."""
    values = cells.to_numpy(dtype=object, na_value=None).tolist()
    new = nw.new_series(old.name, values, backend=old.implementation)
    if old.dtype == nw.Unknown or (old.dtype.is_numeric() and cells.dtype != float):
        return new  # text, in a column that had only gaps
    if old.dtype.is_integer() and (cells % 1).any():
        return new
    native = old.to_native()
    dtype = native.type if old.implementation.is_pyarrow() else native.dtype
    return nw.from_native(new.to_native().cast(dtype), series_only=True).alias(old.name)
