"""Which of the labelled rows are held out together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrl_audit.arrays import Array
from rrl_audit.model.repeats import Repeats
from rrl_audit.reading.table import MIN_ROWS

N_FOLDS = 5
MANY_ROWS = 4000  # from here on three folds measure about as well, and one is the final model's
SAMPLE = 3000  # rows that are enough to choose a setting, or to test a column


@dataclass
class Folds(Repeats):
    """Masks over the labelled rows."""

    tests: list[Array]  # one for each fold
    final: Array  # 30%, which the final model holds out
    reserved: Array  # those and 20% more, which it holds out if its gate needs them
    loose_copies: Array  # later copies of a row, unless they belong to batches
    seed: int

    def training(self, held_out: Array) -> Array:
        """The other rows. Copies stay, so that they keep their weight."""
        return self.unrepeated & ~np.isin(self.observation, self.observation[held_out])

    def calibration(self, held_out: Array) -> Array:
        """These rows as a fair sample, which has its share of the copies of any row."""
        luck = np.random.default_rng([self.seed, 5]).random(len(held_out))
        is_drawn = luck < held_out[self.once].mean()
        return self.unrepeated & np.where(self.loose_copies, is_drawn, held_out)

    def sample(self, chosen: Array) -> Array:
        """The positions of some of the chosen rows, in random order."""
        return np.random.default_rng(self.seed).permutation(np.flatnonzero(chosen))[:SAMPLE]

    def tuning_sample(self) -> Array:
        """The positions of some rows that never calibrate, on which choices may be made."""
        return self.sample(self.training(self.reserved) & self.once)

    def given_typos(self) -> Array:
        """The rows that may calibrate and some others, as embedding takes longer than all else."""
        chosen = self.calibration(self.reserved)
        chosen[self.sample(self.unrepeated & ~chosen)] = True
        return chosen


def make_folds(repeats: Repeats, y: Array, strata: Array, batch: Array | None, seed: int) -> Folds:
    """Deal whole units into folds. A unit is a batch, or else a row with its copies.

    Units that each hold one stratum are dealt at random, and any others in order.
    """
    unit = pd.factorize(repeats.observation if batch is None else batch, sort=True)[0]
    units = pd.Series(strata).groupby(unit).agg(["first", "size", "nunique"])
    if np.mean(units["nunique"] == 1) > 0.9:
        shuffled = units.sample(frac=1, random_state=seed).sort_values("first", kind="stable")
        turn = np.argsort(shuffled.index)[unit]  # at which each row's unit is dealt
        final = np.isin(turn % 10, (1, 4, 7))
        reserved = final | np.isin(turn % 10, (2, 8))
        turn += turn // 10  # so that every fold has its share of the reserved rows
        is_slow = len(units) >= MANY_ROWS or y.dtype.kind == "f"  # a regressor fits a dozen models
        fold = np.where(final, 0, 1 + turn % 2) if is_slow else turn % N_FOLDS
    else:
        sizes = units["size"].to_numpy()
        progress = (sizes.cumsum() - sizes / 2)[unit] / len(y)  # at the middle of the row's unit
        final = reserved = progress >= min(0.7, progress.max())
        fold = unit if len(units) <= N_FOLDS else (progress * N_FOLDS).astype(int)
    folds = Folds(
        **vars(repeats),
        tests=[fold == k for k in np.unique(fold)],
        final=final,
        reserved=reserved,
        loose_copies=~repeats.once & (batch is None),
        seed=seed,
    )
    for train in map(folds.training, [final, *folds.tests]):
        if len(set(y[train])) < 2 or folds.once[train].sum() < MIN_ROWS / 2:
            part = "a fold" if batch is None else "some values of --split-by"
            raise ValueError(f"Too few rows: holding out {part} leaves one label or under 10 rows.")
    return folds
