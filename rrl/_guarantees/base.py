"""What every guarantee remembers of its calibration, to tell when its promise does not apply."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from rrl import _frames
from rrl._estimators.foreign import in_order
from rrl._guarantees.changes import Checksums, checksums
from rrl._store.state import State, Stored
from rrl._structure.graph import Graph


class Guarantee(Stored):
    """A promise about one fitted model, one graph or none, and one order of the columns.

    The model's checksums are compared only within one process. It is stored with its guarantee,
    so the guarantee stores only whether it had changed, and takes new checksums when it is opened.
    """

    _version = 2
    _wraps = "model"  # the attribute that holds it
    _had_graph: bool
    _graph: int | None = None  # its checksum, where that is known
    _names: list[Any] | None = None  # of the calibration rows' columns
    _volatile: tuple[int, ...] = ()  # the model's parts that change when it answers
    _was_changed = False

    @property
    def _wrapped(self) -> Any:
        return getattr(self, self._wraps)

    @cached_property
    def _checksums(self) -> Checksums:
        return checksums(self._wrapped)

    def _watch(self) -> None:
        """Take the model as it is now."""
        self._checksums = checksums(self._wrapped)
        self._was_changed = False

    @contextmanager
    def _calibrating(self, X: Any, graph: Graph | None = None) -> Iterator[Any]:
        """Give `X` in the model's order. If all goes well, remember the model, graph and names."""
        before = checksums(self._wrapped)
        X = in_order(X, self._wrapped)
        yield X
        self._watch()
        self._volatile = tuple(dict(self._checksums.items() - before.items()))
        self._had_graph = graph is not None
        self._graph = _graph_checksum(graph)
        self._names = _frames.names_of(X)

    def _model_changed(self) -> bool:
        now = checksums(self._wrapped)
        paths = (now.keys() - self._volatile).intersection(self._checksums)
        return self._was_changed or any(now[path] != self._checksums[path] for path in paths)

    def _check_calibrated(self) -> None:
        if not hasattr(self, "_had_graph"):
            raise RuntimeError(f"Call calibrate on this {type(self).__name__} first.")

    def _applies(self, graph: Graph | None, otherwise: str) -> bool:
        """False, with a warning, unless the model and the graph are those of the calibration."""
        self._check_calibrated()
        if self._model_changed():
            cause = f"The {self._wraps} has changed since it was calibrated"
        elif self._had_graph != (graph is not None):
            cause = f"This was calibrated {'with' if self._had_graph else 'without'} a graph"
        elif self._graph not in (_graph_checksum(graph), None):
            cause = "The graph has changed since it was calibrated"
        else:
            return True
        warnings.warn(f"{cause}, so {otherwise}. Call calibrate again.", stacklevel=3)
        return False

    def _in_order(self, X: Any) -> Any:
        """`X` with its columns as they were calibrated, as some models read by position.

        If it lacks some, the model gets too few, and refuses them unless it drops those anyway.
        If as many others stand in their place, we refuse them, unless a Pipeline can tell.
        """
        X = in_order(X, self._wrapped)
        names = self._names or []
        given = set(_frames.names_of(X) or ())
        if len(given) != len(names) or isinstance(self._wrapped, Pipeline):
            names = [name for name in names if name in given]
        return _frames.in_order(X, names)

    def __getstate__(self) -> State:
        return super().__getstate__() | {"_was_changed": self._model_changed()}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        self._checksums  # noqa: B018 (taken now, before anyone can refit the model)


def _graph_checksum(graph: Graph | None) -> int | None:
    if graph is None:
        return None
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be an rrl.Graph, not {type(graph).__name__}.")
    table = np.column_stack([graph.edges, graph.weights.astype(np.float32)])
    return zlib.crc32(table.astype("<f8").tobytes(), graph.n_nodes)
