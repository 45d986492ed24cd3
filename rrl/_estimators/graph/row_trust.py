"""How far to trust each row, learned without labels."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.utils import gen_batches

from rrl._checks import Array
from rrl._noise import infer_noise
from rrl._scaling import spread
from rrl._signal.spectrum import MIN_SHRINKAGE

CHUNK = 4096  # rows or edges at a time, so that memory does not grow with the graph
_ROUNDS = 8  # enough to find the clean rows when they are only two in five
_FLOOR = 0.01  # the least variance along an axis, to which few rows add more


class RowTrust(NamedTuple):
    """The Gaussian of the clean rows. Any row is a draw from it, plus noise of its own variance.

    The classifier's own Gaussian will not do, as it takes all its training rows for clean.
    """

    center: Array
    unit: float  # the clean rows' spread
    axes: Array  # their principal axes, the widest first
    variances: Array  # along those axes, in squared units

    @classmethod
    def fit(cls, rows: Array) -> Self:
        """Estimate the Gaussian and the rows' noise in turn."""
        precision = np.ones(len(rows))
        for _ in range(_ROUNDS):
            weights = precision**2
            center = np.average(rows, axis=0, weights=weights)
            weighted = (rows - center) * precision[:, None] / spread(precision)
            unit = spread(weighted)
            variances, axes = np.linalg.eigh(weighted.T @ weighted / unit**2 / len(rows))
            floor = _FLOOR + MIN_SHRINKAGE * len(axes) / weights.sum()
            trust = cls(center, unit, axes[:, ::-1], variances[::-1] + floor)
            _, precision = trust.read(rows)
        return trust

    def read(self, rows: Array) -> tuple[Array, Array]:
        """The rows along the axes, in units, and their precisions 1 / (1 + noise variance)."""
        Z = (rows - self.center) @ self.axes / self.unit
        noise = [infer_noise(Z[part] ** 2, self.variances) for part in gen_batches(len(Z), CHUNK)]
        return Z, 1 / (1 + np.concatenate(noise))
