"""Embeddings: a list of numbers in one cell, as NumPy, PyTorch, Spark or a database wrote it."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from rrl_audit.arrays import Array
from rrl_audit.reading.table import LIMITS

INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")  # from pd.cut
SHORTENED = re.compile(r"(?s)\s*([\w.]+\()?\[[\[\s]*[-+.]?\d([^\]]*(\],?\s*)?(\.\.\.|…).*|[^\])]*)")
_LIST = re.compile(r"\s*([a-zA-Z_][\w.]*\(|[\[({]|(-?\d+\.\d+(e[-+]\d+)?[ ,;]+){2}-?\d)")
_NOT_NUMBERS = re.compile(r"[a-zA-Z_][\w.]*\(|\][^\]]*$")  # np.float32( and a last ], dtype=…)
_PUNCTUATION = str.maketrans("[](){},;'\"", " " * 10)
_SPARK = re.compile(r"\((\d+), ?\[([\d, ]*)\], ?\[(.*)\]\)")  # size, indices and values


def vector(cell: Any) -> Array | None:
    """The numbers in a cell, if it holds several."""
    with suppress(TypeError, ValueError, KeyError, IndexError):
        if isinstance(cell, str):
            if sparse := _SPARK.fullmatch(cell):
                return _dense(int(sparse[1]), _items(sparse[2]), _items(sparse[3]))
            if not _LIST.match(cell) or SHORTENED.fullmatch(cell):
                return None
            cell = _items(_NOT_NUMBERS.sub(" ", cell) if "(" in cell else cell)
        if isinstance(cell, dict):  # Spark's vector in Parquet
            if cell["indices"] is not None:
                return _dense(int(cell["size"]), cell["indices"], cell["values"])
            cell = cell["values"]
        if hasattr(cell, "tolist"):  # a tensor, or Parquet's array of arrays
            cell = cell.tolist()
        if isinstance(cell, list | tuple) and np.size(cell) > 1:
            return np.ravel(np.array(cell, float))
    return None


def _items(text: str) -> list[str]:
    return text.replace("None", "nan").replace("null", "nan").translate(_PUNCTUATION).split()


def _dense(size: int, indices: Any, values: Any) -> Array:
    dense = np.zeros(size if size <= LIMITS["columns"] else 0)
    dense[np.array(indices, int)] = values
    return dense
