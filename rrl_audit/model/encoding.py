"""Features as plain numbers, for the models that take nothing else."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from rrl._columns import Columns
from rrl_audit.arrays import Array


class Encoding(NamedTuple):
    columns: Columns
    means: Array
    spreads: Array

    @classmethod
    def fit(cls, features: pd.DataFrame) -> "Encoding":
        columns = Columns.of(features)
        scaler = StandardScaler().fit(columns.read(features))
        return cls(columns, scaler.mean_, scaler.scale_)

    def indicators(self, features: pd.DataFrame) -> Any:
        """Standardised numbers with 0 for a gap, then an indicator for each level and for a gap."""
        rows = self.columns.read(features)
        numbers = np.nan_to_num((rows - self.means) / self.spreads)[:, ~self.columns.categorical]
        parts = []
        for j, levels in self.columns.levels.items():
            codes = np.nan_to_num(rows[:, j], nan=-1).astype(int)
            parts.append(sparse.eye_array(len(levels) + 2, format="csr")[codes])  # rare, and a gap
        return sparse.hstack([sparse.csr_array(numbers), *parts]) if parts else numbers
