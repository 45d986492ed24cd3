"""The ways to name groups of columns that fail together."""

import re
from collections.abc import Mapping
from typing import Any

from rrl_audit.reading import cells
from rrl_audit.reading.features import Features
from rrl_audit.reading.table import Table, listed, matches, several


def feature_groups(given: Any, table: Table, features: Features) -> dict[str, str]:
    """Each used column's group, or nothing if no groups are `given`."""
    groups: dict[str, str] = {}
    for name, selection in _pairs(given, features):
        group = cells.text(name)
        for column in _selected(cells.text(selection), table):
            if groups.setdefault(column, group) != group:
                both = listed([groups[column], group])
                raise ValueError(f"--feature-groups: {column!r} is in both of {both}.")
    return {c.name: groups.get(c.name, "other columns") for c in features.used if groups}


def _pairs(given: Any, features: Features) -> Any:
    """Groups with their columns, from a dict, from "group=columns", or one for each column."""
    if isinstance(given, Mapping):
        return [(name, item) for name in given for item in several(given[name])]
    given = several(given)
    if all("=" in str(item) for item in given):
        return [item.split("=", 1) for item in given]
    for names in (features.unlabeled, [c.name for c in features.columns if c.width]):
        if len(names) == len(given):
            return zip(given, names, strict=True)
    raise ValueError(
        f"--feature-groups takes NAME=COLUMNS, or a group for each of the {len(names)} columns, "
        f"but got {listed(given)}."
    )


def _selected(selection: str, table: Table) -> list[str]:
    """The columns in a list such as ``age,3-5,sensor1_*``."""
    names = list(table.frame)
    if not matches(selection, names):
        if "," in selection:
            return [name for part in selection.split(",") for name in _selected(part, table)]
        if re.fullmatch(r"\d+-\d+", selection):
            first, last = map(int, selection.split("-"))
            if not 1 <= first <= last <= len(names):
                raise ValueError(f"--feature-groups: {selection} is not within 1-{len(names)}.")
            return names[first - 1 : last]
        pattern = re.sub(r"(\\\*)+", ".*", re.escape(selection))
        if fitting := [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]:
            return fitting
    return [table.find(selection, "--feature-groups")]
