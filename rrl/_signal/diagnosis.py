"""Say what is wrong with each row, and where."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rrl._checks import Array
from rrl._signal.blame import blame
from rrl._signal.conditions import BUILT_IN
from rrl._signal.encoder import Encoder
from rrl._signal.posterior import Posterior

MAX_NAMES = 4  # in one clause, which stays readable


class Diagnosis(NamedTuple):
    """What :meth:`ReliableClassifier.diagnose` found in n rows."""

    cells: Array  #: (n, columns): the probability that a cell is broken; 1 if it is missing.
    groups: Array  #: (n, groups): the same for each group, in the order of ``group_names_``.
    condition: Array  #: (n,): the name of the likeliest condition.
    cause: Array  #: (n,): the column whose mechanism changed, or -1.
    reason: Array  #: (n,): a short sentence that says the same.


def blamed_cells(encoder: Encoder, posterior: Posterior, weights: Array, X: Array) -> Array:
    """`Diagnosis.cells` of the rows `X`, under some `weights` on the hypotheses."""
    numbers = encoder.layout.numbers
    cells = np.zeros(X.shape)
    cells[:, numbers] = posterior.broken_cells(weights)[:, : len(numbers)]
    for category in encoder.layout.categories:
        cells[:, category.columns] = np.isnan(category.read(X))[:, None]
    return np.maximum(cells, np.isnan(X))


def diagnose(
    encoder: Encoder,
    posterior: Posterior,
    X: Array,
    columns: list[Any],
    members: dict[Any, Array],
    unseen: dict[int, Array],
) -> Diagnosis:
    """The diagnosis of the rows `X`. `members` holds each group's columns, by its name."""
    weights, _, _, faded = blame(encoder, posterior)
    # A row is clean unless it is blamed, and then it has its likeliest fault.
    best = np.vstack([weights[0] >= 0.5, weights[1:]]).argmax(axis=0)
    conditions = [posterior.hypotheses[h].condition for h in best]
    names = np.array([condition.name for condition in conditions], dtype=object)
    column_of = {mechanism: j for j, mechanism in enumerate(encoder.mechanisms)}
    cause = np.array([column_of.get(condition, -1) for condition in conditions])
    missing = np.isnan(X)
    cells = blamed_cells(encoder, posterior, weights, X)
    broken = (cells > 0.5) & ~missing
    groups = np.zeros((len(X), len(members)))
    for g, own in enumerate(members.values()):
        numbers = np.intersect1d(own, encoder.layout.numbers)
        groups[:, g] = cells[:, numbers if len(numbers) else own].min(axis=1)

    signs = {"broken": posterior.wild.any(axis=1), "fading": faded, "missing": cells.any(axis=1)}
    for name, rows in signs.items():
        names[rows & (names == "clean")] = name

    gain = posterior.clean.gain.clip(min=0) / encoder.baseline.gain.median
    reason = np.full(len(X), "Nothing looks wrong.", dtype=object)
    for i in np.flatnonzero(names != "clean"):
        noise = np.sqrt(conditions[i].level)
        whole_row = {
            "noise": f"the row has noise of {noise:.2g} times the usual spread",
            "fading": f"the signal is {gain[i]:.0%} as strong as usual",
            "mechanism": f"the mechanism of column {columns[cause[i]]!r} has changed",
        }
        taught = None if names[i] in BUILT_IN else f"it looks like {names[i]!r}"
        clauses = [whole_row.get(names[i], taught)]
        clauses += _places(columns, members, broken[i], missing[i], "broken")
        empty = missing[i].copy()
        for j, values in unseen.items():
            if missing[i, j] and values[i] is not None:
                clauses.append(f"column {columns[j]!r} has the unseen level {values[i]!r}")
                empty[j] = False
        clauses += _places(columns, members, empty, empty, "missing")
        text = "; ".join(filter(None, clauses)) or "some part is broken, but it is unclear which"
        reason[i] = f"{text[0].upper()}{text[1:]}."
    return Diagnosis(cells, groups, names, cause, reason)


def _places(
    columns: list[Any], members: dict[Any, Array], marked: Array, missing: Array, state: str
) -> list[str]:
    """Clauses that name the groups that are `marked` as a whole, then the other marked cells."""
    whole = []
    left = marked.copy()
    for name, own in members.items():
        if marked[own].any() and (marked | missing)[own].all():
            whole.append(repr(name))
            left[own] = False
    places = {"group": whole, "column": [repr(name) for name in compress(columns, left)]}
    return [_clause(kind, names, state) for kind, names in places.items() if names]


def _clause(kind: str, names: list[str], state: str) -> str:
    if len(names) == 1:
        return f"{kind} {names[0]} is {state}"
    if len(names) > MAX_NAMES:
        names[MAX_NAMES - 1 :] = [f"{len(names) - MAX_NAMES + 1} more"]
    return f"{kind}s {', '.join(names[:-1])} and {names[-1]} are {state}"
