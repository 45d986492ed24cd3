"""Checksums of a model's parts, which tell whether it has changed without keeping any row."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from random import Random
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_ITEMS = 16  # that are read of a list, such as a forest's trees: a refit changes them all
MOST_VALUES = 4096  # that are read of an array or a dict
# These say how a model runs, and not what it answers.
_SETTINGS = {"n_jobs", "verbose", "verbosity", "progress", "device", "memory", "random_state"}
_IGNORED = (type, FunctionType, ModuleType, Random, np.random.Generator, np.random.RandomState)
_PLAIN = (str, bytes, bytearray, int, float, np.generic)

Checksums = dict[int, int]  # of each part's value, by the checksum of its path


def checksums(model: Any) -> Checksums:
    """A checksum for each array, number and text that the model would pickle."""
    sums = {}
    for path, part in parts_of(model):
        if isinstance(part, np.ndarray) and part.dtype.kind not in "OV":
            value = part.flat[:: 1 + part.size // MOST_VALUES].tobytes()
        else:
            value = ascii(part if isinstance(part, _PLAIN) else type(part)).encode()
        sums[zlib.crc32(path.encode())] = zlib.crc32(value)
    return sums


def parts_of(model: Any) -> Iterator[tuple[str, Any]]:
    """The model, and whatever it holds, each with its path."""
    queue = [("", model)]  # it keeps each part alive, so that no other object gets its id
    seen = set()
    for path, part in queue:
        # A guarantee inside a model would ask for the model's checksums in turn.
        if part is None or isinstance(part, _IGNORED) or hasattr(type(part), "_checksums"):
            continue
        yield path, part
        if id(part) not in seen and not isinstance(part, _PLAIN):
            seen.add(id(part))
            with suppress(Exception):  # what cannot be pickled shows no parts
                queue += [(f"{path}/{key!a}", item) for key, item in _items(part)]


def _items(part: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(part, dict):
        return [pair for pair in islice(part.items(), MOST_VALUES) if pair[0] not in _SETTINGS]
    if isinstance(part, list | tuple):
        # Bare whole numbers are counters, as in a k-d tree, whose queries change them.
        items = [pair for pair in enumerate(part[:MOST_ITEMS]) if type(pair[1]) is not int]
        return [("length", len(part)), *items]
    if isinstance(part, np.ndarray):
        fields = [(name, part[name]) for name in part.dtype.names or ()]
        return enumerate(part.flat[:MOST_ITEMS]) if part.dtype == object else fields
    if hasattr(part, "__array__"):
        with suppress(Exception):  # such as a tensor that tracks gradients
            return [("array", np.asarray(part))]
    return enumerate(part.__reduce_ex__(4)[1:3])
