"""The causes of a batch's status."""

from collections.abc import Iterable
from typing import NamedTuple

STATUSES = ("ok", "moved", "worse", "broken")

_STATUS = dict(fault="broken", fewer="ok", moved="moved", cleared="moved", wider="moved")
_NOTES = {
    "fault": "",  # each fault has its own note
    "fewer": "For now {value:.0%} of the rows are accepted, against {usual:.0%} at first.",
    "moved": "The rows differ from those at first.",
    "cleared": "The labels show that the change does no harm, so the rows are taken as they come.",
    "wider": "The intervals are still {value:.3g} wide, against {usual:.3g} at first.",
    "width": "The intervals have grown {value:.3g} wide, from {usual:.3g} at first.",
    "estimate": "The accuracy is about {value:.0%}, against {usual:.0%} at first.",
    "accepted": "The share accepted has fallen to {value:.0%}, from {usual:.0%} at first.",
    "flagged": "The share flagged has risen to {value:.0%}, from {usual:.0%} at first.",
    "relation": "Some columns no longer agree with each other.",
    "model": "The model has changed since the monitor was calibrated.",
    "error": "The labels show {value:.0%} errors, far over the risk of {usual:.1%}.",
    "accuracy": "The labels show that accuracy has fallen to {value:.0%}, from {usual:.0%}.",
    "ranking": "The labels show that the scores rank worse: their AUROC has fallen to "
    "{value:.2f}, from {usual:.2f}.",
    "new_class": "Of the labels, {value:.0%} are no class that the model knows.",
    "limit": "The errors beyond the risk are past the limit, so for now no answer is trusted.",
    "late": "{value:,.0f} labels came after their rows may have been forgotten, so the promise is "
    "withdrawn.",
}


class Cause(NamedTuple):
    """One reason for a batch's status."""

    #: "fault"; "fewer", "moved", "cleared" or "wider", which need no action; "estimate",
    #: "accepted", "flagged", "width", "relation" or "model", before labels; "error", "accuracy",
    #: "ranking", "new_class", "limit" or "late", by the labels.
    kind: str
    value: float | None = None  #: The figure that has changed, if there is one.
    usual: float | None = None  #: That figure at calibration, or the risk.

    @property
    def status(self) -> str:
        """The status that it calls for."""
        return _STATUS.get(self.kind, "worse")

    @property
    def note(self) -> str:
        """A plain sentence."""
        return _NOTES[self.kind].format(**self._asdict())


class Verdict(NamedTuple):
    """How a batch stands, with what its labels have shown."""

    status: str  #: "ok", "moved", "worse" or "broken".
    causes: tuple[Cause, ...]  #: The gravest first.


def verdict(causes: Iterable[Cause], status: str = "ok") -> Verdict:
    """The gravest status that applies. Of causes of one kind, the last stands."""
    distinct = {kind: Cause(kind, *(x and float(x) for x in rest)) for kind, *rest in causes}
    ranked = sorted(distinct.values(), key=lambda cause: -STATUSES.index(cause.status))
    status = max([status, *(cause.status for cause in ranked)], key=STATUSES.index)
    return Verdict(status, tuple(ranked))
