"""Open whatever the user gave: a DataFrame, an array, or a file known by its first bytes."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from rrl_audit.reading import cells, formats
from rrl_audit.reading.delimited import read_delimited
from rrl_audit.reading.memory import from_memory
from rrl_audit.reading.sheets import check_shared_text, read_sheet
from rrl_audit.reading.table import Reading, Table, check_size, listed, require

_PACKED: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh.1AY&": bz2.open,
    b"\xfd7z": lzma.open,
}


def read(data: Any, name: str, reading: Reading) -> Table:
    """The table in `data`, which goes by `name` unless it is a file."""
    is_file = isinstance(data, str | os.PathLike)
    table = _read_file(Path(data).expanduser(), reading) if is_file else from_memory(data, name)
    if not table.is_text:
        table.decimal = reading.decimal or reading.usual_decimal or "."
    return table


def _read_file(path: Path, reading: Reading) -> Table:
    if not path.is_file():
        raise ValueError(f"{path} {'is not a regular file' if path.exists() else 'is missing'}.")
    name = cells.text(os.fsencode(path.name))
    formats.check(name)
    check_size(name, bytes=path.stat().st_size)
    try:
        with path.open("rb") as stream:
            return _read_stream(stream, name, reading)
    except UnicodeError as error:
        raise ValueError(f"{name} cannot be decoded; pass --encoding. ({error})") from None
    except Exception as error:  # every library has its own ways to fail on a broken file
        if name in str(error) or isinstance(error, MemoryError):
            raise
        reason = re.sub("field larger than .*", "a quotation mark is never closed.", str(error))
        raise ValueError(f"{name} cannot be read: {reason}") from error


def _read_stream(stream: IO[bytes], name: str, reading: Reading) -> Table:
    start = stream.read(8)
    stream.seek(0)
    if start.startswith(b"PAR1\x15"):  # with the first byte of a page, which no text has
        return _read_parquet(stream, name)
    if start.startswith(b"\xd0\xcf\x11\xe0"):  # .xls
        return read_sheet(stream, name, reading)
    if start.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(stream)
        check_size(name, bytes=sum(member.file_size for member in archive.infolist()))
        members = [member for member in archive.namelist() if not re.search("/$|__MACOSX", member)]
        if "xl/workbook.xml" in members:
            check_shared_text(archive, name)
            stream.seek(0)
            return read_sheet(stream, name, reading)
        if all(member.endswith(".npy") for member in members):
            return _read_npz(archive, name)
        if len(members) > 1:
            raise ValueError(f"{name} must hold one table, but holds {listed(members)}.")
        stream = archive.open(members[0])
    for mark, unpack in _PACKED.items():
        if re.match(mark, start):
            stream = unpack(stream)
    return read_delimited(stream, name, reading)


def _read_parquet(stream: IO[bytes], name: str) -> Table:
    """Measure the file before it is expanded: by its footer, and its text by its dictionaries."""
    parquet = require("pyarrow.parquet", name, "parquet")
    about = parquet.read_metadata(stream)
    n_values = size = 0
    texts = {}  # whether each column of text can be read as a dictionary
    for group in about.to_dict()["row_groups"]:
        for column, chunk in zip(about.schema, group["columns"], strict=True):
            n_values += chunk["num_values"]
            size += max(chunk["total_uncompressed_size"], column.length * chunk["num_values"])
            if column.physical_type == "BYTE_ARRAY":
                texts[column.path] = "DELTA_BYTE_ARRAY" not in chunk["encodings"]
    check_size(name, about.num_rows, n_values // max(about.num_rows, 1), bytes=size)
    for path, is_coded in texts.items():
        file = parquet.ParquetFile(stream, read_dictionary=[path] if is_coded else [])
        for batch in file.iter_batches(2**16 if is_coded else 64, columns=[path]):
            size += _expanded_bytes(batch[0])
            check_size(name, bytes=size)
    return from_memory(parquet.read_table(stream).to_pandas(integer_object_nulls=True), name)


def _expanded_bytes(array: Any) -> int:
    """The size of an Arrow array once its dictionaries are spelled out."""
    from pyarrow import compute

    if hasattr(array, "dictionary"):
        return compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0
    if hasattr(array, "values"):  # a list
        return _expanded_bytes(array.values)
    return sum(map(_expanded_bytes, array.flatten())) if array.type.num_fields else array.nbytes


def _read_npz(archive: zipfile.ZipFile, name: str) -> Table:
    """`X` is measured by its header, before it is unpacked."""
    npy = np.lib.format
    arrays = {}
    for member in archive.namelist():
        array = member.removesuffix(".npy")
        stream = archive.open(member)
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if array == "X":
            check_size(name, *shape[:2])
        if not dtype.hasobject:
            arrays[array] = npy.read_array(archive.open(member))
        elif array in ("X", "y", "edges"):
            raise ValueError(
                f"{name}: {array} holds Python objects, which are never unpickled. "
                "Save it with .astype(float) or .astype(str)."
            )
    if "X" not in arrays:
        raise ValueError(f"{name} needs an array called X, but holds {listed(arrays, 10)}.")
    table = from_memory(arrays.pop("X"), name)
    table.edges = arrays.pop("edges", None)
    for array, values in arrays.items():
        if array == "y" or values.shape == (len(table.frame),):
            table.find(np.atleast_1d(values), array)
    return table
