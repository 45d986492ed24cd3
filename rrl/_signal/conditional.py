"""The exact Gaussian of each row's clean signal, given its component, condition and faults.

Write z = μ + Aᵀu + ε and x = a·z + b + Nᵀv + e, where u and v are standard normal, and ε and e are
independent from cell to cell. With W = [N; a·A] and D = Var(a·ε + e), the posterior of (v, u) has
the precision I + W D⁻¹ Wᵀ. Given those, each cell of z is a regression on its own cell of x.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from rrl._checks import Array
from rrl._signal.conditions import Condition
from rrl._signal.likelihood import BLOCK, woodbury_root
from rrl._signal.mixture import Mixture


class Conditional(NamedTuple):
    """z ~ N(mean, axesᵀ axes + diag(variances)), for each of n rows."""

    mean: Array  # (n, m)
    axes: Array  # (n, rank, m)
    variances: Array  # (n, m)

    def deviations(self, along_axes: Array, in_cells: Array) -> Array:
        """z − mean, for standard normal draws of shapes (·, draws, rank) and (·, draws, m)."""
        return along_axes @ self.axes + in_cells * np.sqrt(self.variances)[:, None]


def conditionals(
    mixture: Mixture, condition: Condition, X: Array, faults: Array, components: Array
) -> Iterator[tuple[slice, Conditional]]:
    """Blocks of the rows `X`, each with its Gaussians."""
    m = X.shape[1]
    gain = condition.gain
    nuisance = condition.factor.reshape(-1, m)
    centers = gain * mixture.means + condition.offset
    for at in gen_batches(len(X), 1 + BLOCK // (mixture.shared.size + nuisance.size + m)):
        j = components[at]
        common = np.tile(np.vstack([0 * nuisance, mixture.shared]), (len(j), 1, 1))
        signal = np.hstack([common, mixture.own[j]])
        seen = gain * signal
        seen[:, : len(nuisance)] = nuisance
        precision = 1 / (gain**2 * mixture.floor + condition.level + faults[at])
        weighted = seen * precision[:, None]
        root, _ = woodbury_root(weighted @ seen.mT)

        slope = gain * mixture.floor * precision
        offsets = X[at] - centers[j]
        axes = root @ (signal - slope[:, None] * seen)
        latent = offsets[:, None] @ weighted.mT @ root.mT
        mean = mixture.means[j] + slope * offsets + (latent @ axes)[:, 0]
        yield at, Conditional(mean, axes, mixture.floor * (1 - gain * slope).clip(min=0))


def quantiles_of(probabilities: Array, positions: Array) -> Array:
    """The options at some cumulative `positions`, (n, positions), given (options, n)."""
    return np.sum(probabilities[:-1, :, None].cumsum(axis=0) < positions, axis=0)
