"""What a watch calls its rows."""

import re
from typing import Any

from rrl_audit.model.schema import Schema
from rrl_audit.reading import cells
from rrl_audit.reading.columns import is_row_number
from rrl_audit.reading.table import Table, matches
from rrl_audit.report.text import STEERING


def id_names(schema: Schema, asked: str | None) -> list[str]:
    """The names that a column of ids may have, the best first. An empty name asks for none."""
    if asked is not None:
        return [asked] if asked else []
    has_role = [*schema.owners.values(), schema.label]
    left_out = [
        column.name
        for column in schema.features.columns
        if column.kind == "identifier" and not is_row_number(column.name)
    ]
    left_out.sort(key=lambda name: not cells.key(name).endswith("id"))
    return [name for name in [schema.id, "id", *left_out] if name and not matches(name, has_role)]


def first_present(table: Table, names: Any) -> str | None:
    return next((own for name in names for own in matches(name, list(table.frame))), None)


def tidy(ids: Any) -> list[str]:
    """Ids without what rows.csv, a spreadsheet or pandas may change: 7, '7 and 7.0 are one."""
    words = (re.sub(f"^'|[{STEERING}]", "", cells.text(one)) for one in ids)
    return [re.sub(r"^(-?\d+)\.0$", r"\1", word) for word in words]
