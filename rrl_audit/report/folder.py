"""Write a run's files so that nothing of the user's is lost, and no two runs are mixed.

The page ends with the checksums of the run's files. The next run replaces a file that still has
its checksum, and keeps any other under a new name.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

from rrl_audit.signals import stops_deferred

PAGE = "report.html"
ROWS = "rows.csv"
MODEL = "model.rrl"
RESULTS = "results.json"
LEDGER = "watch.sqlite"
SCRATCH = ".partial-"  # starts the name of the folder in which a run writes its files first
PATIENCE = 120  # seconds that a run waits for another
_STAMP = b"<!-- sha256 of this run's files: "


def file_names(command: str) -> list[str]:
    """The files of a run, in the order in which they appear."""
    return [PAGE, ROWS, MODEL, RESULTS] if command == "audit" else [PAGE, ROWS, RESULTS]


def input_paths(inputs: list[Any]) -> list[str]:
    paths = (Path(given) for given in inputs if isinstance(given, str | os.PathLike))
    return [str(path.expanduser().absolute()) for path in paths]


def check_folder(out: str | os.PathLike[str], inputs: list[Any], command: str) -> Path:
    """Refuse a folder that cannot be written, or whose files this command has no right to move."""
    folder = Path(out).expanduser()
    nearest = next(filter(Path.exists, [folder, *folder.absolute().parents]))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"--out: {nearest} is not a folder that can be written.")
    owner = owner_of(folder)
    if owner not in (None, command) and (owner, command) != ("score", "audit"):
        raise ValueError(f"--out: {folder} belongs to rrl {owner}. Choose another folder.")
    sources = list(filter(os.path.exists, input_paths(inputs)))
    for target in existing(folder, file_names(command)):
        is_edited = _stamp(folder) and not is_as_written(target)
        holds_labels = is_edited and command == "watch"  # and is kept, once they have been read
        if any(map(target.samefile, sources)) and not holds_labels:
            raise ValueError(f"--out: {target} is an input. Choose another folder.")
        if not owner or (is_edited and target.name == MODEL):
            raise ValueError(f"--out: {target} is not as rrl wrote it. Choose another folder.")
    return folder


def owner_of(folder: Path) -> str | None:
    """The command that has written in a folder, if one has."""
    with suppress(OSError):
        if (folder / LEDGER).stat().st_size:
            return "watch"
    with suppress(OSError, ValueError, KeyError, TypeError):
        results = json.loads((folder / RESULTS).read_bytes())
        if "rrl" in results["versions"]:
            return "audit" if "methods" in results else "score"
    return "score" if _stamp(folder) else None  # its results were edited, or it was killed


def is_as_written(path: Path) -> bool:
    """Whether a file is exactly as the last run in its folder left it."""
    return file_checksum(path) in _stamp(path.parent)


def checksum(content: bytes) -> str:
    """Of a file's content, or of a page's up to its own checksums."""
    return hashlib.sha256(content.partition(_STAMP)[0]).hexdigest()


def file_checksum(path: Path) -> str:
    return checksum(path.read_bytes())


def swap_in(scratch: Path, names: list[str], ours: Collection[str] = ()) -> list[str]:
    """Move a run's files from `scratch` to the folder around it, in place of the last run's.

    All the old files leave before a new one arrives, so even a power cut leaves no mixture, and
    after an error they are all back. The caller holds the folder's lock, and may know more
    checksums that are `ours`. Returns a warning for each file that was kept.
    """
    folder = scratch.parent
    new = existing(scratch, names)
    old = existing(folder, reversed(names))
    checksums = " ".join(map(file_checksum, new))
    with (scratch / PAGE).open("ab") as page:
        page.write(_STAMP + f"{checksums} -->\n".encode())
    ours = {*ours, *_stamp(folder)}
    kept = {path: _spare_name(path) for path in old if file_checksum(path) not in ours}
    moves = [(path, kept.get(path, scratch / f"old-{path.name}")) for path in old]
    moves += [(path, folder / path.relative_to(scratch)) for path in new]
    with stops_deferred(), ExitStack() as undo:
        for source, target in moves:
            try:
                source.replace(target)
            except PermissionError:
                raise PermissionError(
                    f"{source.name} cannot be replaced. Close the program that has it open, such "
                    "as Excel, and run the command again."
                ) from None
            undo.callback(target.replace, source)
        undo.pop_all()
    return [f"{path} may hold your edits, so it is kept as {to.name}." for path, to in kept.items()]


def existing(folder: Path, names: Iterable[str]) -> list[Path]:
    return list(filter(Path.exists, map(folder.joinpath, names)))


def _spare_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _stamp(folder: Path) -> list[str]:
    """The checksums at the end of the page. There are none if anything was added after them."""
    with suppress(OSError, ValueError):
        *checksums, end = (folder / PAGE).read_bytes().partition(_STAMP)[2].decode().split()
        if end == "-->":
            return checksums
    return []
