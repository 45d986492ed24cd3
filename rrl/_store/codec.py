"""Turn fitted objects into JSON and plain arrays, and back. chapters/model_files.md is the key."""

import math
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from rrl._store.records import name_of, named
from rrl._store.state import Stored

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
# The other values that one call makes from their parts.
_MAKERS: dict[str, Callable[..., Any]] = {
    "slice": slice,
    "range": range,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "timestamp": pd.Timestamp,
    "interval": pd.Interval,
    "period": pd.Period,
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Encoder:
    """Spell values as JSON, and collect their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[NDArray] = []
        self._records: dict[int, Any] = {}  # by their ids, in the order of their numbers

    def encode(self, value: Any, where: str) -> Any:
        """The JSON for `value`. An error calls it `where`."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:
            return [self.encode(item, f"{where}[{i}]") for i, item in enumerate(value)]
        if kind is np.ndarray and not value.dtype.hasobject:
            self.arrays.append(np.array(value))  # in its memory order, which affects rounding
            return {"array": len(self.arrays) - 1}
        if id(value) in self._records:
            return {"same": list(self._records).index(id(value))}
        if name := name_of(kind):
            number = len(self._records)
            self._records[id(value)] = value
            state = value.__getstate__() if isinstance(value, Stored) else value._asdict()
            fields = {key: self.encode(state[key], f"{where}.{key}") for key in state}
            return {"record": [name, number, fields]}
        tag, parts = _take_apart(value, where)
        return {tag: [self.encode(part, where) for part in parts]}


class Decoder:
    """Rebuild values from their JSON, given a function that reads an array by its number."""

    def __init__(self, read_array: Callable[[int], NDArray]) -> None:
        self._read_array = read_array
        self._records: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        match tag:
            case "float":
                return float(content)
            case "array":
                return self._read_array(content)
            case "function":
                return named(content)
            case "same":
                return self._records[content]
            case "record":
                return self._record(*content)
        return _put_together(tag, self.decode(content))

    def _record(self, name: str, number: int, stored: dict[str, Any]) -> Any:
        kind = named(name)
        if issubclass(kind, Stored):
            record = self._records[number] = kind.__new__(kind)  # as a field may refer back to it
            record.__setstate__(self._fields(stored))
        else:
            record = self._records[number] = kind(**self._fields(stored))
        return record

    def _fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {field: self.decode(node) for field, node in stored.items()}


def _take_apart(value: Any, where: str) -> tuple[str, Iterable]:
    """A tag, and the simpler values from which `_put_together` makes `value` again."""
    kind = type(value)
    tag = kind.__name__.lower()
    if kind is dict:
        return tag, map(list, value.items())
    if kind is tuple:
        return tag, value
    if kind in (set, frozenset):
        return tag, sorted(value, key=repr)
    if kind in (date, datetime, Decimal, pd.Timestamp):
        return tag, [str(value)]
    if kind is np.ndarray:
        return "objects", [list(value.shape), value.ravel().tolist()]
    if value is pd.NA:
        return "missing", []
    match value:
        case slice() | range():
            return tag, [value.start, value.stop, value.step]
        case np.generic():
            return "scalar", [np.asarray(value)]
        case sparse.csr_array() | sparse.csc_array():
            return value.format, [list(value.shape), value.data, value.indices, value.indptr]
        case np.random.Generator():
            return tag, [value.bit_generator.state]
        case np.random.RandomState():
            return "random state", [value.get_state()]
        case pd.Interval():
            return tag, [value.left, value.right, value.closed]
        case pd.Period():
            return tag, [str(value.start_time), value.freqstr]
        case pd.api.extensions.ExtensionArray():
            return "pandas array", [pd.Series(value)]
        case pd.Index():
            return "index", [value.to_numpy(), list(value.names)]
        case pd.Series():
            return "series", [value.to_numpy(), value.index, str(value.dtype), value.name]
        case pd.DataFrame():
            columns = [column.reset_index(drop=True) for _, column in value.items()]
            return "table", [columns, value.index, value.columns]
    raise TypeError(
        f"Cannot save {where}, which is a {kind.__module__}.{kind.__qualname__}. A model file "
        "holds only rrl's own models and plain data, because loading it must run no other code. "
        "Use pickle.dump or joblib.dump instead, and open such a file only if you trust it."
    )


def _put_together(tag: str, parts: list[Any]) -> Any:
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts)
    if tag in _MAKERS:
        return _MAKERS[tag](*parts)
    match tag, parts:
        case "scalar", [array]:
            return array[()]
        case "objects", [shape, items]:
            return np.fromiter(items, object).reshape(shape)
        case "csr" | "csc", [shape, *arrays]:
            matrix = getattr(sparse, f"{tag}_array")(tuple(arrays), tuple(shape))
            matrix.check_format()  # SciPy's products trust the indices
            return matrix
        case "generator", [state] if state["bit_generator"] in _BIT_GENERATORS:
            bits = getattr(np.random, state["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case "random state", [state]:
            legacy = np.random.RandomState()
            legacy.set_state(state)
            return legacy
        case "missing", []:
            return pd.NA
        case "pandas array", [series]:
            return series.array
        case "index", [values, [name]]:
            return pd.Index(values, name=name)
        case "index", [values, names]:
            return pd.MultiIndex.from_tuples(values, names=names)
        case "series", [values, index, dtype, name]:
            # Before pandas 3, "str" would turn an empty cell into the text "nan".
            return pd.Series(values, index, None if dtype == "str" else dtype, name)
        case "table", [columns, index, names]:
            table = pd.DataFrame(dict(enumerate(columns)), index=range(len(index)))
            return table.set_axis(index).set_axis(names, axis=1)
    raise ValueError(f"it holds a {tag!r:.80}, which rrl does not know")
