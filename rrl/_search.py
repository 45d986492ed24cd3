"""Search with a query that may be damaged: conformal sets of nearest documents."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from rrl._checks import Array, check_same_shape, check_share
from rrl._gaussians import Gaussians
from rrl._guarantees.base import Guarantee
from rrl._guarantees.conformal import covering
from rrl._guarantees.scores import SLACK
from rrl._guarantees.wrapped import encoding
from rrl._labels import check_index
from rrl.metrics import _directions

SIMILARITIES_AT_ONCE = 2**22  # this bounds the memory, whatever the number of queries


class NeighborSets(Guarantee):
    """Sets of documents that hold the clean query's best one with probability at least `coverage`.

    The best document is the one with the largest cosine. A query's set holds every document whose
    similarity to its mean falls short of the largest by at most a margin. The margin is in
    proportion to the root of the query's trace, so a query that looks clean gets a small set.

    The promise is conformal: an average over calibration sets, and over new queries exchangeable
    with the calibration queries, on which the encoder must not have trained. So calibrate on the
    mix of clean and damaged queries that you expect. The damaged ones alone are covered less often.

    Parameters
    ----------
    encoder : fitted encoder or Pipeline
        Usually ``RidgeEncoder("learned")``. It is not copied. If you refit it, calibrate again:
        until then the sets warn and hold every document. With only ``transform`` and no
        ``encode``, every trace is the same.
    documents : array of shape (documents, d)
        Their embeddings. A copy is kept, and saved with the sets, which keep no query.
        Other documents need new sets.
    coverage : float

    Attributes
    ----------
    margin_ : float
        In standard deviations of a query's similarities to all documents, for a trace of 1.

    Examples
    --------
    >>> import rrl
    >>> clean = np.random.default_rng(0).normal(size=(3000, 8))
    >>> X, Z = np.split(rrl.shifts.mixed_noise(clean, 0.5, 1), 3), np.split(clean, 3)
    >>> encoder = rrl.RidgeEncoder("learned").fit(X[0], Z[0])
    >>> sets = NeighborSets(encoder, np.eye(8), coverage=0.9).calibrate(X[1], Z[1])
    >>> print(sets.predict_sets(X[2])[range(1000), Z[2].argmax(axis=1)].mean().round(1))
    0.9
    """

    __module__ = "rrl"

    _wraps = "encoder"

    margin_: float

    def __init__(self, encoder: Any, documents: ArrayLike, coverage: float = 0.95) -> None:
        self.encoder = encoder
        self.coverage = coverage
        self._documents = _directions(documents, "documents")

    def calibrate(self, queries: Any, clean: ArrayLike) -> Self:
        """Set the margin from `queries`, as the encoder takes them, and their clean embeddings."""
        check_share(self.coverage, "coverage")
        check_index(queries, clean=clean)
        with self._calibrating(queries) as queries:
            z = encoding(self.encoder, queries, None)
            clean = _directions(clean, "clean")
            check_same_shape(encoding=z.mean, clean=clean)
            check_same_shape(document=self._documents[0], query=z.mean[0])
            scores = np.empty(len(z))
            for rows, shortfalls, units in self._shortfalls(z):
                best = (clean[rows] @ self._documents.T).argmax(axis=1, keepdims=True)
                scores[rows] = (np.take_along_axis(shortfalls, best, axis=1) / units)[:, 0]
            self.margin_ = covering(scores, self.coverage, "every set holds every document")
        return self

    def predict_sets(self, queries: Any) -> Array:
        """Booleans of shape (n, documents). They take a byte each, so batch many queries."""
        margin = self.margin_ if self._applies(None, "every set holds every document") else np.inf
        z = encoding(self.encoder, self._in_order(queries), None)
        sets = np.empty((len(z), len(self._documents)), dtype=bool)
        for rows, shortfalls, units in self._shortfalls(z):
            sets[rows] = shortfalls <= margin * units + SLACK  # which can only add coverage
        return sets

    def _shortfalls(self, z: Gaussians) -> Iterator[tuple[slice, Array, Array]]:
        """For a few queries at a time: each cosine's gap to the largest, and the margin's unit."""
        means = normalize(z.mean).astype(np.float32)
        deviations = np.sqrt(z.trace())[:, None]
        for rows in gen_batches(len(z), 1 + SIMILARITIES_AT_ONCE // len(self._documents)):
            cosines = means[rows] @ self._documents.T
            spread = cosines.std(axis=1, keepdims=True) + SLACK
            yield rows, cosines.max(axis=1, keepdims=True) - cosines, spread * deviations[rows]
