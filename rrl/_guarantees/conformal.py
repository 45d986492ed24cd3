"""Split conformal prediction, for labels and for representations."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rrl._checks import Array, check_same_shape, check_share
from rrl._estimators.intervals import conformal_quantile, rows_needed
from rrl._guarantees.base import Guarantee
from rrl._guarantees.ids import listed
from rrl._guarantees.scores import SLACK
from rrl._guarantees.strata import CalibrationRows, ClassGuarantee
from rrl._guarantees.wrapped import encoding
from rrl._labels import as_mask, check_index
from rrl._structure.graph import Graph

ZERO_RADIUS = 1e-6  # a Mahalanobis distance below this is rounding


class PredictionSets(ClassGuarantee):
    """Conformal prediction sets, which hold the true label with probability at least `coverage`.

    The promise is an average over calibration sets and over new rows exchangeable with the
    calibration rows, on which the model must not have trained. It says nothing of one row, or
    of shifted rows. On a graph it holds if the calibration nodes were drawn at random. A set can
    be empty. A calibration label that the model never saw counts as a miss.

    Parameters
    ----------
    model : fitted classifier, Pipeline or None
        It is not copied. If you refit or teach it, calibrate again: until then the sets warn and
        hold every label. With None, `X` holds the probabilities, and the classes are its columns'
        names or numbers.
    coverage : float
    per_class : bool
        Promise `coverage` within every true class. Otherwise a rare class can be missed entirely.

    Attributes
    ----------
    threshold_ : float or array
        The probability that a label needs to be in the set. It has an axis for `groups_` if there
        are any, then one for the classes with `per_class`.
    groups_ : array or None

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.linspace(-1, 1, 40)[:, None], np.repeat(["no", "yes"], 20)
    >>> model = LogisticRegression().fit(X[::2], y[::2])
    >>> PredictionSets(model).calibrate(X[1::2], y[1::2]).predict_sets([[0.9]])
    array([[False,  True]])
    """

    __module__ = "rrl"

    def __init__(self, model: Any, coverage: float = 0.9, per_class: bool = False) -> None:
        self.model = model
        self.coverage = coverage
        self.per_class = per_class

    def calibrate(
        self,
        X: Any,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        labeled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Set the threshold from the rows that the boolean mask `labeled` marks, or from all.

        `groups` names each row's group, such as its site. The promise then holds within each.
        """
        check_share(self.coverage, "coverage")
        with self._calibrating(X, graph) as X:
            rows = self._calibration_rows(X, y, graph, labeled, groups)
        self.groups_ = rows.names
        self.threshold_ = self._as_attribute(self._lowest_covered(rows.scores.proba, rows))
        self._cuts = self._lowest_covered(rows.scores.odds, rows) - SLACK  # which adds coverage
        if message := self._caution(rows):
            warnings.warn(message, stacklevel=2)
        return self

    def predict_sets(
        self, X: Any, *, graph: Graph | None = None, groups: ArrayLike | None = None
    ) -> Array:
        """Booleans of shape (n, classes), with columns in the order of ``model.classes_``."""
        scores, group = self._read(X, graph, groups, "every set holds every label")
        return (scores.odds >= self._cuts[group]) | np.c_[group < 0]

    def _lowest_covered(self, values: Array, rows: CalibrationRows) -> Array:
        """The conformal quantile of the labels' `values`, from the top, by group and stratum."""
        scores = np.where(rows.truth < 0, np.inf, -values[np.arange(len(values)), rows.truth])
        table = []
        for members in rows.members:
            parts = [scores[members[stratum]] for stratum in self._strata(rows, members)]
            table.append([conformal_quantile(part, self.coverage) for part in parts])
        return -np.array(table)

    def _caution(self, rows: CalibrationRows) -> str | None:
        """What the promise lacks or hides, as seen on the calibration rows."""
        if (full := np.isinf(self._cuts)).any():
            where = rows.naming(full.any(axis=1))
            held = listed(rows.scores.classes[full.any(0)]) if self.per_class else "every label"
            return (
                f"{coverage_needs(self.coverage)}{' of each class' * self.per_class} to calibrate, "
                f"and enough labels that the model knows. So sets{where} always hold {held}."
            )
        missed = rows.scores.odds_of(rows.truth) < self._cuts[rows.group, 0]
        if not self.per_class and (poor := rows.neglected(True, missed, 1 - self.coverage)):
            return f"The sets cover overall but often miss {poor}. Use per_class=True."
        return None


class ConfidenceRegions(Guarantee):
    """Conformal ellipsoids, which hold a row's reference representation at the rate `coverage`.

    Each has the shape of the row's covariance, and all share one Mahalanobis radius. The promise
    is an average over rows exchangeable with the calibration rows, on which the encoder must not
    have trained. After calibrating on mixed noise, coverage at any one level is not guaranteed.
    On a graph the promise holds if the calibration nodes were drawn at random.

    Real data has no true representation. Use the clean rows' encodings as `Z`, and perturbed
    copies of those rows as `X`.

    Parameters
    ----------
    encoder : fitted encoder or Pipeline
        It is not copied. If you refit it, calibrate again: until then the regions warn and hold
        everything. With only ``transform`` and no ``encode``, the regions are balls.
    coverage : float

    Attributes
    ----------
    radius_ : float

    Examples
    --------
    >>> import rrl
    >>> world = rrl.datasets.make_world(3000, random_state=0)
    >>> X, Z = np.split(world.X, 3), np.split(world.Z, 3)
    >>> regions = ConfidenceRegions(rrl.RidgeEncoder().fit(X[0], Z[0])).calibrate(X[1], Z[1])
    >>> print(regions.contains(X[2], Z[2]).mean().round(1))
    0.9
    """

    __module__ = "rrl"

    _wraps = "encoder"

    def __init__(self, encoder: Any, coverage: float = 0.9) -> None:
        self.encoder = encoder
        self.coverage = coverage

    def calibrate(
        self, X: Any, Z: ArrayLike, *, graph: Graph | None = None, labeled: ArrayLike | None = None
    ) -> Self:
        """Set the radius from the rows that the boolean mask `labeled` marks, or from all."""
        check_share(self.coverage, "coverage")
        check_index(X, Z=Z, labeled=labeled)
        with self._calibrating(X, graph) as X:
            z = encoding(self.encoder, X, graph)
            Z = np.asarray(Z)
            check_same_shape(encoding=z.mean, Z=Z)
            mask = as_mask(labeled, len(z))
            distances = np.sqrt(z[mask].squared_mahalanobis(Z[mask]))
            self.radius_ = covering(distances, self.coverage, "every region is the whole space")
        if self.radius_ < ZERO_RADIUS:
            warnings.warn(
                "The radius is 0, because Z is the encoding of X itself. Calibrate on perturbed "
                "rows, with the clean rows' encoding as Z.",
                stacklevel=2,
            )
        return self

    def contains(self, X: Any, Z: ArrayLike, *, graph: Graph | None = None) -> Array:
        """Whether the region of ``X[i]`` holds ``Z[i]``, shape (n,)."""
        radius = self.radius_ if self._applies(graph, "every region holds everything") else np.inf
        distances = np.sqrt(encoding(self.encoder, self._in_order(X), graph).squared_mahalanobis(Z))
        return distances <= radius * (1 + SLACK) + ZERO_RADIUS


def covering(scores: Array, coverage: float, otherwise: str) -> float:
    """The conformal quantile. If the scores are too few it is infinite, with a warning."""
    quantile = conformal_quantile(scores, coverage)
    if quantile == np.inf:
        message = f"{coverage_needs(coverage)} to calibrate, not {len(scores)}, so {otherwise}."
        warnings.warn(message, stacklevel=3)
    return quantile


def coverage_needs(coverage: float) -> str:
    """The start of a warning about too few calibration rows."""
    return f"{100 * coverage:g}% coverage needs {rows_needed(coverage)} rows"
