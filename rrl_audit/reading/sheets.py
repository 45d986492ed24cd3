"""Excel workbooks. A sheet is read as its export to CSV would be."""

import re
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from rrl_audit.reading import cells
from rrl_audit.reading.layout import decimal_mark, lay_out
from rrl_audit.reading.table import MIN_ROWS, Reading, Table, check_size, listed, matches, require


def read_sheet(stream: IO[bytes], name: str, reading: Reading) -> Table:
    sheet = _choose(stream, name, reading)
    check_size(name, sheet.height - 1, sheet.width)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and set(row) != {""}:
                row[left] = rows[top][left]
    typed = [cell for row in rows[:200] for cell in row if isinstance(cell, str)]
    decimal = decimal_mark(typed, name, reading, ",")

    def exported(cell: Any) -> str:
        if isinstance(cell, float):
            return cells.text(cell).replace(".", decimal)
        return cell if isinstance(cell, str) else cells.text(cell)

    records = enumerate((list(map(exported, row)) for row in rows), 1)
    return lay_out(records, name, replace(reading, decimal=decimal), ",")


def check_shared_text(book: ZipFile, name: str) -> None:
    """An .xlsx file stores each text once, so count it at every cell that uses it."""
    members = book.namelist()
    shared = b"".join(book.read(member) for member in members if "sharedStrings" in member)
    sizes = np.array(list(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
    total = 0
    for member in members:
        with book.open(member) as stream:
            while block := stream.read(2**22):
                uses = re.findall(rb't="s"[^>]*><(?:\w+:)?v>(\d+)', block)
                total += sizes[list(map(int, uses))].sum()
                check_size(name, bytes=total)


def _choose(stream: IO[bytes], name: str, reading: Reading) -> Any:
    """The sheet asked for, or else the one visible table that names an expected column."""
    calamine = require("python_calamine", name, "excel")
    book = calamine.load_workbook(stream)
    visible = calamine.SheetVisibleEnum.Visible
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    if reading.sheet:
        titles = matches(reading.sheet, book.sheet_names)
    promise = {}
    for sheet in map(book.get_sheet_by_name, titles):
        top = sheet.to_python(nrows=MIN_ROWS)
        promise[sheet] = any(map(reading.n_expected, top)), sheet.width > 1, len(top) == MIN_ROWS
    best = [sheet for sheet in promise if promise[sheet] == max(promise.values())]
    if len(best) != 1:
        raise ValueError(
            f"{name} has the sheets {listed(book.sheet_names, 20)}. Name one with --sheet."
        )
    reading.notes.append(f"{name}: read the sheet {best[0].name!r}; --sheet chooses another.")
    return best[0]
