"""The options of ``rrl watch``, and its exit status."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

FAILED = 3


def add_options(add: Callable[..., Any]) -> None:
    add("model", metavar="MODEL", help="the model.rrl of an audit")
    add("data", nargs="?", metavar="FILE", help="today's rows; without it, only labels are counted")
    add("--labels", metavar="FILE", help="labels that have come: a column of ids and one of labels")
    add("--label", metavar="COLUMN", help="the column of labels (default: the audit's, if there)")
    add(
        "--unchecked",
        metavar="COLUMN",
        action="extend",
        nargs="+",
        default=[],
        help="columns whose only fault is to go missing, such as a price that holds all day",
    )
    add(
        "--fail-on",
        choices=["worse", "broken"],
        help=f"exit with {FAILED} on this status or a graver one",
    )


def run(fail_on: str | None, **options: Any) -> int:
    """Do the run, print what it found, and return the exit status."""
    from rrl_audit.report import pages  # late, so that --help is instant
    from rrl_audit.watch.run import watch

    results = watch(Namespace(**options))
    print(results["headline"], pages.summary("watch", results), sep="\n")
    latest = results["batches"][-1]["status"]  # an earlier day may come again, with its labels
    return FAILED if fail_on and latest in (fail_on, "broken") else 0
