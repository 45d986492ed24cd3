"""How reliable a representation is, and how reliable the predictions made from it are."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_array

from rrl._checks import (
    Array,
    as_floats,
    check_choice,
    check_count,
    check_same_shape,
    check_share,
    matching_floats,
)
from rrl._gaussians import Gaussians
from rrl._labels import select_labels
from rrl._structure.taxonomy import Taxonomy, lineages

__all__ = [
    "augrc",
    "aurc",
    "classification_scores",
    "coverage",
    "expected_calibration_error",
    "mistake_distance",
    "r_auroc",
    "risk_coverage_curve",
    "robustness",
    "stability",
]


def stability(
    mean: ArrayLike, perturbed: ArrayLike, *, squared: bool = False, scale_free: bool = False
) -> float:
    """How far the means (n, d) move when the inputs are perturbed. Lower is more stable.

    The paper defines it both as the average distance and, with `squared`, as the average squared
    distance. Shrinking every mean improves both, so `scale_free` measures distance in units of
    the root mean square distance of `mean` from its centre.

    >>> stability([[0, 0], [2, 0]], [[3, 4], [2, 0]])
    2.5
    """
    mean, perturbed = matching_floats(2, mean=mean, perturbed=perturbed)
    distance = np.linalg.norm(mean - perturbed, axis=1)
    if scale_free:
        if (mean == mean[0]).all():
            raise ValueError("The means are all equal, so they have no scale to divide by.")
        distance /= np.sqrt(mean.var(axis=0).sum())
    return float(np.mean(distance**2 if squared else distance))


def robustness(mean: ArrayLike, perturbed: ArrayLike, *, scale_free: bool = False) -> float:
    """The average distance that the means move when the graph is corrupted. Lower is more robust.

    The paper's two definitions differ in where `perturbed` comes from: an encoder *retrained*
    under the corrupted graph, or the same encoder with the graph *swapped* at test time, as in
    ``encoder.encode(X, group_graph=corrupted).mean``. `scale_free` is as in :func:`stability`.

    >>> robustness([[0], [4]], [[1], [3]], scale_free=True)
    0.5
    """
    return stability(mean, perturbed, scale_free=scale_free)


def coverage(
    z: Gaussians, reference: ArrayLike, level: float = 0.9, *, region: str = "ellipsoid"
) -> float:
    """The share of `reference` rows inside a region that holds `level` of their Gaussian.

    `region` is ``"ellipsoid"``, by the chi-squared quantile, or ``"ball"``. The paper leaves the
    ball's radius undefined. Here it is the `level` quantile of the distance from the mean, found
    from fixed quasi-random draws.

    >>> coverage(Gaussians([[0], [0]], 1.0), [[1], [3]])
    0.5
    """
    check_share(level, "level")
    check_choice(region, "region", ("ellipsoid", "ball"))
    mean, reference = matching_floats(2, mean=z.mean, reference=reference)
    d = reference.shape[1]
    if region == "ellipsoid":
        return float(np.mean(z.squared_mahalanobis(reference) <= stats.chi2.ppf(level, d)))
    # Rows with equal covariances share one radius.
    shapes = np.c_[z.variances, z._scales, z._factors.reshape(len(z), -1)]
    _, first, kind = np.unique(shapes, axis=0, return_index=True, return_inverse=True)
    draws = stats.norm.ppf(stats.qmc.Sobol(d, seed=0).random(4096)) ** 2
    spectra = (np.linalg.svdvals(z[i].covariance()[0]) for i in first)
    squared_radii = np.array([np.quantile(draws @ spectrum, level) for spectrum in spectra])
    return float(np.mean(((reference - mean) ** 2).sum(axis=1) <= squared_radii[kind.ravel()]))


def r_auroc(embeddings: ArrayLike, labels: ArrayLike, uncertainty: ArrayLike) -> float:
    """How well `uncertainty` picks out the rows whose nearest neighbour has another label.

    This is the R-AUROC of the URL benchmark (Kirchhof et al., 2023): the area under the ROC curve,
    where 0.5 is chance and 1 is perfect. A row's neighbour is the other row with the largest
    cosine. No classifier is needed, so the labels may be classes that the encoder never saw.

    >>> r_auroc([[1, 0], [9, 1], [1, 2]], ["a", "a", "b"], [0.1, 0.2, 0.9])
    1.0
    """
    embeddings = _directions(embeddings, "embeddings")
    check_count(len(embeddings), "The number of embeddings", 2)
    _, labels = select_labels(labels, None, len(embeddings))
    uncertainty = as_floats(uncertainty, "uncertainty")
    check_same_shape(labels=labels, uncertainty=uncertainty)
    search = NearestNeighbors(n_neighbors=1).fit(embeddings)
    wrong = labels[search.kneighbors(return_distance=False)[:, 0]] != labels
    if len(set(wrong)) == 1:
        which = "No" if wrong.all() else "Every"
        raise ValueError(f"{which} row's nearest neighbour has its label, so there is no R-AUROC.")
    return float(roc_auc_score(wrong, uncertainty))


def expected_calibration_error(
    correct: ArrayLike, confidence: ArrayLike, n_bins: int = 15
) -> float:
    """The gap between confidence and accuracy, averaged over rows within equal bins.

    Bins are ``(lo, hi]``, and a confidence of 0 belongs to the first.

    >>> round(expected_calibration_error([1, 0], [0.92, 1.0], n_bins=10), 2)
    0.46
    """
    counts, mean_confidence, accuracy = _calibration_bins(correct, confidence, n_bins)
    return float(np.average(np.abs(mean_confidence - accuracy), weights=counts))


def risk_coverage_curve(correct: ArrayLike, confidence: ArrayLike) -> tuple[Array, Array]:
    """``(coverage, risk)``: the error rate among the 1, 2, ..., n most confident rows.

    Any score that ranks rows will do as `confidence`. Ties are averaged over all their orders.

    >>> risk_coverage_curve([1, 0], [0.9, 0.6])
    (array([0.5, 1. ]), array([0. , 0.5]))
    """
    correct, confidence = _outcomes(correct, confidence)
    _, tie, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(tie, 1 - correct) / counts, counts)
    accepted = np.arange(1, len(correct) + 1)
    return accepted / len(correct), errors.cumsum() / accepted


def aurc(correct: ArrayLike, confidence: ArrayLike) -> float:
    """The area under the risk-coverage curve: the mean risk over its n points.

    >>> aurc([1, 1, 0, 0], [0.7] * 4)
    0.5
    """
    return float(risk_coverage_curve(correct, confidence)[1].mean())


def augrc(correct: ArrayLike, confidence: ArrayLike) -> float:
    """The area under the generalised risk (accepted *and* wrong), by the trapezoid rule.

    >>> augrc([1, 0], [0.9, 0.6])
    0.125
    """
    accepted, risk = risk_coverage_curve(correct, confidence)
    return float(np.trapezoid(np.r_[0, accepted * risk], np.r_[0, accepted]))


def classification_scores(y: ArrayLike, proba: ArrayLike, classes: ArrayLike) -> dict[str, float]:
    """Accuracy, ECE, AURC and AUGRC of probabilities whose columns follow `classes`.

    A label that is not in `classes` counts as a mistake. Text where `classes` holds numbers, or the
    reverse, is an error, and so is a missing label.

    >>> classification_scores(["a", "a"], [[0.9, 0.1], [0.4, 0.6]], ["a", "b"])["accuracy"]
    0.5
    """
    (proba,) = matching_floats(2, proba=proba)
    classes = np.asarray(classes)
    check_same_shape(classes=classes, **{"a row of proba": proba[0]})
    _, labels = select_labels(y, None, len(proba))
    _check_labels_can_match(labels.tolist(), classes.tolist())
    correct = classes[proba.argmax(axis=1)] == labels
    confidence = proba.max(axis=1)
    return {
        "accuracy": float(correct.mean()),
        "ece": expected_calibration_error(correct, confidence),
        "aurc": aurc(correct, confidence),
        "augrc": augrc(correct, confidence),
    }


def mistake_distance(y: ArrayLike, predicted: ArrayLike, taxonomy: Taxonomy) -> float:
    """How far mistakes land: the mean number of levels from the label up to a shared category.

    A sibling is 1 level away, and a cousin 2. Two top categories meet one level further
    up. `predicted` may come from :meth:`rrl.SelectiveClassifier.answer`: None, and an ancestor of
    the label, are not mistakes. With no mistakes the result is 0.

    >>> tree = Taxonomy({"cat": "pet", "dog": "pet", "fox": "wild"})
    >>> mistake_distance(["cat", "cat", "cat"], ["cat", "dog", "fox"], tree)
    1.5
    """
    answers = np.asarray(predicted, dtype=object)
    check_same_shape(y=np.asarray(y), predicted=answers)
    check_count(answers.size, "The number of answers")
    levels = []
    paths = lineages(taxonomy, select_labels(y, None, len(answers))[1].tolist())
    for path, answer in zip(paths, answers, strict=True):
        if answer is not None and answer not in path:
            shared = set(taxonomy.ancestors(answer))
            levels.append(sum(node not in shared for node in path))
    return float(np.mean(levels or 0))


def _check_labels_can_match(labels: list, classes: list) -> None:
    if set(labels) & set(classes):
        return
    message = f"No label is in classes: y starts {labels[:3]}, and classes starts {classes[:3]}."
    if any(isinstance(labels[0], text) != isinstance(classes[0], text) for text in (str, bytes)):
        raise ValueError(f"{message} Give both the same type.")
    warnings.warn(message, stacklevel=3)


def _calibration_bins(
    correct: ArrayLike, confidence: ArrayLike, n_bins: int
) -> tuple[Array, Array, Array]:
    """The size, mean confidence and accuracy of each bin that holds a row."""
    check_count(n_bins, "n_bins")
    correct, confidence = _outcomes(correct, confidence)
    if confidence.min() < 0 or confidence.max() > 1 + 1e-6:
        raise ValueError("confidence must lie between 0 and 1.")
    bins = np.searchsorted(np.arange(1, n_bins) / n_bins, confidence)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return counts, np.bincount(bins, confidence) / counts, np.bincount(bins, correct) / counts


def _outcomes(correct: ArrayLike, confidence: ArrayLike) -> tuple[Array, Array]:
    correct, confidence = matching_floats(1, correct=correct, confidence=confidence)
    if not np.isin(correct, (0, 1)).all():
        raise ValueError("correct must hold only booleans, or 0 and 1.")
    return correct, confidence


def _directions(rows: ArrayLike, name: str) -> Array:
    """A copy with rows of length 1, in single precision."""
    matrix = check_array(rows, dtype=np.float32, copy=True, input_name=name)
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=float))
    if not lengths.all():
        raise ValueError(f"Row {lengths.argmin()} of {name} is zero, so it has no cosine.")
    matrix /= lengths[:, None]
    return matrix
