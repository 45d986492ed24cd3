"""The arguments of :func:`rrl.audit` and :func:`rrl.score`, which describe each."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

TASKS = ("classification", "regression")


@dataclass(kw_only=True)
class SharedOptions:
    out: str | os.PathLike[str] | None = None
    model: Any = None
    id: Any = None
    edges: Any = None
    encoder: Any = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    clock: str | None = None
    missing: Any = ()
    progress: bool = True


@dataclass
class Options(SharedOptions):
    """Those of an audit, which are checked before anything is read."""

    data: Any
    label: Any = None
    _: KW_ONLY
    task: str | None = None
    catch: Any = None
    proba: Any = ()
    text: Any = ()
    risk: float = 0.05
    per_class: bool = False
    new: Any = None
    ignore: Any = ()
    category: Any = ()
    number: Any = ()
    group: Any = ()
    feature_groups: Any = ()
    split_by: Any = None
    not_missing: Any = ()
    keep_spelling: bool = False
    random_state: int = 0

    def __post_init__(self) -> None:
        from rrl._checks import check_choice, check_count, check_share  # late, for a quick --help

        check_share(self.risk, "risk")
        check_count(self.random_state, "The seed", 0)
        check_choice(self.task, "task", (*TASKS, None))
        if self.catch is not None and self.per_class:
            raise ValueError("--catch holds the risk in one class, so it takes no --per-class.")

    @property
    def inputs(self) -> list[Any]:
        """Whatever may name a file that must not be overwritten."""
        return [self.data, self.new, self.edges, self.model]


@dataclass
class ScoreOptions(SharedOptions):
    audited: Any = None
    data: Any = None
    label: Any = None
    _: KW_ONLY
    repair: bool = False

    @property
    def inputs(self) -> list[Any]:
        return [self.data, self.audited, self.edges, self.model]
