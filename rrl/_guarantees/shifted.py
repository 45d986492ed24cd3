"""Make the shifted copies of the calibration rows on which a gate is certified."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from rrl._checks import check_nonnegative
from rrl.shifts import gaussian_noise

Shift = float | Callable[[Any, np.random.Generator], Any]


def shifted(X: Any, shift: Shift, rng: np.random.Generator) -> Any:
    """A shifted copy of `X`. Noise leaves empty cells, and a DataFrame's other columns, alone."""
    X = deepcopy(X)
    is_frame = isinstance(X, pd.DataFrame)
    if callable(shift):
        moved = shift(X, rng)
        if is_frame and isinstance(moved, np.ndarray) and moved.shape == X.shape:
            return pd.DataFrame(moved, X.index, X.columns)
        return moved
    check_nonnegative(shift, "A shift that is no function")
    numeric = X.select_dtypes("number") if is_frame else pd.DataFrame(np.asarray(X))
    numeric = numeric.astype(float)
    spread = np.sqrt(numeric.var(ddof=0).mean())
    if not np.isfinite(spread):
        raise ValueError("A noise shift needs a numeric column that is finite and not empty.")
    noisy = gaussian_noise(numeric, shift * spread, rng)
    if not is_frame:
        return noisy
    X[numeric.columns] = noisy
    return X
