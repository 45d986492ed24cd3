"""How the audited table was read, so that later ones are read alike."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rrl._batch.profile import FEW
from rrl_audit.arrays import Array
from rrl_audit.model.groups import Grouping
from rrl_audit.model.repeats import fingerprints
from rrl_audit.model.task import Task
from rrl_audit.reading.columns import Column
from rrl_audit.reading.features import Features
from rrl_audit.reading.labels import read_rows
from rrl_audit.reading.table import Reading, Table


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in the forms that models take."""

    features: pd.DataFrame  # numbers and categories, with a text as its embedding
    prints: Array  # fingerprints of the rows as they were read
    own: pd.DataFrame  # the cells as pandas reads them, if a model of the user's takes any

    def __len__(self) -> int:
        return len(self.prints)

    def __getitem__(self, chosen: Any) -> "Rows":
        features = self.features.iloc[chosen].reset_index(drop=True)
        return Rows(features, self.prints[chosen], self.own.iloc[chosen].reset_index(drop=True))

    def with_features(self, changed: pd.DataFrame) -> "Rows":
        """These rows with other values in some columns. The user's own cells follow them."""
        own = self.own.copy()
        for name in own.columns.intersection(changed.columns):
            new = changed[name].astype(object)
            old = self.features[name].astype(object)
            differs = (new != old) & (new.notna() | old.notna())
            cells = own[name].astype(object).mask(differs, new)
            if own[name].dtype.kind == "O":
                own[name] = cells.astype(own[name].dtype)
            else:
                own[name] = cells
                with suppress(ValueError):  # words, for a column that was empty
                    own[name] = pd.to_numeric(cells)
        return Rows(self.features.assign(**changed), self.prints, own)


def stacked(parts: list[Rows]) -> Rows:
    """One set of rows after another. A category stays one, though their levels differ."""

    def frame(frames: list[pd.DataFrame]) -> pd.DataFrame:
        categories = dict.fromkeys(frames[0].select_dtypes("category"), "category")
        return pd.concat(frames, ignore_index=True).astype(categories)

    features = frame([part.features for part in parts])
    own = frame([part.own for part in parts])
    return Rows(features, np.hstack([part.prints for part in parts]), own)


@dataclass(frozen=True, eq=False)
class Schema:
    """The audited table's columns and their roles."""

    features: Features
    label: str
    id: str
    groupings: tuple[Grouping, ...]
    own: dict[str, Any]  # the columns of a user's model: from our name for each to the model's

    @property
    def text_columns(self) -> list[Column]:
        """The columns that the encoder embeds."""
        return [column for column in self.features.used if column.kind == "text"]

    @property
    def embedded(self) -> list[str]:
        """The features that are coordinates of a text's embedding."""
        return [name for column in self.text_columns for name in column.names]

    @property
    def owners(self) -> dict[str, str]:
        """The table's column for each feature. An embedding has many features."""
        return {name: column.name for column in self.features.used for name in column.names}

    def unchecked(self, features: pd.DataFrame) -> list[str]:
        """The coordinates of texts whose only possible fault is to be missing.

        The encoder is our own, so a coordinate breaks only if many rows hold the same text.
        Otherwise new words or typos would pass for a fault in a few coordinates.
        """
        many = max(FEW * len(features), 2)
        coordinates = features.filter(self.embedded).items()
        return [name for name, cells in coordinates if not any(cells.value_counts() > many)]

    def reading(self, *more: str, **options: Any) -> Reading:
        """A reading that keeps the columns with a role, and any `more`, as text."""
        named = [*more, self.label, self.id, *(grouping.column for grouping in self.groupings)]
        return self.features.reading(names=[name for name in named if name], **options)

    def rows(self, table: Table, reading: Reading, allow_absent: bool = False) -> Rows:
        """The table's rows for the models."""
        features = self.features.frame(table, reading, allow_absent)
        own = features[[]]
        if self.own:
            own = self.features.as_pandas(table, reading, self.own)
        # An embedding's last bits depend on the processor, so a text stands for itself.
        texts = [column.name for column in self.text_columns]
        texts += [name for name in self.own if name not in {*self.owners.values(), self.id}]
        exact = {name: features[name] for name in features.columns.drop(self.embedded)}
        exact |= {name: table.words(name) for name in texts}
        return Rows(features, fingerprints(pd.DataFrame(exact, features.index, copy=False)), own)

    def read_rows(self, table: Table, reading: Reading, task: Task) -> pd.DataFrame:
        """Each row's `line`, `id`, label as `given`, `truth`, groups and texts."""
        classes = "" if task.is_number else self.label  # the column that holds them
        frame = read_rows(table, self.id, classes, task.names, reading)
        if task.is_number:
            frame["truth"] = self.features.values(table, self.label, reading)
            frame["given"] = np.where(frame.truth.isna(), "", table.words(self.label))
        for grouping in self.groupings:
            frame[f"group_{grouping.column}"] = grouping.of(table, reading)
        for column in self.text_columns:
            frame[f"text_{column.name}"] = table.text(column.name, reading.missing)
        return frame
