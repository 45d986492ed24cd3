"""A watch's folder. One SQLite file holds its state, and a run is one transaction.

So a run happens whole or not at all, and runs take turns. The other files are copies of what that
file holds: they are written before the commit, and take their places after it.
"""

import json
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import rrl
from rrl_audit.arrays import Array, Record
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.report.folder import LEDGER, PATIENCE, ROWS, SCRATCH, checksum, swap_in
from rrl_audit.report.text import csv_lines

FORMAT = 2
_TABLES = (
    "TABLE watch (model TEXT, monitor BLOB)",
    "TABLE days (day INTEGER PRIMARY KEY, digest TEXT UNIQUE, about TEXT, decisions BLOB)",
    "TABLE ids (id TEXT PRIMARY KEY, day INTEGER, print REAL, is_labeled INTEGER) WITHOUT ROWID",
    "INDEX prints ON ids (print)",
)


@contextmanager
def open_ledger(folder: Path, model: AuditModel) -> Iterator["Ledger"]:
    """Hold the folder. Nothing in it changes unless `commit` is called."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / LEDGER, PATIENCE, isolation_level=None)) as database:
            database.execute("BEGIN EXCLUSIVE")
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # until the copies are in place
            for leftover in folder.glob(f"{SCRATCH}*"):  # of a run that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            with TemporaryDirectory(dir=folder, prefix=SCRATCH) as scratch:
                yield Ledger(Path(scratch), database, model)
    except sqlite3.Error as error:
        why = "Another run holds it" if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else error
        raise OSError(f"Cannot use {folder / LEDGER}: {why}. This run changed nothing.") from None


class Ledger:
    """The days, their rows' ids and the monitor, inside a transaction."""

    def __init__(self, scratch: Path, database: sqlite3.Connection, model: AuditModel) -> None:
        self.scratch = scratch
        self.database = database
        self.sql = database.execute
        self.model = model
        self.ours: list[str] = []  # checksums of copies that the page does not vouch for
        self._monitor_file = scratch / f"monitor of {LEDGER}"
        [version] = self.sql("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise ValueError(f"{scratch.parent} has the newer format {version}. Upgrade rrl.")
        if version == 0:
            for table in _TABLES:
                self.sql(f"CREATE {table}")
            self.identity = model.identity
            self.monitor = deepcopy(model.rule.monitor)
        else:
            self.identity, packed = self.sql("SELECT model, monitor FROM watch").fetchone()
            self._monitor_file.write_bytes(packed)
            self.monitor = rrl.load(self._monitor_file)
        abouts = self.sql("SELECT day, about FROM days ORDER BY day")
        self.days = {day: json.loads(about) for day, about in abouts}
        if 0 < version < FORMAT:
            import_module("rrl_audit.watch.migration").migrate(self)
        self.sql(f"PRAGMA user_version = {FORMAT}")
        if self.identity != model.identity:
            raise ValueError(
                f"{scratch.parent} watches another model, and its days mean nothing for this one. "
                "Give the model that it began with, or a new folder as --out."
            )

    def day_with(self, digest: str) -> int | None:
        """The day whose rows have this digest."""
        return self.sql("SELECT max(day) FROM days WHERE digest = ?", [digest]).fetchone()[0]

    def remembered_days(self) -> Array:
        """The day of each row that the monitor still holds."""
        return self.monitor._ledger.rows["batch"] + 1

    def decisions(self, day: int) -> bytes:
        [packed] = self.sql("SELECT decisions FROM days WHERE day = ?", [day]).fetchone()
        return zlib.decompress(packed)

    def rows_with(self, column: str, values: Iterable[Any]) -> pd.DataFrame:
        """The rows whose `column` has one of the `values`."""
        query = f"SELECT * FROM ids WHERE {column} IN (SELECT value FROM json_each(?))"
        rows = self.sql(query, [json.dumps(list(values), ensure_ascii=False)]).fetchall()
        return pd.DataFrame(rows, columns=["id", "day", "print", "is_labeled"])

    def put_day(self, about: Record, digest: str, rows: pd.DataFrame, sheet: pd.DataFrame) -> None:
        """Enter a day, or replace it. Each of its `rows` has an `id` and a `print`."""
        day = about["day"]
        if day in self.days:
            self.ours.append(checksum(self.decisions(day)))
            self.sql("DELETE FROM ids WHERE day = ?", [day])
        self.days[day] = about
        packed = zlib.compress(b"".join(csv_lines(sheet)))
        self.sql("REPLACE INTO days VALUES (?, ?, ?, ?)", [day, digest, json.dumps(about), packed])
        pairs = zip(rows.id, rows.print, strict=True)
        self.database.executemany(f"INSERT INTO ids VALUES (?, {day}, ?, FALSE)", pairs)

    def mark_labeled(self, ids: Iterable[str]) -> None:
        self.database.executemany("UPDATE ids SET is_labeled = TRUE WHERE id = ?", zip(ids))

    def commit(self, day: int, contents: dict[str, bytes]) -> list[str]:
        """End the run, and return a warning for each edited file that was kept.

        ``rows.csv`` gets the decisions of `day`, and `contents` are more files.
        """
        folder = self.scratch.parent
        contents[ROWS] = self.decisions(day)
        for number, about in self.days.items():
            name = f"days/{number:04}.csv"
            if (number == day and about["n_versions"] > 1) or not (folder / name).exists():
                contents[name] = self.decisions(number)
        for parent in (self.scratch, folder):
            (parent / "days").mkdir(exist_ok=True)
        for name, content in contents.items():
            (self.scratch / name).write_bytes(content)
        rrl.save(self.monitor, self._monitor_file)
        self.sql(
            "REPLACE INTO watch (rowid, model, monitor) VALUES (1, ?, ?)",  # its only row
            [self.identity, self._monitor_file.read_bytes()],
        )
        self.sql("COMMIT")
        try:
            return swap_in(self.scratch, list(contents), [*self.ours, checksum(contents[ROWS])])
        except OSError as error:
            raise OSError(f"Day {day} and its labels are recorded, but {error}") from None
