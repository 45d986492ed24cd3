"""From cells to a typed frame, in the same way for the first table and for later ones."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array
from rrl_audit.reading import amounts, as_pandas, cells, files, vectors
from rrl_audit.reading.columns import Column, describe, level_words
from rrl_audit.reading.table import Reading, Table, check_size, listed, unique_names


@dataclass
class Features:
    """The first table's columns, and how to read them in that table and in later ones."""

    columns: tuple[Column, ...]
    names: list[str]  # of the table's own columns, without those that came beside it
    named: bool
    options: dict[str, Any]  # fields of `Reading`, as plain data
    encoder: Any = None  # a TextEncoder, if a column is text

    @classmethod
    def of(cls, table: Table, roles: dict[str, str], reading: Reading, encoder: Any = None) -> Self:
        """Describe the columns. One whose role is "text" needs an `encoder`."""
        table.blank(reading)
        roles = dict.fromkeys(table.extras, "extra") | roles
        columns = tuple(describe(name, roles.get(name), table, reading) for name in table.frame)
        for column in columns:
            as_pandas.note_type(column, table, reading)
            if column.kind == "text":
                column.width = encoder.fit().n_features_out_
        width = sum(column.width for column in columns)
        check_size(f"{table.name}, once encoded,", len(table.frame), width)
        options = {
            "missing": sorted(reading.missing),
            "missing_in": reading.missing_in,
            "keep_spelling": reading.keep_spelling,
            "clock": reading.clock,
            "usual_decimal": "," if table.decimal == "," else reading.decimal,
        }
        names = [name for name in table.frame if name not in table.extras]
        return cls(columns, names, table.named, options, encoder)

    @cached_property
    def used(self) -> list[Column]:
        """The columns of the typed frame, in its order."""
        return sorted((c for c in self.columns if c.width), key=lambda c: (c.kind, c.rank))

    @property
    def label(self) -> Column:
        return next((c for c in self.columns if c.kind == "label"), Column("", "label"))

    @cached_property
    def unlabeled(self) -> list[str]:
        label = self.label.name
        return [name for name in self.names if name != label]

    def why_unusable(self, table: Table, reading: Reading) -> str:
        """What to say if no column is used."""
        why = listed(f"{column.name} ({column.kind})" for column in self.columns)
        return (
            f"{table.name} has no usable features, only {why}. If a column holds text, pass it to "
            f"--text. {''.join(reading.warnings[:1])}"
        )

    def reading(self, **options: Any) -> Reading:
        """A fresh log, and the first table's options. `options` are fields of `Reading`."""
        given = {name: value for name, value in options.items() if value is not None}
        return Reading(**self.options | given)

    def read(self, data: Any, name: str, reading: Reading) -> Table:
        """A later table, under the first one's names, and ready for `frame`.

        A Series is one row, unless it is the only column.
        """
        if isinstance(data, pd.Series) and (len(self.used) > 1 or any(data.index.isin(self.names))):
            data = [data]
        # A category stays text, even if this table holds only such values as 1.10.
        as_text = [column.name for column in self.used if column.kind in ("text", "category")]
        hints = replace(
            reading,
            names=[*reading.names, *as_text],
            other_names=self.names[:3],
            usual_decimal=self.options["usual_decimal"],
        )
        table = files.read(data, name, hints)
        matched = self._by_name if self.named and table.named else self._by_position
        table.frame = matched(table)
        table.named = True
        table.blank(reading, self.options["missing_in"])
        return table

    def _by_name(self, table: Table) -> pd.DataFrame:
        """Names match exactly, or else but for case and spaces. A needed one must stand once."""
        by_key = {cells.key(column.name): column for column in self.columns}
        names = {name: name for name in table.frame}
        for name in table.frame.columns.difference([column.name for column in self.columns]):
            stem = re.sub(r" \(column \d+\)$", "", name)  # which `unique_names` adds to a repeat
            if column := by_key.get(cells.key(stem)):
                is_needed = column.width or column.kind in ("label", "id")
                if column.name not in names.values():
                    names[name] = column.name
                elif is_needed and (stem != name or column.name not in table.frame):
                    raise ValueError(
                        f"{table.name}: the name {column.name!r} stands twice, once as {name!r}. "
                        "Rename or remove one."
                    )
        return table.frame.rename(columns=names)

    def _by_position(self, table: Table) -> pd.DataFrame:
        """The table may hold all the first one's columns, all but the label, or the features."""
        own = [name for name in table.frame if name not in table.extras]
        features = [column.name for column in self.columns if column.width]
        layouts = [
            names
            for names in (self.names, self.unlabeled, features)
            if 0 <= len(names) - len(own) <= table.n_trailing
        ]
        if not layouts:
            raise ValueError(f"{table.name} has {len(own)} columns, not {len(self.unlabeled)}.")
        names = layouts[0]
        if len(layouts) > 1 and self.label.name in names[:-1]:
            raise ValueError(
                f"{table.name} has no header, and its last column is empty, so it may or may not "
                f"hold {self.label.name!r}. Add a header."
            )
        frame = table.frame.rename(columns=dict(zip(own, names, strict=False)))
        return frame.assign(**dict.fromkeys(names[len(own) :], np.nan))

    def frame(self, table: Table, reading: Reading, allow_absent: bool = False) -> pd.DataFrame:
        """The features as floats and categories. With `allow_absent`, one may be all gaps."""
        _check_present(self.used, table, reading, allow_absent)
        parts: list[Any] = []
        for column in self.used:
            name = column.name
            if column.kind == "category":
                parts.append(_categories(column, table, reading))
            elif column.kind == "number":
                values = amounts.read(table, name, reading, column.unit, column.is_flag)
                amounts.warn_of_codes(values, table, name, reading, column.codes)
                parts.append(values)
            elif column.kind == "text":
                parts.extend(self.embed(table.text(name, reading.missing)).T)
            else:
                parts.extend(_vectors(column, table, reading).T)
        names = unique_names(name for column in self.used for name in column.names)
        return pd.DataFrame(
            dict(zip(names, parts, strict=True)), range(len(table.frame)), copy=False
        )

    def as_pandas(self, table: Table, reading: Reading, titles: dict[str, Any]) -> pd.DataFrame:
        """The columns for a model of the user's, as pandas reads the first table.

        `titles` leads from our name for each to the model's.
        """
        columns = [column for column in self.columns if column.name in titles]
        _check_present(columns, table, reading, allow_absent=True)
        parts = {c.name: as_pandas.cells_for(c, titles[c.name], table, reading) for c in columns}
        return pd.DataFrame(parts)[list(titles)]

    def values(self, table: Table, name: str, reading: Reading) -> Array:
        """The column `name` as values of the label, in its unit, with NaN where there is none."""
        return amounts.read(table, name, reading, self.label.unit, is_required=True)

    def embed(self, texts: Any) -> Array:
        """The texts' embeddings, which are NaN for an empty text."""
        codes, distinct = pd.factorize(np.asarray(texts, object))
        embeddings = self.encoder.transform(distinct)
        embeddings[distinct == ""] = np.nan
        return embeddings[codes]


def _check_present(
    columns: list[Column], table: Table, reading: Reading, allow_absent: bool
) -> None:
    """Refuse a table that lacks one of these columns, or only warn of it."""
    for column in columns:
        if column.name not in table.frame and column.kind != "id":
            fault = f"{table.name} has no column {column.name!r}"
            if not allow_absent:
                raise ValueError(f"{fault}, which the model needs.")
            reading.warn(f"{fault}, so it is missing.")


def _categories(column: Column, table: Table, reading: Reading) -> pd.Categorical:
    """The first table's levels, and after them any other values that this table has."""
    words = level_words(column.name, table, reading, "NA" in column.levels)
    codes = reading.places(words, column.levels, f"{table.name}, {column.name!r}")
    is_new = (codes < 0) & (words != "")
    new_codes, new_levels = pd.factorize(words[is_new])
    codes[is_new] = len(column.levels) + new_codes
    if not column.is_open:
        table.warn_of(column.name, is_new, "a value not seen before", reading)
    return pd.Categorical.from_codes(codes, [*column.levels, *new_levels])


def _vectors(column: Column, table: Table, reading: Reading) -> Array:
    given = table[column.name]
    values = np.full((len(given), column.width), np.nan)
    is_lost = np.zeros(len(given), bool)
    for i, cell in enumerate(given):
        if (vector := vectors.vector(cell)) is not None and len(vector) == column.width:
            values[i] = np.where(np.abs(vector) < amounts.HUGE, vector, np.nan)
        else:
            is_lost[i] = cells.text(cell).casefold() not in reading.missing
    table.warn_of(column.name, is_lost, "missing, not being a whole embedding", reading)
    return values
