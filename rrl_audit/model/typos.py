"""Copies of the user's own texts with typos, to teach the model and to certify its gate."""

from typing import Any

import numpy as np
import pandas as pd

import rrl
from rrl_audit.model.schema import Rows, Schema

RATE = 0.08  # of wrong letters; above a careless typist's 5%, as real typos differ from ours


def with_typos(
    schema: Schema, rows: Rows, frame: pd.DataFrame, seed: int, chosen: Any = True
) -> Rows:
    """The rows with typos in their texts, which `frame` holds. Only the `chosen` keep a text."""
    rng = np.random.default_rng([seed, 6])
    features = rows.features.copy()
    for column in schema.text_columns:
        texts = np.where(chosen, frame[f"text_{column.name}"], "")
        features[column.names] = schema.features.embed(rrl.shifts.typos(texts, RATE, rng))
    return rows.with_features(features)
