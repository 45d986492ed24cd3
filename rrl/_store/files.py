"""Write and read model files."""

import hashlib
import json
import os
import re
import secrets
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from rrl._store.codec import Decoder, Encoder
from rrl._version import __version__

FORMAT = 2
MAX_BYTES = 2**31
MAX_JSON_BYTES = 2**27
MAX_EXPANSION = 100  # `save` compresses nothing, but the file may have been zipped again


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted object to a model file, from which :func:`load` gets the same answers.

    A file that is already at `path` is replaced in one step, and only if all went well.

    Parameters
    ----------
    fitted : one of rrl's objects, or a list or dict of them
        A gate or sets are saved with their model. Objects that share a model still do when loaded.
    path : str or Path

    Raises
    ------
    TypeError
        If `fitted` holds another library's estimator, or a function of yours. Pickle those.

    Examples
    --------
    >>> import pathlib, tempfile, rrl
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rrl.save(rrl.Graph([(0, 1)], n_nodes=3), pathlib.Path(folder, "graph.rrl"))
    ...     rrl.load(pathlib.Path(folder, "graph.rrl"))
    Graph(n_nodes=3, n_edges=1)
    """
    target = Path(path).expanduser().resolve()
    encoder = Encoder()
    manifest = {
        "rrl_format": FORMAT,
        "written_by": __version__,
        "content": encoder.encode(fitted, type(fitted).__name__),
    }
    draft = target.with_name(f".{secrets.token_hex(8)}.rrl.part")
    try:
        with draft.open("x+b") as file:
            _write(file, manifest, encoder.arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:  # which would name the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    except ValueError as error:
        raise ValueError(f"Cannot save {path}: {error}.") from None
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what :func:`save` wrote. No code from the file is run.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, of another kind, in a newer format, or over 2 GiB.
    MemoryError
        If the file is sound, but does not fit in memory.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            return _read(file)
        except _Refused as error:
            raise ValueError(f"Cannot load {path}: {error}.") from None
        except MemoryError:
            raise MemoryError(f"Cannot load {path}: there is not enough memory.") from None
        except Exception as error:  # zipfile, json, NumPy and pandas each have errors of their own
            message = f"Cannot load {path}: it is cut short or damaged ({error!s:.200})."
            raise ValueError(message) from error


class _Refused(ValueError):
    """Why a file is not opened, as the end of a sentence."""


def _write(file: IO[bytes], manifest: dict[str, Any], arrays: list[NDArray]) -> None:
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    with ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo("model.json"), json.dumps(manifest))
        for number, array in enumerate(arrays):
            with archive.open(ZipInfo(f"arrays/{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)
        archive.writestr(ZipInfo("sha256"), _digest(archive))
        _check_size(archive, file.tell())


def _read(file: IO[bytes]) -> Any:
    if (start := file.read(2)) != b"PK":
        raise _Refused("it is not a file that rrl.save wrote" if start else "it is empty")
    archive = ZipFile(file)
    manifest = {}
    if "model.json" in archive.namelist():
        _check_size(archive, file.seek(0, os.SEEK_END))
        manifest = json.loads(archive.read("model.json"))
    version = manifest.get("rrl_format")
    if not version:
        raise _Refused("it is a zip, but not one that rrl.save wrote")
    if version > FORMAT:
        raise _Refused(f"it has the newer format {version}. Upgrade rrl")
    digest = _digest(archive)  # reading every member to its end also checks the zip's checksums
    if version > 1 and archive.read("sha256") != digest:
        raise ValueError("its content is not what was saved")
    return Decoder(cache(partial(_read_array, archive))).decode(manifest["content"])


def _read_array(archive: ZipFile, number: int) -> NDArray:
    """Unlike ``np.load``, this takes no memory for a false shape. It refuses pickled objects."""
    with archive.open(f"arrays/{number}.npy") as member:
        npy.read_magic(member)
        shape, is_fortran, dtype = npy.read_array_header_1_0(member)
        values = np.frombuffer(bytearray(member.read()), dtype)
    return values.reshape(shape, order="F" if is_fortran else "C")


def _digest(archive: ZipFile) -> bytes:
    """A hash of every member's name and content, which shows a swap that checksums would not."""
    whole = hashlib.sha256()
    for name in sorted(archive.namelist()):
        if re.fullmatch(r"model\.json|arrays/\d+\.npy", name):
            whole.update(name.encode() + hashlib.sha256(archive.read(name)).digest())
    return whole.hexdigest().encode()


def _check_size(archive: ZipFile, packed: int) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    has_long_json = archive.getinfo("model.json").file_size > MAX_JSON_BYTES
    if has_long_json or unpacked > min(MAX_BYTES, MAX_EXPANSION * packed):
        raise _Refused(f"it is too large, as its content takes {unpacked:,} bytes")
