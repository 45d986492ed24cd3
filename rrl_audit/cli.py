"""The ``rrl`` command."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import rrl
from rrl_audit.options import TASKS, Options
from rrl_audit.signals import stops_handled
from rrl_audit.watch import command as watch

_TABLE = "a CSV, TSV, Excel, Parquet or .npz file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rrl: error: {message}. See {self.prog} --help.\n")


def _parser() -> _Parser:
    parser = _Parser(prog="rrl", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rrl {rrl.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")
    for name, about, add_options in [
        ("audit", "Say how far a model of a table can be trusted.", _audit_options),
        ("score", "Score new rows with the model that an audit saved.", _score_options),
        ("watch", "Score a feed day by day, and keep its error near the risk.", watch.add_options),
    ]:
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        add_options(command.add_argument)
        _shared_options(command.add_argument, name)
    return parser


def _audit_options(add: Callable[..., Any]) -> None:
    switch = partial(add, action="store_true")
    columns = partial(add, metavar="COLUMN", action="extend", nargs="+", default=[])
    add("data", nargs="?", metavar="FILE", help=_TABLE)
    switch("--demo", help="audit scikit-learn's breast cancer table")
    add("--label", metavar="COLUMN", help="what to predict: a name, or a number counted from 1")
    add("--task", choices=TASKS, help="default: as the label suggests")
    add("--catch", metavar="CLASS", help="flag few rows, and miss at most the risk of this class")
    columns("--proba", help="audit these saved probabilities instead of a model")
    columns("--text", help="columns of raw text, to embed with a pretrained encoder")
    add(
        "--risk",
        type=float,
        default=Options.risk,
        help="the share of accepted rows that may be wrong, or of intervals that may miss "
        "(default: %(default)s)",
    )
    switch("--per-class", help="hold the risk and the coverage in every class")
    add("--new", metavar="FILE", help="more rows, to score and to test for shift")
    columns("--ignore", help="columns to leave out")
    columns("--category", help="read these as categories, such as codes in digits")
    columns("--number", help="read these as numbers, though they look like ids")
    columns("--group", help="report each value of these columns apart")
    columns(
        "--feature-groups",
        metavar="NAME=COLUMNS",
        help="columns that fail together, such as gps=lat,lon or left=1-8 or 'audio=mel_*'",
    )
    add("--split-by", metavar="COLUMN", help="hold out whole batches, dates or customers")
    columns("--not-missing", metavar="VALUE", help="words to keep as they are, such as NA")
    switch("--keep-spelling", help="never merge words such as Yes, YES and yes.")
    add("--seed", dest="random_state", metavar="N", type=int, default=0, help="default: 0")


def _score_options(add: Callable[..., Any]) -> None:
    add("audited", metavar="MODEL", help="the model.rrl of an audit")
    add("data", metavar="FILE", help=_TABLE)
    add("--label", metavar="COLUMN", help="true values to measure against (default: the audit's)")
    add("--repair", action="store_true", help="undo faults such as a changed unit before scoring")


def _shared_options(add: Callable[..., Any], command: str) -> None:
    add("--out", metavar="DIR", default=f"rrl-{command}", help="where to write (%(default)s)")
    add("--id", metavar="COLUMN", help="names the rows, in rows.csv and in the other input files")
    add(
        "--model",
        dest="own_model" if command == "watch" else "model",
        metavar="FILE",
        help="your fitted model, as joblib or pickle saved it. Opening it runs any code in it, so "
        "name only a file that you trust. An audit also takes reliable (the default), boosting, "
        "logistic or linear",
    )
    if command != "watch":
        add("--edges", metavar="FILE", help="a graph: two columns of ids, and maybe weights")
    add("--header", action=argparse.BooleanOptionalAction, help="is there one? (default: detect)")
    add("--sheet", metavar="NAME", help="the Excel sheet (default: detect)")
    add("--encoding", metavar="NAME", help="such as cp1251 (default: detect)")
    add("--decimal", metavar="MARK", help="a point or a comma (default: detect)")
    add("--clock", choices=["h:mm", "m:ss"], help="what 08:30 means beside other times")
    add(
        "--missing",
        metavar="VALUE",
        action="extend",
        nargs="+",
        default=[],
        help="more values that mean missing, such as -9999, or balance=-1 for one column",
    )
    add("--encoder", metavar="NAME", help="the hub name or folder of the model that embeds text")
    add("--quiet", dest="progress", action="store_false", help="show no progress")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command == "audit" and arguments.demo == (arguments.data is not None):
        parser.error("give either a FILE, straight after audit, or --demo")
    if arguments.command == "watch" and not (arguments.data or arguments.labels):
        parser.error("give a FILE, straight after MODEL, or --labels")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with stops_handled(signal.default_int_handler):
            status = _run(**vars(arguments))
        print("Report:", Path(arguments.out, "report.html"))
        return status
    except (ValueError, OSError, ImportError, MemoryError) as error:
        from rrl_audit.reading.table import shorten
        from rrl_audit.report.text import isolated

        message = shorten(" ".join(str(error).split()), 2000) or "Out of memory."
        print("rrl: error:", isolated(message), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rrl: interrupted.", file=sys.stderr)
        return 130


def _run(command: str, progress: bool, demo: bool = False, **options: Any) -> int:
    if progress and sys.stderr.isatty():
        print("Reading...", end="\r", file=sys.stderr, flush=True)
    if command == "watch":
        return watch.run(**options)
    if demo:
        from sklearn.datasets import load_breast_cancer

        tumors = load_breast_cancer(as_frame=True)
        options["data"] = tumors.data.assign(diagnosis=tumors.target_names[tumors.target])
        options["label"] = options["label"] or "diagnosis"
    print(getattr(rrl, command)(**options, progress=progress))
    return 0
