"""How a batch's columns go together, beside how they usually do.

A broken column spoils the prediction of its relatives. So the suspects are the fewest columns
whose removal leaves the rest closest to the copula, and each is then predicted from that rest.
"""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import softmax

from rrl._batch.column import EFFECT, EVIDENCE
from rrl._batch.profile import FEW, KNOTS, Profile
from rrl._checks import Array

RIDGE = 0.02  # added to the variances, as real columns are often exactly collinear
MOST_SUSPECTS = 3  # groups or columns, besides those whose values are impossible
SHORTLIST = 7  # of the columns that are tried in combination, as suspects or in a swap


class Relations:
    """A `block` of the features of a batch's `rows`, beside their usual `covariance`.

    A method's `trusted` is a mask over those features.
    """

    def __init__(self, profile: Profile, block: Array, covariance: Array, rows: Array) -> None:
        self.profile = profile
        self.block = block
        self.rows = rows
        self.owners = profile.owners[block]
        # Columns that are constant together, such as a year and a month, cannot judge each other.
        constant = np.isin(profile.groups, profile.groups[np.ptp(rows, axis=0) == 0])
        self.group_of = np.where(constant, -1, profile.groups)  # each column
        self.groups = self.group_of[self.owners]  # of each feature
        self.values = profile.features(rows, block)
        n, d = self.values.shape
        self.ridge = RIDGE + d / profile.n_rows / 2
        self.usual = covariance + self.ridge * np.eye(d)
        self.seen = self.usual + (self.values.T @ self.values - n * covariance) / (n + d)
        self.chance = (n / (n + d)) ** 2 * (1 / n + 1 / profile.n_rows) / 2  # for each parameter

    def without(self, columns: list[int]) -> Array:
        """Which features are in none of the groups of these `columns`."""
        return ~np.isin(self.groups, self.group_of[columns])

    def closest_relative(self, j: int) -> Any:
        """The name of the column that usually goes most with column j."""
        closeness = np.abs(self.usual[self.owners == j]).max(axis=0)
        return self.profile.columns.names[self.owners[np.argmax(closeness * self.without([j]))]]

    def suspects(self, trusted: Array) -> tuple[list, set]:
        """The groups to set aside, and those of them whose blame others could take as well."""
        groups = np.unique(self.groups[trusted])
        alone = self.misfits(trusted, groups[:, None])
        if len(groups) < 2 or alone.max() < EFFECT / 2:
            return [], set()
        # Columns that fail together vouch for each other, but their covariances change.
        changes = np.square(self.seen - self.usual) @ trusted
        changed = [changes[self.groups == group].max() for group in groups]
        likely = groups[np.unique(np.argsort(np.array([alone, changed]))[:, -SHORTLIST:])]
        most = min(MOST_SUSPECTS, len(groups) // 2)
        sets = [list(each) for size in range(most) for each in combinations(likely, size + 1)]
        merits = self.misfits(trusted, sets) - [EFFECT * len(each) for each in sets]
        best = sets[merits.argmax()]
        margin = max(EFFECT, EVIDENCE / len(self.values)) / 2
        rivals = [set(sets[k]) for k in np.flatnonzero(merits > merits.max() - margin)]
        return best, {g for rival in rivals if rival - set(best) for g in set(best) - rival}

    def misfits(self, trusted: Array, sets: Array | list) -> Array:
        """How much nearer the copula the `trusted` features are without each set of groups.

        That is the divergence of the set given the others, less what chance gives, in nats a row.
        """
        square = np.ix_(trusted, trusted)
        precision = np.linalg.inv(self.usual[square])
        seen = self.seen[square]
        matrices = np.array([precision, precision @ seen @ precision, np.linalg.inv(seen)])
        free = 1 - self.ridge * precision.diagonal()  # each feature's degrees of freedom
        misfits = []
        for groups in sets:
            at = np.equal.outer(self.groups[trusted], groups).nonzero()[0]
            part = matrices[:, at[:, None], at]
            errors, precisions = np.linalg.solve(part[0], part[1:])
            divergence = (errors.trace() + np.linalg.slogdet(precisions)[1] - len(at)) / 2
            n_parameters = free[at].sum() * (free.sum() - free[at].sum() / 2)
            misfits.append(divergence - n_parameters * self.chance)
        return np.array(misfits)

    def posterior(self, j: int, trusted: Array) -> Array:
        """Each row's chances of column j's quantiles and of a gap, given its `trusted` features.

        Those are Gaussian given the column's own.
        """
        profile = self.profile
        own = self.owners == j
        rows = np.pad(profile.quantiles.T, ((0, 1), (0, 0)), constant_values=np.nan)
        points = profile.features(rows, self.block[own])
        cross = self.usual[own][:, trusted]
        slopes = np.linalg.solve(self.usual[own][:, own], cross)
        weights = np.linalg.solve(self.usual[trusted][:, trusted] - cross.T @ slopes, slopes.T)
        # James and Stein's shrinkage, by the share of the relation that chance would give.
        weights *= 1 - 1 / max(np.sum(cross.T * weights) * profile.n_rows / max(cross.size, 1), 1)
        logits = self.values[:, trusted] @ weights @ points.T
        logits -= np.vecdot(points @ slopes @ weights, points) / 2
        prior = np.append(np.full(KNOTS, (1 - profile.gaps[j]) / KNOTS), profile.gaps[j])
        # A few healthy cells follow no relation.
        return (1 - FEW) * softmax(logits + np.log(prior + 1e-12), axis=1) + FEW * prior
