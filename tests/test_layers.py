"""The commands use rrl's public names, and a few private modules that are listed here."""

import re
from pathlib import Path

import pytest

import rrl

SOURCES = sorted((Path(__file__).parents[1] / "rrl_audit").rglob("*.py"))
# So that checks, labels, types, batches and stored state each have one mechanism.
SHARED = (
    *("_checks", "_labels", "_columns", "_frames"),
    *("_batch", "_estimators", "_migration", "_store"),
)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_commands_use_only_public_names(path):
    text = path.read_text(encoding="utf-8")
    used = set(re.findall(r"(?<![\w./])rrl\.(\w+)", text))
    for names in re.findall(r"(?m)^\s*from rrl import (.+)", text):
        used |= set(names.split(", "))
    assert used <= {*rrl.__all__, "__version__", *SHARED}
    assert not re.findall(r"\b(?:datasets|losses|metrics|plots|shifts)\._\w+", text)
