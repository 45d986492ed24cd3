"""Turn results into sentences and pages, through the templates of each command."""

import re
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import jinja2

from rrl_audit.arrays import Record
from rrl_audit.reading import cells
from rrl_audit.reading.table import shorten
from rrl_audit.report.charts import chart
from rrl_audit.report.text import isolated

LONGEST_PROSE = 1500  # characters; a reason or a warning with several long names fits whole
LEAST_P = 0.0001  # smaller p-values print as a bound

# A name as the module and the reader quote it. One in the pages' own quotes is passed over.
_QUOTED = re.compile(r"“[^”]*”|(?<!\w)([`'\"])(?!\1)(.+?)\1(?!\w)")


def _figure(spell: Callable[[Any], str]) -> Callable[[Any], str]:
    """A filter for numbers, which gives a dash where there is none."""
    return lambda value: spell(value) if isinstance(value, Real) else "–"


def _words(most: int) -> Callable[[Any], str]:
    """A filter for users' text, which is cut to `most` characters."""
    return lambda cell: shorten(cells.text(cell), most) or "(empty)"


def _prose(text: Any) -> str:
    """Sentences with every name in curly quotes."""
    text = shorten(cells.text(text), LONGEST_PROSE) or "–"
    return _QUOTED.sub(lambda name: f"“{name[2]}”" if name[1] else name[0], text)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rrl_audit.report"),
    autoescape=jinja2.select_autoescape(["html", "svg"]),
    undefined=jinja2.ChainableUndefined,  # a key that the results lack is false, and empty
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=["jinja2.ext.do"],
)
TEMPLATES.filters |= {
    "percent": _figure("{:.1%}".format),
    "decimal": _figure("{:.3f}".format),
    "whole": _figure("{:,}".format),
    "p_value": _figure(lambda p: f"{p:.4f}" if p >= LEAST_P else f"<{LEAST_P}"),
    "number": _figure(lambda x: f"{x:,.0f}" if 1000 <= abs(x) < 1e15 else f"{x:.4g}"),
    "short": _words(120),
    "name": _words(200),
    "text": _words(LONGEST_PROSE),
    "prose": _prose,
    "chart": chart,
}


class Verdict(NamedTuple):
    topic: str
    sentence: str
    is_alert: bool  # it calls for action


def verdicts(command: str, results: Record) -> list[Verdict]:
    """What a command says: its status, its alerts, the warnings on its input, then the rest."""
    text = TEMPLATES.get_template("verdicts.txt").render(results, command=command)
    blocks = (" ".join(block.split()).split(": ", 1) for block in text.split("\n#")[1:])
    every = [Verdict(topic.lstrip("!"), words, topic.startswith("!")) for topic, words in blocks]
    return sorted(every, key=lambda verdict: (verdict.topic != "Status", not verdict.is_alert))


def summary(command: str, results: Record) -> str:
    """The verdicts as plain text, one a line."""
    lines = [f"{topic}: {sentence}" for topic, sentence, _ in verdicts(command, results)]
    return isolated("\n".join(lines))


def sentence(template: str, context: Record) -> str:
    return isolated(" ".join(TEMPLATES.get_template(f"{template}.txt").render(context).split()))


def html(command: str, results: Record, **parts: Any) -> str:
    """The verdicts and their evidence. `parts` are what the page needs besides the results."""
    template = TEMPLATES.get_template(f"{command}.html")
    return isolated(template.render(results, verdicts=verdicts(command, results), **parts))
