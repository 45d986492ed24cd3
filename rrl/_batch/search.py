"""Which columns of a batch are at fault, and which are only in doubt."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from rrl._batch.column import EFFECT, EVIDENCE, Candidate, Column
from rrl._batch.faults import Fault
from rrl._batch.profile import FEW, LEAST_ROWS
from rrl._batch.relations import SHORTLIST, Relations
from rrl._checks import Array

MANY_GAPS = 0.2  # of the cells that are usually filled; healthy feeds lose fewer


def search(
    relations: Relations, unchecked: Sequence[Any], unseen: dict[int, pd.Categorical]
) -> tuple[list[Fault], list[Fault]]:
    """The faults and the doubts of a block. `unseen` has the cells of new, common levels."""
    profile, rows = relations.profile, relations.rows
    missing = dict(_missing(relations))
    is_judged = profile.varies & (np.isfinite(rows).sum(axis=0) >= LEAST_ROWS)
    columns = {
        j: Column(profile, j, rows[:, j])
        for j in np.unique(relations.owners)
        if is_judged[j] and profile.columns.names[j] not in unchecked
    }
    impossible = [j for j, column in columns.items() if column.is_impossible or j in unseen]
    trusted = relations.without([*missing, *impossible])
    suspects, undecided = relations.suspects(trusted)
    trusted &= ~np.isin(relations.groups, suspects)
    has_new_mix = not trusted.all() and profile.explained_by_classes(rows) > 1 - 2 * FEW

    doubts: dict[int, Fault] = {}
    while True:  # suspects that are not blamed help to judge the others again
        faults = dict(missing)
        # Drift leaves many other columns with a misfit, so a fault must be much of what is odd.
        misfits = relations.misfits(trusted, np.unique(relations.groups[trusted])[:, None])
        drift = misfits[misfits > EFFECT].sum() + misfits.max(initial=0)
        for j, (fault, gain, lead, fits) in _likeliest(relations, columns, trusted).items():
            column = columns[j]
            doubts.pop(j, None)
            is_rescaled = fault.kind == "rescaled"
            stands_out = lead > EVIDENCE + FEW * gain and gain > len(column.x) * drift
            if column.has_new_unit or (fault.is_gross and column.is_impossible):
                stands_out = lead > EVIDENCE
            may_be_new_mix = has_new_mix and is_rescaled and not fault.is_gross
            is_decided = fault.kind == "swapped" or relations.group_of[j] not in undecided
            if j in unseen and (renames := list(column.renames(unseen[j]))):
                faults[j] = renames
            elif gain < column.least or lead < -column.least:
                continue  # it is healthy, or a selection of rows
            elif may_be_new_mix or not stands_out:
                doubts[j] = fault
            elif fits and is_decided:
                faults[j] = [fault]
            elif column.has_new_unit and is_rescaled:
                faults[j] = [fault._replace(span=None)]  # no map fits well enough to undo it
            else:
                relative = None if column.is_impossible else relations.closest_relative(j)
                doubts[j] = fault._replace(partner=relative)
        disputed = [j for j in doubts if doubts[j].partner is not None]
        unblamed = relations.without([*faults, *disputed])
        if (unblamed == trusted).all():
            return sum(faults.values(), []), list(doubts.values())
        trusted = unblamed


def _missing(relations: Relations) -> Iterator[tuple[int, list[Fault]]]:
    """Each column with far more gaps than usual, and than the other columns imply."""
    profile, rows = relations.profile, relations.rows
    filled = np.isfinite(rows).mean(axis=0)
    for j in set(relations.owners):
        if filled[j] < (1 - MANY_GAPS) * (1 - profile.gaps[j]):
            implied = relations.posterior(j, relations.without([j]))[:, -1].mean()
            usual = max(profile.gaps[j], implied)
            share = float(1 - filled[j] / (1 - usual))
            if share > max(MANY_GAPS, np.sqrt(2 * EVIDENCE * usual / (1 - usual) / len(rows))):
                yield j, [Fault(profile.columns.names[j], "missing", share=share, span=None)]


def _likeliest(
    relations: Relations, columns: dict[int, Column], trusted: Array
) -> dict[int, Candidate]:
    """The likeliest fault of each column that is not trusted, which may be a swap with another."""
    best = {}
    for j in sorted(columns.keys() & relations.owners[~trusted]):
        columns[j].predict(relations.posterior(j, trusted))
        best[j] = max(columns[j].candidates(), key=attrgetter("gain"))
    numbers = [j for j in best if columns[j].is_spread]
    for j, k in combinations(numbers[:SHORTLIST], 2):
        one, other = columns[j].swapped_with(columns[k]), columns[k].swapped_with(columns[j])
        gain = one.gain + other.gain
        if one.fits and other.fits and gain + EVIDENCE > best[j].gain + best[k].gain:
            best[j] = one._replace(gain=gain, lead=one.lead + other.lead)
            best[k] = best[j]._replace(fault=other.fault)
    return best
