"""A table from what Python holds: any library's frame, records, or an array."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from rrl._frames import as_column
from rrl_audit.reading import cells
from rrl_audit.reading.table import Table, check_size


def from_memory(data: Any, name: str) -> Table:
    """The table, whose lines count from 1. The named levels of an index become extra columns."""
    data = _in_pandas(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(data)
        index = frame.index
        named = data.ndim == 2 or data.name is not None
    else:
        frame = _from_array(data, name)
        index = None
        named = False
    levels = [level for level in frame.index.names if level and level not in frame]
    frame = frame.assign(**{str(level): frame.index.get_level_values(level) for level in levels})
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    extras = list(map(cells.text, levels))
    return Table.of(name, frame, list(frame), named, extras=extras, index=index)


def _from_array(data: Any, name: str) -> pd.DataFrame:
    """A dense, masked or sparse array, or lists, with the columns X[0], X[1] and so on."""
    if not sparse.issparse(data):
        data = np.asanyarray(data, object if isinstance(data, list | tuple) else None)
    if data.ndim not in (1, 2):
        raise ValueError(f"{name} must have rows and columns, but has shape {data.shape}.")
    check_size(name, *data.shape)
    return pd.DataFrame(data.toarray() if sparse.issparse(data) else data).rename(
        columns="X[{}]".format
    )


def _in_pandas(data: Any) -> Any:
    """Whatever has names for its columns, as a pandas frame."""
    if isinstance(data, Mapping) and any(map(pd.api.types.is_list_like, data.values())):
        return pd.DataFrame(data)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return pd.DataFrame(np.ravel(data))
    if hasattr(type(data), "columns") and not isinstance(data, pd.DataFrame):  # polars, Arrow
        columns = nw.from_native(data).lazy().collect().iter_columns()
        return pd.DataFrame({column.name: _values(column) for column in columns})
    if isinstance(data, Mapping) or hasattr(data, "_fields"):
        data = [data]
    if isinstance(data, list | tuple) and data and all(map(_has_names, data)):
        return pd.DataFrame(row._asdict() if hasattr(row, "_fields") else dict(row) for row in data)
    return as_column(data)


def _values(column: nw.Series[Any]) -> Any:
    """NumPy loses a dictionary's nulls, and the last digits of an id beside a null."""
    if column.dtype.is_integer() and column.null_count():
        return pd.array(column.to_list())
    return column.to_numpy() if column.dtype.is_numeric() else column.to_list()


def _has_names(row: Any) -> bool:
    if isinstance(row, pd.Series):
        return not isinstance(row.index, pd.RangeIndex)
    return isinstance(row, Mapping) or hasattr(row, "_fields")
