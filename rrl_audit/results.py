"""What the two commands return, and the parts of ``results.json`` that all three write."""

import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from filelock import SoftFileLock

import rrl
from rrl._store.state import Stored
from rrl_audit.arrays import Record
from rrl_audit.model import typos
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.rule import CONFIDENCE_LEVEL
from rrl_audit.reading.table import Reading
from rrl_audit.report import folder, pages, sheet
from rrl_audit.report.curves import curves
from rrl_audit.report.text import as_json, csv_lines


@dataclass(eq=False, repr=False)
class _Result(Stored):
    _version = 2
    _command = "score"
    results: Record  #: The content of ``results.json``.
    rows: pd.DataFrame  #: The content of ``rows.csv``.
    _inputs: list[Any]  # whatever may name a file that must not be overwritten

    def __post_init__(self) -> None:
        self._inputs = folder.input_paths(self._inputs)

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write the files, in place of an earlier run's. One that was edited since is kept."""
        target = Path(out).expanduser()
        target.mkdir(parents=True, exist_ok=True)
        with (
            SoftFileLock(target / ".rrl.lock", timeout=folder.PATIENCE),
            TemporaryDirectory(dir=target, prefix=folder.SCRATCH) as scratch,
        ):
            folder.check_folder(target, self._inputs, self._command)
            self._write(Path(scratch))
            kept = folder.swap_in(Path(scratch), folder.file_names(self._command))
        self.results["warnings"] += kept

    def __repr__(self) -> str:
        return pages.summary(self._command, self.results)

    def _repr_html_(self) -> str:
        return self._html(page=False)

    def _write(self, scratch: Path) -> None:
        with (scratch / folder.ROWS).open("wb") as file:
            file.writelines(csv_lines(self.rows))
        (scratch / folder.PAGE).write_bytes(self._html(page=True).encode(errors="replace"))
        (scratch / folder.RESULTS).write_bytes(as_json(self.results))

    def _html(self, page: bool, **parts: Any) -> str:
        listed = sheet.lists(self.rows, self.results.get("catch"))
        return pages.html(self._command, self.results, page=page, listed=listed, **parts)


class ScoreResult(_Result):
    """What :func:`rrl.score` found. Printing it gives the verdicts."""


@dataclass(eq=False, repr=False)
class Audit(_Result):
    """What :func:`rrl.audit` found. Printing it gives the verdicts."""

    _command = "audit"
    model: AuditModel  #: The final model.
    _outcomes: Record  # of each method on the held-out rows, for the charts

    @property
    def gate(self) -> rrl.SelectiveClassifier:
        """The final model's calibrated gate."""
        return self.model.gate

    def _write(self, scratch: Path) -> None:
        super()._write(scratch)
        if folder.MODEL not in self.results["not_applicable"]:
            rrl.save(self.model, scratch / folder.MODEL)

    def _html(self, page: bool, **parts: Any) -> str:
        return super()._html(page, **curves(self._outcomes, self.rows))


def results_file(results: Record, model: AuditModel, reading: Reading) -> Record:
    """A command's own `results`, with the keys that every ``results.json`` has."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "scikit-learn")}
    task = model.task
    shared = {
        "task": "regression" if task.is_number else "classification",
        "catch": None if task.caught is None else task.names[task.caught],
        "gate": _gate(model),
        "text": _text(model),
        "can_repair": model.can_repair,
        "notes": list(dict.fromkeys(reading.notes)),
        "warnings": list(dict.fromkeys(reading.warnings)),
        "seed": model.seed,
        "versions": {"rrl": rrl.__version__, "python": python_version(), **libraries},
    }
    return plain({"format_version": 1} | results | shared)


def plain(value: Any) -> Any:
    """Strict JSON: Python's own types, null for NaN, and six significant digits."""
    return json.loads(
        json.dumps(value, default=np.generic.item),
        parse_float=lambda number: float(f"{float(number):.6g}"),
        parse_constant=lambda _: None,
    )


def _gate(model: AuditModel) -> Record:
    task = model.task
    rule = model.rule
    record = {
        "kind": task.kind,
        "risk": task.risk,
        "confidence_level": None if task.is_number else CONFIDENCE_LEVEL,
        "per_class": task.per_class,
        "guarantee": model.guarantee,
        "threshold": None if task.per_class else rule.threshold,
        "n_calibration": rule.n_rows,
    }
    if rule.gate is None:
        return record | {"width" if task.is_number else "flagged_share": rule.costs[0]}
    by_class = None
    if task.per_class and rule.gate.certified_:
        by_class = dict(zip(task.names, rule.threshold, strict=True))
    return record | {
        "class_thresholds": by_class,
        "accepted_share": 1 - rule.costs[0],
        "n_needed": rule.gate.rows_needed_,
        "lowest_risk": rule.gate.lowest_risk_,
    }


def _text(model: AuditModel) -> Record | None:
    if (encoder := model.schema.features.encoder) is None:
        return None
    costs = model.rule.costs
    return {
        "columns": [column.name for column in model.schema.text_columns],
        "encoder": encoder.model_,
        "revision": encoder.revision_,
        "typo_rate": typos.RATE if model.knows_typos else None,
        "accepted_share_with_typos": 1 - costs[1] if costs[1:] else None,
    }
