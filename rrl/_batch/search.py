"""Which columns of a block are at fault, and which are only in doubt."""

from collections.abc import Iterator
from itertools import combinations
from operator import attrgetter

import numpy as np
import pandas as pd

from rrl._batch.column import EFFECT, EVIDENCE, MOST_LEFT, Candidate, Column
from rrl._batch.faults import Fault
from rrl._batch.profile import FEW, KNOTS, LEAST_ROWS
from rrl._batch.relations import SHORTLIST, Relations
from rrl._checks import Array

MANY_GAPS = 0.2  # of the cells that are usually filled; healthy feeds lose fewer


def search(
    relations: Relations, rows: Array, checked: Array, unseen: dict[int, pd.Categorical]
) -> tuple[list[Fault], list[Fault]]:
    """The faults and the doubts. `unseen` has the cells of each category with a new level."""
    profile = relations.profile
    missing = dict(_missing(relations, rows))
    judged = checked & profile.varies & (np.isfinite(rows).sum(axis=0) >= LEAST_ROWS)
    columns = {j: Column(profile, j, rows[:, j]) for j in set(relations.owners) if judged[j]}
    impossible = [j for j, column in columns.items() if column.is_impossible or j in unseen]
    trusted = relations.without([*missing, *impossible])
    suspects, undecided = relations.suspects(trusted)
    trusted &= ~np.isin(relations.groups, suspects)
    has_new_mix = not trusted.all() and profile.explained_by_classes(rows) > 1 - 2 * FEW
    shifts = relations.values.mean(axis=0) ** 2

    doubts: dict[int, Fault] = {}
    while True:  # suspects that are not blamed help to judge the others again
        faults = dict(missing)
        misfits = relations.misfits(trusted, np.unique(relations.groups[trusted])[:, None])
        for j, candidate in _likeliest(relations, columns, trusted).items():
            column = columns[j]
            fault = candidate.fault
            doubts.pop(j, None)
            # A new mix of classes explains a small shift. It is in doubt unless others moved too.
            by_class = has_new_mix and fault.kind == "rescaled" and not fault.is_gross
            others_moved = shifts[relations.owners != j].sum() >= MOST_LEFT * shifts.sum()
            is_selection = candidate.gain < column.least or candidate.lead < -column.least
            is_decided = fault.kind == "swapped" or relations.group_of[j] not in undecided
            if j in unseen and (renames := list(column.renames(unseen[j]))):
                faults[j] = renames
            elif is_selection or (by_class and others_moved):
                continue
            elif by_class or not _stands_out(candidate, column, misfits):
                doubts[j] = fault
            elif candidate.fits and is_decided:
                faults[j] = [fault]
            elif column.has_new_unit and fault.kind == "rescaled":
                faults[j] = [fault._replace(span=None)]  # no map fits well enough to undo it
            else:
                relative = None if column.is_impossible else relations.closest_relative(j)
                doubts[j] = fault._replace(partner=relative)
        disputed = [j for j, doubt in doubts.items() if doubt.partner is not None]
        unblamed = relations.without([*faults, *disputed])
        if (unblamed == trusted).all():
            return sum(faults.values(), []), list(doubts.values())
        trusted = unblamed


def _missing(relations: Relations, rows: Array) -> Iterator[tuple[int, list[Fault]]]:
    """Each column with far more gaps than usual, and than the other columns imply."""
    profile = relations.profile
    filled = np.isfinite(rows).mean(axis=0)
    for j in set(relations.owners):
        if filled[j] < (1 - MANY_GAPS) * (1 - profile.gaps[j]):
            implied = relations.posterior(j, relations.without([j]))[:, -1].mean()
            usual = max(profile.gaps[j], implied)
            share = float(1 - filled[j] / (1 - usual))
            if share > max(MANY_GAPS, np.sqrt(2 * EVIDENCE * usual / (1 - usual) / len(rows))):
                yield j, [Fault(profile.columns.names[j], "missing", share=share, span=None)]


def _stands_out(candidate: Candidate, column: Column, misfits: Array) -> bool:
    """Whether a fault clearly beats a selection, and drift would not give it.

    Drift leaves many other columns with a misfit, so a fault must be much of what is odd.
    """
    fault, gain, lead, _ = candidate
    if column.has_new_unit or (fault.is_gross and column.is_impossible):
        return lead > EVIDENCE
    drift = misfits[misfits > EFFECT].sum() + misfits.max(initial=0)
    return lead > EVIDENCE + FEW * gain and gain > len(column.x) * drift


def _likeliest(
    relations: Relations, columns: dict[int, Column], trusted: Array
) -> dict[int, Candidate]:
    """The likeliest fault of each column that is not trusted, which may be a swap with another."""
    best = {}
    for j in sorted(set(columns).intersection(relations.owners[~trusted])):
        columns[j].predict(relations.posterior(j, trusted))
        best[j] = max(columns[j].candidates(), key=attrgetter("gain"))
    numbers = [j for j in best if np.ptp(columns[j].x) and not columns[j].levels]
    for j, k in combinations(numbers[:SHORTLIST], 2):
        one, other = _swap(columns[j], columns[k]), _swap(columns[k], columns[j])
        gain = one.gain + other.gain
        if one.fits and other.fits and gain + EVIDENCE > best[j].gain + best[k].gain:
            best[j] = one._replace(gain=gain, lead=one.lead + other.lead)
            best[k] = best[j]._replace(fault=other.fault)
    return best


def _swap(column: Column, other: Column) -> Candidate:
    """The fault that `column` holds the `other`'s values."""
    source = np.full((len(other.filled), KNOTS), 1 / KNOTS)
    source[other.filled] = other.posterior
    return column.weigh("swapped", source[column.filled], other.knots, partner=other.name)
