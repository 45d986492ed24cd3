"""What is predicted, and what is promised about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rrl_audit.arrays import Array


@dataclass(frozen=True, eq=False)
class Task:
    """Classes, a class to catch, or a number.

    A model's *answers* are probabilities of shape (n, classes). For a number they are (n, 3): the
    prediction, and the low and the high end of an interval that is not yet calibrated.
    """

    kind: str  # "classes", "catch" or "number"
    risk: float  # the share of accepted rows, of the caught class or of intervals that may fail
    names: list[str]  # of the classes
    classes: Array  # as the user gave them
    caught: int | None = None
    per_class: bool = False

    @property
    def is_number(self) -> bool:
        return self.kind == "number"

    def has_truth(self, truth: Array) -> Array:
        """Whether each label is a number, or one of the classes."""
        return np.isfinite(truth) if self.is_number else truth >= 0

    def answers(self, outputs: Array, places: Array) -> Array:
        """A model's predictions as a column, or its probabilities of the classes `places`."""
        if self.is_number:
            return outputs.reshape(len(outputs), 1)
        proba = np.zeros((len(outputs), len(self.names)))
        proba[:, places] = outputs.reshape(len(outputs), len(places))  # no broadcast
        return proba

    def for_monitor(self, answers: Array) -> Any:
        return (answers[:, 0], answers[:, 1:]) if self.is_number else answers
