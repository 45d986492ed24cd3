"""What an audit notices along the way. ``audit_remark.txt`` has the words for each kind."""

from typing import Any, NamedTuple

from rrl_audit.arrays import Record
from rrl_audit.reading.table import Reading
from rrl_audit.report import pages


class Remark(NamedTuple):
    kind: str
    facts: Record


class Remarks(list[Remark]):
    def add(self, kind: str, **facts: Any) -> None:
        self.append(Remark(kind, facts))

    def report_in(self, reading: Reading) -> None:
        """Add their sentences to the log. One that starts with ! is a warning."""
        for remark in self:
            sentence = pages.sentence("audit_remark", remark._asdict())
            log = reading.warnings if sentence.startswith("!") else reading.notes
            log.append(sentence.removeprefix("!"))
