"""What can be wrong with a column of a batch, and how to undo it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rrl._columns import Columns

NEW_UNIT = 2  # a factor that drift does not reach


class Fault(NamedTuple):
    """What is wrong with one column of a batch."""

    column: Any  #: Its name, or its position in an array.
    #: "missing", "stuck", "filled" (a spike at one value), "rescaled", "renamed", "swapped" or
    #: "unrelated".
    kind: str
    note: str = ""  #: A plain sentence.
    scale: float = 1.0  #: A rescaled cell holds ``scale * usual + offset``.
    offset: float = 0.0  #: See `scale`.
    partner: Any = None  #: The other column of a swap, which has a fault of its own.
    share: float = 1.0  #: The estimated share of the rows that have the fault.
    value: Any = None  #: What a stuck or filled column holds, or a renamed level's new name.
    level: Any = None  #: A renamed level's old name, if that is clear.
    #: The lowest and the highest value that the repair changes, or None if it changes none.
    span: tuple[float, float] | None = (-np.inf, np.inf)

    @property
    def alters_values(self) -> bool:
        """Whether it gives wrong values, and not only gaps, which a model can see."""
        return self.kind != "missing"

    @property
    def is_gross(self) -> bool:
        """Whether it is beyond anything that drift does."""
        if self.kind == "rescaled":
            return self.offset == 0 and not 1 / NEW_UNIT < self.scale < NEW_UNIT
        return self.kind not in ("swapped", "unrelated")


class BatchCheck(NamedTuple):
    """What :meth:`ReliableClassifier.check_batch` found."""

    faults: list[Fault]  #: In the order of the columns. It is empty if the batch is healthy.
    repaired: Any  #: A copy of the rows, with each fault undone, or NaN where it cannot be.
    notes: list[str]  #: Sentences on what has changed but cannot be called a fault.


def undo(columns: Columns, X: Any, faults: Sequence[Fault]) -> Any:
    """A copy of the table `X` with each fault undone, or with NaN where it cannot be.

    Each cell's repair depends on its own row alone.
    """
    X = columns.complete(X)
    given = columns.read(X)
    rows = given.copy()
    for fault in faults:
        j = columns.names.index(fault.column)
        if fault.level is not None:
            is_renamed = columns.unseen(X).get(j) == fault.value  # False if it has no new level
            rows[is_renamed, j] = columns.levels[j].index(fault.level)
        elif fault.kind == "swapped":
            rows[:, j] = given[:, columns.names.index(fault.partner)]
        elif fault.span:
            x = given[:, j]
            mended = (x - fault.offset) / fault.scale if fault.kind == "rescaled" else np.nan
            rows[:, j] = np.where(x.clip(*fault.span) == x, mended, x)
    return columns.write(X, rows)


def described(fault: Fault) -> Fault:
    """The fault with its note. Both columns of a swap get the same one."""
    if fault.kind == "swapped":
        both = " and ".join(sorted(map(title, [fault.column, fault.partner])))
        return fault._replace(note=f"{both} have been swapped.")
    value = f"{fault.value:g}" if isinstance(fault.value, float) else repr(fault.value)
    offset = _rounded(abs(fault.offset))
    change = f"{_rounded(fault.scale)} times what it was"
    if fault.scale == 1:
        change = f"{offset} {'higher' if fault.offset > 0 else 'lower'} than it was"
    elif fault.offset:
        change += f", {'plus' if fault.offset > 0 else 'minus'} {offset}"
    level = "a usual level" if fault.level is None else repr(fault.level)
    cause = {
        "missing": "has gone missing",
        "stuck": f"is stuck at {value}",
        "filled": f"has been filled with {value}",
        "rescaled": f"is about {change}",
        "renamed": f"has {value} in place of {level}",
        "unrelated": "has lost its relation to the other columns, as if it came from other rows",
    }[fault.kind]
    where = f" in {fault.share:.0%} of the rows" * (fault.share < 1)
    return fault._replace(note=f"{title(fault.column)} {cause}{where}.")


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def title(name: Any) -> str:
    return f"`{name}`" if isinstance(name, str) else f"Column {name}"
