"""Find the table in a text file or on a sheet, among titles, comments and totals."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from statistics import mode, multimode
from tempfile import TemporaryFile
from typing import IO

import pandas as pd

from rrl_audit.reading import cells
from rrl_audit.reading.cells import Words
from rrl_audit.reading.header import (
    COMMENT,
    NUMERAL,
    Row,
    Rows,
    column_names,
    find_header,
    is_remark,
)
from rrl_audit.reading.table import NoRows, Reading, Table, check_size, listed

Lines = dict[int, Row]  # rows by the line on which they start
_GAPS = {"", " ", "?", " ?", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL"}  # the commonest
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum|summe|gesamt|average|mean")


def lay_out(records: Iterable[tuple[int, Row]], source: str, reading: Reading, sep: str) -> Table:
    """The table in `records`, which are each row's line and cells.

    The first rows show where it starts. Its rows then go to a clean file, for pandas to read.
    """
    records = (record for record in records if any(map(str.strip, record[1])))
    head = _head(records, source)
    is_comment = _comment_test(list(head.values()), reading.ids)
    uncommented = {line: row for line, row in head.items() if not is_comment(row)}
    if not uncommented:
        raise NoRows(f"{source} is empty.")
    uncommented = _commented_header(head, min(uncommented), reading) | uncommented
    rows = [list(map(cells.text, row)) for row in uncommented.values()]
    place = find_header(rows, reading)
    above = list(uncommented)[: place.stop]
    sample = rows[place.stop :] or rows
    width = mode(map(len, sample))
    header = uncommented[above[place.start]] if place else [""] * width
    names = column_names(rows[place[0]], rows[place[1]], reading) if len(place) > 1 else header
    names = [re.sub("^#+ (?!of )", "", names[0]), *names[1:]]  # but "# of rooms" is a name
    if len(names) == width - 1 and mode(row[-1] != "" for row in sample):
        names = ["", *names]  # R leaves out the name of its row names

    n = len(names)
    lines = []
    short = set()
    skipped = {}
    last: deque[Row] = deque(maxlen=10)
    with TemporaryFile("w+", encoding="utf-8", newline="") as body:
        writer = csv.writer(body, "excel-tab")
        for line, row in chain(head.items(), records):
            if line in above or row == header or is_comment(row):
                skipped[line] = row
                continue
            if any(map(str.strip, row[n:])):
                raise ValueError(
                    f"{source}, line {line}: {len(row)} cells, but the table has {n} "
                    "columns. A value that holds the separator needs quotes around it."
                )
            if len(row) < min(width, n):
                short.add(line)
            writer.writerow(row[:n])
            lines.append(line)
            last.append(row)
            if len(lines) % 1000 == 0:
                check_size(source, len(lines), n)
        early = sample[: (len(sample) + 1) // 2]
        while len(last) > 1 and _is_footer(row := last.pop(), early, last[-1]):
            skipped[lines.pop()] = row
        decimal = decimal_mark(list(chain(*sample)), source, reading, sep)
        frame = _parse(body, names, sample, len(lines), decimal, reading).set_axis(lines)

    unused = listed(f"{line}: {' '.join(row)}" for line, row in skipped.items() if row != header)
    reading.notes.append(
        f"{source} has {'a' if place else 'no'} header, and the decimal mark {decimal!r}. "
        f"Lines skipped as notes, units or totals: {unused or 'none'}."
    )
    if cut_off := sorted(short.difference(skipped)):
        reading.warn(f"{source}: the last cells are missing on line {listed(cut_off)}.")
    while n > 1 and not names[n - 1].strip() and not any(cells.words(frame[n - 1])):
        n -= 1
        del frame[n]
    n_trailing = len(names) - n
    return Table.of(
        source, frame, names[:n], bool(place), decimal=decimal, is_text=True, n_trailing=n_trailing
    )


def decimal_mark(sample: Row, source: str, reading: Reading, sep: str) -> str:
    """A file's decimal mark. Where commas separate the cells, 1,234 is no cause for doubt."""
    used = {cells.decimal_mark([word]) for word in set(sample)} - {None}
    if mark := reading.decimal or (used.pop() if len(used) == 1 else reading.usual_decimal):
        return mark
    unclear = r"-?[1-9]\d{0,2}[.,]\d{3}" if sep == ";" else r"-?[1-9]\d{0,2},\d{3}"
    for word in sample:
        if sep != "," and re.fullmatch(unclear, word):
            raise ValueError(
                f"{source}: {word} may have a decimal mark or a thousands separator. "
                "Pass --decimal . or --decimal , to say which mark is the decimal one."
            )
    return cells.decimal_mark(sample) or "."


def _head(records: Iterator[tuple[int, Row]], source: str) -> Lines:
    """The first rows, and fewer of them if they are wide."""
    head = {}
    for line, row in islice(records, 300):
        check_size(source, columns=len(row))
        head[line] = row
        if len(head) > max(20, 20_000 / len(row)):
            break
    return head


def _comment_test(rows: Rows, ids: Words) -> Callable[[Row], bool]:
    """A row that starts with # or % is still data if it is as wide as rows that start with text.

    So the colour #ff0000 stays. In a list of edges, it must start with one of the `ids`.
    """
    widths = multimode(
        0 if ids or NUMERAL.fullmatch(first.strip()) else 1 + len(rest)
        for first, *rest in rows[len(rows) // 2 :]
        if rest or not COMMENT.match(first)
    )

    def is_comment(row: Row) -> bool:
        is_marked = COMMENT.match(row[0])
        return bool(is_marked and len(row) not in widths and cells.shape(row[0]) not in ids)

    return is_comment


def _commented_header(head: Lines, top: int, reading: Reading) -> Lines:
    """The comment above the line `top` that may be a header, as NumPy writes it, if there is one.

    Only one is tried: the last of those that name the most expected columns.
    """
    comments = [line for line in reversed(head) if line < top]
    if not comments:
        return {}
    line = max(comments, key=lambda line: reading.n_expected(head[line]))
    mark, *rest = names = head[line]
    if len(rest) == len(head[top]) and not mark.strip("#% "):
        names = rest
    fits = len(names) == len(head[top]) and not all(map(NUMERAL.fullmatch, rest))
    return {line: names} if fits else {}


def _is_footer(row: Row, early: Rows, previous: Row) -> bool:
    """Whether a last row holds totals or a remark, to judge by the `early` rows."""
    row = list(map(str.strip, row))
    first, *rest = filter(None, row)
    if _TOTAL.fullmatch(first):
        return first not in chain(previous, *early)  # or else it is a class, such as "average"
    is_narrow = len(early[0]) <= len(row) <= 2  # where a lone cell is half of a row, or more
    return not (rest or is_narrow or NUMERAL.fullmatch(first)) and is_remark(row, early)


def _parse(
    body: IO[str], header: Row, sample: Rows, n_rows: int, decimal: str, reading: Reading
) -> pd.DataFrame:
    """Columns that start with plain numbers are converted by pandas, which is fast.

    The rest stay text, as do those that an option names, so that 007 and 1.10 keep their digits.
    """
    plain = re.compile(rf"[+-]?(0|[1-9]\d{{0,14}})?([{decimal}]\d+)?([eE][+-]?\d+)?")
    named = set(map(cells.key, reading.names))
    types = {}
    na_values = {}
    for j, (name, *typed) in enumerate(zip_longest(header, *sample, fillvalue="")):
        filled = set(typed) - _GAPS
        is_named = reading.ids or named & {cells.key(name), str(j + 1)}
        if filled and all(map(plain.fullmatch, filled)) and not is_named:
            na_values[j] = _GAPS
        else:
            types[j] = object
    body.seek(0)
    return pd.read_csv(
        body,
        sep="\t",
        names=range(len(header)),
        nrows=n_rows,  # without the footer
        skip_blank_lines=False,
        dtype=types,
        na_values=na_values,
        keep_default_na=False,
        decimal=decimal,
    )
