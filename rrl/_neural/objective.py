"""The whole objective on one minibatch: the task losses, and their sum with `rrl.losses`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rrl import losses
from rrl._checks import Array
from rrl._neural.layers import VarianceHead, Weights, mlp
from rrl._structure.graph import Graph


class Batch(NamedTuple):
    """The rows for one step."""

    rows: Array  # noisy copies of `clean`, then the clean rows at the ends of some drawn edges
    clean: Array
    targets: Array  # what the head should give for the first rows: one-hot labels, or `clean`
    edges: Graph | None  # over `rows`


class Objective(NamedTuple):
    """The sum of ``scales[name] * term``. A term that `scales` lacks is left out."""

    task: str
    scales: dict[str, float]
    phi: str
    groups: ArrayLike | None
    variance_head: VarianceHead

    def __call__(
        self, weights: Weights, teacher: Weights, batch: Batch
    ) -> tuple[dict[str, float], Weights]:
        """Each term's value, with the sum's as ``"objective"``, and the sum's gradient.

        Noisy rows aim at the means that `teacher` gives the clean rows. In training that is
        `weights` again, but no gradient flows through it.
        """
        reference, _ = mlp(teacher["mean"], batch.clean)
        means, mean_backward = mlp(weights["mean"], batch.rows)
        log_variances, variance_backward = self.variance_head(weights["variance"], batch.rows)
        mean_slopes, variance_slopes = np.zeros_like([means, log_variances])
        # These are views of the noisy rows.
        mean, log_variance, mean_slope, variance_slope = (
            array[: len(reference)]
            for array in (means, log_variances, mean_slopes, variance_slopes)
        )
        values = {}
        gradients = {}

        def add(name: str, term: tuple, *slopes: Array) -> None:
            """Record a term's value, and add its gradients to those of the networks' outputs."""
            values[name], *parts = term
            for slope, part in zip(slopes, parts, strict=True):
                slope += self.scales[name] * part

        if self.task == "contrastive":
            add("task", contrastive(mean, reference), mean_slope)
        else:
            supervised = slice(len(batch.targets))
            output, head_backward = mlp(weights["head"], mean[supervised])
            slope = np.zeros_like(output)
            loss = cross_entropy if self.task == "classification" else reconstruction
            add("task", loss(output, batch.targets), slope)
            mean_slope[supervised] += slope @ weights["head"][0].T
            gradients["head"] = head_backward(slope)
        if len(batch.targets) < len(mean):  # only some rows have a label
            add("contrastive", contrastive(mean, reference), mean_slope)
        if "likelihood" in self.scales:
            term = losses.likelihood(mean, log_variance, reference)
            add("likelihood", term, mean_slope, variance_slope)
        add("uncertainty", losses.uncertainty(log_variance, phi=self.phi), variance_slope)
        if "sparsity" in self.scales:
            add("sparsity", losses.sparsity(mean, self.groups), mean_slope)
        if batch.edges:
            add("laplacian", losses.laplacian(means, batch.edges), mean_slopes)
            add("symmetric_kl", losses.symmetric_kl(log_variances, batch.edges), variance_slopes)

        values["objective"] = sum(self.scales[name] * values[name] for name in values)
        values["trace"] = np.exp(log_variance).sum() / len(mean)
        return values, {
            "mean": mean_backward(mean_slopes),
            "variance": variance_backward(variance_slopes),
            **gradients,
        }


def cross_entropy(logits: Array, targets: Array) -> tuple[float, Array]:
    """The mean cross-entropy against rows of probabilities, and its gradient."""
    log_proba = special.log_softmax(logits, axis=1)
    proba = np.exp(log_proba.clip(min=-50))  # subnormal numbers are slow
    return -np.vdot(targets, log_proba) / len(logits), (proba - targets) / len(logits)


def contrastive(mean: Array, reference: Array) -> tuple[float, Array]:
    """The cross-entropy of picking ``reference[i]`` for ``mean[i]``, by −‖difference‖² / 2.

    This is InfoNCE with distances in place of cosines, so that it also sets the means' scale. It
    is too easy where columns are many, so the right pair's distance gets a tenth more weight.
    """
    logits = mean @ reference.T - (reference**2).sum(axis=1) / 2  # ‖mean‖² cancels in the softmax
    value, slope = cross_entropy(logits, np.eye(len(mean), dtype=mean.dtype))
    error = mean - reference
    weight = 0.1 / len(mean)
    return value + weight * np.vdot(error, error) / 2, slope @ reference + weight * error


def reconstruction(decoded: Array, X: Array) -> tuple[float, Array]:
    """Half the mean squared error of a cell, and its gradient."""
    error = decoded - X
    return np.mean(error**2) / 2, error / X.size
