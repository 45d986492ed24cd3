"""CSV and its relatives: from bytes to rows of cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any

import chardet

from rrl_audit.reading import formats
from rrl_audit.reading.header import COMMENT, Row
from rrl_audit.reading.layout import lay_out
from rrl_audit.reading.table import LIMITS, Reading, Table, check_size, listed

_END = "\x1e"  # a last line, which an unclosed quotation mark would swallow
_BLOCK = 2**20
_LIKE_ASCII = ["utf-7", "hz-gb-2312"]  # plain text such as A+,B- would pass for these


def read_delimited(stream: IO[bytes], source: str, reading: Reading) -> Table:
    """The table in a text file."""
    formats.check(source, stream.read(2**16))
    stream.seek(0)
    sample = _scan(stream, source)
    stream.seek(0)
    encoding = reading.encoding or _encoding(sample, source, reading)
    with ExitStack() as stack:
        stack.callback(csv.field_size_limit, csv.field_size_limit(LIMITS["bytes_a_line"]))
        text = stack.enter_context(io.TextIOWrapper(stream, encoding, newline=""))
        lines: Iterable[str] = (reading.edit(line.removeprefix("\ufeff")) for line in text)
        head = list(islice(lines, 1000))
        start = "".join(head)
        sep, is_padded = _dialect(start, reading)
        reading.notes.append(f"{source}: {encoding} text, separated by {sep!r}.")
        lines = chain(head, lines, [_END])
        if is_padded:
            lines = map(_unpadded, lines)
        # A space after a separator stays, as in pandas, unless it would hide a quotation mark.
        skips = sep != " " and re.search(f'[{sep}] +"[^"]', start) is not None
        reader = csv.reader(lines, delimiter=sep, skipinitialspace=skips)
        return lay_out(_records(reader, source, reading), source, reading, sep)


def _scan(stream: IO[bytes], source: str) -> bytes:
    """Check the size without holding the file, and return its first block beyond ASCII, if any."""
    n_lines = line_length = 0
    sample = b""
    while block := stream.read(_BLOCK):
        n_ends = max(block.count(b"\n"), block.count(b"\r"))
        n_lines += n_ends
        line_length = 0 if n_ends else line_length + len(block)
        check_size(source, lines=n_lines, bytes=stream.tell(), bytes_a_line=line_length)
        if sample.isascii():
            sample = block
    return sample


def _encoding(sample: bytes, source: str, reading: Reading) -> str:
    """chardet's answer on the distinct words. Numbers and repeats make it take French for Thai."""
    if sample.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        sample = sample[:4]
    else:  # the indent keeps a header such as BMI from passing for a bitmap
        words = re.findall(rb"[^\t-@]+[\t\n\r -@]?", sample)  # one more byte keeps UTF-16 in step
        sample = b"".join([b"    ", *dict.fromkeys(words)])
    encoding = chardet.detect(
        sample, prefer_superset=not sample.isascii(), exclude_encodings=_LIKE_ASCII
    )["encoding"]
    if not encoding:
        raise ValueError(f"{source} is not {formats.READ}. If it is text, pass --encoding.")
    if not encoding.lower().startswith(("ascii", "utf")):
        examples = re.findall(r"\w*[^\0-\x7f]\w*", sample.decode(encoding, "replace"))
        reading.warn(
            f"{source}: the encoding was guessed as {encoding}, which gives "
            f"{listed(examples[:3])}. If that is wrong, pass --encoding."
        )
    return encoding


def _dialect(start: str, reading: Reading) -> tuple[str, bool]:
    """The separator that gives the most even rows, and whether it is repeated to line them up."""
    lines = list(filter(str.strip, re.split("[\r\n]", re.sub(r'"[^"]*"?', "x", start))))
    lines = ([line for line in lines if not COMMENT.match(line)] or lines)[:100]
    if len(lines) > 1 and reading.n_expected(lines[:1]):  # a single column, maybe of sentences
        return "\t", False

    def n_even(sep: str, tidy: Callable[[str], str] = str) -> int:
        """The most lines that hold `sep` equally often, and at least once."""
        counts = Counter(tidy(line).count(sep) for line in lines if sep in line)
        return max(counts.values(), default=0)

    evenness = {sep: max(n_even(sep), n_even(sep, _unpadded)) for sep in "\t;|, "}
    sep = max("\t;|,", key=evenness.__getitem__)
    if evenness[sep] < 0.4 * len(lines) and evenness[" "] > 0.6 * len(lines):
        return " ", n_even(" ", _unpadded) >= n_even(" ")
    return sep, evenness[sep] > max(n_even(sep), n_even(sep, str.rstrip))


def _unpadded(line: str) -> str:
    """A line with one tab or space wherever it had several."""
    return re.sub(r"^[\t ]+|[\t ]+(?=[\r\n]*$)|(?<=\t)[\t ]+|(?<= ) +", "", line)


def _records(reader: Any, source: str, reading: Reading) -> Iterator[tuple[int, Row]]:
    """Each row's cells, with the line on which it starts."""
    line = 1
    for row in reader:
        if reader.line_num > line:
            where = f"{source}, line {line}"
            if row[-1].endswith(_END):
                raise ValueError(f"{where}: a quotation mark is never closed.")
            inner = [part for cell in row for part in cell.splitlines()[1:-1]]
            widths = {part.count(reader.dialect.delimiter) + 1 for part in inner}
            if min(widths, default=0) >= len(row) > 2:
                fault = f"{where}: a stray quotation mark may have swallowed rows."
                if len(inner) > 1 and widths == {len(row)}:
                    raise ValueError(f"{fault} Remove it or, if it is meant, save as Parquet.")
                reading.warn(fault)
        yield line, row
        line = reader.line_num + 1
