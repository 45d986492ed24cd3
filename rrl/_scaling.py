"""The spread of an array, safe from overflow."""

import numpy as np
from scipy import linalg

from rrl._checks import Array


def spread(deviations: Array) -> float:
    """The root mean square, or 1 if that is 0."""
    # For a vector SciPy calls BLAS, which forms no squares.
    return linalg.norm(deviations.ravel() / np.sqrt(deviations.size), check_finite=False) or 1
